"""What any PyTorch network needs: its head, its weights and its device."""

from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from tonearm._errors import TonearmError, UsageError, printable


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
            f"{printable(path)} is not a sound safetensors file ({error}). PyTorch's own .pt files "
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
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise UsageError(f"The device {name!r} cannot be used: give cpu, cuda or cuda:N.") from None
    try:
        torch.empty(1, device=device)
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"The device {name!r} cannot be used: {cause}") from None
    return device


def mixed_precision(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def to_input(images: Any, device: torch.device) -> Tensor:
    """From a NumPy batch to N×C×H×W floats in channels-last memory."""
    tensor = torch.from_numpy(images).to(device).float()
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor
