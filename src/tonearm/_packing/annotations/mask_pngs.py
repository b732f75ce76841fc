"""Masks as image files: reading the ids from one, and writing them as a gray PNG."""

import io
import zlib

import numpy as np
from PIL import Image, ImageOps

from tonearm._image_formats import format_of
from tonearm._limits import limits
from tonearm._packing.items import BadAnnotation

# Pillow stretches the values of a gray PNG with 2 or 4 bits to the range of 8.
_STRETCH = {2: 85, 4: 17}


def encode_mask(ids: np.ndarray) -> bytes:
    """Never with a palette, which TensorFlow would expand to colours."""
    out = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(ids)).save(out, "PNG", compress_type=zlib.Z_RLE)
    return out.getvalue()


def decode_mask(data: bytes) -> np.ndarray:
    """H×W ids, upright: uint16 if the file has more than 8 bits, and otherwise uint8."""
    format = format_of(data)
    if format is None:
        raise BadAnnotation("the mask is in no known image format")
    if format == "JPEG" or (format == "WEBP" and b"VP8L" not in data[:1024]):
        raise BadAnnotation(f"the mask is a lossy {format}, which blurs its ids. Save it as PNG")
    values = _pixels(data, format)
    # A PNG's bit depth and colour type are at fixed places in its header.
    bits, is_gray = (data[24], data[25] == 0) if format == "PNG" else (8, False)
    if values.ndim == 3:
        if bits == 16:
            raise BadAnnotation("the mask has several 16-bit channels. Save it with one")
        return _only_channel(values)
    if is_gray and bits in _STRETCH:
        values = values // _STRETCH[bits]
    if values.dtype.itemsize == 1:
        return (values != 0).astype(np.uint8) if values.dtype == bool else values
    if not ((values >= 0) & (values <= 0xFFFF) & (values == np.floor(values))).all():
        raise BadAnnotation("the mask's values are not all whole numbers from 0 to 65,535")
    return values.astype(np.uint16)


def _pixels(data: bytes, format: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(data), formats=[format]) as image:
            if image.width * image.height > (most := limits()).image_pixels:
                raise ValueError(f"it is {most.over('image_pixels', 'pixels')}")
            if getattr(image, "is_animated", False):
                raise ValueError("it has several frames")
            # Decoding alone does not look at a PNG's checksums.
            image.verify()
        with Image.open(io.BytesIO(data), formats=[format]) as image:
            return np.asarray(ImageOps.exif_transpose(image))
    except MemoryError:
        raise
    # Pillow's plugins raise nearly every kind of error for a damaged file.
    except Exception as error:
        raise BadAnnotation(f"the mask cannot be decoded ({error})") from None


def _only_channel(values: np.ndarray) -> np.ndarray:
    has_alpha = values.shape[2] in (2, 4)
    colours = values[:, :, :-1] if has_alpha else values
    if (colours != colours[:, :, :1]).any():
        raise BadAnnotation(
            "the mask is in colour, and nothing says which class each colour is. Save it as a gray "
            "or palette PNG of class ids"
        )
    if has_alpha and values[:, :, -1].min() < 255:
        raise BadAnnotation("the mask has transparency. Save it as a gray PNG of class ids")
    return colours[:, :, 0]
