"""A TIFF writer for the forms that Pillow cannot write."""

import struct
import zlib

import numpy as np


def tiff(pixels, order="<", planar=False, tile=None, predictor=1, deflate=False, orientation=1):
    height, width, bands = pixels.shape
    rows, columns = tile or (7, width)
    chunks = []
    for plane in np.split(pixels, bands if planar else 1, axis=2):
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                part = plane[top : top + rows, left : left + columns]
                if tile:
                    part = np.pad(
                        part, [(0, rows - len(part)), (0, columns - part.shape[1]), (0, 0)]
                    )
                data = _predicted(part, order, predictor)
                chunks.append(zlib.compress(data) if deflate else data)
    lengths = [len(chunk) for chunk in chunks]
    offsets = np.cumsum([8, *lengths[:-1]]).tolist()
    tags = {
        256: [width],
        257: [height],
        258: [8 * pixels.itemsize] * bands,
        259: [8 if deflate else 1],
        262: [2 if bands == 3 else 1],
        274: [orientation],
        277: [bands],
        284: [2 if planar else 1],
        317: [predictor],
        339: [" uif".index(pixels.dtype.kind)] * bands,
    }
    if tile:
        tags |= {322: [columns], 323: [rows], 324: offsets, 325: lengths}
    else:
        tags |= {273: offsets, 278: [rows], 279: lengths}
    body, directory = b"".join(chunks), struct.pack(f"{order}H", len(tags))
    for tag, values in sorted(tags.items()):
        kind, letter = (3, "H") if max(values) < 1 << 16 else (4, "I")
        packed = struct.pack(f"{order}{len(values)}{letter}", *values).ljust(4, b"\0")
        if len(packed) > 4:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        directory += struct.pack(f"{order}HHI", tag, kind, len(values)) + packed
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + directory + bytes(4)


def _predicted(part, order, predictor):
    rows, _, bands = part.shape
    if predictor == 3:
        highest_first = part.astype(part.dtype.newbyteorder(">"), order="C").view(np.uint8)
        part = (
            highest_first.reshape(rows, -1, part.itemsize).swapaxes(1, 2).reshape(rows, -1, bands)
        )
    if predictor > 1:
        part = np.diff(part, axis=1, prepend=np.zeros((rows, 1, bands), part.dtype))
    return part.astype(part.dtype.newbyteorder(order)).tobytes()
