"""From a source's image to the one that is stored, changed no more than it must be."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps, PngImagePlugin

from tonearm import _native
from tonearm._failures import BadRecord
from tonearm._image_formats import Decoder, format_of
from tonearm._packing.geometry import Reshaping, Shrinking, Turn
from tonearm._packing.items import Item, Part

# The change of an image that lost bits or a band.
REDUCED = "reduced"

_SHRUNK_QUALITY = 90
_TURNED_QUALITY = 95
# Above this, halving the colour resolution would lose more than the quality setting does.
_BEST_SUBSAMPLED_QUALITY = 90
_LONGEST_JPEG_SIDE = 65_500
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")


class StoredImage(NamedTuple):
    data: bytes
    # "jpeg", "png" or "raw".
    format: str
    height: int
    width: int
    channels: int = 3
    # Names of the counts in the summary that this image adds to.
    changes: tuple[str, ...] = ()
    # The height and width that it had, if it was resized.
    resized_from: tuple[int, int] | None = None
    # The EXIF orientation that was applied.
    orientation: int = 1

    @property
    def reshaping(self) -> Reshaping:
        size = self.height, self.width
        return Reshaping(
            Turn.of_orientation(self.orientation), Shrinking(self.resized_from or size, size)
        )


class _Unusable(Exception):
    pass


@dataclass(frozen=True)
class Converter:
    raw: bool
    max_side: int | None
    quality: int | None
    turn_upright: bool

    def for_part(self, part: Part) -> "Converter":
        return self if part.turn_upright else replace(self, turn_upright=False)

    def convert(self, items: Sequence[Item | str]) -> list[StoredImage | str]:
        """Decodes every file, and gives what is wrong with any that is not whole."""
        files = [i.image for i in items if isinstance(i, Item) and isinstance(i.image, bytes)]
        examined = iter(_native.examine(files))
        results: list[StoredImage | str] = []
        for item in items:
            try:
                if isinstance(item, str):
                    results.append(item)
                elif isinstance(item.image, bytes):
                    results.append(self._from_file(item.image, next(examined)))
                else:
                    results.append(self._from_pixels(item.image, ()))
            except (BadRecord, _Unusable) as error:
                results.append(str(error))
        return results

    def _from_file(self, data: bytes, info: tuple[int, int, int] | str | None) -> StoredImage:
        if isinstance(info, str):
            raise _Unusable(info)
        if info is None:
            return self._from_other_format(data)
        height, width, orientation = info
        is_jpeg = data[0] == 0xFF
        original = StoredImage(data, "jpeg" if is_jpeg else "png", height, width)
        turned = ("turned_upright",) if orientation != 1 and self.turn_upright else ()
        must_change = self.raw or turned or self._too_large(height, width)
        if not must_change and self.quality is None:
            return original
        # The bit depth is at a fixed place in a PNG's header.
        reduced = (REDUCED,) if not is_jpeg and data[24] == 16 else ()
        stored = self._from_pixels(self._decode(data), turned + reduced, from_jpeg=is_jpeg)
        if must_change:
            return stored._replace(orientation=orientation if turned else 1)
        if len(stored.data) >= len(data):
            return original
        return stored._replace(changes=("shrunk", *reduced))

    def _from_other_format(self, data: bytes) -> StoredImage:
        pixels = self._decode(data)
        if pixels.dtype != np.uint8:
            raise _Unusable("its pixels are 32-bit numbers, which no layout stores without loss")
        with Image.open(io.BytesIO(data), formats=[format_of(data) or ""]) as image:
            orientation = image.getexif().get(0x0112, 1) if self.turn_upright else 1
            turned = orientation in range(2, 9)
            applies = {
                "converted": not self.raw,
                "turned_upright": turned,
                "first_frame_only": getattr(image, "is_animated", False),
            }
            changes = tuple(change for change, happens in applies.items() if happens)
            if self.raw or self.quality or self._too_large(*pixels.shape[:2]):
                reduced = (REDUCED,) if image.mode.startswith("I;16") else ()
                return self._from_pixels(pixels, changes + reduced)._replace(
                    orientation=orientation
                )
            # Straight from Pillow, to keep the alpha and the 16 bits that loading would drop.
            upright = ImageOps.exif_transpose(image) if turned else image
            exact = upright if upright.mode in _PNG_MODES else Image.fromarray(pixels)
            return StoredImage(
                _encode(exact, "PNG"),
                "png",
                exact.height,
                exact.width,
                3,
                changes,
                None,
                orientation,
            )

    def _decode(self, data: bytes) -> npt.NDArray[np.uint8]:
        """RGB as a loader gives it, and then alpha if there is any to keep."""
        pixels = _native.decode(data, self.turn_upright, Decoder())
        if not self.raw and (format := format_of(data)) not in (None, "JPEG"):
            with _opened(data, str(format)) as image:
                if image.has_transparency_data:
                    upright = ImageOps.exif_transpose(image) if self.turn_upright else image
                    alpha = np.asarray(upright.convert("RGBA").getchannel("A"))
                    return np.dstack([pixels, alpha]) if alpha.min() < 255 else pixels
        return pixels

    def _too_large(self, height: int, width: int) -> bool:
        return self.max_side is not None and max(height, width) > self.max_side

    def _from_pixels(
        self, pixels: npt.NDArray[np.uint8], changes: tuple[str, ...], *, from_jpeg: bool = False
    ) -> StoredImage:
        shrunk = self._too_large(*pixels.shape[:2])
        quality = self.quality
        if quality is None and from_jpeg:
            quality = _SHRUNK_QUALITY if shrunk else _TURNED_QUALITY
        resized_from = (pixels.shape[0], pixels.shape[1]) if shrunk else None
        if self.raw:
            if pixels.shape[2] == 4 and pixels[:, :, 3].min() < 255:
                changes = (*changes, REDUCED)
            pixels = pixels[:, :, :3]
        elif pixels.shape[2] == 4:
            # JPEG has no alpha.
            quality = None
        if shrunk:
            pixels, changes = self._shrink(pixels), (*changes, "shrunk")
        height, width, channels = pixels.shape
        if self.raw:
            return StoredImage(
                pixels.tobytes(), "raw", height, width, channels, changes, resized_from
            )
        if quality is None or max(height, width) > _LONGEST_JPEG_SIDE:
            return StoredImage(
                _encode(_to_pillow(pixels), "PNG"),
                "png",
                height,
                width,
                channels,
                changes,
                resized_from,
            )
        subsampling = "4:4:4" if quality > _BEST_SUBSAMPLED_QUALITY else "4:2:0"
        data = _encode(_to_pillow(pixels), "JPEG", quality=quality, subsampling=subsampling)
        return StoredImage(data, "jpeg", height, width, channels, changes, resized_from)

    def _shrink(self, pixels: npt.NDArray[np.uint8]) -> npt.NDArray[np.uint8]:
        image = _to_pillow(pixels)
        scale = (self.max_side or 1) / max(image.size)
        width, height = (max(round(side * scale), 1) for side in image.size)
        # Band by band, since Pillow would blacken the colours that lie under transparency.
        bands = image.split() if image.mode == "RGBA" else [image]
        return np.dstack(
            [np.asarray(b.resize((width, height), Image.Resampling.LANCZOS)) for b in bands]
        )


def _opened(data: bytes, format: str) -> Image.Image:
    """A PNG has passed tonearm's own limit on pixels, and Image.open would apply a lower one."""
    if format == "PNG":
        return PngImagePlugin.PngImageFile(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=[format])


def _to_pillow(pixels: npt.NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _encode(image: Image.Image, format: str, **options: int | str) -> bytes:
    out = io.BytesIO()
    # No metadata: an orientation that has been applied must not be applied again.
    image.save(out, format, exif=b"", icc_profile=None, **options)
    return out.getvalue()
