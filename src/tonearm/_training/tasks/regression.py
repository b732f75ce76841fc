"""One number an image, or several."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tonearm._recipes.op import Op, eval_recipe_of
from tonearm._records.features import Numbers
from tonearm._training import metrics
from tonearm._training.metrics import Floats, Metrics
from tonearm._training.results import ClassResult
from tonearm._training.scores import RowScores
from tonearm._training.tasks.multi_label import without_crops
from tonearm._training.tasks.task import Loss, NameOf, Task

if TYPE_CHECKING:
    from torch import Tensor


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
            own = metrics.regression_errors(truth, predicted)
            if (truth == np.round(truth)).all():
                grades = np.clip(np.round(predicted), truth.min(), truth.max())
                own |= metrics.quadratic_kappa(truth, grades)
            per_column.append(ClassResult(number, name_of(number), len(truth), None, own))
        each = [result.metrics for result in per_column]
        are_grades = all("kappa" in own for own in each)
        overall = metrics.averaged(each, ["rmse", "mae", "r2", *(["kappa"] if are_grades else [])])
        return overall | {"loss": float(scores.loss.mean())}, per_column

    def table(self, scores: RowScores, name_of: NameOf) -> tuple[list[str], Iterator[list[object]]]:
        width = scores.outputs.shape[1]
        suffixes = [f":{name_of(number)}" for number in range(width)] if width > 1 else [""]
        header = [kind + suffix for suffix in suffixes for kind in ("label", "prediction")]
        # A float32 is written with all its digits.
        pairs = np.stack([scores.truth, self.predictions(scores.outputs)], 2).astype(np.float32)
        return header, (list(row.ravel()) for row in pairs)
