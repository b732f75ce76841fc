"""Which records an epoch holds, and in what order."""

import hashlib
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
        table = split.source
        # Odd, so that the lanes of a set with a round size do not all change blocks together.
        self.block_length = _BLOCK_BYTES * len(table) // max(table.bytes, 1) | 1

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
