"""Settling the shape, type and order of raw pixels that are all stored alike."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tonearm import _native
from tonearm._dataset.infer import evidence, value_types
from tonearm._dataset.infer.evidence import Reading
from tonearm._dataset.infer.extents import CHANNELS, StatedShape, is_channels_first, stated_shape
from tonearm._dataset.infer.shapeless import CIFAR, content_reading, judged_reading, unclear
from tonearm._dataset.infer.shapeless import UnclearPixels as UnclearPixels
from tonearm._dataset.losses import unread_bands
from tonearm._dataset.stored import SampledFeature, Value
from tonearm._errors import UsageError, option, options
from tonearm._schema.image import Extent, Guesses, ImageSpec
from tonearm._schema.options import ReadOptions

_VALUE_BYTES = (1, 2, 4, 8)
# Shorter features are names and labels, which have no shape to lend.
_MIN_IMAGE_BYTES = 192


class Settled(NamedTuple):
    pixels: ImageSpec
    warnings: tuple[str, ...] = ()


class _Shaped(NamedTuple):
    data: bytes
    height: int
    width: int
    # Zero where the record does not say.
    channels: int

    @property
    def pixel_bytes(self) -> float:
        return len(self.data) / (self.height * self.width)

    @property
    def unit_bytes(self) -> float:
        """The bytes for each value where the channels are given, and else for each pixel."""
        return self.pixel_bytes / (self.channels or 1)


class _BandsByLength(UsageError):
    """The records state no channels, and are too long for gray, RGB or RGBA."""

    count = 0


def settle_raw(stored: SampledFeature, stated: ReadOptions) -> Settled:
    first = stored.values[0]
    if first.dtype and stated.dtype not in (None, first.dtype) and stored.wrapping == "tensor":
        raise UsageError(f"The tensors under {stored.key!r} say that they are {first.dtype}.")
    dtype = first.dtype or stated.dtype
    shape = stated_shape([value.example for value in stored.values], stored.key, stated)
    pixels = ImageSpec(
        stored.key,
        True,
        extents=shape.extents,
        wrapping=stored.wrapping,
        every_band=stated.every_band,
    )
    warnings: tuple[str, ...] = ()
    if len(first.dimensions) > 1:
        pixels = _as_tensors(pixels, first, stated)
    elif shape.is_known and not _is_another_images(shape, stored, dtype):
        order = stated.pixel_order or shape.order
        try:
            pixels, warnings = _with_known_shape(pixels, stored.values, dtype, order)
        except _BandsByLength as found:
            if not stated.every_band:
                raise
            rows, columns, depth = pixels.extents
            pixels = replace(pixels, extents=(rows, columns, depth._replace(fixed=found.count)))
            pixels, warnings = _with_known_shape(pixels, stored.values, dtype, order)
    else:
        pixels, warnings = _without_shape(pixels, stored, dtype, stated.pixel_order)
    return Settled(replace(pixels, float_range=_float_range(stored, pixels.dtype)), warnings)


def _as_tensors(pixels: ImageSpec, first: Value, stated: ReadOptions) -> ImageSpec:
    dimensions = first.dimensions
    if len(dimensions) > 3:
        raise UsageError(
            f"The tensors under {pixels.key!r} have the shape {dimensions}, which is not "
            "one gray or colour image. read_examples reads any records."
        )
    has_bands = len(dimensions) == 3 and not {*dimensions[::2]} & {*CHANNELS}
    if has_bands and not stated.shape and not stated.every_band:
        raise unread_bands(pixels.key, f"the shape {dimensions}, so {min(dimensions[::2])} bands")
    order = "CHW" if is_channels_first(dimensions, stated) else stated.pixel_order or "HWC"
    return replace(pixels, dtype=first.dtype or stated.dtype or "uint8", order=order)


def _shaped(values: list[Value], extents: tuple[Extent, ...]) -> list[_Shaped]:
    shaped = (_Shaped(v.data, *(extent.of(v.example) for extent in extents)) for v in values)
    return [entry for entry in shaped if min(entry.height, entry.width) > 0 and entry.channels >= 0]


def _usual(shaped: list[_Shaped]) -> list[_Shaped]:
    """Those that are stored as most are."""
    forms = [(entry.unit_bytes, entry.channels in (0, *CHANNELS)) for entry in shaped]
    usual = Counter(forms).most_common(1)[0][0] if forms else None
    return [entry for entry, form in zip(shaped, forms, strict=True) if form == usual]


def _fitting_sizes(entry: _Shaped, dtype: str | None) -> list[int]:
    counts = (1,) if entry.channels else CHANNELS
    sizes = (np.dtype(dtype).itemsize,) if dtype else _VALUE_BYTES
    return [size for size in sizes if entry.unit_bytes / size in counts]


def _is_another_images(shape: StatedShape, stored: SampledFeature, dtype: str | None) -> bool:
    """Whether the record holds a second image, and this one's content does not fit the shape."""
    first = stored.values[0]
    lengths = (
        len(values[0]) if isinstance(values, list) else len(values)
        for key, values in first.example.items()
        if key != stored.key and len(values)
    )
    fitting = _usual(_shaped(stored.values, shape.extents))
    if shape.is_own or not fitting or all(length < _MIN_IMAGE_BYTES for length in lengths):
        return False
    entry, data = fitting[0], [entry.data for entry in fitting]
    if reading := content_reading(stored, dtype):
        # A judgement from one or two images of a size is too weak to overturn what is stated.
        is_of_one_size = 2 * len(stored.of_usual_length) > len(stored.values)
        judged = (entry for entry in fitting if len(entry.data) == len(stored.of_usual_length[0]))
        stated_sides = [{entry.height, entry.width} for entry in judged]
        return is_of_one_size and {*reading.shape[:2]} not in stated_sides
    size = np.dtype(dtype).itemsize if dtype else value_types.item_size(data)
    return entry.pixel_bytes % size != 0 or entry.unit_bytes % size != 0


