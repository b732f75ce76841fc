"""Features out of Python's values: a sample's JSON, and what the user's own object returns."""

import io
import os
import struct
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import BadRecord, FailureKind
from tonearm._records.features import Example, Values

# TensorFlow's number for each type that the core reads.
_TENSOR_TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6}
_TENSOR_TYPES |= {"int64": 9, "bool": 10, "uint16": 17, "float16": 19, "uint32": 22}
_ORIENTATION = 0x0112


class FeatureMaker:
    """A dict's entries have keys such as "a/b", and a list's values are joined."""

    def __init__(self) -> None:
        self._float_keys: frozenset[str] = frozenset()

    def learn_types(self, examples: Iterable[Example]) -> None:
        """A feature of floats stays one where a record has only whole numbers, as JSON may."""
        typed = ((k, getattr(v, "dtype", None)) for e in examples for k, v in e.items())
        self._float_keys = frozenset(key for key, dtype in typed if dtype == np.float32)

    def features(self, value: object, key: str = "") -> Example:
        found: defaultdict[str, list[Any]] = defaultdict(list)
        _gather(value, key, found)
        return {name: self._joined(name, values) for name, values in found.items()}

    def _joined(self, key: str, values: list[Any]) -> Values:
        if not values or any(isinstance(value, bytes) for value in values):
            return [value if isinstance(value, bytes) else str(value).encode() for value in values]
        are_floats = key in self._float_keys or any(isinstance(value, float) for value in values)
        try:
            with np.errstate(over="ignore"):
                return np.array(values, np.float32 if are_floats else np.int64)  # type: ignore[return-value]
        except OverflowError:
            return [str(value).encode() for value in values]


def _gather(value: Any, key: str, found: defaultdict[str, list[Any]]) -> None:
    """What has no form as a feature, such as None or a date, is left out."""
    if isinstance(value, str):
        found[key].append(value.encode(errors="surrogatepass"))
    elif isinstance(value, bytes | int | float):
        found[key].append(value.item() if isinstance(value, np.generic) else value)
    elif isinstance(value, bytearray | memoryview):
        found[key].append(bytes(value))
    elif isinstance(value, os.PathLike):
        found[key].append(_read(value))
    elif isinstance(value, Mapping):
        # Hugging Face's form of a file, which holds its bytes or else only its path.
        is_file = value.keys() == {"bytes", "path"} and key
        if is_file and value["bytes"] is None and isinstance(value["path"], str):
            found[key].append(_read(value["path"]))
        for name, inner in value.items():
            inner_key = key if is_file and name == "bytes" else f"{key}/{name}" if key else name
            _gather(inner, str(inner_key), found)
    elif isinstance(value, list | tuple):
        if not value:
            found.setdefault(key, [])
        for inner in value:
            _gather(inner, key, found)
    elif "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        found[key].append(_image_file(value))
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.ndim > 1 and array.size and array.dtype.name in _TENSOR_TYPES:
            found[key].append(_tensor(array))
        elif array.ndim or array.dtype.kind != "O":
            _gather(array.tolist(), key, found)


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        problem = f"its file {os.fspath(path)} cannot be read ({error.strerror})"
        raise BadRecord(FailureKind.FILE_ACCESS, problem) from None


def _varint(number: int) -> bytes:
    septets = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(septet | 0x80 for septet in septets[:-1]), septets[-1]])


def _tensor(array: npt.NDArray[Any]) -> bytes:
    """A serialised TensorProto, in which the core finds the pixels with their shape and type."""

    def start(field: int, length: int) -> bytes:
        return bytes([field << 3 | 2]) + _varint(length)

    sides = [b"\x08" + _varint(side) for side in array.shape]
    shape = b"".join(start(2, len(side)) + side for side in sides)
    head = bytes([8, _TENSOR_TYPES[array.dtype.name]]) + start(2, len(shape)) + shape
    values = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return b"".join((head, start(4, values.nbytes), values.data))


def _image_file(image: Any) -> bytes:
    """A Pillow image as a file that loses nothing, so that it is read as any other is."""
    from PIL import ImageOps

    try:
        if image.getexif().get(_ORIENTATION, 1) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode in ("CMYK", "YCbCr", "HSV"):
            image = image.convert("RGB")
        if image.mode in ("RGB", "L") and not image.has_transparency_data:
            return _plain_png(np.asarray(image))
        is_wide = image.mode in ("I", "F")
        image.save(out := io.BytesIO(), "TIFF" if is_wide else "PNG", compress_level=0)
        return out.getvalue()
    # Pillow decodes only now, and its plugins raise all of these for a damaged file.
    except (OSError, SyntaxError, ValueError) as error:
        raise BadRecord(FailureKind.IMAGE, f"it cannot be decoded ({error})") from None


def _plain_png(pixels: npt.NDArray[np.uint8]) -> bytes:
    """With no filters. Pillow's writer tries them all, which takes longer than decoding a JPEG."""
    height, width = pixels.shape[:2]
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 0), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
