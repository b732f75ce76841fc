"""A Slim checkpoint as a model: to score with, or to fine-tune."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from tonearm._checkpoints.checkpoint import TensorFlowCheckpoint, read_checkpoint
from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import TonearmError, UsageError, counted, listing, option, printable, warn
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._training.models.imagenet import imagenet_classes
from tonearm._training.models.slim.architecture import SlimArchitecture, variables_of
from tonearm._training.models.slim.variables import (
    SlimVariables,
    has_moving_averages,
    known_networks,
)
from tonearm._training.models.source import Images, NetworkSource, TrainedNetwork

_PLAIN, _AVERAGED = "plain", "ema"
# No variable shows a MobileNet's input size, but the published files' names do.
_MOBILENET_NAME = re.compile(r"mobilenet_v[12]_\d\.\d+_(96|128|160|192|224)(?!\d)")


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
        stated = _MOBILENET_NAME.search(f"{checkpoint.name} {path.name}")
        is_mobilenet = variables.design.name.startswith("mobilenet")
        self._side = int(stated[1]) if stated and is_mobilenet else self.architecture.side

    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        design, channels = self.architecture.design, self.architecture.channels
        if recipe is None:
            recipe = design.preprocessing.eval_recipe(self._side, channels)
        shape = [*(Plan(recipe).size or (self._side, self._side)), channels]
        outputs = self._output_count()
        network = self.architecture.build(shape, outputs)
        self._load(network)
        which = {_PLAIN: "the plain variables of ", _AVERAGED: "the moving averages of "}
        description = f"Slim's {design.name}, from {which.get(self._choice, '')}{self._origin}"
        synsets, names = imagenet_classes(outputs) or (None, None)
        return TrainedNetwork(
            network, description, recipe, shape, channels, outputs, names, synsets
        )

    def to_fine_tune(self, shape: Sequence[int], outputs: int) -> nn.Module:
        network = self.architecture.build(shape, outputs)
        self._load(network.body)
        return network

    def recipes_to_train(self, images: Images, size: int | None) -> tuple[list[Op], list[Op]]:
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
        self._report_unused()
        with torch.no_grad():
            for name, view in views.items():
                view.copy_(torch.from_numpy(variables.read(name, self._origin)))

    def _report_unused(self) -> None:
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
        if others := [*(variables.root + name for name in unused), *variables.outside]:
            warn(
                f"{self._origin} has {counted(len(others), 'variable')} of layers that Slim's "
                f"{design.name} lacks, and that are not used: {listing(others, 3)}."
            )
        if any("/act_quant/" in name for name in variables.checkpoint):
            warn(f"{self._origin} was trained for quantisation, and is run here in plain floats.")
        if not self._choice and has_moving_averages(variables.checkpoint):
            warn(
                f"{self._origin} also holds moving averages of its variables (ExponentialMoving"
                f"Average), which often score higher. The plain variables are used, as in Slim. "
                f"Choose with {option('weights', _AVERAGED)} or {option('weights', _PLAIN)}."
            )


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
