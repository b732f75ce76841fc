"""An evaluation as one self-contained HTML page. Each task has a template of its own."""

import base64
import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from tonearm import ops
from tonearm._dataset.split import Split
from tonearm._errors import printable, writing
from tonearm._files import replacing
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._records.features import Numbers
from tonearm._training.csv_files import as_texts, filename_field
from tonearm._training.metrics import TITLES, Ranking, formatted, in_own_units
from tonearm._training.models.scorer import Scorer
from tonearm._training.report import charts
from tonearm._training.results import ClassResult, EvalResult, weakest_first
from tonearm._training.scores import ClassScores, RowScores, Scores
from tonearm._training.tasks.classification import ClassificationTask, ranking_of_class
from tonearm._training.tasks.multi_label import MultiLabelTask, ranking_of_tag, true_and_chosen
from tonearm._training.tasks.regression import RegressionTask

_MAX_CLASSES_IN_A_TABLE = 24
_MAX_CURVES = 100
_MAX_SCATTER_PLOTS = 8
_MAX_LINES_IN_A_CAPTION = 4
_MISTAKES = 24
_CONFUSIONS = 15
_IMAGE_SIDE = 160


def write_report(
    path: Path, result: EvalResult, scores: Scores, scorer: Scorer, data: Split
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: f"{share:.1%}",
        "thousands": lambda count: f"{count:,}",
        "base64": lambda content: base64.b64encode(content).decode(),
        "name": lambda label: printable(scorer.name_of(label)),
        "as_value": in_own_units,
        "title_of": TITLES.get,
        "as_metric": lambda value, metric: formatted(metric, value),
    }
    run, curves = scorer.run, None
    if run and run.history:
        metric = run.settings.metric
        # The loss has a panel already.
        curves = charts.curves(
            run.history, run.task.metric_names[0] if metric == "loss" else metric
        )
    parts = _PARTS[result.task](result, scores, scorer, partial(_images, scores, data))
    page = environment.get_template(f"{result.task}.html").render(
        result=result,
        curves=curves,
        weakest_first=weakest_first(result.per_class),
        class_metrics=[n for n in TITLES if any(n in c.metrics for c in result.per_class)],
        **parts,
    )
    with writing(path), replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


Images = Callable[[Numbers], list[dict[str, Any]]]


def _classification(
    result: EvalResult, scores: ClassScores, scorer: Scorer, images: Images
) -> dict[str, Any]:
    cells, counts = np.unique(np.c_[scores.label, scores.prediction], axis=0, return_counts=True)
    shares = counts / np.bincount(scores.label)[cells[:, 0]]
    involved = np.unique(cells).tolist()
    by_cell = {
        (t, p): (n, s)
        for (t, p), n, s in zip(cells.tolist(), counts.tolist(), shares.tolist(), strict=True)
    }
    matrix = None
    if len(involved) > _MAX_CLASSES_IN_A_TABLE:
        matrix = charts.confusion(cells[:, 0], cells[:, 1], shares, scorer.outputs)
    confusions = [(n, s, t, p) for (t, p), (n, s) in by_cell.items() if t != p]

    wrong = np.flatnonzero(scores.prediction != scores.label)
    worst = wrong[np.argsort(-scores.confidence[wrong], kind="stable")[:_MISTAKES]]
    mistakes = images(worst)
    for entry, mistake in zip(worst, mistakes, strict=True):
        for name in ("label", "prediction", "confidence"):
            mistake[name] = getattr(scores, name)[entry].item()
    return {
        "involved": involved,
        "cells": by_cell,
        "matrix": matrix,
        "confusions": sorted(confusions, key=lambda confusion: -confusion[0])[:_CONFUSIONS],
        "mistakes": mistakes,
        **_rankings(result.per_class, partial(ranking_of_class, scores)),
    }


def _multi_label(
    result: EvalResult, scores: RowScores, scorer: Scorer, images: Images
) -> dict[str, Any]:
    true, chosen = true_and_chosen(scores)
    wrong = np.flatnonzero((true != chosen).any(axis=1))
    worst = wrong[np.argsort(-scores.loss[wrong], kind="stable")[:_MISTAKES]]
    mistakes = images(worst)
    for entry, mistake in zip(worst, mistakes, strict=True):
        logits = scores.outputs[entry]
        errors = np.flatnonzero(true[entry] != chosen[entry])
        errors = errors[np.argsort(-np.abs(logits[errors]), kind="stable")]
        probabilities = scorer.task.predictions(logits)
        mistake["errors"] = [
            (label, true[entry, label], probabilities[label])
            for label in errors[:_MAX_LINES_IN_A_CAPTION].tolist()
        ]
        mistake["more"] = len(errors) - len(mistake["errors"])
    return {"mistakes": mistakes, **_rankings(result.per_class, partial(ranking_of_tag, scores))}


def _regression(
    result: EvalResult, scores: RowScores, scorer: Scorer, images: Images
) -> dict[str, Any]:
    truth, predictions = scores.truth, scorer.task.predictions(scores.outputs)
    worst = np.argsort(-scores.loss, kind="stable")[:_MISTAKES]
    mistakes = images(worst)
    spread = np.maximum(truth.std(axis=0), 1e-30)
    for entry, mistake in zip(worst, mistakes, strict=True):
        errors = np.abs(predictions[entry] - truth[entry]) / spread
        columns = np.sort(np.argsort(-errors, kind="stable")[:_MAX_LINES_IN_A_CAPTION]).tolist()
        mistake["columns"] = [(n, predictions[entry, n], truth[entry, n]) for n in columns]
    plots = [
        (
            column,
            charts.predicted_against_true(truth[:, column.label], predictions[:, column.label]),
        )
        for column in weakest_first(result.per_class)[:_MAX_SCATTER_PLOTS]
    ]
    return {"mistakes": mistakes, "plots": plots}


_PARTS: dict[str, Callable[[EvalResult, Any, Scorer, Images], dict[str, Any]]] = {
    ClassificationTask.name: _classification,
    MultiLabelTask.name: _multi_label,
    RegressionTask.name: _regression,
}


def _rankings(per_class: list[ClassResult], ranking_of: Callable[[int], Ranking]) -> dict[str, Any]:
    """The curves of the commonest classes."""
    ranked = [result for result in per_class if "auc" in result.metrics]
    shown = sorted(ranked, key=lambda result: -result.count)[:_MAX_CURVES]
    rankings = [ranking_of(result.label) for result in shown]
    return {
        "rankings": charts.roc_and_precision(rankings) if rankings else None,
        "legend": list(zip(shown, charts.COLOURS, strict=False)),
        "gray_curves": max(len(shown) - len(charts.COLOURS), 0),
    }


def _images(scores: Scores, data: Split, entries: Numbers) -> list[dict[str, Any]]:
    chosen = replace(data, records=scores.index[entries])
    fields = ("display", "index", *filename_field(data))
    plans = plans_of(ops.Resize(_IMAGE_SIDE, "bicubic"))
    found = []
    for images, indices, *names in EpochRunner(LoaderSpec(chosen, 1, plans, fields)):
        jpeg = io.BytesIO()
        Image.fromarray(images[0].squeeze()).save(jpeg, "JPEG", quality=85)
        where = printable(as_texts(names[0])[0]) if names else ""
        found.append({"image": jpeg.getvalue(), "index": int(indices[0]), "where": where})
    return found
