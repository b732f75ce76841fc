"""`tonearm.evaluate`."""

import os
import re
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple, Unpack

import numpy as np

from tonearm import _checks
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.sources import Located, PathLike
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, option, warn
from tonearm._extras import require_extra
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.text import Recipe
from tonearm._training.data import (
    HELD_OUT,
    Data,
    DataOptions,
    located,
    read_options_of,
    with_labels,
)
from tonearm._training.matching import LabelMatching, match_labels
from tonearm._training.metrics import ClassScores, Scores, ScoresBuffer
from tonearm._training.models.opening import device_of_rank, open_model
from tonearm._training.models.scorer import Scorer
from tonearm._training.output_files import as_texts, csv_file, filename_field, output_path
from tonearm._training.process_group import ProcessGroup, joined_group
from tonearm._training.reading import open_for, recipe_for
from tonearm._training.results import EvalResult, hiding
from tonearm._training.tasks import TASKS, ClassificationTask
from tonearm._training.truth import (
    ColumnMatching,
    TargetArgument,
    TaskChoice,
    TaskName,
    match_columns,
    task_of,
    with_target,
)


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
    label_offset: int | None = None,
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
        data: A `Dataset`, or the path or URL of records.
        model: A run folder, a timm model's name, an ONNX file or a TF-Slim checkpoint.
        split: The split to score. By default it is the validation split, or else the test split.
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
        label_offset: A number to subtract from each stored label to get the model's output. By
            default, labels are matched to outputs by name, or else by their range.
        limit: Score only this many records, from the start.
        predictions: A CSV file to write, with a row for each record.
        report: An HTML report to write.
        batch_size: The number of images in a batch.
        device: "cpu", "cuda" or "cuda:N". By default a PyTorch model uses CUDA if there is a GPU.
        threads: The number of loader threads. By default it is this process's share of the CPUs.
        distributed: Whether to share the work with the other ranks under `torchrun`. Pass False to
            call this from one rank alone.
        image: The key of the feature that holds the image, as for `Dataset`.
        label: The key of the feature that holds the label, as for `Dataset`.
        shape: The shape of raw pixels, as for `Dataset`.
        dtype: The type of raw pixels, as for `Dataset`.
        pixel_order: The order of raw pixels, as for `Dataset`.
        skip_bad: Whether to leave out damaged records with a warning, instead of stopping.
        storage_options: Options for a bucket's fsspec client, as for `Dataset`.
    """
    if label_offset is not None:
        _checks.whole_number("label_offset", label_offset, -(2**31), 2**31)
    if limit is not None:
        _checks.whole_number("limit", limit, 1)
    csv_path, report_path = (
        output_path(predictions, "predictions"),
        output_path(report, "report"),
    )
    if report_path:
        require_extra("report")
    _checks.whole_number("batch_size", batch_size, 1)
    choice = TaskChoice.checked(task, target)
    with joined_group(distributed, device) as group:
        scorer = open_model(model, weights, recipe, device_of_rank(model, device, group), test_size)
        scorer.require_head()
        options, source = read_options_of(data_options), located(data, split, data_options)
        if scorer.run or scorer.task != ClassificationTask():
            choice = choice.for_model(scorer.task.name, scorer.run.target if scorer.run else None)
        choice, options = choice.with_options(options)
        whole = open_for(scorer, source, split, HELD_OUT, options)
        if split is None and whole.name == "train" and not _names_training_data(source):
            warn(
                "The data has no validation or test split, so its train split is scored. A model "
                "that was trained on it scores higher than it would on new images. "
                f"Pass {option('split', 'train')} if that is what you mean."
            )
        # All the labels have a say, even those beyond the limit.
        whole, scorer, matching, left_out = _with_truth(
            source, whole, scorer, choice, label_offset, group
        )
        scored = whole.subset(range(min(limit, len(whole)))) if limit else whole
        fields = (
            "image",
            "index",
            scorer.task.field,
            *(filename_field(scored) if csv_path else ()),
        )
        steps = recipe_for(scorer, whole)
        mine = group.share(scored, batch_size)
        loader = EpochRunner(
            LoaderSpec(mine, int(batch_size), plans_of(steps), fields, threads=threads)
        )

        def score_share() -> tuple[list[Scores], list[str], list[int]]:
            scores, filenames = ScoresBuffer(len(mine)), []
            for logits, indices, truth, *names in scorer.score(loader, group.leads):
                scores.append(scorer.task.scores(logits, matching(truth), indices))
                filenames += as_texts(names[0]) if names else [""] * len(indices)
            return scores.parts(), filenames, loader.skipped

        shares = zip(*group.gather(score_share), strict=True)
        parts, filenames, skipped = (list(chain.from_iterable(lists)) for lists in shares)
    if not parts:
        raise TonearmError("No record could be scored.")
    scores = parts[0].join(parts)
    if isinstance(scores, ClassScores):
        _warn_of_better_offset(scores)

    metrics, per_class = scorer.task.measure(scores, scorer.name_of)
    result = EvalResult(
        len(scores.index),
        metrics.get("top1"),
        metrics.get("top3"),
        metrics.get("top5"),
        metrics["loss"],
        scored.name,
        scorer.description,
        loader.spec.recipe,
        matching.description,
        per_class,
        [*left_out, *skipped],
        scorer.task.name,
        metrics,
    )
    own = scorer.run.irrelevant_metrics if scorer.run else None
    hiding(scorer.task.irrelevant_metrics(scorer.outputs) if own is None else own, result)
    if csv_path and group.leads:
        header, rows = scorer.task.table(scores, scorer.name_of)
        with csv_file(csv_path, ("index", "filename", *header)) as write:
            for index, filename, row in zip(scores.index.tolist(), filenames, rows, strict=True):
                write([index, filename, *row])
    if report_path and group.leads:
        from tonearm._training.report import write_report

        write_report(report_path, result, scores, scorer, scored)
    return result


class _Truth(NamedTuple):
    split: Split
    scorer: Scorer
    matching: LabelMatching | ColumnMatching
    # Records whose target is unusable, which `split` leaves out.
    skipped: list[int]


def _with_truth(
    source: Dataset | Located,
    split: Split,
    scorer: Scorer,
    choice: TaskChoice,
    label_offset: int | None,
    group: ProcessGroup,
) -> _Truth:
    target = choice.target_in(split)
    if target is None:
        matching = match_labels(with_labels(source, split, group), scorer, label_offset)
        return _Truth(split, scorer, matching, [])
    rows = with_target(split, target, group)
    rows.require_tags()
    if scorer.task.name != task_of(target):
        # The model does not say what it was trained for, so its outputs are taken as they are.
        scorer = scorer.for_task(TASKS[task_of(target)]())
    columns = match_columns(rows, scorer.names, scorer.outputs)
    return _Truth(
        rows.split, replace(scorer, names=scorer.names or rows.names), columns, rows.skipped
    )


def _names_training_data(source: Dataset | Located) -> bool:
    """Whether the caller chose the split, as with `data/train` or `data/train-*`."""
    if isinstance(source, Dataset):
        return True
    return all(
        os.path.isfile(str(item))
        or {"train", "training"} & set(re.split("[^a-z]+", PurePath(str(item)).name.lower()))
        for item in source
    )


def _warn_of_better_offset(scores: ClassScores) -> None:
    right = int(np.count_nonzero(scores.prediction == scores.label))
    for shift, word in ((1, "higher"), (-1, "lower")):
        shifted = scores.prediction == scores.label - shift
        hits, count = np.count_nonzero(shifted), len(shifted)
        # A model that always says one class is right about one label, at any offset.
        if hits > max(2 * right, 0.2 * count) and len(np.unique(scores.label[shifted])) > 1:
            warn(
                f"Top-1 is {right / count:.1%}, but would be {hits / count:.1%} with a "
                f"{option('label_offset')} that is one {word}. The labels probably count from "
                "another start."
            )
