"""Keys, names and shapes that may be misread are pointed out, and sound ones are not."""

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from tonearm._dataset.opening import open_table
from tonearm._dataset.sample import Sample
from tonearm._schema.options import ReadOptions

PNG = encode(textured(2, 2), "PNG")
NAMES = ["emu", "cat", "dog"]


def write(path, labels, key="label"):
    write_records(path, [{"image": PNG, key: label} for label in labels])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    rows = [{"image": PNG, "label": number % 3} for number in range(20_500)]
    rows[7], rows[13_337] = {"image": PNG}, {"image": PNG, "class": 2}
    write_records(path := tmp_path_factory.mktemp("large") / "a.tfrecord", rows)
    return path


def test_a_stated_key_accepts_records_without_it(large):
    labels = tonearm.Dataset(large, label="label").labels
    assert np.flatnonzero(labels == -1).tolist() == [7, 13_337]


@pytest.mark.parametrize("heading", [["My birds", "version two"], ["Birds", "v2", "by Ann"]])
def test_a_heading_of_several_lines_is_a_warning(tmp_path, heading):
    write(tmp_path / "train.tfrecord", [0, 1, 2])
    (tmp_path / "labels.txt").write_text("\n".join(heading + NAMES))
    with pytest.warns(tonearm.TonearmWarning, match=f"{len(heading)} more than the labels use"):
        assert tonearm.Dataset(tmp_path).classes == heading + NAMES
    write(tmp_path / "val.tfrecord", [len(heading) + 2])
    assert tonearm.Dataset(tmp_path, "train").classes == heading + NAMES


def test_names_files_that_differ_are_a_warning_whose_advice_works(tmp_path):
    for split, names in {"train": NAMES, "val": sorted(NAMES)}.items():
        write(tmp_path / f"{split}.tfrecord", map(names.index, NAMES))
        (tmp_path / f"{split}_labels.txt").write_text("\n".join(names))
    with pytest.warns(tonearm.TonearmWarning, match="train_labels.txt.*val_labels.txt.*classes="):
        assert tonearm.Dataset(tmp_path, "val").classes is None
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        for name in (f"{split}.tfrecord", f"{split}_labels.txt"):
            (tmp_path / name).rename(tmp_path / split / name)
    data = tonearm.Dataset(tmp_path, "val")
    assert [data.classes[label] for label in data.labels] == NAMES


def test_files_of_each_records_label_are_no_rivals(tmp_path):
    for split, labels in {"train": [0, 1, 2], "val": [2, 0]}.items():
        write(tmp_path / f"{split}.tfrecord", labels)
        (tmp_path / f"{split}_labels.txt").write_text("\n".join(map(str, labels)))
    assert tonearm.Dataset(tmp_path, "val").classes is None


def test_a_split_of_numbers_warns_of_a_split_of_names(tmp_path):
    write(tmp_path / "train.tfrecord", NAMES)
    write(tmp_path / "val.tfrecord", [0, 1, 2])
    with pytest.warns(tonearm.TonearmWarning, match="train.tfrecord are names.*classes="):
        assert tonearm.Dataset(tmp_path, "val").classes is None
    (tmp_path / "labels.txt").write_text("\n".join(NAMES))
    assert tonearm.Dataset(tmp_path, "val").classes == NAMES


def test_a_label_in_one_byte_is_no_name(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / f"{split}.tfrecord", [bytes([label]) for label in (65, 0, 1, 2)])
    assert tonearm.Dataset(tmp_path, "val").num_classes == 66


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("height", "width"), [(40, 14), (16, 35)])
def test_stated_sides_that_the_content_denies_are_a_warning(tmp_path, height, width, channels):
    images = [textured(20, 28, channels, seed) for seed in range(12)]
    rows = [{"image": p.tobytes(), "height": height, "width": width} for p in images]
    write_records(tmp_path / "a.tfrecord", rows)
    with pytest.warns(tonearm.TonearmWarning, match=rf"shape=\(20, 28, {channels}\)"):
        tonearm.Dataset(tmp_path)
    image, _ = tonearm.Dataset(tmp_path, shape=(20, 28, channels))[0]
    assert (image == images[0]).all()


def test_a_sample_finds_a_key_in_any_case(tmp_path):
    write(tmp_path / "a.tfrecord", [0], key="classId")
    sample = Sample(open_table([tmp_path / "a.tfrecord"], ReadOptions().on_error))
    assert {sample.named("other", name) for name in ("classId", "CLASSID", "classid")} == {
        "classId"
    }
    assert sample.named("Class") is None
