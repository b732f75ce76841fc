"""Checks on arguments, which name the argument when they fail, and the limits on input."""

import inspect
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import UsageError, suggestion

T = TypeVar("T")


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UsageError(f"{name} must be a whole number, not {value!r}.")
    whole = int(value)
    if whole < least or (most is not None and whole > most):
        bounds = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise UsageError(f"{name} must be {bounds}, not {whole:,}.")
    return whole


def real_number(name: str, value: Any, least: float = -1e30, most: float = 1e30) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise UsageError(f"{name} must be a number, not {value!r}.")
    number: Any = value
    if not least <= number <= most:
        raise UsageError(f"{name} must be from {least:g} to {most:g}, not {value!r}.")
    return int(value) if isinstance(value, numbers.Integral) else float(number)


def byte_count(name: str, value: object) -> int:
    """A number, or text such as "20 GB"."""
    if not isinstance(value, str):
        return whole_number(
            name, int(value) if isinstance(value, float) and value.is_integer() else value, 0
        )
    parts = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", value.lower())
    if parts is None:
        raise UsageError(
            f'{name} must be a number, or a number of bytes such as "20 GB", not {value!r}.'
        )
    power = " kmgt".index(parts[2] or " ")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** power)


def from_stored(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A dataclass from JSON. Later releases may add keys within a version."""
    known = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in stored.items() if name in known})


def from_exactly(kind: type[T], stored: Mapping[str, Any]) -> T:
    """The same, for a file that people edit, where an unknown key is a mistake."""
    known = inspect.signature(kind).parameters
    for name in stored.keys() - known.keys():
        raise UsageError(f"There is no setting {name!r:.60}. {suggestion(str(name), known)}")
    return kind(**stored)


def seed(value: object) -> int:
    return whole_number("seed", value, -(2**63), 2**64 - 1) % 2**64


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
    return value


def dtype_name(dtype: Any) -> str:
    """What is no type is left for the caller to refuse."""
    try:
        return str(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError):
        return str(dtype)


def shape(value: Any) -> tuple[int | str, ...]:
    """Each side is a length, or the key of a feature. With two, there is one channel."""
    sides = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(sides, list | tuple) or len(sides) not in (2, 3):
        raise UsageError(f"shape must be (height, width, channels), not {value!r:.80}.")
    return tuple(
        side if isinstance(side, str) else whole_number("shape", side, 1, 2**31)
        for side in [*sides, 1][:3]
    )


def positions(name: str, values: Any, count: int) -> npt.NDArray[np.int64]:
    """A private copy of `values`, each of which is a position among `count` records."""
    array = np.asarray(values if hasattr(values, "__array__") else _listed(name, values))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UsageError(
            f"{name} must be a flat sequence of whole numbers, "
            f"not {array.dtype} of shape {array.shape}."
        )
    outside = array[(array < 0) | (array >= count)] if array.size else array
    if outside.size:
        raise UsageError(f"{name} holds {outside[0]}, but the dataset has {count:,} records.")
    return array.astype(np.int64)


def _listed(name: str, values: Any) -> list[Any]:
    if not hasattr(values, "__iter__"):
        raise UsageError(f"{name} must be a sequence of whole numbers, not {values!r}.")
    return list(values)


class Unnamed(str):
    """In a list of class names, the number that stands for a class with no name of its own."""

    __slots__ = ()


def class_names(classes: Iterable[str] | None) -> list[str] | None:
    if classes is None:
        return None
    listed = isinstance(classes, Iterable) and not isinstance(classes, str | Mapping | set)
    names = list(classes) if listed else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"classes must be a list of names in label order, not {classes!r:.80}.")
    return [name if isinstance(name, Unnamed) else str(name) for name in names]


# The limits on input, and the switches for fast paths. Environment variables set both.

FAST_JPEG = "TONEARM_FAST_JPEG"
SEEK_POINTS = "TONEARM_SEEK_POINTS"


def is_on(variable: str) -> bool:
    return one_of(variable, os.environ.get(variable) or "1", ("0", "1")) == "1"


class Limits(NamedTuple):
    record_bytes: int = 1 << 30
    image_pixels: int = 1 << 28
    # Encoders write about ten, and each one costs a pass over the whole image.
    jpeg_scans: int = 256
    # Times a compressed shard's size. Only blank data comes near deflate's 1,032.
    inflation: int = 500
    recipe_ops: int = 100
    batch_bytes: int = 8 << 30
    # In one record. The most crowded image of LVIS has fewer than 1,000 objects.
    objects: int = 10_000
    masks: int = 2_000
    # In a TensorFlow checkpoint. VGG's largest tensor has 411 MB, and the networks have hundreds.
    tensor_bytes: int = 4 << 30
    checkpoint_entries: int = 100_000

    def over(self, name: str, unit: str) -> str:
        return f"over the limit of {getattr(self, name):,} {unit} ({_variable(name)})"


# Protocol Buffers cannot hold a longer message, and the core counts a row's values in an int.
_HIGHEST = {"record_bytes": (1 << 31) - 1, "image_pixels": 1 << 29}


def limits() -> Limits:
    """As the environment has them now. The native core follows them, and the JPEG switch."""
    given = {}
    for name in Limits._fields:
        if text := os.environ.get(variable := _variable(name)):
            value = whole_number(variable, byte_count(variable, text), 1)
            given[name] = min(value, _HIGHEST.get(name, 1 << 62))
    now = Limits(**given)
    _native.set_limits(now.record_bytes, now.image_pixels, now.jpeg_scans, now.batch_bytes)
    _native.allow_baseline_decoder(is_on(FAST_JPEG))
    return now


def _variable(name: str) -> str:
    return f"TONEARM_MAX_{name.upper()}"
