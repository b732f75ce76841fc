"""How long a loop has waited for its batches."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class LoaderStats:
    """The timing of one epoch in this process, from its first `next()` to its latest.

    Attributes:
        epoch: The epoch, counted from 0.
        batches: The number of batches delivered so far.
        records: The number of records in those batches.
        seconds: The time that has passed.
        wait_seconds: The part of that time that the loop spent waiting inside `next()`.
        wait_fraction: `wait_seconds` as a fraction of `seconds`.
    """

    __module__ = "tonearm"

    epoch: int
    batches: int
    records: int
    seconds: float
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
