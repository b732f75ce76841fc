"""Saving and restoring a run in progress. One file holds it all, so it is never half new."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable
from tonearm._files import replacing
from tonearm._training.models.networks import load_weights, read_weights
from tonearm._training.results import EpochResult, epoch_from_json
from tonearm._training.run_folder import VERSIONS


@dataclass
class EpochTotals:
    """Sums over the epoch so far."""

    images: int = 0
    loss: float = 0
    top1: float = 0
    top3: float = 0
    seconds: float = 0
    waiting: float = 0


@dataclass
class Progress:
    step: int = 0
    tally: EpochTotals = field(default_factory=EpochTotals)
    history: list[EpochResult] = field(default_factory=list)
    loader: dict[str, Any] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, since safetensors takes neither shared nor channels-last memory.
    plain = {
        n: t.detach().to("cpu").clone(memory_format=torch.contiguous_format)
        for n, t in tensors.items()
    }
    with replacing(path) as file:
        file.write(safetensors.torch.save(plain, metadata))


def save_checkpoint(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress, version: int
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        state = optimizer.state.get(parameter, {})
        tensors |= {f"optimizer/{name}/{n}": t for n, t in state.items() if t is not None}
    save_tensors(path, tensors, {"tonearm": json.dumps({"version": version, **asdict(progress)})})


def load_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    tensors, metadata = read_weights(path)
    trained = (parameter for group in optimizer.param_groups for parameter in group["params"])
    numbers = {parameter: number for number, parameter in enumerate(trained)}
    parameters = dict(model.named_parameters())
    weights, state = {}, {}  # type: ignore[var-annotated]
    try:
        stored = json.loads(metadata["tonearm"])
        if stored.pop("version") not in VERSIONS:
            raise ValueError("its version is unknown")
        stored["tally"] = from_stored(EpochTotals, stored["tally"])
        stored["history"] = [epoch_from_json(epoch) for epoch in stored["history"]]
        progress = from_stored(Progress, stored)
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            if kind == "model":
                weights[name] = tensor
                continue
            owner, _, name = name.rpartition("/")
            parameter = parameters[owner]
            # In the parameter's memory order, as before, or the arithmetic could round otherwise.
            if tensor.shape == parameter.shape:
                tensor = torch.empty_like(parameter).copy_(tensor)
            state.setdefault(numbers[parameter], {})[name] = tensor
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise TonearmError(f"{printable(path)} is damaged ({printable(error)}).") from None
    load_weights(model, weights, path)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return progress
