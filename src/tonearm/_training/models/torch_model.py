"""A PyTorch network as a scorer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tonearm._errors import UsageError
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._training.metrics import Floats
from tonearm._training.models import networks
from tonearm._training.models.scorer import Scorer
from tonearm._training.models.source import NetworkSource
from tonearm._training.tasks.classification import ClassificationTask
from tonearm._training.tasks.regression import RegressionTask


def scorer_of(source: NetworkSource, recipe: list[Op] | None, device_name: str | None) -> Scorer:
    # Initialising draws random numbers, which are the caller's.
    with torch.random.fork_rng([]):
        trained = source.open(recipe)
    device = networks.choose_device(device_name)
    network = trained.network
    network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def logits_and_features(images: Any) -> tuple[Floats, Floats]:
        with _inference(images, device) as batch:
            logits, features = source.architecture.logits_and_features(network, batch)
            # With no head, a network returns its features.
            return logits[:, : trained.outputs].cpu().numpy(), features.cpu().numpy()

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
        trained.names,
        trained.synsets,
        trained.run,
        trained.run.task if trained.run else ClassificationTask(),
        network,
    )


@contextmanager
def _inference(images: Any, device: torch.device) -> Iterator[Tensor]:
    try:
        with torch.inference_mode():
            yield networks.to_input(images, device)
    except (RuntimeError, AssertionError) as error:
        raise UsageError(
            f"The model cannot take a batch of {images.shape}: {str(error).splitlines()[0]}. "
            "Check --recipe and --batch-size."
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


def module_of(scorer: Scorer) -> nn.Module:
    """From preprocessed images to logits, or to a regression's values."""
    network: nn.Module = scorer.network
    if isinstance(scorer.task, RegressionTask):
        return InOwnUnits(network, scorer.task).eval()
    return network
