"""Features of numbers: how they are read from bytes, and as boxes and points."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._errors import BadRecord, UsageError
from tonearm._records.features import Example, Values, key_bytes
from tonearm._schema.image import DTYPES
from tonearm.targets import Keypoints, Objects, Target

# No fraction of a side is beyond this, and a set's pixel coordinates are never all within it.
_LARGEST_FRACTION = 2


@dataclass(frozen=True)
class NumberForm:
    """How numbers are read where a feature holds them as bytes."""

    is_tensor: bool = False
    dtype: str = "float32"

    @classmethod
    def of(cls, key: str, examples: Sequence[Example], dtype: str | None) -> "NumberForm":
        strings = [held[0] for example in examples if isinstance(held := example[key], list)]
        if strings and all(map(is_tensor, strings)):
            return cls(is_tensor=True)
        if dtype is not None:
            return cls(dtype=_checks.one_of("dtype", dtype, DTYPES))
        if strings:
            raise UsageError(
                f"Feature {key!r} holds bytes. If they are numbers, give the target their type, "
                'such as dtype="float32".'
            )
        return cls()

    def numbers(self, values: Values) -> npt.NDArray[Any]:
        """Raises ValueError for bytes that are not numbers of this form."""
        if not isinstance(values, list):
            return values
        return np.concatenate([np.empty(0), *map(self._unpack, values)])

    def _unpack(self, data: bytes) -> npt.NDArray[Any]:
        if not self.is_tensor:
            return np.frombuffer(data, self.dtype)
        try:
            number, _, content = _native.parse_tensor(data)
        except BadRecord as failure:
            raise ValueError(failure.problem) from None
        if number is None:
            raise ValueError("the tensor holds text")
        return np.frombuffer(content, number.name)

    def rows(self, example: Example, keys: Sequence[str], width: int) -> npt.NDArray[Any]:
        """A sampled record's values in rows. A malformed one has none, and fails when read."""
        try:
            columns = [self.numbers(example.get(key, [])) for key in keys]
            return np.stack(columns, axis=1).astype(float).reshape(-1, width)
        except ValueError:
            return np.empty((0, width))

    def native(self, keys: Sequence[str], normalized: bool) -> _native.NumberSource:
        wrapping = _native.Wrapping.tensor if self.is_tensor else _native.Wrapping.none
        listed = [key_bytes(key) for key in keys]
        return _native.NumberSource(listed, wrapping, _native.Number[self.dtype], normalized)


def is_tensor(data: bytes) -> bool:
    with suppress(BadRecord):
        # A TensorProto begins with its type, and then its shape.
        return data[:1] == b"\x08" and data[2:3] == b"\x12" and bool(_native.parse_tensor(data))
    return False


def are_fractions(coordinates: Sequence[npt.NDArray[Any]]) -> bool:
    """By most records, so that one in other units fails alone. With none, as is usual, they are."""
    known = [np.abs(rows[np.isfinite(rows)]) for rows in coordinates]
    largest = [rows.max() for rows in known if rows.any()]
    return not largest or bool(np.median(largest) <= _LARGEST_FRACTION)


def corners(boxes: npt.NDArray[Any], format: str) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The top left and the bottom right of each box, x first."""
    first, second = boxes[:, :2], boxes[:, 2:]
    return {
        "xyxy": (first, second),
        "yxyx": (first[:, ::-1], second[:, ::-1]),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
    }[format]


def mirrored_pairs(names: Sequence[bytes]) -> list[tuple[int, int]]:
    """The places of the keypoints that are named as each other's left and right."""
    places = {name.lower(): place for place, name in enumerate(names) if name}
    if len(places) < sum(map(bool, names)):
        return []
    pairs = []
    for name, place in places.items():
        mirrored = [other for other in _right_hand_names(name) if other in places]
        if mirrored:
            pairs.append((min(place, other := places[mirrored[0]]), max(place, other)))
    return pairs


def _right_hand_names(name: bytes) -> list[bytes]:
    """For names such as left_eye, leye and eye_l."""
    names = [name.replace(b"left", b"right")] if b"left" in name else []
    if name.startswith(b"l"):
        names.append(b"r" + name[1:])
    if name.endswith(b"l"):
        names.append(name[:-1] + b"r")
    return names


def keys_of(key: str | tuple[str, ...]) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def keys_in(target: Target) -> Iterator[str]:
    """Every feature that the target reads."""
    named: list[Any] = [getattr(target, "key", None), getattr(target, "visibility", None)]
    if isinstance(target, Objects):
        named += [target.boxes, target.labels, target.masks, *(target.features or {}).values()]
        if isinstance(target.keypoints, Keypoints):
            yield from keys_in(target.keypoints)
    for keys in named:
        if isinstance(keys, str | tuple):
            yield from keys_of(keys)
