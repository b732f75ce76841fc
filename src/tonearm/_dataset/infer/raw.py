"""Settling the shape, type and order of raw pixels."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from tonearm._dataset.infer import evidence
from tonearm._dataset.infer.evidence import Reading
from tonearm._dataset.pixels import Extent, Pixels
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature, Value
from tonearm._errors import UsageError, warn
from tonearm._options import option, options

_PREFIX = r"((image|img|im|input|train|val|test)[/_])?"
_EXTENT_NAMES = (
    re.compile(rf"{_PREFIX}(height|h|(num_|n_?)?rows)", re.IGNORECASE),
    re.compile(rf"{_PREFIX}(width|w|(num_|n_?)?col(umn)?s)", re.IGNORECASE),
    re.compile(rf"{_PREFIX}((num_|n_?)?channels?|depth|c|bands)", re.IGNORECASE),
)
_SHAPE_NAME = re.compile(r"(.*[/_])?(shape|size|dims|dimensions)", re.IGNORECASE)
_CHANNELS = (1, 3, 4)
_CIFAR = Reading((32, 32, 3), "uint8", "HWC")
_CIFAR_BYTES = 32 * 32 * 3


class UnclearPixels(UsageError):
    """Carries the readings that fit, so that `preview` can draw them."""

    key = ""
    readings: tuple[Reading, ...] = ()


def stated_extents(sample: Sample, stated: ReadOptions) -> tuple[tuple[Extent, ...], str | None]:
    """Where the shape is given, and the pixel order if that follows from it."""
    if stated.shape:
        return tuple(Extent(fixed=length) for length in stated.shape), None
    numbers = [key for key in sample.keys if sample.holds_ints(key)]
    single = [key for key in numbers if sample.is_single(key)]
    keys = [next(filter(pattern.fullmatch, single), "") for pattern in _EXTENT_NAMES]
    if not (keys[0] and keys[1]):
        for key in filter(_SHAPE_NAME.fullmatch, numbers):
            if len(listed := sample.values(key)[0]) in (2, 3):
                planar = _is_channels_first(tuple(map(int, listed)), stated)
                positions = (1, 2, 0) if planar else (0, 1, 2)
                return tuple(
                    Extent(key, position) for position in positions
                ), "CHW" if planar else None
    return tuple(map(Extent, keys)), None


def _is_channels_first(dimensions: tuple[int, ...], stated: ReadOptions) -> bool:
    if len(dimensions) != 3 or dimensions[0] not in _CHANNELS:
        return False
    return dimensions[2] not in _CHANNELS or stated.pixel_order == "CHW"


def has_shape(stored: SampledFeature, extents: tuple[Extent, ...]) -> bool:
    return len(stored.values[0].dimensions) > 1 or all(e.key or e.fixed for e in extents[:2])


def settle_raw(sample: Sample, stored: SampledFeature, stated: ReadOptions) -> Pixels:
    extents, stated_order = stated_extents(sample, stated)
    pixels = Pixels(stored.key, True, extents=extents, wrapping=stored.wrapping)
    first = stored.values[0]
    dtype = first.dtype or stated.dtype
    if first.dtype and stated.dtype not in (None, first.dtype) and stored.wrapping == "tensor":
        raise UsageError(f"The tensors under {stored.key!r} say that they are {first.dtype}.")
    if len(first.dimensions) > 1:
        if len(first.dimensions) > 3 or (
            len(first.dimensions) == 3 and not {*first.dimensions[::2]} & {*_CHANNELS}
        ):
            raise UsageError(
                f"The tensors under {stored.key!r} have the shape {first.dimensions}, which is not "
                "one gray or colour picture. read_examples reads any records."
            )
        planar = _is_channels_first(first.dimensions, stated)
        return replace(
            pixels, dtype=dtype or "uint8", order="CHW" if planar else stated.pixel_order or "HWC"
        )
    if has_shape(stored, extents):
        return _with_known_shape(pixels, stored.values, dtype, stated.pixel_order or stated_order)
    reading = _without_shape(stored, dtype, stated.pixel_order)
    fixed = tuple(Extent(fixed=length) for length in reading.shape)
    return replace(pixels, extents=fixed, dtype=reading.dtype, order=reading.order)


def _with_known_shape(
    pixels: Pixels, values: list[Value], dtype: str | None, order: str | None
) -> Pixels:
    rows, columns, depth = pixels.extents
    shaped = [(v, rows.of(v.example), columns.of(v.example), depth.of(v.example)) for v in values]
    shaped = [entry for entry in shaped if min(entry[1:3]) > 0]
    # The bytes for each pixel, or for each value where the channels are given.
    widths = [len(value.data) / (h * w * (c or 1)) for value, h, w, c in shaped]
    usual = Counter(widths).most_common(1)[0][0] if widths else 0
    counts = (1,) if shaped and shaped[0][3] else _CHANNELS
    sizes = [size for size in (1, 2, 4, 8) if usual / size in counts]
    if dtype:
        sizes = [size for size in sizes if size == np.dtype(dtype).itemsize]
    if not sizes:
        raise UsageError(
            f"Feature {pixels.key!r} has {len(values[0].data):,} bytes, which is not its shape in "
            f"{dtype or 'any type'}. Pass the right {option('shape')} and {option('dtype')}."
        )
    fitting = [entry for entry, width in zip(shaped, widths, strict=True) if width == usual]
    decided = {}
    if dtype is None:
        data = [value.data for value, *_ in fitting]
        dtypes = [name for size in sizes for name in evidence.plausible_dtypes(data, size)]
        if len(sizes) > 1 and (size := evidence.item_size(data)) > 1:
            # Alpha makes bytes look like wide numbers, but not like plausible ones.
            dtypes = [name for name in dtypes if np.dtype(name).itemsize == size] or dtypes
        if len(dtypes) != 1:
            _, height, width, channels = fitting[0]
            names = dtypes or [
                f"{kind}{8 * size}" for size in sizes if size > 1 for kind in ("float", "int")
            ]
            raise _unclear(
                pixels.key,
                "type",
                [
                    Reading(
                        (height, width, channels or int(usual) // np.dtype(n).itemsize),
                        n,
                        order or "HWC",
                    )
                    for n in names
                ],
            )
        dtype = dtypes[0]
        if usual not in (1, 3):
            decided["dtype"] = dtype
    arrays = [np.frombuffer(value.data, dtype).reshape(h, w, -1) for value, h, w, _ in fitting]
    if order is None:
        _require_one_type(pixels.key, shaped, widths, dtype)
        if pixels.extents[0].key and evidence.has_sides_swapped(arrays):
            warn(
                f"The height and width of {pixels.key!r} look swapped, and are read the other way."
            )
            pixels = replace(pixels, extents=(columns, rows, depth))
        elif evidence.is_planar(arrays):
            order = "CHW"
            decided["pixel_order"] = order
        elif 3 * sum(evidence.is_planar([array]) for array in arrays) > len(arrays) > 8:
            warn(f"Some pixels under {pixels.key!r} look to be CHW. Open each shard on its own.")
    if decided:
        _announce(pixels.key, options(**decided))
    return replace(pixels, dtype=dtype, order=order or "HWC")


def _require_one_type(
    key: str, shaped: list[tuple[Value, int, int, int]], widths: list[float], dtype: str
) -> None:
    """Four bytes a pixel may be RGBA in one shard and gray float32 in another."""
    data = [value.data for (value, *_), width in zip(shaped, widths, strict=True) if width == 4]
    if (
        dtype == "uint8"
        and 0 < len(data) < len(shaped)
        and "float32" in evidence.plausible_dtypes(data, 4)
    ):
        raise UsageError(
            f"Some pixels under {key!r} are uint8 and others float32. Open each shard on its own."
        )


def content_reading(stored: SampledFeature, dtype: str | None) -> Reading | None:
    data = _of_usual_length(stored)
    if dtype:
        return (
            evidence.clear_reading(data, dtype)
            if len(data[0]) % np.dtype(dtype).itemsize == 0
            else None
        )
    size = evidence.item_size(data)
    dtypes = evidence.plausible_dtypes(data, size)
    if size == 4 and not dtypes:
        return evidence.clear_reading(data, "uint8", channels=4)
    return evidence.clear_reading(data, dtypes[0]) if len(dtypes) == 1 else None


def _of_usual_length(stored: SampledFeature) -> list[bytes]:
    length = Counter(len(value.data) for value in stored.values).most_common(1)[0][0]
    return [value.data for value in stored.values if len(value.data) == length]


def _without_shape(stored: SampledFeature, dtype: str | None, order: str | None) -> Reading:
    data = _of_usual_length(stored)
    if 4 * len(data) < 3 * len(stored.values):
        raise UsageError(
            f"Feature {stored.key!r} holds raw values of several lengths, and no feature gives "
            "their shape. If each file has one size, open one at a time, with "
            f"{option('shape')} if need be."
        )
    reading = content_reading(stored, dtype)
    # CIFAR's own layout is the convention for this length, unless the content shows another.
    is_square = reading is None or reading.shape == _CIFAR.shape
    if len(data[0]) == _CIFAR_BYTES and dtype in (None, "uint8") and is_square:
        arrays = [np.frombuffer(picture, np.uint8).reshape(_CIFAR.shape) for picture in data]
        if order is None and evidence.is_planar(arrays):
            reading = _CIFAR._replace(order="CHW")
        elif order or reading == _CIFAR or (reading is None and evidence.item_size(data) == 1):
            return _CIFAR._replace(order=order or "HWC")
        elif reading is None and stored.key == "image_raw":
            reading = _CIFAR
    if reading is None:
        wide = [
            n
            for size in (4, 2, 8)
            if len(data[0]) % size == 0
            for n in evidence.plausible_dtypes(data, size)
        ]
        size = evidence.item_size(data)
        dtypes = (
            [dtype]
            if dtype
            else sorted(["uint8", *wide], key=lambda n: np.dtype(n).itemsize != size)
        )
        fitting = [name for name in dtypes if len(data[0]) % np.dtype(name).itemsize == 0]
        raise _unclear(stored.key, "shape", evidence.likely_readings(data, fitting))
    reading = reading._replace(order=order or reading.order)
    _announce(stored.key, str(reading))
    return reading


def _announce(key: str, arguments: str) -> None:
    warn(
        f"Judging by their content, the raw pixels under {key!r} are read with {arguments}. "
        "Pass that to confirm it, or look with `tonearm preview`."
    )


def _unclear(key: str, what: str, readings: list[Reading]) -> UnclearPixels:
    listed = "".join(f"\n  {reading}" for reading in readings)
    choice = f"Pass one of these, which `tonearm preview` draws side by side:{listed}"
    error = UnclearPixels(
        f"Feature {key!r} holds raw pixels whose {what} the records do not settle. "
        + (choice if readings else f"Pass {option('shape', tuple('HWC'))} and {option('dtype')}.")
    )
    error.key, error.readings = key, tuple(readings)
    return error
