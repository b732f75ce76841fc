"""The report's charts, as PNG. No user's text goes into them, so none is read as markup."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tonearm._records.features import Numbers
from tonearm._training.results import EpochResult

_BLUE, _RED = "#2563eb", "#dc2626"


def curves(history: Sequence[EpochResult]) -> bytes:
    figure = Figure((10, 3.2), layout="constrained")
    epochs = [result.epoch for result in history]
    for axes, name, title in zip(
        figure.subplots(1, 2), ("loss", "top1"), ("Loss", "Top-1"), strict=True
    ):
        axes.plot(
            epochs,
            [getattr(r, f"train_{name}") for r in history],
            "o-",
            color="#94a3b8",
            label="training",
        )
        if history[-1].top1 is not None:
            axes.plot(
                epochs, [getattr(r, name) for r in history], "o-", color=_BLUE, label="held out"
            )
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if name == "top1":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return _png(figure)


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
