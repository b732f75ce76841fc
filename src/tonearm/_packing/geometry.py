"""What packing does to an image's shape. Each size is a height and a width."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

Size: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Shrinking:
    before: Size
    after: Size

    def scale(self, axis: int) -> float:
        return self.after[axis] / self.before[axis]

    def nearest(self, grid: np.ndarray) -> np.ndarray:
        """Takes the value at the nearest pixel centre, so that no new one is made up."""
        if self.before == self.after:
            return grid
        rows, columns = (
            ((np.arange(after) + 0.5) * before / after).astype(np.int64)
            for before, after in zip(self.before, self.after, strict=True)
        )
        return grid[np.ix_(rows, columns)]


class Turn(NamedTuple):
    """An EXIF orientation, as the steps that make the image upright, in this order."""

    transpose: bool = False
    mirror: bool = False
    flip: bool = False

    @classmethod
    def of_orientation(cls, orientation: int) -> "Turn":
        return cls(
            orientation in (5, 6, 7, 8), orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
        )

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size

    def grid(self, grid: np.ndarray) -> np.ndarray:
        grid = grid.T if self.transpose else grid
        return grid[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]

    def points(self, fractions: np.ndarray) -> np.ndarray:
        """The last axis is x, then y."""
        fractions = fractions[..., ::-1] if self.transpose else fractions
        return np.where([self.mirror, self.flip], 1 - fractions, fractions)


NO_TURN = Turn()


class Reshaping(NamedTuple):
    """The turn comes first."""

    turn: Turn
    resize: Shrinking

    @property
    def before(self) -> Size:
        return self.turn.size(self.resize.before)

    def grid(self, grid: np.ndarray) -> np.ndarray:
        return self.resize.nearest(self.turn.grid(grid))
