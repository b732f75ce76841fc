"""A few records from all over a dataset, from which its schema is worked out."""

import copy
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from tonearm import _native
from tonearm._dataset.shard_kinds import representative_shards
from tonearm._errors import RecordError, UsageError, suggestion
from tonearm._failures import Failure
from tonearm._records.features import Example, Values
from tonearm._schema.sample import Sample as PlainSample
from tonearm._schema.sample import scattered
from tonearm._sources.tfrecord import TFRecordSource

_RECORDS = 48
_MAX_BYTES = 32 << 20
# Only to tell a rare feature from a mistyped one.
_RECORDS_FOR_A_KEY = 2000


def _readable(
    table: TFRecordSource, records: list[int]
) -> Iterator[tuple[int, Example | RecordError]]:
    for record, payload in zip(records, table.payloads(records), strict=True):
        try:
            yield record, table.example(record, "No readable record was found.", payload)
        except RecordError as error:
            yield record, error


def _spread(table: TFRecordSource, count: int) -> Iterator[tuple[int, Example]]:
    """Any prefix covers the set evenly. A bad record is left for its own read to report."""
    records = scattered(len(table), count)
    errors = []
    for record, found in _readable(table, records):
        if isinstance(found, RecordError):
            errors.append(found)
        else:
            yield record, found
    if errors and len(errors) == len(records):
        raise errors[0]


class Sample(PlainSample):
    """`examples` is an even spread, and then one record of each kind that the spread missed.

    So it decides by majority as the whole set would, and still shows a small shard's keys.
    """

    def __init__(self, table: TFRecordSource) -> None:
        self.table = table
        self._read: dict[int, Example] = {}
        size = 0
        for record, example in _spread(table, _RECORDS):
            self._read[record] = example
            size += sum(map(_size, example.values()))
            if size > _MAX_BYTES and len(self._read) >= 3:
                break
        self.examples = list(self._read.values())
        self._cover_shards()
        self.has_sequences = False
        with suppress(Failure):
            self.has_sequences = bool(_native.parse_feature_lists(table.read(0)))
        self.keys = sorted({key for example in self.examples for key in example})

    def without(self, keys: Collection[str]) -> "Sample":
        """As if the records lacked these features."""
        if not keys:
            return self
        hidden = copy.copy(self)
        hidden.keys = [key for key in self.keys if key not in keys]
        hidden.examples = [{k: v for k, v in e.items() if k not in keys} for e in self.examples]
        return hidden

    @property
    def by_shard(self) -> dict[int, list[Example]]:
        """Every record that has been read, under its shard's number."""
        found: dict[int, list[Example]] = {}
        for record in sorted(self._read):
            found.setdefault(bisect(self.table.starts, record) - 1, []).append(self._read[record])
        return found

    def read_more(self, shards: Iterable[int], count: int) -> None:
        """Adds to `by_shard` until it has `count` records of each of these, where it can."""
        held, wanted = self.by_shard, []
        for shard in shards:
            records = self.table.records_of(shard)
            chosen = [records[position] for position in scattered(len(records), count)]
            unread = [record for record in chosen if record not in self._read]
            wanted += unread[: max(count - len(held.get(shard, ())), 0)]
        for record, found in _readable(self.table, wanted):
            if not isinstance(found, RecordError):
                self._read[record] = found

    def _cover_shards(self) -> None:
        shards = representative_shards(self.table)
        self.read_more(shards, 1)
        # A shard's first record may be its only bad one.
        self.read_more(sorted(set(shards) - self.by_shard.keys()), 3)
        traits = [_traits(example) for example in self.examples]
        seen = set().union(*traits)
        common = {key for key, *_ in seen if all(key in example for example in self.examples)}
        for example in list(self._read.values())[len(self.examples) :]:
            if not (_traits(example) <= seen and common <= example.keys()):
                self.examples.append(example)
                seen |= _traits(example)
                common &= example.keys()


def _traits(example: Example) -> set[tuple[str, str, bool]]:
    """Each key, with its type and whether it has several values."""
    return {(key, _type_of(values), len(values) > 1) for key, values in example.items()}


def _type_of(values: Values) -> str:
    if len(values) == 0:
        return "empty"
    if isinstance(values, list):
        return "bytes"
    return (
        "fraction" if len(values) == 1 and not float(values[0]).is_integer() else values.dtype.name
    )


def _size(values: Values) -> int:
    return sum(map(len, values)) if isinstance(values, list) else values.nbytes


def require_key(table: TFRecordSource, key: object, known: list[str]) -> str:
    if not isinstance(key, str):
        raise UsageError(f"A feature's key must be text, not {key!r}.")
    others = (example for _, example in _spread(table, _RECORDS_FOR_A_KEY))
    if key not in known and not any(key in example for example in others):
        raise UsageError(f"The records have no feature {key!r}. {suggestion(key, known)}")
    return key
