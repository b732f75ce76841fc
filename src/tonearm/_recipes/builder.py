"""Collects a recipe's native instructions, and what is known of the image after each op."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tonearm import _native

Argument: TypeAlias = float | Sequence[float] | _native.Method | _native.Sampling


class Instruction(NamedTuple):
    name: str
    arguments: dict[str, Argument]
    probability: float
    stream: int
    is_for_pairs: bool


class PlanBuilder:
    """Each op in turn emits its instructions here, and records its effect on the image."""

    def __init__(self) -> None:
        # A new run of instructions starts after each of the user's functions.
        self.runs: list[list[Instruction]] = [[]]
        # The height and width, or None while they depend on the image.
        self.size: tuple[int, int] | None = None
        # The values of black and white, or None once the values have no such meaning.
        self.value_range: tuple[float, float] | None = (0, 255)
        self.makes_floats = False
        # The scales and shifts of each change of range. None is one that depends on the pixels.
        self.rescalings: list[tuple[Sequence[float], Sequence[float]] | None] = []
        # How the whole picture is resized when it is shown beside the result.
        self.display_method = _native.Method.bilinear
        self.flatten = False
        self.cast: str | None = None
        # Whether a mixup, cutmix or cast has ended the recipe.
        self.has_ended = False
        # Whether images are blended, which would round them if they were bytes.
        self.blends_images = False
        # Whether a draw depends on where the objects are.
        self.looks_at_objects = False
        self.source_checks: list[Callable[[int, bool], None]] = []
        self._stream_uses: Counter[str] = Counter()

    @property
    def follows_function(self) -> bool:
        return len(self.runs) > 1

    def emit(
        self,
        name: str,
        arguments: dict[str, Argument],
        *,
        stream_key: str,
        p: float = 1,
        for_pairs: bool = False,
    ) -> None:
        """Add the native instruction `name`, which is applied with probability `p`.

        `stream_key` seeds its draws, so a released key must never change. Seeding by a key, and
        not by the place in the recipe, means that adding an op leaves the others' draws alone.
        `for_pairs` has a change of values applied to a `Paired` target too.
        """
        stream = zlib.crc32(stream_key.encode()) << 32 | self._stream_uses[stream_key]
        self._stream_uses[stream_key] += 1
        self.runs[-1].append(Instruction(name, arguments, p, stream, for_pairs))

    def check_source(self, check: Callable[[int, bool], None]) -> None:
        """Have `check(channels, floats)` called once the stored pixels are known."""
        # A user's function may change both the channels and the type.
        if not self.follows_function:
            self.source_checks.append(check)
