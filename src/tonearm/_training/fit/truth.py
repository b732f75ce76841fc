"""What the training data's truth decides: the task, the outputs, their weights and biases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, counted, listing, option
from tonearm._training.data import LabelledSplit, usable_labels
from tonearm._training.fit.splits import SplitWithTruth
from tonearm._training.metrics import Floats
from tonearm._training.run_folder import Run
from tonearm._training.target_rows import TargetSplit, match_columns
from tonearm._training.task_choice import target_as_json
from tonearm._training.tasks.classification import ClassificationTask
from tonearm._training.tasks.multi_label import MultiLabelTask
from tonearm._training.tasks.regression import RegressionTask
from tonearm._training.tasks.task import Task
from tonearm.targets import MultiLabel


@dataclass(frozen=True)
class Outputs:
    """What a model must give for the training data."""

    task: Task
    names: list[str] | None
    # The mean truth of each output, which for a class is its share of the records.
    means: Floats
    # As a run stores it.
    target: dict[str, Any] | None = None

    @property
    def count(self) -> int:
        return len(self.means)


def outputs_for(training: SplitWithTruth) -> Outputs:
    """Raises if a record's truth cannot be trained on."""
    if isinstance(training, LabelledSplit):
        classes = training.split.classes
        usable_labels(training)
        labels = usable_labels(training, classes.count)
        counts = np.bincount(labels[labels >= 0], minlength=classes.count)
        return Outputs(ClassificationTask(), classes.names, counts / counts.sum())
    training.require_tags()
    task: Task = MultiLabelTask()
    if not isinstance(training.target, MultiLabel):
        # A constant column is only shifted.
        std = np.where(training.std > 0, training.std, 1)
        task = RegressionTask(training.mean.tolist(), std.tolist())
    return Outputs(task, training.names, training.mean, target_as_json(training.target))


def renumbering(
    held_out: SplitWithTruth, data: Split, outputs: Outputs
) -> Callable[[Any], Any] | None:
    """From the validation records' truth to the training numbering, if the two differ."""
    if isinstance(held_out, TargetSplit):
        held_out.require_tags()
        return match_columns(held_out, outputs.names, outputs.count)
    ours, theirs = data.classes.names or [], held_out.split.classes.names or []
    pairs = enumerate(zip(ours, theirs, strict=False))
    if all(a == b or str(label) in (a, b) for label, (a, b) in pairs):
        usable_labels(held_out, data.classes.count)
        return None
    numbers = {name: label for label, name in enumerate(ours)}
    present = set(usable_labels(held_out, len(theirs)).tolist()) - {-1}
    if unknown := sorted({theirs[label] for label in present} - numbers.keys()):
        raise TonearmError(f"The training data lacks these validation classes: {listing(unknown)}.")
    return np.array([numbers.get(name, -1) for name in theirs], np.int64).take


def class_weights(run: Run, outputs: Outputs) -> Floats | None:
    given = run.settings.class_weights
    if isinstance(given, bool):
        return run.task.balancing_weights(outputs.means) if given else None
    if isinstance(given, dict):
        names = outputs.names or [str(label + run.label_offset) for label in range(outputs.count)]
        if unknown := sorted(given.keys() - set(names)):
            raise UsageError(
                f"{option('class_weights')} names {listing(unknown, 5)}, but the classes are "
                f"{listing(names)}."
            )
        given = [given.get(name, 1) for name in names]
    if len(given) != outputs.count:
        raise UsageError(
            f"{option('class_weights')} has {counted(len(given), 'weight')}, for "
            f"{outputs.count:,} classes."
        )
    return np.array(given, np.float64)


def set_first_bias(model: nn.Module, run: Run, outputs: Outputs) -> None:
    """For a new head, which is the model's last layer of that width."""
    bias = run.task.first_bias(outputs.means, class_weights(run, outputs))
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    head = next((layer for layer in reversed(layers) if len(layer.weight) == outputs.count), None)
    if bias is not None and head is not None and head.bias is not None:
        with torch.no_grad():
            head.bias.copy_(torch.from_numpy(bias))
