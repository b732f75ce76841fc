"""Metrics as scikit-learn defines them, and what is kept of each record to compute them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm._errors import UsageError
from tonearm._records.features import Numbers

Floats: TypeAlias = npt.NDArray[np.floating[Any]]
Flags: TypeAlias = npt.NDArray[np.bool_]
Metrics: TypeAlias = dict[str, float]

TITLES = {
    "top1": "top-1",
    "top3": "top-3",
    "top5": "top-5",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "micro_f1": "micro F1",
    "kappa": "quadratic kappa",
    "auc": "AUC",
    "ap": "AP",
    "map": "mAP",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "loss": "loss",
}
_PERCENTAGES = ("top1", "top3", "top5", "balanced_accuracy")
_ERRORS = ("loss", "rmse", "mae")


def is_higher_better(metric: str) -> bool:
    return metric not in _ERRORS


def formatted(metric: str, value: float, digits: int = 3) -> str:
    if metric in _PERCENTAGES:
        return f"{value:.{digits - 2}%}"
    return in_own_units(value, digits + 1) if metric in ("rmse", "mae") else f"{value:.{digits}f}"


def in_own_units(value: float, digits: int = 4) -> str:
    """A target may have any scale, so these are significant digits."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def described(metrics: Mapping[str, float], names: Iterable[str], digits: int = 3) -> str:
    """Those of `names` that `metrics` has, such as "AUC 0.912  F1 0.800"."""
    present = [name for name in names if name in metrics]
    return "  ".join(f"{TITLES[n]} {formatted(n, metrics[n], digits)}" for n in present)


def averaged(per_class: list[Metrics], names: Iterable[str]) -> Metrics:
    """The macro average of each metric, over the classes that define it."""
    means = {}
    for name in names:
        if values := [metrics[name] for metrics in per_class if name in metrics]:
            means["map" if name == "ap" else name] = float(np.mean(values))
    return means


class Moments(NamedTuple):
    """Of each column. Those of parts can be joined, so the rows need not all be in memory."""

    rows: int
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, rows: npt.NDArray[Any]) -> "Moments":
        return cls(len(rows), rows.mean(0, np.float64), rows.var(0, np.float64))

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> "Moments":
        rows, first = sum(part.rows for part in parts), parts[0].mean
        # From the first part's mean, so that a constant column stays exactly constant.
        mean = first + sum(part.rows * (part.mean - first) for part in parts) / rows
        squares = sum(part.rows * (part.variance + (part.mean - mean) ** 2) for part in parts)
        return cls(rows, mean, np.asarray(squares / rows))

    @property
    def std(self) -> Floats:
        return np.sqrt(self.variance)


def log_softmax(logits: Floats) -> Floats:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))  # type: ignore[no-any-return]


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


@dataclass(frozen=True)
class Ranking:
    """One class's true and false positives at each threshold, from the highest score down."""

    true_positives: Numbers
    false_positives: Numbers

    @classmethod
    def of(cls, is_positive: Flags, scores: Floats) -> "Ranking":
        order = np.argsort(-scores)
        # Equal scores pass a threshold together.
        ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
        hits = np.cumsum(is_positive[order])[ends]
        return cls(hits, ends + 1 - hits)

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.true_positives[-1] and self.false_positives[-1])

    def roc_curve(self) -> tuple[Floats, Floats]:
        """The false and the true positive rate, starting from the origin."""
        false, true = self.false_positives, self.true_positives
        return np.append(0, false / false[-1]), np.append(0, true / true[-1])

    def precision_curve(self) -> tuple[Floats, Floats]:
        """Recall and precision, starting from no recall at a precision of 1."""
        false, true = self.false_positives, self.true_positives
        return np.append(0, true / true[-1]), np.append(1, true / (true + false))

    def metrics(self) -> Metrics:
        metrics = {}
        if self.has_both_kinds:
            false_rate, true_rate = self.roc_curve()
            heights = (true_rate[1:] + true_rate[:-1]) / 2
            metrics["auc"] = float(np.sum(np.diff(false_rate) * heights))
        if self.true_positives[-1]:
            recall, precision = self.precision_curve()
            metrics["ap"] = float(np.sum(np.diff(recall) * precision[1:]))
        return metrics


