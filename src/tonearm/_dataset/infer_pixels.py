"""Working out from a sample which feature holds the picture, and how."""

from dataclasses import replace

import numpy as np

from tonearm._dataset.formats import format_of
from tonearm._dataset.pixels import Extent, PixelHints, Pixels
from tonearm._dataset.sample import Sample
from tonearm._errors import TonearmError, UsageError, listing, warn

_IMAGE_KEYS = ("image/encoded", "image", "image_raw", "img_raw", "img", "raw_image", "image_bytes")
_EXTENT_KEYS = (
    ("image/height", "height", "h", "image_height", "img_height", "rows"),
    ("image/width", "width", "w", "image_width", "img_width", "cols"),
    ("image/channels", "channels", "depth", "c", "image_depth", "channel", "num_channels"),
)
_CIFAR_BYTES = 32 * 32 * 3


def infer_pixels(sample: Sample, hints: PixelHints, *, packed: bool) -> Pixels:
    """`packed` says that tonearm wrote the records, so their pixel order is known."""
    key = hints.key or _image_key(sample)
    pixels = Pixels(
        key,
        extents=_extents(sample, hints),
        dtype=hints.dtype or "uint8",
        order=hints.order or "HWC",
    )
    format_key = sample.named("image/format") or ""
    marked_raw = any(mark.lower() == b"raw" for mark in sample.strings(format_key))
    if marked_raw or _is_encoded(sample, key) or (format_key and key == "image/encoded"):
        if not marked_raw and (hints.shape or hints.dtype or hints.order):
            raise UsageError(
                f"shape, dtype and pixel_order describe raw pixels, but {key!r} holds image files."
            )
        return replace(pixels, format_key=format_key)
    if packed:
        hints = replace(hints, order=pixels.order)
    return _settle_raw(sample, replace(pixels, raw=True), hints)


def _is_encoded(sample: Sample, key: str) -> bool:
    """By majority, so that one damaged file does not make the rest count as raw pixels."""
    strings = [data for data in sample.strings(key) if data]
    return bool(strings) and 2 * sum(format_of(data) is not None for data in strings) >= len(
        strings
    )


def _image_key(sample: Sample) -> str:
    if usual := sample.named(*_IMAGE_KEYS):
        return usual
    encoded = [key for key in sample.keys if _is_encoded(sample, key)]
    if len(encoded) == 1:
        return encoded[0]
    if encoded:
        raise UsageError(f"Several features hold images: {listing(encoded)}. Choose with image=.")
    raise TonearmError(
        f"No image was found among the features: {listing(sample.keys) or 'there are none'}. "
        "If one holds raw pixels, name it with image=. read_examples reads any records."
    )


def _extents(sample: Sample, hints: PixelHints) -> tuple[Extent, ...]:
    if hints.shape:
        return tuple(Extent(fixed=length) for length in hints.shape)
    keys = [sample.named(*names) or "" for names in _EXTENT_KEYS]
    return tuple(Extent(key if sample.holds_ints(key) else "") for key in keys)


def _settle_raw(sample: Sample, pixels: Pixels, hints: PixelHints) -> Pixels:
    lengths = {len(data) for data in sample.strings(pixels.key)}
    if not all(extent.key or extent.fixed for extent in pixels.extents[:2]):
        if lengths != {_CIFAR_BYTES} or pixels.dtype != "uint8":
            raise UsageError(
                f"Feature {pixels.key!r} holds raw pixels, and the records do not give their "
                "shape. Pass shape=(height, width, channels), and dtype= unless they are uint8."
            )
        pixels = replace(pixels, extents=(Extent(fixed=32), Extent(fixed=32), Extent(fixed=3)))
    if not lengths:
        return pixels

    arrays = _fitting(sample, pixels)
    if not arrays:
        raise UsageError(
            f"Feature {pixels.key!r} has {min(lengths):,} bytes, which is not its shape in "
            f"{pixels.dtype}. Pass the right shape= and dtype=."
        )
    if not hints.order and _is_planar(arrays):
        warn(
            f"The pixels under {pixels.key!r} look to be stored channel by channel, and are read "
            'that way. Pass pixel_order="CHW" to confirm it, or pixel_order="HWC" if that is wrong.'
        )
        return replace(pixels, order="CHW")
    return pixels


def _fitting(sample: Sample, pixels: Pixels) -> list[np.ndarray]:
    """The sampled pictures whose length fits their shape."""
    arrays = []
    for example in sample.examples:
        height, width, channels = (extent.of(example) for extent in pixels.extents)
        plane = height * width * np.dtype(pixels.dtype).itemsize
        for data in example.get(pixels.key, [])[:1]:
            fitting = [plane * count for count in ([channels] if channels else [1, 3])]
            if isinstance(data, bytes) and min(height, width) > 0 and len(data) in fitting:
                arrays.append(np.frombuffer(data, pixels.dtype).reshape(height, width, -1))
    return arrays


def _is_planar(arrays: list[np.ndarray]) -> bool:
    """Neighbouring pixels are alike, but only when the bytes are read in the right order."""

    def roughness(image: np.ndarray) -> np.ndarray:
        corner = np.nan_to_num(image[:64, :64].astype(np.float64), posinf=0, neginf=0)
        # Fine gray texture is rough either way, but only the right order keeps it gray.
        colour = corner - corner[:, :, :1]
        return np.array(
            [sum(np.abs(np.diff(part, axis=a)).sum() for a in (0, 1)) for part in (corner, colour)]
        )

    planes = [array.reshape(-1, *array.shape[:2]).transpose(1, 2, 0) for array in arrays]
    planar, interleaved = (np.sum(list(map(roughness, way)), axis=0) for way in (planes, arrays))
    return bool(1.25 * planar[0] < interleaved[0] and planar[1] < 2 * interleaved[1])