def _with_known_shape(
    pixels: ImageSpec, values: list[Value], dtype: str | None, order: str | None
) -> Settled:
    shaped = _shaped(values, pixels.extents)
    fitting = _usual(shaped)
    if not fitting or not _fitting_sizes(fitting[0], dtype):
        raise _wrong_length(pixels.key, values, fitting, dtype)
    if fitting[0].channels > _native.MAX_BANDS:
        raise UsageError(
            f"The images under {pixels.key!r} have {fitting[0].channels:,} bands, and the limit "
            f"is {_native.MAX_BANDS}. read_examples gives the stored bytes."
        )
    if fitting[0].channels not in (0, *CHANNELS) and not pixels.every_band:
        raise unread_bands(pixels.key, f"{fitting[0].channels} bands")
    guesses = Guesses(
        dtype=dtype is None, order=order is None, pixel_bytes=int(fitting[0].pixel_bytes)
    )
    decided, warnings = {}, []
    if dtype is None:
        dtype = _judged_dtype(pixels.key, fitting, order)
        _require_one_type(pixels.key, shaped, dtype)
        guesses = replace(guesses, sign=_is_sign_open(dtype, [entry.data for entry in fitting]))
        if dtype != "uint8" or fitting[0].unit_bytes not in (1, 3):
            decided["dtype"] = dtype
    if order is None:
        arrays = [np.frombuffer(e.data, dtype).reshape(e.height, e.width, -1) for e in fitting]
        rows, columns, depth = pixels.extents
        if rows.key and evidence.has_sides_swapped(arrays):
            warnings.append(
                f"The height and width of {pixels.key!r} look swapped, so they have been swapped "
                "back."
            )
            pixels = replace(pixels, extents=(columns, rows, depth))
        elif evidence.is_planar(arrays):
            order = decided["pixel_order"] = "CHW"
        if rows.key and not warnings:
            warnings += _doubts_about_sides(pixels.key, arrays, order)
    if decided:
        warnings.append(_announcement(pixels.key, options(**decided), guesses))
    return Settled(
        replace(pixels, dtype=dtype, order=order or "HWC", guesses=guesses), tuple(warnings)
    )


def _doubts_about_sides(key: str, arrays: list[np.ndarray], order: str | None) -> list[str]:
    height, width, channels = arrays[0].shape
    data = [array.tobytes() for array in arrays[:8] if array.shape == arrays[0].shape]
    # One or two images may have a pattern of their own.
    if len(data) < 3:
        return []
    texture = evidence.Texture(data, arrays[0].dtype.name)
    truer = texture.truer_width(width, 1 if order == "CHW" else channels)
    if truer is None or height * width % truer:
        return []
    return [
        f"The records give {key!r} a height of {height} and a width of {width}, and it is read "
        f"that way, but its rows line up at a width of {truer}. Look with `tonearm preview`, and "
        f"pass {option('shape', (height * width // truer, truer, channels))} or "
        f"{option('shape', (height, width, channels))}."
    ]


def _wrong_length(
    key: str, values: list[Value], fitting: list[_Shaped], dtype: str | None
) -> UsageError:
    if fitting and not fitting[0].channels and fitting[0].pixel_bytes.is_integer():
        size = (
            np.dtype(dtype).itemsize if dtype else value_types.item_size([e.data for e in fitting])
        )
        if fitting[0].pixel_bytes % size == 0:
            return _bands_by_length(key, fitting[0], size)
    return UsageError(
        f"Feature {key!r} has {len(values[0].data):,} bytes, which is not its shape's size in "
        f"{dtype or 'any type'}. Pass the right {option('shape')} and {option('dtype')}."
    )


