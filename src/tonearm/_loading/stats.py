"""How long a loop has waited for its batches."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class LoaderStats:
    """One epoch so far, in this process, from its first `next()` to its latest."""

    __module__ = "tonearm"

    epoch: int
    batches: int
    records: int
    seconds: float
    # The part of `seconds` that the loop spent inside `next()`, and that part as a fraction.
    wait_seconds: float
    wait_fraction: float

    def __str__(self) -> str:
        return (
            f"Epoch {self.epoch}: {self.records:,} records in {self.seconds:.1f} s, of which "
            f"{self.wait_seconds:.1f} s ({self.wait_fraction:.0%}) were spent waiting for data"
        )


class WaitTimer:
    """A context manager that surrounds each of an epoch's `next()` calls."""

    def __init__(self) -> None:
        self.epoch = 0
        self._batches = self._records = 0
        self._waited = 0.0
        self._began = self._asked = self._answered = time.perf_counter()

    def __enter__(self) -> None:
        self._asked = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._answered = time.perf_counter()
        self._waited += self._answered - self._asked

    def count_batch(self, records: int) -> None:
        self._batches += 1
        self._records += records

    def stats(self) -> LoaderStats:
        seconds = self._answered - self._began
        fraction = min(self._waited / seconds, 1) if seconds else 0.0
        return LoaderStats(
            self.epoch, self._batches, self._records, seconds, self._waited, fraction
        )
