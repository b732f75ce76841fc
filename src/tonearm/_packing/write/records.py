"""Making a split's records on several threads, in an order that does not depend on them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tonearm._errors import TonearmError, option, printable
from tonearm._limits import limits
from tonearm._packing.items import BadAnnotation, Item, Part
from tonearm._packing.write.annotations import CannotResize
from tonearm._packing.write.convert import Converter, StoredImage
from tonearm._packing.write.layouts import RecordMaker, frame_annotated
from tonearm._parallel import ordered_map
from tonearm._records.features import Example
from tonearm._schema.class_map import MISSING

_TASK_BYTES = 1 << 20
_MAX_IN_A_TASK = 256


class Made(NamedTuple):
    """A framed record, or with no frame, what is wrong with the item."""

    frame: bytes
    changes: tuple[str, ...] = ()
    problem: str = ""
    objects: int = 0
    signs: tuple[tuple[Enum, str], ...] = ()
    is_annotated: bool = False


@dataclass
class PackTally:
    counts: Counter[str] = field(default_factory=Counter)
    # The problem with each image that was left out.
    bad: dict[str, str] = field(default_factory=dict)
    # Where each sign of a mistake in the annotations was seen.
    signs: defaultdict[Enum, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, other: "PackTally") -> None:
        self.counts.update(other.counts)
        self.bad |= other.bad
        for sign, places in other.signs.items():
            self.signs[sign] += places


@dataclass(frozen=True)
class Framer:
    converter: Converter
    maker: RecordMaker
    threads: int
    skip_bad: bool

    def frames(
        self, part: Part, tally: PackTally, advance: Callable[[int], None] | None = None
    ) -> Generator[bytes, None, None]:
        """One for each item, and empty for one that is left out."""
        limits()
        converter = self.converter.for_part(part)
        with closing(_make_records(part, converter, self.maker, self.threads)) as made:
            for index, (frame, changes, problem, objects, signs, is_annotated) in enumerate(made):
                if problem:
                    tally.bad[part.describe(index)] = problem
                elif not is_annotated and part.labels[index] == MISSING:
                    tally.counts["unlabelled"] += 1
                if changes:
                    tally.counts.update(changes)
                if objects:
                    tally.counts["objects"] += objects
                for sign, place in signs:
                    tally.signs[sign].append(place)
                if advance:
                    advance(1)
                # Once the pack is bound to fail, the rest is only checked, to list all that is bad.
                yield b"" if tally.bad and not self.skip_bad else frame


def _make_record(
    item: Item, stored: StoredImage, label: int, columns: Example, maker: RecordMaker
) -> Made:
    if item.annotate is None:
        frame = maker.frame(item, stored, label, columns)
        return Made(
            frame, stored.changes, is_annotated=item.is_annotated or maker.has_target(columns)
        )
    try:
        features, signs, objects = item.annotate(stored.reshaping)
    except BadAnnotation as error:
        return Made(b"", problem=str(error))
    frame = frame_annotated(item, stored, features)
    return Made(
        frame, stored.changes, objects=objects, signs=tuple(signs.items()), is_annotated=True
    )


def _make_records(
    part: Part, converter: Converter, maker: RecordMaker, threads: int
) -> Generator[Made, None, None]:
    def task(share: range) -> tuple[list[Made], int]:
        try:
            return make(share)
        except MemoryError:
            if len(share) == 1:
                raise TonearmError(
                    f"{part.describe(share[0])}: there is not enough memory to pack this image. "
                    f"Free some, or pack fewer at once with {option('threads', 1)}."
                ) from None
        # One at a time, they either fit or show which does not.
        singles = [task(range(index, index + 1)) for index in share]
        return [made[0] for made, _ in singles], sum(weight for _, weight in singles)

    def make(share: range) -> tuple[list[Made], int]:
        items = part.items.load(part.positions[share.start : share.stop].tolist())
        labels = part.labels[share.start : share.stop].tolist()
        made, weight = [], 1
        for index, item, stored, label in zip(
            share, items, converter.convert(items), labels, strict=True
        ):
            if isinstance(stored, str):
                made.append(Made(b"", problem=stored))
                continue
            assert isinstance(item, Item)
            try:
                made.append(_make_record(item, stored, label, part.features(index), maker))
            except CannotResize as error:
                raise TonearmError(
                    f"{part.describe(index)}: {printable(error)}, so it cannot be shrunk with the "
                    f"image. Pack these records without {option('max_side')}."
                ) from None
            weight += max(len(made[-1].frame), len(item.image))
        return made, weight

    def shares() -> Iterator[range]:
        start = 0
        while start < len(part):
            share = range(start, min(start + length, len(part)))
            yield share
            start = share.stop

    length = 1
    with closing(ordered_map(task, shares(), threads, "tonearm-pack", ahead=3 * threads)) as tasks:
        for made, weight in tasks:
            # Tasks grow gradually, so that a few small files do not invite hundreds of large ones.
            length = max(1, min(_TASK_BYTES * len(made) // weight, 2 * length, _MAX_IN_A_TASK))
            yield from made
