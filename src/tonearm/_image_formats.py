"""Image file formats: telling them apart, and decoding those that the core does not."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import option
from tonearm._limits import limits

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    # Two letters alone could be pixels, so the size of the second header must be a known one.
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "WEBP": rb"RIFF.{4}WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
}
_PATTERNS = {name: re.compile(pattern, re.DOTALL) for name, pattern in _SIGNATURES.items()}

# The usual suffix comes first.
SUFFIXES = {
    "JPEG": ("jpg", "jpeg", "jpe", "jfif"),
    "PNG": ("png",),
    "GIF": ("gif",),
    "BMP": ("bmp",),
    "WEBP": ("webp",),
    "TIFF": ("tif", "tiff"),
}
_FORMATS = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
# These cannot be decoded. They count as images so that they are reported, not passed over.
_UNREAD = ("heic", "heif", "avif", "jxl", "jp2", "ppm", "pgm", "pbm", "dng", "cr2", "nef")
IMAGE_SUFFIXES = (*_FORMATS, *_UNREAD)


def suffix_of(name: str) -> str:
    """In lower case, without its dot."""
    stem, _, suffix = name.rpartition(".")
    return suffix.lower() if stem else ""


def has_image_suffix(name: str) -> bool:
    return suffix_of(name) in IMAGE_SUFFIXES


def format_of_suffix(suffix: str) -> str | None:
    return _FORMATS.get(suffix.lower())


def format_of(data: bytes) -> str | None:
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(data)), None)


class Decoder:
    """The native core calls this for what is neither JPEG nor PNG."""

    def decode(
        self, data: bytes, exif: bool, every_band: bool = False, every_bit: bool = False
    ) -> npt.NDArray[Any] | str:
        """H×W×C pixels, or what is wrong with the image."""

        def decode_as(name: str) -> npt.NDArray[Any]:
            pixels = _whole_tiff(data, every_band, every_bit) if name == "TIFF" else None
            if pixels is None:
                return _decode_with_pillow(data, name, exif, every_band, every_bit)
            return pixels

        return _decoded(data, decode_as)

    def decode_mask(self, data: bytes, with_colours: bool) -> npt.NDArray[Any] | str:
        """The same, with every bit of each value. A palette is applied only `with_colours`."""
        return _decoded(data, lambda name: _mask_with_pillow(data, name, with_colours))

    def orientation(self, data: bytes) -> int:
        """Of a file that `decode` has read. Pillow turns a TIFF upright in any case."""
        if (name := str(format_of(data))) == "TIFF":
            return 1
        with _opened(data, name) as image:
            stated = image.getexif().get(0x0112, 1)
        return int(stated) if stated in range(1, 9) else 1


def _decoded(data: bytes, decode: Callable[[str], npt.NDArray[Any]]) -> npt.NDArray[Any] | str:
    name = format_of(data)
    if name is None and data[4:8] == b"ftyp":
        return "the image is HEIC or AVIF, which is not read. Convert it to JPEG or PNG"
    if name is None:
        return f"the image is in no known format (it begins with {data[:8].hex(' ')})"
    try:
        return np.ascontiguousarray(np.atleast_3d(decode(name)))
    except MemoryError:
        raise
    # Pillow's plugins raise nearly every kind of error for a damaged file.
    except Exception as error:
        return f"the {name} cannot be decoded ({error})"


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Any]:
    from PIL import Image

    with Image.open(io.BytesIO(data), formats=[name]) as image:
        if image.width * image.height > (most := limits()).image_pixels:
            raise ValueError(f"it is {most.over('image_pixels', 'pixels')}")
        yield image


def _mask_with_pillow(data: bytes, name: str, with_colours: bool) -> npt.NDArray[Any]:
    with _opened(data, name) as image:
        values = np.asarray(image.convert("RGB") if with_colours else image)
    # Pillow's True is stored as 255, so it cannot simply be viewed as a byte.
    if values.dtype == bool:
        return np.where(values, np.uint8(1), np.uint8(0))
    return values if values.dtype == np.uint8 else values.astype(np.float32)


def _whole_tiff(data: bytes, every_band: bool, every_bit: bool) -> npt.NDArray[Any] | None:
    """None where Pillow's own reading serves."""
    from PIL import UnidentifiedImageError

    from tonearm._tiff import Tiff

    if not every_band:
        try:
            with _opened(data, "TIFF"):
                if not every_bit:
                    return None
        except UnidentifiedImageError:
            if (bands := Tiff(data).bands) > 1:
                advice = option("channels", "stored")
                if not every_bit or bands not in (3, 4):
                    raise ValueError(f"its {bands} bands need {advice}") from None
    tiff = Tiff(data)
    if not tiff.is_plain or not (every_band or every_bit):
        return None
    samples = tiff.samples()
    if samples.dtype == np.uint16 and not every_bit:
        samples = (samples >> 8).astype(np.uint8)
    return samples if samples.dtype == np.uint8 else samples.astype(np.float32)


def _decode_with_pillow(
    data: bytes, name: str, exif: bool, every_band: bool, every_bit: bool
) -> npt.NDArray[Any]:
    with _opened(data, name) as image:
        return pixels_of_pillow(image, exif, every_band, every_bit)


def pixels_of_pillow(image: Any, exif: bool, every_band: bool, every_bit: bool) -> npt.NDArray[Any]:
    from PIL import ImageOps

    if exif:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") and not every_bit:
        # The high byte, as for PNG. Pillow's own conversion would clip.
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image, np.float32)
    if every_band and image.mode in ("1", "L", "LA"):
        return np.asarray(image.convert("LA" if image.mode == "LA" else "L"))
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
