"""The targets of concatenated sets. Objects and multi-labels are joined by class name."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._dataset.classes.concatenated import described, join_classes
from tonearm._dataset.concat.split import ConcatSplit
from tonearm._dataset.targets.objects import ObjectsReader
from tonearm._dataset.targets.reader import Moved, bad_annotation
from tonearm._dataset.targets.rows import RowReader
from tonearm._errors import UsageError
from tonearm._records.features import Values
from tonearm.targets import MultiLabel, Objects, Target


def require_alike(
    name: str, split: ConcatSplit, targets: Sequence[Target], but_for: Sequence[str] = ()
) -> None:
    """`targets` has each part's, and `but_for` the arguments in which they may differ."""
    first = targets[0]
    for number, target in enumerate(targets):
        if type(target) is not type(first):
            ours, theirs = (f"a {type(one).__name__}" for one in (first, target))
        else:
            arguments = (field.name for field in fields(first) if field.name not in but_for)
            odd = next((a for a in arguments if getattr(first, a) != getattr(target, a)), None)
            if odd is None:
                continue
            ours, theirs = (f"{odd}={getattr(one, odd)!r:.80}" for one in (first, target))
        raise UsageError(
            f"The target {name!r} cannot be joined: {described(0, split.parts[0])} has {ours}, "
            f"but {described(number, split.parts[number])} has {theirs}. Open them with the same "
            "targets=, or pack them again in one layout."
        )


class ConcatObjectsReader(ObjectsReader):
    """Objects keep the features, such as "iscrowd", that all the sets have."""

    def __init__(self, name: str, split: ConcatSplit, own: Sequence[Objects]) -> None:
        labelled = all(objects.labels for objects in own)
        require_alike(name, split, own, ["classes", "features", *(["labels"] if labelled else [])])
        features = [objects.features or {} for objects in own]
        shared = {n: key for n, key in features[0].items() if all(n in other for other in features)}
        self._split = split
        self._readers = [
            ObjectsReader(replace(objects, features={n: keys[n] for n in shared}), part)
            for objects, keys, part in zip(own, features, split.parts, strict=True)
        ]
        own_names = [objects.classes if labelled else [] for objects in own]
        names, self._maps = join_classes(split.parts, own_names, None, repr(name)) or (None, [])
        super().__init__(replace(own[0], features=shared, classes=names), split.parts[0])
        self.features = tuple(dict.fromkeys(k for one in self._readers for k in one.features))

    def read_record(
        self, record: int, moved: Moved, stored: Mapping[str, Values]
    ) -> dict[str, Any]:
        part, _ = self._split.part_of(record)
        reader = self._readers[part]
        objects = reader.read(moved, {key: stored[key] for key in reader.features})
        if self._maps:
            labels, joined = objects["labels"].tolist(), self._maps[part]
            if unnamed := [label for label in labels if label not in joined]:
                raise bad_annotation(
                    f"its object's label, {unnamed[0]}, has no name in its own set, and the sets "
                    "are joined by class name"
                )
            objects["labels"] = np.array([joined[label] for label in labels], np.int64)
        return objects


class ConcatLabelRowReader(RowReader):
    """A class that a set does not know is 0 in all its rows."""

    def __init__(
        self, name: str, split: ConcatSplit, own: Sequence[MultiLabel], readers: Sequence[RowReader]
    ) -> None:
        self._split = split
        self._readers = readers
        own_names = [labels.classes for labels in own]
        names, maps = join_classes(split.parts, own_names, None, repr(name)) or (None, [])
        self._columns = [list(one.values()) for one in maps] or [
            list(range(reader.width)) for reader in readers
        ]
        self._labels = replace(own[0], classes=names)
        self.width = len(names) if names else max(reader.width for reader in readers)
        self.features = tuple(dict.fromkeys(key for one in readers for key in one.features))

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        return self.read_record(0, moved, stored)

    def read_record(
        self, record: int, moved: Moved, stored: Mapping[str, Values]
    ) -> npt.NDArray[np.float32]:
        part, _ = self._split.part_of(record)
        row = np.zeros(self.width, np.float32)
        row[self._columns[part]] = self._readers[part].read(moved, stored)
        return row

    def described(self) -> MultiLabel:
        return self._labels
