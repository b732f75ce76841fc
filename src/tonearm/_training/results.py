"""What train, evaluate and predict return. `str()` of each is what its command prints."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tonearm._checks import from_stored
from tonearm._errors import counted, printable
from tonearm._training.metrics import described

# Each task has only some of these.
_IN_A_CLASSIFIERS_LINE = ("top1", "top3", "balanced_accuracy")
_IN_OTHER_LINES = ("map", "auc", "f1", "rmse", "mae", "r2")
_MAX_CLASSES_LISTED = 20


@dataclass(frozen=True)
class _WithMetrics:
    """A result holds every metric, and reports only those that mean something for its data."""

    # The two entries of `metrics` that are asked for most.
    top1: float | None = field(init=False)
    loss: float | None = field(init=False)

    def __post_init__(self) -> None:
        metrics = vars(self)["metrics"]
        vars(self).update(top1=metrics.get("top1"), loss=metrics.get("loss"), _irrelevant=set())


R = TypeVar("R", bound=_WithMetrics)


def hiding(irrelevant: Set[str], result: R) -> R:
    object.__setattr__(result, "_irrelevant", irrelevant)
    return result


def reported(result: _WithMetrics, metrics: Mapping[str, float]) -> dict[str, float]:
    irrelevant = vars(result)["_irrelevant"]
    return {name: value for name, value in metrics.items() if name not in irrelevant}


def _headline(metrics: Mapping[str, float], chosen: str | None) -> list[str]:
    names = list(_IN_A_CLASSIFIERS_LINE if "top1" in metrics else _IN_OTHER_LINES)
    return names if chosen in (None, "loss", *names) else [*names, str(chosen)]


@dataclass(frozen=True)
class EpochResult(_WithMetrics):
    """One epoch of training, and the validation after it.

    The top-k accuracies are None unless the task is classification. With no validation, `loss` and
    `top1` are None, and `metrics` is empty.

    Attributes:
        epoch: The epoch, counted from 1.
        train_loss: The mean loss of the training batches.
        train_top1: The top-1 accuracy on the training batches, from 0 to 1.
        train_top3: The top-3 accuracy on the training batches.
        loss: The validation loss.
        top1: The validation top-1 accuracy.
        images_per_second: The training speed.
        data_wait: The fraction of the training time that was spent waiting for data.
        seconds: The time that the training steps took.
        metrics: Every validation metric of the task, by name.
    """

    epoch: int
    train_loss: float
    train_top1: float | None
    train_top3: float | None
    images_per_second: float
    data_wait: float
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return epoch_line(self, None)


def epoch_line(result: EpochResult, metric: str | None) -> str:
    """It shows `metric` as well as the usual ones."""
    trained = {"loss": result.train_loss, "top1": result.train_top1, "top3": result.train_top3}
    known = {name: value for name, value in trained.items() if value is not None}
    text = f"{described(reported(result, known), trained)}  "
    text += f"{result.images_per_second:,.0f} images/s  waiting {result.data_wait:.1%}"
    if not result.metrics:
        return text
    shown = ["loss", *_headline(result.metrics, metric)]
    return f"{text}  | held out: {described(reported(result, result.metrics), shown)}"


def epoch_from_json(stored: Mapping[str, Any]) -> EpochResult:
    """The first release kept three metrics, and no dict of them."""
    first = {n: stored[n] for n in ("top1", "top3", "loss") if stored.get(n) is not None}
    return from_stored(EpochResult, {"metrics": first, **stored})


@dataclass(frozen=True)
class TrainResult(_WithMetrics):
    """What `train` did. `str(result)` is the summary that `tonearm train` prints.

    Attributes:
        out: The run folder.
        model: The network's name.
        recipe: The training recipe.
        eval_recipe: The eval transform.
        epochs: The number of epochs that have been completed.
        validation_split: The name of the split that was validated on, if there was one. It is
            "held-out" for records that `train` held out itself.
        top1: The last epoch's validation top-1 accuracy, from 0 to 1.
        loss: The last epoch's validation loss.
        best_epoch: The epoch with the best `metric`, counted from 1. It is the last one if the
            only held-out records are a test split.
        history: The result of each epoch.
        task: "classification", "multilabel" or "regression".
        metric: The name of the metric that chose the best epoch.
        metrics: The last epoch's validation metrics, by name.
        best_metrics: The best epoch's validation metrics.
        stopped_early: Whether `patience` ended the run.
    """

    out: str
    model: str
    recipe: str
    eval_recipe: str
    epochs: int
    validation_split: str | None
    best_epoch: int
    history: list[EpochResult]
    task: str
    metric: str
    metrics: dict[str, float]
    best_metrics: dict[str, float]
    stopped_early: bool

    def __str__(self) -> str:
        length = counted(self.epochs, "epoch")
        text = f"Trained {self.model} for {length} into {printable(self.out)}"
        if not self.metrics:
            return f"{text}, with no validation."
        if self.stopped_early:
            text += ", and stopped early"
        last = described(reported(self, self.metrics), _headline(self.metrics, self.metric), 4)
        text += f"\n  on {self.validation_split}: {last.replace('  ', ', ')}"
        best = described(self.best_metrics, [self.metric], 4)
        if best and not is_test_split(self.validation_split):
            text += f"; best {best}, after epoch {self.best_epoch}"
        return text


@dataclass(frozen=True)
class ClassResult:
    """The scores of one class, or of one output of a regression.

    Attributes:
        label: The number of the model's output.
        name: Its name.
        count: The number of records that have this class.
        top1: The accuracy on those records, for classification.
        metrics: Its other metrics, by name, such as "f1" or "rmse".
    """

    label: int
    name: str
    count: int
    top1: float | None
    metrics: dict[str, float] = field(default_factory=dict)


def weakest_first(per_class: list[ClassResult]) -> list[ClassResult]:
    """A class that no record has comes last."""

    def strength(result: ClassResult) -> float:
        if result.top1 is not None:
            return result.top1
        return result.metrics.get("ap", result.metrics.get("r2", 2))

    return sorted(per_class, key=strength)


@dataclass(frozen=True)
class EvalResult(_WithMetrics):
    """What `evaluate` measured. `str(result)` is what `tonearm eval` prints.

    Attributes:
        count: The number of records that were scored.
        top1: The top-1 accuracy, from 0 to 1. It is None unless the task is classification.
        loss: The mean loss.
        split: The name of the split that was scored.
        model: A description of the model and its weights.
        recipe: The eval transform.
        label_matching: How the records' labels were matched to the model's outputs, in words.
        per_class: The scores of each class.
        skipped: The record numbers that `on_error="skip"` left out.
        task: "classification", "multilabel" or "regression".
        metrics: Every metric of the task by name, averaged over the classes.
        is_training_data: Whether these are known to be the records that the model was trained on.
    """

    count: int
    split: str | None
    model: str
    recipe: str
    label_matching: str
    per_class: list[ClassResult]
    skipped: list[int]
    task: str
    metrics: dict[str, float]
    is_training_data: bool

    def __str__(self) -> str:
        where = f" of the {self.split} split" if self.split else ""
        where += ", which the model was trained on" if self.is_training_data else ""
        skipped = f"; {len(self.skipped):,} skipped" if self.skipped else ""
        first = list(self.metrics) if self.top1 is None else ["top1", "top3", "top5", "loss"]
        metrics = reported(self, self.metrics)
        lines = [
            described(metrics, first, 4),
            described(metrics, [name for name in metrics if name not in first], 4),
            f"  records  {self.count:,}{where}{skipped}",
            f"  model    {self.model}",
            f"  recipe   {self.recipe}",
            f"  labels   {self.label_matching}",
        ]
        if absent := sum(result.count == 0 for result in self.per_class):
            lines.append(f"  absent   {absent:,} of {len(self.per_class):,} classes have no record")
        shown = self.per_class
        if len(shown) > _MAX_CLASSES_LISTED:
            shown = weakest_first(shown)[:10]
            noun = "columns" if self.task == "regression" else "classes"
            lines.append(f"The 10 weakest of {len(self.per_class):,} {noun}:")
        lines += map(_class_line, shown)
        return "\n".join(printable(line) for line in lines if line)


def _class_line(result: ClassResult) -> str:
    if result.top1 is not None:
        return f"  {result.top1:7.1%} of {result.count:<7,} {result.name}"
    if "rmse" in result.metrics:
        return f"  {described(result.metrics, ('rmse', 'mae', 'r2'))}  {result.name}"
    figures = described(result.metrics, ("ap", "auc", "f1"))
    return f"  {figures:>29} of {result.count:<7,} {result.name}"


@dataclass(frozen=True)
class Prediction:
    """The prediction for one image, with the likeliest class first.

    Attributes:
        index: The record's number in the whole split, or the file's place among the files.
        id: The value of the `id` feature, or else the file name, or else the index.
        labels: The numbers of the likeliest outputs.
        classes: Their names, or the names of a regression's outputs.
        probabilities: Their probabilities. This is empty for a regression.
        values: A regression's values, in the target's own units.
        shard: The file that holds the record. It is None for a loose image file.
        record: The record's number within that shard.
    """

    index: int
    id: str
    labels: list[int]
    classes: list[str]
    probabilities: list[float]
    values: list[float] = field(default_factory=list)
    shard: str | None = None
    record: int | None = None

    def __str__(self) -> str:
        figures = [f"{p:.1%}" for p in self.probabilities] or [f"{v:.7g}" for v in self.values]
        top = ", ".join(f"{n} {figure}" for n, figure in zip(self.classes, figures, strict=True))
        return printable(f"{self.id}: {top}")


@dataclass(frozen=True)
class PredictResult:
    """What `predict` found. `str(result)` has a line for each image.

    Attributes:
        count: The number of images that were predicted.
        model: A description of the model or models.
        recipe: The eval transform.
        predictions: The prediction for each image, in order.
        skipped: The numbers of the records or files that `on_error="skip"` left out.
        task: "classification", "multilabel" or "regression".
    """

    count: int
    model: str
    recipe: str
    predictions: list[Prediction]
    skipped: list[int]
    task: str = "classification"

    def __str__(self) -> str:
        return "\n".join(map(str, self.predictions))


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote.

    Attributes:
        path: The ONNX file.
        model: A description of the model and its weights.
        task: "classification", "multilabel" or "regression".
        recipe: The eval transform that is stored in the file.
        input_shape: The shape of one input: [C, H, W], or [values] if the recipe flattens it.
        outputs: The number of outputs.
        bytes: The file's size.
        difference: The largest difference between ONNX Runtime's outputs and PyTorch's, as a
            fraction of the largest output.
    """

    path: str
    model: str
    task: str
    recipe: str
    input_shape: list[int]
    outputs: int
    bytes: int
    difference: float

    def __str__(self) -> str:
        lines = [
            f"Wrote {self.path} ({self.bytes / 1e6:,.2f} MB)",
            f"  model    {self.model}",
            f"  recipe   {self.recipe or 'none'}",
            f"  input    N × {' × '.join(map(str, self.input_shape))}, float32",
            f"  output   N × {self.outputs}, for {self.task}",
            f"  check    within {self.difference:.1e} of PyTorch's largest output",
        ]
        return "\n".join(map(printable, lines))


def is_test_split(name: str | None) -> bool:
    return "test" in re.split("[^a-z]+", name or "")
