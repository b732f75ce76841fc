"""Keeping the threads busy with an epoch's next batches, within a bound on memory."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tonearm import _native
from tonearm._loading.batching import Step
from tonearm._loading.hooks import WeakHooks
from tonearm._loading.order import Draw, EpochOrder
from tonearm._loading.prefetcher import BatchReads, Prefetcher
from tonearm._records.worker_pool import WorkerPool

_MAX_BYTES = 64 << 20
# With fewer, threads would idle each time a batch ends.
_MIN_BATCHES = 2
# Enough to ride out a consumer that wakes late, when batches take under a millisecond.
_USUAL_BATCHES = 6
_RECORDS_PER_THREAD = 4
_MAX_BYTES_FETCHED = 64 << 20
_MAX_BATCHES_FETCHED = 128


@dataclass
class _Upcoming:
    step: Step
    draw: Draw
    reads: BatchReads | None = None


class ReadAhead:
    """True while batches remain. `prefetcher` fetches what the threads cannot read from a file."""

    def __init__(
        self,
        job: _native.Job,
        hooks: WeakHooks,
        threads: int,
        order: EpochOrder,
        steps: Iterator[Step],
        prefetcher: Callable[[], Prefetcher] | None,
        note_wait: Callable[[float], None],
        resident: _native.ResidentRecords | None,
    ) -> None:
        self._note_wait = note_wait
        self._job = job
        self._resident = resident
        self._hooks = hooks
        self._threads = threads
        self._order = order
        self._steps = steps
        self._new_prefetcher = prefetcher
        self._pool: WorkerPool | None = None
        self._prefetcher: Prefetcher | None = None
        self._is_stopped = False
        self._depth = _MIN_BATCHES
        # Batches move from the second of these to the first.
        self._submitted: deque[_Upcoming] = deque()
        self._waiting: deque[_Upcoming] = deque()
        self._bytes_waiting = 0
        self._plan_another()

    def __bool__(self) -> bool:
        return bool(self._submitted or self._waiting)

    def take(self) -> tuple[Step, Draw, _native.Batch]:
        pool = self._pool
        if pool is None or pool.lost_in_fork:
            pool = self._start()
        self._feed(pool, insist=True)
        batch = pool.take()
        done = self._submitted.popleft()

        records = done.draw.records
        wanted = max(_USUAL_BATCHES, _RECORDS_PER_THREAD * self._threads // max(len(records), 1))
        self._depth = max(_MIN_BATCHES, min(wanted, _MAX_BYTES // max(batch.image_bytes(), 1)))
        self._feed(pool, insist=False)
        if not self:
            self.close()
        return done.step, done.draw, batch

    def stop(self) -> None:
        """Make a `take` on another thread raise, rather than wait for its batch."""
        self._is_stopped = True
        if pool := self._pool:
            pool.stop()

    def close(self) -> None:
        if pool := self._pool:
            if self._prefetcher and not pool.lost_in_fork:
                self._prefetcher.close()
            pool.close()
            # A traceback can keep this object alive, and must not keep the files open.
            self._pool = self._prefetcher = None
            self._submitted.clear()
            self._waiting.clear()

    def _start(self) -> WorkerPool:
        self._pool = WorkerPool(self._job, self._threads, self._hooks, self._resident)
        if self._is_stopped:
            self._pool.stop()
        self._prefetcher = self._new_prefetcher() if self._new_prefetcher else None
        planned = [*self._submitted, *self._waiting]
        self._submitted, self._waiting, self._bytes_waiting = deque(), deque(), 0
        self._steps = itertools.chain([upcoming.step for upcoming in planned], self._steps)
        return self._pool

    def _feed(self, pool: WorkerPool, *, insist: bool) -> None:
        """`insist` waits for the next batch's records if the threads have nothing else."""
        while True:
            while self._prefetcher and self._may_fetch_more() and self._plan_another():
                pass
            if len(self._submitted) >= self._depth or not (self._waiting or self._plan_another()):
                return
            upcoming, fetched = self._waiting[0], None
            if reads := upcoming.reads:
                if not (insist and not self._submitted) and not reads.is_done():
                    return
                began = time.perf_counter()
                fetched = reads.wait()
                self._note_wait(time.perf_counter() - began)
                self._bytes_waiting -= reads.new_bytes
            _, records, occurrences = upcoming.draw
            pool.submit(records, self._order.seed, self._order.epoch, occurrences, fetched)
            self._submitted.append(self._waiting.popleft())

    def _may_fetch_more(self) -> bool:
        count = len(self._waiting)
        has_room = self._bytes_waiting < _MAX_BYTES_FETCHED and count < _MAX_BATCHES_FETCHED
        return has_room or count < _MIN_BATCHES

    def _plan_another(self) -> bool:
        step = next(self._steps, None)
        if step is None:
            return False
        upcoming = _Upcoming(step, self._order.share(*step[:4]))
        if self._prefetcher:
            upcoming.reads = self._prefetcher.request(upcoming.draw)
            self._bytes_waiting += upcoming.reads.new_bytes
        self._waiting.append(upcoming)
        return True
