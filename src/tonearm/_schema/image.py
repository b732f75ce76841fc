"""Where the records keep their images, and in what form."""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tonearm import _native
from tonearm._dataset.losses import Losses, every_band_advice
from tonearm._errors import counted, option
from tonearm._failures import Failure
from tonearm._image_formats import format_of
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
class Guesses:
    """The parts of a raw layout that were only inferred. Each record is tested against them."""

    shape: bool = False
    dtype: bool = False
    # No sampled 16-bit value differed between int16 and uint16.
    sign: bool = False
    order: bool = False
    # What the records that the type was judged from had.
    pixel_bytes: int = 0

    def native(self) -> _native.Guesses:
        def advice(name: str) -> str:
            return (
                f"If the records are all stored alike, pass {option(name)}. Otherwise keep each "
                "kind in shards of its own, and open them separately"
            )

        sign = f"Pass {option('dtype', 'uint16')} or {option('dtype', 'int16')}"
        return _native.Guesses(
            advice("shape") if self.shape else None,
            advice("dtype") if self.dtype else None,
            sign if self.sign else None,
            advice("pixel_order") if self.order else None,
            self.pixel_bytes,
            every_band_advice(),
        )


@dataclass(frozen=True)
class ImageSpec:
    key: str
    raw: bool = False
    format_key: str = ""
    extents: tuple[Extent, ...] = (Extent(), Extent(), Extent())
    dtype: str = "uint8"
    order: str = "HWC"
    wrapping: str = "none"
    guesses: Guesses = Guesses()
    # The records of each shard whose raw pixels have another layout, in order.
    exceptions: tuple[tuple[range, "ImageSpec"], ...] = ()
    # Whether bytes become float32, to match the images of other shards.
    as_floats: bool = False
    # Whether a fourth raw band is known to be transparency.
    has_alpha: bool = False
    # The least and greatest of the sampled values, if they are floats.
    float_range: tuple[float, float] | None = None
    # Whether the stored bands are kept, instead of being made gray or RGB.
    every_band: bool = False
    # Whether image files keep 16 bits, as float32.
    every_bit: bool = False
    # How many bands are kept, or zero. Image files that are not stacked may each have their own.
    band_count: int = 0
    # How many channels a decoded image has.
    channels: int = 3
    # The features that are stacked to make the image. `key` is then the first of them.
    stack: tuple["ImageSpec", ...] = ()

    def to_dict(self) -> dict[str, Any]:
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        del plain["guesses"], plain["exceptions"], plain["float_range"]
        extents = [list(extent) for extent in self.extents]
        return plain | {"extents": extents, "stack": [band.to_dict() for band in self.stack]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ImageSpec":
        extents = tuple(Extent(*extent) for extent in stored["extents"])
        stack = tuple(map(cls.from_dict, stored["stack"]))
        return cls(**{**stored, "extents": extents, "stack": stack})

    @property
    def keys(self) -> list[str]:
        return [band.key for band in self.stack] or [self.key]

    @property
    def image_argument(self) -> str | list[str]:
        return self.keys if self.stack else self.key

    @property
    def gives_floats(self) -> bool:
        return self.as_floats or self.every_bit or self.dtype != "uint8"

    def at(self, record: int) -> "ImageSpec":
        """The layout of that record's shard."""
        return next((own for records, own in self.exceptions if record in records), self)

    def holds_file(self, example: Example) -> bool:
        """Raises the BadRecord or UnsupportedRecord that loading would, short of decoding."""
        if self.stack:
            return False
        keys = {self.key, self.format_key, *(extent.key for extent in self.extents)}
        features = [(key_bytes(key), example[key]) for key in keys & example.keys()]
        return self._layout.holds_file(_native.build_example(features))

    def file_in(self, example: Example) -> bytes | None:
        """The image file that a record holds. None for raw pixels, and for what cannot be read."""
        stored = example.get(self.key, [])
        if self.stack or not isinstance(stored, list) or len(stored) != 1:
            return None
        with suppress(binascii.Error, Failure):
            content = stored[0]
            if self.wrapping == "base64":
                content = base64.b64decode(content + b"==", b"-_")
            elif self.wrapping == "tensor":
                content = _native.parse_tensor(content)[2]
            mark = example.get(self.format_key)
            expects_raw = self.raw or (isinstance(mark, list) and mark in ([b"raw"], [b"RAW"]))
            if (format_of(content) and not expects_raw) or self.holds_file(example):
                return content
        return None

    def arguments(self) -> dict[str, Any]:
        """What was judged from the content, as the arguments that would confirm it."""
        if self.stack:
            first, *others = (band.arguments() for band in self.stack)
            shared = {n: v for n, v in first.items() if all(other.get(n) == v for other in others)}
            return {"image": self.keys, **shared}
        if self.every_bit:
            return {"dtype": "uint16"}
        if not self.raw or self.wrapping == "tensor" or self.exceptions:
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
        if self.stack:
            forms = dict.fromkeys(band.describe() for band in self.stack)
            return f"the first of {counted(len(self.stack), 'stacked feature')}: {'; '.join(forms)}"
        wrapped = {"none": "", "base64": ", in base64", "tensor": ", in a tensor"}[self.wrapping]
        if not self.raw:
            return f"image files{wrapped}"
        keys = ", ".join(dict.fromkeys(extent.key for extent in self.extents if extent.key))
        form = f"raw {self.dtype}, {self.order}{wrapped}"
        if keys:
            form += f", with its shape in {keys}"
        if self.exceptions:
            form += f", except in {counted(len(self.exceptions), 'shard')}"
        return form

    def native(self) -> _native.Layout:
        return self._layout

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def losses(self) -> Losses:
        """What reading has lost so far. Every reader of these records shares it."""
        return Losses(self._layout, self.key, self.has_alpha)

    @cached_property
    def _layout(self) -> _native.Layout:
        return _native.Layout(
            key_bytes(self.key),
            key_bytes(self.format_key),
            self.raw,
            _native.Number[self.dtype],
            _native.PixelOrder[self.order.replace("-", "_")],
            [(key_bytes(key), position, fixed) for key, position, fixed in self.extents],
            _native.Wrapping[self.wrapping],
            self.as_floats,
            self.guesses.native(),
            [(records.start, records.stop, own.native()) for records, own in self.exceptions],
            self.every_band,
            self.every_bit,
            self.band_count,
            [band.native() for band in self.stack],
        )
