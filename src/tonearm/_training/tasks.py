"""What a model can be trained to give: one class, several classes, or numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import ops
from tonearm._checks import from_stored
from tonearm._errors import UsageError, listing, option
from tonearm._recipes.op import Op, eval_recipe_of
from tonearm._records.features import Numbers
from tonearm._schema.class_map import ClassMap
from tonearm._training.metrics import (
    MAX_RANKED_CLASSES,
    ClassScores,
    Flags,
    Floats,
    Metrics,
    Ranking,
    RowScores,
    Scores,
    averaged,
    f1,
    log_softmax,
    quadratic_kappa,
    regression_errors,
    sigmoid,
)
from tonearm._training.results import ClassResult
from tonearm._training.settings import Settings
from tonearm.targets import MultiLabel, Values

if TYPE_CHECKING:
    from torch import Tensor

# From a batch's outputs and truth to its mean loss.
Loss: TypeAlias = Callable[["Tensor", "Tensor"], "Tensor"]
NameOf: TypeAlias = Callable[[int], str]

# The loader field of a task that learns a target, whatever the data calls that target.
TARGET_FIELD = "target"


@dataclass(frozen=True)
class Task(ABC):
    """A run stores its task's name and fields. `outputs` are what the network itself gives."""

    name: ClassVar[str]
    # The loader field that holds the truth.
    field: ClassVar[str] = TARGET_FIELD
    # Those that can choose the best epoch. The first is the default.
    metric_names: ClassVar[tuple[str, ...]]
    # Settings that mean nothing for this task.
    refused_settings: ClassVar[tuple[str, ...]] = ()

    def check(self, settings: Settings, outputs: int) -> None:
        if settings.metric not in self.metric_names:
            raise UsageError(
                f"{option('metric', settings.metric)} is not a metric of the {self.name} task. "
                f"Choose from: {listing(self.metric_names)}."
            )
        for name in self.refused_settings:
            if getattr(settings, name):
                raise UsageError(f"{option(name)} does not apply to the {self.name} task.")

    def irrelevant_metrics(self, classes: ClassMap) -> set[str]:
        """Those that say nothing about a model of these classes, unless they are asked for."""
        return set()

    def default_recipe(self, for_classes: list[Op]) -> list[Op]:
        """The model's usual training recipe, without the ops that could falsify the truth."""
        return for_classes

    def first_bias(self, means: Floats, class_weights: Floats | None) -> Floats | None:
        """For a new head, if not the usual one. `means` has the mean truth of each output."""
        return None

    def balancing_weights(self, means: Floats) -> Floats:
        """The class weights that make up for how rare each class is."""
        raise UsageError(f"{option('class_weights')} does not apply to the {self.name} task.")

    @abstractmethod
    def loss(self, smoothing: float, class_weights: "Tensor | None", device: Any) -> Loss:
        """It must not wait for the device."""

    def hits(self, outputs: "Tensor", truth: "Tensor") -> "list[Tensor]":
        """A training batch's top-1 and top-3 counts, where the task has them."""
        return []

    @abstractmethod
    def predictions(self, outputs: Floats) -> Floats:
        """What a user wants of each output: a probability, or a value in the target's units."""

    @abstractmethod
    def scores(self, outputs: Floats, truth: npt.NDArray[Any], indices: Numbers) -> Scores: ...

    @abstractmethod
    def measure(self, scores: Any, name_of: NameOf) -> tuple[Metrics, list[ClassResult]]:
        """The metrics of all the records, and those of each class or column."""

    @abstractmethod
    def table(self, scores: Any, name_of: NameOf) -> tuple[list[str], Iterator[list[object]]]:
        """The header and the rows of the predictions file, after the index and the file name."""


