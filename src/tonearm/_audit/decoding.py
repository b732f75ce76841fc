"""Decoding every record of a dataset on its own, on all CPUs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from tonearm._errors import RecordError
from tonearm._failures import Failure, FailureKind, UnsupportedRecord
from tonearm._parallel import ordered_map, usable_cpus
from tonearm._progress import progress_bar
from tonearm._records.faults import failure_of
from tonearm._sources.tfrecord import TFRecordSource

T = TypeVar("T")

_RECORDS_A_TASK = 32
_THREADS_THAT_WAIT = 12


def _concerns_the_shard(failure: Failure) -> bool:
    cannot_open = isinstance(failure, UnsupportedRecord) and failure.kind is FailureKind.FILE_ACCESS
    return cannot_open or failure.kind is FailureKind.SHARD_CHANGED


def for_each_record(
    what: str | None,
    table: TFRecordSource,
    work: Callable[[int], T],
    records: Sequence[int] | None = None,
) -> Iterator[tuple[int, T | RecordError]]:
    """In order. A record's error takes the place of its result, unless the shard is at fault.

    `what` labels a progress bar, if there is to be one. `records` are those to read, if not all.
    """

    def attempt(record: int) -> tuple[int, T | RecordError]:
        try:
            return record, work(record)
        except RecordError as error:
            if _concerns_the_shard(failure_of(error)):
                raise
            return record, error.with_traceback(None)
        except MemoryError:
            failure = UnsupportedRecord(
                FailureKind.OUT_OF_MEMORY, "there is not enough memory to load it"
            )
            return record, table.error(record, failure)

    def task(start: int) -> list[tuple[int, T | RecordError]]:
        with table.prefetched(some := chosen[start : start + _RECORDS_A_TASK]):
            return list(map(attempt, some))

    chosen = range(len(table)) if records is None else records
    count = len(chosen)
    threads = usable_cpus() if table.is_local else usable_cpus() + _THREADS_THAT_WAIT
    starts = range(0, count, _RECORDS_A_TASK)
    with (
        progress_bar(what or "", count, shown=what is not None) as advance,
        closing(ordered_map(task, starts, threads, "tonearm-audit", ahead=2 * threads)) as tasks,
    ):
        for results in tasks:
            advance(len(results))
            yield from results
