"""One class an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tonearm._errors import UsageError, option
from tonearm._records.features import Numbers
from tonearm._training import metrics
from tonearm._training.metrics import Floats, Metrics, Ranking
from tonearm._training.results import ClassResult
from tonearm._training.scores import MAX_RANKED_CLASSES, ClassScores
from tonearm._training.settings import Settings
from tonearm._training.tasks.task import Loss, NameOf, Task

if TYPE_CHECKING:
    from torch import Tensor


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
        return np.exp(metrics.log_softmax(outputs))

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
            by_class[label] = metrics.f1(hits[label], counts[label], predicted[label])
            if counts[label] and scores.log_probabilities.shape[1]:
                by_class[label] |= ranking_of_class(scores, label).metrics()
        present = np.flatnonzero(counts)
        recalls = hits[present] / counts[present]
        overall = {
            **{f"top{k}": scores.top(k) for k in (1, 3, 5)},
            "balanced_accuracy": float(recalls.mean()),
            **metrics.averaged(list(by_class.values()), ("f1", "auc", "ap")),
            **metrics.quadratic_kappa(scores.label, scores.prediction),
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
