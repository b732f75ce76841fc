"""VGG, LeNet and CifarNet, whose fully connected layers fix the size of their images."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from tonearm._training.models.slim.layers import GlobalMean, MisshapenVariable, Scope


class FlattenChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def vgg(counts: Sequence[int], scope: Scope) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for block, count in enumerate(counts, 1):
        layers += [scope.conv(f"conv{block}/conv{block}_{n}") for n in range(1, count + 1)]
        layers.append(nn.MaxPool2d(2))
    dense = [scope.conv("fc6", padding="valid"), nn.Dropout(), scope.conv("fc7")]
    # For larger images, the mean is what Slim does with global_pool=True.
    return [*layers, *dense, GlobalMean(), nn.Dropout()]


def vgg_side(scope: Scope) -> int:
    return 32 * scope.shape("fc6/weights")[0]


def lenet(scope: Scope) -> list[nn.Module]:
    return [
        scope.conv("conv1"),
        nn.MaxPool2d(2),
        scope.conv("conv2"),
        nn.MaxPool2d(2),
        FlattenChannelsLast(),
        scope.dense("fc3"),
        nn.Dropout(),
    ]


def cifarnet(scope: Scope) -> list[nn.Module]:
    # PyTorch divides alpha by the window's size, so this is Slim's 0.001 / 9.
    normalise = nn.LocalResponseNorm(9, alpha=0.001, beta=0.75)
    return [
        scope.conv("conv1"),
        nn.MaxPool2d(2),
        normalise,
        scope.conv("conv2"),
        normalise,
        nn.MaxPool2d(2),
        FlattenChannelsLast(),
        scope.dense("fc3"),
        nn.Dropout(),
        scope.dense("fc4"),
    ]


def twice_pooled_side(scope: Scope) -> int:
    """The side of the square images for which LeNet or CifarNet was built."""
    channels, dense = scope.shape("conv2/weights")[-1], scope.shape("fc3/weights", axes=2)
    side = math.isqrt(dense[0] // channels)
    if side * side * channels != dense[0]:
        raise MisshapenVariable("fc3/weights", dense, "that fits no square image")
    return 4 * side
