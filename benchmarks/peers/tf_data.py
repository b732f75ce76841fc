"""tf.data at its fastest: parallel maps, cropping while decoding, and whole batches."""

import os

import tensorflow as tf
from harness import MEAN, STD, Job, report_rate, requested_job

AUTOTUNE = tf.data.AUTOTUNE
BYTES, NUMBER = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)
ENCODED = {"image/encoded": BYTES, "image/class/label": NUMBER}
Pair = tuple[tf.Tensor, tf.Tensor]


def file_and_label(records: tf.Tensor) -> Pair:
    stored = tf.io.parse_example(records, ENCODED)
    return stored["image/encoded"], stored["image/class/label"]


def resized_and_normalized(image: tf.Tensor) -> tf.Tensor:
    return (tf.image.resize(image, (224, 224)) - MEAN) / STD


def random_window(shape: tf.Tensor) -> Pair:
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        bounding_boxes=tf.zeros((1, 0, 4)),
        use_image_if_no_bounding_boxes=True,
        min_object_covered=0.0,
        area_range=(0.08, 1.0),
        aspect_ratio_range=(3 / 4, 4 / 3),
        max_attempts=10,
    )
    return corner, size


def random_crop(record: tf.Tensor) -> Pair:
    jpeg, label = file_and_label(record)
    corner, size = random_window(tf.io.extract_jpeg_shape(jpeg))
    image = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([corner[:2], size[:2]], 0), channels=3)
    return resized_and_normalized(tf.image.random_flip_left_right(image)), label


def random_crop_of_webp(record: tf.Tensor) -> Pair:
    webp, label = file_and_label(record)
    whole = tf.io.decode_webp(webp, channels=3)[0]
    image = tf.slice(whole, *random_window(tf.shape(whole)))
    return resized_and_normalized(tf.image.random_flip_left_right(image)), label


def center_crop(record: tf.Tensor) -> Pair:
    jpeg, label = file_and_label(record)
    sides = tf.io.extract_jpeg_shape(jpeg)[:2]
    size = tf.fill([2], tf.reduce_min(sides) * 224 // 256)
    image = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([(sides - size) // 2, size], 0), channels=3)
    return resized_and_normalized(image), label


def padded_crop(png: tf.Tensor, label: tf.Tensor) -> Pair:
    padded = tf.pad(tf.io.decode_png(png, channels=3), [(4, 4), (4, 4), (0, 0)])
    return tf.image.random_crop(padded, (32, 32, 3)), tf.one_hot(label, 10)


def distorted(images: tf.Tensor, labels: tf.Tensor) -> Pair:
    """A flip, a brightness and a contrast for each image of a batch."""
    each = (tf.shape(images)[0], 1, 1, 1)
    images = tf.image.random_flip_left_right(tf.cast(images, tf.float32))
    images += tf.random.uniform(each, -63, 63)
    means = tf.reduce_mean(images, axis=(1, 2), keepdims=True)
    images = means + (images - means) * tf.random.uniform(each, 0.2, 1.8)
    return tf.image.per_image_standardization(images), labels


def distorted_raw(records: tf.Tensor) -> Pair:
    stored = tf.io.parse_example(records, {"image_raw": BYTES, "label": NUMBER})
    pixels = tf.io.decode_raw(stored["image_raw"], tf.uint8)
    return distorted(tf.reshape(pixels, (-1, 32, 32, 3)), stored["label"])


def scene(record: tf.Tensor) -> Pair:
    numbers = dict.fromkeys(("h", "w", "c", "label"), NUMBER)
    stored = tf.io.parse_single_example(record, {"image": BYTES, **numbers})
    image = tf.reshape(tf.io.decode_raw(stored["image"], tf.uint8), (stored["h"], stored["w"], 3))
    standardized = tf.image.per_image_standardization(image)
    return tf.compat.v1.image.resize_images(standardized, (120, 120)), stored["label"]


def batches_for(job: Job) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(job.records, buffer_size=8 << 20).repeat()
    match job.workload:
        case "webp":
            return records.shuffle(1000).map(random_crop_of_webp, AUTOTUNE).batch(job.batch_size)
        case "imagenet-train" | "progressive":
            return records.shuffle(1000).map(random_crop, AUTOTUNE).batch(job.batch_size)
        case "imagenet-eval":
            return records.map(center_crop, AUTOTUNE).batch(job.batch_size)
        case "cifar-png":
            files = records.shuffle(20_000).batch(job.batch_size).map(file_and_label, AUTOTUNE)
            crops = files.unbatch().map(padded_crop, AUTOTUNE)
            return crops.batch(job.batch_size).map(distorted, AUTOTUNE)
        case "cifar-raw":
            return records.shuffle(20_000).batch(job.batch_size).map(distorted_raw, AUTOTUNE)
        case "scene":
            return records.shuffle(100).map(scene, AUTOTUNE).batch(job.batch_size)
    raise SystemExit(f"There is no workload called {job.workload}.")


if __name__ == "__main__":
    job = requested_job()
    report_rate((labels for _, labels in batches_for(job).prefetch(AUTOTUNE)), job.seconds)
    # Prefetching would keep the process from ending.
    os._exit(0)
