"""What a caller says about how records are to be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tonearm import _checks
from tonearm._dataset.bad_records import OnError
from tonearm._dataset.labels import MOST_CLASSES
from tonearm._dataset.pixels import DTYPES, ORDERS
from tonearm._errors import UsageError
from tonearm._limits import limits
from tonearm._options import option
from tonearm.targets import Target

_OWN_FIELDS = ("image", "label", "index", "display", "size", "transform")


@dataclass(frozen=True)
class ReadOptions:
    """Dataset's arguments, checked. What is None is inferred from the records."""

    image: str | None = None
    label: str | Literal[False] | None = None
    shape: tuple[int, int, int] | None = None
    dtype: str | None = None
    pixel_order: str | None = None
    channels: int = 3
    label_offset: int = 0
    classes: list[str] | None = None
    num_classes: int | None = None
    on_error: OnError = OnError.RAISE
    targets: Mapping[str, Target] | None = None

    @classmethod
    def checked(cls, **arguments: Any) -> "ReadOptions":
        """From values as users give them. One that is None keeps its default."""
        return cls().updated(**arguments)

    def updated(self, **arguments: Any) -> "ReadOptions":
        """With those of `arguments` that are not None, checked."""
        changes = {
            name: _CHECKS[name](value) if name in _CHECKS else value
            for name, value in arguments.items()
            if value is not None
        }
        return replace(self, **changes)

    def stated(self) -> dict[str, Any]:
        """What was said about where the picture and the label are, and in what form."""
        names = ("image", "label", "shape", "dtype", "pixel_order")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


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


def _checked_channels(channels: Any) -> int:
    if channels not in (1, 3):
        raise UsageError(f"channels must be 3 for RGB or 1 for gray, not {channels!r}.")
    return int(channels)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "shape": _checked_shape,
    "dtype": lambda value: _checks.one_of("dtype", _dtype_name(value), DTYPES),
    "pixel_order": lambda value: _checks.one_of("pixel_order", str(value).upper(), ORDERS),
    "channels": _checked_channels,
    "label_offset": lambda value: _checks.whole_number("label_offset", value, -(2**31), 2**31),
    "classes": _checks.class_names,
    "targets": _checked_targets,
    "num_classes": lambda value: _checks.whole_number("num_classes", value, 1, MOST_CLASSES),
}