@dataclass(frozen=True)
class ClassificationTask(Task):
    name = "classification"
    field = "label"
    metric_names = (
        "top1",
        "top3",
        "top5",
        "balanced_accuracy",
        "f1",
        "kappa",
        "auc",
        "map",
        "loss",
    )

    def check(self, settings: Settings, outputs: int) -> None:
        super().check(settings, outputs)
        if settings.metric in ("auc", "map") and outputs > MAX_RANKED_CLASSES:
            raise UsageError(
                f"{option('metric', settings.metric)} is for at most {MAX_RANKED_CLASSES} "
                f"classes, and the data has {outputs:,}. Choose f1 or balanced_accuracy."
            )

    def irrelevant_metrics(self, classes: ClassMap) -> set[str]:
        """Only the user knows whether classes are ordered grades, as kappa needs."""
        # Folders called 1, 2 and 3 are three classes, though they take four outputs.
        count = len(classes.names) or classes.count
        return {"kappa", *(f"top{k}" for k in (3, 5) if k >= count)}

    def balancing_weights(self, means: Floats) -> Floats:
        """As scikit-learn's "balanced": the mean weight of a record is 1."""
        shares = means * np.count_nonzero(means)
        return np.divide(1, shares, out=np.ones_like(shares), where=shares > 0)  # type: ignore[no-any-return]

    def loss(self, smoothing: float, class_weights: "Tensor | None", device: Any) -> Loss:
        from torch.nn.functional import cross_entropy

        def loss(logits: "Tensor", labels: "Tensor") -> "Tensor":
            if class_weights is None:
                return cross_entropy(logits, labels, label_smoothing=smoothing)
            # PyTorch's mean divides by the batch's own weights, which would differ between ranks.
            total = cross_entropy(
                logits, labels, class_weights, reduction="sum", label_smoothing=smoothing
            )
            return total / len(labels)

        return loss

    def hits(self, outputs: "Tensor", truth: "Tensor") -> "list[Tensor]":
        # A mixed image counts as the class that it has most of.
        chief = truth.argmax(1) if truth.ndim == 2 else truth
        best = outputs.topk(min(3, outputs.shape[1])).indices == chief[:, None]
        return [best[:, 0].sum(), best.sum()]

    def predictions(self, outputs: Floats) -> Floats:
        return np.exp(log_softmax(outputs))

    def scores(self, outputs: Floats, truth: Numbers, indices: Numbers) -> ClassScores:
        return ClassScores.of(outputs, truth, indices)

    def measure(self, scores: ClassScores, name_of: NameOf) -> tuple[Metrics, list[ClassResult]]:
        width = max(scores.label.max(), scores.prediction.max()) + 1
        counts, predicted, hits = (
            np.bincount(labels, minlength=width)
            for labels in (
                scores.label,
                scores.prediction,
                scores.label[scores.label == scores.prediction],
            )
        )
        by_class = {}
        # A class that is only ever predicted has an F1 too, of 0.
        for label in np.flatnonzero(counts + predicted).tolist():
            by_class[label] = f1(hits[label], counts[label], predicted[label])
            if counts[label] and scores.log_probabilities.shape[1]:
                by_class[label] |= ranking_of_class(scores, label).metrics()
        present = np.flatnonzero(counts)
        recalls = hits[present] / counts[present]
        overall = {
            **{f"top{k}": scores.top(k) for k in (1, 3, 5)},
            "balanced_accuracy": float(recalls.mean()),
            **averaged(list(by_class.values()), ("f1", "auc", "ap")),
            **quadratic_kappa(scores.label, scores.prediction),
            "loss": float(scores.loss.mean()),
        }
        return overall, [
            ClassResult(label, name_of(label), int(counts[label]), recall, by_class[label])
            for label, recall in zip(present.tolist(), recalls.tolist(), strict=True)
        ]

    def table(
        self, scores: ClassScores, name_of: NameOf
    ) -> tuple[list[str], Iterator[list[object]]]:
        columns = (scores.label.tolist(), scores.prediction.tolist(), scores.confidence.tolist())
        return ["label", "prediction", "confidence"], map(list, zip(*columns, strict=True))


def ranking_of_class(scores: ClassScores, label: int) -> Ranking:
    """The class against all the others."""
    return Ranking.of(scores.label == label, scores.log_probabilities[:, label])


# A class that no training record has, or that all have, still needs a finite bias.
_RAREST = 1e-4


@dataclass(frozen=True)
class MultiLabelTask(Task):
    name = "multilabel"
    metric_names = ("map", "auc", "f1", "micro_f1", "balanced_accuracy", "loss")
    refused_settings = ("balanced",)

    def default_recipe(self, for_classes: list[Op]) -> list[Op]:
        return without_crops(for_classes)

    def first_bias(self, means: Floats, class_weights: Floats | None) -> Floats:
        """Each class's log odds, so that the first steps are not spent learning that it is rare."""
        positives = means if class_weights is None else means * class_weights
        return np.log(np.maximum(positives, _RAREST) / np.maximum(1 - means, _RAREST))

    def balancing_weights(self, means: Floats) -> Floats:
        """A class's positives together weigh as much as its negatives."""
        return np.divide(1 - means, means, out=np.ones_like(means), where=(means > 0) & (means < 1))

    def loss(self, smoothing: float, class_weights: "Tensor | None", device: Any) -> Loss:
        from torch.nn.functional import binary_cross_entropy_with_logits

        def loss(logits: "Tensor", truth: "Tensor") -> "Tensor":
            smoothed = truth * (1 - smoothing) + smoothing / 2
            return binary_cross_entropy_with_logits(logits, smoothed, pos_weight=class_weights)

        return loss

    def predictions(self, outputs: Floats) -> Floats:
        return sigmoid(outputs)

    def scores(self, outputs: Floats, truth: Floats, indices: Numbers) -> RowScores:
        logits = outputs.astype(np.float64)
        losses = np.logaddexp(0, logits) - truth * logits
        return RowScores(indices, losses.mean(axis=1), truth >= 0.5, outputs)

    def measure(self, scores: RowScores, name_of: NameOf) -> tuple[Metrics, list[ClassResult]]:
        per_class, totals = [], np.zeros(3, np.int64)
        # One class at a time, so that nothing else as large as the scores is made.
        for label in range(scores.outputs.shape[1]):
            true, logits = (np.array(rows[:, label]) for rows in (scores.truth, scores.outputs))
            chosen = logits >= 0
            hits, count, predicted = map(np.count_nonzero, (true & chosen, true, chosen))
            totals += (hits, count, predicted)
            own = Ranking.of(true, logits).metrics() | f1(hits, count, predicted)
            if 0 < count < len(true):
                false_alarms = (predicted - hits) / (len(true) - count)
                own["balanced_accuracy"] = float(hits / count + 1 - false_alarms) / 2
            per_class.append(ClassResult(label, name_of(label), int(count), None, own))
        names = ("ap", "auc", "f1", "balanced_accuracy")
        overall = {
            **averaged([result.metrics for result in per_class], names),
            **f1(totals[0], totals[1], totals[2], "micro_f1"),
            "loss": float(scores.loss.mean()),
        }
        return overall, per_class

    def table(self, scores: RowScores, name_of: NameOf) -> tuple[list[str], Iterator[list[object]]]:
        names = [name_of(label) for label in range(scores.outputs.shape[1])]
        separator = "|" if any(" " in name for name in names) else " "

        def tags(flags: Flags) -> str:
            return separator.join(names[label] for label in np.flatnonzero(flags))

        rows = zip(scores.truth, scores.outputs, strict=True)
        return ["label", "prediction", *names], (
            [tags(true), tags(logits >= 0), *self.predictions(logits).tolist()]
            for true, logits in rows
        )


