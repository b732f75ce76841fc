"""timm's models, by name."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from tonearm import ops
from tonearm._errors import TonearmError, UsageError, listing, option, printable, suggestion
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._training.image_sample import ImageSample, for_channels
from tonearm._training.models.networks import (
    CROP_SCALE,
    Architecture,
    NetworkSource,
    TrainedNetwork,
    as_size,
    load_weights,
    read_weights,
)
from tonearm._training.models.own_models import OWN_MODELS
from tonearm._training.models.scorer import outputs_of_head
from tonearm._training.runs import Run


def current_name(name: str) -> str:
    """What timm now calls a model. It keeps weights and preprocessing only under that name."""
    architecture, _, tag = name.partition(".")
    current = timm.models.get_deprecated_models().get(architecture, name)
    if current is None:
        raise UsageError(f"timm has removed {architecture!r}, and has nothing in its place.")
    return f"{current.partition('.')[0]}.{tag}" if tag else current


def timm_config(name: str) -> dict[str, Any]:
    if not timm.is_model(name) or ":" in name:
        known = suggestion(name, [*OWN_MODELS, *timm.list_models()], most=5)
        raise UsageError(
            f"There is no run folder, checkpoint, ONNX file or model called {name!r}. {known}"
        )
    name = current_name(name)
    try:
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        known = listing(timm.list_pretrained(f"{name.partition('.')[0]}.*")) or "none"
        raise UsageError(f"timm has no weights called {name!r}. It has: {known}.") from None
    return {**dataclasses.asdict(config), "has_weights": bool(config.has_weights)}


class TimmArchitecture(Architecture):
    def __init__(self, name: str) -> None:
        self.name = name
        self.config = timm_config(name)

    def is_same_as(self, other: Architecture) -> bool:
        is_timms = isinstance(other, TimmArchitecture)
        return is_timms and current_name(self.name) == current_name(other.name)

    def build(self, shape: Sequence[int], outputs: int, *, pretrained: bool = False) -> nn.Module:
        self.require_images(shape)
        size, config = tuple(shape[:2]), self.config
        resized = config["fixed_input_size"] and size != tuple(config["input_size"][1:])
        options: dict[str, Any] = {"img_size": size} if resized else {}
        name = current_name(self.name)
        try:
            return timm.create_model(
                name, pretrained, num_classes=outputs, in_chans=shape[2], **options
            )
        # The hub's client has errors of its own for each way in which a download fails.
        except Exception as error:
            cause = printable(str(error).strip().partition("\n")[0])
            message = f"{self.name} cannot be set up: {cause}."
            if pretrained:
                message += f" Give a local file with {option('weights')}, or train with "
                message += f"{option('pretrained', False)}."
            raise TonearmError(message) from error

    def features(self, network: Any, images: Tensor) -> Tensor:
        return self.logits_and_features(network, images)[1]

    def logits_and_features(self, network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = network.forward_features(images)
        return network.forward_head(maps), network.forward_head(maps, pre_logits=True).flatten(1)

    def training_recipe(self, images: ImageSample, size: int | None) -> list[Op]:
        config = self.config
        target = size or as_size(*config["input_size"][1:])
        crop = ops.RandomResizedCrop(target, CROP_SCALE, method=_method(config))
        return [crop, *images.flip(), *images.tone(_normalize(config))]


class TimmSource(NetworkSource):
    """With no file of weights, timm downloads its own."""

    architecture: TimmArchitecture

    def __init__(self, architecture: TimmArchitecture, weights: Path | None) -> None:
        self.architecture = architecture
        self.has_weights = architecture.config["has_weights"] or weights is not None
        self._weights = weights

    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        name, config, path = self.architecture.name, self.architecture.config, self._weights
        description = f"{name}, pretrained" if path is None else f"{name}, from {path}"
        if recipe is None:
            recipe = timm_recipe(config)
            description += _remark_on_test_size(config)
        channels, *size = config["input_size"]
        shape, outputs = [*(Plan(recipe).size or size), channels], config["num_classes"]
        if path is None:
            if not config["has_weights"]:
                raise UsageError(
                    f"{name} has no pretrained classifier. Give one with {option('weights')}."
                )
            network = self.architecture.build(shape, outputs, pretrained=True)
        else:
            tensors, head = read_weights(path)[0], config["classifier"]
            head_weight = tensors.get(f"{head if isinstance(head, str) else head[0]}.weight")
            outputs = outputs if head_weight is None else len(head_weight)
            network = self.architecture.build(shape, outputs)
            load_weights(network, tensors, path)
        return TrainedNetwork(
            network, description, recipe, shape, channels, outputs_of_head(outputs)
        )

    def to_fine_tune(self, run: Run) -> nn.Module:
        shape, outputs = run.input_shape, len(run.outputs)
        network = self.architecture.build(shape, outputs, pretrained=self._weights is None)
        if self._weights is not None:
            load_weights(network, read_weights(self._weights)[0], self._weights, head=False)
        return network

    def test_recipe(self) -> list[Op]:
        return timm_recipe(_at_test_size(self.architecture.config))


def timm_recipe(config: Mapping[str, Any]) -> list[Op]:
    """What timm's own evaluation transform does."""
    channels, height, width = config["input_size"]
    scaled = tuple(math.floor(side / config["crop_pct"]) for side in (height, width))
    mode, method = config.get("crop_mode") or "center", _method(config)
    if mode == "squash":
        resize: Op = ops.Resize((scaled[0], scaled[1]), method)
    elif mode == "center" and height == width:
        resize = ops.ResizeShorter(scaled[0], method)
    else:
        raise UsageError(
            f"This model's preprocessing has no native equal. Give one with {option('recipe')}."
        )
    return [
        resize,
        ops.CenterCrop(as_size(*config["input_size"][1:])),
        for_channels(_normalize(config), channels),
    ]


def _at_test_size(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **config,
        "input_size": config["test_input_size"] or config["input_size"],
        "crop_pct": config["test_crop_pct"] or config["crop_pct"],
    }


def _remark_on_test_size(config: Mapping[str, Any]) -> str:
    trained, tested = config["input_size"][-1], _at_test_size(config)["input_size"][-1]
    if trained == tested:
        return ""
    return f", at its training size of {trained} ({option('test_size', True)} uses {tested})"


def _method(config: Mapping[str, Any]) -> Any:
    return "bilinear" if config["interpolation"] == "bilinear" else "bicubic"


def _normalize(config: Mapping[str, Any]) -> ops.Normalize:
    return ops.Normalize(config["mean"], config["std"])
