"""`tonearm.evaluate`."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Unpack

import numpy as np

from tonearm import _checks
from tonearm._errors import SchemaError, TonearmError
from tonearm._extras import require_extra
from tonearm._recipes.text import Recipe
from tonearm._schema.class_map import ClassMap
from tonearm._schema.options import DataOptions, ReadOptions, checked_options
from tonearm._sources.series import PathLike
from tonearm._training.data import HELD_OUT, Data, Input
from tonearm._training.matching import ColumnMatching, LabelMatching, match_columns, match_labels
from tonearm._training.metrics import ClassScores, Scores, ScoresBuffer, require_room
from tonearm._training.models.opening import device_of_rank, open_model
from tonearm._training.models.scorer import Scorer
from tonearm._training.output_files import RecordNames, csv_file, output_path
from tonearm._training.process_group import joined_group
from tonearm._training.results import EvalResult, hiding
from tonearm._training.runs import OWN_SPLIT
from tonearm._training.tasks import TASKS
from tonearm._training.truth import (
    SplitWithTruth,
    TargetArgument,
    TargetSplit,
    TaskChoice,
    TaskName,
    task_of,
    with_truth,
)

# So many records that one more or less of offset would get right are no chance.
_MIN_HITS_FOR_ANOTHER_OFFSET = 20


def evaluate(
    data: Data,
    model: PathLike,
    *,
    split: str | None = None,
    task: TaskName | None = None,
    target: TargetArgument | None = None,
    weights: PathLike | None = None,
    recipe: Recipe = None,
    test_size: bool = False,
    limit: int | None = None,
    predictions: PathLike | None = None,
    report: PathLike | None = None,
    batch_size: int = 64,
    device: str | None = None,
    threads: int | None = None,
    distributed: bool = True,
    **data_options: Unpack[DataOptions],
) -> EvalResult:
    """Score each record once, and return the metrics overall and for each class.

    Args:
        data: A `Dataset`, or any source that `Dataset` opens. It is read as the model's training
            data was.
        model: A run folder, a timm model's name, an ONNX file or a TF-Slim checkpoint.
        split: The split to score. By default it is the validation split, or else the test split,
            or else the records that the run held out of this data.
        task: What the model predicts. A packed set and a run both record their task, so this is
            only for other people's records and models.
        target: For multi-label or regression, the key or keys of the features that hold the truth,
            or a `MultiLabel` or `Values`.
        weights: For a run, "best" (the default) or "last". For a Slim checkpoint, "plain" (the
            default) or "ema" for its moving averages. For a run or a timm model, it can also be a
            safetensors file.
        recipe: The eval transform. By default it is the model's own. An ONNX file from another
            program needs one.
        test_size: Whether to use the image size at which a timm model's accuracy is published,
            instead of the size that it was trained at.
        limit: Score only this many records, from the start.
        predictions: A CSV file to write, with a row for each record.
        report: An HTML report to write.
        batch_size: The number of images in a batch.
        device: "cpu", "cuda" or "cuda:N". By default a PyTorch model uses CUDA if there is a GPU.
        threads: The number of loader threads. By default it is this process's share of the CPUs.
        distributed: Whether to share the work with the other ranks under `torchrun`. Pass False to
            call this from one rank alone.
        data_options: `Dataset`'s arguments. With `label_offset`, the model's output is each stored
            label less that. By default, labels are matched to outputs by name, or by their range.
    """
    if limit is not None:
        _checks.whole_number("limit", limit, 1)
    csv_path, report_path = (
        output_path(predictions, "predictions"),
        output_path(report, "report"),
    )
    if report_path:
        require_extra("report")
    _checks.whole_number("batch_size", batch_size, 1)
    choice, options = TaskChoice.checked(task, target), checked_options(data_options)
    with joined_group(distributed, device) as group:
        scorer = open_model(model, weights, recipe, device_of_rank(model, device, group), test_size)
        scorer.require_head()
        if run := scorer.run:
            choice = choice.for_model(run.task.name, run.schema)
        choice, options = choice.with_options(options)
        source = Input.of(data, split, options, data_options.get("storage_options"))
        whole = scorer.open(source, split, HELD_OUT)
        split_name, is_training_data = whole.name, bool(run and run.was_trained_on(whole))
        is_chosen = split is not None or source.dataset is not None
        if run and not is_chosen and (held_out := run.held_out_of(whole)) is not None:
            whole = whole.subset(np.flatnonzero(held_out))
            split_name, is_training_data = OWN_SPLIT, False
        # All the labels have a say, even those beyond the limit.
        truth = with_truth(whole, choice.target_in(whole), group).checked()
        own_classes = scorer.outputs.classes
        truth, scorer, matching = _matched(truth, scorer, source.options, choice)
        scored = truth.split.subset(range(min(limit, len(truth.split)))) if limit else truth.split
        if isinstance(truth, TargetSplit):
            require_room(len(scored), len(scorer.outputs))
        names, mine = RecordNames(scored), group.share(scored, batch_size)
        fields = ["index", scorer.task.field, *(names.fields if csv_path else ())]
        loader = scorer.loader(mine, int(batch_size), fields, threads)

        def score_share() -> tuple[list[Scores], list[str], list[int]]:
            scores, filenames = ScoresBuffer(len(mine)), []
            for logits, indices, true, *stored in scorer.score(loader, group.leads):
                true = matching(true) if isinstance(matching, ColumnMatching) else true
                scores.append(scorer.task.scores(logits, true, indices))
                filenames += names.of(indices, stored) if csv_path else []
            return scores.parts(), filenames, loader.skipped

        shares = zip(*group.gather(score_share), strict=True)
        parts, filenames, skipped = (list(chain.from_iterable(lists)) for lists in shares)
    if not parts:
        raise TonearmError("No record could be scored.")
    scores = parts[0].join(parts)
    if isinstance(scores, ClassScores) and isinstance(matching, LabelMatching):
        _require_no_better_offset(scores, matching.assumed_offset)

    metrics, per_class = scorer.task.measure(scores, scorer.outputs.caption)
    result = EvalResult(
        count=len(scores.index),
        split=split_name,
        model=scorer.description,
        recipe=loader.spec.recipe,
        label_matching=matching.description,
        per_class=per_class,
        skipped=[*truth.skipped, *skipped],
        task=scorer.task.name,
        metrics=metrics,
        is_training_data=is_training_data,
    )
    usual = scorer.task.irrelevant_metrics(own_classes)
    hiding(run.irrelevant_metrics if run else usual, result)
    if csv_path and group.leads:
        header, rows = scorer.task.table(scores, scorer.outputs.caption)
        with csv_file(csv_path, ("index", "filename", *header)) as write:
            for index, filename, row in zip(scores.index.tolist(), filenames, rows, strict=True):
                write([index, filename, *row])
    if report_path and group.leads:
        from tonearm._training.report import write_report

        write_report(report_path, result, scores, scorer, scored)
    return result


def _matched(
    truth: SplitWithTruth, scorer: Scorer, options: ReadOptions, choice: TaskChoice
) -> tuple[SplitWithTruth, Scorer, LabelMatching | ColumnMatching]:
    """A model that has no task or no names of its own takes the data's."""
    matching: LabelMatching | ColumnMatching
    outputs, classes = scorer.outputs, ClassMap()
    if isinstance(truth, TargetSplit):
        if scorer.task.name != task_of(truth.target):
            scorer = scorer.for_task(TASKS[task_of(truth.target)]())
        matching = match_columns(truth, outputs, is_chosen=choice.target is not None)
        classes = truth.classes
    else:
        matching = match_labels(truth, outputs, by_number=options.label_offset is not None)
        with suppress(SchemaError):
            classes = classes if outputs.classes.names else truth.split.classes
        truth = matching.applied(truth, outputs)
    if not outputs.classes.names:
        # A class that no record has may still be predicted.
        offsets = {label - output for label, output in matching.numbers.items()}
        shifted = classes.shifted(-offsets.pop()).names if len(offsets) == 1 else {}
        names = {output: name for output, name in shifted.items() if output < len(outputs)}
        scorer = replace(scorer, outputs=replace(outputs, classes=ClassMap(names, len(outputs))))
    return truth, scorer, matching


def _require_no_better_offset(scores: ClassScores, offset: int | None) -> None:
    """For an offset that nothing but the range of the labels gave."""
    right, count = int(np.count_nonzero(scores.prediction == scores.label)), len(scores.label)
    for shift in (1, -1):
        is_hit = scores.prediction == scores.label - shift
        hits = int(np.count_nonzero(is_hit))
        is_far_better = hits > max(4 * right, count / 2) and hits >= _MIN_HITS_FOR_ANOTHER_OFFSET
        # A model that always says one class is right about one label, at any offset.
        if offset is not None and is_far_better and len(np.unique(scores.label[is_hit])) > 1:
            raise SchemaError(
                f"The labels may count from another start: top-1 is {right / count:.1%} with an "
                f"offset of {offset}, and {hits / count:.1%} with {offset + shift}.",
                [{"label_offset": offset + shift}, {"label_offset": offset}],
            )
