"""Pascal VOC's ImageSets and YOLO's data.yaml assign the splits."""

import numpy as np
import pytest

import tonearm
from support.annotated import (
    HEIGHT,
    WIDTH,
    records_by_file,
    voc_of,
    write,
    write_images,
    yolo_of,
)
from support.images import encode

CAT = [("cat", 8, 4, 40, 20)]


def packed_splits(source, labels, out, **options):
    """The first letters of each split's images."""
    result = tonearm.pack(source, out, labels=labels, **options)
    return {
        split: "".join(sorted(name[-5] for name in records_by_file(out, split)))
        for split in result.splits
    }


def write_voc(root, **lists):
    write_images(root / "JPEGImages", [f"{stem}.jpg" for stem in "abcd"])
    for stem in "abcd":
        write(root / f"Annotations/{stem}.xml", voc_of(f"{stem}.jpg", CAT))
    for name, stems in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", "\ufeff" + " \r\n".join(stems) + "\r\n\r\n")
    return root / "JPEGImages", root / "Annotations", root / "out"


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (
            {"train": "ac", "val": "b", "trainval": "abc", "test": "d", "cat_val": ["a -1"]},
            {"train": "ac", "validation": "b", "test": "d"},
        ),
        ({"trainval": "abd", "test": "c"}, {"train": "abd", "test": "c"}),
    ],
)
def test_image_sets_assign_splits(tmp_path, lists, expected):
    assert packed_splits(*write_voc(tmp_path, **lists)) == expected


def test_an_image_in_two_lists_is_only_trained_on_and_one_in_none_is_reported(tmp_path):
    with pytest.warns(tonearm.TonearmWarning) as caught:
        splits = packed_splits(*write_voc(tmp_path, train="ab", val="bc"))
    assert splits == {"train": "ab", "validation": "c"}
    said = " ".join(str(warning.message) for warning in caught)
    assert "images: d.jpg" in said


def test_an_order_file_overrides_the_lists(tmp_path):
    order = write(tmp_path / "order.csv", "file,split\na.jpg,test\n")
    splits = packed_splits(*write_voc(tmp_path, train="a", val="b"), order=order)
    assert splits["test"] == "a"
    assert "validation" not in splits


def test_masks_follow_the_lists_for_segmentation(tmp_path):
    source, _, out = write_voc(tmp_path, train="abcd")
    for stem in "abcd":
        mask = encode(np.eye(HEIGHT, WIDTH, dtype=np.uint8), "PNG")
        write(tmp_path / f"SegmentationClass/{stem}.png", mask)
    write(tmp_path / "ImageSets/Segmentation/train.txt", "a\nd\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "b\nc\n")
    splits = packed_splits(source, tmp_path / "SegmentationClass", out)
    assert splits == {"train": "ad", "validation": "bc"}


def write_yolo(root, paths):
    names = ["day/a", "night/b", "dusk/c"]
    write_images(root / "images", [f"{name}.jpg" for name in names])
    for name in names:
        write(root / f"labels/{name}.txt", yolo_of(CAT))
    write(root / "lists/fit.txt", "./images/day/a.jpg\nC:\\pets\\images\\night\\b.jpg\n")
    return write(root / "data.yaml", f"{paths}\nnames: [cat]\n")


@pytest.mark.parametrize(
    "paths",
    [
        "train: [images/day, images/night/]\nval: images/dusk\ntest:",
        "path: ../moved/pets\ntrain: [images/day, images/night]\nval: images/dusk",
        "path: images\ntrain: [day, night]\nval: dusk\ntest: absent",
        "train: lists/fit.txt\nval: ../images/dusk",
    ],
)
def test_a_data_yaml_assigns_splits(tmp_path, paths):
    root = write_yolo(tmp_path / "pets", paths).parent
    splits = packed_splits(root / "images", root / "labels", tmp_path / "out")
    assert splits == {"train": "ab", "validation": "c"}


def test_of_two_yamls_one_must_be_chosen(tmp_path):
    root = write_yolo(tmp_path / "pets", "train: images").parent
    fold = write(root / "fold.yaml", "train: images/dusk\nval: lists/fit.txt\nnames: [cat]")
    with pytest.raises(tonearm.TonearmError, match="different splits"):
        tonearm.pack(root / "images", tmp_path / "out", labels=root / "labels")
    splits = packed_splits(root / "images", fold, tmp_path / "out")
    assert splits == {"train": "c", "validation": "ab"}
