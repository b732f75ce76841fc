"""From a target's name to its reader, also where datasets are joined."""

import bisect
import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import targets
from tonearm._conventions.targets import CAPTION, usual_caption, usual_targets
from tonearm._dataset.labels import join_classes, unmatched
from tonearm._dataset.split import Split
from tonearm._dataset.targets.masks import ClassMaskReader, PairReader
from tonearm._dataset.targets.objects import KeypointsReader, ObjectsReader
from tonearm._dataset.targets.reader import (
    Binding,
    Moved,
    RowReader,
    TargetReader,
    TextReader,
    ValuesReader,
    bad_annotation,
    multi_label_reader,
)
from tonearm._errors import UsageError, listing, target_option
from tonearm._records.features import Values
from tonearm._schema.class_map import ClassMap, renumber
from tonearm._schema.numbers import keys_in
from tonearm._suggest.targets import suggested_targets
from tonearm.targets import MultiLabel, Objects, Target

# The field of an image's objects without their masks, keypoints or crowds.
BOXES = "boxes"

# In these arguments, concatenated sets may differ.
_HOW_OBJECTS_ARE_STORED = (
    *("boxes", "format", "normalized", "dtype"),
    *("masks", "mask_scale", "classes", "features"),
)


def targets_of(split: Split) -> Mapping[str, targets.Target]:
    """Those that the caller gave, or else the data declares, or else are conventions."""
    if split.joined:
        first, *others = map(targets_of, split.joined)
        return {name: first[name] for name in first if all(name in other for other in others)}
    found = split.found
    if split.options.targets is not None:
        return split.options.targets
    if found.targets is None and found.declared is not None:
        # A test split may have nothing but its images.
        present = {n: t for n, t in found.declared.items() if next(keys_in(t)) in split.features}
        found.targets = present
    if found.targets is None:
        found.targets = usual_targets(found.sample)
    return found.targets


def target_named(split: Split, name: str) -> targets.Target | None:
    known = targets_of(split)
    if name == CAPTION and name not in known:
        own = [target_named(part, name) for part in split.joined]
        found = own or [usual_caption(split.found.sample).get(name)]
        return found[0] if all(found) else None
    if name != BOXES or name in known:
        return known.get(name)
    for target in known.values():
        if isinstance(target, targets.Objects):
            has_crowds = "iscrowd" in (target.features or {})
            return replace(target, masks=None, keypoints=None, crowds=not has_crowds)
    return None


def reader_of(split: Split, name: str) -> TargetReader:
    """Nothing about a target is looked at until it is asked for."""
    readers: dict[str, TargetReader] = split.found.readers
    if name not in readers and split.joined:
        readers[name] = _bind_joined(name, split)
    elif name not in readers:
        readers[name] = _bind(target_named(split, name), Binding(split, name))
    return readers[name]


def _bind(target: targets.Target | None, binding: Binding) -> TargetReader:
    match target:
        case targets.Objects():
            return ObjectsReader(target, binding)
        case targets.Mask():
            return ClassMaskReader(target, binding)
        case targets.Keypoints():
            return KeypointsReader(target, binding)
        case targets.Paired():
            return PairReader(target, binding)
        case targets.MultiLabel():
            return multi_label_reader(target, binding)
        case targets.Values():
            return ValuesReader(target, binding.sample)
        case targets.Text():
            return TextReader([target.key])
    raise UsageError(f"{type(target).__name__} is not one of tonearm's targets.")


def _bind_joined(name: str, split: Split) -> TargetReader:
    readers: list[Any] = [reader_of(part, name) for part in split.joined]
    own = [reader.described() for reader in readers]
    if all(isinstance(target, targets.Objects) for target in own):
        return JoinedObjectsReader(name, split, own)
    if all(isinstance(target, targets.MultiLabel) for target in own):
        return JoinedLabelRowReader(name, split, own, readers)
    if all(isinstance(target, targets.Text) for target in own):
        return TextReader([target.key for target in own], split.starts)
    if all(isinstance(target, targets.Mask) for target in own):
        require_alike(name, own, ["key", "colours", "dtype", "scale", "binary"])
        joined: TargetReader = copy.copy(readers[0])
        joined.parts = readers
        return joined
    require_alike(name, own)
    if any(
        getattr(reader, "image", None) != getattr(readers[0], "image", None) for reader in readers
    ):
        raise UsageError(
            f"The target {name!r} cannot be joined: its images are stored differently."
        )
    first: TargetReader = readers[0]
    return first


def described_targets(split: Split) -> dict[str, targets.Target]:
    return {name: reader_of(split, name).described() for name in targets_of(split)}


def _classes_of(target: Any, count: int = 1) -> ClassMap:
    return ClassMap(target.classes or (), count)


def target_advice(split: Split) -> str:
    """A sentence on the targets that these records may hold, or nothing."""
    suggested = suggested_targets(split.found.sample)
    known = targets_of(split)
    if all(known.get(name) == target for name, target in suggested.items()):
        return ""
    return f"The records may hold targets: {target_option(suggested)}"


