"""Threads that fill batches in the native core, and the small sets that stay in memory for them."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from tonearm import _checks, _native
from tonearm._parallel import close_at_exit, join_briefly, stopped_error
from tonearm._records.features import Numbers
from tonearm._records.fetching import Fetched

# Python handles Ctrl-C only between native calls.
_WAIT_MILLISECONDS = 50


class WorkerPool:
    """`hooks` is what the native core calls for the work that only Python can do."""

    def __init__(
        self,
        job: _native.Job,
        threads: int,
        hooks: object = None,
        resident: _native.ResidentRecords | None = None,
    ) -> None:
        self._queue = _native.Queue(job, threads, resident)
        self._process = os.getpid()
        # Daemons, or Python would wait for them at exit before anything told them to stop.
        self._threads = [
            threading.Thread(target=self._queue.work, args=[hooks], name="tonearm", daemon=True)
            for _ in range(threads)
        ]
        self._is_stopped = False
        close_at_exit(self)
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:
            self.close()
            raise

    @property
    def lost_in_fork(self) -> bool:
        """A forked child has the pool but not its threads."""
        return os.getpid() != self._process

    def submit(
        self,
        records: Numbers,
        seed: int = 0,
        epoch: int = 0,
        occurrences: Numbers | None = None,
        fetched: Fetched | None = None,
        partners: Numbers | None = None,
        bucket: tuple[int, int] | None = None,
    ) -> None:
        self._queue.submit(records, seed, epoch, occurrences, fetched, partners, bucket)

    def take(self) -> _native.Batch:
        """The oldest batch that was submitted, once it is finished."""
        while (batch := self._queue.take(_WAIT_MILLISECONDS)) is None:
            if self._is_stopped or not all(thread.is_alive() for thread in self._threads):
                raise stopped_error()
        return batch

    def stop(self) -> None:
        """Tell the threads to end, and make a `take` that is waiting raise. Any thread may call."""
        self._is_stopped = True
        self._queue.close()

    def close(self) -> None:
        self.stop()
        threads, self._threads = self._threads, []
        join_briefly(threads)


_VARIABLE = "TONEARM_RESIDENT_BYTES"
_MAX_BYTES = 256 << 20
_SHARE_OF_MEMORY = 1 / 16
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Beside the work on a larger record, a read costs little.
_MAX_BYTES_A_RECORD = 16 << 10


def resident_records(table: _native.Table, count: int, size: int) -> _native.ResidentRecords | None:
    """Room for a table of `size` bytes, if its records are small and the bound allows."""
    if size > _MAX_BYTES_A_RECORD * count:
        return None
    if text := os.environ.get(_VARIABLE):
        bound = min(_checks.byte_count(_VARIABLE, text), 1 << 62)
    else:
        bound = min(_MAX_BYTES, int(_usable_memory() * _SHARE_OF_MEMORY))
    return _native.ResidentRecords.within(table, bound)


def _usable_memory() -> int:
    """The machine's, or a container's limit if that is smaller."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in _CONTAINER_LIMITS:
        # "max" means that there is no limit.
        with suppress(OSError, ValueError):
            sizes.append(int(Path(name).read_text()))
    return min(sizes)