def f1(hits: Any, positives: Any, predicted: Any, name: str = "f1") -> Metrics:
    return {name: float(2 * hits / (positives + predicted))} if positives + predicted else {}


def quadratic_kappa(truth: npt.NDArray[Any], predictions: npt.NDArray[Any]) -> Metrics:
    """A grade's place is its rank among those that occur, as in `cohen_kappa_score`."""
    grades, places = np.unique(np.concatenate([truth, predictions]), return_inverse=True)
    if len(grades) < 2:
        return {}
    true, predicted = np.split(places.astype(np.float64), 2)
    by_chance = true.var() + predicted.var() + (true.mean() - predicted.mean()) ** 2
    return {"kappa": float(1 - np.mean((true - predicted) ** 2) / by_chance)}


def regression_errors(truth: Floats, predictions: Floats) -> Metrics:
    errors = predictions.astype(np.float64) - truth
    squared = float(np.mean(errors**2))
    metrics = {"rmse": squared**0.5, "mae": float(np.mean(np.abs(errors)))}
    if truth.min() < truth.max():
        metrics["r2"] = 1 - squared / float(truth.var(dtype=np.float64))
    return metrics


# AUC and average precision need a number for every record and class, which is too many beyond this.
MAX_RANKED_CLASSES = 500


@dataclass(frozen=True)
class Scores:
    """Arrays with one entry a record, in the model's numbering."""

    index: Numbers
    loss: Floats

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@dataclass(frozen=True)
class ClassScores(Scores):
    label: Numbers
    prediction: Numbers
    confidence: Floats
    # How many classes scored strictly above the label.
    rank: Numbers
    # A column for each class, or no columns beyond MAX_RANKED_CLASSES.
    log_probabilities: Floats

    @classmethod
    def of(cls, logits: Floats, labels: Numbers, indices: Numbers) -> "ClassScores":
        logs, rows = log_softmax(logits), np.arange(len(labels))
        kept = logs if logs.shape[1] <= MAX_RANKED_CLASSES else logs[:, :0]
        return cls(
            index=indices,
            loss=-logs[rows, labels],
            label=labels,
            prediction=logits.argmax(axis=1),
            confidence=np.exp(logs.max(axis=1)),
            rank=(logits > logits[rows, labels, None]).sum(axis=1),
            log_probabilities=kept.astype(np.float32),
        )

    def top(self, k: int) -> float:
        """Top-1 takes the first maximum. Beyond it a tie is a hit, as in TensorFlow's in_top_k."""
        return float(np.mean(self.prediction == self.label if k == 1 else self.rank < k))


@dataclass(frozen=True)
class RowScores(Scores):
    """For a target that is a row of numbers. Both arrays have a column for each output."""

    # Flags for multi-label, so that a record takes five bytes for each class.
    truth: npt.NDArray[Any]
    outputs: Floats


def require_room(records: int, outputs: int) -> None:
    """For RowScores, which would otherwise run out of memory only after an epoch."""
    needed, memory = 5 * records * outputs, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise UsageError(
            f"Scoring {records:,} records on {outputs:,} outputs needs {needed / 1e9:,.1f} GB, and "
            f"this machine has {memory / 1e9:,.1f}. Score fewer records."
        )


class ScoresBuffer:
    """Room for every record's scores, taken all at once.

    Small arrays kept from each batch would pin the freed logits between them in the heap, and
    memory would grow by a row of logits for each record.
    """

    def __init__(self, records: int) -> None:
        self._records = records
        self._kind = Scores
        self._columns: list[npt.NDArray[Any]] = []
        self._filled = 0

    def append(self, scores: Scores) -> None:
        values = vars(scores).values()
        if not self._columns:
            self._kind = type(scores)
            self._columns = [np.empty((self._records, *v.shape[1:]), v.dtype) for v in values]
        start, self._filled = self._filled, self._filled + len(scores.index)
        for column, part in zip(self._columns, values, strict=True):
            column[start : self._filled] = part

    def parts(self) -> list[Scores]:
        """For `Scores.join`. It is empty if nothing was scored."""
        if not self._filled:
            return []
        return [self._kind(*(column[: self._filled] for column in self._columns))]
