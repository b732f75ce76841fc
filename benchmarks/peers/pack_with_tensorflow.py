"""Two ways to pack class folders with TensorFlow. Prints seconds, not counting its import.

usage: pack_with_tensorflow.py tuned|usual SOURCE OUT_FILE
"""

import io
import sys
import time
from pathlib import Path

import tensorflow as tf
from PIL import Image


def example(data: bytes, height: int, width: int, label: int, path: Path) -> bytes:
    def text(value: bytes) -> tf.train.Feature:
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    def number(value: int) -> tf.train.Feature:
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))

    features = {
        "image/encoded": text(data),
        "image/format": text(b"jpeg"),
        "image/height": number(height),
        "image/width": number(width),
        "image/class/label": number(label),
        "image/class/text": text(path.parent.name.encode()),
        "image/filename": text(path.name.encode()),
    }
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def usual(paths: list[Path]):
    """The loop of the tutorials, with Pillow decoding each image."""
    for path in paths:
        data = path.read_bytes()
        with Image.open(io.BytesIO(data)) as image:
            image.load()
            yield data, image.height, image.width


def tuned(paths: list[Path]):
    """Reads and decodes on every core, at an eighth of the size as tonearm does."""

    def examine(path):
        data = tf.io.read_file(path)
        with tf.control_dependencies(
            [tf.debugging.assert_positive(tf.size(tf.io.decode_jpeg(data, 3, 8)))]
        ):
            return tf.identity(data), tf.io.extract_jpeg_shape(data)

    names = tf.data.Dataset.from_tensor_slices(list(map(str, paths)))
    batches = names.map(examine, tf.data.AUTOTUNE).batch(64).prefetch(tf.data.AUTOTUNE)
    for files, shapes in batches.as_numpy_iterator():
        for data, (height, width, _) in zip(files, shapes, strict=True):
            yield data, height, width


def main(method: str, source: str, out: str) -> None:
    began = time.perf_counter()
    paths = sorted(Path(source).rglob("*.*"))
    labels = {name: n for n, name in enumerate(sorted({path.parent.name for path in paths}))}
    examined = {"usual": usual, "tuned": tuned}[method](paths)
    with tf.io.TFRecordWriter(out) as writer:
        for path, (data, height, width) in zip(paths, examined, strict=True):
            writer.write(example(data, height, width, labels[path.parent.name], path))
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