def why_no_target(split: Split, name: str) -> str:
    """For a name that the split lacks. Empty where it may only be mistyped."""
    lacking = [part for part in split.parts if not target_named(part, name)]
    sentences = []
    if len(lacking) < len(split.parts):
        sentences += [f"All joined datasets need it, and {lacking[0].container.name} has none."]
    if name == CAPTION:
        sentences += [
            "If a feature holds one text for each record, open the dataset with "
            f"{target_option({CAPTION: targets.Text('KEY')})}. "
            f"The features are {listing(lacking[0].features, 40)}."
        ]
    return " ".join(sentences)


def require_alike(name: str, targets: Sequence[Target], but_for: Sequence[str] = ()) -> None:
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
            ours, theirs = (f"{odd}={getattr(one, odd)!r:.120}" for one in (first, target))
        raise UsageError(
            f"The target {name!r} cannot be joined: dataset 0 has {ours}, but dataset {number} has "
            f"{theirs}. If they are stored alike, open them with the same targets=. If not, write "
            "each to a folder with `tonearm extract`, and open those with their labels=."
        )


class JoinedObjectsReader(ObjectsReader):
    """Objects keep the masks, keypoints and features such as "iscrowd" that all the sets have."""

    def __init__(self, name: str, split: Split, own: Sequence[Objects]) -> None:
        labelled = all(objects.labels for objects in own)
        if not all(objects.masks for objects in own):
            own = [replace(objects, masks=None, mask_scale=None) for objects in own]
        if not all(objects.keypoints for objects in own):
            own = [replace(objects, keypoints=None) for objects in own]
        free = [*_HOW_OBJECTS_ARE_STORED, *["labels"] * labelled, *["crowds"] * (name == BOXES)]
        require_alike(name, own, free)
        features = [objects.features or {} for objects in own]
        shared = {n: key for n, key in features[0].items() if all(n in other for other in features)}
        self._starts = split.starts
        self._readers: list[ObjectsReader] = []
        for objects, keys, part in zip(own, features, split.parts, strict=True):
            needed = {n: keys[n] for n in (*shared, *(() if objects.crowds else ["iscrowd"]))}
            self._readers += [ObjectsReader(replace(objects, features=needed), Binding(part, name))]
        own_classes = [_classes_of(objects) if labelled else None for objects in own]
        classes, self._numbers = join_classes(own_classes, None, repr(name))
        crowds = any(objects.crowds for objects in own)
        joined = replace(own[0], features=shared, classes=classes.listed(), crowds=crowds)
        super().__init__(joined, Binding(split.parts[0], name))
        self.features = tuple(dict.fromkeys(k for one in self._readers for k in one.features))
        self.parts = self._readers

    def read_record(
        self, record: int, moved: Moved, stored: Mapping[str, Values]
    ) -> dict[str, Any]:
        part = bisect.bisect_right(self._starts, record) - 1
        reader = self._readers[part]
        objects = reader.read(moved, {key: stored[key] for key in reader.features})
        if "iscrowd" not in self._others:
            objects.pop("iscrowd", None)
        if (numbers := self._numbers[part]) is not None:
            labels = renumber(objects["labels"], numbers)
            if (labels < 0).any():
                raise bad_annotation(unmatched(objects["labels"][labels.argmin()]))
            objects["labels"] = labels
        return objects


class JoinedLabelRowReader(RowReader):
    """A class that a set does not know is 0 in all its rows."""

    def __init__(
        self, name: str, split: Split, own: Sequence[MultiLabel], readers: Sequence[RowReader]
    ) -> None:
        self._starts = split.starts
        self._readers = readers
        own_classes = [_classes_of(t, r.width) for t, r in zip(own, readers, strict=True)]
        classes, numbers = join_classes(own_classes, None, repr(name))
        # For each part, its columns that have a place, and those places.
        self._columns = [
            (slice(None), slice(reader.width)) if new is None else (list(new), list(new.values()))
            for reader, new in zip(readers, numbers, strict=True)
        ]
        self._labels = replace(own[0], classes=classes.listed())
        self.width = classes.count
        self.features = tuple(dict.fromkeys(key for one in readers for key in one.features))

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        return self.read_record(0, moved, stored)

    def read_record(
        self, record: int, moved: Moved, stored: Mapping[str, Values]
    ) -> npt.NDArray[np.float32]:
        part = bisect.bisect_right(self._starts, record) - 1
        own, (old, new) = self._readers[part].read(moved, stored), self._columns[part]
        row = np.zeros(self.width, np.float32)
        row[new] = own[old]
        if np.count_nonzero(row) < np.count_nonzero(own):
            raise bad_annotation(unmatched("one of several"))
        return row

    def described(self) -> MultiLabel:
        return self._labels
