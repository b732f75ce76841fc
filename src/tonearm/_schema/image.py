"""Where the records keep their images, and in what form."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._errors import Failure, UsageError, counted, option
from tonearm._records.features import Example, key_bytes

DTYPES = tuple(_native.Number.__members__)
ORDERS = ("HWC", "CHW", "HWC-BGR")
BYTE_RANGE = (0, 255)
WHITE = (255, 255, 255)


class Extent(NamedTuple):
    """A height, width or channel count: a feature's value, else `fixed`. Zero is unknown."""

    key: str = ""
    position: int = 0
    fixed: int = 0

    def of(self, example: Example) -> int:
        values = example.get(self.key, [])
        is_stored = isinstance(values, np.ndarray) and self.position < len(values)
        return int(values[self.position]) if is_stored else self.fixed


@dataclass(frozen=True)
class ImageSpec:
    key: str
    # Whether a record is expected to hold raw pixels, rather than an image file.
    raw: bool = False
    # A record may say under these keys that it is raw, and what type its pixels have.
    format_key: str = ""
    dtype_key: str = ""
    extents: tuple[Extent, ...] = (Extent(), Extent(), Extent())
    order: str = "HWC"
    wrapping: str = "none"
    # The features that are stacked to make the image. `key` is then the first of them.
    stack: tuple["ImageSpec", ...] = ()
    # The stored type, and how many bands are stored, with any alpha.
    dtype: str = "uint8"
    bands: int = 3
    # Whether the last of two or four raw bands is transparency.
    has_alpha: bool = False
    # The stored values of black and white, if they are known.
    value_range: tuple[float, float] | None = BYTE_RANGE

    # How many channels a decoded image has, and whether those are its stored bands.
    channels: int = 3
    every_band: bool = False
    # Whether a band that is not alpha may be left out, to give gray or RGB.
    may_drop_bands: bool = False
    # Whether wider numbers are scaled to bytes. Otherwise they become float32.
    as_bytes: bool = False
    # What alpha is composited over. With None it is dropped.
    background: tuple[int, int, int] | None = WHITE
    # Whether photos are turned by their EXIF orientation.
    upright: bool = False

    def __post_init__(self) -> None:
        """The native core relies on these, and a schema may come from any file."""
        texts = (self.key, self.format_key, self.dtype_key, *(one.key for one in self.extents))
        if not all(isinstance(text, str) for text in texts) or len(self.extents) != 3:
            raise UsageError("An image needs keys that are text, and three extents.")
        _checks.one_of("dtype", self.dtype, DTYPES)
        _checks.one_of("order", self.order, ORDERS)
        _checks.one_of("wrapping", self.wrapping, _native.Wrapping.__members__)
        for count in (self.bands, self.channels):
            _checks.whole_number("An image's bands", count, 1, _native.MAX_BANDS)
        for _, position, fixed in self.extents:
            _checks.whole_number("An extent's position", position, 0, 3)
            _checks.whole_number("An extent", fixed, 0, 2**31)
        switches = ("raw", "has_alpha", "every_band", "may_drop_bands", "as_bytes", "upright")
        for name in switches:
            object.__setattr__(self, name, _checks.switch(name, getattr(self, name)))
        if not (self.every_band or self.channels in (1, 3)):
            raise UsageError("An image has 1 or 3 channels, unless it keeps every band.")
        if any(band.stack for band in self.stack):
            raise UsageError("A stack cannot hold another.")
        if self.stack and not self.channels == self.bands == sum(b.bands for b in self.stack):
            raise UsageError("A stack has the bands of all its features.")
        if self.value_range is not None:
            object.__setattr__(self, "value_range", checked_range(self.value_range))
        elif self.as_bytes:
            raise UsageError("An image that is scaled to bytes needs a value_range.")
        if self.background is not None:
            object.__setattr__(self, "background", checked_colour(self.background))

    def to_dict(self) -> dict[str, Any]:
        """Without what has its default, but for the two that may be None."""
        changed = {
            one.name: value
            for one in fields(self)
            if (value := getattr(self, one.name)) != one.default
            or one.name in ("value_range", "background")
        }
        stack = {"stack": [band.to_dict() for band in self.stack]} if self.stack else {}
        return dict(json.loads(json.dumps(changed | stack)))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ImageSpec":
        extents = tuple(Extent(*extent) for extent in stored.get("extents", [()] * 3))
        stack = tuple(map(cls.from_dict, stored.get("stack", ())))
        return _checks.from_exactly(cls, {**stored, "extents": extents, "stack": stack})

    @property
    def keys(self) -> list[str]:
        return [band.key for band in self.stack] or [self.key]

    @cached_property
    def described_by(self) -> set[str]:
        """The other features that say how raw pixels are stored."""
        own = {self.format_key, self.dtype_key, *(extent.key for extent in self.extents)}
        return own.union(*(band.described_by for band in self.stack)) - {""}

    @property
    def image_argument(self) -> str | list[str]:
        return self.keys if self.stack else self.key

    @property
    def gives_floats(self) -> bool:
        return self.dtype != "uint8" and not self.as_bytes

    @property
    def output_range(self) -> tuple[float, float] | None:
        """Black and white in a decoded image. Every recipe starts from these."""
        return BYTE_RANGE if self.as_bytes else self.value_range

    def with_channels(self, channels: int | Literal["stored"]) -> "ImageSpec":
        if channels == "stored" or (self.stack and channels == self.bands):
            return replace(self, channels=self.bands, every_band=True)
        if self.stack:
            raise UsageError(
                f"Stacked features keep every band. Leave out {option('channels', channels)}."
            )
        return replace(self, channels=channels, every_band=False, may_drop_bands=True)

    def stored_as(self, other: "ImageSpec") -> "ImageSpec":
        """These bands, depth and range, for images that are kept where and how `other`'s are.

        Wide numbers keep their values. Between them and bytes, white becomes white. Where the
        result has another `output_range`, the caller must rescale it.
        """
        where = ("key", "raw", "format_key", "dtype_key", "extents", "order", "wrapping", "stack")
        taken = {name: getattr(other, name) for name in (*where, "has_alpha", "upright")}
        if other.dtype != "uint8":
            taken["dtype"] = other.dtype
        if other.dtype != "uint8" and self.dtype == "uint8":
            if other.value_range is None:
                raise UsageError(
                    f"These images are {other.dtype} on no usual scale, and bytes are needed. Give "
                    f"their black and white as {option('value_range')}."
                )
            taken |= {"as_bytes": True, "value_range": other.value_range}
        elif "float" in self.dtype and self.value_range and other.value_range == (0, 65535):
            # That white comes from the type, and not from the values.
            taken["value_range"] = other.value_range
        elif other.dtype == "uint8" and other.raw and not other.dtype_key:
            # `dtype` is all that gives the type of such pixels, so they cannot be widened.
            taken |= {"dtype": "uint8", "as_bytes": False, "value_range": BYTE_RANGE}
        if other.stack and other.bands != self.channels:
            raise UsageError(f"The stack has {other.bands} bands, and {self.channels} are needed.")
        if other.stack:
            taken |= {"bands": other.bands, "every_band": True}
        return replace(self, **taken)

    def stored(self, example: Example) -> bytes | npt.NDArray[Any]:
        """The record's image file, or its H×W×C pixels in their own type, with red first.

        Raises the Failure that loading would, short of decoding. It is not for a stack.
        """
        wanted = {key: example[key] for key in (self.key, *self.described_by) if key in example}
        found = self.native.stored_image(wanted)
        if isinstance(found, bytes):
            return found
        data, number, height, width, bands = found
        values = np.frombuffer(data, number.name)
        if self.order == "CHW":
            return values.reshape(bands, height, width).transpose(1, 2, 0)
        pixels = values.reshape(height, width, bands)
        is_bgr = self.order == "HWC-BGR" and bands >= 3
        return pixels[:, :, [2, 1, 0, *range(3, bands)]] if is_bgr else pixels

    def file_in(self, example: Example) -> bytes | None:
        """The image file that a record holds. None for raw pixels, and for what cannot be read."""
        with suppress(Failure):
            if not self.stack and isinstance(found := self.stored(example), bytes):
                return found
        return None

    def describe(self) -> str:
        if self.stack:
            forms = dict.fromkeys(band.describe() for band in self.stack)
            return f"the first of {counted(len(self.stack), 'stacked feature')}: {'; '.join(forms)}"
        wrapped = {"none": "", "base64": ", in base64", "tensor": ", in a tensor"}[self.wrapping]
        if not self.raw:
            return f"image files{'' if self.dtype == 'uint8' else f' of {self.dtype}'}{wrapped}"
        keys = ", ".join(dict.fromkeys(extent.key for extent in self.extents if extent.key))
        return f"raw {self.dtype}, {self.order}{wrapped}{keys and f', with its shape in {keys}'}"

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @property
    def pixel_options(self) -> _native.PixelOptions:
        black, white = self.value_range or BYTE_RANGE
        narrowing = 0.0
        if self.as_bytes and "int" in self.dtype and white - black >= 255:
            # For 16 bits, this keeps the high byte.
            narrowing = 256 / (white - black + 1)
        elif self.as_bytes:
            narrowing = 255 / (white - black)
            black -= 0.5 / narrowing
        return _native.PixelOptions(
            self.every_band,
            self.gives_floats,
            self.may_drop_bands,
            self.upright,
            self.background,
            black,
            white,
            narrowing,
            "int" in self.dtype,
        )

    @cached_property
    def native(self) -> _native.Layout:
        shared = {"as_bytes": self.as_bytes, "value_range": self.value_range}
        return _native.Layout(
            key_bytes(self.key),
            key_bytes(self.format_key),
            key_bytes(self.dtype_key),
            self.raw,
            _native.Number[self.dtype],
            _native.PixelOrder[self.order.replace("-", "_")],
            self.has_alpha,
            [(key_bytes(key), position, fixed) for key, position, fixed in self.extents],
            _native.Wrapping[self.wrapping],
            self.pixel_options,
            self.bands if self.every_band else 0,
            [replace(band, **shared).native for band in self.stack],  # type: ignore[arg-type]
        )


def checked_range(value: Any) -> tuple[float, float]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise UsageError(f"value_range must be (black, white), not {value!r:.80}.")
    black, white = (_checks.real_number("value_range", end) for end in value)
    if black >= white:
        raise UsageError(f"value_range must have black below white, not {value!r}.")
    return black, white


def checked_colour(value: Any) -> tuple[int, int, int]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 3:
        raise UsageError(f"background must be (red, green, blue) or None, not {value!r:.80}.")
    red, green, blue = (_checks.whole_number("background", level, 0, 255) for level in value)
    return red, green, blue
