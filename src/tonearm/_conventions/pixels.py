"""The bands, type and range that a set's images are read with by default."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._image_formats import ImageForm
from tonearm._schema.image import BYTE_RANGE, DTYPES, ImageSpec

# Resampling overshoots black and white by a little.
_OVERSHOOT = 0.05
# Floats that reach above 1 but stay below this are not on the scale of bytes either.
_DARKEST_WHITE = 4


@dataclass
class PixelTally:
    """What some images show of a set's bands, type and range."""

    # By type, by bands, and by whether some bands are neither gray, RGB nor alpha.
    forms: Counter[tuple[str, int, bool]] = field(default_factory=Counter)
    low: float = math.inf
    high: float = -math.inf

    def add_file(self, form: ImageForm, pixels: npt.NDArray[Any] | None = None) -> None:
        self.forms[form.dtype, form.bands, form.has_other_bands and form.bands not in (1, 3)] += 1
        if form.dtype == "uint16":
            self.low, self.high = min(self.low, 0), max(self.high, 65535)
        elif pixels is not None:
            self._add_values(pixels)

    def add_array(self, pixels: npt.NDArray[Any]) -> None:
        bands = pixels.shape[2]
        # A fourth band that never changes is padding, or alpha that hides nothing.
        is_padded = bands == 4 and bool((pixels[:, :, 3] == pixels[0, 0, 3]).all())
        self.forms[pixels.dtype.name, bands, bands not in (1, 3) and not is_padded] += 1
        self._add_values(pixels)

    def _add_values(self, pixels: npt.NDArray[Any]) -> None:
        if pixels.dtype != np.uint8:
            finite = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels
            if finite.size:
                self.low = min(self.low, float(finite.min()))
                self.high = max(self.high, float(finite.max()))

    def add(self, other: "PixelTally") -> None:
        self.forms.update(other.forms)
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)

    def applied(self, spec: ImageSpec) -> ImageSpec:
        if not self.forms:
            return spec
        types: Counter[str] = Counter()
        bands: Counter[int] = Counter()
        for (dtype, count, _), images in self.forms.items():
            types[dtype] += images
            bands[count] += images
        wide = types.keys() - {"uint8"}
        is_8_bit = not wide or (wide == {"uint16"} and 2 * types["uint8"] > types.total())
        dtype = "uint8" if is_8_bit else np.result_type(*wide).name
        dtype = dtype if dtype in DTYPES else "float64"
        usual = bands.most_common(1)[0][0]
        keeps_bands = any(count == usual and other for _, count, other in self.forms)
        return replace(
            spec,
            dtype=dtype,
            bands=usual,
            value_range=self._range(dtype),
            channels=usual if keeps_bands else 3,
            every_band=keeps_bands,
        )

    def _range(self, dtype: str) -> tuple[float, float] | None:
        """White is the smallest usual one that holds the values."""
        if dtype == "uint8" or self.low > self.high:
            return BYTE_RANGE
        slack = _OVERSHOOT if "float" in dtype else 0
        for white in (1, 255, 65535) if dtype == "uint16" else (1, 255):
            if -slack * white <= self.low and self.high <= (1 + slack) * white:
                is_too_dark = slack and white == 255 and self.high < _DARKEST_WHITE
                return None if is_too_dark else (0, white)
        return None
