"""The classes of several sets, joined by name."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tonearm._dataset.classes.joining import NamedShard, in_one_spelling, joined_names, label_map
from tonearm._errors import UsageError, printable, warn
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING

if TYPE_CHECKING:
    from tonearm._dataset.split import Split


class ConcatClasses:
    """It answers what `Classes` does. Each set's own classes read that set's stored labels."""

    label_maps = None

    def __init__(self, names: list[str] | None, splits: Sequence["Split"]) -> None:
        self.names = names
        self.numbering: dict[str, int] = {}
        self._splits = splits

    @cached_property
    def count(self) -> int:
        if self.names is None:
            return max(split.classes.count for split in self._splits)
        return max(len(self.names), *(split.options.num_classes or 0 for split in self._splits))

    def names_at_hand(self, *, whole: bool) -> list[str] | None:
        return self.names

    def quick_names(self) -> list[str]:
        return self.names or []

    def caption(self, label: int) -> str:
        names = self.quick_names()
        if 0 <= label < len(names):
            return names[label]
        return "no label" if label == MISSING else str(label)

    def declared_labels(self, labels: Numbers) -> Numbers | None:
        return None if self.names is None else np.arange(len(self.names))


def described(number: int, split: "Split") -> str:
    return f"dataset {number} ({printable(split.source.shards[0].path)})"


def join_classes(
    splits: Sequence["Split"],
    own_names: Sequence[Sequence[str] | None],
    given: list[str] | None,
    what: str,
) -> tuple[list[str], list[dict[int, int]]] | None:
    """The joined names, and each set's map from its own labels. None if no set has names.

    A set with nothing to name has an empty list in `own_names`. `what` is for messages.
    """
    unnamed = [number for number, names in enumerate(own_names) if names is None]
    if not any(own_names) and not (unnamed and given):
        if len({tuple(splits[number].selection.folders) for number in unnamed}) > 1:
            warn(
                f"These datasets have no names for their {what}, so they are joined by number: "
                "each number is assumed to mean the same class in all of them. To join by name, "
                "pass classes= to each dataset."
            )
        return None
    if unnamed:
        raise UsageError(
            f"concat joins classes by name, and {described(unnamed[0], splits[unnamed[0]])} has "
            f"no names for its {what}. Give it classes=, in the order of its numbers."
        )
    named = [
        NamedShard(split.source.shards[0].path, dict(enumerate(names or ())))
        for split, names in zip(splits, own_names, strict=True)
    ]
    named = in_one_spelling(named, given or [])
    joined = given or joined_names(named)
    return joined, [label_map(one, joined) for one in named]
