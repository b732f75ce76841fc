"""What a split says is true of each record: its label, or a row of numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from tonearm import _checks
from tonearm._dataset.hold_out import quantiles, rarest_tags
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._dataset.targets.reader import RowReader, bad_annotation, read_target
from tonearm._errors import (
    FailureKind,
    SchemaError,
    TonearmError,
    UnsupportedRecord,
    UsageError,
    counted,
    listing,
    option,
    warn,
)
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING, ClassMap
from tonearm._schema.numbers import keys_of
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Schema
from tonearm._training.data import name_of
from tonearm._training.metrics import Flags, Floats, Moments
from tonearm._training.process_group import ProcessGroup
from tonearm._training.tasks import (
    TARGET_FIELD,
    TARGET_KINDS,
    TASKS,
    ClassificationTask,
    MultiLabelTask,
    RegressionTask,
    RowTarget,
)
from tonearm.targets import Mask, MultiLabel, Objects, Target, Values

# Rows of many tags are wide, so only so many numbers of them are in memory at once.
_MAX_VALUES_AT_A_TIME = 1 << 21


@dataclass(frozen=True)
class LabelledSplit:
    """A split with every label, which takes a pass over its records to read."""

    split: Split
    labels: Numbers
    # Records that have no label, which `split` leaves out.
    skipped: list[int] = field(default_factory=list)

    @property
    def has_truth(self) -> bool:
        return bool((self.labels >= 0).any())

    @property
    def present(self) -> Numbers:
        return np.unique(self.labels[self.labels != MISSING])

    @property
    def undefined_metrics(self) -> set[str]:
        return {"auc", "kappa"} if len(self.present) < 2 else set()

    def subset(self, positions: Numbers) -> "LabelledSplit":
        return LabelledSplit(self.split.subset(positions), self.labels[positions], self.skipped)

    def checked(self) -> "LabelledSplit":
        """Only a bad record that a loader will skip may be left with no label."""
        split, labels = self.split, self.labels
        if (labels == MISSING).all():
            raise _no_labels(split)
        self.require_below(np.inf)
        if not len(missing := np.flatnonzero(labels == MISSING)):
            return self
        records = split.records_at(missing).tolist()
        if not split.options.on_error.skips:
            share = f"{len(missing):,} of {len(labels):,}"
            problem = f"it has no label, which is so for {share} records"
            advice = f"To leave those out, pass {option('on_error', 'skip')}."
            raise split.source.error(
                records[0], UnsupportedRecord(FailureKind.LABEL, problem), advice
            )
        intact = missing[[isinstance(one, dict) for one in split.source.examples(records)]]
        if not len(intact):
            return self
        warn(f"Skipped {counted(len(intact), 'record')} of {name_of(split)} with no label.")
        kept = self.subset(np.delete(np.arange(len(labels)), intact))
        return replace(kept, skipped=split.records_at(intact).tolist())

    def require_below(self, count: float) -> None:
        for position in np.flatnonzero((self.labels < MISSING) | (self.labels >= count))[:1]:
            label, split = int(self.labels[position]), self.split
            bounds = "negative" if label < 0 else f"outside the {count} classes"
            problem = UnsupportedRecord(FailureKind.LABEL, f"its label, {label}, is {bounds}")
            record = int(split.records_at(position))
            raise split.source.error(record, problem, f"Check {option('label_offset')}.")


@dataclass(frozen=True)
class TargetSplit:
    """A split with the statistics of its target, which take a pass over its records to read."""

    # Its one target is TARGET_FIELD.
    split: Split
    # With the form that was found, so that other splits are read alike.
    target: RowTarget
    # These have an entry for each column.
    classes: ClassMap
    mean: Floats
    std: Floats
    has_fractions: bool
    # Records whose target is unusable, which `split` leaves out.
    skipped: list[int]

    @property
    def has_truth(self) -> bool:
        """A test split may hold no tags at all, or one placeholder for every value."""
        return bool((self.mean if isinstance(self.target, MultiLabel) else self.std).any())

    @property
    def undefined_metrics(self) -> set[str]:
        undefined = set() if self.std.any() else {"auc", "balanced_accuracy", "r2"}
        return undefined | ({"kappa"} if self.has_fractions or not self.std.all() else set())

    def checked(self) -> "TargetSplit":
        """A record that lacks the feature has no tags, so a split without labels reads cleanly."""
        if isinstance(self.target, MultiLabel) and not self.has_truth:
            raise _unlabelled(self.split, self.target)
        return self


SplitWithTruth: TypeAlias = LabelledSplit | TargetSplit


def with_truth(split: Split, target: RowTarget | None, group: ProcessGroup) -> SplitWithTruth:
    """Each rank reads a part of it."""
    if target is None:
        split.require_label()
        shares = group.gather(group.share(split, 1).read_labels)
        return LabelledSplit(split, np.concatenate(shares))
    for key in keys_of(target.key):
        split.form_of(key)
    # Such a feature does not show whether it holds ids or names.
    if target.key in split.features and not holds_target(split, target):
        raise _unlabelled(split, target)
    try:
        return _surveyed(_reading_only(split, target).without_label(), target, group)
    except SchemaError as error:
        # Dataset's `targets` is called `target` here.
        offers = (
            {"target" if name == "targets" else name: value for name, value in offer.items()}
            for offer in error.suggestions
        )
        raise SchemaError(error.problem, offers) from None


def part_of(data: SplitWithTruth, mask: Flags, group: ProcessGroup) -> SplitWithTruth:
    if isinstance(data, LabelledSplit):
        return data.subset(np.flatnonzero(mask))
    return _surveyed(data.split.subset(np.flatnonzero(mask)), data.target, group)


def strata_of(data: SplitWithTruth) -> Numbers:
    """What a hold-out takes an even share of."""
    if isinstance(data, LabelledSplit):
        return data.labels
    reader = reader_of(data.split, TARGET_FIELD)
    assert isinstance(reader, RowReader)
    rows = (row for some, _ in _target_rows(data.split, reader) for row in some)
    if isinstance(data.target, MultiLabel):
        return rarest_tags([np.flatnonzero(row >= 0.5).tolist() for row in rows])
    return quantiles([row[0] for row in rows])


def _reading_only(split: Split, target: Target) -> Split:
    """Each of several joined sets numbers its tags in its own way, so each keeps its own target."""
    known = targets_of(split) if split.joined else {}
    name = next((name for name, own in known.items() if own is target), None)
    parts = (_reading_only(p, targets_of(p)[name] if name else target) for p in split.joined)
    options = replace(split.options, targets={TARGET_FIELD: target})
    return replace(split, options=options, found=split.found.cleared(), joined=(*parts,))


def _surveyed(split: Split, target: RowTarget, group: ProcessGroup) -> TargetSplit:
    reader = reader_of(split, TARGET_FIELD)
    assert isinstance(reader, RowReader)
    shares = group.gather(lambda: _survey(group.share(split, 1), reader)) if reader.width else []
    parts = [share.moments for share in shares if share.moments]
    if not parts:
        raise TonearmError(f"No record in {name_of(split)} has a usable {target!r}.")
    if skipped := [record for share in shares for record in share.skipped]:
        records = split.records_at(range(len(split)))
        split = split.subset(np.flatnonzero(~np.isin(records, skipped)))
    described, moments = reader.described(), Moments.joined(parts)
    names: Sequence[str] = keys_of(target.key) if len(keys_of(target.key)) == reader.width else ()
    if isinstance(target, MultiLabel) and isinstance(described, MultiLabel):
        target, names = replace(target, form=described.form), described.classes or ()
    has_fractions = any(share.has_fractions for share in shares)
    classes = ClassMap(names, reader.width)
    return TargetSplit(split, target, classes, moments.mean, moments.std, has_fractions, skipped)


def _unlabelled(split: Split, target: RowTarget) -> TonearmError:
    return TonearmError(
        f"No record in {name_of(split)} has a label under {target.key!r}. Unlabelled images are "
        "for `tonearm predict`."
    )


@dataclass
class _Survey:
    moments: Moments | None = None
    has_fractions: bool = False
    skipped: list[int] = field(default_factory=list)


def _survey(split: Split, reader: RowReader) -> _Survey:
    survey = _Survey()
    for rows, skipped in _target_rows(split, reader):
        survey.skipped += skipped
        if len(rows):
            survey.moments = Moments.joined([*filter(None, [survey.moments]), Moments.of(rows)])
            survey.has_fractions |= bool((rows != rows.round()).any())
    return survey


def _target_rows(split: Split, reader: RowReader) -> Iterator[tuple[Floats, list[int]]]:
    """Some records' rows at a time, and the records among them that were skipped."""
    columns = {key: number for number, key in enumerate(dict.fromkeys(reader.features))}
    step = max(_MAX_VALUES_AT_A_TIME // reader.width, 1)
    for start in range(0, len(split), step):
        some = split.records_at(np.arange(start, min(start + step, len(split))))
        for records, batch in split.source.scan(list(columns), some):
            rows, rejected = read_target(reader, batch, columns, None, records)
            for slot, row in enumerate(rows):
                if row is not None and not np.isfinite(row).all():
                    rejected[slot] = bad_annotation(f"its target holds {row[~np.isfinite(row)][0]}")
            bad = set(split.source.bad_slots(batch, records, rejected, split.options.on_error))
            good = np.array([row for slot, row in enumerate(rows) if slot not in bad])
            yield good, records[sorted(bad)].tolist()


TaskName: TypeAlias = Literal["classification", "multilabel", "regression"]
TargetArgument: TypeAlias = Target | Mapping[str, Target] | str | Sequence[str]


def task_of(target: RowTarget | None) -> str:
    if target is None:
        return ClassificationTask.name
    return MultiLabelTask.name if isinstance(target, MultiLabel) else RegressionTask.name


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

    def for_model(self, task: str, schema: Schema | None) -> "TaskChoice":
        """For a model that was trained for `task`, on data of this schema."""
        if self.task not in (None, task) or (self.target and task not in TARGET_KINDS):
            raise UsageError(
                f"The model was trained for the {task} task. Leave out {option('task')} and "
                f"{option('target')}, or choose another model."
            )
        learned = schema.targets.get(TARGET_FIELD) if schema else None
        return replace(self, task=task, learned=learned if isinstance(learned, RowTarget) else None)

    def with_options(self, options: ReadOptions) -> tuple["TaskChoice", ReadOptions]:
        """A task with a target reads no label, and takes a key that is given as one for its own."""
        if options.labels or options.label_column:
            options = replace(options, task=self.task)
        if self.task not in TARGET_KINDS and self.target is None:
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
        is_given = split.options.targets is not None
        if split.label and self.task not in TARGET_KINDS and not (is_given and not self.task):
            return None
        own = _row_targets(split)
        fitting = {name: t for name, t in own.items() if self.task in (None, task_of(t))}
        if self.learned and not (is_given and fitting) and _is_best_read_as(split, self.learned):
            return self.learned
        if len(fitting) > 1:
            raise UsageError(
                f"The data has the targets {listing(fitting)}. Choose one with {option('target')}."
            )
        if fitting:
            return next(iter(fitting.values()))
        if own and not split.label and self.target is None:
            other = task_of(next(iter(own.values())))
            raise UsageError(f"The data is for the {other} task, and not for {self.task}.")
        if self.task in TARGET_KINDS:
            raise UsageError(
                f"The {self.task} task needs a target, and none is known in {name_of(split)}. Name "
                f"its feature with {option('target')}: the records have "
                f"{listing(sorted(split.features))}. If it is in a file of labels, give that as "
                f"{option('labels')}."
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
        return TARGET_KINDS[self.task](tuple(keys))


def _is_best_read_as(split: Split, learned: RowTarget) -> bool:
    """Each packed set numbers its tags in its own way, so the set's own target must read them."""
    own_keys = [target.key for target in _row_targets(split).values()]
    if learned.key in own_keys:
        return False
    return holds_target(split, learned)


def holds_target(split: Split, target: RowTarget) -> bool:
    return all(split.found.sample.with_key(key) for key in keys_of(target.key))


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


def _no_labels(split: Split) -> TonearmError:
    problem = f"No record in {name_of(split)} has a label."
    if any(isinstance(target, Objects | Mask) for target in targets_of(split).values()):
        return TonearmError(
            f"{problem} It has boxes or masks, but `train` and `eval` handle only classes, tags "
            "and numbers. A detector or a segmenter trains in your own loop, with a `Loader`."
        )
    return TonearmError(
        f"{problem} Give each class a folder, or give a file of labels as {option('labels')}, or "
        f"the feature that holds them as {option('label')}. For several classes an image or for "
        f"numbers, pass {option('task')} and {option('target')}. Unlabelled images are for "
        "`tonearm predict`."
    )
