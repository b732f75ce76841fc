"""A target that would be misread is refused, with its cause."""

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.scenes import BOX_KEYS, MASK_KEY, detection_row, opened
from support.suggestions import suggested
from tonearm import UsageError
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects

IMAGE = textured(40, 60)
IDS = textured(40, 60, 1)[..., 0] // 70
BOX = [[3, 5, 50, 20]]


def first_value(folder, features, target):
    rows = [{"image/encoded": encode(IMAGE, "PNG"), **features}] * 4
    return opened(folder, rows, label=False, targets={"it": target}).sample(0)["it"]


@pytest.mark.parametrize(
    ("stored", "target", "message"),
    [
        (np.float32([10, 20, 0.9, 30, 25, 0.4]), Keypoints("k"), "Every third value"),
        (np.float32([0.1, 0.2, -0.3, 0.5, 0.6, -0.1]), Keypoints("k"), "Every third value"),
        (
            encode(np.dstack([IMAGE * 0, IDS * 60]), "PNG"),
            Mask("k"),
            "only in their transparency",
        ),
        (np.eye(4, dtype=np.uint8)[IDS].tobytes(), Mask("k"), "4 one-hot bytes"),
        (bytes([0, 1, 0, 1]), MultiLabel("k"), "numbers as bytes"),
        (encode(IDS[..., None], "JPEG"), Mask("k"), "are JPEG files"),
    ],
    ids=["scores", "depths", "alpha", "one-hot", "bytes", "jpeg"],
)
def test_another_form_is_refused(tmp_path, stored, target, message):
    with pytest.raises(UsageError, match=message):
        first_value(tmp_path, {"k": stored}, target)


def test_a_mask_of_half_floats_gives_its_ids(tmp_path):
    mask = first_value(tmp_path, {MASK_KEY: IDS.astype(np.float16).tobytes()}, Mask(MASK_KEY))
    np.testing.assert_array_equal(mask, IDS)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"b": np.float32([3, 5, 80, 55])}, "reach well outside 4 of 4"),
        ({"b": np.float32(BOX[0]), "height": 80, "width": 120}, "If it was resized"),
    ],
)
def test_boxes_of_another_image_size_are_read_only_if_confirmed(tmp_path, features, message):
    path = write_records(tmp_path / "a", [{"image": encode(IMAGE), **features}] * 4)
    (data,) = suggested(path, message, label=False, targets={"it": Objects("b", format="xyxy")})
    np.testing.assert_array_equal(data.sample(0)["it"]["boxes"][0], features["b"])


def test_two_spellings_of_an_objects_class_may_be_one_class_or_two(tmp_path):
    row = {"image": encode(IMAGE), "b": np.float32(BOX * 2), "names": ["cat", "Cat"]}
    targets = {"it": Objects("b", "names", format="xyxy")}
    ways = suggested(write_records(tmp_path / "a", [row]), "one class or two", targets=targets)
    assert [data.sample(0)["it"]["labels"].tolist() for data in ways] == [[0, 0], [1, 0]]


def test_folders_that_number_objects_differently_are_not_read_as_one(tmp_path):
    for folder, (one, two) in (("a", ("cat", "dog")), ("b", ("dog", "cat"))):
        write_records(tmp_path / folder / "train.tfrecord", [detection_row(IMAGE, BOX)])
        items = f"item {{id: 1 name: '{one}'}} item {{id: 2 name: '{two}'}}"
        (tmp_path / folder / "label_map.pbtxt").write_text(items)
    target = Objects(BOX_KEYS, "image/object/class/label")
    with pytest.raises(UsageError, match="number their classes differently"):
        tonearm.Dataset(sorted(tmp_path.glob("*/*.tfrecord")), targets={"it": target}).sample(0)


def test_npy_files_are_not_taken_for_raw_pixels(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE)
    with pytest.raises(tonearm.TonearmError, match=r"holds \.npy files"):
        opened(tmp_path, [{"image": (tmp_path / "a.npy").read_bytes(), "label": 0}])
