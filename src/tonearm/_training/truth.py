"""What a split says is true of each record: its label, or a row of numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tonearm import _checks
from tonearm._dataset.bad_records import bad_slots
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.split import FoundTargets, Split
from tonearm._dataset.targets.binding import reader_of, target_advice, targets_of
from tonearm._dataset.targets.evidence import records_with
from tonearm._dataset.targets.reader import bad_annotation, keys_of
from tonearm._dataset.targets.rows import RowReader
from tonearm._dataset.targets.values import read_target
from tonearm._errors import TonearmError, UsageError, listing, option, warn
from tonearm._records.features import Numbers
from tonearm._schema.options import ReadOptions
from tonearm._training.data import LabelledSplit, name_of
from tonearm._training.metrics import Floats
from tonearm._training.process_group import ProcessGroup
from tonearm._training.tasks import (
    TARGET_FIELD,
    TASKS,
    ClassificationTask,
    MultiLabelTask,
    RegressionTask,
)
from tonearm.targets import MultiLabel, Target, Values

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


SplitWithTruth: TypeAlias = LabelledSplit | TargetSplit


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


TaskName: TypeAlias = Literal["classification", "multilabel", "regression"]
TargetArgument: TypeAlias = Target | Mapping[str, Target] | str | Sequence[str]

_KINDS: dict[str, type[RowTarget]] = {MultiLabelTask.name: MultiLabel, RegressionTask.name: Values}


def task_of(target: RowTarget | None) -> str:
    if target is None:
        return ClassificationTask.name
    return MultiLabelTask.name if isinstance(target, MultiLabel) else RegressionTask.name


def target_as_json(target: RowTarget) -> dict[str, Any]:
    return {name: value for name, value in asdict(target).items() if value is not None}


@dataclass(frozen=True)
class TaskChoice:
    """What is None is left to the records."""

    task: str | None = None
    # Words are features' keys, or one is the name of a target that the data has.
    target: RowTarget | tuple[str, ...] | None = None
    # What the model was trained on, which other records may hold too.
    learned: RowTarget | None = None

    @classmethod
    def checked(cls, task: object, target: object) -> "TaskChoice":
        name = None
        if task is not None:
            plain = str(task).lower().replace("-", "").replace("_", "")
            name = _checks.one_of("task", plain if plain in TASKS else task, TASKS)
        chosen = _checked_target(target)
        if isinstance(chosen, Target) and name not in (None, task_of(chosen)):
            raise UsageError(f"{chosen!r} is a target for {task_of(chosen)}, not for {name}.")
        if chosen and name == ClassificationTask.name:
            raise UsageError(f"Classification takes {option('label')}, not {option('target')}.")
        return cls(task_of(chosen) if isinstance(chosen, Target) else name, chosen)

    def for_model(self, task: str, learned: Mapping[str, Any] | None) -> "TaskChoice":
        """For a model that was trained for `task`, on the target that is stored as `learned`."""
        if self.task not in (None, task) or (self.target and task not in _KINDS):
            raise UsageError(
                f"The model was trained for the {task} task. Leave out {option('task')} and "
                f"{option('target')}, or choose another model."
            )
        target = _checks.from_stored(_KINDS[task], learned) if learned else None
        return replace(self, task=task, learned=target)

    def with_options(self, options: ReadOptions) -> tuple["TaskChoice", ReadOptions]:
        """A task with a target reads no label, and takes a key that is given as one for its own."""
        if self.task not in _KINDS and self.target is None:
            return self, options
        if options.label and self.target:
            raise UsageError(f"Give {option('target')} or {option('label')}, not both.")
        choice = replace(self, target=(options.label,)) if options.label else self
        return choice, replace(options, label=False)

    def target_in(self, split: Split) -> RowTarget | None:
        """None where the truth is the records' one label."""
        if isinstance(self.target, Target):
            return self.target
        if self.target is not None:
            return self._named(self.target, split)
        is_stated = split.options.targets is not None
        if split.schema.label and self.task not in _KINDS and not (is_stated and not self.task):
            return None
        own = _row_targets(split)
        fitting = {name: t for name, t in own.items() if self.task in (None, task_of(t))}
        if self.learned and not (is_stated and fitting) and _is_best_read_as(split, self.learned):
            return self.learned
        if len(fitting) > 1:
            raise UsageError(
                f"The data has the targets {listing(fitting)}. Choose one with {option('target')}."
            )
        if fitting:
            return next(iter(fitting.values()))
        if own and not split.schema.label and self.target is None:
            other = task_of(next(iter(own.values())))
            raise UsageError(f"The data is for the {other} task, and not for {self.task}.")
        if self.task in _KINDS:
            raise UsageError(
                f"The {self.task} task needs a target, and none is known in {name_of(split)}. Name "
                f"its feature with {option('target')}: the records have "
                f"{listing(sorted(split.features))}. {target_advice(split)}".strip()
            )
        return None

    def _named(self, words: tuple[str, ...], split: Split) -> RowTarget:
        own = _row_targets(split).get(words[0]) if len(words) == 1 else None
        if own and self.task in (None, task_of(own)):
            return own
        if self.task is None:
            raise UsageError(
                f"Say what {listing(words)} holds, with {option('task', 'multilabel')} or "
                f"{option('task', 'regression')}."
            )
        # Keys may be joined by commas, unless the whole is itself a key.
        features = split.features
        keys = [key for word in words for key in ([word] if word in features else word.split(","))]
        return _KINDS[self.task](tuple(keys))


def _is_best_read_as(split: Split, learned: RowTarget) -> bool:
    """Each packed set numbers its tags in its own way, so the set's own target must read them."""
    own_keys = [target.key for target in _row_targets(split).values()]
    if learned.key in own_keys:
        return False
    return holds_target(split, learned)


def holds_target(split: Split, target: RowTarget) -> bool:
    return all(records_with(split, key) for key in keys_of(target.key))


def _row_targets(split: Split) -> dict[str, RowTarget]:
    return {name: t for name, t in targets_of(split).items() if isinstance(t, MultiLabel | Values)}


def _checked_target(target: object) -> RowTarget | tuple[str, ...] | None:
    if isinstance(target, Mapping) and len(target) == 1:
        (target,) = target.values()
    if target is None or isinstance(target, MultiLabel | Values):
        return target
    words = tuple(target) if isinstance(target, list | tuple) else (target,)
    if not words or not all(isinstance(word, str) for word in words):
        raise UsageError(
            f"{option('target')} takes one MultiLabel, one Values or features' keys, not "
            f"{target!r:.80}. Other targets need a training loop of your own."
        )
    return words
