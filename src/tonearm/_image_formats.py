"""Image file formats: telling them apart, and decoding those that the core does not."""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._checks import limits
from tonearm._errors import BadRecord, FailureKind, UnsupportedRecord, UsageError
from tonearm._extras import missing_extra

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

_ORIENTATION = 0x0112
# In a TIFF's ExtraSamples.
_PREMULTIPLIED = 1
# In its PhotometricInterpretation.
_WHITE_IS_ZERO, _CMYK = 0, 5
# In its ImageDescription, where tifffile, ImageJ and OME say that the pages are one array.
_SERIES = re.compile(r'^\{"shape"|^ImageJ=|OME>\s*$')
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


class ImageForm(NamedTuple):
    """What an image file's header says."""

    # As it is stored, before any EXIF orientation is applied.
    height: int
    width: int
    orientation: int
    dtype: str
    # With any alpha.
    bands: int
    # Whether some are neither gray, RGB nor alpha.
    has_other_bands: bool = False

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)

    @classmethod
    def of_header(cls, header: tuple[int, int, int, int, int]) -> "ImageForm":
        height, width, orientation, bands, bits = header
        return cls(height, width, orientation, "uint16" if bits == 16 else "uint8", bands)


def form_of(data: bytes) -> ImageForm | None:
    """None for a damaged file, which is reported when it is read."""
    if header := _native.header(data):
        return ImageForm.of_header(header)
    try:
        if (name := format_of(data)) == "TIFF":
            return _Tiff(data).form
        with _opened(data, str(name)) as image:
            bands = (1 if image.mode in ("1", "L", "LA") else 3) + image.has_transparency_data
            return ImageForm(image.height, image.width, _orientation(image), "uint8", bands)
    except UnsupportedRecord as failure:
        raise UsageError(f"An image cannot be read: {failure}") from None
    # Pillow's plugins raise nearly every kind of error for a damaged file.
    except Exception:
        return None


def _orientation(image: Any) -> int:
    stored = image.getexif().get(_ORIENTATION, 1)
    return int(stored) if stored in range(1, 9) else 1


class Decoder:
    """The native core calls this for what is no JPEG, PNG or still WebP."""

    def decode(
        self,
        data: bytes,
        exif: bool,
        every_band: bool = False,
        every_bit: bool = False,
        may_drop_bands: bool = False,
        has_integers: bool = False,
    ) -> npt.NDArray[Any] | str:
        """H×W×C uint8 or float32, or what is wrong with the image.

        Unless `every_band`, a second or fourth band is alpha, which in floats is opaque at 65,535.
        """

        def decode_as(name: str) -> npt.NDArray[Any]:
            tiff = _Tiff(data) if name == "TIFF" else None
            if tiff and has_integers and every_bit and "float" in tiff.form.dtype:
                problem = "its pixels are floats, where those of the other images are integers"
                raise UnsupportedRecord(FailureKind.SCHEMA, problem)
            if tiff and not tiff.suits_pillow(every_bit):
                return tiff.pixels(every_band, every_bit, may_drop_bands)
            with _opened(data, name) as image:
                return pixels_of_pillow(image, exif, every_band, every_bit)

        return _decoded(data, decode_as)

    def decode_mask(self, data: bytes, with_colours: bool) -> npt.NDArray[Any] | str:
        """The same, with every bit of each value. A palette is applied only `with_colours`."""
        return _decoded(data, lambda name: _mask_with_pillow(data, name, with_colours))

    def orientation(self, data: bytes) -> int:
        """Of a file that `decode` has read. A TIFF is turned upright in any case."""
        form = form_of(data)
        return form.orientation if form else 1


def exact_pixels(data: bytes, upright: bool) -> npt.NDArray[Any]:
    """Every band of an image file, in the file's own type. Raises BadRecord if it is damaged."""
    form = form_of(data)
    if form and format_of(data) == "TIFF" and not (tiff := _Tiff(data)).suits_pillow(True):
        if isinstance(samples := _decoded(data, lambda _: tiff.samples()), str):
            raise BadRecord(FailureKind.IMAGE, samples)
        return samples
    if form and form.dtype == "int32":
        # Floats would not hold every value.
        with _opened(data, "TIFF") as image:
            return np.atleast_3d(np.asarray(image))
    dtype = form.dtype if form else "uint8"
    keeping = _native.PixelOptions(True, dtype != "uint8", False, upright, None, 0, 255, 0, False)
    return _native.decode(data, keeping, Decoder()).astype(dtype, copy=False)


