"""Which network a checkpoint holds, and its variables' values."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tonearm._checkpoints.checkpoint import TensorFlowCheckpoint
from tonearm._checkpoints.tensors import Shape, Tensor
from tonearm._errors import TonearmError, listing, printable
from tonearm._training.models.slim.catalog import DESIGNS, SlimDesign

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
