"""Detection and segmentation with tf.data."""

import os

import tensorflow as tf
from harness import MEAN, STD, Job, report_rate, requested_job

BOX_KEYS = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
LABEL_KEY, MASK_KEY = "image/object/class/label", "image/segmentation/class/encoded"
BYTES = tf.io.FixedLenFeature([], tf.string)


def resized_size(image: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.round(tf.cast(tf.shape(image)[:2], tf.float32) * scale), tf.int32)


def detection(record: tf.Tensor) -> tuple:
    lists = {key: tf.io.RaggedFeature(tf.float32) for key in BOX_KEYS}
    lists[LABEL_KEY] = tf.io.RaggedFeature(tf.int64)
    stored = tf.io.parse_single_example(record, {"image/encoded": BYTES, **lists})
    image = tf.io.decode_jpeg(stored["image/encoded"], channels=3)
    left, top, right, bottom = (stored[key] for key in BOX_KEYS)
    if tf.random.uniform([]) < 0.5:
        image, left, right = tf.reverse(image, [1]), 1 - right, 1 - left
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    scale = tf.minimum(800 / tf.reduce_min(sides), 1333 / tf.reduce_max(sides))
    size = resized_size(image, scale)
    boxes = tf.stack([left, top, right, bottom], 1) * tf.cast(tf.tile(size[::-1], [2]), tf.float32)
    # Values are scaled while the image is small.
    image = tf.image.resize(tf.cast(image, tf.float32) / 255, size)
    return image, boxes, stored[LABEL_KEY]


def segmentation(record: tf.Tensor) -> tuple:
    stored = tf.io.parse_single_example(record, {"image/encoded": BYTES, MASK_KEY: BYTES})
    image = tf.io.decode_jpeg(stored["image/encoded"], channels=3)
    mask = tf.io.decode_png(stored[MASK_KEY], channels=1)
    longer = tf.cast(tf.reduce_max(tf.shape(image)[:2]), tf.float32)
    size = resized_size(image, 512 / longer * tf.random.uniform([], 0.5, 2))
    kept = tf.minimum(size, 512)
    corner = tf.cast(tf.random.uniform([2]) * tf.cast(size - kept + 1, tf.float32), tf.int32)
    window = tf.concat([corner, [0]], 0), tf.concat([kept, [-1]], 0)
    padding = [[0, 512 - kept[0]], [0, 512 - kept[1]], [0, 0]]
    image = tf.pad(tf.slice(tf.image.resize(image, size), *window), padding)
    mask = tf.slice(tf.image.resize(mask, size, "nearest"), *window)
    mask = tf.pad(mask, padding, constant_values=255)
    if tf.random.uniform([]) < 0.5:
        image, mask = tf.reverse(image, [1]), tf.reverse(mask, [1])
    return (image - MEAN) / STD, mask


def batches_for(job: Job) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(job.records, buffer_size=8 << 20).repeat().shuffle(400)
    if job.workload == "detection":
        # To the batch's largest, without rounding up to 32, which would take a second copy.
        return records.map(detection, tf.data.AUTOTUNE).padded_batch(job.batch_size)
    return records.map(segmentation, tf.data.AUTOTUNE).batch(job.batch_size)


if __name__ == "__main__":
    job = requested_job()
    report_rate((batch[0] for batch in batches_for(job).prefetch(tf.data.AUTOTUNE)), job.seconds)
    # Prefetching would keep the process from ending.
    os._exit(0)
