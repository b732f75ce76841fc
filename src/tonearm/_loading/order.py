"""Which records an epoch holds, in what order, and how its steps are shared among ranks."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tonearm import _native
from tonearm._dataset.dataset import Dataset
from tonearm._records.features import Numbers


class EpochOrder:
    """A pure function of its arguments. `positions` is what the user's `order` gave."""

    def __init__(
        self, dataset: Dataset, positions: Numbers | None, shuffle: bool, seed: int, epoch: int
    ) -> None:
        self.seed = seed
        self.epoch = epoch
        self._shuffle = shuffle
        self._listed = dataset._numbers if positions is None else dataset._record_numbers(positions)
        self._count = len(dataset) if positions is None else len(positions)
        self._occurrences = None if self._listed is None else _occurrences(self._listed)
        self.checksum = None
        if positions is not None:
            self.checksum = hashlib.blake2b(positions.data, digest_size=8).hexdigest()

    def __len__(self) -> int:
        return self._count

    def stretch(self, start: int, stop: int) -> tuple[Numbers, Numbers | None]:
        """Record numbers, and which occurrence of its record each one is, if any repeats."""
        if self._shuffle:
            places = _native.shuffled(self._count, self.seed, self.epoch, start, stop)
        else:
            places = np.arange(start, stop, dtype=np.int64)
        if self._listed is None:
            return places, None
        repeats = self._occurrences
        return self._listed[places], None if repeats is None else repeats[places]


def _occurrences(records: Numbers) -> Numbers | None:
    by_record = np.argsort(records, kind="stable")
    in_order = records[by_record]
    earlier = np.arange(len(records)) - np.searchsorted(in_order, in_order)
    if not earlier.any():
        return None
    occurrences = np.empty_like(records)
    occurrences[by_record] = earlier
    return occurrences


@dataclass(frozen=True)
class Step:
    """This rank takes [start, stop) of the order. All ranks together get as far as `reached`."""

    start: int
    stop: int
    reached: int
    last: bool


@dataclass(frozen=True)
class Batching:
    batch_size: int
    drop_last: bool
    rank: int
    world_size: int

    def step_count(self, records: int) -> int:
        full, rest = divmod(records, self.batch_size * self.world_size)
        return full + (rest > 0 and not self.drop_last)

    def steps(self, begin: int, end: int) -> Iterator[Step]:
        """Each step takes the order's next stretch, so one number says how far all have got."""
        count = self.step_count(end - begin)
        for number in range(count):
            reached = min(begin + self.batch_size * self.world_size, end)
            # Leave the last step a record for every rank, if this one can spare them.
            if number == count - 2 and not self.drop_last and self.batch_size > 1:
                reached = min(reached, end - self.world_size)
            share, extra = divmod(reached - begin, self.world_size)
            start = begin + self.rank * share + min(self.rank, extra)
            yield Step(start, start + share + (self.rank < extra), reached, number == count - 1)
            begin = reached
