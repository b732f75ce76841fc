"""A record's image as an image file."""

import io
import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._image_formats import SUFFIXES, format_of, format_of_suffix, suffix_of
from tonearm._records.features import Example, stored_filename

ARRAY_SUFFIX = ".npy"


class ImageFile(NamedTuple):
    stem: str
    # It is true to the content.
    suffix: str
    content: bytes


class ImageFiles:
    """Safe to use from several threads."""

    def __init__(self, split: Split) -> None:
        self._pixels = split.schema.image
        self._reader = SampleReader(split)
        self._quiet_reader = SampleReader(split.without_loss_warnings())

    def read(self, record: int, example: Example) -> ImageFile:
        name = re.split(r"[/\\]", stored_filename(example) or "")[-1] or f"{record:08d}"
        content = self._pixels.at(record).file_in(example)
        if content is None or not format_of(content):
            content = encode_pixels(self._with_alpha(record, example))
        named = format_of_suffix(suffix_of(name))
        stem = name.rpartition(".")[0] if named else name
        if named and named == format_of(content):
            return ImageFile(stem, name[len(stem) :], content)
        return ImageFile(stem, suffix_for(content), content)

    def _with_alpha(self, record: int, example: Example) -> np.ndarray:
        """Loading drops the fourth channel of raw pixels, and extracting must not."""
        layout = self._pixels.at(record)
        stored = next(iter(example.get(layout.key, ())), None)
        if not (isinstance(stored, bytes) and (layout.wrapping, layout.dtype) == ("none", "uint8")):
            return self._reader.image(record)
        rgb = self._quiet_reader.image(record)
        plane = rgb[:, :, 0].size
        if len(stored) != 4 * plane or layout.every_band:
            return rgb
        alpha = stored[3 * plane :] if layout.order == "CHW" else stored[3::4]
        return np.dstack([rgb, np.frombuffer(alpha, np.uint8).reshape(rgb.shape[:2])])


def encode_pixels(pixels: np.ndarray) -> bytes:
    if pixels.shape[2] < 4 and (pixels == pixels[:, :, :1]).all():
        pixels = pixels[:, :, 0]
    with np.errstate(invalid="ignore"):
        levels = pixels.astype(np.uint8)
    # Other values than whole levels, and many bands, fit no common image format without loss.
    if not (levels == pixels).all() or np.atleast_3d(pixels).shape[2] > 4:
        return encode_array(pixels)
    out = io.BytesIO()
    Image.fromarray(levels).save(out, "PNG")
    return out.getvalue()


def encode_array(values: np.ndarray) -> bytes:
    out = io.BytesIO()
    np.save(out, values)
    return out.getvalue()


def suffix_for(content: bytes) -> str:
    format = format_of(content)
    return f".{SUFFIXES[format][0]}" if format else ARRAY_SUFFIX
