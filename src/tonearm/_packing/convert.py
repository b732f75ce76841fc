"""From a source's image to the one that is stored, changed no more than it must be."""

import io
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image

from tonearm import _native
from tonearm._conventions.pixels import PixelTally
from tonearm._errors import BadRecord
from tonearm._image_formats import ImageForm, exact_pixels, form_of, format_of
from tonearm._packing.items import Item

_SHRUNK_QUALITY = 90
_TURNED_QUALITY = 95
# Above this, halving the colour resolution would lose more than the quality setting does.
_BEST_SUBSAMPLED_QUALITY = 90
_MAX_JPEG_SIDE = 65_500
# PNG's colour type for each number of bands.
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


class StoredImage(NamedTuple):
    data: bytes
    # "jpeg", "png", "webp" or "raw".
    format: str
    form: ImageForm
    # Names of the counts in the summary that this image adds to.
    changes: tuple[str, ...] = ()
    # The height and width that it had, if it was resized.
    resized_from: tuple[int, int] | None = None

    @property
    def has_raw_alpha(self) -> bool:
        return self.format == "raw" and self.form.bands in (2, 4) and not self.form.has_other_bands


@dataclass(frozen=True)
class Converter:
    raw: bool
    max_side: int | None
    quality: int | None

    def convert(self, items: Sequence[Item | str], tally: PixelTally) -> list[StoredImage | str]:
        """Decodes every file, and gives what is wrong with any that is not whole."""
        files = [i.image for i in items if isinstance(i, Item) and isinstance(i.image, bytes)]
        examined = iter(_native.examine(files))
        results: list[StoredImage | str] = []
        for item in items:
            try:
                if isinstance(item, str):
                    results.append(item)
                elif not isinstance(item.image, bytes):
                    results.append(self._from_array(item.image, item.has_alpha, tally))
                elif isinstance(found := next(examined), str):
                    results.append(found)
                else:
                    results.append(self._from_file(item.image, item.upright, bool(found), tally))
            except BadRecord as failure:
                results.append(failure.problem)
        return results

    def _from_array(
        self, pixels: npt.NDArray[Any], has_alpha: bool, tally: PixelTally
    ) -> StoredImage:
        is_opaque = (
            pixels.shape[2] == 4 and pixels.dtype == np.uint8 and pixels[:, :, 3].min() == 255
        )
        stored = self._from_pixels(pixels, has_alpha or bool(is_opaque), self.quality)
        if has_alpha or is_opaque:
            tally.add_file(stored.form, pixels)
        else:
            tally.add_array(pixels)
        return stored

    def _from_file(
        self, data: bytes, upright: bool, is_native: bool, tally: PixelTally
    ) -> StoredImage:
        """The core has checked a file that `is_native`, and only such a file is kept as it is."""
        form, format = form_of(data), str(format_of(data)).lower()
        turned = bool(upright and form and form.orientation != 1)
        must_change = not (form and is_native) or self.raw or turned or self._too_large(form[:2])
        if form and not must_change and self.quality is None:
            tally.add_file(form)
            return StoredImage(data, format, form)
        pixels = exact_pixels(data, upright)
        has_alpha = pixels.shape[2] in (2, 4) and not (form and form.has_other_bands)
        quality = self.quality
        if quality is None and format == "jpeg":
            quality = _SHRUNK_QUALITY if self._too_large(pixels.shape[:2]) else _TURNED_QUALITY
        if self.raw and pixels.dtype == np.uint8 and pixels.shape[2] - has_alpha == 1:
            pixels = pixels[:, :, [0, 0, 0, 1][: 3 + has_alpha]]
        stored = self._from_pixels(pixels, has_alpha, quality)
        if form and not must_change:
            is_smaller = len(stored.data) < len(data)
            stored = (
                stored._replace(changes=("shrunk",))
                if is_smaller
                else StoredImage(data, format, form)
            )
        tally.add_file(stored.form, pixels)
        applies = {
            "converted": not (is_native or self.raw),
            "turned_upright": turned,
            "first_frame_only": not is_native and _has_more_frames(data, form),
        }
        changes = tuple(change for change, happens in applies.items() if happens)
        return stored._replace(changes=stored.changes + changes)

    def _too_large(self, size: Sequence[int]) -> bool:
        return self.max_side is not None and max(size) > self.max_side

    def _from_pixels(
        self, pixels: npt.NDArray[Any], has_alpha: bool, quality: int | None
    ) -> StoredImage:
        before = pixels.shape[0], pixels.shape[1]
        if (
            has_alpha
            and (self.raw or quality)
            and pixels.dtype == np.uint8
            and pixels[:, :, -1].min() == 255
        ):
            pixels, has_alpha = pixels[:, :, :-1], False
        if shrunk := self._too_large(before):
            pixels = _shrink(pixels, has_alpha, (self.max_side or 1) / max(before))
        height, width, bands = pixels.shape
        is_colour = bands - has_alpha in (1, 3)
        form = ImageForm(height, width, 1, pixels.dtype.name, bands, not is_colour)
        is_8_bit = pixels.dtype == np.uint8
        if self.raw or not is_colour or not (is_8_bit or pixels.dtype == np.uint16):
            data, format = pixels.tobytes(), "raw"
        elif not is_8_bit:
            data, format = _png_of_16_bits(pixels), "png"
        elif quality is None or has_alpha or max(height, width) > _MAX_JPEG_SIDE:
            data, format = _encode(pixels, "PNG"), "png"
        else:
            subsampling = "4:4:4" if quality > _BEST_SUBSAMPLED_QUALITY else "4:2:0"
            data, format = _encode(pixels, "JPEG", quality=quality, subsampling=subsampling), "jpeg"
        return StoredImage(data, format, form, *((("shrunk",), before) if shrunk else ((), None)))


