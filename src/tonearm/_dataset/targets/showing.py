"""A split's targets, for tools that show or check as much of them as can be read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tonearm._dataset.columns import scan_columns
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._dataset.targets.names import declared_names
from tonearm._dataset.targets.objects import ObjectsReader
from tonearm._dataset.targets.values import WholeSampleReader
from tonearm._errors import RecordError, TonearmError, warn
from tonearm._failures import Failure
from tonearm._records.faults import failure_of
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._schema.label import class_name
from tonearm._storage.places import file_info
from tonearm.targets import Objects, Target

_MAX_BYTES_FOR_NAMES = 256 << 20


class PartialSample(NamedTuple):
    image: Any
    label: int
    # Each target is in one of these two.
    values: dict[str, Any]
    failures: dict[str, Failure]


def label_is_an_objects(split: Split) -> bool:
    """Whether the label was inferred only because the sampled images had one object each."""
    label = split.schema.label
    if label is None or split.options.label:
        return False
    return any(isinstance(t, Objects) and t.labels == label.key for t in targets_of(split).values())


class ReadableTargets:
    """Safe to use from several threads.

    A stated target that does not fit the records is an error. One that was only found is left out,
    with a warning, since nobody asked for it.
    """

    def __init__(self, split: Split, records: Sequence[int] | None = None) -> None:
        """`records` are those that will be read, if not all."""
        self.described: dict[str, Target] = {}
        for name in targets_of(split):
            try:
                self.described[name] = _described(split, name, records)
            except TonearmError as error:
                if split.options.targets:
                    raise
                warn(f"The target {name!r} is left out. {error}")
        split = split.without_label() if label_is_an_objects(split) else split
        self._images = SampleReader(split)
        self._together = WholeSampleReader(split, list(self.described))
        self._apart = {name: WholeSampleReader(split, [name]) for name in self.described}

    def read(self, record: int) -> PartialSample:
        """Raises only if the image or its label is bad. A sound record is decoded once."""
        if self.described:
            try:
                values = self._together.read(record)
                return PartialSample(values.pop("image"), values.pop("label"), values, {})
            except RecordError:
                pass
        sample = PartialSample(*self._images.read(record), {}, {})
        for name, reader in self._apart.items():
            try:
                sample.values[name] = reader.read(record)[name]
            except RecordError as error:
                sample.failures[name] = failure_of(error)
        return sample


def class_of(target: Target, label: int) -> str:
    """The class's name, or else its number."""
    classes = getattr(target, "classes", None) or ()
    return classes[label] if 0 <= label < len(classes) else str(label)


def _described(split: Split, name: str, records: Sequence[int] | None) -> Target:
    """In a large set, names that only the records hold are taken from `records` alone."""
    target, reader = targets_of(split)[name], reader_of(split, name)
    if records is None or not isinstance(target, Objects) or not target.labels or target.classes:
        return reader.described()
    text_key = target.labels.removesuffix("label") + "text"
    if text_key not in split.features or _is_small(split):
        return reader.described()
    names = declared_names(split, target.labels) or _names(split, target.labels, text_key, records)
    if not names:
        return reader.described()
    return ObjectsReader(replace(target, classes=names), split).described()


def _is_small(split: Split) -> bool:
    others = (file_info(shard).size for shards in split.selection.others for shard in shards)
    return split.source.is_local and split.source.bytes + sum(others) <= _MAX_BYTES_FOR_NAMES


def _names(split: Split, key: str, text_key: str, records: Sequence[int]) -> list[str]:
    names: dict[int, bytes] = {}
    for _, batch in scan_columns(split.source, [key, text_key], np.array(records, np.int64)):
        for ids, texts in zip(batch.feature_values(0), batch.feature_values(1), strict=True):
            if not isinstance(ids, list) and isinstance(texts, list) and len(ids) == len(texts):
                names.update(zip(ids.astype(np.int64).tolist(), texts, strict=True))
    count = max((label + 1 for label in names if label < MAX_CLASSES), default=0)
    return [class_name(names[n]) if names.get(n) else str(n) for n in range(count)]
