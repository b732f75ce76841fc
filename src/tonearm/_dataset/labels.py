"""How a label's stored values become a number."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tonearm import _native
from tonearm._dataset.stored import Value, from_tensor
from tonearm._failures import BadRecord, FailureKind
from tonearm._records.features import Numbers, Values, key_bytes

MISSING = -1
MOST_CLASSES = 10_000_000
# A larger number in bytes is more likely some other type, misread.
MOST_PACKED = 1 << 20


_DIGITS = re.compile(rb"\s*-?\d{1,18}(\.0{1,2})?\s*")


@dataclass(frozen=True)
class LabelFeature:
    key: str
    form: Literal["number", "name"]
    offset: int
    # False where another feature is the usual label, which is then the one that names refer to.
    is_main: bool = True
    one_hot: bool = False
    # For numbers that are stored as bytes: their NumPy type, or "tensor".
    packing: str | None = None

    def describe(self) -> str:
        form = "text" if self.form == "name" else "one-hot rows" if self.one_hot else "numbers"
        return f"{form}, stored as {self.packing} bytes" if self.packing else form

    def unpack(self, data: bytes) -> np.ndarray:
        if self.packing != "tensor":
            return np.frombuffer(data, self.packing)
        tensor = from_tensor(Value({}, data))
        if tensor is None or tensor.dtype is None:
            raise ValueError("is not a tensor of numbers")
        return np.frombuffer(tensor.data, tensor.dtype)

    def read(
        self, batch: _native.Batch, column: int, numbering: Mapping[str, int]
    ) -> tuple[Numbers, dict[int, BadRecord]]:
        """A label for each slot, and the problem with each slot that has no usable one."""
        if (
            self.form == "number"
            and not self.one_hot
            and (stored := batch.single_ints(column)) is not None
        ):
            if self.offset:
                stored -= np.where(self._means_missing(stored), 0, self.offset)
            return stored, {}
        stored_values = batch.feature_values(column)
        labels, problems = np.full(len(stored_values), MISSING, np.int64), {}
        for slot, values in enumerate(stored_values):
            try:
                labels[slot] = self.number(values, numbering)
            except ValueError as error:
                problem = f"its label under {self.key!r} {error}"
                problems[slot] = BadRecord(FailureKind.LABEL, problem)
        return labels, problems

    def number(self, values: Values, numbering: Mapping[str, int]) -> int:
        if len(values) == 0:
            return MISSING
        if self.packing and isinstance(values, list) and len(values) == 1:
            values = self.unpack(values[0])
        if self.one_hot:
            if not is_one_hot(row := np.asarray(values)):
                raise ValueError("is not a one-hot row")
            return int(row.argmax()) - self.offset if row.any() else MISSING
        if len(values) != 1:
            raise ValueError(f"has {len(values)} values")
        value = values[0]
        if self.form == "name":
            name = class_name(value) if isinstance(value, bytes) else str(value)
            if name and name not in numbering:
                raise ValueError(f"is {name!r}, which is not one of the classes")
            return numbering.get(name, MISSING)
        if not is_whole(value):
            raise ValueError(f"is {value!s:.40}, which is not a whole number")
        stored = int(value.partition(b".")[0] if isinstance(value, bytes) else value)
        if self.packing and abs(stored) >= MOST_PACKED:
            raise ValueError(f"is not a class number in {self.packing}, as the others are")
        return MISSING if self._means_missing(stored) else stored - self.offset

    def _means_missing(self, stored: Numbers | int) -> np.ndarray | bool:
        # Only a negative offset makes a class of -1, as for labels of -1 and +1.
        return (stored == MISSING) & (self.offset >= 0)


def is_one_hot(row: np.ndarray) -> bool:
    return row.dtype.kind != "S" and bool(((row == 0) | (row == 1)).all() and row.sum() <= 1)


def class_name(stored: bytes) -> str:
    return stored.decode(errors="surrogateescape")


def is_whole(value: bytes | np.number) -> bool:
    if isinstance(value, bytes):
        return _DIGITS.fullmatch(value) is not None
    return isinstance(value, np.integer) or (
        float(value).is_integer() and abs(float(value)) < 2**62
    )


def numbering_of_digits(texts: set[str], offset: int) -> dict[str, int] | None:
    """None unless every text is a whole number."""
    if not all(is_whole(key_bytes(text)) for text in texts):
        return None
    numbers = LabelFeature("", "number", offset)
    return {text: numbers.number([key_bytes(text)], {}) for text in texts}
