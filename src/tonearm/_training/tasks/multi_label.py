"""Any number of classes an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tonearm import ops
from tonearm._recipes.op import Op
from tonearm._records.features import Numbers
from tonearm._training import metrics
from tonearm._training.metrics import Flags, Floats, Metrics, Ranking
from tonearm._training.results import ClassResult
from tonearm._training.scores import RowScores
from tonearm._training.tasks.task import Loss, NameOf, Task

if TYPE_CHECKING:
    from torch import Tensor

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
        return metrics.sigmoid(outputs)

    def scores(self, outputs: Floats, truth: Floats, indices: Numbers) -> RowScores:
        logits = outputs.astype(np.float64)
        losses = np.logaddexp(0, logits) - truth * logits
        return RowScores(indices, losses.mean(axis=1), truth, outputs)

    def measure(self, scores: RowScores, name_of: NameOf) -> tuple[Metrics, list[ClassResult]]:
        true, chosen = true_and_chosen(scores)
        counts, predicted, hits = (flags.sum(axis=0) for flags in (true, chosen, true & chosen))
        per_class = []
        for label, count in enumerate(counts.tolist()):
            own = ranking_of_tag(scores, label).metrics()
            own |= metrics.f1(hits[label], count, predicted[label])
            if 0 < count < len(true):
                false_alarms = (predicted[label] - hits[label]) / (len(true) - count)
                own["balanced_accuracy"] = float(hits[label] / count + 1 - false_alarms) / 2
            per_class.append(ClassResult(label, name_of(label), count, None, own))
        averaged = ("ap", "auc", "f1", "balanced_accuracy")
        overall = {
            **metrics.averaged([result.metrics for result in per_class], averaged),
            **metrics.f1(hits.sum(), counts.sum(), predicted.sum(), "micro_f1"),
            "loss": float(scores.loss.mean()),
        }
        return overall, per_class

    def table(self, scores: RowScores, name_of: NameOf) -> tuple[list[str], Iterator[list[object]]]:
        names = [name_of(label) for label in range(scores.outputs.shape[1])]
        separator = "|" if any(" " in name for name in names) else " "

        def tags(flags: Flags) -> str:
            return separator.join(names[label] for label in np.flatnonzero(flags))

        rows = zip(*true_and_chosen(scores), scores.outputs, strict=True)
        return ["label", "prediction", *names], (
            [tags(true), tags(chosen), *self.predictions(logits).tolist()]
            for true, chosen, logits in rows
        )


def true_and_chosen(scores: RowScores) -> tuple[Flags, Flags]:
    """A class is present, or is predicted, from a probability of one half."""
    return scores.truth >= 0.5, scores.outputs >= 0


def ranking_of_tag(scores: RowScores, label: int) -> Ranking:
    """By logits, since large ones all round to a probability of 1."""
    return Ranking.of(scores.truth[:, label] >= 0.5, scores.outputs[:, label])


def without_crops(recipe: list[Op]) -> list[Op]:
    """A crop may leave out the very thing that the truth is about."""
    return [
        ops.Resize(op.size, op.method) if isinstance(op, ops.RandomResizedCrop) else op
        for op in recipe
    ]
