"""What every task provides. Scoring needs no PyTorch, so only the losses import it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy.typing as npt

from tonearm._errors import UsageError, listing, option
from tonearm._recipes.op import Op
from tonearm._records.features import Numbers
from tonearm._training.metrics import Floats, Metrics
from tonearm._training.results import ClassResult
from tonearm._training.scores import Scores
from tonearm._training.settings import Settings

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
        """The header and the rows of `eval --predictions`, after the index and the file name."""
