"""Threads that fill batches in the native core, and never outlive their work."""

import atexit
import os
import threading
import weakref

from tonearm import _native
from tonearm._errors import TonearmError
from tonearm._records.features import Numbers
from tonearm._records.fetch.fetcher import Fetched

# Python handles Ctrl-C only between native calls.
_WAIT_MILLISECONDS = 50

_at_work: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()


class WorkerPool:
    """`hooks` is what the native core calls for the work that only Python can do."""

    def __init__(self, job: _native.Job, threads: int, hooks: object = None) -> None:
        self._queue = _native.Queue(job, threads)
        self._process = os.getpid()
        # Daemons, or Python would wait for them at exit before anything told them to stop.
        self._threads = [
            threading.Thread(target=self._queue.work, args=[hooks], name="tonearm", daemon=True)
            for _ in range(threads)
        ]
        _at_work.add(self)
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
    ) -> None:
        self._queue.submit(records, seed, epoch, occurrences, fetched)

    def take(self) -> _native.Batch:
        """The oldest batch that was submitted, once it is finished."""
        while (batch := self._queue.take(_WAIT_MILLISECONDS)) is None:
            if not all(thread.is_alive() for thread in self._threads):
                raise TonearmError("The loader's threads have stopped.")
        return batch

    def close(self) -> None:
        self._queue.close()
        for thread in self._threads:
            # The garbage collector can close a pool from one of its own threads.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()


@atexit.register
def _close_all() -> None:
    for pool in list(_at_work):
        pool.close()
