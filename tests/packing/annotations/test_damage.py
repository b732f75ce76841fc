"""A damaged annotation file gives a TonearmError or a sound set, and never a traceback."""

import random
import re

import numpy as np
import pytest
from PIL import Image

import tonearm
from support import exports
from support.annotated import (
    HEIGHT,
    WIDTH,
    boxes_of,
    coco_of,
    records_by_file,
    run_lengths,
    write,
    write_images,
    write_labels,
)
from support.images import encode

pytestmark = pytest.mark.filterwarnings("ignore::tonearm.TonearmWarning", "error::RuntimeWarning")

ROUNDS = 60
IDS = np.random.default_rng(0).integers(0, 3, (HEIGHT, WIDTH), np.uint8)
WORDS = ["", "-1", "0", "1e999", "nan", "9" * 400, "1,5", "²", "\0", "\x1b", '"', "<", "&e;", "["]
WORDS += ["\n", " ", ",", "*a", "{", "../a", "0.5 0.5", "\r", "\ufeff"]
VALUES = [None, True, -1, 0, 0.5, 1e308, 10**400, float("nan"), "", "x", "\ud800", "\0", "o" * 30]
VALUES += [[], {}, [[]], [None], [1, 2], [[1, 2]], [[], []], [{}], {"size": 1}, [1e8] * 6, "²"]


def full_coco():
    content = coco_of()
    content["categories"][1]["keypoints"] = ["nose"]
    first, second, third, _ = content["annotations"]
    first |= {"segmentation": [[9, 5, 38, 6, 20, 19]], "keypoints": [9, 9, 2], "area": 9.5}
    second |= {"segmentation": run_lengths(IDS), "iscrowd": 1}
    third |= {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [60, 2500]}}
    return content


def damaged(data, rng):
    start = rng.randrange(len(data))
    word = rng.choice(list(re.finditer(rb"[\w.]+", data)))
    return rng.choice(
        [
            data[:start],
            data[:start] + data[start + rng.randrange(1, 9) :],
            data[:start] + rng.randbytes(1) + data[start + 1 :],
            data[:start] + rng.choice(WORDS).encode() + data[start:],
            data[: word.start()] + rng.choice(WORDS).encode() + data[word.end() :],
        ]
    )


def places_in(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


def is_refused(src, out, labels, skip_bad):
    try:
        tonearm.pack(
            src,
            out,
            labels=labels,
            on_error="skip" if skip_bad else "raise",
            overwrite=True,
            threads=1,
        )
    except tonearm.TonearmError as error:
        message = str(error)
    else:
        for record in records_by_file(out).values():
            if "image/object/class/label" in record:
                boxes = boxes_of(record)
                assert len(boxes) == len(record["image/object/class/label"])
                assert (boxes[:, :2] <= boxes[:, 2:]).all()
        return False
    assert "notes" in message or "a.jpg" in message or "The label" in message
    assert message.replace("\n", "").isprintable()
    return True


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("coco", "objects.json"),
        ("csv", "objects.csv"),
        ("voc", "a.xml"),
        ("yolo", "a.txt"),
        ("yolo", "data.yaml"),
        ("masks", "a.png"),
        ("cvat", "annotations.xml"),
        ("labelme", "a.json"),
        ("label_studio", "project-3.json"),
        ("create_ml", "train/_annotations.createml.json"),
    ],
)
def test_damaged_bytes(src, out, kind, name):
    folder = src.parent / "notes"
    if export := getattr(exports, kind, None):
        export(src := folder)
    labels = folder if export or kind == "masks" else write_labels(kind, folder)
    if kind == "masks":
        write(folder / name, encode(Image.fromarray(IDS), "PNG"))
    elif name == "data.yaml":
        write(folder / name, "kpt_shape: [2, 3]\nnames:\n  0: cat\n  1: dog\n  2: sea lion\n")
    if not export:
        write_images(src)
    sound, rng, refused = (folder / name).read_bytes(), random.Random(name), 0
    for number in range(ROUNDS):
        write(folder / name, damaged(sound, rng))
        refused += is_refused(src, out, labels, skip_bad=number % 4 == 0)
    assert refused > ROUNDS // 5


def test_coco_with_any_value_in_any_place(src, out):
    write_images(src)
    rng, refused = random.Random(0), 0
    for number in range(3 * ROUNDS):
        content = full_coco()
        holder, key = rng.choice(list(places_in(content)))
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = rng.choice(VALUES)
        labels = write(src.parent / "notes.json", content)
        refused += is_refused(src, out, labels, skip_bad=number % 4 == 0)
    assert refused > ROUNDS
