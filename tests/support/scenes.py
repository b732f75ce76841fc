"""Records with boxes, masks and points, whose shapes are painted into the image."""

import numpy as np

import tonearm
from support.images import encode, textured
from support.records import write_records

BOX_KEYS = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
MASK_KEY = "image/segmentation/class/encoded"


def detection_row(image, boxes, labels=None, format="PNG"):
    """In the Object Detection API's layout. `boxes` are x0, y0, x1, y1 in pixels."""
    height, width = image.shape[:2]
    fractions = np.reshape(boxes, (-1, 4)) / [width, height, width, height]
    labels = range(1, len(fractions) + 1) if labels is None else labels
    return {
        "image/encoded": encode(image, format),
        **dict(zip(BOX_KEYS, fractions.T, strict=True)),
        "image/object/class/label": list(labels),
    }


def box_mask(size, box):
    mask = np.zeros(size, np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 1
    return mask


def png(mask):
    return encode(np.atleast_3d(mask), "PNG")


def scene(number, size=(48, 64), count=3):
    """An image, and `count` boxes within it."""
    rng = np.random.default_rng([number, *size])
    sides = np.array(size[::-1])
    corners = rng.integers(0, sides * 2 // 3, (count, 2))
    ends = np.minimum(corners + rng.integers(4, sides // 2, (count, 2)), sides)
    return textured(*size, seed=number), np.hstack([corners, ends])


def scene_row(number, size=(48, 64), count=3, format="PNG"):
    """With a mask and two keypoints for each object, and a class mask."""
    image, boxes = scene(number, size, count)
    masks = [box_mask(size, box) for box in boxes]
    ids = np.zeros(size, np.uint8)
    for label, mask in enumerate(masks, 1):
        ids[mask > 0] = label
    points = np.hstack([boxes[:, :2] + 1, boxes[:, 2:] - 1]).reshape(-1, 2) / size[::-1]
    return detection_row(image, boxes, format=format) | {
        "image/object/mask": [png(mask) for mask in masks],
        "image/object/is_crowd": [n % 2 for n in range(count)],
        "image/object/keypoint/x": points[:, 0],
        "image/object/keypoint/y": points[:, 1],
        MASK_KEY: png(ids),
    }


def opened(folder, rows, **options):
    return tonearm.Dataset(write_records(folder / "train.tfrecord", rows), **options)


def one_by_one(data, recipe, *fields, **options):
    """Each record's fields, out of a batch of its own."""
    loader = tonearm.Loader(data, 1, recipe, fields=fields, **options)
    return [[values[0] for values in batch] for batch in loader]
