"""The layers of each of Slim's networks, up to its head."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from torch import Tensor, nn

from tonearm._training.models.slim.layers import (
    Branches,
    GlobalMean,
    MisshapenVariable,
    Padding,
    Residual,
    SameMaxPool,
    Scope,
)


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


def _conv(scope: Scope, name: str, stride: int = 1) -> nn.Module:
    return scope.conv(name, stride, activation=nn.ReLU6)


def _depthwise(scope: Scope, name: str, stride: int) -> nn.Module:
    return scope.conv(name, stride, activation=nn.ReLU6, kernel="depthwise_weights")


def mobilenet_v1(scope: Scope) -> list[nn.Module]:
    layers = [_conv(scope, "Conv2d_0", 2)]
    for number in range(1, 14):
        stride = 2 if number in (2, 4, 6, 12) else 1
        layers.append(_depthwise(scope, f"Conv2d_{number}_depthwise", stride))
        layers.append(_conv(scope, f"Conv2d_{number}_pointwise"))
    return [*layers, GlobalMean(), nn.Dropout(0.001)]


def mobilenet_v2(scope: Scope) -> list[nn.Module]:
    layers = [_conv(scope, "Conv", 2)]
    inputs = scope.shape("Conv/weights")[-1]
    for number in range(17):
        inner = scope / (f"expanded_conv_{number}" if number else "expanded_conv")
        stride = 2 if number in (1, 3, 6, 13) else 1
        block = nn.Sequential(
            *([_conv(inner, "expand")] if number else []),
            _depthwise(inner, "depthwise", stride),
            inner.conv("project", activation=None),
        )
        outputs = inner.shape("project/weights")[-1]
        # Slim adds the input wherever it fits, so a narrow network has more shortcuts.
        layers.append(Residual(block) if stride == 1 and inputs == outputs else block)
        inputs = outputs
    return [*layers, _conv(scope, "Conv_1"), GlobalMean(), nn.Dropout(0.2)]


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


# A chain of convolutions, or a function from the branch's scope to its layers.
Branch: TypeAlias = str | Callable[[Scope], nn.Module]

_ONE = "0a_1x1"
_THREE = "0a_1x1 0b_3x3"
_TWO_THREES = "0a_1x1 0b_3x3 0c_3x3"
_FIVE = "0a_1x1 0b_5x5"
_SEVEN = "0a_1x1 0b_1x7 0c_7x1"
_TWO_SEVENS = "0a_1x1 0b_7x1 0c_1x7 0d_7x1 0e_1x7"
_DROPOUT = 0.2


def _chain(scope: Scope, names: str, stride: int = 1, padding: Padding = "same") -> nn.Sequential:
    """`stride` and `padding` are those of the last convolution."""
    *first, last = (name if name.startswith("Conv") else f"Conv2d_{name}" for name in names.split())
    return nn.Sequential(*map(scope.conv, first), scope.conv(last, stride, padding))


def _mixed(scope: Scope, *branches: Branch) -> Branches:
    layers = []
    for number, branch in enumerate(branches):
        inner = scope / f"Branch_{number}"
        layers.append(_chain(inner, branch) if isinstance(branch, str) else branch(inner))
    return Branches(*layers)


def _ending(names: str, stride: int, padding: Padding = "valid") -> Branch:
    return lambda scope: _chain(scope, names, stride, padding)


def _forked(names: str, left: str, right: str) -> Branch:
    return lambda scope: nn.Sequential(
        _chain(scope, names), Branches(_chain(scope, left), _chain(scope, right))
    )


def _averaged(scope: Scope) -> nn.Module:
    # TensorFlow's mean leaves the padding out.
    return nn.Sequential(nn.AvgPool2d(3, 1, 1, count_include_pad=False), _chain(scope, "0b_1x1"))


def _maximised(scope: Scope) -> nn.Module:
    return nn.Sequential(nn.MaxPool2d(3, 1, 1), _chain(scope, "0b_1x1"))


def _valid_pool(scope: Scope) -> nn.Module:
    return nn.MaxPool2d(3, 2)


def _same_pool(scope: Scope) -> nn.Module:
    return SameMaxPool()


def _reduction(scope: Scope, *chains: str) -> Branches:
    """Halves the height and the width."""
    return _mixed(scope, *(_ending(names, 2) for names in chains), _valid_pool)


def _early_stem(scope: Scope, first: nn.Module) -> list[nn.Module]:
    return [first, SameMaxPool(), _chain(scope, "2b_1x1 2c_3x3"), SameMaxPool()]


def _three_convs(scope: Scope) -> list[nn.Module]:
    return [
        _chain(scope, "1a_3x3", 2, "valid"),
        _chain(scope, "2a_3x3", 1, "valid"),
        _chain(scope, "2b_3x3"),
    ]


def _later_stem(scope: Scope) -> list[nn.Module]:
    middle = _chain(scope, "3b_1x1 4a_3x3", 1, "valid")
    return [*_three_convs(scope), nn.MaxPool2d(3, 2), middle, nn.MaxPool2d(3, 2)]


def _pooled() -> list[nn.Module]:
    return [GlobalMean(), nn.Dropout(_DROPOUT)]


def inception_v1(scope: Scope) -> list[nn.Module]:
    def block(name: str, third: str = _THREE) -> Branches:
        return _mixed(scope / f"Mixed_{name}", _ONE, _THREE, third, _maximised)

    return [
        *_early_stem(scope, _chain(scope, "1a_7x7", 2)),
        *map(block, ("3b", "3c")),
        SameMaxPool(),
        *map(block, ("4b", "4c", "4d", "4e", "4f")),
        # With a window of 2, this is "SAME" padding.
        nn.MaxPool2d(2, ceil_mode=True),
        block("5b", "0a_1x1 0a_3x3"),
        block("5c"),
        *_pooled(),
    ]


def inception_v2(scope: Scope) -> list[nn.Module]:
    def block(name: str, pool: Branch = _averaged) -> Branches:
        return _mixed(scope / f"Mixed_{name}", _ONE, _THREE, _TWO_THREES, pool)

    def reduction(name: str) -> Branches:
        chains = (_ending(f"{names} 1a_3x3", 2, "same") for names in (_ONE, _THREE))
        return _mixed(scope / f"Mixed_{name}", *chains, _same_pool)

    # This is what Slim builds with use_separable_conv=False.
    if scope.has("Conv2d_1a_7x7/weights"):
        first = _chain(scope, "1a_7x7", 2)
    else:
        first = nn.Sequential(
            scope.bare_conv("Conv2d_1a_7x7", 2, bias=False, kernel="depthwise_weights"),
            scope.bare_conv("Conv2d_1a_7x7", kernel="pointwise_weights"),
            nn.ReLU(inplace=True),
        )
    return [
        *_early_stem(scope, first),
        *map(block, ("3b", "3c")),
        reduction("4a"),
        *map(block, ("4b", "4c", "4d", "4e")),
        reduction("5a"),
        block("5b"),
        block("5c", _maximised),
        *_pooled(),
    ]


def inception_v3(scope: Scope) -> list[nn.Module]:
    def block(name: str, second: Branch, third: Branch) -> Branches:
        return _mixed(scope / f"Mixed_{name}", _ONE, second, third, _averaged)

    return [
        *_later_stem(scope),
        block("5b", _FIVE, _TWO_THREES),
        block("5c", "0b_1x1 Conv_1_0c_5x5", _TWO_THREES),
        block("5d", _FIVE, _TWO_THREES),
        _reduction(scope / "Mixed_6a", "1a_1x1", f"{_THREE} 1a_1x1"),
        *(block(f"6{letter}", _SEVEN, _TWO_SEVENS) for letter in "bcde"),
        _reduction(scope / "Mixed_7a", f"{_ONE} 1a_3x3", f"{_SEVEN} 1a_3x3"),
        block("7b", _forked(_ONE, "0b_1x3", "0b_3x1"), _forked(_THREE, "0c_1x3", "0d_3x1")),
        block("7c", _forked(_ONE, "0b_1x3", "0c_3x1"), _forked(_THREE, "0c_1x3", "0d_3x1")),
        *_pooled(),
    ]


def inception_v4(scope: Scope) -> list[nn.Module]:
    def block(name: str, second: Branch, third: Branch) -> Branches:
        return _mixed(scope / f"Mixed_{name}", _ONE, second, third, _averaged)

    forks = (_forked(_ONE, "0b_1x3", "0c_3x1"), _forked("0a_1x1 0b_3x1 0c_1x3", "0d_1x3", "0e_3x1"))
    return [
        *_three_convs(scope),
        _mixed(scope / "Mixed_3a", _valid_pool, _ending("0a_3x3", 2)),
        _mixed(scope / "Mixed_4a", _ending(f"{_ONE} 1a_3x3", 1), _ending(f"{_SEVEN} 1a_3x3", 1)),
        _reduction(scope / "Mixed_5a", "1a_3x3"),
        *(block(f"5{letter}", _THREE, _TWO_THREES) for letter in "bcde"),
        _reduction(scope / "Mixed_6a", "1a_3x3", f"{_THREE} 1a_3x3"),
        *(block(f"6{letter}", _SEVEN, _TWO_SEVENS) for letter in "bcdefgh"),
        _reduction(scope / "Mixed_7a", f"{_ONE} 1a_3x3", f"{_SEVEN} 1a_3x3"),
        *(block(f"7{letter}", *forks) for letter in "bcd"),
        *_pooled(),
    ]


def inception_resnet_v2(scope: Scope) -> list[nn.Module]:
    def block(name: str, scale: float, *chains: str) -> Residual:
        inner = scope / name
        branch = nn.Sequential(_mixed(inner, "1x1", *chains), inner.bare_conv("Conv2d_1x1"))
        return Residual(branch, scale=scale)

    def repeated(name: str, count: int, scale: float, *chains: str) -> nn.Sequential:
        blocks = (block(f"{name}_{number}", scale, *chains) for number in range(1, count + 1))
        return nn.Sequential(*(nn.Sequential(each, nn.ReLU(inplace=True)) for each in blocks))

    split_three = "0a_1x1 0b_1x3 0c_3x1"
    return [
        *_later_stem(scope),
        _mixed(scope / "Mixed_5b", "1x1", _FIVE, _TWO_THREES, _averaged),
        repeated("Repeat/block35", 10, 0.17, _THREE, _TWO_THREES),
        _reduction(scope / "Mixed_6a", "1a_3x3", f"{_THREE} 1a_3x3"),
        repeated("Repeat_1/block17", 20, 0.1, _SEVEN),
        _reduction(scope / "Mixed_7a", f"{_ONE} 1a_3x3", f"{_ONE} 1a_3x3", f"{_THREE} 1a_3x3"),
        repeated("Repeat_2/block8", 9, 0.2, split_three),
        block("Block8", 1, split_three),
        _chain(scope, "7b_1x1"),
        *_pooled(),
    ]
