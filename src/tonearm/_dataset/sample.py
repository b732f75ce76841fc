"""A few records from all over a dataset, from which its schema is worked out."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tonearm import _native
from tonearm._errors import RecordError, UsageError, suggestion
from tonearm._failures import Failure
from tonearm._records.features import Example, Values
from tonearm._records.table import RecordTable

_RECORDS = 48
_MOST_BYTES = 32 << 20
# Only to tell a rare feature from a mistyped one.
_RECORDS_FOR_A_KEY = 2000


def scattered(count: int, most: int) -> list[int]:
    """Up to `most` different positions below `count`, from all over."""
    if count <= most:
        return list(range(count))
    # Golden-ratio steps never fall in with a period in the data, such as its classes.
    return list(dict.fromkeys(int(step * 0.6180339887498949 % 1 * count) for step in range(most)))


def _spread(table: RecordTable, count: int) -> Iterator[Example]:
    """Any prefix covers the set evenly. A bad record is left for its own read to report."""
    records = scattered(len(table), count)
    errors = []
    for record, payload in zip(records, table.payloads(records), strict=True):
        try:
            yield table.example(record, "No readable record was found.", payload)
        except RecordError as error:
            errors.append(error)
    if errors and len(errors) == len(records):
        raise errors[0]


class Sample:
    def __init__(self, table: RecordTable) -> None:
        self.examples: list[Example] = []
        size = 0
        for example in _spread(table, _RECORDS):
            self.examples.append(example)
            size += sum(map(_size, example.values()))
            if size > _MOST_BYTES and len(self.examples) >= 3:
                break
        self.has_sequences = False
        with suppress(Failure):
            self.has_sequences = bool(_native.parse_feature_lists(table.read(0)))
        self.keys = sorted({key for example in self.examples for key in example})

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

    def named(self, *names: str) -> str | None:
        """The first of these that is a key, in any letter case."""
        by_lower = {key.lower(): key for key in self.keys}
        return next((n if n in self.keys else by_lower[n] for n in names if n in by_lower), None)


def _size(values: Values) -> int:
    return sum(map(len, values)) if isinstance(values, list) else values.nbytes


def require_key(table: RecordTable, key: object, known: list[str]) -> str:
    if not isinstance(key, str):
        raise UsageError(f"A feature's key must be text, not {key!r}.")
    if key not in known and not any(key in found for found in _spread(table, _RECORDS_FOR_A_KEY)):
        raise UsageError(f"The records have no feature {key!r}. {suggestion(key, known)}")
    return key
