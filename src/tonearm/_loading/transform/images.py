"""An image in any of the forms that users hold, as the content of a record."""

import os
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image

from tonearm import _native
from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._image_formats import pixels_of_pillow
from tonearm._schema.image import DTYPES, Extent, ImageSpec

_KEY, _SHAPE_KEY = "image", "shape"
_EXTENTS = tuple(Extent(_SHAPE_KEY, position) for position in range(3))


class Keeping(NamedTuple):
    """What decoding keeps, beyond the 8 bits of gray or RGB."""

    every_band: bool
    every_bit: bool


class StoredImage(NamedTuple):
    example: bytes
    pixels: ImageSpec
    # How an error names it.
    name: str
    # None for an image file.
    array: npt.NDArray[Any] | None = None


def stored(image: Any, keeping: Keeping, exif: bool) -> StoredImage:
    if isinstance(image, str | os.PathLike):
        name = printable(os.fsdecode(image))
        (content,) = _native.read_files([os.fsencode(os.path.expanduser(image))])
        if isinstance(content, str):
            raise TonearmError(f"{name}: {content}.")
        return _from_file(content, name, keeping)
    if isinstance(image, bytes | bytearray | memoryview):
        return _from_file(bytes(image), "The image", keeping)
    if isinstance(image, Image.Image):
        try:
            array = pixels_of_pillow(image, exif, keeping.every_band, keeping.every_bit)
        # Pillow decodes only now, and its plugins raise all of these for a damaged file.
        except (OSError, SyntaxError, ValueError) as error:
            raise TonearmError(f"The image cannot be decoded: {printable(error)}.") from None
        return _from_array(array, keeping.every_band, has_alpha=True)
    if not hasattr(image, "__array__"):
        raise UsageError(
            "An image is an array, a Pillow image, a path or an image file's bytes, not "
            f"{type(image).__name__}."
        )
    return _from_array(np.asarray(image), keeping.every_band, has_alpha=False)


def _from_file(content: bytes, name: str, keeping: Keeping) -> StoredImage:
    pixels = ImageSpec(_KEY, every_band=keeping.every_band, every_bit=keeping.every_bit)
    return StoredImage(_native.build_example([(_KEY.encode(), content)]), pixels, name)


def _from_array(given: npt.NDArray[Any], every_band: bool, has_alpha: bool) -> StoredImage:
    array = given[:, :, None] if given.ndim == 2 else given
    if array.ndim != 3 or array.size == 0 or array.dtype.name not in DTYPES:
        raise UsageError(
            f"An image's array must hold numbers as height × width × channels, not {given.dtype} "
            f"of shape {given.shape}."
        )
    if array.shape[2] not in (1, 3, 4) and not every_band:
        raise UsageError(
            f"An image's array is height × width × channels, so one of shape {array.shape} has "
            f"{array.shape[2]:,} channels, where gray, RGB and RGBA have 1, 3 and 4. Move the "
            f"channels last, or keep every band with {option('channels', 'stored')}."
        )
    values = np.asarray(array, array.dtype.newbyteorder("<")).tobytes()
    shape = np.array(array.shape, np.int64)
    example = _native.build_example([(_KEY.encode(), values), (_SHAPE_KEY.encode(), shape)])
    pixels = ImageSpec(
        _KEY,
        raw=True,
        extents=_EXTENTS,
        dtype=array.dtype.name,
        has_alpha=has_alpha,
        every_band=every_band,
    )
    return StoredImage(example, pixels, "The image", array)
