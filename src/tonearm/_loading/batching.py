"""Cutting an epoch's order into steps, and each step into the ranks' shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Step(NamedTuple):
    """All ranks together take [begin, reached) of the order, and this one [start, stop)."""

    begin: int
    reached: int
    start: int
    stop: int
    last: bool


@dataclass(frozen=True)
class Batching:
    # For all ranks together.
    step_size: int
    drop_last: bool
    rank: int
    world_size: int

    def step_count(self, records: int) -> int:
        full, rest = divmod(records, self.step_size)
        return full + (rest > 0 and not self.drop_last)

    def steps(self, begin: int, end: int) -> Iterator[Step]:
        """Each step takes the order's next stretch, so one number says how far all have got."""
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