def _has_more_frames(data: bytes, form: ImageForm | None) -> bool:
    if form and form.has_other_bands:
        return False
    try:
        with Image.open(io.BytesIO(data), formats=[format_of(data) or ""]) as image:
            return bool(getattr(image, "is_animated", False))
    # Pillow does not open every TIFF that can be read.
    except (OSError, SyntaxError, ValueError):
        return False


def _to_pillow(pixels: npt.NDArray[Any]) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _shrink(pixels: npt.NDArray[Any], has_alpha: bool, scale: float) -> npt.NDArray[Any]:
    width, height = (max(round(side * scale), 1) for side in pixels.shape[1::-1])

    def resized(some: npt.NDArray[Any]) -> npt.NDArray[Any]:
        image = _to_pillow(some).resize((width, height), Image.Resampling.LANCZOS)
        return np.atleast_3d(np.asarray(image))

    if pixels.dtype == np.uint8 and pixels.shape[2] - has_alpha in (1, 3):
        # Pillow weights colours by their alpha, so that hidden ones do not show at the edges.
        return resized(pixels)
    values = pixels.astype(np.float32)
    if has_alpha:
        values[:, :, :-1] *= values[:, :, -1:]
    small = np.dstack([resized(values[:, :, n : n + 1]) for n in range(pixels.shape[2])])
    if has_alpha:
        np.divide(small[:, :, :-1], small[:, :, -1:], small[:, :, :-1], where=small[:, :, -1:] > 0)
    # The filter overshoots at edges, and must not take a band out of its range.
    low, high = np.fmin.reduce(pixels, (0, 1)), np.fmax.reduce(pixels, (0, 1))
    small = np.clip(small if pixels.dtype.kind == "f" else np.rint(small), low, high, dtype=float)
    return np.asarray(small, pixels.dtype)


def _encode(pixels: npt.NDArray[np.uint8], format: str, **options: int | str) -> bytes:
    out = io.BytesIO()
    _to_pillow(pixels).save(out, format, **options)
    return out.getvalue()


def _png_of_16_bits(pixels: npt.NDArray[np.uint16]) -> bytes:
    """Pillow writes only gray at this depth."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I4s", len(data), kind) + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, bands = pixels.shape
    rows = np.ascontiguousarray(pixels, ">u2").view(np.uint8).reshape(height, -1)
    # Filter 2 stores each row's difference from the one above.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBB3x", width, height, 16, _COLOUR_TYPES[bands])
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(filtered.tobytes())), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*one) for one in chunks)
