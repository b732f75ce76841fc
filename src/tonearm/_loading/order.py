"""Which records an epoch holds, in what order, and how that is cut into steps and shares."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._loading.sampling import Sampling
from tonearm._loading.spec import LoaderSpec
from tonearm._records.features import Numbers

# Saved state depends on this.
_BLOCK_BYTES = 2 << 20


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

    @property
    def can_leave_ranks_empty(self) -> bool:
        return self.world_size > 1 and not (self.drop_last or self.even_multiple)

    def step_count(self, records: int) -> int:
        full, rest = divmod(records, self.step_size)
        return full + (rest > 0 and not self.drop_last)

    def steps(self, begin: int, end: int) -> Iterator[Step]:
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
        count, size = self.step_count(end - begin), self.step_size
        # All but the last two are alike.
        first, last = self._share_of(size)
        for _ in range(count - 2):
            yield Step(begin, begin + size, begin + first, begin + last, False)
            begin += size
        for number in range(max(count - 2, 0), count):
            reached = min(begin + self.step_size, end)
            # Leave the last step a record for every rank, if this one can spare them.
            if number == count - 2 and not self.drop_last and self.step_size > self.world_size:
                reached = min(reached, end - self.world_size)
            first, last = self._share_of(reached - begin)
            yield Step(begin, reached, begin + first, begin + last, number == count - 1)
            begin = reached

    def _share_of(self, records: int) -> tuple[int, int]:
        share, extra = divmod(records, self.world_size)
        start = self.rank * share + min(self.rank, extra)
        return start, start + share + (self.rank < extra)


class Draw(NamedTuple):
    # In the list of records, before it is shuffled.
    places: Numbers
    records: Numbers
    # Which occurrence of its record each one is, if any repeats.
    occurrences: Numbers | None
    # As `Sampling.partners` gives them.
    partners: Numbers | None = None
    bucket: tuple[int, int] | None = None


class EpochOrder:
    """A pure function of its arguments. `positions` is what the user's `order` gave.

    It depends on `step_size`, the batch size of all ranks together, only where there are buckets.
    """

    def __init__(
        self,
        spec: LoaderSpec,
        sampling: Sampling,
        epoch: int,
        positions: Numbers | None,
        step_size: int | None,
    ) -> None:
        split, buckets = spec.split, sampling.buckets
        mix = sampling.mix if positions is None else None
        self.seed, self.epoch, self.step_size = spec.seed, epoch, step_size
        # Buckets and mixes would pull the blocks apart in any case.
        self.shuffle = bool(spec.shuffle) if mix or buckets else spec.shuffle
        self.is_scattered = spec.is_scattered
        self._sampling = sampling
        self._count = mix.length if mix else len(split if positions is None else positions)
        self._parts = mix.parts_in(epoch) if mix else None

        identity: list[bytes | memoryview] = [] if positions is None else [positions.data]
        identity += [mix.identity] if mix else []
        identity += [buckets.identity, str(step_size).encode()] if buckets else []
        self.checksum = None
        if identity:
            self.checksum = hashlib.blake2b(b"".join(identity), digest_size=8).hexdigest()

        self._positions = positions = mix.positions if mix else positions
        self._listed = split.records if positions is None else split.records_at(positions)
        if self.shuffle == "blocks" and self._listed is not None:
            by_record = np.argsort(self._listed, kind="stable")
            self._listed = self._listed[by_record]
            self._positions = by_record if positions is None else positions[by_record]
        self._occurrences = None if self._listed is None else _occurrences(self._listed)
        source = split.source
        # Odd, so that the lanes of a set with a round size do not all change blocks together.
        self.block_length = _BLOCK_BYTES * len(source) // max(source.nbytes, 1) | 1

        # With buckets: the whole order, and where each stretch of one bucket's records begins.
        self._grouped: tuple[Numbers, Numbers | None] | None = None
        self._bounds = np.array([0, self._count])
        if buckets and step_size and self._count:
            places, passes = self._stretch(0, self._count)
            numbers = buckets.numbers[self.positions(places)]
            turns, self._bounds = _grouped(numbers, step_size, bool(self.shuffle))
            self._grouped = places[turns], None if passes is None else passes[turns]

    def __len__(self) -> int:
        return self._count

    def stretches(self, begin: int = 0) -> Numbers:
        """The lengths of what is left from `begin` on. Each is cut into steps of its own."""
        lengths: Numbers = np.diff(np.maximum(self._bounds, begin))
        return lengths

    def step_count(self, batching: Batching, begin: int = 0) -> int:
        full, rest = np.divmod(self.stretches(begin), batching.step_size)
        return int(full.sum() + (0 if batching.drop_last else np.count_nonzero(rest)))

    def steps(self, batching: Batching, begin: int, end: int) -> Iterator[Step]:
        """Each takes the order's next records, so one number says how far all ranks have got."""
        if self._grouped is None:
            return batching.steps(begin, end)
        has_enough = len(self) >= self.step_count(batching) * batching.world_size
        if batching.can_leave_ranks_empty and has_enough:
            # A run that resumes must go on with the steps that it would have taken.
            cuts = self._cuts(batching, 0, end)
            cuts = cuts[cuts >= begin] if begin in cuts else self._cuts(batching, begin, end)
        else:
            cuts = self._bounds.clip(begin, end)
        bounds = np.unique(cuts).tolist()
        steps = itertools.chain.from_iterable(map(batching.steps, bounds, bounds[1:]))
        following = itertools.pairwise(itertools.chain(steps, [None]))
        return (step._replace(last=after is None) for step, after in following if step)

    def _cuts(self, batching: Batching, begin: int, end: int) -> Numbers:
        """The steps' bounds, moved so that each has a record for every rank, if there are enough.

        A step that takes some from its neighbour has one for each rank, so no batch mixes buckets.
        """
        bounds = np.unique(self._bounds.clip(begin, end))
        seconds = bounds[:-1] + batching.step_size
        cuts = np.union1d(bounds, seconds[seconds < bounds[1:]])
        needed = np.arange(len(cuts)) * batching.world_size
        if end - needed[-1] < begin:
            return bounds
        spare = np.minimum.accumulate((cuts - needed)[::-1])[::-1]
        moved: Numbers = np.maximum(spare, begin) + needed
        return moved

    def share(self, step: Step) -> Draw:
        """This rank's records in a step."""
        begin, end, start, stop = step[:4]
        places, passes = self._share(begin, end, min(start, end), min(stop, end))
        if stop > end:
            # For repeats the order begins again, or with buckets, the step does.
            first, count = (0, self._count) if self._grouped is None else (begin, end - begin)
            turns = np.arange(max(start, end) - end, stop - end) % count
            more, more_passes = self._stretch(first, first + int(turns.max()) + 1)
            places = np.concatenate([places, more[turns]])
            if passes is not None and more_passes is not None:
                passes = np.concatenate([passes, more_passes[turns]])
        occurrences = self._occurrences_at(places, passes)
        sampling, records, partners, bucket = self._sampling, self._records(places), None, None
        if sampling.partner_ops:
            partners = sampling.partners(self.seed, self.epoch, records, occurrences)
        if sampling.buckets and self._grouped:
            position = self.positions(self._grouped[0][min(start, end - 1)])
            bucket = sampling.buckets.sizes[sampling.buckets.numbers[position]]
        return Draw(places, records, occurrences, partners, bucket)

    def joint_shares(self, steps: Sequence[Step]) -> tuple[Draw, list[Draw]] | None:
        """All the records of consecutive steps, and each one's share, at less cost than `share`.

        None unless they are whole steps of one size, with no buckets or partners.
        """
        begin, end = steps[0].begin, steps[-1].reached
        size = (end - begin) // len(steps)
        is_alike = all(step[1] - step[0] == size == step[3] - step[2] for step in steps)
        if not is_alike or steps[-1].is_padded or self._grouped or self._sampling.partner_ops:
            return None
        places, passes = self._stretch(begin, end)
        records, rows = self._records(places), list(places.reshape(-1, size))
        own = rows if records is places else records.reshape(-1, size)
        occurrences = self._occurrences_at(places, passes)
        each = [None] * len(steps) if occurrences is None else occurrences.reshape(-1, size)
        return Draw(places, records, occurrences), list(map(Draw, rows, own, each))

    def positions(self, places: Numbers) -> Numbers:
        """Where each of these is in the split."""
        return places if self._positions is None else self._positions[places]

    def _stretch(self, start: int, stop: int) -> tuple[Numbers, Numbers | None]:
        return self._share(start, stop, start, stop)

    def _share(self, begin: int, end: int, start: int, stop: int) -> tuple[Numbers, Numbers | None]:
        """Places, and in a mix, how often each has come before in this epoch."""
        if self._grouped:
            places, passes = self._grouped
            return places[start:stop].copy(), None if passes is None else passes[start:stop]
        if self._parts:
            return _native.mixed(
                self._parts, bool(self.shuffle), self.seed, self.epoch, start, stop
            )
        if self.shuffle == "blocks":
            turns = np.arange(begin, end, dtype=np.int64)
            if stop - start < end - begin:
                # By lanes, so that each rank fetches only its own share of the blocks.
                lanes = np.take(_native.LANE_OF, turns % len(_native.LANE_OF))
                turns = np.sort(
                    turns[np.argsort(lanes, kind="stable")[start - begin : stop - begin]]
                )
            block = self.block_length
            return _native.block_shuffled(self._count, block, self.seed, self.epoch, turns), None
        if self.shuffle:
            return _native.shuffled(self._count, self.seed, self.epoch, start, stop), None
        return np.arange(start, stop, dtype=np.int64), None

    def block(self, number: int) -> Numbers:
        """The records whose places, divided by `block_length`, give `number`."""
        start = number * self.block_length
        return self._records(np.arange(start, min(start + self.block_length, self._count)))

    def _occurrences_at(self, places: Numbers, passes: Numbers | None) -> Numbers | None:
        if (repeats := self._occurrences) is None:
            return passes
        occurrences: Numbers = repeats[places] + (0 if passes is None else passes * len(repeats))
        return occurrences

    def _records(self, places: Numbers) -> Numbers:
        return places if self._listed is None else self._listed[places]


