"""Keeping the threads busy with an epoch's next batches, within a bound on memory."""

import itertools
from collections import deque
from collections.abc import Iterator

from tonearm import _native
from tonearm._loading.hooks import Hooks
from tonearm._loading.order import EpochOrder, Step
from tonearm._records.crew import Crew
from tonearm._records.features import Numbers

_MOST_BYTES = 64 << 20
# With fewer, threads would idle each time a batch ends.
_FEWEST_BATCHES = 2
# Enough to ride out a consumer that wakes late, when batches take under a millisecond.
_USUAL_BATCHES = 6
_RECORDS_PER_THREAD = 4


class ReadAhead:
    """True while batches remain."""

    def __init__(
        self, job: _native.Job, hooks: Hooks, threads: int, order: EpochOrder, steps: Iterator[Step]
    ) -> None:
        self._job = job
        self._hooks = hooks
        self._threads = threads
        self._order = order
        self._steps = steps
        self._pending: deque[tuple[Step, Numbers, Numbers | None]] = deque()
        self._crew: Crew | None = None
        self._extend_to(_FEWEST_BATCHES)

    def __bool__(self) -> bool:
        return bool(self._pending)

    def take(self) -> tuple[Step, Numbers, _native.Batch]:
        if self._crew is None or self._crew.lost_in_fork:
            self._crew = Crew(self._job, self._threads, self._hooks)
            for _, records, occurrences in self._pending:
                self._submit(records, occurrences)
        batch = self._crew.take()
        step, records, _ = self._pending.popleft()

        wanted = max(_USUAL_BATCHES, _RECORDS_PER_THREAD * self._threads // max(len(records), 1))
        affordable = _MOST_BYTES // max(batch.image_bytes(), 1)
        self._extend_to(max(_FEWEST_BATCHES, min(wanted, affordable)))
        if not self._pending:
            self.close()
        return step, records, batch

    def close(self) -> None:
        if self._crew is not None:
            self._crew.close()
            # A traceback can keep this object alive, and must not keep the files open.
            self._crew = None

    def _extend_to(self, depth: int) -> None:
        for step in itertools.islice(self._steps, max(depth - len(self._pending), 0)):
            records, occurrences = self._order.stretch(step.start, step.stop)
            self._pending.append((step, records, occurrences))
            self._submit(records, occurrences)

    def _submit(self, records: Numbers, occurrences: Numbers | None) -> None:
        if self._crew is not None:
            self._crew.submit(records, self._order.seed, self._order.epoch, occurrences)