def _decoded(data: bytes, decode: Callable[[str], npt.NDArray[Any]]) -> npt.NDArray[Any] | str:
    name = format_of(data)
    if name is None and data[4:8] == b"ftyp":
        return "the image is HEIC or AVIF, which is not read. Convert it to JPEG or PNG"
    if name is None:
        return f"the image is in no known format (it begins with {data[:8].hex(' ')})"
    try:
        return np.ascontiguousarray(np.atleast_3d(decode(name)))
    except (MemoryError, UnsupportedRecord):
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


class _Tiff:
    """Pillow reads the tags, and the usual kinds of pixels. tifffile reads the others."""

    def __init__(self, data: bytes) -> None:
        from PIL import TiffImagePlugin as Tags

        self._data = data
        tags = Tags.ImageFileDirectory_v2(data[: 16 if b"+" in data[2:4] else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        self._bits = max(tags.get(Tags.BITSPERSAMPLE, (1,)))
        kind = {2: "int", 3: "float"}.get(max(tags.get(Tags.SAMPLEFORMAT, (1,))), "uint")
        dtype = f"{kind}{max(1 << (self._bits - 1).bit_length(), 8)}"
        self._samples = bands = int(tags.get(Tags.SAMPLESPERPIXEL, 1))
        self._photometric = photometric = tags.get(Tags.PHOTOMETRIC_INTERPRETATION, 1)
        extra = bands - {0: 1, 1: 1, 3: 1, 5: 4}.get(photometric, 3)
        self._alpha = tags.get(Tags.EXTRASAMPLES, (0,))[0] if extra == 1 else 0
        self._orientation = tags.get(_ORIENTATION, 1)
        height, width = tags[Tags.IMAGELENGTH], tags[Tags.IMAGEWIDTH]
        description = str(tags.get(Tags.IMAGEDESCRIPTION, ""))
        self._is_series = bool(tags.next) and bool(_SERIES.search(description))
        if self._is_series:
            # tifffile would fall back to the first page.
            if tags.next >= len(data):
                raise ValueError("the file is cut short")
            height, width, bands = self.samples().shape
        elif self._orientation in (5, 6, 7, 8):
            height, width = width, height
        is_other = (self._is_series and bands > 1) or (extra > 0 and not self._alpha)
        if photometric in (3, 5) and not is_other:
            bands = 3 + bool(self._alpha)
        self.form = ImageForm(height, width, 1, dtype, bands, is_other)

    def suits_pillow(self, every_bit: bool) -> bool:
        dtype = self.form.dtype
        # Pillow inverts a white of zero only in bytes.
        if self.form.has_other_bands or (self._photometric == _WHITE_IS_ZERO and dtype == "uint16"):
            return False
        if self._samples == 1 and dtype in ("uint16", "int32", "float32"):
            return True
        return dtype == "uint8" or (dtype == "uint16" and not every_bit and self._samples > 2)

    def samples(self) -> npt.NDArray[Any]:
        """H×W×C in the stored type, and upright, as Pillow gives any TIFF."""
        if advice := missing_extra("tiff"):
            problem = f"it is a TIFF with more bands or bits than Pillow reads. {advice}"
            raise UnsupportedRecord(FailureKind.IMAGE, problem)
        import tifffile

        # An OME-TIFF may name other files, which tifffile would open, or replace with zeros.
        with tifffile.TiffFile(io.BytesIO(self._data), _multifile=False) as file:
            stored: Any = file.series[0] if self._is_series else file.pages.first
            if math.prod(stored.shape) > 4 * (most := limits()).image_pixels:
                raise ValueError(f"it is {most.over('image_pixels', 'pixels')}")
            page = file.pages.first
            ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
            if max(ends) > len(self._data):
                raise ValueError("the file is cut short")
            pixels, axes = np.atleast_3d(stored.asarray(maxworkers=1)), stored.axes
        if pixels.ndim > 3:
            raise ValueError(f"it holds several images, in an array of {pixels.shape}")
        if len(axes) == 3 and axes[0] != "Y" and (axes[0] != "Q" or len(pixels) < pixels.shape[2]):
            pixels = pixels.transpose(1, 2, 0)
        if (
            pixels.shape[2] > _native.MAX_BANDS
            or pixels.dtype.name not in _native.Number.__members__
        ):
            raise ValueError(
                f"it has {pixels.shape[2]} bands of {pixels.dtype}, which are not read"
            )
        if not (self._is_series or self.form.has_other_bands):
            pixels = self._as_light(pixels)
        if self._orientation in (2, 3, 7, 8):
            pixels = pixels[:, ::-1]
        if self._orientation in (3, 4, 6, 7):
            pixels = pixels[::-1]
        return pixels.swapaxes(0, 1) if self._orientation in (5, 6, 7, 8) else pixels

    def _as_light(self, pixels: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """Gray or RGB, from samples that say how much ink there is."""
        white = 1 if pixels.dtype.kind == "f" else 2**self._bits - 1
        if self._photometric == _CMYK:
            rgb = (white - pixels[:, :, :3]) * (1 - pixels[:, :, 3:4] / white)
            rgb = rgb if pixels.dtype.kind == "f" else np.rint(rgb)
            return np.dstack([rgb.astype(pixels.dtype), pixels[:, :, 4:]])
        if self._photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
            return np.dstack([white - pixels[:, :, :1], pixels[:, :, 1:]])
        return pixels

    def pixels(self, every_band: bool, every_bit: bool, may_drop_bands: bool) -> npt.NDArray[Any]:
        if (
            self.form.has_other_bands
            and self.form.bands != 3
            and not (every_band or may_drop_bands)
        ):
            problem = f"it has {self.form.bands} bands, where the sampled images are gray or RGB"
            raise UnsupportedRecord(FailureKind.BANDS, problem)
        samples = self.samples()
        if samples.dtype == np.uint16 and not every_bit:
            samples = (samples >> 8).astype(np.uint8)
        if not every_band and not self._alpha:
            samples = samples[:, :, : 3 if samples.shape[2] > 2 else 1]
        if samples.dtype == np.uint8:
            return samples
        opaque = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
        values = samples.astype(np.float32)
        if self._alpha and not every_band:
            share = values[:, :, -1:] / np.float32(opaque)
            if self._alpha == _PREMULTIPLIED:
                np.divide(values, share, out=values, where=share > 0)
            values[:, :, -1:] = share * 65535
        return values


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


def pixels_of(image: Any, upright: bool) -> tuple[npt.NDArray[Any], bool]:
    """An array or a Pillow image as H×W×C in its own type, and whether its last band is alpha."""
    from PIL import Image, ImageOps

    if isinstance(image, Image.Image):
        try:
            image = ImageOps.exif_transpose(image) if upright else image
            if not image.mode.startswith(("I", "F")):
                pixels = np.atleast_3d(pixels_of_pillow(image, False, True, False))
                return pixels, pixels.shape[2] in (2, 4)
            image = np.asarray(image)
        # Pillow decodes only now, and its plugins raise all of these for a damaged file.
        except (OSError, SyntaxError, ValueError) as error:
            raise BadRecord(FailureKind.IMAGE, f"it cannot be decoded ({error})") from None
    if not hasattr(image, "__array__"):
        raise UsageError(
            "An image is an array, a Pillow image, a path or an image file's bytes, not "
            f"{type(image).__name__}."
        )
    given = np.asarray(image)
    pixels = given[:, :, None] if given.ndim == 2 else given
    # A small first axis before two large ones is PyTorch's order.
    is_planar = pixels.ndim == 3 and len(pixels) in (1, 3) and min(pixels.shape[1:]) > 4
    is_known = pixels.dtype.name in _native.Number.__members__
    if (
        pixels.ndim != 3
        or not pixels.size
        or not is_known
        or is_planar
        or pixels.shape[2] > _native.MAX_BANDS
    ):
        raise UsageError(
            "An image's array must hold numbers as height × width × channels, with the channels "
            f"last, not {given.dtype} of shape {given.shape}."
        )
    return pixels.astype(pixels.dtype.name, copy=False), False
