"""A PyTorch network as a scorer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tonearm._errors import UsageError
from tonearm._recipes.op import Op
from tonearm._training.metrics import Floats
from tonearm._training.models import networks
from tonearm._training.models.scorer import Scorer
from tonearm._training.models.source import NetworkSource
from tonearm._training.tasks.classification import ClassificationTask


def scorer_of(source: NetworkSource, recipe: list[Op] | None, device_name: str | None) -> Scorer:
    # Initialising draws random numbers, which are the caller's.
    with torch.random.fork_rng([]):
        trained = source.open(recipe)
    device = networks.choose_device(device_name)
    network = trained.network
    network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Scorer(
        trained.description,
        trained.recipe,
        trained.channels,
        trained.outputs,
        partial(_run_on_batch, network, device),
        trained.names,
        trained.synsets,
        trained.run,
        trained.run.task if trained.run else ClassificationTask(),
    )


def _run_on_batch(
    function: Callable[[Tensor], Tensor], device: torch.device, images: Any
) -> Floats:
    try:
        with torch.inference_mode():
            return function(networks.to_input(images, device)).cpu().numpy()
    except (RuntimeError, AssertionError) as error:
        raise UsageError(
            f"The model cannot take a batch of {images.shape}: {str(error).splitlines()[0]}. "
            "Check --recipe and --batch-size."
        ) from error
