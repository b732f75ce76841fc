"""What every kind of PyTorch model provides, so that nothing else depends on the kind.

A new kind subclasses `Architecture` and `NetworkSource`, and is recognised in `opening.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy.typing as npt
from torch import Tensor, nn

from tonearm._errors import UsageError, option
from tonearm._recipes.op import Op
from tonearm._training.run_folder import Run
from tonearm._training.tasks.task import Task

Images: TypeAlias = Sequence[npt.NDArray[Any]]


class Architecture(ABC):
    """A network's design, without weights."""

    # A run stores these two, and `architecture_of` makes the architecture again from them alone.
    name: str
    # Such as "3x3x64x128" for each kernel, where the name does not fix the network's widths.
    kernel_shapes: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def build(self, shape: Sequence[int], outputs: int) -> nn.Module:
        """A network with random weights, from N×C×H×W images to N×`outputs` logits.

        `shape` is one input's: (H, W, C), or (values,) after `flatten`. The network has a method
        `get_classifier()`, which returns its head: the layers whose size depends on `outputs`.
        """

    @abstractmethod
    def features(self, network: Any, images: Tensor) -> Tensor:
        """What the head of a network from `build` is given: a row for each image."""

    def logits_and_features(self, network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
        """Override this where one pass through the network can give both."""
        return network(images), self.features(network, images)

    @abstractmethod
    def training_recipe(self, images: Images, size: int | None) -> list[Op]:
        """The default recipe for data of which `images` are a sample."""

    def is_same_as(self, other: "Architecture") -> bool:
        return self.name == other.name

    def require_images(self, shape: Sequence[int]) -> None:
        if len(shape) != 3:
            raise UsageError(f"{self.name} takes images, so its recipe must not flatten them.")


@dataclass(frozen=True)
class TrainedNetwork:
    """A network with its own head, and what its inputs and outputs mean."""

    network: nn.Module
    description: str
    # For evaluation.
    recipe: list[Op]
    # One input: (H, W, C), or (values,) after `flatten`.
    shape: Sequence[int]
    channels: int
    outputs: int
    # One for each output, including a background class if there is one.
    names: list[str] | None = None
    synsets: list[str] | None = None
    run: Run | None = None


class NetworkSource(ABC):
    """What `--model` and `--weights` name together: an architecture, and weights for it."""

    architecture: Architecture
    has_weights: bool

    @abstractmethod
    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        """The network as it was trained, for images from `recipe`, or else from its own."""

    @abstractmethod
    def to_fine_tune(self, shape: Sequence[int], outputs: int) -> nn.Module:
        """A network with these weights under a head of `outputs`, which the caller renews."""

    def has_head_for(self, run: Run) -> bool:
        """Whether the head's outputs mean what `run`'s do, so that it needs no new one."""
        return False

    def task_for(self, run: Run) -> Task:
        """`run`'s task, as a head that is kept has learned it."""
        return run.task

    def recipes_to_train(
        self, images: Images, size: int | None
    ) -> tuple[list[Op], list[Op] | None]:
        """The default training recipe, and the eval recipe if it is not that one's eval form."""
        return self.architecture.training_recipe(images, size), None

    def test_recipe(self) -> list[Op]:
        """The eval recipe at the size for which the model's accuracy is published."""
        raise UsageError(
            f"{option('test_size', True)} is for a timm model's name. For another size, "
            f"give {option('recipe')}."
        )
