"""A picture in any of the forms that users hold, as the content of a record."""

import os
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image

from tonearm import _native
from tonearm._dataset.pixels import DTYPES, Extent, Pixels
from tonearm._errors import TonearmError, UsageError, printable
from tonearm._image_formats import pixels_of_pillow
from tonearm._options import option

_KEY, _SHAPE_KEY = "image", "shape"
_EXTENTS = tuple(Extent(_SHAPE_KEY, position) for position in range(3))


class Keeping(NamedTuple):
    """What decoding keeps, beyond the 8 bits of gray or RGB."""

    every_band: bool
    every_bit: bool


class StoredPicture(NamedTuple):
    example: bytes
    pixels: Pixels
    # How an error names it.
    name: str
    # None for an image file.
    array: npt.NDArray[Any] | None = None


def stored(picture: Any, keeping: Keeping, exif: bool) -> StoredPicture:
    if isinstance(picture, str | os.PathLike):
        name = printable(os.fsdecode(picture))
        (content,) = _native.read_files([os.fsencode(os.path.expanduser(picture))])
        if isinstance(content, str):
            raise TonearmError(f"{name}: {content}.")
        return _from_file(content, name, keeping)
    if isinstance(picture, bytes | bytearray | memoryview):
        return _from_file(bytes(picture), "The picture", keeping)
    if isinstance(picture, Image.Image):
        try:
            array = pixels_of_pillow(picture, exif, keeping.every_band, keeping.every_bit)
        # Pillow decodes only now, and its plugins raise all of these for a damaged file.
        except (OSError, SyntaxError, ValueError) as error:
            raise TonearmError(f"The picture cannot be decoded: {printable(error)}.") from None
        return _from_array(array, keeping.every_band, has_alpha=True)
    if not hasattr(picture, "__array__"):
        raise UsageError(
            "A picture is an array, a Pillow image, a path or an image file's bytes, not "
            f"{type(picture).__name__}."
        )
    return _from_array(np.asarray(picture), keeping.every_band, has_alpha=False)


def _from_file(content: bytes, name: str, keeping: Keeping) -> StoredPicture:
    pixels = Pixels(_KEY, every_band=keeping.every_band, every_bit=keeping.every_bit)
    return StoredPicture(_native.build_example([(_KEY.encode(), content)]), pixels, name)


def _from_array(given: npt.NDArray[Any], every_band: bool, has_alpha: bool) -> StoredPicture:
    array = given[:, :, None] if given.ndim == 2 else given
    if array.ndim != 3 or array.size == 0 or array.dtype.name not in DTYPES:
        raise UsageError(
            f"A picture's array must hold numbers as height × width × channels, not {given.dtype} "
            f"of shape {given.shape}."
        )
    if array.shape[2] not in (1, 3, 4) and not every_band:
        raise UsageError(
            f"A picture's array is height × width × channels, so one of shape {array.shape} has "
            f"{array.shape[2]:,} channels, where gray, RGB and RGBA have 1, 3 and 4. Move the "
            f"channels last, or keep every band with {option('channels', 'stored')}."
        )
    values = np.asarray(array, array.dtype.newbyteorder("<")).tobytes()
    shape = np.array(array.shape, np.int64)
    example = _native.build_example([(_KEY.encode(), values), (_SHAPE_KEY.encode(), shape)])
    pixels = Pixels(
        _KEY,
        raw=True,
        extents=_EXTENTS,
        dtype=array.dtype.name,
        has_alpha=has_alpha,
        every_band=every_band,
    )
    return StoredPicture(example, pixels, "The picture", array)
