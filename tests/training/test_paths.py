"""A path that cannot be used is named in the error."""

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from tonearm._training.output_files import csv_file


def test_an_unknown_home_folder_is_an_ordinary_name(tmp_path):
    rows = ({"image": encode(textured(8, 8), "PNG"), "label": n % 2} for n in range(8))
    write_records(tmp_path / "test.tfrecord", rows)
    with pytest.raises(tonearm.TonearmError, match="~no-such-user"):
        tonearm.evaluate(data=tmp_path, model="~no-such-user/model.onnx")


def test_a_csv_file_is_blamed_only_for_its_own_failure(tmp_path):
    with (
        pytest.raises(tonearm.TonearmError, match=r"a\.csv cannot be written"),
        csv_file(tmp_path / "absent" / "a.csv", ["index"]),
    ):
        pass
    with pytest.raises(FileNotFoundError, match="shard"), csv_file(tmp_path / "a.csv", ["index"]):
        (tmp_path / "shard").read_bytes()
