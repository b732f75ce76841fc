"""Decoding every record of a dataset on its own, on all CPUs."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tonearm._cpus import usable_cpus
from tonearm._errors import RecordError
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
    threads = usable_cpus() + _THREADS_THAT_WAIT * (not table.is_local)
    pool = ThreadPoolExecutor(threads, "tonearm-audit")
    pending: deque[Future[list[tuple[int, T | RecordError]]]] = deque()
    starts = iter(range(0, count, _RECORDS_A_TASK))
    try:
        with progress_bar(what, count) as advance:
            while True:
                while len(pending) < 2 * threads and (start := next(starts, None)) is not None:
                    pending.append(pool.submit(task, start))
                if not pending:
                    return
                results = pending.popleft().result()
                advance(len(results))
                yield from results
    finally:
        pool.shutdown(cancel_futures=True)
