"""Making and damaging record files."""

import struct

import numpy as np

import tonearm
from support.images import textured


def write_records(path, rows, **options):
    with tonearm.Writer(path, **options) as writer:
        for row in rows:
            writer.write(row)
    return path


def image_row(image, label=0):
    """Bytes are stored as an image file, and an array as raw pixels."""
    if isinstance(image, bytes):
        return {"image/encoded": image, "image/class/label": label}
    height, width, channels = image.shape
    return {"image": image.tobytes(), "h": height, "w": width, "c": channels, "label": label}


def small_rows(count, first=0):
    """Record i has the label i."""
    return [
        image_row(textured(6, 7, seed=i), i) | {"filename": f"small{i}.png"}
        for i in range(first, first + count)
    ]


def dataset_of(folder, images, **options):
    path = write_records(folder / "images.tfrecord", map(image_row, images))
    if isinstance(images[0], np.ndarray):
        options = {"dtype": images[0].dtype, "pixel_order": "HWC"} | options
    return tonearm.Dataset(path, **options)


def record_offsets(data):
    """Where each record of a sound file starts, then where the file ends."""
    offsets = [0]
    while offsets[-1] < len(data):
        offsets.append(offsets[-1] + 16 + struct.unpack_from("<Q", data, offsets[-1])[0])
    return offsets


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0x5A]) + data[position + 1 :]


def damage_record(path, record):
    data = path.read_bytes()
    path.write_bytes(flipped(data, record_offsets(data)[record + 1] - 40))
