"""Decoding one record as strictly as `pack` decodes a file."""

import io
from collections.abc import Callable
from typing import Any, TypeVar

import numpy.typing as npt
from PIL import Image

from tonearm import _native
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._errors import RecordError
from tonearm._failures import BadRecord, FailureKind
from tonearm._image_formats import format_of
from tonearm._limits import limits
from tonearm._records.faults import failure_of

T = TypeVar("T")

UPRIGHT = 1

# A reader leaves the smallest JPEGs to libjpeg, which finds less damage than `examine` does.
_SMALL_FILE_BYTES = 8192


def checked_image(split: Split, reader: SampleReader, record: int) -> tuple[npt.NDArray[Any], int]:
    """The pixels as stored, and the EXIF orientation."""
    return checked_read(split, reader.image, record)


def checked_read(split: Split, read: Callable[[int], T], record: int) -> tuple[T, int]:
    """The result of `read`, which decodes the record's image, and the EXIF orientation."""
    table = split.source
    file = split.schema.image.file_in(table.example(record)) or b""
    try:
        result = read(record)
    except RecordError as error:
        failure = failure_of(error)
        if failure.kind is FailureKind.IMAGE and _is_too_large_for_pillow(file):
            raise table.error(record, BadRecord(FailureKind.OVER_LIMIT, failure.problem)) from None
        raise
    if len(file) >= _SMALL_FILE_BYTES and b"xif" not in file[:70_000].lower():
        return result, UPRIGHT
    (info,) = _native.examine([file])
    if isinstance(info, str):
        raise table.error(record, BadRecord(FailureKind.IMAGE, info))
    return result, info[2] if info else UPRIGHT


def _is_too_large_for_pillow(file: bytes) -> bool:
    """Whatever goes wrong in Pillow's formats reaches the core as a bad image."""
    name = format_of(file)
    if name is None or name in ("JPEG", "PNG"):
        return False
    try:
        with Image.open(io.BytesIO(file), formats=[name]) as opened:
            return opened.width * opened.height > limits().image_pixels
    except Image.DecompressionBombError:
        return True
    # Pillow's plugins raise nearly every kind of error for a damaged file.
    except Exception:
        return False
