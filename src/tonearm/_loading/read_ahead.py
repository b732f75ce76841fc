"""Keeping the threads busy with an epoch's next batches, within a bound on memory."""

import itertools
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from tonearm import _native
from tonearm._errors import TonearmError
from tonearm._loading.order import Draw, EpochOrder, Step
from tonearm._loading.views import WeakHooks
from tonearm._parallel import (
    DaemonPool,
    WorkerPool,
    close_at_exit,
    join_briefly,
    stopped_error,
    wait_for_result,
)
from tonearm._records.features import Numbers
from tonearm._records.fetching import Fetched, PendingRead
from tonearm._sources.source import Source


@dataclass(frozen=True)
class BatchReads:
    """What one batch waits for."""

    frames: list[_native.Frames]
    # Which of those holds each record.
    holders: Numbers
    # The rest came for earlier batches, which are waited for first.
    reads: list[PendingRead]

    @property
    def new_bytes(self) -> int:
        return sum(read.frames.size() for read in self.reads)

    def is_done(self) -> bool:
        return all(read.is_done() for read in self.reads)

    def wait(self) -> Fetched:
        for read in self.reads:
            read.wait()
        return self.frames, self.holders


def needs_prefetcher(source: Source, order: EpochOrder) -> bool:
    return not source.is_local or (order.shuffle == "blocks" and not order.is_scattered)


