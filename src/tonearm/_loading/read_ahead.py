"""Keeping the threads busy with an epoch's next batches, within a bound on memory."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tonearm import _native
from tonearm._loading.batching import Step
from tonearm._loading.hooks import Hooks
from tonearm._loading.order import Draw, EpochOrder
from tonearm._loading.prefetcher import Delivery, Supply
from tonearm._records.worker_pool import Crew

_MOST_BYTES = 64 << 20
# With fewer, threads would idle each time a batch ends.
_FEWEST_BATCHES = 2
# Enough to ride out a consumer that wakes late, when batches take under a millisecond.
_USUAL_BATCHES = 6
_RECORDS_PER_THREAD = 4
_MOST_BYTES_FETCHED = 64 << 20
_MOST_BATCHES_FETCHED = 128


@dataclass
class _Upcoming:
    step: Step
    draw: Draw
    delivery: Delivery | None = None


class ReadAhead:
    """True while batches remain. `supply` is for records that the threads cannot read unaided."""

    def __init__(
        self,
        job: _native.Job,
        hooks: Hooks,
        threads: int,
        order: EpochOrder,
        steps: Iterator[Step],
        supply: Callable[[], Supply] | None,
        note_wait: Callable[[float], None],
    ) -> None:
        self._note_wait = note_wait
        self._job = job
        self._hooks = hooks
        self._threads = threads
        self._order = order
        self._steps = steps
        self._new_supply = supply
        self._crew: Crew | None = None
        self._supply: Supply | None = None
        self._depth = _FEWEST_BATCHES
        # Batches move from the second of these to the first.
        self._submitted: deque[_Upcoming] = deque()
        self._waiting: deque[_Upcoming] = deque()
        self._bytes_waiting = 0
        self._plan_another()

    def __bool__(self) -> bool:
        return bool(self._submitted or self._waiting)

    def take(self) -> tuple[Step, Draw, _native.Batch]:
        crew = self._crew
        if crew is None or crew.lost_in_fork:
            crew = self._start()
        self._feed(crew, insist=True)
        batch = crew.take()
        done = self._submitted.popleft()

        records = done.draw.records
        wanted = max(_USUAL_BATCHES, _RECORDS_PER_THREAD * self._threads // max(len(records), 1))
        self._depth = max(_FEWEST_BATCHES, min(wanted, _MOST_BYTES // max(batch.image_bytes(), 1)))
        self._feed(crew, insist=False)
        if not self:
            self.close()
        return done.step, done.draw, batch

    def close(self) -> None:
        if self._crew is not None:
            if self._supply and not self._crew.lost_in_fork:
                self._supply.close()
            self._crew.close()
            # A traceback can keep this object alive, and must not keep the files open.
            self._crew = self._supply = None
            self._submitted.clear()
            self._waiting.clear()

    def _start(self) -> Crew:
        self._crew = Crew(self._job, self._threads, self._hooks)
        self._supply = self._new_supply() if self._new_supply else None
        planned = [*self._submitted, *self._waiting]
        self._submitted, self._waiting, self._bytes_waiting = deque(), deque(), 0
        self._steps = itertools.chain([upcoming.step for upcoming in planned], self._steps)
        return self._crew

    def _feed(self, crew: Crew, *, insist: bool) -> None:
        """`insist` waits for the next batch's records if the threads have nothing else."""
        while True:
            while self._supply and self._may_fetch_more() and self._plan_another():
                pass
            if len(self._submitted) >= self._depth or not (self._waiting or self._plan_another()):
                return
            upcoming, fetched = self._waiting[0], None
            if delivery := upcoming.delivery:
                if not (insist and not self._submitted) and not delivery.has_arrived():
                    return
                began = time.perf_counter()
                fetched = delivery.wait()
                self._note_wait(time.perf_counter() - began)
                self._bytes_waiting -= delivery.new_bytes
            _, records, occurrences = upcoming.draw
            crew.submit(records, self._order.seed, self._order.epoch, occurrences, fetched)
            self._submitted.append(self._waiting.popleft())

    def _may_fetch_more(self) -> bool:
        count = len(self._waiting)
        has_room = self._bytes_waiting < _MOST_BYTES_FETCHED and count < _MOST_BATCHES_FETCHED
        return has_room or count < _FEWEST_BATCHES

    def _plan_another(self) -> bool:
        step = next(self._steps, None)
        if step is None:
            return False
        upcoming = _Upcoming(step, self._order.share(*step[:4]))
        if self._supply:
            upcoming.delivery = self._supply.send_for(upcoming.draw)
            self._bytes_waiting += upcoming.delivery.new_bytes
        self._waiting.append(upcoming)
        return True
