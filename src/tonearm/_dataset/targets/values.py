"""The values of targets, from a batch that the native core has filled."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._dataset.bad_records import bad_slots
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._dataset.targets.reader import Moved, TargetReader
from tonearm._failures import BadRecord, OnError
from tonearm._image_formats import Decoder
from tonearm._recipes.plan import Plan
from tonearm._records.features import Numbers

_NOT_MOVED = Moved(np.empty(0), np.empty(0, np.int64), 0, np.empty(0), np.empty(0))


def read_target(
    reader: TargetReader,
    batch: _native.Batch,
    columns: Mapping[str, int],
    moved: Sequence[Any] | None,
    records: Numbers,
) -> tuple[list[Any], dict[int, BadRecord]]:
    """A value for each slot, or None, and what is wrong with those that Python finds bad."""
    stored = {key: batch.feature_values(columns[key]) for key in reader.features}
    failed = set(batch.failed_slots())
    values: list[Any] = [None] * len(records)
    rejected = {}
    for slot, record in enumerate(records.tolist()):
        if slot in failed:
            continue
        features = {key: column[slot] for key, column in stored.items()}
        try:
            values[slot] = reader.read_record(
                record, Moved(*moved[slot]) if moved else _NOT_MOVED, features
            )
        except BadRecord as failure:
            rejected[slot] = failure.with_traceback(None)
    return values, rejected


class WholeSampleReader:
    """Reads single records with their targets, untransformed. Safe to use from several threads."""

    def __init__(self, split: Split, names: Sequence[str] | None = None) -> None:
        """`names` are the targets to read, if not all."""
        self._split = split
        self._names = names

    def __reduce__(self) -> tuple[Any, ...]:
        return WholeSampleReader, (self._split, self._names)

    @cached_property
    def _readers(self) -> dict[str, TargetReader]:
        names = targets_of(self._split) if self._names is None else self._names
        return {name: reader_of(self._split, name) for name in names}

    @cached_property
    def _layouts(self) -> dict[str, Any]:
        layouts = {name: reader.native() for name, reader in self._readers.items()}
        return {name: layout for name, layout in layouts.items() if layout is not None}

    @cached_property
    def _columns(self) -> dict[str, int]:
        keys = list(self._split.label_keys)
        keys += [key for reader in self._readers.values() for key in reader.features]
        return {key: column for column, key in enumerate(dict.fromkeys(keys))}

    @cached_property
    def _job(self) -> _native.Job:
        plan = Plan(None).native(self._split.schema.image.channels)
        job = self._split.job([(plan, 0, False)], list(self._columns))
        job.add_targets(list(self._layouts.values()), [list(range(len(self._layouts)))])
        return job

    def read(self, record: int) -> dict[str, Any]:
        """A bad record raises, whatever `on_error` is."""
        table, records = self._split.source, np.array([record], np.int64)
        batch = self._job.run(records, Decoder(), table.fetched(records))
        labels, rejected = self._split.labels_in(batch, self._columns, records)
        # A record's several objects are no fault of its own.
        label = self._split.schema.label
        if label and any(label.key in reader.features for reader in self._readers.values()):
            rejected = {}
        values = {}
        for name, reader in self._readers.items():
            moved = (
                batch.moved(0, list(self._layouts).index(name)) if name in self._layouts else None
            )
            (values[name],), problems = read_target(reader, batch, self._columns, moved, records)
            rejected = {**problems, **rejected}
        advice = "Run `tonearm verify` to list all the damage."
        bad_slots(table, batch, records, rejected, OnError.RAISE, advice)
        self._split.schema.image.losses.warn_of_cut_values()
        images = batch.images(0, False)
        assert images is not None
        return {"image": images[0], "label": int(labels[0]), **values}
