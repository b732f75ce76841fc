"""What a caller says about how records are to be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tonearm import _checks, _native
from tonearm._errors import UsageError, option
from tonearm._failures import OnError
from tonearm._limits import limits
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._schema.image import DTYPES, ORDERS
from tonearm.targets import Target

_OWN_FIELDS = ("image", "label", "index", "display", "size", "transform")


@dataclass(frozen=True)
class ReadOptions:
    """Dataset's arguments, checked. What is None is inferred from the records."""

    image: str | tuple[str, ...] | None = None
    label: str | Literal[False] | None = None
    shape: tuple[int, int, int] | None = None
    dtype: str | None = None
    pixel_order: str | None = None
    # With `every_band`, opening a split puts the number of stored bands here.
    channels: int = 3
    every_band: bool = False
    label_offset: int = 0
    classes: list[str] | None = None
    num_classes: int | None = None
    on_error: OnError = OnError.RAISE
    targets: Mapping[str, Target] | None = None

    @classmethod
    def checked(cls, **arguments: Any) -> "ReadOptions":
        """From values as users give them. One that is None keeps its default."""
        if (channels := arguments.get("channels")) not in (None, 1, 3, "stored"):
            raise UsageError(
                'channels must be 3 for RGB, 1 for gray or "stored" for every band, '
                f"not {channels!r}."
            )
        return cls().updated(**arguments)

    def updated(self, **arguments: Any) -> "ReadOptions":
        """With those of `arguments` that are not None, checked."""
        changes = {
            name: _CHECKS[name](value) if name in _CHECKS else value
            for name, value in arguments.items()
            if value is not None
        }
        if "channels" in changes:
            changes["every_band"] = changes["channels"] == "stored"
            if changes["every_band"]:
                del changes["channels"]
        return replace(self, **changes)

    @property
    def image_keys(self) -> tuple[str, ...]:
        if self.image is None:
            return ()
        return self.image if isinstance(self.image, tuple) else (self.image,)

    @property
    def channels_argument(self) -> int | Literal["stored"]:
        return "stored" if self.every_band else self.channels

    def stated(self) -> dict[str, Any]:
        """What was said about where the image and the label are, and in what form."""
        names = ("image", "label", "shape", "dtype", "pixel_order")
        stated = {name: value for name in names if (value := getattr(self, name)) is not None}
        if isinstance(self.image, tuple):
            return stated | {"image": list(self.image)}
        return stated | {"channels": "stored"} if self.every_band else stated


def checked_on_error(value: object) -> OnError:
    return OnError(_checks.one_of("on_error", value, ("raise", "skip")))


def _checked_targets(given: object) -> dict[str, Target]:
    if not isinstance(given, Mapping) or not all(isinstance(t, Target) for t in given.values()):
        raise UsageError(
            f'targets must be a dict such as {{"mask": targets.Mask("key")}}, not {given!r:.80}.'
        )
    for name in given:
        if not isinstance(name, str) or name in _OWN_FIELDS or not name or set(name) & set("/:"):
            raise UsageError(f"A target cannot be called {name!r}. Choose another name.")
    return dict(given)


def _checked_shape(shape: Any) -> tuple[int, int, int]:
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise UsageError(f"shape must be (height, width, channels), not {shape!r}.")
    most = limits().image_pixels
    height, width, channels = (_checks.whole_number("shape", n, 1, most) for n in [*shape, 1][:3])
    return height, width, channels


def _checked_image(image: Any) -> Any:
    """Opening the split checks each key."""
    if not isinstance(image, list | tuple):
        return image
    if not 1 <= len(image) <= _native.MAX_BANDS:
        raise UsageError(
            f"{option('image')} takes from 1 to {_native.MAX_BANDS} keys, not {len(image):,}."
        )
    return tuple(image)


def _dtype_name(dtype: Any) -> str:
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        return str(dtype)
    return str(parsed)


def _checked_channels(channels: Any) -> int | str:
    """Any other count is that of a model or of another split, and only stored bands can give it."""
    return int(channels) if channels in (1, 3) else "stored"


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "image": _checked_image,
    "shape": _checked_shape,
    "dtype": lambda value: _checks.one_of("dtype", _dtype_name(value), DTYPES),
    "pixel_order": lambda value: _checks.one_of("pixel_order", str(value).upper(), ORDERS),
    "channels": _checked_channels,
    "label_offset": lambda value: _checks.whole_number("label_offset", value, -(2**31), 2**31),
    "classes": _checks.class_names,
    "targets": _checked_targets,
    "num_classes": lambda value: _checks.whole_number("num_classes", value, 1, MAX_CLASSES),
}
