"""What raw pixels show of their shape and order. Nothing is read on their word.

Neighbouring pixels are alike, but only when the bytes are read the right way. That suggests the
arguments for an error to offer, and may veto a convention that the sample contradicts.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tonearm._suggest.value_types import item_size, likely_dtypes, plausible_dtypes

_MAX_VALUES = 1_500_000
_VALUES_COMPARED = 150_000
_USUAL_ASPECT = 8
_MIN_SIDE = 4
# How much more alike the pixel below must be than those beside it, to mark a row's length.
_CLEAR_DIP = 1.08
_FAINT_DIP = 1.02
_MAX_CANDIDATES = 12


class Reading(NamedTuple):
    shape: tuple[int, int, int]
    dtype: str
    order: str

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "dtype": self.dtype, "pixel_order": self.order}


def as_rows(data: Sequence[bytes], dtype: str) -> np.ndarray:
    """One row of finite floats for each of a few equally long images."""
    length = len(data[0]) // np.dtype(dtype).itemsize
    chosen = data[: max(_MAX_VALUES // max(length, 1), 2)]
    with np.errstate(invalid="ignore", over="ignore"):
        rows = np.stack([np.frombuffer(d, dtype) for d in chosen]).astype(np.float32)
    return np.clip(np.nan_to_num(rows, copy=False), -1e9, 1e9, out=rows)


def _steps(rows: np.ndarray, lag: int) -> float:
    """How much values differ from those `lag` further on. The root keeps edges from ruling it."""
    span = min(rows.shape[1] - lag, _VALUES_COMPARED // len(rows))
    if span <= 0 or lag <= 0:
        return np.inf
    start = (rows.shape[1] - lag - span) // 2
    return float(
        np.sqrt(np.abs(rows[:, start + lag :][:, :span] - rows[:, start:][:, :span])).mean() ** 2
    )


class Texture:
    """Equally long images, as flat rows of values of one type."""

    def __init__(self, data: Sequence[bytes], dtype: str) -> None:
        self.dtype = dtype
        self._rows = rows = as_rows(data, dtype)
        self._length = rows.shape[1]
        self._steps = cache(lambda lag: _steps(rows, lag))

    @property
    def is_ramp(self) -> bool:
        return _is_ramp(self._rows[0])

    def clear_reading(self, channels: int | None = None) -> Reading | None:
        if self.is_ramp:
            return None
        channels = channels or self._channels()
        width = self._clear_width(channels)
        if width is None or self._has_more_bands(channels, width):
            return None
        if channels == 1 and width % 3 == 0 and self._has_gray_triples(margin=1):
            return None
        # The strokes of gray text can repeat every three or four pixels, but touch at one.
        is_nearest_next = channels > 1 and 0.85 * self._steps(1) < self._steps(channels)
        if is_nearest_next and not self._has_gray_triples(margin=1):
            return None
        height = self._length // channels // width
        planes = self._planes(width) if channels == 1 else 1
        if planes == 3:
            return Reading((height // 3, width, 3), self.dtype, "CHW")
        return Reading((height, width, channels), self.dtype, "HWC") if planes == 1 else None

    def contradicts(self, reading: Reading) -> bool:
        """Whether they show any sign of another layout. Noise and drawn patterns show none."""
        _, width, channels = reading.shape
        pixel = 1 if reading.order == "CHW" else channels
        found = self._channels()
        dips = [w for w in self._widths(found) if self._dip(w, found) > _FAINT_DIP]
        best = min(dips, key=lambda w: self._steps(w * found), default=None)
        if best is None or self.is_ramp or self._is_pattern(best, found):
            return False
        return (best, found) != (width, pixel) or (pixel == 1 and self._planes(width) == 1)

    def truer_width(self, width: int, pixel: int) -> int | None:
        """A width at which the rows clearly line up, if they do not at this one."""
        given = self._steps(width * pixel)
        # This spares nearly every set the search.
        if given <= 1.3 * self._steps(pixel) or self.is_ramp:
            return None
        best = self._clear_width(pixel)
        return best if best and 1.3 * self._steps(best * pixel) < given else None

    def ranked_readings(self) -> list[tuple[float, Reading]]:
        """With the cost of each: the smoothest and squarest are the cheapest."""
        spread = max(self._steps(self._length // 2 + 1), 1e-30)
        found, ranked = self._channels(), []
        for channels, order in ((3, "HWC"), (1, "HWC"), (3, "CHW"), (4, "HWC"), (4, "CHW")):
            pixel = channels if order == "HWC" else 1
            for width in self._widths(channels):
                height = self._length // channels // width
                cost = (self._steps(pixel) + self._steps(width * pixel)) / spread
                cost += 0.05 * abs(math.log(height / width))
                if channels == 4 and found != 4:
                    cost += 0.2
                if pixel != found:
                    cost += 0.1
                # An image that is smooth along its rows shows their length only from afar.
                dip = max(self._dip(width, pixel, shift) for shift in (2, max(width // 8, 2)))
                cost -= min(10 * max(dip - 1, 0), 1.5)
                if self._spans_several_rows(width, pixel):
                    cost += 0.7
                ranked.append((cost, Reading((height, width, channels), self.dtype, order)))
        return sorted(ranked)

    def _spans_several_rows(self, width: int, pixel: int) -> bool:
        parts = (width // count for count in range(2, 9) if width % count == 0)
        return any(
            self._steps(part * pixel) < self._steps(width * pixel)
            and self._dip(part, pixel) > _CLEAR_DIP
            for part in parts
            if part >= 3 * _MIN_SIDE
        )

    def _widths(self, channels: int) -> list[int]:
        pixels, spare = divmod(self._length, channels)
        sides = [n for n in range(_MIN_SIDE, math.isqrt(pixels) + 1) if pixels % n == 0]
        return [] if spare else sorted({*sides, *(pixels // side for side in sides)})

    def _dip(self, width: int, pixel: int, shift: int = 2) -> float:
        beside = min(self._steps(lag * pixel) for lag in (width - shift, width + shift))
        return beside / max(self._steps(width * pixel), 1e-30)

    def _is_pattern(self, width: int, pixel: int) -> bool:
        """A drawn pattern repeats almost exactly at many widths that are not its own."""
        return self._steps(width * pixel) <= 0.1 * self._steps(pixel)

    def _channels(self) -> int:
        """How many are interleaved."""
        steps = self._steps
        if self._length % 4 == 0 and steps(4) < 0.7 * min(steps(2), steps(3)):
            return 4
        if self._length % 3 or self._length < 12:
            return 1
        if steps(3) < 0.95 * steps(2):
            # In a narrow gray image, the third value on may be nearly the one below.
            return 3 if steps(3) < 0.95 * steps(4) or steps(3) < steps(1) else 1
        return 3 if self._has_gray_triples(margin=1.6) else 1

    def _has_gray_triples(self, margin: float) -> bool:
        """In colourless RGB, two steps in three are small, at nearly every place in the image."""
        by_place = np.sqrt(np.abs(np.diff(self._rows[:, :150_001], axis=1))).mean(axis=0) ** 2
        triples = by_place[: len(by_place) // 3 * 3].reshape(-1, 3)
        triples = triples[triples.any(axis=1)]
        if not len(triples):
            return False
        # The jump from a row's end to the next row's start is too rare to sway a count.
        return bool(np.mean(triples[:, 2] > margin * triples[:, :2].max(axis=1)) > 0.7)

    def _clear_width(self, channels: int) -> int | None:
        """The width at which the pixel below is most alike."""
        steps = {width: self._steps(width * channels) for width in self._widths(channels)}
        smoothest = sorted(steps, key=steps.__getitem__)
        best = next((w for w in smoothest if self._dip(w, channels) > _FAINT_DIP), None)
        if best is None or self._dip(best, channels) <= _CLEAR_DIP:
            return None
        pixels = self._length // channels
        narrowest = math.sqrt(pixels / (_USUAL_ASPECT * (3 if channels == 1 else 1)))
        # Dithering repeats every few pixels, as the rows of a very narrow image would.
        if best < int(narrowest):
            return None
        for width in smoothest:
            # Two rows down is nearly as alike, so a multiple need only be a little worse.
            is_close = steps[width] <= steps[best] * (1.3 if width % best else 1.08)
            if width == best or not is_close:
                continue
            # A very short row is smooth only because it does not reach far to the side.
            if width >= narrowest or self._dip(width, channels) > _FAINT_DIP:
                return None
        return None if self._is_pattern(best, channels) else best

    def _has_more_bands(self, channels: int, width: int) -> bool:
        """Pixels that differ in kind by turns are parts of wider numbers, or further bands."""
        rows, pair = self._rows, 2 * channels
        pairs = rows[:, : self._length // pair * pair].reshape(-1, 2, channels)
        gap = np.abs(np.diff(pairs.mean(axis=0, dtype=float), axis=0)).max()
        # The columns of a narrow image differ of themselves.
        if gap > max(0.05, 1.5 / width) * rows.std():
            return True
        periods = [n for n in range(2, 17) if n == 2 or (width % n == 0 and 4 * n <= width)]
        steps = self._steps
        return any(
            steps(n * channels) < min(steps(channels), steps((n - 1) * channels))
            or steps(n * channels) < 0.85 * steps((n - 1) * channels)
            for n in periods
        )

    def _planes(self, width: int) -> int | None:
        """How many channels lie one above the other in what looks like a tall gray image."""
        height = self._length // width
        images = self._rows.reshape(len(self._rows), height, width)
        images = images[: max(_VALUES_COMPARED * 4 // self._length, 2)]
        edges = np.diff(images, axis=2)
        down = np.abs(np.diff(images, axis=1)).mean(axis=(0, 2))

        def likeness(shift: int) -> float:
            above, below = edges[:, :-shift], edges[:, shift:]
            norms = [np.sum(part * part, dtype=float) for part in (above, below)]
            return float(
                np.sum(above * below, dtype=float) / max(math.sqrt(math.prod(norms)), 1e-30)
            )

        verdicts: dict[int, bool | None] = {}
        for count in (n for n in range(2, 14) if height % n == 0 and height >= 3 * n):
            plane = height // count
            # Upright lines make any two rows alike. Planes are alike only at their own distance.
            repeat = likeness(plane) - max(likeness(plane * 2 // 3), 0)
            seams = np.arange(plane - 1, height - 1, plane)
            seam = (down[seams] / np.maximum((down[seams - 1] + down[seams + 1]) / 2, 1e-30)).min()
            if repeat > 0.5 or (seam > 2.2 and plane > 8):
                verdicts[count] = True
            elif repeat > 0.25 or (seam > 1.4 and count == 3) or seam > 2.2:
                verdicts[count] = None
        if not verdicts:
            return 1
        return max(verdicts) if verdicts[max(verdicts)] else None


def _is_ramp(values: np.ndarray) -> bool:
    """One that runs through all the bytes is smooth however they are read, and so says nothing."""
    with np.errstate(invalid="ignore"):
        rises = np.diff(values[:4096].astype(np.float64))
    return bool(rises.size and rises[0] != 0 and np.mean(rises == rises[0]) > 0.9)


def likely_readings(data: Sequence[bytes], dtypes: Sequence[str]) -> list[Reading]:
    """The best few of each type. The first type is the likeliest, and has the most."""
    best = []
    for number, dtype in enumerate(dtypes):
        count = max(_MAX_CANDIDATES - 3 * (len(dtypes) - 1), 6) if number == 0 else 3
        best += Texture(data, dtype).ranked_readings()[:count]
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


def is_planar(arrays: Sequence[np.ndarray], margin: float = 1.25) -> bool:
    """For images whose H×W×C shape is known: whether they are stored channel by channel."""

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
    # Many bands need not resemble each other, as red, green and blue do.
    keeps_gray = arrays[0].shape[2] > 4 or planar[1] < 2 * interleaved[1]
    return bool(margin * planar[0] < interleaved[0] and keeps_gray)


def are_some_planar(arrays: Sequence[np.ndarray]) -> bool:
    """The same for any one of them, which takes a larger image and a wider margin."""
    large = (array for array in arrays if min(array.shape[:2]) >= 12 and array.shape[2] == 3)
    return any(is_planar([array], margin=2) for array in large)


def clear_reading(data: Sequence[bytes], dtype: str | None) -> Reading | None:
    """Of equally long images. None unless one reading wins by a wide margin."""
    if dtype:
        fits = len(data[0]) % np.dtype(dtype).itemsize == 0
        return Texture(data, dtype).clear_reading() if fits else None
    size = item_size(data)
    dtypes = plausible_dtypes(data, size)
    if size == 4 and not dtypes:
        return Texture(data, "uint8").clear_reading(channels=4)
    return Texture(data, dtypes[0]).clear_reading() if len(dtypes) == 1 else None


def suggest_layouts(data: Sequence[bytes], dtype: str | None) -> list[dict[str, Any]]:
    """For equally long images of unknown shape, best first."""
    dtypes = [dtype] if dtype else likely_dtypes(data, len(data[0]))
    # Bytes that were widened to 16 bits are each there twice.
    if not dtype and all(image[::2] == image[1::2] for image in data):
        dtype = "uint16"
    dtypes = [name for name in dtypes if len(data[0]) % np.dtype(name).itemsize == 0]
    readings = [*filter(None, [clear_reading(data, dtype)]), *likely_readings(data, dtypes)]
    return [reading.arguments() for reading in dict.fromkeys(readings)]


def contradicts_cifar(data: Sequence[bytes], order: str | None) -> bool:
    """Whether images of 3,072 bytes show another type or shape than CIFAR's."""
    texture = Texture(data, "uint8")
    if not texture.is_ramp and (item_size(data) > 1 or plausible_dtypes(data, 1) != ["uint8"]):
        return True
    arrays = [np.frombuffer(image, np.uint8).reshape(32, 32, 3) for image in data]
    usual = Reading((32, 32, 3), "uint8", order or ("CHW" if is_planar(arrays) else "HWC"))
    clear = texture.clear_reading()
    return clear.shape != usual.shape if clear else texture.contradicts(usual)


def truer_shape(arrays: Sequence[np.ndarray], planar: bool) -> tuple[int, int, int] | None:
    """For images of one size whose rows clearly line up at another width than they are read at."""
    height, width, channels = arrays[0].shape
    data = [array.tobytes() for array in arrays[:8] if array.shape == arrays[0].shape]
    # One or two images may have a pattern of their own.
    if len(data) < 3:
        return None
    truer = Texture(data, arrays[0].dtype.name).truer_width(width, 1 if planar else channels)
    if truer is None or height * width % truer:
        return None
    return height * width // truer, truer, channels
