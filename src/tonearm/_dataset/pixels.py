"""Where the records keep their pictures, and in what form."""

import base64
import binascii
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tonearm import _native
from tonearm._failures import BadRecord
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
        form = f"raw {self.dtype}, {self.order}{wrapped}"
        return f"{form}, with its shape in {keys}" if keys else form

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
