"""The cached index."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import tonearm
from support.batches import run_python
from support.records import damage_record, flipped, small_rows, write_records
from tonearm import _native
from tonearm._audit.indexing import index
from tonearm._audit.opening import Request
from tonearm._records.examples import encode_record
from tonearm._records.index_file import keep_index, read_kept_index


def labels(path):
    return [label for _, label in tonearm.Dataset(path)]


@pytest.fixture(params=["a.tfrecord", "a.tfrecord.gz"])
def shard(request, tmp_path, cache):
    return write_records(tmp_path / request.param, small_rows(5))


def test_a_second_open_scans_nothing_and_the_data_folder_stays_clean(shard, monkeypatch):
    tonearm.Dataset(shard)
    monkeypatch.setattr(_native, "scan", None)
    assert labels(shard) == list(range(5))
    assert list(shard.parent.iterdir()) == [shard]


def test_a_stale_entry_is_rebuilt_even_if_the_time_is_restored(shard):
    tonearm.Dataset(shard)
    before = shard.stat()
    write_records(shard, small_rows(5)[::-1])
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert labels(shard) == [4, 3, 2, 1, 0]


def test_a_damaged_entry_is_rebuilt(shard, cache):
    tonearm.Dataset(shard)
    (entry,) = cache.glob("*.index")
    sound = entry.read_bytes()
    for damaged in [b"", sound[:-5], *(flipped(sound, at) for at in range(0, len(sound), 3))]:
        entry.write_bytes(damaged)
        assert labels(shard) == list(range(5))
        assert entry.read_bytes() != damaged


@pytest.mark.parametrize("harm", [os.unlink, lambda copy: os.truncate(copy, 100)])
def test_a_lost_inflated_copy_is_rebuilt(tmp_path, cache, harm):
    tonearm.Dataset(shard := write_records(tmp_path / "a.gz", small_rows(5)))
    harm(*cache.glob("*.records"))
    assert labels(shard) == list(range(5))


def test_a_rotten_inflated_copy_takes_the_blame_and_is_renewed(tmp_path, cache):
    tonearm.Dataset(shard := write_records(tmp_path / "a.gz", small_rows(5)))
    (copy,) = cache.glob("*.records")
    before = copy.stat()
    damage_record(copy, 2)
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tonearm.RecordError, match="cache's own copy"):
        labels(shard)
    assert labels(shard) == list(range(5))


def test_an_unusable_cache_folder_only_warns(tmp_path, monkeypatch):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(5))
    monkeypatch.setenv("TONEARM_CACHE_DIR", str(shard / "below-a-file"))
    with pytest.warns(tonearm.TonearmWarning, match="TONEARM_CACHE_DIR"):
        assert labels(shard) == list(range(5))


@pytest.fixture
def indexed_elsewhere(tmp_path, cache):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(5))
    index(Request([str(shard)]))
    for entry in cache.iterdir():
        entry.unlink()
    return shard


def test_a_kept_index_on_the_caches_disk_is_read_in_place(indexed_elsewhere, cache, monkeypatch):
    monkeypatch.setattr(_native, "scan", None)
    assert labels(indexed_elsewhere) == list(range(5))
    assert not list(cache.glob("*.index"))


def test_a_kept_index_that_proves_wrong_is_not_used_again(indexed_elsewhere):
    kept, _ = read_kept_index(indexed_elsewhere)
    # As if the shard had been rewritten within one tick of the file system's clock.
    write_records(indexed_elsewhere, small_rows(5)[::-1])
    keep_index(indexed_elsewhere, kept, stamped=True)
    with pytest.raises(tonearm.RecordError, match="changed"):
        labels(indexed_elsewhere)
    assert labels(indexed_elsewhere) == [4, 3, 2, 1, 0]


def test_several_processes_can_open_the_same_data_together(tmp_path, cache):
    for number in range(40):
        write_records(tmp_path / f"{number:02d}.tfrecord{'.gz' * (number % 2)}", small_rows(20))
    code = "import sys, tonearm; print(sum(label for _, label in tonearm.Dataset(sys.argv[1])))"
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda _: run_python(code, tmp_path), range(5)))
    assert {(result.stdout, result.stderr) for result in results} == {(f"{40 * 190}\n", "")}
    assert len(list(cache.iterdir())) == 40 + 20


def test_thousands_of_shards_fit_in_few_file_descriptors(tmp_path, cache):
    (row,) = small_rows(1)
    for number in range(2000):
        (tmp_path / f"train-{number:05d}-of-02000").write_bytes(
            encode_record(row | {"label": number})
        )
    result = run_python(
        """
        import resource, sys, tonearm
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        data = tonearm.Dataset(sys.argv[1])
        loaders = [tonearm.Loader(data, 50, shuffle=True, seed=s, threads=4) for s in range(6)]
        steps = list(zip(*loaders))
        print({tuple(sorted(y for step in steps for y in step[s][1])) for s in range(6)}
              == {tuple(range(2000))})
        """,
        tmp_path,
    )
    assert (result.stdout, result.stderr) == ("True\n", "")
