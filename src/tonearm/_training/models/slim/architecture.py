"""Slim's networks with their preprocessing, at the widths that a checkpoint gives them."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tonearm import ops
from tonearm._checkpoints.table import require_within_limit
from tonearm._checkpoints.tensors import Shape
from tonearm._errors import TonearmError, UsageError, counted, option, printable
from tonearm._recipes import presets
from tonearm._recipes.op import Op
from tonearm._training.image_sample import ImageSample
from tonearm._training.models.networks import Architecture
from tonearm._training.models.slim.designs import (
    cifarnet,
    inception_resnet_v2,
    inception_v1,
    inception_v2,
    inception_v3,
    inception_v4,
    lenet,
    mobilenet_v1,
    mobilenet_v2,
    resnet_v1,
    resnet_v2,
    twice_pooled_side,
    vgg,
    vgg_side,
)
from tonearm._training.models.slim.layers import (
    MisshapenVariable,
    MissingVariable,
    Scope,
    SlimConv,
    SlimDense,
    SlimLayer,
)

_VGG_SIDE = 224


@dataclass(frozen=True)
class SlimPreprocessing:
    """Each function takes the side of the network's input."""

    training: Callable[[int], list[Op]]
    evaluation: Callable[[int], list[Op]]
    # Slim only crops or pads the images of its small networks.
    resizes: bool = True

    def eval_recipe(self, side: int, channels: int) -> list[Op]:
        return _for_channels(self.evaluation(side), channels)

    def recipes_for(self, images: ImageSample, side: int) -> tuple[list[Op], list[Op]]:
        """The training and eval recipes for such images."""
        before = images.to_range(255)
        if not self.resizes and images.sizes != {(side, side)}:
            before.append(ops.Resize(side))

        def adapted(recipe: list[Op]) -> list[Op]:
            start = 1 if isinstance(recipe[0], ops.Decode) else 0
            return _for_channels([*recipe[:start], *before, *recipe[start:]], images.image.channels)

        return adapted(self.training(side)), adapted(self.evaluation(side))


def _for_channels(recipe: list[Op], channels: int) -> list[Op]:
    """Without the parts that need red, green and blue."""
    if channels == 3:
        return recipe
    adapted: list[Op] = []
    for op in recipe:
        if isinstance(op, ops.Normalize) and isinstance(op.mean, tuple):
            adapted.append(replace(op, mean=round(sum(op.mean) / len(op.mean), 2)))
        elif not isinstance(op, ops.Saturation):
            adapted.append(op)
    return adapted


def _vgg_train(side: int) -> list[Op]:
    """A crop takes the same share of the image at every size."""
    decode, _, _, *rest = presets.vgg_train()
    sides = (256 * side // _VGG_SIDE, 512 * side // _VGG_SIDE)
    return [decode, ops.ResizeShorter(sides, "tf1"), ops.RandomCrop(side), *rest]


def _vgg_eval(side: int) -> list[Op]:
    return presets.vgg_eval(side, 256 * side // _VGG_SIDE)


def _lenet(side: int) -> list[Op]:
    return [ops.CropOrPad(side), ops.Normalize(128, 128, white=255)]


INCEPTION = SlimPreprocessing(presets.inception_train, presets.inception_eval)
VGG = SlimPreprocessing(_vgg_train, _vgg_eval)
CIFARNET = SlimPreprocessing(presets.cifar_train, presets.cifar_eval, resizes=False)
LENET = SlimPreprocessing(_lenet, _lenet, resizes=False)


@dataclass(frozen=True)
class SlimDesign:
    name: str
    # The variable scope that Slim gives it.
    scope: str
    # An inner scope that no later design has, for a network that was given another scope.
    landmark: str | None
    # The layers before the head.
    body: Callable[[Scope], list[nn.Module]]
    # The scope of the layer that gives the logits.
    head: str
    # Of batch normalisation, if the network has it.
    epsilon: float | None
    preprocessing: SlimPreprocessing
    # The images' side, or how to find it from the variables.
    side: int | Callable[[Scope], int]
    head_is_conv: bool = True


def _googles(
    body: Callable[[Scope], list[nn.Module]], scope: str, landmark: str, head: str, side: int
) -> SlimDesign:
    """The Inceptions and MobileNets."""
    return SlimDesign(
        body.__name__,
        scope,
        landmark,
        body,
        f"Logits/{head}",
        0.001,
        INCEPTION,
        side,
        head_is_conv=head != "Logits",
    )


def _resnet(version: int, counts: tuple[int, ...]) -> SlimDesign:
    name = f"resnet_v{version}_{3 * sum(counts) + 2}"
    landmark = f"block3/unit_{counts[2]}/bottleneck_v{version}"
    body = partial(resnet_v1 if version == 1 else resnet_v2, counts)
    # The published weights of version 2 were trained with Inception's preprocessing.
    preprocessing, side = (VGG, 224) if version == 1 else (INCEPTION, 299)
    return SlimDesign(name, name, landmark, body, "logits", 1e-5, preprocessing, side)


def _vgg(counts: tuple[int, ...]) -> SlimDesign:
    name, landmark = f"vgg_{sum(counts) + 3}", f"conv5/conv5_{counts[-1]}"
    body = partial(vgg, counts)
    return SlimDesign(name, name, landmark, body, "fc8", None, VGG, vgg_side)


def _small(
    body: Callable[[Scope], list[nn.Module]],
    scope: str,
    head: str,
    preprocessing: SlimPreprocessing,
) -> SlimDesign:
    """Their inner scopes, such as conv1 and fc3, are too common to be landmarks."""
    side = twice_pooled_side
    return SlimDesign(
        body.__name__, scope, None, body, head, None, preprocessing, side, head_is_conv=False
    )


_RESNET_UNITS = ((3, 8, 36, 3), (3, 4, 23, 3), (3, 4, 6, 3))

DESIGNS = {
    design.name: design
    for design in (
        _googles(inception_v1, "InceptionV1", "Mixed_4f", "Conv2d_0c_1x1", 224),
        _googles(inception_v2, "InceptionV2", "Mixed_4e", "Conv2d_1c_1x1", 224),
        _googles(inception_v4, "InceptionV4", "Mixed_6h", "Logits", 299),
        _googles(inception_v3, "InceptionV3", "Mixed_7c", "Conv2d_1c_1x1", 299),
        _googles(inception_resnet_v2, "InceptionResnetV2", "Block8", "Logits", 299),
        _googles(mobilenet_v1, "MobilenetV1", "Conv2d_13_pointwise", "Conv2d_1c_1x1", 224),
        _googles(mobilenet_v2, "MobilenetV2", "expanded_conv_16", "Conv2d_1c_1x1", 224),
        *(_resnet(version, counts) for version in (1, 2) for counts in _RESNET_UNITS),
        _vgg((2, 2, 4, 4, 4)),
        _vgg((2, 2, 3, 3, 3)),
        _small(cifarnet, "CifarNet", "logits", CIFARNET),
        _small(lenet, "LeNet", "fc4", LENET),
    )
}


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

    def training_recipe(self, images: ImageSample, size: int | None) -> list[Op]:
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
