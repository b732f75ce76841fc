"""A Split whose records are those of several others."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from tonearm import _native
from tonearm._dataset.classes.concatenated import ConcatClasses, described, join_classes
from tonearm._dataset.columns import ColumnForm
from tonearm._dataset.concat.pixels import joined_pixels, require_alike_images
from tonearm._dataset.labels.renumbering import LabelMaps
from tonearm._dataset.locate.sources import Selection
from tonearm._dataset.split import Split
from tonearm._errors import UsageError, listing
from tonearm._failures import BadRecord, OnError
from tonearm._records.features import Numbers, Values
from tonearm._schema.class_map import MISSING
from tonearm._schema.schema import Schema
from tonearm._sources.tfrecord import TFRecordSource


@dataclass(frozen=True, eq=False, kw_only=True)
class ConcatSplit(Split):
    """Its table holds the shards of all `parts` in turn.

    `schema.label` and the keys of `schema.image` are only those of the first part. Code that
    reads stored features itself should take each record to its own part, with `part_of`.
    """

    parts: tuple[Split, ...]
    # The number here of each part's record 0.
    starts: Numbers
    # From each part's labels to the joined ones, unless they are joined by number.
    part_labels: LabelMaps | None

    def part_of(self, record: int) -> tuple[int, int]:
        """Which of `parts` holds the record, and the number that it has there."""
        number = int(np.searchsorted(self.starts, record, "right")) - 1
        return number, record - int(self.starts[number])

    def flattened(self) -> "ConcatSplit":
        """With no part that is itself concatenated. Its labels are not read."""
        parts: list[Split] = []
        for part in self.parts:
            parts += part.flattened().parts if isinstance(part, ConcatSplit) else [part]
        starts = np.cumsum([0, *(len(part.source) for part in parts[:-1])])
        schema = replace(self.schema, label=None)
        return replace(
            self,
            parts=tuple(parts),
            starts=starts,
            schema=schema,
            part_labels=None,
            given_labels=None,
        )

    @property
    def label_keys(self) -> tuple[str, ...]:
        keys = (key for part in self.parts for key in part.label_keys)
        return tuple(dict.fromkeys(keys)) if self.schema.label else ()

    @property
    def has_given_labels(self) -> bool:
        return super().has_given_labels or any(part.has_given_labels for part in self.parts)

    def read_labels(self) -> Numbers:
        if self.given_labels is not None:
            return super().read_labels()
        records = self.records_at(np.arange(len(self)))
        labels = np.full(len(records), MISSING, np.int64)
        for part, slots, own in self._labelled_parts(records):
            options = replace(part.options, on_error=self.options.on_error)
            labels[slots] = replace(part, records=own, options=options).read_labels()
        labels, unnamed = self._renumbered(labels, records)
        if unnamed and not self.options.on_error.skips:
            slot = min(unnamed)
            raise self.source.error(int(records[slot]), unnamed[slot])
        return labels

    def labels_in(
        self, batch: _native.Batch, columns: Mapping[str, int], records: Numbers
    ) -> tuple[Numbers, dict[int, BadRecord]]:
        if self.given_labels is not None:
            return super().labels_in(batch, columns, records)
        labels = np.full(len(records), MISSING, np.int64)
        problems: dict[int, BadRecord] = {}
        for part, slots, own in self._labelled_parts(records):
            some = cast(_native.Batch, _SomeSlots(batch, slots))
            labels[slots], found = part.labels_in(some, columns, own)
            problems |= {int(slots[slot]): problem for slot, problem in found.items()}
        labels, unnamed = self._renumbered(labels, records)
        return labels, unnamed | problems

    def _labelled_parts(self, records: Numbers) -> Iterator[tuple[Split, Numbers, Numbers]]:
        """Each part that is among `records`, with its slots and its own numbers for them."""
        if self.schema.label is None:
            return
        owners = np.searchsorted(self.starts, records, "right") - 1
        for number in np.unique(owners).tolist():
            slots = np.flatnonzero(owners == number)
            yield self.parts[number], slots, records[slots] - self.starts[number]

    def _renumbered(
        self, labels: Numbers, records: Numbers
    ) -> tuple[Numbers, dict[int, BadRecord]]:
        return self.part_labels.renumber(labels, records) if self.part_labels else (labels, {})


class _SomeSlots:
    """The stored features of some slots of a batch, as if they were a whole batch."""

    def __init__(self, batch: _native.Batch, slots: Numbers) -> None:
        self._batch = batch
        self._slots = slots

    def single_ints(self, column: int) -> Numbers | None:
        ints = self._batch.single_ints(column)
        return None if ints is None else ints[self._slots]

    def feature_values(self, column: int) -> list[Values]:
        values = self._batch.feature_values(column)
        return [values[slot] for slot in self._slots.tolist()]


def concat_splits(splits: Sequence[Split], classes: list[str] | None) -> ConcatSplit:
    require_alike_images(splits)
    own_names = list(map(_class_names, splits))
    names, maps = join_classes(splits, own_names, classes, "labels") or (classes, [])
    for number, mapping in enumerate(maps):
        _require_listed(number, splits[number], mapping)

    tables = [split.source for split in splits]
    table = TFRecordSource(
        (shard for one in tables for shard in one.indexed()), any(t.is_mirrored for t in tables)
    )
    edges = [0, *itertools.accumulate(map(len, tables))]
    numbers = list(itertools.starmap(range, itertools.pairwise(edges)))
    records = None
    if any(split.records is not None for split in splits):
        own = (split.records_at(np.arange(len(split))) for split in splits)
        records = np.concatenate([start + some for start, some in zip(edges, own, strict=False)])

    first, schemas = splits[0], [split.schema for split in splits]
    schema = Schema(
        joined_pixels([one.image for one in schemas], numbers),
        next((one.label for one in schemas if one.label), None),
    )
    skips = any(split.options.on_error.skips for split in splits)
    name = first.name if all(split.name == first.name for split in splits) else None
    folders = dict.fromkeys(folder for split in splits for folder in split.folders)
    return ConcatSplit(
        name,
        table,
        schema,
        ConcatClasses(names, splits),
        replace(first.options, classes=names, on_error=OnError.SKIP if skips else OnError.RAISE),
        Selection([shard.path for shard in table.shards], [], name, list(folders)),
        _joined_features(splits),
        any(split.has_jpegs for split in splits),
        tuple(dict.fromkeys(w for split in splits for w in split.label_warnings)),
        records=records,
        parts=tuple(splits),
        starts=np.array(edges[:-1], np.int64),
        part_labels=LabelMaps(edges[:-1], maps) if maps else None,
    )


def _class_names(split: Split) -> list[str] | None:
    """None where there are labels with no names, and empty where there are no labels."""
    label = split.schema.label
    if label is None:
        return []
    has_labels = split.has_given_labels or label.key in split.features
    return split.classes.names or (None if has_labels else [])


def _require_listed(number: int, split: Split, mapping: Mapping[int, int]) -> None:
    """The caller's classes may leave out a name only if no record has it."""
    names = split.classes.names or []
    if split.schema.label is None or len(mapping) == len(names):
        return
    present = np.unique(split.read_labels()).tolist()
    if absent := [names[n] for n in present if 0 <= n < len(names) and n not in mapping]:
        raise UsageError(
            f"classes lacks {listing(map(repr, absent))}, which {described(number, split)} has. "
            "Add the names, or leave those records out with subset()."
        )


def _joined_features(schemas: Sequence[Split]) -> dict[str, ColumnForm]:
    """A feature is ragged where the sets disagree. Only bytes can be absent without that."""
    joined = {}
    for key in dict.fromkeys(key for schema in schemas for key in schema.features):
        first = next(schema.features[key] for schema in schemas if key in schema.features)
        agree = all(schema.features.get(key, ColumnForm()) == first for schema in schemas)
        joined[key] = first if agree else replace(first, ragged=True)
    return joined