def _grouped(
    buckets: npt.NDArray[np.uint16], step_size: int, is_shuffled: bool
) -> tuple[Numbers, Numbers]:
    """An order's turns, gathered into stretches of one bucket each, and the stretches' bounds.

    A stretch is a step. A bucket's last one also takes what is left over, so that ranks can share
    that as they do the end of an epoch, and the order is the same for any number of ranks.
    """
    by_bucket = np.argsort(buckets, kind="stable")
    ends = np.unique([0, *np.cumsum(np.bincount(buckets))]).tolist()
    starts = np.concatenate(
        [
            np.arange(first, max(end - step_size, first) + 1, step_size)
            for first, end in itertools.pairwise(ends)
        ]
    )
    lengths = np.diff(starts, append=len(buckets))
    # By their first records, the rare buckets would all come early in every shuffled epoch.
    in_turn = np.argsort(by_bucket[starts + lengths // 2 * is_shuffled])
    bounds = np.concatenate([[0], np.cumsum(lengths[in_turn])])
    shifts = np.repeat(starts[in_turn] - bounds[:-1], lengths[in_turn])
    return by_bucket[shifts + np.arange(len(buckets))], bounds


def _occurrences(records: Numbers) -> Numbers | None:
    by_record = np.argsort(records, kind="stable")
    in_order = records[by_record]
    earlier = np.arange(len(records)) - np.searchsorted(in_order, in_order)
    if not earlier.any():
        return None
    occurrences = np.empty_like(records)
    occurrences[by_record] = earlier
    return occurrences
