"""A Slim checkpoint as a model: to score with, or to fine-tune."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tonearm._checkpoints.checkpoint import TensorFlowCheckpoint, read_checkpoint
from tonearm._checkpoints.tensors import Shape, Tensor
from tonearm._errors import TonearmError, UsageError, listing, option, printable
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._sources.series import PathLike
from tonearm._training.image_sample import ImageSample
from tonearm._training.models.networks import NetworkSource, TrainedNetwork
from tonearm._training.models.scorer import outputs_of_head
from tonearm._training.models.slim.architecture import (
    DESIGNS,
    SlimArchitecture,
    SlimDesign,
    variables_of,
)
from tonearm._training.runs import Run

_PLAIN, _AVERAGED = "plain", "ema"
# No variable shows a MobileNet's input size, but the published files' names do.
_MOBILENET_NAME = re.compile(r"mobilenet_v[12]_\d\.\d+_(96|128|160|192|224)(?!\d)")


_AVERAGE = "/ExponentialMovingAverage"
# What Slim's layers call their variables. Optimizers' slots and `global_step` end otherwise.
_KERNELS = ("weights", "depthwise_weights", "pointwise_weights")
_LEAVES = (*_KERNELS, "biases", "gamma", "beta", "moving_mean", "moving_variance")
_SUFFIXES = tuple(f"/{leaf}" for leaf in _LEAVES)


def known_networks() -> str:
    names = sorted(DESIGNS, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(3), name))
    return f"The known networks are TF-Slim's {listing(names, len(names))}."


def has_moving_averages(checkpoint: TensorFlowCheckpoint) -> bool:
    return any(name.endswith(_AVERAGE) and _is_layers(name) for name in checkpoint)


def _is_layers(stored: str) -> bool:
    return stored.removesuffix(_AVERAGE).endswith(_SUFFIXES)


@dataclass(frozen=True)
class SlimVariables:
    """The variables of a checkpoint's network, by their names below its scope."""

    checkpoint: TensorFlowCheckpoint
    design: SlimDesign
    # The network's scope, with its slash.
    root: str
    stored_names: dict[str, str]
    shapes: dict[str, Shape]
    # The full names of layers' variables in other scopes.
    outside: list[str]

    @classmethod
    def recognised(
        cls, checkpoint: TensorFlowCheckpoint, origin: str, averaged: bool
    ) -> "SlimVariables":
        """With `averaged`, a moving average stands for each variable that has one."""
        layers = [name for name in checkpoint if _is_layers(name)]
        chosen = {name: name for name in layers if not name.endswith(_AVERAGE)}
        if averaged:
            chosen |= {n.removesuffix(_AVERAGE): n for n in layers if n.endswith(_AVERAGE)}
        design, root = _recognise(chosen, checkpoint, origin)
        inside = {
            n.removeprefix(root): stored for n, stored in chosen.items() if n.startswith(root)
        }
        stored_shapes = checkpoint.shapes
        shapes = {name: stored_shapes[stored] for name, stored in inside.items()}
        outside = [name for name in chosen if not name.startswith(root)]
        return cls(checkpoint, design, root, inside, shapes, outside)

    @property
    def kernels(self) -> dict[str, Shape]:
        return {name: shape for name, shape in self.shapes.items() if name.endswith(_KERNELS)}

    def read(self, name: str, origin: str) -> Tensor:
        stored = self.stored_names[name]
        values = self.checkpoint[stored]
        if values.dtype.kind != "f":
            raise TonearmError(f"{printable(stored)} in {origin} holds {values.dtype}, not floats.")
        if not np.isfinite(values).all():
            raise TonearmError(
                f"{printable(stored)} in {origin} has values that are not finite. Its training "
                "may have diverged, so try an earlier checkpoint."
            )
        return values


