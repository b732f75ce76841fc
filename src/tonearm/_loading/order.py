"""Which records an epoch holds, in what order, and how that is cut into steps and shares."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._loading.spec import Shuffle
from tonearm._records.features import Numbers

# Saved state depends on this.
_BLOCK_BYTES = 2 << 20


class Draw(NamedTuple):
    # In the list of records, before it is shuffled.
    places: Numbers
    records: Numbers
    # Which occurrence of its record each one is, if any repeats.
    occurrences: Numbers | None


class EpochOrder:
    """A pure function of its arguments. `positions` is what the user's `order` gave."""

    def __init__(
        self, split: Split, positions: Numbers | None, shuffle: Shuffle, seed: int, epoch: int
    ) -> None:
        self.seed = seed
        self.epoch = epoch
        self.shuffle = shuffle
        self._listed = split.records if positions is None else split.records_at(positions)
        self._positions = positions
        if shuffle == "blocks" and self._listed is not None:
            by_record = np.argsort(self._listed, kind="stable")
            self._listed = self._listed[by_record]
            self._positions = by_record if positions is None else positions[by_record]
        self._count = len(split) if positions is None else len(positions)
        self._occurrences = None if self._listed is None else _occurrences(self._listed)
        self.checksum = None
        if positions is not None:
            self.checksum = hashlib.blake2b(positions.data, digest_size=8).hexdigest()
        source = split.source
        # Odd, so that the lanes of a set with a round size do not all change blocks together.
        self.block_length = _BLOCK_BYTES * len(source) // max(source.nbytes, 1) | 1

    def __len__(self) -> int:
        return self._count

    def share(self, begin: int, end: int, start: int, stop: int) -> Draw:
        """One rank's part [start, stop) of a step that covers [begin, end) of the order.

        Whatever lies past `end` is repeats, for which the order begins again.
        """
        places = self._places(begin, end, min(start, end), min(stop, end))
        if stop > end:
            turns = np.arange(max(start, end) - end, stop - end) % self._count
            places = np.concatenate([places, self._first_places(int(turns.max()) + 1)[turns]])
        repeats = self._occurrences
        return Draw(places, self._records(places), None if repeats is None else repeats[places])

    def positions(self, draw: Draw) -> Numbers:
        """Where each of the draw's records is in the split."""
        return draw.places if self._positions is None else self._positions[draw.places]

    def _first_places(self, count: int) -> Numbers:
        return self._places(0, count, 0, count)

    def _places(self, begin: int, end: int, start: int, stop: int) -> Numbers:
        if self.shuffle == "blocks":
            turns = np.arange(begin, end, dtype=np.int64)
            if stop - start < end - begin:
                # By lanes, so that each rank fetches only its own share of the blocks.
                lanes = np.take(_native.LANE_OF, turns % len(_native.LANE_OF))
                turns = np.sort(
                    turns[np.argsort(lanes, kind="stable")[start - begin : stop - begin]]
                )
            block = self.block_length
            return _native.block_shuffled(self._count, block, self.seed, self.epoch, turns)
        if self.shuffle:
            return _native.shuffled(self._count, self.seed, self.epoch, start, stop)
        return np.arange(start, stop, dtype=np.int64)

    def block(self, number: int) -> Numbers:
        """The records whose places, divided by `block_length`, give `number`."""
        start = number * self.block_length
        return self._records(np.arange(start, min(start + self.block_length, self._count)))

    def _records(self, places: Numbers) -> Numbers:
        return places if self._listed is None else self._listed[places]


def _occurrences(records: Numbers) -> Numbers | None:
    by_record = np.argsort(records, kind="stable")
    in_order = records[by_record]
    earlier = np.arange(len(records)) - np.searchsorted(in_order, in_order)
    if not earlier.any():
        return None
    occurrences = np.empty_like(records)
    occurrences[by_record] = earlier
    return occurrences


class Step(NamedTuple):
    """All ranks together take [begin, reached) of the order, and this one [start, stop).

    In a padded step, the ranks' shares go on past `reached`, and that much is repeats.
    """

    begin: int
    reached: int
    start: int
    stop: int
    last: bool
    is_padded: bool = False

    @property
    def repeats(self) -> int:
        """How many of this rank's records, at the end of its share, are repeats."""
        return max(self.stop - max(self.start, self.reached), 0)


@dataclass(frozen=True)
class Batching:
    # For all ranks together.
    step_size: int
    drop_last: bool
    rank: int
    world_size: int
    # If not zero, every rank's share of a step has one size, which is a multiple of this.
    even_multiple: int = 0

    def step_count(self, records: int) -> int:
        full, rest = divmod(records, self.step_size)
        return full + (rest > 0 and not self.drop_last)

    def steps(self, begin: int, end: int) -> Iterator[Step]:
        """Each step takes the order's next stretch, so one number says how far all have got."""
        return self._even_steps(begin, end) if self.even_multiple else self._exact_steps(begin, end)

    def _even_steps(self, begin: int, end: int) -> Iterator[Step]:
        count, unit = self.step_count(end - begin), self.even_multiple * self.world_size
        for number in range(count):
            reached = min(begin + self.step_size, end)
            padding = -(reached - begin) % unit
            share = (reached - begin + padding) // self.world_size
            start = begin + self.rank * share
            yield Step(begin, reached, start, start + share, number == count - 1, padding > 0)
            begin = reached

    def _exact_steps(self, begin: int, end: int) -> Iterator[Step]:
        count = self.step_count(end - begin)
        for number in range(count):
            reached = min(begin + self.step_size, end)
            # Leave the last step a record for every rank, if this one can spare them.
            if number == count - 2 and not self.drop_last and self.step_size > self.world_size:
                reached = min(reached, end - self.world_size)
            share, extra = divmod(reached - begin, self.world_size)
            start = begin + self.rank * share + min(self.rank, extra)
            stop = start + share + (self.rank < extra)
            yield Step(begin, reached, start, stop, number == count - 1)
            begin = reached
