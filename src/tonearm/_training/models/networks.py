"""What every kind of PyTorch model provides, and what any network needs: weights and a device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._recipes.op import Op, Size
from tonearm._recipes.plan import Plan
from tonearm._training.image_sample import ImageSample
from tonearm._training.metrics import Floats
from tonearm._training.models.scorer import Scorer
from tonearm._training.runs import Outputs, Run
from tonearm._training.tasks import ClassificationTask, RegressionTask, Task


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
    def training_recipe(self, images: ImageSample, size: int | None) -> list[Op]:
        """The default recipe for such images."""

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
    outputs: Outputs
    run: Run | None = None


class NetworkSource(ABC):
    """What `model` and `weights` name together: an architecture, and weights for it."""

    architecture: Architecture
    has_weights: bool
    # Those that the weights need, unless they can be adapted to any.
    channels: int | None = None

    @abstractmethod
    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        """The network as it was trained, for images from `recipe`, or else from its own."""

    @abstractmethod
    def to_fine_tune(self, run: Run) -> nn.Module:
        """A network with these weights, under a head for `run`, which the caller may renew."""

    def has_head_for(self, run: Run) -> bool:
        """Whether the head's outputs mean what `run`'s do, so that it needs no new one."""
        return False

    def task_for(self, run: Run) -> Task:
        """`run`'s task, as a head that is kept has learned it."""
        return run.task

    def recipes_to_train(
        self, images: ImageSample, size: int | None
    ) -> tuple[list[Op], list[Op] | None]:
        """The default training recipe, and the eval recipe if it is not that one's eval form."""
        return self.architecture.training_recipe(images, size), None

    def test_recipe(self) -> list[Op]:
        """The eval recipe at the size for which the model's accuracy is published."""
        raise UsageError(
            f"{option('test_size', True)} is for a timm model's name. For another size, "
            f"give {option('recipe')}."
        )


def head_of(model: Any) -> nn.Module:
    head = model.get_classifier()
    return nn.ModuleList(head) if isinstance(head, tuple | list) else head


def renew_head(model: Any) -> None:
    """A pretrained head whose width happens to fit is still loaded, though its classes differ."""
    for module in head_of(model).modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            nn.init.normal_(module.weight, std=0.01)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, and the file's metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except FileNotFoundError:
        raise TonearmError(f"{printable(path)}: no file has that name.") from None
    except (safetensors.SafetensorError, OSError) as error:
        raise TonearmError(
            f"{printable(path)} is not a valid safetensors file ({error}). PyTorch's own .pt files "
            "are pickles, which tonearm never opens: convert one with safetensors.torch.save_file."
        ) from None


def load_weights(
    model: nn.Module, weights: dict[str, Tensor], path: Path, *, head: bool = True
) -> None:
    """Without `head`, the model keeps its own."""
    own = model.state_dict()
    if not head:
        in_head = {id(parameter) for parameter in head_of(model).parameters()}
        weights = weights | {n: own[n] for n, p in model.named_parameters() if id(p) in in_head}
    for name in sorted(own.keys() | weights.keys()):
        shapes = [tuple(side[name].shape) if name in side else "absent" for side in (weights, own)]
        if shapes[0] != shapes[1] and not name.endswith("num_batches_tracked"):
            raise TonearmError(
                f"{printable(path)} does not fit the model: {printable(name)} is {shapes[0]} in "
                f"the file, and {shapes[1]} in the model."
            )
    model.load_state_dict(weights, strict=False)


def choose_device(name: str | None) -> torch.device:
    """The caller's current device stays as it is."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise UsageError(f"The device {name!r} cannot be used: give cpu, cuda or cuda:N.") from None
    try:
        # A tensor's device has an index, so a model stays put if the current device changes.
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"The device {name!r} cannot be used: {cause}") from None


def placed(network: nn.Module, device: torch.device) -> nn.Module:
    """On the device, with its 2-D kernels in channels-last memory, as the images are."""
    for layer in network.to(device).modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return network


def mixed_precision(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def to_input(images: Any, device: torch.device) -> Tensor:
    """From a NumPy batch to N×C×H×W floats in channels-last memory."""
    tensor = torch.from_numpy(images).to(device).float()
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def scorer_of(source: NetworkSource, recipe: list[Op] | None, device_name: str | None) -> Scorer:
    # Initialising draws random numbers, which are the caller's.
    with torch.random.fork_rng([]):
        trained = source.open(recipe)
    device = choose_device(device_name)
    network = placed(trained.network.eval(), device)

    def logits_and_features(images: Any) -> tuple[Floats, Floats]:
        with _inference(images, device) as batch:
            logits, features = source.architecture.logits_and_features(network, batch)
            # With no head, a network returns its features.
            return logits[:, : len(trained.outputs)].cpu().numpy(), features.cpu().numpy()

    def logits(images: Any) -> Floats:
        with _inference(images, device) as batch:
            return network(batch).cpu().numpy()  # type: ignore[no-any-return]

    shape = list(trained.shape)
    if len(shape) == 3 and (size := Plan(trained.recipe).size):
        shape[:2] = size
    return Scorer(
        trained.description,
        trained.recipe,
        trained.channels,
        trained.outputs,
        shape,
        logits,
        logits_and_features,
        trained.run,
        trained.run.schema if trained.run else None,
        trained.run.task if trained.run else ClassificationTask(),
        network,
        source.architecture,
    )


@contextmanager
def _inference(images: Any, device: torch.device) -> Iterator[Tensor]:
    try:
        with torch.inference_mode():
            yield to_input(images, device)
    except (RuntimeError, AssertionError) as error:
        raise UsageError(
            f"The model cannot take a batch of {images.shape}: {str(error).splitlines()[0]}. "
            f"Check {option('recipe')} and {option('batch_size')}."
        ) from error


class InOwnUnits(nn.Module):
    """A regression's network gives standardised values, and this undoes that."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, task: RegressionTask) -> None:
        super().__init__()
        self.network = network
        device = next(network.parameters()).device
        self.register_buffer("mean", torch.tensor(task.mean, dtype=torch.float32, device=device))
        self.register_buffer("std", torch.tensor(task.std, dtype=torch.float32, device=device))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images) * self.std + self.mean  # type: ignore[no-any-return]


def module_of(network: nn.Module, task: Task) -> nn.Module:
    """From preprocessed images to logits, or to a regression's values."""
    return InOwnUnits(network, task).eval() if isinstance(task, RegressionTask) else network


# ImageNet's 0.08 suits long runs on a million photos. Short runs learn faster from milder crops.
CROP_SCALE = (0.35, 1.0)


def as_size(height: int, width: int) -> Size:
    return height if height == width else (height, width)
