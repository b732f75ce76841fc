"""The report's charts, as PNG. No user's text goes into them, so none is read as markup."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tonearm._records.features import Numbers
from tonearm._training.metrics import TITLES, Floats, Ranking
from tonearm._training.results import EpochResult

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


def curves(history: Sequence[EpochResult], metric: str) -> bytes:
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
