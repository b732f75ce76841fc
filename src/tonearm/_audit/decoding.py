"""Decoding every record of a dataset on its own, on all CPUs."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeVar

from tonearm._cpus import usable_cpus
from tonearm._errors import RecordError
from tonearm._parallel import ordered_map
from tonearm._progress import progress_bar
from tonearm._records.table import RecordTable

T = TypeVar("T")

_RECORDS_A_TASK = 32
_THREADS_THAT_WAIT = 12


def for_each_record(
    what: str, table: RecordTable, work: Callable[[int], T]
) -> Iterator[tuple[int, T | RecordError]]:
    """In order. A record's error takes the place of its result."""

    def attempt(record: int) -> tuple[int, T | RecordError]:
        try:
            return record, work(record)
        except RecordError as error:
            return record, error.with_traceback(None)

    def task(start: int) -> list[tuple[int, T | RecordError]]:
        with table.prefetched(records := range(start, min(start + _RECORDS_A_TASK, count))):
            return list(map(attempt, records))

    count = len(table)
    threads = usable_cpus() if table.is_local else usable_cpus() + _THREADS_THAT_WAIT
    starts = range(0, count, _RECORDS_A_TASK)
    with (
        progress_bar(what, count) as advance,
        closing(ordered_map(task, starts, threads, "tonearm-audit", ahead=2 * threads)) as tasks,
    ):
        for results in tasks:
            advance(len(results))
            yield from results
