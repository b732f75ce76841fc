"""The value under a Dataset, which loading, auditing, packing and training all take."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.bad_records import bad_slots
from tonearm._dataset.classes.classes import Classes
from tonearm._dataset.classes.concatenated import ConcatClasses
from tonearm._dataset.columns import Column, ColumnForm, scan_labels
from tonearm._dataset.infer.agreement import require_agreement
from tonearm._dataset.infer.image import infer_pixels
from tonearm._dataset.infer.image_key import shared_with_image
from tonearm._dataset.infer.label import InferredLabel, infer_label
from tonearm._dataset.infer.label_check import checked_on_all_records
from tonearm._dataset.labels.column import LabelColumn
from tonearm._dataset.locate.sources import Selection, Source, has_grown, select_shards
from tonearm._dataset.opening import open_plain_files, require_records
from tonearm._dataset.sample import Sample, require_key
from tonearm._dataset.target_keys import (
    is_for_targets,
    is_packed_without_label,
    keys_in,
    taken_keys,
)
from tonearm._errors import TonearmError, warn
from tonearm._failures import BadRecord
from tonearm._image_formats import format_of
from tonearm._records.features import Numbers, key_bytes
from tonearm._records.manifest import PackedTask
from tonearm._schema.class_map import ClassMap
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Schema
from tonearm._sources.tfrecord import TFRecordSource
from tonearm._storage.places import AnyPath
from tonearm.targets import Target

# For a smaller JPEG, reading its seek points takes about as long as they save.
_MIN_BYTES_FOR_SEEK_POINTS = 8 << 10


@dataclass
class FoundTargets:
    """What has been inferred about a split's targets so far. Its subsets share it."""

    targets: Mapping[str, Target] | None = None
    readers: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Split:
    """Some or all of the records of one split.

    A record's number counts through `table`. A position counts through this split's own records.
    """

    name: str | None
    source: TFRecordSource
    schema: Schema
    classes: Classes | ConcatClasses
    options: ReadOptions
    selection: Selection
    # The form of each feature that the sample had.
    features: Mapping[str, ColumnForm]
    # Whether the sample had a JPEG that is worth seek points. Only speed depends on it.
    has_jpegs: bool = False
    label_warnings: tuple[str, ...] = ()
    found: FoundTargets = field(default_factory=FoundTargets)
    # The record number at each position, unless the two are the same.
    records: Numbers | None = None
    # By record number, the labels that stand in for the stored ones.
    given_labels: Numbers | None = None

    def __len__(self) -> int:
        return len(self.source) if self.records is None else len(self.records)

    def records_at(self, positions: npt.ArrayLike) -> Numbers:
        listed = np.asarray(positions, np.int64)
        return listed if self.records is None else self.records[listed]

    def subset(self, positions: npt.ArrayLike) -> "Split":
        return replace(self, records=self.records_at(positions))

    def evenly_spaced(self, most: int) -> "Split":
        return self.subset(range(0, len(self), len(self) // most + 1))

    def without_label(self) -> "Split":
        """The same images, none of which a bad label can then hide."""
        return replace(self, schema=replace(self.schema, label=None), given_labels=None)

    def without_loss_warnings(self) -> "Split":
        """For a reader that keeps by other means the bands and bits that loading drops."""
        pixels = replace(self.schema.image)
        pixels.losses.silence()
        return replace(self, schema=replace(self.schema, image=pixels))

    @property
    def task(self) -> PackedTask | None:
        """What `pack` recorded. None for one class an image, and for other people's records."""
        return None if self.schema.label else self.selection.task

    @property
    def folders(self) -> Sequence[AnyPath]:
        """Where files that describe the records may lie, nearest first."""
        return self.selection.folders

    @cached_property
    def class_map(self) -> ClassMap:
        """The classes of the label. Finding them may take a pass over every split."""
        return ClassMap(self.classes.names or (), self.classes.count)

    @property
    def has_given_labels(self) -> bool:
        """If so, the class names that the records hold may not be those of their labels."""
        return self.given_labels is not None

    @property
    def fingerprint(self) -> str:
        """Saved loader state and run folders hold this."""
        digest = hashlib.blake2b(self.source.fingerprint.encode(), digest_size=8)
        if self.records is not None:
            digest.update(self.records.data)
        if self.given_labels is not None:
            digest.update(self.given_labels.data)
        return digest.hexdigest()

    @property
    def label_keys(self) -> tuple[str, ...]:
        """The features that `labels_in` reads."""
        return (self.schema.label.key,) if self.schema.label else ()

    def form_of(self, key: str) -> ColumnForm:
        """Raises if the records have no such feature."""
        features = self.features
        return features.get(require_key(self.source, key, list(features)), ColumnForm())

    def read_column(self, key: str) -> Column:
        form, parts = self.form_of(key), []
        for chunk, batch in scan_labels(self.source, [key], self.records, self.options.on_error):
            bad_slots(self.source, batch, chunk, {}, self.options.on_error)
            parts.append(form.read(batch, 0))
        return form.join(parts)

    def warn_about_label(self) -> None:
        for warning in self.label_warnings:
            warn(warning)

    def read_labels(self) -> Numbers:
        if self.given_labels is not None:
            return self.given_labels[self.records_at(np.arange(len(self)))]
        labels = self._label_column.read_labels(self.records, self.classes.numbering)
        return labels

    @cached_property
    def _label_column(self) -> LabelColumn:
        label, maps = self.schema.label, self.classes.label_maps
        return LabelColumn(self.source, label, self.options.on_error, label_maps=maps)

    def labels_in(
        self, batch: _native.Batch, columns: Mapping[str, int], records: Numbers
    ) -> tuple[Numbers, dict[int, BadRecord]]:
        """A label for each of a batch's `records`, and what is wrong where there is none.

        `columns` gives the batch's column for each of `label_keys`.
        """
        if self.given_labels is not None:
            return self.given_labels[records], {}
        column = columns[self.schema.label.key] if self.schema.label else 0
        numbering = self.classes.numbering if self.schema.label else {}
        labels, problems = self._label_column.labels_in(batch, column, records, numbering)
        return labels, problems

    def job(
        self,
        views: Sequence[tuple[_native.RenderPlan, int, bool]],
        columns: Sequence[str],
        planar_display: bool | None = None,
        cache_bytes: int | None = None,
        timed: bool = False,
    ) -> _native.Job:
        """Each view is a plan, its number, and whether its images are planar."""
        layout = self.schema.image.native() if views else None
        keys = [key_bytes(key) for key in columns]
        return _native.Job(
            self.source.native, layout, views, keys, planar_display, cache_bytes, timed
        )


def _with_listed_keys(options: ReadOptions, known: list[str]) -> ReadOptions:
    """Keys may be joined by commas, as on the command line, unless the whole is itself a key."""
    if not isinstance(options.image, str) or "," not in options.image or options.image in known:
        return options
    return options.updated(image=options.image.split(","))


def _is_worth_seek_points(stored: bytes) -> bool:
    return len(stored) >= _MIN_BYTES_FOR_SEEK_POINTS and format_of(stored) == "JPEG"


def open_split(source: Source, name: str | None, options: ReadOptions) -> Split:
    """Index the shards of one split, and infer from a sample what `options` leaves open."""
    while True:
        split = _open_selection(select_shards(source, name), options)
        if not (split.selection.is_packed and split.source.is_local):
            return split
        # Read now, the names are those of these records, unless an append has just finished.
        with suppress(TonearmError):
            split.classes.names_at_hand(whole=False)
        if not has_grown(source, split.selection):
            return split


def _open_selection(selection: Selection, options: ReadOptions) -> Split:
    table = open_plain_files(selection.shards, options.on_error)
    require_records(table)
    sample = Sample(table)
    options = _with_listed_keys(options, sample.keys)
    stated, image_keys = options.targets or {}, options.image_keys
    for key in (*image_keys, options.label, *(k for t in stated.values() for k in keys_in(t))):
        if key is not None and key is not False:
            require_key(table, key, sample.keys)
    features = {key: ColumnForm.of(sample, key) for key in sample.keys}
    taken = taken_keys(stated) - {*image_keys, options.label}
    for_image = sample.without(taken - shared_with_image(sample, stated, taken))
    pixels = infer_pixels(for_image, options, packed=selection.is_packed)
    has_jpegs = any(map(_is_worth_seek_points, for_image.strings(pixels.key)))
    sample = sample.without(taken)
    require_agreement(table, pixels)
    if pixels.every_band:
        options = replace(options, channels=pixels.band_count, every_band=True)
    if pixels.stack:
        sample = sample.without(set(pixels.keys) - {options.label})
    has_task = selection.task is not None and options.label is None
    inferred = InferredLabel(None) if has_task else infer_label(sample, options)
    if inferred.feature and inferred.feature.key in taken:
        inferred = InferredLabel(None)
    is_packed = selection.is_packed and options.label is None
    if is_packed and inferred.feature and is_packed_without_label(inferred.feature.key, features):
        inferred = InferredLabel(None)
    inferred = checked_on_all_records(inferred, table, sample, options)
    warnings = (*([inferred.no_label.message] if inferred.no_label else []), *inferred.doubts)
    if not is_for_targets(options.targets, features):
        for warning in warnings:
            warn(warning)
        warnings = ()
    schema = Schema(replace(pixels, channels=options.channels), inferred.feature)
    column = LabelColumn.of(table, sample, inferred.feature, options.on_error)
    classes = Classes(column, sample, selection, options)
    return Split(
        selection.split, table, schema, classes, options, selection, features, has_jpegs, warnings
    )
