"""From a target's name to its reader. Nothing is inferred about a target until it is asked for."""

from collections.abc import Mapping
from typing import Any

from tonearm import targets
from tonearm._dataset.concat.split import ConcatSplit
from tonearm._dataset.split import Split
from tonearm._dataset.targets.concatenated import (
    ConcatLabelRowReader,
    ConcatObjectsReader,
    require_alike,
)
from tonearm._dataset.targets.finding import suggested_targets, usual_targets
from tonearm._dataset.targets.keypoints import KeypointsReader
from tonearm._dataset.targets.masks import ClassMaskReader
from tonearm._dataset.targets.objects import ObjectsReader
from tonearm._dataset.targets.pairs import PairReader
from tonearm._dataset.targets.reader import TargetReader
from tonearm._dataset.targets.rows import ValuesReader, multi_label_reader
from tonearm._errors import UsageError, target_option


def targets_of(split: Split) -> Mapping[str, targets.Target]:
    """Those that the caller stated, or else those of the usual layouts."""
    if isinstance(split, ConcatSplit):
        first, *others = map(targets_of, split.parts)
        return {name: first[name] for name in first if all(name in other for other in others)}
    if split.options.targets is not None:
        return split.options.targets
    if split.found.targets is None:
        split.found.targets = usual_targets(split)
    return split.found.targets


def reader_of(split: Split, name: str) -> TargetReader:
    readers = split.found.readers
    if name not in readers:
        readers[name] = (
            _bind_concatenated(name, split)
            if isinstance(split, ConcatSplit)
            else _bind(targets_of(split)[name], split)
        )
    reader: TargetReader = readers[name]
    return reader


def _bind(target: targets.Target, split: Split) -> TargetReader:
    match target:
        case targets.Objects():
            return ObjectsReader(target, split)
        case targets.Mask():
            return ClassMaskReader(target, split)
        case targets.Keypoints():
            return KeypointsReader(target, split)
        case targets.Paired():
            return PairReader(target, split)
        case targets.MultiLabel():
            return multi_label_reader(target, split)
        case targets.Values():
            return ValuesReader(target, split)
    raise UsageError(f"{type(target).__name__} is not one of tonearm's targets.")


def _bind_concatenated(name: str, split: ConcatSplit) -> TargetReader:
    split = split.flattened()
    readers: list[Any] = [reader_of(part, name) for part in split.parts]
    own = [reader.described() for reader in readers]
    if all(isinstance(target, targets.Objects) for target in own):
        return ConcatObjectsReader(name, split, own)
    if all(isinstance(target, targets.MultiLabel) for target in own):
        return ConcatLabelRowReader(name, split, own, readers)
    require_alike(name, split, own)
    return _bind(own[0], split)


def target_advice(split: Split) -> str:
    """A sentence on the targets that these records may hold, or nothing."""
    suggested = suggested_targets(split)
    known = targets_of(split)
    if all(known.get(name) == target for name, target in suggested.items()):
        return ""
    return f"The records may hold targets: {target_option(suggested)}"
