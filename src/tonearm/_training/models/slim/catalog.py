"""The networks that are known, and what Slim pairs with each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from tonearm._training.models.slim import classic, inception, mobilenet, recipes, resnet
from tonearm._training.models.slim.layers import Scope
from tonearm._training.models.slim.recipes import SlimPreprocessing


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
        recipes.INCEPTION,
        side,
        head_is_conv=head != "Logits",
    )


def _resnet(version: int, counts: tuple[int, ...]) -> SlimDesign:
    name = f"resnet_v{version}_{3 * sum(counts) + 2}"
    landmark = f"block3/unit_{counts[2]}/bottleneck_v{version}"
    body = partial(resnet.resnet_v1 if version == 1 else resnet.resnet_v2, counts)
    # The published weights of version 2 were trained with Inception's preprocessing.
    preprocessing, side = (recipes.VGG, 224) if version == 1 else (recipes.INCEPTION, 299)
    return SlimDesign(name, name, landmark, body, "logits", 1e-5, preprocessing, side)


def _vgg(counts: tuple[int, ...]) -> SlimDesign:
    name, landmark = f"vgg_{sum(counts) + 3}", f"conv5/conv5_{counts[-1]}"
    body = partial(classic.vgg, counts)
    return SlimDesign(name, name, landmark, body, "fc8", None, recipes.VGG, classic.vgg_side)


def _small(
    body: Callable[[Scope], list[nn.Module]],
    scope: str,
    head: str,
    preprocessing: SlimPreprocessing,
) -> SlimDesign:
    """Their inner scopes, such as conv1 and fc3, are too common to be landmarks."""
    side = classic.twice_pooled_side
    return SlimDesign(
        body.__name__, scope, None, body, head, None, preprocessing, side, head_is_conv=False
    )


_RESNET_UNITS = ((3, 8, 36, 3), (3, 4, 23, 3), (3, 4, 6, 3))

DESIGNS = {
    design.name: design
    for design in (
        _googles(inception.inception_v1, "InceptionV1", "Mixed_4f", "Conv2d_0c_1x1", 224),
        _googles(inception.inception_v2, "InceptionV2", "Mixed_4e", "Conv2d_1c_1x1", 224),
        _googles(inception.inception_v4, "InceptionV4", "Mixed_6h", "Logits", 299),
        _googles(inception.inception_v3, "InceptionV3", "Mixed_7c", "Conv2d_1c_1x1", 299),
        _googles(inception.inception_resnet_v2, "InceptionResnetV2", "Block8", "Logits", 299),
        _googles(
            mobilenet.mobilenet_v1, "MobilenetV1", "Conv2d_13_pointwise", "Conv2d_1c_1x1", 224
        ),
        _googles(mobilenet.mobilenet_v2, "MobilenetV2", "expanded_conv_16", "Conv2d_1c_1x1", 224),
        *(_resnet(version, counts) for version in (1, 2) for counts in _RESNET_UNITS),
        _vgg((2, 2, 4, 4, 4)),
        _vgg((2, 2, 3, 3, 3)),
        _small(classic.cifarnet, "CifarNet", "logits", recipes.CIFARNET),
        _small(classic.lenet, "LeNet", "fc4", recipes.LENET),
    )
}
