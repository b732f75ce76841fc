"""A few records from all over a split, on which conventions are checked when it is opened."""

import base64
import binascii
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm import _native
from tonearm._errors import BadRecord
from tonearm._image_formats import format_of
from tonearm._records.features import Example, Numbers, Values, text_of

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_\r\n-]{60,}={0,2}\s*")
_TENSOR_START = re.compile(rb"\x08.\x12", re.DOTALL)


class Sample:
    def __init__(
        self,
        examples: Iterable[Example],
        unread_keys: Iterable[str] = (),
        shards: Iterable[int] = (),
        extras: Iterable[Example] = (),
    ) -> None:
        """`unread_keys` are features that the records have, and that were left out.

        `shards` has each example's. `extras` are from the shards that are too small for a share.
        """
        self.examples, self.extras = list(examples), list(extras)
        self.shards = list(shards) or [0] * len(self.examples)
        self.keys = sorted({key for example in self.examples for key in example} | {*unread_keys})
        self._by_lower = {key.lower(): key for key in self.keys}

    def without(self, keys: Collection[str]) -> "Sample":
        """As if the records lacked these features."""
        examples = ({k: v for k, v in e.items() if k not in keys} for e in self.examples)
        kept = (key for key in self.keys if key not in keys)
        return Sample(examples, kept, self.shards, self.extras)

    def values(self, key: str) -> list[Values]:
        """From the records that have any."""
        return [example[key] for example in self.examples if len(example.get(key, ()))]

    def strings(self, key: str) -> list[bytes]:
        return [values[0] for values in self.values(key) if isinstance(values, list)]

    def is_single(self, key: str) -> bool:
        found = self.values(key)
        return bool(found) and all(len(values) == 1 for values in found)

    def holds_ints(self, key: str) -> bool:
        found = self.values(key)
        return bool(found) and all(getattr(v, "dtype", None) == np.int64 for v in found)

    def holds_text(self, key: str) -> bool:
        strings = self.strings(key)
        return bool(strings) and all(text_of(s.rstrip(b"\r\n") or s).isprintable() for s in strings)

    def named(self, *names: str) -> str | None:
        """The first of these that is a key, in any letter case."""
        found = (name if name in self.keys else self._by_lower.get(name.lower()) for name in names)
        return next((key for key in found if key is not None), None)

    def paired(self, first: str, second: str) -> list[tuple[int, Any, Any]]:
        """The shard and the two features' first values, for each record that has both."""
        return [
            (shard, example[first][0], example[second][0])
            for shard, example in zip(self.shards, self.examples, strict=True)
            if len(example.get(first, ())) and len(example.get(second, ()))
        ]


def scattered(count: int, limit: int) -> list[int]:
    """Up to `limit` different positions below `count`. Any prefix of them covers it evenly."""
    if count <= limit:
        return list(range(count))
    # Golden-ratio steps never fall in with a period in the data, such as its classes.
    return list(dict.fromkeys(int(step * 0.6180339887498949 % 1 * count) for step in range(limit)))


def words_of(key: str) -> list[str]:
    """In lower case, whatever separates them."""
    return [word.lower() for word in _WORD.findall(key)]


class Value(NamedTuple):
    example: Example
    data: bytes
    # Known for lists of numbers and for tensors.
    dtype: str | None = None
    dimensions: tuple[int, ...] = ()


