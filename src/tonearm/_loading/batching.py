"""Cutting an epoch's order into steps, and each step into the ranks' shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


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