def _bands_by_length(key: str, entry: _Shaped, size: int) -> UsageError:
    count = int(entry.pixel_bytes) // size
    error = unread_bands(key, f"{count} bands of {8 * size} bits, to judge by their bytes")
    found = _BandsByLength(f"{error} If the count is wrong, give the shape and the type too.")
    found.count = count
    return found


def _judged_dtype(key: str, fitting: list[_Shaped], order: str | None) -> str:
    first, data = fitting[0], [entry.data for entry in fitting]
    sizes = _fitting_sizes(first, None)
    dtypes = [name for size in sizes for name in value_types.plausible_dtypes(data, size)]
    if not first.channels and first.pixel_bytes not in (1, 3):
        size = value_types.item_size(data)
        # Alpha makes bytes look like wide numbers, but not like plausible ones.
        if size > 1 and size in sizes:
            dtypes = [name for name in dtypes if np.dtype(name).itemsize == size] or dtypes
        elif size > 1 and first.pixel_bytes % size == 0:
            if value_types.plausible_dtypes(data, size):
                raise _bands_by_length(key, first, size)
        elif 1 not in sizes and value_types.holds_byte_pairs(data, int(first.pixel_bytes)):
            raise _bands_by_length(key, first, 1)
    if 4 in sizes and dtypes in ([], ["int32"]) and value_types.are_swapped_floats(data):
        raise UsageError(
            f"Feature {key!r} seems to hold big-endian floats, and only little-endian numbers are "
            f"read. If it does not, pass {option('dtype')}. read_examples gives the stored bytes."
        )
    if len(dtypes) == 1:
        return dtypes[0]
    wide = [f"{kind}{8 * size}" for size in sizes if size > 1 for kind in ("float", "int")]
    readings = [
        Reading(
            (first.height, first.width, int(first.pixel_bytes) // np.dtype(name).itemsize),
            name,
            order or "HWC",
        )
        for name in dtypes or wide
    ]
    raise unclear(key, "type", readings)


def _require_one_type(key: str, shaped: list[_Shaped], dtype: str) -> None:
    """Four bytes a pixel may be RGBA in one record and gray float32 in another."""
    data = [entry.data for entry in shaped if entry.unit_bytes == 4]
    if (
        dtype == "uint8"
        and 0 < len(data) < len(shaped)
        and "float32" in value_types.plausible_dtypes(data, 4)
    ):
        raise UsageError(
            f"Some pixels under {key!r} are uint8 and others float32. Keep each type in shards of "
            "its own."
        )


def _without_shape(
    pixels: ImageSpec, stored: SampledFeature, dtype: str | None, order: str | None
) -> Settled:
    reading = judged_reading(stored, dtype, order)
    guesses = Guesses(
        shape=True,
        dtype=dtype is None,
        sign=dtype is None and _is_sign_open(reading.dtype, stored.of_usual_length),
        order=order is None,
        pixel_bytes=reading.shape[2] * np.dtype(reading.dtype).itemsize,
    )
    fixed = tuple(Extent(fixed=length) for length in reading.shape)
    pixels = replace(
        pixels, extents=fixed, dtype=reading.dtype, order=reading.order, guesses=guesses
    )
    if reading == CIFAR._replace(order=order or "HWC"):
        return Settled(pixels)
    return Settled(pixels, (_announcement(stored.key, str(reading), guesses),))


def _is_sign_open(dtype: str, data: list[bytes]) -> bool:
    return dtype == "int16" and not value_types.shows_sign(data)


def _float_range(stored: SampledFeature, dtype: str) -> tuple[float, float] | None:
    if np.dtype(dtype).kind != "f":
        return None
    size = np.dtype(dtype).itemsize
    arrays = [np.frombuffer(value.data, dtype, len(value.data) // size) for value in stored.values]
    # These two pass over NaN.
    lows = [np.fmin.reduce(array, initial=np.inf) for array in arrays]
    highs = [np.fmax.reduce(array, initial=-np.inf) for array in arrays]
    return float(min(lows)), float(max(highs))


def _announcement(key: str, arguments: str, guesses: Guesses) -> str:
    judged = f"Judging by their content, the raw pixels under {key!r} are read with {arguments}."
    if guesses.sign:
        return (
            f"{judged} No sampled value shows whether they are signed, so a record in which that "
            f"matters is refused unless you pass {option('dtype', 'uint16')} or "
            f"{option('dtype', 'int16')}."
        )
    return f"{judged} Pass that to confirm it, or look with `tonearm preview`."
