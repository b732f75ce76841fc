"""An evaluation as one self-contained HTML page. Each task has a template of its own."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tonearm._dataset.drawing import Levels, fitted
from tonearm._dataset.split import Split
from tonearm._errors import printable, writing
from tonearm._files import replacing
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._records.features import Numbers
from tonearm._training.metrics import (
    TITLES,
    ClassScores,
    Floats,
    Ranking,
    RowScores,
    Scores,
    formatted,
    in_own_units,
)
from tonearm._training.models.scorer import Scorer
from tonearm._training.output_files import RecordNames
from tonearm._training.results import ClassResult, EpochResult, EvalResult, reported, weakest_first
from tonearm._training.tasks import (
    ClassificationTask,
    MultiLabelTask,
    RegressionTask,
    ranking_of_class,
    ranking_of_tag,
)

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
        "name": lambda label: printable(scorer.outputs.caption(label)),
        "as_value": in_own_units,
        "title_of": TITLES.get,
        "as_metric": lambda value, metric: formatted(metric, value),
    }
    run, curves = scorer.run, None
    if run and len(run.history) > 1:
        metric = run.settings.metric
        # The loss has a panel already.
        curves = learning_curves(
            run.history, run.task.metric_names[0] if metric == "loss" else metric
        )
    parts = _PARTS[result.task](result, scores, scorer, partial(_images, scores, data))
    page = environment.get_template(f"{result.task}.html").render(
        result=result,
        metrics=reported(result, result.metrics),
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
        matrix = confusion(cells[:, 0], cells[:, 1], shares, len(scorer.outputs))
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
    true = scores.truth
    rows = zip(true, scores.outputs, strict=True)
    wrong = np.flatnonzero([(tags != (logits >= 0)).any() for tags, logits in rows])
    worst = wrong[np.argsort(-scores.loss[wrong], kind="stable")[:_MISTAKES]]
    mistakes = images(worst)
    for entry, mistake in zip(worst, mistakes, strict=True):
        logits = scores.outputs[entry]
        errors = np.flatnonzero(true[entry] != (logits >= 0))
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
            predicted_against_true(truth[:, column.label], predictions[:, column.label]),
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
        "rankings": roc_and_precision(rankings) if rankings else None,
        "legend": list(zip(shown, COLOURS, strict=False)),
        "gray_curves": max(len(shown) - len(COLOURS), 0),
    }


def _images(scores: Scores, data: Split, entries: Numbers) -> list[dict[str, Any]]:
    chosen, names = replace(data, records=scores.index[entries]), RecordNames(data)
    plans = plans_of(None, data.image)
    spec = LoaderSpec(chosen, 1, plans, ("image", "index", *names.fields))
    levels, found = Levels.of(data), []
    for images, indices, *stored in EpochRunner(spec) if len(entries) else ():
        fitted(levels.shown(images[0]), _IMAGE_SIDE).save(jpeg := io.BytesIO(), "JPEG", quality=85)
        # A report is passed around, and the folders above the data are nobody else's business.
        where = printable("/".join(names.of(indices, stored)[0].split("/")[-2:]))
        found.append({"image": jpeg.getvalue(), "index": int(indices[0]), "where": where})
    return found


_BLUE, _RED, _GRAY = "#2563eb", "#dc2626", "#94a3b8"
# The page's legend names the classes that have these. Further classes are drawn in gray.
COLOURS = (
    _BLUE,
    _RED,
    "#16a34a",
    "#d97706",
    "#9333ea",
    "#0891b2",
    "#db2777",
    "#65a30d",
    "#78350f",
    "#0f172a",
)
_MAX_DOTS = 20_000


def learning_curves(history: Sequence[EpochResult], metric: str) -> bytes:
    figure = Figure((10, 3.2), layout="constrained")
    panels: dict[str, list[float | None]] = {
        "loss": [result.train_loss for result in history],
        metric: [result.train_top1 if metric == "top1" else None for result in history],
    }
    epochs = [result.epoch for result in history]
    for axes, (name, trained) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        held_out = [result.metrics.get(name) for result in history]
        for values, colour, label in ((trained, _GRAY, "training"), (held_out, _BLUE, "held out")):
            if values[-1] is not None:
                axes.plot(epochs, values, "o-", color=colour, label=label)
        if not axes.lines:
            axes.remove()
            continue
        _label(axes, title=TITLES[name], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if name == "top1":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(frameon=False)
    return _png(figure)


def roc_and_precision(rankings: Sequence[Ranking]) -> bytes:
    """The first classes have COLOURS."""
    figure = Figure((10, 4.8), layout="constrained")
    roc, precision = figure.subplots(1, 2)
    roc.plot((0, 1), (0, 1), ":", color=_GRAY)
    for number, ranking in enumerate(rankings):
        style: dict[str, Any] = {"color": _GRAY, "linewidth": 0.6, "alpha": 0.5, "zorder": 1}
        if number < len(COLOURS):
            style = {"color": COLOURS[number], "linewidth": 1.5}
        roc.plot(*ranking.roc_curve(), **style)
        precision.plot(*ranking.precision_curve(), drawstyle="steps-pre", **style)
    limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
    _label(roc, title="ROC", xlabel="false positive rate", ylabel="true positive rate", **limits)
    _label(precision, title="Precision and recall", xlabel="recall", ylabel="precision", **limits)
    return _png(figure)


def predicted_against_true(truth: Floats, predictions: Floats) -> bytes:
    figure = Figure((4.6, 4.6), layout="constrained")
    axes = figure.subplots()
    shown = slice(None, None, len(truth) // _MAX_DOTS + 1)
    opacity = float(np.clip(300 / len(truth[shown]), 0.1, 0.8))
    axes.scatter(truth[shown], predictions[shown], 14, _BLUE, linewidths=0, alpha=opacity)
    ends = (min(truth.min(), predictions.min()), max(truth.max(), predictions.max()))
    axes.plot(ends, ends, ":", color=_RED)
    axes.locator_params(nbins=5)
    _label(axes, xlabel="true", ylabel="predicted")
    return _png(figure)


def _label(axes: Axes, **texts: Any) -> None:
    axes.set(**texts)
    axes.spines[["top", "right"]].set_visible(False)


def confusion(labels: Numbers, predictions: Numbers, shares: np.ndarray, outputs: int) -> bytes:
    """A dot for each cell that is not empty, since at 1,000 classes a cell is below a pixel."""
    figure = Figure((8, 8), layout="constrained")
    axes = figure.subplots()
    largest = max(400 / outputs, 5) ** 2
    for chosen, colour, name in (
        (labels == predictions, _BLUE, "right"),
        (labels != predictions, _RED, "wrong"),
    ):
        sizes = largest * np.maximum(shares[chosen], 0.1)
        axes.scatter(
            predictions[chosen],
            labels[chosen],
            sizes,
            colour,
            marker="s",
            linewidths=0,
            alpha=0.75,
            label=name,
        )
    margin = outputs / 100 + 0.5
    axes.set(xlabel="predicted class", ylabel="true class", aspect="equal")
    axes.set(xlim=(-margin, outputs - 1 + margin), ylim=(outputs - 1 + margin, -margin))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    out = io.BytesIO()
    figure.savefig(out, format="png", dpi=150, metadata={"Software": None})
    return out.getvalue()
