"""The sample shows every kind of shard, and reads a bounded number of records."""

import pytest

from support.records import write_records
from tonearm._errors import OnError
from tonearm._sources.tfrecord import open_records


def sample_of(folder):
    return open_records(sorted(folder.iterdir()), OnError.RAISE).sample()


@pytest.mark.parametrize(("shards", "odd"), [(3, 1), (120, 57), (300, 299)])
def test_a_shard_of_one_record_shows_its_keys(tmp_path, shards, odd):
    for number in range(shards):
        rows = [{"species": 1}] if number == odd else [{"label": 1}] * (3000 // shards)
        write_records(tmp_path / f"part-{number:05}.tfrecord", rows)
    sample = sample_of(tmp_path)
    assert sample.keys == ["label", "species"]
    assert len(sample.values("species")) == 1
    assert len(sample.examples) + len(sample.extras) < 200


def test_many_small_shards_of_one_kind_do_not_outvote_a_large_one(tmp_path):
    write_records(tmp_path / "large.tfrecord", [{"label": 1}] * 3000)
    for number in range(60):
        write_records(tmp_path / f"small-{number}.tfrecord", [{"label": "cat"}])
    assert len(sample_of(tmp_path).strings("label")) <= 2
