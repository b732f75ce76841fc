"""Class folders, splits, order and shards."""

import collections
import os

import numpy as np
import pytest

import tonearm
from support.packing import class_folders, labels_by_file, make_images, names_by_file, snapshot
from tonearm._packing import shards


def test_files_are_stored_untouched_in_slims_layout(src, out):
    before = snapshot(make_images(src, "dog/a.JPG", "cat/deep/b.png", "雪 é/c.jpeg"))
    result = tonearm.pack(src, out)
    assert (result.splits, result.classes) == ({"train": 3}, ["cat", "dog", "雪 é"])
    assert sorted(os.listdir(out)) == [".tonearm", "labels.txt", "train-00000-of-00001.tfrecord"]
    assert (out / "labels.txt").read_text() == "0:cat\n1:dog\n2:雪 é\n"
    assert result.bytes == (out / result.shards[0]).stat().st_size
    rows = {row["image/filename"][0]: row for row in tonearm.read_examples(out)}
    assert {key: list(values) for key, values in rows[b"b.png"].items()} == {
        "image/encoded": [before["cat/deep/b.png"]],
        "image/format": [b"png"],
        "image/height": [12],
        "image/width": [16],
        "image/class/label": [0],
        "image/class/text": [b"cat"],
        "image/filename": [b"b.png"],
    }
    assert rows[b"a.JPG"]["image/encoded"] == [before["dog/a.JPG"]]
    assert snapshot(src) == before


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "VALID"),
        ("set/seg_train", "set/seg_val"),
        ("seg_train/seg_train", "val/images"),
    ],
)
def test_names_have_one_number_in_every_split(src, out, train, val):
    make_images(
        src, f"{train}/ant/1.jpg", f"{train}/cat/2.jpg", f"{val}/cat/3.jpg", f"{val}/bee/4.jpg"
    )
    assert tonearm.pack(src, out).splits == {"train": 2, "validation": 2}
    assert labels_by_file(out, "train") == {"1.jpg": 0, "2.jpg": 2}
    assert labels_by_file(out, "val") == {"3.jpg": 2, "4.jpg": 1}


@pytest.mark.parametrize(
    "classes", [("bus", "train"), ("invalid", "valid"), ("bullet_train", "test_tube")]
)
def test_a_class_may_be_called_like_a_split(src, out, classes):
    assert tonearm.pack(class_folders(src, 1, classes), out).classes == list(classes)


def test_folders_named_by_integers_keep_their_values(src, out):
    tonearm.pack(make_images(src, "2/a.jpg", "10/b.jpg", "1/c.jpg"), out)
    assert labels_by_file(out) == {"a.jpg": 2, "b.jpg": 10, "c.jpg": 1}


def test_synset_folders_give_each_record_its_synset(src, out):
    tonearm.pack(make_images(src, "n01440764/images/a.JPEG", "n01443537/images/b.JPEG"), out)
    data = tonearm.Dataset(out)
    assert data.column("image/class/synset") == [data.classes[n].encode() for n in data.labels]


def test_a_split_with_no_class_folders_is_packed_unlabelled(src, out):
    result = tonearm.pack(make_images(src, "train/a/1.jpg", "train/b/2.jpg", "test/3.jpg"), out)
    assert (result.unlabelled, labels_by_file(out, "test")) == (1, {"3.jpg": -1})


