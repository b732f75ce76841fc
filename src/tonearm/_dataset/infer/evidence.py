"""What raw bytes show of their type and shape. Each judgement is None unless its margin is clear.

Neighbouring pixels are alike, but only when the bytes are read the right way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonearm._options import options

_MOST_VALUES = 400_000
_MOST_ASPECT = 8


class Reading(NamedTuple):
    shape: tuple[int, int, int]
    dtype: str
    order: str

    def __str__(self) -> str:
        if self.shape[2] == 1:
            return options(shape=self.shape, dtype=self.dtype)
        return options(shape=self.shape, dtype=self.dtype, pixel_order=self.order)


def item_size(data: Sequence[bytes]) -> int:
    """A wide number's top byte is unlike its others. Bytes of uint8 are all of a kind."""
    joined = np.frombuffer(b"".join(d[: 1 << 16] for d in data if len(d) % 2 == 0), np.uint8)
    for size in (8, 4, 2):
        if not len(joined) or any(len(d) % size for d in data):
            continue
        items = joined.reshape(-1, size)
        items = items[items.any(axis=1)]
        top, middle = items[:, -1], items[:, size // 2 - 1]
        counts = [np.bincount(lane // 4, minlength=64) for lane in (top, middle)]
        apart = np.abs(counts[0] - counts[1]).sum() / max(2 * len(items), 1)
        steps = [np.abs(np.diff(lane.astype(np.int16))).sum() for lane in (top, middle)]
        if apart > 0.6 or 3 * steps[0] < steps[1]:
            return size
        # Small integers: every byte above the lowest two is zero.
        if size > 2 and len(items) and not items[:, 2:].any():
            return size
    return 1


def plausible_dtypes(data: Sequence[bytes], size: int) -> list[str]:
    """The types of that size under which the values could be a picture's."""
    if size == 1:
        return ["uint8"]
    joined = b"".join(d[: 1 << 16] for d in data)
    if size == 2:
        bits = np.frombuffer(joined, np.uint16)
        magnitudes = bits[bits != 0] & 0x7FFF
        could_be_float = (
            magnitudes.size and np.mean((magnitudes > 0x1000) & (magnitudes <= 0x5C00)) > 0.98
        )
        signed, unsigned = (
            _steps(bits.view(kind).astype(float)[None], 1) for kind in (np.int16, np.uint16)
        )
        integers = ["int16"] if bits.max() < 0x8000 or 1.5 * signed < unsigned else ["uint16"]
        return ["float16", *integers] if could_be_float else integers
    with np.errstate(invalid="ignore"):
        floats = np.abs(np.frombuffer(joined, f"<f{size}").astype(float))
    floats = floats[floats != 0]
    could_be = {
        f"float{8 * size}": floats.size and np.mean((floats > 1e-9) & (floats < 1e6)) > 0.97,
        f"int{8 * size}": np.abs(np.frombuffer(joined, f"<i{size}").astype(float)).max() < 1 << 17,
    }
    return [dtype for dtype, fits in could_be.items() if fits]


def as_rows(data: Sequence[bytes], dtype: str) -> np.ndarray:
    """One row of finite floats for each of a few equally long pictures."""
    length = len(data[0]) // np.dtype(dtype).itemsize
    chosen = data[: max(_MOST_VALUES // max(length, 1), 2)]
    with np.errstate(invalid="ignore", over="ignore"):
        rows = np.stack([np.frombuffer(d, dtype) for d in chosen]).astype(np.float32)
    return np.clip(np.nan_to_num(rows), -1e9, 1e9)


def _steps(rows: np.ndarray, lag: int) -> float:
    """How much values differ from those `lag` further on. The root keeps edges from ruling it."""
    span = min(rows.shape[1] - lag, _MOST_VALUES // len(rows))
    if span <= 0 or lag <= 0:
        return np.inf
    start = (rows.shape[1] - lag - span) // 2
    return float(
        np.sqrt(np.abs(rows[:, start + lag :][:, :span] - rows[:, start:][:, :span])).mean() ** 2
    )


def _is_interleaved(rows: np.ndarray, channels: int) -> bool:
    if rows.shape[1] % channels:
        return False
    within = np.sqrt(np.abs(np.diff(rows[:, : channels * 50_000], axis=1)))
    by_phase = [within[:, phase::channels].mean() ** 2 for phase in range(channels)]
    repeats = _steps(rows, channels) < 0.95 * _steps(rows, channels - 1)
    return bool(repeats or max(by_phase) > 1.5 * min(by_phase))


def _alternates(rows: np.ndarray, channels: int) -> bool:
    """Odd and even pixels that differ in kind are halves of wider numbers, or two channels."""
    pairs = rows[:, : rows.shape[1] // (2 * channels) * 2 * channels].reshape(-1, 2, channels)
    gap = np.abs(np.diff(pairs.mean(axis=0, dtype=float), axis=0)).max()
    return bool(gap > 0.05 * rows.std() or _steps(rows, 2 * channels) < _steps(rows, channels))


def _is_ramp(values: np.ndarray) -> bool:
    """One that runs through all the bytes is smooth however they are read, and so says nothing."""
    with np.errstate(invalid="ignore"):
        rises = np.diff(values[:4096].astype(np.float64))
    return bool(rises.size and rises[0] != 0 and np.mean(rises == rises[0]) > 0.9)


def _widths(pixels: int, tallest: int = _MOST_ASPECT) -> list[int]:
    low, high = int((pixels / tallest) ** 0.5), int((pixels * _MOST_ASPECT) ** 0.5)
    return [width for width in range(max(low, 4), high + 1) if pixels % width == 0]


def _clear_width(rows: np.ndarray, channels: int) -> int | None:
    """The width at which the pixel below is most alike."""
    pixels = rows.shape[1] // channels
    widths = _widths(pixels, _MOST_ASPECT * (3 if channels == 1 else 1))
    steps = {width: _steps(rows, width * channels) for width in widths}
    if not steps:
        return None
    best = min(steps, key=steps.__getitem__)
    # Two rows down is nearly as alike, so a multiple need only be a little worse.
    beats = all(
        s > steps[best] * (1.3 if w % best else 1.08) for w, s in steps.items() if w != best
    )
    beside = min(_steps(rows, (best + shift) * channels) for shift in (-2, 2))
    # A drawn pattern repeats almost exactly at many widths that are not its own.
    is_pattern = steps[best] < 0.1 * _steps(rows, channels)
    return best if beats and beside > 1.08 * steps[best] and not is_pattern else None


def _holds_planes(rows: np.ndarray, width: int) -> bool | None:
    """Whether a tall gray picture is really three channels, one above the other."""
    height = rows.shape[1] // width
    if height % 3 or height < 9:
        return False
    images = rows.reshape(len(rows), height, width)
    edges = np.diff(images, axis=2).reshape(len(rows), 3, -1).astype(float)
    likeness = (edges[:, 0] * edges[:, 1]).sum() / max(
        np.sqrt((edges[:, :2] ** 2).sum(axis=(0, 2)).prod()), 1e-30
    )
    down = np.abs(np.diff(images, axis=1)).mean(axis=(0, 2))
    seams = np.array([height // 3 - 1, 2 * height // 3 - 1])
    seam = down[seams].mean() / max(down[np.r_[seams - 1, seams + 1]].mean(), 1e-30)
    if likeness > 0.5 or seam > 2.2:
        return True
    return False if likeness < 0.25 and seam < 1.4 else None


def clear_reading(data: Sequence[bytes], dtype: str, channels: int | None = None) -> Reading | None:
    rows = as_rows(data, dtype)
    if channels is None:
        has_alpha = rows.shape[1] % 4 == 0 and _steps(rows, 4) < 0.7 * min(
            _steps(rows, 2), _steps(rows, 3)
        )
        channels = 4 if has_alpha else 3 if _is_interleaved(rows, 3) else 1
    width = _clear_width(rows, channels)
    if width is None or _alternates(rows, channels) or _is_ramp(rows[0]):
        return None
    height = rows.shape[1] // channels // width
    planar = channels == 1 and _holds_planes(rows, width)
    if planar is None:
        return None
    return (
        Reading((height // 3, width, 3), dtype, "CHW")
        if planar
        else Reading((height, width, channels), dtype, "HWC")
    )


def likely_readings(data: Sequence[bytes], dtypes: Sequence[str]) -> list[Reading]:
    """The smoothest and squarest few of each type, the best first."""
    best = []
    for dtype in dtypes:
        rows, ranked = as_rows(data, dtype), []
        spread = max(_steps(rows, rows.shape[1] // 2 + 1), 1e-30)
        for channels, order in ((3, "HWC"), (1, "HWC"), (3, "CHW"), (4, "HWC")):
            pixels, spare = divmod(rows.shape[1], channels)
            step = channels if order == "HWC" else 1
            for width in [] if spare else _widths(pixels):
                roughness = (_steps(rows, step) + _steps(rows, width * step)) / spread
                cost = roughness + 0.2 * abs(np.log(pixels / width**2))
                if channels == 4:
                    cost += 0.3
                ranked.append((cost, Reading((pixels // width, width, channels), dtype, order)))
        best += sorted(ranked)[: max(8 // len(dtypes), 3)]
    return [reading for _, reading in sorted(best)]


def has_sides_swapped(arrays: Sequence[np.ndarray]) -> bool:
    """Pillow gives a size as (width, height), and it often gets stored as (height, width)."""
    steps = np.zeros((2, 3))
    for array in arrays[:16]:
        height, width, channels = array.shape
        if min(height, width) >= 8 and abs(height - width) > 2:
            row = as_rows([array.tobytes()], array.dtype.name)
            lags = np.add.outer([width, height], [-2, 0, 2]) * channels
            steps += [[_steps(row, lag) for lag in three] for three in lags.tolist()]
    # Only the true width is a dip: the pixel below is more alike than its neighbours are.
    stated_dips, swapped_dips = (1.08 * at < min(before, after) for before, at, after in steps)
    return bool(swapped_dips and not stated_dips and 1.5 * steps[1, 1] < steps[0, 1])


def is_planar(arrays: Sequence[np.ndarray]) -> bool:
    """For pictures whose H×W×C shape is known: whether they are stored channel by channel."""

    def roughness(image: np.ndarray) -> np.ndarray:
        corner = np.nan_to_num(image[:64, :64].astype(np.float64), posinf=0, neginf=0)
        # Fine gray texture is rough either way, but only the right order keeps it gray.
        colour = corner - corner[:, :, :1]
        return np.array(
            [sum(np.abs(np.diff(part, axis=a)).sum() for a in (0, 1)) for part in (corner, colour)]
        )

    if _is_ramp(arrays[0].ravel()):
        return False
    planes = [array.reshape(-1, *array.shape[:2]).transpose(1, 2, 0) for array in arrays]
    planar, interleaved = (np.sum(list(map(roughness, way)), axis=0) for way in (planes, arrays))
    return bool(1.25 * planar[0] < interleaved[0] and planar[1] < 2 * interleaved[1])
