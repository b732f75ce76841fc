"""A feature's sampled values, with any base64 or tensor wrapping taken off."""

import base64
import binascii
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tonearm import _native
from tonearm._failures import BadRecord
from tonearm._image_formats import format_of
from tonearm._records.features import Example

_BASE64 = re.compile(rb"[A-Za-z0-9+/_\r\n-]{60,}={0,2}\s*")
_TENSOR_START = re.compile(rb"\x08.\x12", re.DOTALL)


class Value(NamedTuple):
    example: Example
    data: bytes
    # Known for lists of numbers and for tensors.
    dtype: str | None = None
    dimensions: tuple[int, ...] = ()


@dataclass(frozen=True)
class SampledFeature:
    key: str
    wrapping: str
    values: list[Value]
    # How many byte strings a record usually has.
    count: int

    @classmethod
    def of(cls, examples: list[Example], key: str) -> "SampledFeature":
        holders = [example for example in examples if len(example.get(key, ()))]
        values = [
            Value(example, held[0])
            if isinstance(held, list)
            else Value(example, held.tobytes(), held.dtype.name)
            for example, held in ((example, example[key]) for example in holders)
        ]
        values = [value for value in values if value.data]
        held = (example[key] for example in holders)
        counts = sorted(len(strings) if isinstance(strings, list) else 1 for strings in held)
        usual_count = counts[len(counts) // 2] if counts else 1
        for wrapping, unwrap in (("tensor", from_tensor), ("base64", _from_base64)):
            inner = [
                unwrapped for value in values if not value.dtype and (unwrapped := unwrap(value))
            ]
            if 2 * len(inner) > len(values):
                return cls(key, wrapping, inner, usual_count)
        return cls(key, "none", values, usual_count)

    @property
    def is_encoded(self) -> bool:
        """By majority, so that one damaged file does not make the rest count as raw pixels."""
        files = sum(format_of(value.data) is not None for value in self.values if not value.dtype)
        return 0 < files >= len(self.values) / 2

    @property
    def of_usual_length(self) -> list[bytes]:
        length = Counter(len(value.data) for value in self.values).most_common(1)[0][0]
        return [value.data for value in self.values if len(value.data) == length]

    @property
    def is_text(self) -> bool:
        texts = [
            value.data[:4096].decode(errors="replace") for value in self.values if not value.dtype
        ]
        # A flat gray image may spell one letter over and over.
        return bool(texts) and all(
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