class Prefetcher:
    def __init__(
        self, source: Source, order: EpochOrder, world_size: int, job: _native.Job
    ) -> None:
        self._uncached = job.uncached
        self._fetcher = source.fetcher(in_bulk=True)
        self._order = order
        # In order, ranks would each fetch the others' records too. A stream has to anyway.
        in_long_reads = order.shuffle is False and (world_size == 1 or source.is_streamed)
        self._by_blocks = (order.shuffle == "blocks" or in_long_reads) and not order.is_scattered
        # A block for each of this rank's lanes, and for lanes that it shares with its neighbours.
        lanes = len(_native.LANE_OF) // world_size if order.shuffle else 0
        self._max_blocks = lanes + lanes // 4 + 8 if order.shuffle else 2
        self._blocks: OrderedDict[int, _native.Frames] = OrderedDict()

    def request(self, draw: Draw) -> BatchReads:
        if not self._by_blocks:
            records = draw.records
            if draw.partners is not None:
                records = np.concatenate([records, draw.partners[draw.partners >= 0]])
            scattered = self._order.is_scattered
            read = self._fetcher.request(self._uncached(records), scattered=scattered)
            return BatchReads([read.frames], np.zeros_like(draw.records), [read])
        distinct, holders = np.unique(draw.places // self._order.block_length, return_inverse=True)
        numbers, blocks, reads = distinct.tolist(), self._blocks, []
        for number in numbers:
            if number in blocks:
                blocks.move_to_end(number)
            else:
                reads.append(self._fetcher.request(self._uncached(self._order.block(number))))
                blocks[number] = reads[-1].frames
        while len(blocks) > max(self._max_blocks, len(numbers)):
            blocks.popitem(last=False)
        return BatchReads([blocks[number] for number in numbers], holders, reads)

    def close(self) -> None:
        self._fetcher.close()


_MAX_BYTES = 64 << 20
# With fewer, threads would idle each time a batch ends.
_MIN_BATCHES = 2
# Enough to ride out a consumer that wakes late, when batches take under a millisecond.
_USUAL_BATCHES = 6
# Small batches are handed over several at a time, so more of them wait.
_SMALL_BATCHES, _BYTES_OF_SMALL_BATCHES = 24, 24 << 20
_RECORDS_PER_THREAD = 4
_MAX_BYTES_FETCHED = 64 << 20
_MAX_BATCHES_FETCHED = 128


Taken: TypeAlias = tuple[Step, Draw, _native.Batch]


class ReadAhead:
    """`prefetcher` fetches what the threads cannot read from a file."""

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
        self._submitted: deque[tuple[Step, Draw]] = deque()
        self._waiting: deque[tuple[Step, Draw, BatchReads]] = deque()
        self._bytes_waiting = 0

    def take(self) -> Taken | None:
        """None once no batch remains."""
        pool, submitted = self._pool, self._submitted
        if pool is None or pool.lost_in_fork:
            pool = self._start()
        if pool is None:
            return None
        if not submitted or self._prefetcher:
            self._feed(pool, insist=True)
        batch = pool.take()
        step, draw = submitted.popleft()
        # A deep queue is topped up by several batches at once, which is quicker.
        if len(submitted) < self._depth - self._depth // 8 * 3 or self._prefetcher:
            self._depth = self._depth_for(len(draw.records), batch.image_bytes())
            self._feed(pool, insist=False)
            if not (submitted or self._waiting):
                self.close()
        return step, draw, batch

    def _depth_for(self, records: int, size: int) -> int:
        small = min(_SMALL_BATCHES, _BYTES_OF_SMALL_BATCHES // max(size, 1))
        wanted = max(_USUAL_BATCHES, small, _RECORDS_PER_THREAD * self._threads // max(records, 1))
        return max(_MIN_BATCHES, min(wanted, _MAX_BYTES // max(size, 1)))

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
            self._steps = iter(())
            self._submitted.clear()
            self._waiting.clear()

    def _start(self) -> WorkerPool | None:
        """In a forked child, the steps that were planned are planned again."""
        planned = [one[0] for one in self._submitted] + [one[0] for one in self._waiting]
        if not (planned := planned or list(itertools.islice(self._steps, 1))):
            return None
        self._steps = itertools.chain(planned, self._steps)
        self._submitted.clear()
        self._waiting.clear()
        self._bytes_waiting = 0
        self._pool = WorkerPool(self._job, self._threads, self._hooks, self._resident)
        if self._is_stopped:
            self._pool.stop()
        self._prefetcher = self._new_prefetcher() if self._new_prefetcher else None
        return self._pool

    def _feed(self, pool: WorkerPool, *, insist: bool) -> None:
        """`insist` waits for the next batch's records if the threads have nothing else."""
        if self._prefetcher is None:
            room = max(self._depth - len(self._submitted), 0)
            self._submit_local(pool, list(itertools.islice(self._steps, room)))
            return
        while True:
            while self._may_fetch_more() and (following := next(self._steps, None)):
                reads = self._prefetcher.request(draw := self._order.share(following))
                self._bytes_waiting += reads.new_bytes
                self._waiting.append((following, draw, reads))
            if len(self._submitted) >= self._depth or not self._waiting:
                return
            step, draw, reads = self._waiting[0]
            if not (insist and not self._submitted) and not reads.is_done():
                return
            began = time.perf_counter()
            fetched = reads.wait()
            self._note_wait(time.perf_counter() - began)
            self._bytes_waiting -= reads.new_bytes
            self._submit(pool, step, draw, fetched)
            self._waiting.popleft()

    def _submit_local(self, pool: WorkerPool, steps: Sequence[Step]) -> None:
        order = self._order
        if len(steps) > 1 and (joint := order.joint_shares(steps)):
            whole, draws = joint
            size = len(whole.records) // len(steps)
            pool.submit_several(whole.records, size, order.seed, order.epoch, whole.occurrences)
            self._submitted.extend(zip(steps, draws, strict=True))
            return
        for step in steps:
            self._submit(pool, step, order.share(step), None)

    def _submit(self, pool: WorkerPool, step: Step, draw: Draw, fetched: Fetched | None) -> None:
        (_, records, occurrences, partners, bucket), order = draw, self._order
        pool.submit(records, order.seed, order.epoch, occurrences, fetched, partners, bucket)
        self._submitted.append((step, draw))

    def _may_fetch_more(self) -> bool:
        count = len(self._waiting)
        has_room = self._bytes_waiting < _MAX_BYTES_FETCHED and count < _MAX_BATCHES_FETCHED
        return has_room or count < _MIN_BATCHES


T = TypeVar("T")


class OneAhead(Generic[T]):
    """Yields what `make` gives, until that is None. `interrupt` ends a call that is waiting."""

    def __init__(self, make: Callable[[], T | None], interrupt: Callable[[], None]) -> None:
        self._make = make
        self._interrupt = interrupt
        self._pool = DaemonPool(1, "tonearm-send")
        self._is_closed = False
        close_at_exit(self)

    def __iter__(self) -> Iterator[T]:
        process = os.getpid()
        pending = self._pool.submit(self._make)
        while (item := self._result(pending)) is not None:
            pending = self._pool.submit(self._make)
            yield item
            if os.getpid() != process:
                raise TonearmError("This iterator cannot continue after a fork. Start a new one.")

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._pool.shutdown(wait=False)
            self._interrupt()
            join_briefly(self._pool.threads)

    def _result(self, pending: Future[T | None]) -> T | None:
        try:
            return wait_for_result(pending)
        except BaseException:
            # The program is exiting, and the call was cancelled or interrupted.
            if self._is_closed:
                raise stopped_error() from None
            raise
