"""A split whose truth is a target: a row of numbers for each record."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm._dataset.bad_records import bad_slots
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.split import FoundTargets, Split
from tonearm._dataset.targets.binding import reader_of
from tonearm._dataset.targets.evidence import records_with
from tonearm._dataset.targets.reader import bad_annotation, keys_of
from tonearm._dataset.targets.rows import RowReader
from tonearm._dataset.targets.values import read_target
from tonearm._errors import TonearmError, UsageError, listing, option, warn
from tonearm._records.features import Numbers
from tonearm._training.data import name_of
from tonearm._training.metrics import Floats
from tonearm._training.process_group import ProcessGroup
from tonearm._training.tasks.task import TARGET_FIELD
from tonearm.targets import MultiLabel, Values

RowTarget: TypeAlias = MultiLabel | Values


@dataclass(frozen=True)
class TargetSplit:
    """A split with the statistics of its target, which take a pass over its records to read."""

    # Its one target is TARGET_FIELD.
    split: Split
    # With the form that was inferred, so that other splits are read alike.
    target: RowTarget
    # These have an entry for each column.
    names: list[str] | None
    mean: Floats
    std: Floats
    # Records whose target is unusable, which `split` leaves out.
    skipped: list[int]

    @property
    def has_truth(self) -> bool:
        """A test split may hold no tags at all, or one placeholder for every value."""
        return bool((self.mean if isinstance(self.target, MultiLabel) else self.std).any())

    def require_tags(self) -> None:
        """A record that lacks the feature has no tags, so a split without labels reads cleanly."""
        if isinstance(self.target, MultiLabel) and not self.has_truth:
            raise _unlabelled(self.split, self.target)


class _Moments(NamedTuple):
    rows: int
    mean: Floats
    variance: Floats


def with_target(split: Split, target: RowTarget, group: ProcessGroup) -> TargetSplit:
    """Each rank reads a part of the targets."""
    for key in keys_of(target.key):
        split.form_of(key)
    # Such a feature does not show whether it holds ids or names.
    if target.key in split.features and not records_with(split, str(target.key)):
        raise _unlabelled(split, target)
    options = replace(split.options, targets={TARGET_FIELD: target})
    split = replace(split.without_label(), options=options, found=FoundTargets())
    reader = reader_of(split, TARGET_FIELD)
    assert isinstance(reader, RowReader)
    shares = group.gather(lambda: _survey(group.share(split, 1), reader))
    parts = [part for moments, _ in shares for part in moments]
    if not parts or not reader.width:
        raise TonearmError(f"No record in {name_of(split)} has a usable {target!r}.")
    if skipped := [record for _, bad in shares for record in bad]:
        records = split.records_at(range(len(split)))
        split = split.subset(np.flatnonzero(~np.isin(records, skipped)))
    sizes = [part.rows for part in parts]
    mean = np.average([part.mean for part in parts], axis=0, weights=sizes)
    variance = np.average([p.variance + (p.mean - mean) ** 2 for p in parts], axis=0, weights=sizes)
    described: Any = reader.described()
    if isinstance(target, MultiLabel):
        target = replace(target, form=described.form)
    names = _column_names(described, reader.width)
    return TargetSplit(split, target, names, mean, np.sqrt(variance), skipped)


def _unlabelled(split: Split, target: RowTarget) -> TonearmError:
    return TonearmError(
        f"No record in {name_of(split)} has a label under {target.key!r}. Unlabelled records are "
        "for `tonearm predict`."
    )


def _survey(split: Split, reader: RowReader) -> tuple[list[_Moments], list[int]]:
    """The moments of each chunk, since all the rows may not fit in memory, and the bad records."""
    columns = {key: number for number, key in enumerate(dict.fromkeys(reader.features))}
    moments, skipped = [], []
    for records, batch in scan_columns(split.source, list(columns), split.records):
        rows, rejected = read_target(reader, batch, columns, None, records)
        for slot, row in enumerate(rows):
            if row is not None and not np.isfinite(row).all():
                rejected[slot] = bad_annotation(f"its target holds {row[~np.isfinite(row)][0]}")
        bad = set(bad_slots(split.source, batch, records, rejected, split.options.on_error))
        skipped += [int(records[slot]) for slot in sorted(bad)]
        if good := [row for slot, row in enumerate(rows) if slot not in bad]:
            values = np.array(good, np.float64)
            moments.append(_Moments(len(values), values.mean(axis=0), values.var(axis=0)))
    return moments, skipped


def _column_names(target: RowTarget, width: int) -> list[str] | None:
    if isinstance(target, MultiLabel):
        return None if target.classes is None else list(target.classes)
    keys = keys_of(target.key)
    return list(keys) if len(keys) == width else None


@dataclass(frozen=True)
class ColumnMatching:
    """Which of the model's outputs each column of the records' target means."""

    columns: Numbers
    outputs: Numbers
    width: int
    description: str

    def __call__(self, rows: Floats) -> Floats:
        matched = np.zeros((len(rows), self.width), np.float32)
        matched[:, self.outputs] = rows[:, self.columns]
        return matched


def match_columns(data: TargetSplit, names: list[str] | None, width: int) -> ColumnMatching:
    """`names` and `width` describe the model's outputs."""
    is_tags, count = isinstance(data.target, MultiLabel), len(data.mean)
    if data.names is None or names is None or data.names == names:
        return _by_position(data, width, is_named=names is not None and data.names == names)
    if not is_tags and count == width and not set(names) & set(data.names):
        warn(
            f"The model predicts {listing(names, 3)}, and is scored against "
            f"{listing(data.names, 3)}, in that order."
        )
        return _by_position(data, width, is_named=False)

    outputs = {name: output for output, name in enumerate(names)}
    unknown = [
        n for n, mean in zip(data.names, data.mean, strict=True) if mean and n not in outputs
    ]
    if is_tags and unknown:
        raise UsageError(
            f"The model has no output for these classes of {name_of(data.split)}: "
            f"{listing(unknown, 5)}. Its classes are: {listing(names, 5)}."
        )
    # A tag that no record has is simply absent. A feature that is not read is unknown.
    lacks_tags_only = is_tags and isinstance(data.target.key, str)
    if (lacking := [name for name in names if name not in data.names]) and not lacks_tags_only:
        raise UsageError(
            f"The model predicts {listing(lacking, 5)}, which the target of {name_of(data.split)} "
            f"lacks. Check {option('target')}."
        )
    columns = [column for column, name in enumerate(data.names) if name in outputs]
    matched = np.array([outputs[data.names[column]] for column in columns], np.int64)
    description = f"{data.target.key!r}, matched by name"
    return ColumnMatching(np.array(columns, np.int64), matched, width, description)


def _by_position(data: TargetSplit, width: int, *, is_named: bool) -> ColumnMatching:
    count, target = len(data.mean), data.target
    # The highest ids need not occur.
    are_ids = isinstance(target, MultiLabel) and target.form == "ids"
    if count != width and not (are_ids and not data.mean[width:].any()):
        raise UsageError(
            f"The target of {name_of(data.split)} has {count:,} columns, and the model has "
            f"{width:,} outputs. Check {option('target')}."
        )
    columns = np.arange(min(count, width))
    reason = "name" if is_named else "position"
    return ColumnMatching(columns, columns, width, f"{target.key!r}, matched by {reason}")