class SlimSource(NetworkSource):
    architecture: SlimArchitecture
    has_weights = True

    def __init__(self, path: Path, weights: PathLike | None) -> None:
        self._origin = printable(path)
        checkpoint = read_checkpoint(path)
        self._choice = _checked_choice(weights, checkpoint, self._origin)
        self._variables = variables = self._recognised(checkpoint)
        self.architecture = SlimArchitecture(
            variables.design, variables.kernels, self._origin, variables.root
        )
        named = _MOBILENET_NAME.search(f"{checkpoint.name} {path.name}")
        is_mobilenet = variables.design.name.startswith("mobilenet")
        self._side = int(named[1]) if named and is_mobilenet else self.architecture.side

    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        design, channels = self.architecture.design, self.architecture.channels
        if recipe is None:
            recipe = design.preprocessing.eval_recipe(self._side, channels)
        shape = [*(Plan(recipe).size or (self._side, self._side)), channels]
        outputs = self._output_count()
        network = self.architecture.build(shape, outputs)
        self._load(network)
        if unused := self._unused_variables():
            raise TonearmError(
                f"{self._origin} has layers that Slim's {design.name} lacks, so that network alone "
                f"would not give its outputs: {listing(unused, 3)}. It can only be fine-tuned, "
                "with `tonearm train`."
            )
        return TrainedNetwork(
            network, self._description(), recipe, shape, channels, outputs_of_head(outputs)
        )

    def _description(self) -> str:
        checkpoint, which, remarks = self._variables.checkpoint, "", ""
        if self._choice == _AVERAGED:
            which = "the moving averages of "
        elif has_moving_averages(checkpoint):
            which = "the plain variables of "
            remarks = f" ({option('weights', _AVERAGED)} uses its moving averages)"
        if any("/act_quant/" in name for name in checkpoint):
            remarks += ", in floats without its quantisation"
        return f"Slim's {self.architecture.design.name}, from {which}{self._origin}{remarks}"

    def to_fine_tune(self, run: Run) -> nn.Module:
        network = self.architecture.build(run.input_shape, len(run.outputs))
        self._load(network.body)
        return network

    def recipes_to_train(self, images: ImageSample, size: int | None) -> tuple[list[Op], list[Op]]:
        return self.architecture.design.preprocessing.recipes_for(images, size or self._side)

    def _recognised(self, checkpoint: TensorFlowCheckpoint) -> SlimVariables:
        averaged = self._choice == _AVERAGED
        if not averaged and has_moving_averages(checkpoint):
            both = SlimVariables.recognised(checkpoint, self._origin, averaged=True)
            if not any(both.root + name in checkpoint for name in both.kernels):
                raise UsageError(
                    f"{self._origin} holds only the moving averages of its weights. Pass "
                    f"{option('weights', _AVERAGED)} to use them."
                )
        return SlimVariables.recognised(checkpoint, self._origin, averaged)

    def _output_count(self) -> int:
        name = f"{self.architecture.design.head}/weights"
        if name not in self._variables.shapes:
            raise TonearmError(
                f"{self.architecture.missing(name)} Without that layer, it can only be "
                "fine-tuned, with `tonearm train`."
            )
        shape = self._variables.shapes[name]
        if not shape or 0 in shape:
            raise self.architecture.misshapen(name, shape, "so it has no outputs")
        # Reading it shows that the shape is no empty claim, before a head of that size is made.
        return int(self._variables.read(name, self._origin).shape[-1])

    def _load(self, module: nn.Module) -> None:
        """Every tensor of `module` is set, or this raises."""
        variables, architecture = self._variables, self.architecture
        views = variables_of(module)
        if not any(name.endswith("/gamma") for name in views.keys() & variables.shapes.keys()):
            # Slim's Inceptions do not scale, which is the same as PyTorch's first gamma of 1.
            views = {name: view for name, view in views.items() if not name.endswith("/gamma")}
        for name, view in views.items():
            if name not in variables.shapes:
                raise architecture.missing(name)
            if (shape := variables.shapes[name]) != tuple(view.shape):
                raise architecture.misshapen(name, shape, f"it should be {tuple(view.shape)}")
        self._unused_variables()
        with torch.no_grad():
            for name, view in views.items():
                view.copy_(torch.from_numpy(variables.read(name, self._origin)))

    def _unused_variables(self) -> list[str]:
        """Those of layers around the network. It raises for any among the network's own."""
        variables, design = self._variables, self.architecture.design
        used = set(self.architecture.body_variables)
        passed_over = ("AuxLogits/", f"{design.head}/weights", f"{design.head}/biases")
        unused = [n for n in variables.shapes if n not in used and not n.startswith(passed_over)]
        blocks = {_block_of(name) for name in used} | {_block_of(design.head)}
        if inner := [variables.root + name for name in unused if _block_of(name) in blocks]:
            raise TonearmError(
                f"{self._origin} holds an unknown network. It is like {design.name}, but it also "
                f"has {listing(inner, 3)}. {known_networks()}"
            )
        return [*(variables.root + name for name in unused), *variables.outside]


def _block_of(name: str) -> str:
    """The outermost scope without its number, so that a further block counts as the same kind."""
    return name.partition("/")[0].rstrip("_0123456789")


def _checked_choice(weights: PathLike | None, checkpoint: TensorFlowCheckpoint, origin: str) -> str:
    choice = "" if weights is None else str(weights)
    if weights is not None and choice not in (_PLAIN, _AVERAGED):
        raise UsageError(
            f"A checkpoint holds its own weights, so {option('weights')} is {_PLAIN!r} for its "
            f"variables or {_AVERAGED!r} for their moving averages, not {choice!r}."
        )
    if choice == _AVERAGED and not has_moving_averages(checkpoint):
        raise UsageError(f"{origin} holds no moving averages. Leave {option('weights')} out.")
    return choice


def _recognise(
    names: Collection[str], checkpoint: TensorFlowCheckpoint, origin: str
) -> tuple[SlimDesign, str]:
    """The design, and the scope that its variables are in."""
    found = _by_scope(names) or _by_landmark(names)
    if len(found) > 1:
        raise TonearmError(
            f"{origin} holds {len(found)} networks, in the scopes {listing(sorted(found))}. "
            "tonearm can use only a checkpoint of one."
        )
    if not found:
        scopes = sorted({name.partition("/")[0] for name in checkpoint})
        contents = f"Its variables begin with {listing(scopes, 6)}" if scopes else "It is empty"
        raise TonearmError(
            f"{origin} holds an unknown network. {contents}. {known_networks()} "
            "tonearm.read_checkpoint gives the arrays of any checkpoint."
        )
    root, design = found.popitem()
    return design, root


def _by_scope(names: Collection[str]) -> dict[str, SlimDesign]:
    return {
        name[: at + len(design.scope) + 1]: design
        for design in DESIGNS.values()
        for name in names
        if (at := f"/{name}".rfind(f"/{design.scope}/")) >= 0
    }


def _by_landmark(names: Collection[str]) -> dict[str, SlimDesign]:
    # In reverse, so that the first design that matches has the last word.
    return {
        name[:at]: design
        for design in reversed(DESIGNS.values())
        for name in names
        if design.landmark and (at := f"/{name}".find(f"/{design.landmark}/")) >= 0
    }
