"""One of Slim's designs at the widths that a checkpoint gives it."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tonearm._checkpoints.files import require_within_limit
from tonearm._checkpoints.tensors import Shape
from tonearm._errors import TonearmError, UsageError, counted, option, printable
from tonearm._recipes.op import Op
from tonearm._training.models.slim.catalog import DESIGNS, SlimDesign
from tonearm._training.models.slim.layers import (
    MisshapenVariable,
    MissingVariable,
    Scope,
    SlimConv,
    SlimDense,
    SlimLayer,
)
from tonearm._training.models.source import Architecture, Images

# It tells these apart from timm's networks of the same names.
_PREFIX = "slim/"
# As in tf.image.rgb_to_grayscale.
_LUMA = (0.2989, 0.587, 0.114)


class SlimNetwork(nn.Sequential):
    body: nn.Sequential
    head: SlimDense

    def get_classifier(self) -> nn.Module:
        return self.head


def variables_of(module: nn.Module) -> dict[str, Tensor]:
    """Views of every tensor that `module` needs from a checkpoint, by the variable's name."""
    layers = (layer for layer in module.modules() if isinstance(layer, SlimLayer))
    return {name: view for layer in layers for name, view in layer.variables().items()}


class GrayToColour(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, 3, -1, -1)


class ColourToGray(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)


class SlimArchitecture(Architecture):
    def __init__(
        self, design: SlimDesign, kernels: Mapping[str, Shape], origin: str, root: str = ""
    ) -> None:
        """Messages say that the kernels come from `origin`, where their names begin with `root`."""
        self.name = _PREFIX + design.name
        self.design = design
        self._origin, self._root = origin, root
        scope = Scope(dict(kernels), design.epsilon)
        require_within_limit(f"The network in {origin}", 4 * sum(map(math.prod, kernels.values())))
        with self._explained():
            self.side = design.side if isinstance(design.side, int) else design.side(scope)
            # On this device, nothing is allocated or initialised.
            with torch.device("meta"):
                body = nn.Sequential(*design.body(scope))
        self.channels = next(m for m in body.modules() if isinstance(m, SlimConv)).in_channels
        self.body_variables = list(variables_of(body))
        used = {name: kernels[name] for name in self.body_variables if name in kernels}
        self._scope = Scope(used, design.epsilon)
        self.kernel_shapes = {name: "x".join(map(str, shape)) for name, shape in used.items()}

    @classmethod
    def of_run(cls, name: str, kernel_shapes: Mapping[str, str]) -> "SlimArchitecture":
        try:
            design = DESIGNS[name.removeprefix(_PREFIX)]
            kernels = {key: tuple(map(int, text.split("x"))) for key, text in kernel_shapes.items()}
        except (KeyError, ValueError, AttributeError) as error:
            raise TonearmError(
                f"run.json is damaged, or is from a later tonearm ({printable(error)})."
            ) from None
        return cls(design, kernels, "the run")

    def is_same_as(self, other: Architecture) -> bool:
        return self.name == other.name and self.kernel_shapes == other.kernel_shapes

    def build(self, shape: Sequence[int], outputs: int) -> SlimNetwork:
        self.require_images(shape)
        height, width, channels = shape
        body = nn.Sequential(*self.design.body(self._scope))
        try:
            with self._explained():
                _feature_count(body, self.channels, self.side, self.side)
        except RuntimeError as error:
            raise TonearmError(
                f"The shapes in {self._origin} do not fit together as Slim's {self.design.name}: "
                f"{printable(str(error).splitlines()[0])}"
            ) from None
        try:
            features = _feature_count(body, self.channels, height, width)
        except (RuntimeError, MisshapenVariable):
            raise UsageError(
                f"{self.design.name} cannot take images of {height}×{width}. It was made for "
                f"{self.side}×{self.side}."
            ) from None
        head = SlimDense(f"{self.design.head}/weights", features, outputs, self.design.head_is_conv)
        return SlimNetwork(OrderedDict(colours=self._adapter(channels), body=body, head=head))

    def features(self, network: Any, images: Tensor) -> Tensor:
        return network.body(network.colours(images))  # type: ignore[no-any-return]

    def logits_and_features(self, network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(network, images)
        return network.head(features), features

    def training_recipe(self, images: Images, size: int | None) -> list[Op]:
        return self.design.preprocessing.recipes_for(images, size or self.side)[0]

    def _adapter(self, channels: int) -> nn.Module:
        if channels == self.channels:
            return nn.Identity()
        if {channels, self.channels} == {1, 3}:
            return GrayToColour() if channels == 1 else ColourToGray()
        raise UsageError(
            f"The network in {self._origin} takes {counted(self.channels, 'channel')}, and the "
            f"images have {channels}. Check {option('channels')} and {option('recipe')}."
        )

    def missing(self, name: str) -> TonearmError:
        return TonearmError(
            f"The {self.design.name} in {self._origin} is incomplete: the variable "
            f"{printable(self._root + name)} is missing."
        )

    def misshapen(self, name: str, shape: Shape, problem: str) -> TonearmError:
        return TonearmError(
            f"The {self.design.name} in {self._origin} cannot be built: "
            f"{printable(self._root + name)} has the shape {shape}, and {problem}."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MissingVariable as error:
            raise self.missing(*error.args) from None
        except MisshapenVariable as error:
            raise self.misshapen(*error.args) from None


def _feature_count(body: nn.Module, channels: int, height: int, width: int) -> int:
    """A batch of no images checks every layer's shape, and computes nothing."""
    layers = (layer for layer in body.modules() if isinstance(layer, SlimConv | SlimDense))
    hooks = [layer.register_forward_pre_hook(_require_fit) for layer in layers]
    try:
        with torch.no_grad():
            return int(body.eval()(torch.empty(0, channels, height, width)).shape[1])
    finally:
        body.train()
        for hook in hooks:
            hook.remove()


def _require_fit(layer: SlimConv | SlimDense, inputs: tuple[Tensor, ...]) -> None:
    shape, given = tuple(layer.variables()[layer.name].shape), inputs[0].shape[1]
    if shape[-2] != given:
        raise MisshapenVariable(layer.name, shape, f"the layer before it has {given:,} outputs")