@dataclass(frozen=True)
class SampledFeature:
    """A feature's values, with any base64 or tensor wrapping taken off."""

    key: str
    wrapping: str
    values: list[Value]
    # How many byte strings a record usually has.
    count: int

    @classmethod
    def of(cls, sample: Sample, key: str) -> "SampledFeature":
        held = [(e, e[key]) for e in sample.examples if len(e.get(key, ()))]
        values = [
            Value(e, v[0]) if isinstance(v, list) else Value(e, v.tobytes(), v.dtype.name)
            for e, v in held
        ]
        values = [value for value in values if value.data]
        counts = sorted(len(strings) if isinstance(strings, list) else 1 for _, strings in held)
        usual_count = counts[len(counts) // 2] if counts else 1
        for wrapping, unwrap in (("tensor", from_tensor), ("base64", _from_base64)):
            inner = [found for value in values if not value.dtype and (found := unwrap(value))]
            if 2 * len(inner) > len(values):
                return cls(key, wrapping, inner, usual_count)
        return cls(key, "none", values, usual_count)

    @cached_property
    def files(self) -> list[bytes]:
        return [value.data for value in self.values if not value.dtype and format_of(value.data)]

    @property
    def is_encoded(self) -> bool:
        """By majority, so that one damaged file does not make the rest count as raw pixels."""
        return 0 < len(self.files) >= len(self.values) / 2

    @property
    def of_usual_length(self) -> list[bytes]:
        length = Counter(len(value.data) for value in self.values).most_common(1)[0][0]
        return [value.data for value in self.values if len(value.data) == length]

    @cached_property
    def is_text(self) -> bool:
        texts = (v.data[:4096].decode(errors="replace") for v in self.values if not v.dtype)
        # A flat gray image may spell one letter over and over.
        return any(not value.dtype for value in self.values) and all(
            "".join(text[:-3].split()).isprintable()
            and "\ufffd" not in text[:-3]
            and (len(set(text)) > 4 or len(text) < 9)
            for text in texts
        )


def from_tensor(value: Value) -> Value | None:
    if not _TENSOR_START.match(value.data):
        return None
    try:
        number, dimensions, content = _native.parse_tensor(value.data)
    except BadRecord:
        return None
    while len(dimensions) > 3 and dimensions[0] == 1:
        dimensions = dimensions[1:]
    dtype = None if number is None else number.name
    return Value(value.example, content, dtype, tuple(dimensions)) if content else None


def _from_base64(value: Value) -> Value | None:
    if not _BASE64.fullmatch(value.data):
        return None
    try:
        data = base64.b64decode(value.data.strip() + b"==", b"-_")
    except binascii.Error:
        return None
    # Dim raw pixels can fall among the letters, but then they use few of them.
    is_varied = len(set(value.data)) > 40 and min(value.data.translate(None, b"\r\n")) < ord("A")
    return Value(value.example, data) if is_varied or format_of(data) else None


_Column: TypeAlias = np.ndarray | list[Any]


@dataclass(frozen=True)
class ColumnForm:
    """What a feature looks like in the sample. It keeps the type the same from batch to batch."""

    dtype: str | None = None
    ragged: bool = False
    width: int = 1

    @classmethod
    def of(cls, sample: Sample, key: str) -> "ColumnForm":
        found = sample.values(key)
        form = cls()
        if found and not isinstance(found[0], list):
            form = cls(found[0].dtype.name, False, len(found[0]))
        fits = all(form.fits(example.get(key, [])) for example in sample.examples)
        return replace(form, ragged=not fits)

    def fits(self, values: Values) -> bool:
        """Whether a record with these values leaves the type of its batch as it is."""
        if self.ragged:
            return True
        if isinstance(values, list):
            return self.dtype is None and len(values) <= 1
        return self.dtype is not None and len(values) == self.width and values.dtype == self.dtype

    def read(self, batch: _native.Batch, column: int, keep: Numbers | None = None) -> _Column:
        """`keep` lists the slots that are wanted, if not all."""
        is_single_int = self == ColumnForm("int64")
        if is_single_int and (ints := batch.single_ints(column)) is not None:
            return ints if keep is None else ints[keep]
        stored = batch.feature_values(column)
        return self._gather(stored if keep is None else [stored[slot] for slot in keep])

    def join(self, parts: list[_Column]) -> _Column:
        if parts and all(isinstance(part, np.ndarray) for part in parts):
            return np.concatenate(parts)
        return self._gather([_as_values(row) for part in parts for row in part])

    def _gather(self, stored: list[Values]) -> _Column:
        if self.dtype is None:
            single = not self.ragged and all(isinstance(c, list) and len(c) <= 1 for c in stored)
            return [values[0] if len(values) else None for values in stored] if single else stored
        rows = [values if len(values) else np.empty(0, self.dtype) for values in stored]
        if self.ragged or any(
            isinstance(row, list) or len(row) != self.width or row.dtype != self.dtype
            for row in rows
        ):
            return rows
        stacked = np.array(rows, self.dtype).reshape(len(rows), self.width)
        return stacked[:, 0] if self.width == 1 else stacked


def _as_values(row: Any) -> Values:
    if row is None or isinstance(row, bytes):
        return [] if row is None else [row]
    return row if isinstance(row, list) else np.atleast_1d(row)
