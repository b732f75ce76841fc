"""Building models, and loading weights into them."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from tonearm._errors import TonearmError, UsageError, listing, printable, suggestion

OWN_MODELS = ("softmax", "convnet")


class Softmax(nn.Module):
    """One linear layer. The loss is convex, so zeros are as good a start as any."""

    def __init__(self, values: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(values, classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, images: Tensor) -> Tensor:
        # In H, W, C order, as the `flatten` op has it.
        vectors = images.permute(0, 2, 3, 1).flatten(1) if images.ndim == 4 else images
        return self.linear(vectors)  # type: ignore[no-any-return]


def convnet(channels: int, classes: int) -> nn.Module:
    """Five convolutions, narrow where the picture is large, so that a CPU can train it."""
    layers: list[nn.Module] = []
    widths, pools = (channels, 32, 64, 128, 128, 256), (True, True, False, True, False)
    for (before, after), pool in zip(itertools.pairwise(widths), pools, strict=True):
        layers.append(nn.Conv2d(before, after, 3, padding=1, bias=False))
        if pool:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        layers += [nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    )


def current_name(name: str) -> str:
    """What timm now calls a model. It keeps weights and preprocessing only under that name."""
    if name in OWN_MODELS:
        return name
    import timm

    architecture, _, tag = name.partition(".")
    current = timm.models.get_deprecated_models().get(architecture, name)
    if current is None:
        raise UsageError(f"timm has removed {architecture!r}, and has nothing in its place.")
    return f"{current.partition('.')[0]}.{tag}" if tag else current


def timm_config(name: str) -> dict[str, Any]:
    import timm

    if not timm.is_model(name) or ":" in name:
        known = suggestion(name, [*OWN_MODELS, *timm.list_models()], most=5)
        raise UsageError(f"There is no run folder, ONNX file or model called {name!r}. {known}")
    name = current_name(name)
    try:
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        known = listing(timm.list_pretrained(f"{name.partition('.')[0]}.*")) or "none"
        raise UsageError(f"timm has no weights called {name!r}. It has: {known}.") from None
    return {**dataclasses.asdict(config), "has_weights": bool(config.has_weights)}


def build_model(
    name: str, shape: Sequence[int], classes: int, *, pretrained: bool = False
) -> nn.Module:
    """`shape` is one input's: (H, W, C), or (values,) after `flatten`."""
    if name == "softmax":
        return Softmax(math.prod(shape), classes)
    if len(shape) != 3:
        raise UsageError(f"{name} takes images, so its recipe must not flatten them.")
    if name == "convnet":
        return convnet(shape[2], classes)
    import timm

    config = timm_config(name)
    resized = config["fixed_input_size"] and tuple(shape[:2]) != tuple(config["input_size"][1:])
    options: dict[str, Any] = {"img_size": tuple(shape[:2])} if resized else {}
    try:
        return timm.create_model(
            current_name(name), pretrained, num_classes=classes, in_chans=shape[2], **options
        )
    # The hub's client has errors of its own for each way in which a download fails.
    except Exception as error:
        cause = printable(str(error).strip().partition("\n")[0])
        message = f"{name} cannot be set up: {cause}."
        if pretrained:
            message += " Give a local file with --weights, or train with --no-pretrained."
        raise TonearmError(message) from error


def head_of(model: Any) -> nn.Module:
    head = model.get_classifier()
    return nn.ModuleList(head) if isinstance(head, tuple | list) else head


def renew_head(model: Any) -> None:
    """timm keeps a pretrained head whose width happens to fit, though its classes are others."""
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
