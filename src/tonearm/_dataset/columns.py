"""Reading a feature of many records without decoding any picture."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tonearm import _native
from tonearm._cpus import usable_cpus
from tonearm._dataset.sample import Sample
from tonearm._records.features import Numbers, Values, key_bytes
from tonearm._records.table import RecordTable
from tonearm._records.worker_pool import WorkerPool

Column: TypeAlias = np.ndarray | list[Any]

_CHUNK_RECORDS = 4096
_CHUNK_BYTES_FETCHED = 8 << 20


def scan_columns(
    table: RecordTable, keys: list[str], records: Numbers | None
) -> Iterator[tuple[Numbers, _native.Batch]]:
    """Batches whose columns are `keys`, over `records` or else the whole table."""
    job = _native.Job(table.native, None, [], list(map(key_bytes, keys)))
    count = len(table) if records is None else len(records)
    step = _CHUNK_RECORDS
    if not table.is_local:
        step = min(step, _CHUNK_BYTES_FETCHED * len(table) // max(table.bytes, 1) + 1)
    chunks = (
        np.arange(start, min(start + step, count)) if records is None else records[start:][:step]
        for start in range(0, count, step)
    )
    pending: deque[Numbers] = deque()
    with closing(WorkerPool(job, usable_cpus())) as pool:
        for chunk, fetched in table.fetching(chunks):
            pending.append(chunk)
            pool.submit(chunk, fetched=fetched)
            if len(pending) > 2:
                yield pending.popleft(), pool.take()
        while pending:
            yield pending.popleft(), pool.take()


@dataclass(frozen=True)
class ColumnForm:
    """What a feature looks like in the sample. It keeps the type the same from batch to batch."""

    dtype: str | None = None
    ragged: bool = False
    width: int = 1

    @classmethod
    def of(cls, sample: Sample, key: str) -> "ColumnForm":
        found = sample.values(key)
        widths = {len(values) for values in found}
        if not found or isinstance(found[0], list):
            return cls(None, ragged=max(widths, default=1) > 1)
        ragged = len(widths) > 1 or len(found) < len(sample.examples)
        return cls(found[0].dtype.name, ragged, len(found[0]))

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
