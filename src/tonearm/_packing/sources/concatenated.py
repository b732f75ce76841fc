"""The records of concatenated datasets, each read as its own set stores it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tonearm._dataset.classes.concatenated import join_classes
from tonearm._dataset.concat.split import ConcatSplit
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._errors import UsageError
from tonearm._packing.items import Item, Items
from tonearm._packing.sources.object_numbers import OBJECT_LABEL_KEY, RenumberedObjects
from tonearm._packing.sources.record_items import RecordItems
from tonearm.targets import Objects


class JoinedObjects(NamedTuple):
    classes: dict[int, str]
    # For each part, from its own labels to those of `classes`.
    numbers: list[dict[int, int]]


def items_of(split: Split) -> Items:
    if not isinstance(split, ConcatSplit):
        return RecordItems(split, split.has_given_labels)
    flat = split.flattened()
    parts = [
        replace(
            p,
            schema=replace(
                p.schema, image=replace(p.schema.image, channels=split.schema.image.channels)
            ),
        )
        for p in flat.parts
    ]
    if split.schema.label is None:
        parts = [part.without_label() for part in parts]
    items: list[Items] = [RecordItems(part, split.has_given_labels) for part in parts]
    if objects := joined_objects(split):
        items = list(map(RenumberedObjects, items, objects.numbers))
    return _ConcatItems(items, flat.starts.tolist())


def joined_objects(split: Split) -> JoinedObjects | None:
    """None unless the parts' objects need new numbers. Targets that cannot be joined raise."""
    if not isinstance(split, ConcatSplit):
        return None
    parts, found = split.flattened().parts, None
    for name in targets_of(split):
        target = reader_of(split, name).described()
        own = [getattr(reader_of(part, name).described(), "classes", None) for part in parts]
        if (name == "labels" and split.task) or all(names == own[0] for names in own):
            continue
        keys = {getattr(targets_of(part)[name], "labels", None) for part in parts}
        joined = join_classes(parts, own, None, repr(name))
        if not (isinstance(target, Objects) and keys == {OBJECT_LABEL_KEY} and joined):
            raise UsageError(
                f"The datasets number the classes of {name!r} differently, and pack cannot "
                "renumber them as they are stored. Pack each dataset by itself."
            )
        names, numbers = joined
        found = JoinedObjects({n: text for n, text in enumerate(names) if text != str(n)}, numbers)
    return found


class _ConcatItems:
    def __init__(self, parts: Sequence[Items], starts: Sequence[int]) -> None:
        self._parts = parts
        self._starts = starts

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        records = np.array(positions, np.int64)
        owners = np.searchsorted(self._starts, records, "right") - 1
        loaded: dict[int, Item | str] = {}
        for owner in np.unique(owners).tolist():
            slots = np.flatnonzero(owners == owner)
            items = self._parts[owner].load((records[slots] - self._starts[owner]).tolist())
            loaded |= zip(slots.tolist(), items, strict=True)
        return [loaded[slot] for slot in range(len(records))]

    def describe(self, position: int) -> str:
        owner = int(np.searchsorted(self._starts, position, "right")) - 1
        return self._parts[owner].describe(position - self._starts[owner])