def ranking_of_tag(scores: RowScores, label: int) -> Ranking:
    """By logits, since large ones all round to a probability of 1."""
    return Ranking.of(scores.truth[:, label], scores.outputs[:, label])


def without_crops(recipe: list[Op]) -> list[Op]:
    """A crop may leave out the very thing that the truth is about."""
    return [
        ops.Resize(op.size, op.method) if isinstance(op, ops.RandomResizedCrop) else op
        for op in recipe
    ]


@dataclass(frozen=True)
class RegressionTask(Task):
    """The network gives standardised values: each prediction is `output * std + mean`."""

    name = "regression"
    metric_names = ("rmse", "mae", "r2", "kappa", "loss")
    refused_settings = ("balanced", "class_weights", "label_smoothing")

    # One for each output. The defaults are for a model that gives the target's own units.
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    def default_recipe(self, for_classes: list[Op]) -> list[Op]:
        """No augmentation is safe for every target: a mirror changes an angle, a crop a count."""
        return eval_recipe_of(without_crops(for_classes))

    def first_bias(self, means: Floats, class_weights: Floats | None) -> Floats:
        return np.zeros_like(means)

    def loss(self, smoothing: float, class_weights: "Tensor | None", device: Any) -> Loss:
        import torch

        mean, std = (torch.tensor(values, device=device) for values in (self.mean, self.std))
        return lambda outputs, truth: torch.nn.functional.mse_loss(outputs, (truth - mean) / std)

    def predictions(self, outputs: Floats) -> Floats:
        return outputs.astype(np.float64) * np.array(self.std) + np.array(self.mean)  # type: ignore[no-any-return]

    def scores(self, outputs: Floats, truth: Floats, indices: Numbers) -> RowScores:
        errors = (self.predictions(outputs) - truth) / np.array(self.std)
        return RowScores(indices, np.mean(errors**2, axis=1), truth, outputs)

    def measure(self, scores: RowScores, name_of: NameOf) -> tuple[Metrics, list[ClassResult]]:
        columns = zip(scores.truth.T, self.predictions(scores.outputs).T, strict=True)
        per_column = []
        for number, (truth, predicted) in enumerate(columns):
            own = regression_errors(truth, predicted)
            if (truth == np.round(truth)).all():
                grades = np.clip(np.round(predicted), truth.min(), truth.max())
                own |= quadratic_kappa(truth, grades)
            per_column.append(ClassResult(number, name_of(number), len(truth), None, own))
        each = [result.metrics for result in per_column]
        are_grades = all("kappa" in own for own in each)
        overall = averaged(each, ["rmse", "mae", "r2", *(["kappa"] if are_grades else [])])
        return overall | {"loss": float(scores.loss.mean())}, per_column

    def table(self, scores: RowScores, name_of: NameOf) -> tuple[list[str], Iterator[list[object]]]:
        width = scores.outputs.shape[1]
        suffixes = [f":{name_of(number)}" for number in range(width)] if width > 1 else [""]
        header = [kind + suffix for suffix in suffixes for kind in ("label", "prediction")]
        # A float32 is written with all its digits.
        pairs = np.stack([scores.truth, self.predictions(scores.outputs)], 2).astype(np.float32)
        return header, (list(row.ravel()) for row in pairs)


TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (ClassificationTask, MultiLabelTask, RegressionTask)
}


RowTarget: TypeAlias = MultiLabel | Values
TARGET_KINDS: dict[str, type[RowTarget]] = {
    MultiLabelTask.name: MultiLabel,
    RegressionTask.name: Values,
}


def task_as_json(task: Task) -> dict[str, Any]:
    return {"name": task.name, **asdict(task)}


def task_from_json(stored: Mapping[str, Any]) -> Task:
    return from_stored(TASKS[stored["name"]], stored)
