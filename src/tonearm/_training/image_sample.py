"""What a split's images are like, from which a model's default recipe is made."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import ops
from tonearm._dataset.reader import some_images
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError
from tonearm._recipes.op import Op
from tonearm._schema.sample import scattered
from tonearm._training.data import FILL_GAPS
from tonearm._training.metrics import Moments

_MAX_IMAGES_MEASURED = 512
_MAX_VALUES_MEASURED = 1 << 28
_IMAGES_AT_A_TIME = 8
# A figure for each of more bands would pass the limit on a recipe's length.
_MAX_BANDS_NORMALISED_APART = 256
# The most that a recipe takes. GDAL and ArcGIS mark missing data with the ends of float32's range.
_MAX_LEVEL = 1e30


class _Levels(NamedTuple):
    low: float
    high: float
    # For each band.
    moments: Moments


class ImageSample:
    def __init__(self, split: Split) -> None:
        self._split = split
        self.image = split.image
        images = some_images(split)
        self.sizes = {image.shape[:2] for image in images}
        self._has_colour = any((image != image[:, :, :1]).any() for image in images)

    def flip(self) -> list[Op]:
        """Gray images are mostly digits, letters and scans, which a mirror would falsify."""
        return [ops.Flip()] if self._has_colour else []

    def to_range(self, white: float) -> list[Op]:
        """Wide numbers seldom fill their type, so black and white are the values that occur."""
        if not self.image.gives_floats:
            return []
        return [ops.ValueRange(0, white, source=(self._levels.low, self._levels.high))]

    def tone(self, usual: ops.Normalize | None = None) -> list[Op]:
        """From the stored values to a model's. `usual` is its normalisation of photos."""
        if not self.image.gives_floats and self.image.channels in (1, 3):
            return [for_channels(usual or ops.Normalize(), self.image.channels)]
        low, high, moments = self._levels
        if self.image.channels > _MAX_BANDS_NORMALISED_APART:
            bands = zip(moments.mean[:, None], moments.variance[:, None], strict=True)
            moments = Moments.joined([Moments(1, *band) for band in bands])
        # A constant band is only shifted.
        stds = [std / (high - low) or 1 for std in moments.std.tolist()]
        means = [(mean - low) / (high - low) for mean in moments.mean.tolist()]
        pairs = [(_rounded(m, s), _rounded(s, s)) for m, s in zip(means, stds, strict=True)]
        mean, std = pairs[0] if len(set(pairs)) == 1 else zip(*pairs, strict=True)
        return [*self.to_range(1), ops.Normalize(mean, std)]

    @cached_property
    def _levels(self) -> _Levels:
        low, high, parts, count = math.inf, -math.inf, [], 0
        for image in self._many_images():
            pixels = image.reshape(-1, image.shape[2])
            if len(pixels := pixels[np.isfinite(pixels).all(axis=1)]):
                low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
                if abs(extreme := max(low, high, key=abs)) > _MAX_LEVEL:
                    raise TonearmError(f"Some pixels are {extreme:.3g}. {FILL_GAPS}")
                parts.append(Moments.of(pixels))
            if (count := count + image.size) > _MAX_VALUES_MEASURED:
                break
        if not parts:
            raise TonearmError(f"No sampled pixel is a finite number in every band. {FILL_GAPS}")
        if not self.image.gives_floats:
            low, high = 0, 255
        span = high - low or 1
        step = 10.0 ** math.floor(math.log10(span) - 3)
        ends = math.floor(low / step) * step, math.ceil((low + span) / step) * step
        return _Levels(_rounded(ends[0], step), _rounded(ends[1], step), Moments.joined(parts))

    def _many_images(self) -> Iterator[npt.NDArray[Any]]:
        positions = scattered(len(self._split), _MAX_IMAGES_MEASURED)
        for start in range(0, len(positions), _IMAGES_AT_A_TIME):
            # The loader reports bad records.
            with suppress(TonearmError):
                yield from some_images(self._split.subset(positions[start:][:_IMAGES_AT_A_TIME]))


def _rounded(value: float, scale: float) -> float:
    """To the third significant digit of `scale`."""
    rounded = round(value, 2 - math.floor(math.log10(scale)))
    return int(rounded) if rounded == int(rounded) and abs(rounded) < 1e15 else rounded


def for_channels(usual: ops.Normalize, channels: int) -> Op:
    if channels == 3:
        return usual
    return ops.Normalize(round(float(np.mean(usual.mean)), 3), round(float(np.mean(usual.std)), 3))
