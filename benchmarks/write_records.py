"""Writes the benchmarks' records with TensorFlow, so that no loader reads files of its own making.

usage: write_records.py OUT --photos FOLDER [--cifar FOLDER] [--coco FOLDER]
"""

import argparse
import io
import itertools
import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from inputs import distinct_copy, encoded, jpeg_of, photos_in, small_images
from PIL import Image, ImageDraw

BOX_KEYS = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
ANNOTATED_RECORDS = 400
# Together they are too large for a processor's caches.
LARGE_SET_RECORDS = 2000
MAX_RAW_BYTES = 1 << 30


def write(path: Path, rows: Iterable[dict]) -> None:
    """A value is bytes, an integer, a list of integers, or an array of floats."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, value in row.items():
                feature = example.features.feature[key]
                if isinstance(value, bytes):
                    feature.bytes_list.value.append(value)
                elif isinstance(value, np.ndarray):
                    feature.float_list.value.extend(value)
                else:
                    feature.int64_list.value.extend(np.int64(value).reshape(-1))
            writer.write(example.SerializeToString())


def encoded_row(file: bytes, kind: bytes, label: int) -> dict:
    return {"image/encoded": file, "image/format": kind, "image/class/label": label}


def copied_rows(files: list[bytes], kind: bytes) -> Iterator[dict]:
    for number in range(LARGE_SET_RECORDS):
        label = number % len(files)
        yield encoded_row(distinct_copy(files[label], number), kind, label + 1)


def png_of(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def scene_rows(photos: list[Path]) -> Iterator[dict]:
    written = 0
    for number, photo in enumerate(photos):
        image = Image.open(photo).convert("RGB")
        sides = {"h": image.height, "w": image.width, "c": 3}
        yield {"image": image.tobytes(), **sides, "label": number % 80}
        written += image.height * image.width * 3
        if written > MAX_RAW_BYTES:
            return


def annotated_row(jpeg: bytes, objects: list[dict]) -> dict:
    """The objects are in COCO's form. The class mask is drawn from their outlines."""
    mask = Image.new("L", Image.open(io.BytesIO(jpeg)).size)
    for entry in objects:
        for polygon in [] if entry["iscrowd"] else entry["segmentation"]:
            ImageDraw.Draw(mask).polygon(polygon, entry["category_id"])
    boxes = np.reshape([entry["bbox"] for entry in objects], (-1, 4)).astype(float)
    boxes[:, 2:] += boxes[:, :2]
    return {
        "image/encoded": jpeg,
        "image/segmentation/class/encoded": png_of(mask),
        "image/object/class/label": [entry["category_id"] for entry in objects],
        **dict(zip(BOX_KEYS, (boxes / (mask.size * 2)).T, strict=True)),
    }


def coco_rows(coco: Path) -> Iterator[dict]:
    labels = json.loads((coco / "annotations" / "instances_val2017.json").read_text())
    for image in labels["images"]:
        objects = [entry for entry in labels["annotations"] if entry["image_id"] == image["id"]]
        yield annotated_row(jpeg_of(coco / "val2017" / image["file_name"]), objects)


def rows_with_random_objects(photos: list[Path]) -> Iterator[dict]:
    """Seven triangles a photo, as COCO has about seven objects."""
    rng = random.Random(0)

    def triangle(width: int, height: int) -> dict:
        left, right = sorted(rng.sample(range(width + 1), 2))
        top, bottom = sorted(rng.sample(range(height + 1), 2))
        return {
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": [[left, top, right, top, left, bottom]],
            "category_id": rng.randint(1, 80),
            "iscrowd": False,
        }

    for photo in photos:
        yield annotated_row(jpeg_of(photo), [triangle(*Image.open(photo).size) for _ in range(7)])


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("out", "--photos", "--cifar", "--coco"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    photos = photos_in(given.photos)
    small = list(small_images(given.cifar, photos))
    annotated = coco_rows(given.coco) if given.coco else rows_with_random_objects(photos)
    sets = {
        "imagenet": (encoded_row(jpeg_of(p), b"JPEG", n + 1) for n, p in enumerate(photos)),
        "jpeg": copied_rows([jpeg_of(p) for p in photos], b"JPEG"),
        "progressive": copied_rows(
            [encoded(p, "JPEG", quality=90, progressive=True) for p in photos], b"JPEG"
        ),
        "webp": copied_rows([encoded(p, "WEBP", quality=85) for p in photos], b"WEBP"),
        "scene": scene_rows(photos),
        "cifar-png": (encoded_row(png_of(image), b"png", label) for image, label in small),
        "cifar-raw": ({"image_raw": image.tobytes(), "label": label} for image, label in small),
        "coco": itertools.islice(itertools.cycle(annotated), ANNOTATED_RECORDS),
    }
    for name, rows in sets.items():
        write(given.out / f"{name}.tfrecord", rows)


if __name__ == "__main__":
    main()
