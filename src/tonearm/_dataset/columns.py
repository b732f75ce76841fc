"""Reading a feature of many records without decoding any image."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm import _native
from tonearm._dataset.sample import Sample
from tonearm._failures import OnError
from tonearm._parallel import usable_cpus
from tonearm._records.features import Numbers, Values, key_bytes
from tonearm._records.worker_pool import WorkerPool
from tonearm._sources.tfrecord import TFRecordSource

Column: TypeAlias = np.ndarray | list[Any]

_CHUNK_RECORDS = 4096
_CHUNK_BYTES_FETCHED = 8 << 20
# Within these limits, a pass over one feature takes tens of milliseconds.
MAX_BYTES_TO_SURVEY = 64 << 20
MAX_RECORDS_TO_SURVEY = 20_000
# Labels are read from local records up to this size, which also checks those records.
_MAX_BYTES_TO_READ_FOR_LABELS = 1 << 30


def scan_columns(
    table: TFRecordSource, keys: list[str], records: Numbers | None
) -> Iterator[tuple[Numbers, _native.Batch]]:
    """Batches whose columns are `keys`, over `records` or else the whole table."""
    job = _native.Job(table.native, None, [], list(map(key_bytes, keys)))
    step = _CHUNK_RECORDS
    if not table.is_local:
        step = min(step, _CHUNK_BYTES_FETCHED * len(table) // max(table.bytes, 1) + 1)
    pending: deque[Numbers] = deque()
    with closing(WorkerPool(job, usable_cpus())) as pool:
        for chunk, fetched in table.fetching(_chunks(table, records, step)):
            pending.append(chunk)
            pool.submit(chunk, fetched=fetched)
            if len(pending) > 2:
                yield pending.popleft(), pool.take()
        while pending:
            yield pending.popleft(), pool.take()


def scan_labels(
    table: TFRecordSource, keys: list[str], records: Numbers | None, on_error: OnError
) -> Iterator[tuple[Numbers, _native.Batch]]:
    """As `scan_columns`, but from the indexes if they hold `keys` and that saves a long pass."""
    is_long = not table.is_local or table.bytes > _MAX_BYTES_TO_READ_FOR_LABELS
    is_sparse = records is not None and len(records) < len(table.shards)
    # A record that is skipped has no label, and only reading it shows that it is.
    kept = table.kept_labels if is_long and not is_sparse and not on_error.skips else None
    if kept is None or not kept.keys.issuperset(keys):
        return scan_columns(table, keys, records)
    job = _native.Job(table.native, None, [], list(map(key_bytes, keys)))
    return ((chunk, kept.batch(job, chunk)) for chunk in _chunks(table, records, _CHUNK_RECORDS))


def _chunks(table: TFRecordSource, records: Numbers | None, step: int) -> Iterator[Numbers]:
    count = len(table) if records is None else len(records)
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield np.arange(start, stop) if records is None else records[start:stop]


def is_cheap_to_survey(table: TFRecordSource) -> bool:
    is_small = table.bytes <= MAX_BYTES_TO_SURVEY and len(table) <= MAX_RECORDS_TO_SURVEY
    return is_small and table.is_local and not table.is_streamed


class DistinctValue(NamedTuple):
    values: Values
    first_record: int
    records: int


def survey_column(table: TFRecordSource, key: str) -> list[DistinctValue]:
    """Each different value of a feature in the table's sound records, in the order first met."""
    firsts: dict[Hashable, tuple[Values, int]] = {}
    counts: Counter[Hashable] = Counter()
    for chunk, batch in scan_columns(table, [key], None):
        for slot, values, count in _counted_values(batch):
            is_text = isinstance(values, list)
            identity = tuple(values) if is_text else (values.dtype.kind, values.tobytes())  # type: ignore[union-attr]
            if identity not in firsts:
                firsts[identity] = values, int(chunk[slot])
            counts[identity] += count
    found = (DistinctValue(*first, counts[identity]) for identity, first in firsts.items())
    return sorted(found, key=lambda value: value.first_record)


def _counted_values(batch: _native.Batch) -> Iterator[tuple[int, Values, int]]:
    """Slots, each with its values and the number of slots that it stands for."""
    failed = set(batch.failed_slots())
    if not failed and (ints := batch.single_ints(0)) is not None:
        numbers, slots, counts = np.unique(ints, return_index=True, return_counts=True)
        return zip(slots.tolist(), numbers[:, None], counts.tolist(), strict=True)
    rows = enumerate(batch.feature_values(0))
    return ((slot, values, 1) for slot, values in rows if slot not in failed)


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

    def checked(self, table: TFRecordSource, key: str, records: Numbers | None) -> "ColumnForm":
        """Ragged if a record does not fit, as far as a cheap pass can show."""
        if self.ragged or not is_cheap_to_survey(table):
            return self
        for _, batch in scan_columns(table, [key], records):
            if not all(self.fits(values) for _, values, _ in _counted_values(batch)):
                return replace(self, ragged=True)
        return self

    def read(self, batch: _native.Batch, column: int, keep: Numbers | None = None) -> Column:
        """`keep` lists the slots that are wanted, if not all."""
        is_single_int = self == ColumnForm("int64")
        if is_single_int and (ints := batch.single_ints(column)) is not None:
            return ints if keep is None else ints[keep]
        stored = batch.feature_values(column)
        return self._gather(stored if keep is None else [stored[slot] for slot in keep])

    def join(self, parts: list[Column]) -> Column:
        if parts and all(isinstance(part, np.ndarray) for part in parts):
            return np.concatenate(parts)
        return self._gather([_as_values(row) for part in parts for row in part])

    def _gather(self, stored: list[Values]) -> Column:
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
