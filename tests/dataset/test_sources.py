"""Finding shards and splits."""

import shutil
from pathlib import Path

import pytest

import tonearm
from support.records import small_rows, write_records


def make(folder, *names):
    """The file at position n holds one record, whose label is n."""
    return [write_records(folder / name, small_rows(1, n)) for n, name in enumerate(names)]


def labels(*arguments):
    return tonearm.Dataset(*arguments).labels.tolist()


@pytest.mark.parametrize(
    ("train", "validation"),
    [
        ("train.tfrecords", "validation.tfrecords"),
        ("0x17_train_00000-of-00001.tfrecord", "0x17_validation_00000-of-00001.tfrecord"),
        ("train-00000-of-00001", "validation-00000-of-00001"),
        ("interval_Train.TFRecord", "restrained_VAL.TFRecord"),
        ("myTrainSet.rec", "myValidSet.rec"),
        ("test_images-train.tfrecord-00000-of-00001", "test_images-val.tfrecord-00000-of-00001"),
        ("cifartrain.tfrecord", "valimages.tfrecord"),
        ("train_stations_train.tfrecord", "train_stations_val.tfrecord"),
        ("train/a.tfrecord", "train/validation.tfrecord"),
        ("train/part-0", "val/part-0"),
        ("training/train-0", "valid/train-0"),
        ("train2017/a.tfrecord", "val2017/a.tfrecord"),
        ("train/train.tfrecord", "train/validation.tfrecord"),
    ],
)
def test_splits_are_found_by_name_or_folder(tmp_path, train, validation):
    make(tmp_path, train, validation)
    assert labels(tmp_path, "train") == [0]
    assert labels(tmp_path, "val") == labels(tmp_path, "valid") == [1]
    assert labels(tmp_path, "validation") == [1]
    for source in (tmp_path, f"{tmp_path}/**/*"):
        with pytest.raises(tonearm.UsageError, match="several splits: train, validation"):
            tonearm.Dataset(source)


def test_an_absent_split_lists_those_present(tmp_path):
    make(tmp_path, "train.tfrecord", "other.tfrecord")
    with pytest.raises(tonearm.UsageError, match=r"no split 'test'.*train.*other\.tfrecord"):
        tonearm.Dataset(tmp_path, "test")


def test_folders_and_globs_sort_by_name_and_lists_keep_their_order(tmp_path):
    files = make(tmp_path, "b.tfrecord", "c.tfrecord", "a.tfrecord")
    assert labels(tmp_path) == labels(f"{tmp_path}/*.tfrecord") == [2, 0, 1]
    assert labels(files) == [0, 1, 2]


def test_a_list_may_mix_splits_on_purpose(tmp_path):
    assert labels(make(tmp_path, "val.tfrecord", "train.tfrecord")) == [0, 1]


def test_side_files_and_empty_shards_are_passed_over(tmp_path):
    folder = tmp_path / "odd [name] é"
    make(folder, "train-0.tfrecord", "train-2.tfrecord", ".hidden/train-3.tfrecord")
    for name in ("README", "train-0.tfrecord.idx", "._train-0.tfrecord", "info.json"):
        (folder / name).write_text("0 100\n")
    (folder / "train-1.tfrecord").touch()
    assert labels(folder) == [0, 1]


def test_a_missing_shard_is_a_warning(tmp_path):
    make(tmp_path, "train-00000-of-00003", "train-00002-of-00003")
    for source in (tmp_path, f"{tmp_path}/train-*"):
        with pytest.warns(tonearm.TonearmWarning, match="only 2 of 3 shards.*number 1"):
            assert labels(source) == [0, 1]
    make(tmp_path, "train-00001-of-00003")
    assert labels(f"{tmp_path}/train-0000[02]*") == [0, 1]


def test_an_emptied_shard_is_a_warning(tmp_path):
    write_records(tmp_path / "train-00000-of-00002", small_rows(3))
    (tmp_path / "train-00001-of-00002").touch()
    with pytest.warns(tonearm.TonearmWarning, match="00001-of-00002 is empty"):
        tonearm.Dataset(tmp_path)


def test_a_name_with_two_splits_joins_neither(tmp_path):
    make(tmp_path, "train.tfrecord", "val.tfrecord", "train_val.tfrecord")
    assert (labels(tmp_path, "train"), labels(tmp_path, "val")) == ([0], [1])


def test_a_name_that_contradicts_its_folder_is_refused(tmp_path):
    make(tmp_path, "train/train.tfrecord", "train/val.tfrecord", "test/test.tfrecord")
    with pytest.raises(tonearm.UsageError, match="lies in the folder"):
        tonearm.Dataset(tmp_path, "train")


@pytest.mark.parametrize("suffix", ["gz", "bak"])
def test_a_twin_is_read_only_if_it_is_listed(tmp_path, suffix):
    files = make(tmp_path, "a.tfrecord", f"a.tfrecord.{suffix}")
    with pytest.raises(tonearm.UsageError, match="compressed copy"):
        tonearm.Dataset(tmp_path)
    assert labels(files) == [0, 1]


def test_two_series_of_one_name_are_read_only_if_they_are_listed(tmp_path):
    files = make(tmp_path, *(f"train-0000{n}-of-0000{of}" for n, of in ((0, 1), (0, 2), (1, 2))))
    with pytest.raises(tonearm.UsageError, match="a series of 1 shards and one of 2"):
        tonearm.Dataset(tmp_path)
    assert labels(files) == [0, 1, 2]


def test_a_packed_set_that_has_lost_a_shard_is_refused(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/packed-v1-appended", tmp_path / "set")
    first, second = sorted((tmp_path / "set").glob("train*"))
    left = labels([second])
    first.unlink()
    with pytest.raises(tonearm.TonearmError, match=f"{first.name} was packed .* is missing"):
        labels(tmp_path / "set", "train")
    assert labels([second]) == left
    with pytest.warns(tonearm.TonearmWarning, match="is missing"):
        assert len(tonearm.Dataset(tmp_path / "set", "train", on_error="skip")) == len(left)


def test_a_dataset_outlives_a_change_of_directory(tmp_path, monkeypatch):
    make(tmp_path, "a.tfrecord")
    monkeypatch.chdir(tmp_path)
    data = tonearm.Dataset("a.tfrecord")
    monkeypatch.chdir("/")
    assert data[0][1] == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no file or folder"),
        ("", "no images or shards"),
        ("notes.txt", "If this is a TFRecord file"),
        (".set/data.yaml", "holds no images. Give the folder .* as labels="),
        (".set/*.jpg", "no shards were found. It holds a.jpg"),
    ],
)
def test_sources_without_records(tmp_path, name, message):
    (tmp_path / ".set").mkdir()
    (tmp_path / ".set/data.yaml").write_text("names: [cat]")
    (tmp_path / ".set/a.jpg").touch()
    (tmp_path / "notes.txt").write_text("These are some words, and no records.")
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.Dataset(tmp_path / name)


def test_an_empty_file_has_no_examples_and_is_no_dataset(tmp_path):
    (path := tmp_path / "a.tfrecord").touch()
    assert list(tonearm.read_examples(path)) == []
    with pytest.raises(tonearm.TonearmError, match="no records"):
        tonearm.Dataset(path)
