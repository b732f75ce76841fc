"""How a label's stored values become a number."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tonearm import _checks, _native
from tonearm._errors import BadRecord, FailureKind, UsageError, option
from tonearm._records.features import Numbers, Values, text_of
from tonearm._schema.class_map import MISSING, is_gap
from tonearm._schema.image import DTYPES
from tonearm._schema.sample import Value, from_tensor

# A larger number in bytes is more likely some other type, misread.
MAX_PACKED = 1 << 20


_DIGITS = re.compile(rb"\s*-?\d{1,18}(\.0{1,2})?\s*")


# The number of the class that has a name, if there is one.
Naming: TypeAlias = Callable[[str], int | None]


class NegativeLabel(ValueError):
    """The offset is larger than a stored label."""


@dataclass(frozen=True)
class LabelSpec:
    key: str
    form: Literal["number", "name"] = "number"
    offset: int = 0
    # False where another feature is the usual label, which is then the one that names refer to.
    is_main: bool = True
    # The length of each row, where labels are one-hot rows.
    one_hot_width: int | None = None
    # For numbers that are stored as bytes: their NumPy type, or "tensor".
    packing: str | None = None
    # The feature that holds the name of each number.
    text_key: str | None = None

    def __post_init__(self) -> None:
        """A schema may come from any file."""
        if not isinstance(self.key, str) or not isinstance(self.text_key, str | None):
            raise UsageError("A label's keys must be text.")
        _checks.one_of("A label's form", self.form, ("number", "name"))
        _checks.whole_number("A label's offset", self.offset, -(2**31), 2**31)
        _checks.switch("A label's is_main", self.is_main)
        if self.one_hot_width is not None:
            _checks.whole_number("A label's one_hot_width", self.one_hot_width, 1)
        if self.packing is not None:
            _checks.one_of("A label's packing", self.packing, (*DTYPES, "tensor"))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "LabelSpec":
        return _checks.from_exactly(cls, stored)

    @property
    def one_hot(self) -> bool:
        return self.one_hot_width is not None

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
        self, batch: _native.Batch, column: int, number_of: Naming, slots: Numbers | None = None
    ) -> tuple[Numbers, dict[int, BadRecord]]:
        """A label for each of `slots` or else for all, and the problem with each that has none."""
        is_plain = self.form == "number" and self.one_hot_width is None
        if is_plain and (stored := batch.single_ints(column)) is not None:
            stored = stored if slots is None else stored[slots]
            if not self.offset:
                return stored, {}
            if not self._turns_negative(stored).any():
                return stored - np.where(self._means_missing(stored), 0, self.offset), {}
        stored_values = batch.feature_values(column)
        if slots is not None:
            stored_values = [stored_values[slot] for slot in slots.tolist()]
        labels, problems = np.full(len(stored_values), MISSING, np.int64), {}
        for slot, values in enumerate(stored_values):
            try:
                labels[slot] = self.number(values, number_of)
            except ValueError as error:
                problem = f"its label under {self.key!r} {error}"
                problems[slot] = BadRecord(FailureKind.LABEL, problem)
        return labels, problems

    def number(self, values: Values, number_of: Naming) -> int:
        if len(values) == 0:
            return MISSING
        if self.packing and isinstance(values, list) and len(values) == 1:
            values = self.unpack(values[0])
        if self.one_hot:
            if len(values) != self.one_hot_width or not is_one_hot(row := np.asarray(values)):
                raise ValueError(f"is not a one-hot row of {self.one_hot_width}, as the others are")
            return self.less_offset(int(row.argmax())) if row.any() else MISSING
        if len(values) != 1:
            raise ValueError(f"has {len(values)} values")
        value = values[0]
        if self.form == "name":
            name = text_of(value) if isinstance(value, bytes) else str(value)
            if (number := number_of(name) if name.strip() else MISSING) is None:
                raise ValueError(f"is {name!r:.60}, which is not one of the classes")
            return number
        if not is_whole(value):
            if isinstance(value, bytes) and is_placeholder(value):
                return MISSING
            raise ValueError(f"is {value!s:.40}, which is not a whole number")
        stored = int(value.partition(b".")[0] if isinstance(value, bytes) else value)
        if self.packing and abs(stored) >= MAX_PACKED:
            raise ValueError(f"is not a class number in {self.packing}, as the others are")
        return self.less_offset(stored)

    def usable_numbers(self, values: Values) -> list[int]:
        """A record's label, or nothing if it has none, or has one that is no number."""
        with suppress(ValueError):
            if (label := self.number(values, lambda _: None)) >= 0:
                return [label]
        return []

    def less_offset(self, stored: int) -> int:
        if self._means_missing(stored):
            return MISSING
        if self.offset > 0 and stored < self.offset:
            raise NegativeLabel(
                f"is {stored}, which {option('label_offset', self.offset)} makes negative"
            )
        return stored - self.offset

    def _turns_negative(self, stored: Numbers) -> np.ndarray:
        return np.asarray((stored < self.offset) & (stored != MISSING) & (self.offset > 0))

    def _means_missing(self, stored: Numbers | int) -> np.ndarray | bool:
        # Only a negative offset makes a class of -1, as for labels of -1 and +1.
        return (stored == MISSING) & (self.offset >= 0)


def is_one_hot(row: np.ndarray) -> bool:
    return row.dtype.kind != "S" and bool(((row == 0) | (row == 1)).all() and row.sum() <= 1)


def are_one_hot(rows: Sequence[np.ndarray]) -> bool:
    is_even = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    marked = sum(bool(row.any()) for row in rows)
    return is_even and all(map(is_one_hot, rows)) and 2 * marked > len(rows)


def is_whole(value: bytes | np.number) -> bool:
    if isinstance(value, bytes):
        return _DIGITS.fullmatch(value) is not None
    return isinstance(value, np.integer) or (
        float(value).is_integer() and abs(float(value)) < 2**62
    )


def is_name(value: object) -> bool:
    """Whether a stored label is text that is neither a number nor a gap."""
    return isinstance(value, bytes) and not is_whole(value) and not is_placeholder(value)


def is_placeholder(text: bytes) -> bool:
    """Whether this is what a table holds where a number is missing, such as NA or ?."""
    return not text.strip() or (not is_whole(text) and is_gap(text_of(text), among_numbers=True))
