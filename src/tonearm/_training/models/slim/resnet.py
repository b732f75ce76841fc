"""ResNet 1, and ResNet 2 with its pre-activation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import nn

from tonearm._training.models.slim.layers import GlobalMean, Residual, SameMaxPool, Scope


class Bottleneck(NamedTuple):
    scope: Scope
    inputs: int
    outputs: int
    stride: int

    def first_convs(self) -> list[nn.Module]:
        return [self.scope.conv("conv1"), self.scope.conv("conv2", self.stride, "centred")]

    def subsample(self) -> nn.Module:
        return nn.Identity() if self.stride == 1 else nn.MaxPool2d(1, self.stride)


def _bottlenecks(scope: Scope, counts: Sequence[int], version: int) -> Iterator[Bottleneck]:
    inputs = scope.shape("conv1/weights")[-1]
    for block, count in enumerate(counts, 1):
        for unit in range(1, count + 1):
            inner = scope / f"block{block}/unit_{unit}/bottleneck_v{version}"
            outputs = inner.shape("conv3/weights")[-1]
            # Slim strides in a block's last unit, where torchvision does in the next one's first.
            stride = 2 if unit == count and block < len(counts) else 1
            yield Bottleneck(inner, inputs, outputs, stride)
            inputs = outputs


def resnet_v1(counts: Sequence[int], scope: Scope) -> list[nn.Module]:
    layers: list[nn.Module] = [scope.conv("conv1", 2, "centred"), SameMaxPool()]
    for unit in _bottlenecks(scope, counts, 1):
        branch = nn.Sequential(*unit.first_convs(), unit.scope.conv("conv3", activation=None))
        if unit.inputs == unit.outputs:
            shortcut = unit.subsample()
        else:
            shortcut = unit.scope.conv("shortcut", unit.stride, activation=None)
        layers.append(nn.Sequential(Residual(branch, shortcut), nn.ReLU(inplace=True)))
    return [*layers, GlobalMean()]


def resnet_v2(counts: Sequence[int], scope: Scope) -> list[nn.Module]:
    layers: list[nn.Module] = [scope.bare_conv("conv1", 2, "centred"), SameMaxPool()]
    for unit in _bottlenecks(scope, counts, 2):
        preactivation = [unit.scope.batch_norm("preact", unit.inputs), nn.ReLU(inplace=True)]
        convs = [*unit.first_convs(), unit.scope.bare_conv("conv3")]
        if unit.inputs == unit.outputs:
            layers.append(Residual(nn.Sequential(*preactivation, *convs), unit.subsample()))
        else:
            # A shortcut that has weights is given the activated input too.
            shortcut = unit.scope.bare_conv("shortcut", unit.stride)
            layers.append(nn.Sequential(*preactivation, Residual(nn.Sequential(*convs), shortcut)))
    postnorm = scope.batch_norm("postnorm", unit.outputs)
    return [*layers, postnorm, nn.ReLU(inplace=True), GlobalMean()]
