"""Writes COCO's photos as records with boxes and a class mask, and loads them with tf.data."""

import io
import json
import os
import sys
import time
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

BOX_KEYS = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
LABEL_KEY, MASK_KEY = "image/object/class/label", "image/segmentation/class/encoded"
BYTES = tf.io.FixedLenFeature([], tf.string)
MEAN, STD = tf.constant([123.675, 116.28, 103.53]), tf.constant([58.395, 57.12, 57.375])
COPIES = 8


def class_mask(image: dict, objects: list[dict]) -> bytes:
    mask, file = Image.new("L", (image["width"], image["height"])), io.BytesIO()
    for entry in objects:
        for polygon in [] if entry["iscrowd"] else entry["segmentation"]:
            ImageDraw.Draw(mask).polygon(polygon, entry["category_id"])
    mask.save(file, "PNG")
    return file.getvalue()


def example_of(photos: Path, image: dict, objects: list[dict]) -> bytes:
    boxes = np.reshape([entry["bbox"] for entry in objects], (-1, 4)).astype(float)
    boxes[:, 2:] += boxes[:, :2]
    boxes /= [image["width"], image["height"]] * 2
    example = tf.train.Example()
    features = example.features.feature
    features["image/encoded"].bytes_list.value.append((photos / image["file_name"]).read_bytes())
    features[MASK_KEY].bytes_list.value.append(class_mask(image, objects))
    features[LABEL_KEY].int64_list.value.extend(entry["category_id"] for entry in objects)
    for key, column in zip(BOX_KEYS, boxes.T, strict=True):
        features[key].float_list.value.extend(column)
    return example.SerializeToString()


def write(coco: Path, path: str) -> None:
    labels = json.loads((coco / "annotations" / "instances_val2017.json").read_text())
    with tf.io.TFRecordWriter(path) as writer:
        for image in labels["images"] * COPIES:
            objects = [entry for entry in labels["annotations"] if entry["image_id"] == image["id"]]
            writer.write(example_of(coco / "val2017", image, objects))


def resized_size(picture: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.round(tf.cast(tf.shape(picture)[:2], tf.float32) * scale), tf.int32)


def detection(record: tf.Tensor) -> tuple:
    lists = {key: tf.io.RaggedFeature(tf.float32) for key in BOX_KEYS}
    lists[LABEL_KEY] = tf.io.RaggedFeature(tf.int64)
    stored = tf.io.parse_single_example(record, {"image/encoded": BYTES, **lists})
    picture = tf.io.decode_jpeg(stored["image/encoded"], channels=3)
    left, top, right, bottom = (stored[key] for key in BOX_KEYS)
    if tf.random.uniform([]) < 0.5:
        picture, left, right = tf.reverse(picture, [1]), 1 - right, 1 - left
    sides = tf.cast(tf.shape(picture)[:2], tf.float32)
    scale = tf.minimum(800 / tf.reduce_min(sides), 1333 / tf.reduce_max(sides))
    size = resized_size(picture, scale)
    boxes = tf.stack([left, top, right, bottom], 1) * tf.cast(tf.tile(size[::-1], [2]), tf.float32)
    # Values are scaled while the picture is small.
    picture = tf.image.resize(tf.cast(picture, tf.float32) / 255, size)
    return picture, boxes, stored[LABEL_KEY]


def segmentation(record: tf.Tensor) -> tuple:
    stored = tf.io.parse_single_example(record, {"image/encoded": BYTES, MASK_KEY: BYTES})
    picture = tf.io.decode_jpeg(stored["image/encoded"], channels=3)
    mask = tf.io.decode_png(stored[MASK_KEY], channels=1)
    longer = tf.cast(tf.reduce_max(tf.shape(picture)[:2]), tf.float32)
    size = resized_size(picture, 512 / longer * tf.random.uniform([], 0.5, 2))
    kept = tf.minimum(size, 512)
    corner = tf.cast(tf.random.uniform([2]) * tf.cast(size - kept + 1, tf.float32), tf.int32)
    window = tf.concat([corner, [0]], 0), tf.concat([kept, [-1]], 0)
    padding = [[0, 512 - kept[0]], [0, 512 - kept[1]], [0, 0]]
    picture = tf.pad(tf.slice(tf.image.resize(picture, size), *window), padding)
    mask = tf.slice(tf.image.resize(mask, size, "nearest"), *window)
    mask = tf.pad(mask, padding, constant_values=255)
    if tf.random.uniform([]) < 0.5:
        picture, mask = tf.reverse(picture, [1]), tf.reverse(mask, [1])
    return (picture - MEAN) / STD, mask


def load(workload: str, path: str, seconds: float) -> None:
    records = tf.data.TFRecordDataset(path, buffer_size=8 << 20).repeat().shuffle(400)
    if workload == "detection":
        # To the batch's largest, without rounding up to 32, which would take a second copy.
        batches = records.map(detection, tf.data.AUTOTUNE).padded_batch(4)
    else:
        batches = records.map(segmentation, tf.data.AUTOTUNE).batch(16)
    batches = iter(batches.prefetch(tf.data.AUTOTUNE))
    for duration in (2, seconds):
        began, images = time.perf_counter(), 0
        while time.perf_counter() - began < duration:
            images += len(next(batches)[0])
    print(images / (time.perf_counter() - began), flush=True)
    # Prefetching would keep the process from ending.
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), sys.argv[3])
    else:
        load(sys.argv[1], sys.argv[2], float(sys.argv[3]))
