"""Scenes in which a pixel's colour says which record and which object it comes from."""

import numpy as np

import tonearm
from support.records import write_records
from support.scenes import MASK_KEY, detection_row, png
from tonearm import targets

FILL = 114


def painted_row(number):
    """Red is the record's number, and green is the label. Each object is a triangle."""
    rng = np.random.default_rng(number)
    height, width = rng.integers(40, 90, 2)
    y, x = np.mgrid[:height, :width]
    ids, boxes, masks, points = np.zeros((height, width), np.uint8), [], [], []
    count = 3 if number % 7 != 6 else 0
    for n in range(count):
        left, top = n * width // 3 + 1, int(rng.integers(0, height - 24))
        right, bottom = (n + 1) * width // 3 - 1, top + int(rng.integers(14, 24))
        slant = (x + 0.5 - left) / (right - left) + (y + 0.5 - top) / (bottom - top)
        mask = (x >= left) & (x < right) & (y >= top) & (y < bottom) & (slant < 1.2)
        ids[mask] = 3 * number + n + 1
        boxes.append([left, top, right, bottom])
        masks.append(png(mask.astype(np.uint8)))
        points += [(left + 3, top + 3), (left + 5, top + 7)]
    image = np.dstack([np.full_like(ids, number), ids, rng.integers(0, 100, ids.shape, np.uint8)])
    labels = range(3 * number + 1, 3 * number + 1 + count)
    fractions = np.reshape(points, (-1, 2)) / [width, height]
    return detection_row(image, boxes, labels) | {
        "image/object/mask": masks,
        "image/object/area": [10.0 * label for label in labels],
        "image/object/keypoint/x": fractions[:, 0],
        "image/object/keypoint/y": fractions[:, 1],
        MASK_KEY: png(ids),
        "age": float(number),
    }


def write_painted(folder, count=20):
    return write_records(folder / "painted.tfrecord", map(painted_row, range(count)))


def with_ages(path, **options):
    found = tonearm.Dataset(path).targets
    return tonearm.Dataset(path, targets=found | {"age": targets.Values("age")}, **options)


def records_in(image):
    return set(image[image[..., 2] < 100][:, 0].tolist())


def assert_objects_are_painted(image, objects, ids=None):
    """For a recipe that resizes with method="nearest", and changes no colour."""
    shown = np.where(image[..., 2] < 100, image[..., 1], 0)
    if ids is not None:
        np.testing.assert_array_equal(np.where(ids == 255, 0, ids), shown)
    np.testing.assert_array_equal(objects["area"], 10 * objects["labels"])
    painted = np.zeros_like(shown)
    for box, label, mask, points in zip(
        *(objects[name] for name in ("boxes", "labels", "masks", "keypoints")), strict=True
    ):
        assert not painted[mask > 0].any()
        painted[mask > 0] = label
        ys, xs = np.nonzero(mask)
        assert (xs + 0.5 >= box[0] - 1).all() & (xs + 0.5 <= box[2] + 1).all()
        assert (ys + 0.5 >= box[1] - 1).all() & (ys + 0.5 <= box[3] + 1).all()
        assert 0 <= box[0] < box[2] <= mask.shape[1]
        assert 0 <= box[1] < box[3] <= mask.shape[0]
        for x, y, visibility in points:
            assert not visibility or mask[max(int(y) - 1, 0) :, max(int(x) - 1, 0) :][:3, :3].any()
    np.testing.assert_array_equal(painted, shown)