def test_litter_is_ignored_and_all_else_that_is_left_out_is_listed(src, out):
    make_images(
        src, "a/1.jpg", "b/2.jpg", "b/no-extension", "loose.jpg", "a/.ipynb_checkpoints/1.jpg"
    )
    for name in (".DS_Store", "a/._1.jpg", "a/Thumbs.db", "b/Desktop.ini", "b/notes.txt"):
        (src / name).write_bytes(b"\0\5\x16\7")
    (src / "a" / "loop").symlink_to(src)
    with pytest.warns(tonearm.TonearmWarning, match="loose.jpg"):
        result = tonearm.pack(src, out)
    assert names_by_file(out) == {"1.jpg": "a", "2.jpg": "b", "no-extension": "b"}
    assert (result.images_without_label, result.other_files) == (["loose.jpg"], ["b/notes.txt"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/a/1.jpg", "extra/a/2.jpg"], "may be splits or classes"),
        (["train/a/1.jpg", "val/other/2.jpg"], "none of the training classes"),
        (["x_train/a/1.jpg", "x_test/a/2.jpg", "x_pred/3.jpg"], "may be splits or classes"),
        (["train_images/1.jpg", "test_images/2.jpg", "train.csv"], "labels="),
        (["train/a/1.jpg", "val/a/2.jpg", "valid/a/3.jpg"], "may be splits or classes"),
        (["1.jpg", "2.jpg", "labels.csv"], "labels="),
        (["images/1.jpg", "images/2.jpg", "train.json"], "labels="),
        (["notes.txt"], "notes.txt"),
    ],
)
def test_a_tree_that_is_unclear_is_refused(src, out, names, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.pack(make_images(src, *names), out)
    assert not out.exists()


def test_the_validation_split_is_stratified_and_seeded(src, tmp_path):
    sizes = {"a": 40, "b": 20, "c": 5, "d": 1}
    make_images(src, *(f"{c}/{c}{n}.jpg" for c, size in sizes.items() for n in range(size)))
    held = []
    for number, seed in enumerate([0, 0, 1]):
        tonearm.pack(src, out := tmp_path / str(number), val_fraction=0.2, seed=seed)
        train, val = names_by_file(out, "train"), names_by_file(out, "val")
        assert collections.Counter(val.values()) == {"a": 8, "b": 4, "c": 1}
        assert len(train) + len(val) == len(train | val) == 66
        held.append(set(val))
    assert held[0] == held[1] != held[2]


def test_a_source_with_a_validation_split_gets_no_second_one(src, out):
    make_images(src, "train/a/1.jpg", "train/a/2.jpg", "val/a/3.jpg")
    with pytest.raises(tonearm.UsageError, match="val_fraction="):
        tonearm.pack(src, out, val_fraction=0.5)
    assert tonearm.pack(src, out, val_fraction=0.5, split="train").splits == {
        "train": 1,
        "validation": 1,
    }


def test_a_split_can_have_any_name(src, out):
    tonearm.pack(class_folders(src), out, split="extra")
    assert len(tonearm.Dataset(out, "extra")) == 18


def test_records_are_shuffled_across_even_shards(src, out):
    result = tonearm.pack(class_folders(src, 30), out, shards=4)
    labels = [tonearm.Dataset(out / name).labels for name in result.shards]
    assert [len(own) for own in labels] == [23, 23, 22, 22]
    assert all(set(own) == {0, 1, 2} for own in labels)
    assert np.count_nonzero(np.diff(np.concatenate(labels))) > 40


def test_shards_are_near_the_target_size(src, out, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    result = tonearm.pack(class_folders(src, 50), out, layout="raw")
    assert len(result.shards) > 1
    assert all(16_000 < (out / name).stat().st_size < 24_000 for name in result.shards)


@pytest.mark.parametrize(
    "options", [{"index": True}, {"gzip": True, "max_side": 9}, {"layout": "scene"}]
)
def test_the_same_input_gives_the_same_bytes_for_any_thread_count(src, tmp_path, options):
    class_folders(src, 40)
    packed = []
    for name, threads, seed in [("a", 1, 5), ("b", 7, 5), ("c", 7, 6)]:
        tonearm.pack(src, tmp_path / name, threads=threads, seed=seed, shards=3, **options)
        packed.append(snapshot(tmp_path / name))
    assert packed[0] == packed[1] != packed[2]


def test_an_earlier_pack_inside_the_source_is_not_the_source(src, out):
    tonearm.pack(make_images(src, "a.jpg"), src / "records")
    assert tonearm.pack(make_images(src, "b.jpg"), out).splits == {"train": 2}


def test_a_class_folder_cannot_be_the_output(src):
    with pytest.raises(tonearm.UsageError, match="source's images"):
        tonearm.pack(class_folders(src), src / "cat", overwrite=True)


@pytest.mark.parametrize("seed", range(3))
def test_identical_files_fall_on_one_side_of_a_hold_out(src, out, seed):
    for path in list(class_folders(src, 10).glob("*/*")):
        path.with_stem(f"{path.stem} (1)").write_bytes(path.read_bytes())
    (src / "dog/also a cat.jpg").write_bytes((src / "cat/cat0.jpg").read_bytes())
    tonearm.pack(src, out, val_fraction=0.3, seed=seed)
    train, held = (tonearm.Dataset(out, s).column("image/encoded") for s in ("train", "val"))
    assert (len(set(train)), len(set(held)), len(train + held)) == (21, 9, 61)
