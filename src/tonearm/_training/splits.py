"""What a run trains and validates on, and what its model's outputs must then be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from tonearm._dataset import hold_out
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, listing, option
from tonearm._schema.class_map import ClassMap
from tonearm._schema.schema import Schema
from tonearm._sources.splits import split_named_in
from tonearm._training.data import HELD_OUT, Input, with_channels
from tonearm._training.matching import (
    ColumnMatching,
    UnmatchedClasses,
    match_columns,
    match_labels,
    same_outputs,
)
from tonearm._training.metrics import Flags, Floats
from tonearm._training.process_group import ProcessGroup
from tonearm._training.runs import OWN_SPLIT, Outputs, Run
from tonearm._training.settings import Request
from tonearm._training.tasks import (
    TARGET_FIELD,
    ClassificationTask,
    MultiLabelTask,
    RegressionTask,
    Task,
)
from tonearm._training.truth import (
    LabelledSplit,
    SplitWithTruth,
    TargetSplit,
    TaskChoice,
    holds_target,
    part_of,
    strata_of,
    task_of,
    with_truth,
)
from tonearm.targets import MultiLabel, Values

_USUAL_VAL_FRACTION = 0.1
# A tenth of fewer is too few for a score.
_MIN_RECORDS_TO_HOLD_OUT = 200
# Beyond this, labels that leave nine numbers in ten unused are codes, such as a product's.
_MAX_OUTPUTS_WITH_GAPS = 10_000


@dataclass(frozen=True)
class TrainingData:
    # The labels of both are the model's outputs.
    training: SplitWithTruth
    validation: SplitWithTruth | None
    # From a validation batch's rows to the model's outputs.
    columns: ColumnMatching | None
    outputs: Outputs
    # The rest is as a run stores it.
    schema: Schema
    fingerprint: str
    validation_fingerprint: str | None
    val_fraction: float
    held_out: Flags | None

    @property
    def validation_name(self) -> str | None:
        if self.validation is None:
            return None
        if self.held_out is not None:
            return OWN_SPLIT
        split = self.validation.split
        # By itself, a folder such as test_images is no split, as it is beside train_images.
        is_test = split_named_in(PurePath(split.container.name).name) == "test"
        return split.name or ("test" if is_test else "validation")

    @property
    def means(self) -> Floats:
        """The mean truth of each output, which for a class is its share of the records."""
        if isinstance(self.training, TargetSplit):
            return self.training.mean
        labels = self.training.labels
        counts = np.bincount(labels[labels >= 0], minlength=len(self.outputs))
        return np.asarray(counts / counts.sum())

    @property
    def task(self) -> Task:
        training = self.training
        if isinstance(training, LabelledSplit):
            return ClassificationTask()
        if isinstance(training.target, MultiLabel):
            return MultiLabelTask()
        # A constant column is only shifted.
        std = np.where(training.std > 0, training.std, 1)
        return RegressionTask(training.mean.tolist(), std.tolist())


@dataclass(frozen=True)
class SplitOpener:
    data: Input
    split: str | None
    validation: Input | None
    choice: TaskChoice
    request: Request
    group: ProcessGroup

    def open(self, earlier: Run | None, channels: int | None) -> TrainingData:
        """`earlier` is the run that is resumed. `channels` are those that the model must have."""
        whole = self._open(self.data, self.split, ["train"], earlier.schema if earlier else None)
        whole = with_channels(whole, channels) if channels else whole
        if earlier and earlier.training_data not in (None, whole.fingerprint):
            raise _other_data(
                "Its records have changed, or these are not the same ones. If it was given "
                f"{option('labels')} or {option('label_column')}, give them again."
            )
        training = with_truth(whole, self.choice.target_in(whole), self.group).checked()
        schema = earlier.schema if earlier else _schema_of(training)
        outputs = _outputs_of_run(training, earlier) if earlier else _outputs_for(training)

        given = self.request.given.get("val_fraction")
        held_out = earlier.held_out_of(whole) if earlier else None
        validation, fraction = None, 0.0
        if self.validation:
            if given or held_out is not None:
                raise UsageError(
                    f"Give {option('validation')} or {option('val_fraction')}, not both."
                )
            split = self._open(self.validation, None, HELD_OUT, schema)
            validation = self._with_truth_of(training, split).checked()
        elif not given and held_out is None:
            validation = self._found_validation(training, schema)
        if not earlier and (fraction := self._val_fraction(whole, validation)):
            held_out = self._held_out(whole, training, fraction)
        if held_out is not None:
            records = whole.records_at(np.flatnonzero(held_out))
            mask = np.isin(training.split.records_at(range(len(training.split))), records)
            training, validation = (part_of(training, m, self.group) for m in (~mask, mask))

        fingerprints = whole.fingerprint, validation.split.fingerprint if validation else None
        if isinstance(training, LabelledSplit):
            is_given = self.data.options.label_offset is not None
            training = _numbered(training, outputs, by_number=is_given or not earlier)
        validation, columns = _matched(validation, outputs)
        return TrainingData(
            training, validation, columns, outputs, schema, *fingerprints, fraction, held_out
        )

    def _open(
        self, data: Input, name: str | None, preferred: Sequence[str], like: Schema | None
    ) -> Split:
        split = data.open(name, preferred, like)
        # Reading the truth takes a pass over the records, which may as well fill the cache.
        if self.request.cache == "disk":
            split.source.mirror(self.request.cache_bytes)
        return split

    def _found_validation(self, training: SplitWithTruth, schema: Schema) -> SplitWithTruth | None:
        """The validation split, or else the test split, if it has labels."""
        data = self.data
        if isinstance(training, TargetSplit):
            data = replace(data, options=replace(data.options, label=False))
        for name in HELD_OUT:
            if name not in data.splits or name == training.split.key:
                continue
            split = self._open(data, name, [], schema)
            if isinstance(training, TargetSplit):
                may_have_truth = holds_target(split, training.target)
            else:
                may_have_truth = split.label is not None
            if may_have_truth and (found := self._with_truth_of(training, split)).has_truth:
                return found.checked()
        return None

    def _with_truth_of(self, training: SplitWithTruth, split: Split) -> SplitWithTruth:
        target = None
        if isinstance(training, TargetSplit):
            target = TaskChoice(task_of(training.target), learned=training.target).target_in(split)
        return with_truth(split, target, self.group)

    def _val_fraction(self, whole: Split, validation: SplitWithTruth | None) -> float:
        given = self.request.given
        if "val_fraction" in given or validation:
            return float(given.get("val_fraction", 0))
        # Whoever names a training split, or makes a Dataset, has chosen what to train on.
        is_undivided = whole.name is None and self.data.dataset is None and whole.source.is_local
        is_needed = bool(given.keys() & {"metric", "patience"})
        is_wanted = is_needed or (is_undivided and len(whole) >= _MIN_RECORDS_TO_HOLD_OUT)
        return _USUAL_VAL_FRACTION if is_wanted else 0

    def _held_out(self, whole: Split, training: SplitWithTruth, fraction: float) -> Flags | None:
        """A flag for each position of `whole`, which may have records that `training` skips."""
        seed = self.request.given.get("seed", 0)
        split, key = training.split, whole.container.group

        def choose() -> Flags:
            groups = hold_out.groups_of(split, key) if key and key in split.features else None
            has_classes = not (
                isinstance(training, TargetSplit) and isinstance(training.target, Values)
            )
            strata, digests = strata_of(training), hold_out.image_digests(split)
            return hold_out.held_out(strata, digests, groups, fraction, seed, keep_each=has_classes)

        mask = self.group.from_leader(choose)
        if not mask.any() and self.request.given.keys() & {"val_fraction", "metric", "patience"}:
            raise UsageError(
                f"Holding out {fraction:.0%} of {len(whole):,} records leaves none to validate on. "
                f"Give a larger {option('val_fraction')}, or other data as {option('validation')}."
            )
        records = training.split.records_at(np.flatnonzero(mask))
        return np.isin(whole.records_at(range(len(whole))), records) if mask.any() else None


def _schema_of(training: SplitWithTruth) -> Schema:
    split = training.split
    if isinstance(training, TargetSplit):
        return Schema(split.image, targets={TARGET_FIELD: training.target})
    return Schema(split.image, split.label, ClassMap(split.classes.names, split.num_classes))


def _outputs_for(training: SplitWithTruth) -> Outputs:
    if isinstance(training, TargetSplit):
        return Outputs(training.classes, 0)
    split = training.split
    names, count, offset = (
        split.classes.names,
        split.num_classes,
        split.label.offset if split.label else 0,
    )
    training.require_below(count)
    codes = sorted({*names, *training.present.tolist()})
    if split.options.num_classes or count <= max(_MAX_OUTPUTS_WITH_GAPS, 10 * len(codes)):
        return Outputs(ClassMap(names, count), offset)
    named = {output: names[code] for output, code in enumerate(codes) if code in names}
    return Outputs(ClassMap(named, len(codes)), offset, codes)


def _outputs_of_run(training: SplitWithTruth, run: Run) -> Outputs:
    if isinstance(training, TargetSplit):
        learned = run.schema.targets[TARGET_FIELD]
        order = same_outputs(run.outputs, Outputs(training.classes, 0))
        if order != list(range(len(run.outputs))) or training.target.key != vars(learned)["key"]:
            raise UsageError(
                f"The run was started with another target: {listing(run.outputs.captions())}. "
                f"Leave {option('target')} out, or start a new run."
            )
    return run.outputs


def _numbered(training: LabelledSplit, outputs: Outputs, *, by_number: bool) -> LabelledSplit:
    try:
        return match_labels(training, outputs, by_number=by_number).applied(training, outputs)
    except UnmatchedClasses as error:
        raise _other_data(error.problem) from None


def _other_data(problem: str) -> UsageError:
    return UsageError(
        f"The run was started on other data, so it cannot resume. {problem} To go on from its "
        f"weights, give its folder as {option('model')}, with a new {option('out')}."
    )


def _matched(
    validation: SplitWithTruth | None, outputs: Outputs
) -> tuple[SplitWithTruth | None, ColumnMatching | None]:
    try:
        if isinstance(validation, LabelledSplit):
            return match_labels(validation, outputs).applied(validation, outputs), None
        return validation, match_columns(validation, outputs) if validation else None
    except UnmatchedClasses as error:
        raise TonearmError(
            f"The validation data does not fit the training data. {error.problem}"
        ) from None
