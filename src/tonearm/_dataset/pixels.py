"""Where the records keep their pictures, and in what form."""

import base64
import binascii
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tonearm import _checks, _native
from tonearm._errors import UsageError
from tonearm._failures import BadRecord
from tonearm._limits import limits
from tonearm._options import option
from tonearm._records.features import Example, key_bytes

DTYPES = tuple(_native.Number.__members__)
ORDERS = ("HWC", "CHW", "HWC-BGR")


class Extent(NamedTuple):
    """A height, width or channel count: a feature's value, else `fixed`. Zero is unknown."""

    key: str = ""
    position: int = 0
    fixed: int = 0

    def of(self, example: Example) -> int:
        values = example.get(self.key, [])
        stored = isinstance(values, np.ndarray) and self.position < len(values)
        return int(values[self.position]) if stored else self.fixed


@dataclass(frozen=True)
class Pixels:
    key: str
    raw: bool = False
    format_key: str = ""
    extents: tuple[Extent, ...] = (Extent(), Extent(), Extent())
    dtype: str = "uint8"
    order: str = "HWC"
    wrapping: str = "none"

    def file_in(self, example: Example) -> bytes | None:
        """The image file that a record holds. None for raw pixels, and for what cannot be read."""
        stored, mark = example.get(self.key, []), example.get(self.format_key, [])
        marked_raw = isinstance(mark, list) and mark in ([b"raw"], [b"RAW"])
        if self.raw or marked_raw or not isinstance(stored, list) or len(stored) != 1:
            return None
        with suppress(binascii.Error, BadRecord):
            if self.wrapping == "base64":
                return base64.b64decode(stored[0] + b"==", b"-_")
            return _native.parse_tensor(stored[0])[2] if self.wrapping == "tensor" else stored[0]
        return None

    def arguments(self) -> dict[str, Any]:
        """What was judged from the content, as the arguments that would confirm it."""
        if not self.raw or self.wrapping == "tensor":
            return {}
        shape = tuple(extent.fixed for extent in self.extents)
        chosen = {
            "shape": shape if all(shape) else None,
            "dtype": self.dtype,
            "pixel_order": self.order,
        }
        usual = (None,) if all(shape) else (None, "uint8", "HWC")
        return {name: value for name, value in chosen.items() if value not in usual}

    def describe(self) -> str:
        wrapped = {"none": "", "base64": ", in base64", "tensor": ", in a tensor"}[self.wrapping]
        if not self.raw:
            return f"image files{wrapped}"
        keys = ", ".join(dict.fromkeys(extent.key for extent in self.extents if extent.key))
        return f"raw {self.dtype}, {self.order}{wrapped}" + f", with its shape in {keys}" * bool(
            keys
        )

    def native(self) -> _native.Layout:
        return _native.Layout(
            key_bytes(self.key),
            key_bytes(self.format_key),
            self.raw,
            _native.Number[self.dtype],
            _native.PixelOrder[self.order.replace("-", "_")],
            [(key_bytes(key), position, fixed) for key, position, fixed in self.extents],
            _native.Wrapping[self.wrapping],
        )


@dataclass(frozen=True)
class PixelHints:
    """What the user said about the pictures."""

    key: str | None
    shape: tuple[int, int, int] | None
    dtype: str | None
    order: str | None

    @classmethod
    def checked(cls, key: str | None, shape: Any, dtype: Any, order: Any) -> "PixelHints":
        return cls(
            key,
            None if shape is None else _checked_shape(shape),
            None if dtype is None else _checks.one_of("dtype", _dtype_name(dtype), DTYPES),
            None if order is None else _checks.one_of("pixel_order", str(order).upper(), ORDERS),
        )


def _checked_shape(shape: Any) -> tuple[int, int, int]:
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise UsageError(f"shape must be (height, width, channels), not {shape!r}.")
    most = limits().image_pixels
    height, width, channels = (_checks.whole_number("shape", n, 1, most) for n in [*shape, 1][:3])
    if channels not in (1, 3, 4):
        raise UsageError(
            f"shape is (height, width, channels) with 1, 3 or 4 channels, not {tuple(shape)}. "
            "For pixels stored channel by channel, keep that order and add "
            f"{option('pixel_order', 'CHW')}."
        )
    return height, width, channels


def _dtype_name(dtype: Any) -> str:
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        return str(dtype)
    return str(parsed)
