"""Layers that compute what Slim's do, and that know their variables' names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from tonearm._checkpoints.tensors import Shape

# "centred" is Slim's conv2d_same. Unlike "same", it does not depend on the image's size.
Padding: TypeAlias = Literal["same", "valid", "centred"]


class MissingVariable(Exception):
    """Its argument is the variable's name, below the network's own scope."""


class MisshapenVariable(Exception):
    """Its arguments are the variable's name, its shape, and what is wrong with that."""


class SlimLayer(nn.Module, ABC):
    @abstractmethod
    def variables(self) -> dict[str, Tensor]:
        """Views of its tensors, with Slim's names and TensorFlow's order of axes."""


def _pad_same(images: Tensor, kernel: tuple[int, ...], stride: int, value: float) -> Tensor:
    """TensorFlow's "SAME", which puts an odd pixel at the bottom or on the right."""
    pads: list[int] = []
    for side, window in zip(images.shape[2:], kernel, strict=True):
        total = max(window - ((int(side) - 1) % stride + 1), 0)
        pads = [total // 2, total - total // 2, *pads]
    return functional.pad(images, pads, value=value)


class SlimConv(nn.Conv2d, SlimLayer):
    def __init__(self, name: str, shape: Shape, stride: int, padding: Padding, bias: bool) -> None:
        height, width, inputs, outputs = shape
        groups = inputs if name.endswith("depthwise_weights") else 1
        is_symmetric = stride == 1 and height % 2 == 1 and width % 2 == 1
        is_centred = padding == "centred" or (padding == "same" and is_symmetric)
        pads = (height // 2, width // 2) if is_centred else 0
        super().__init__(
            inputs, outputs * groups, (height, width), stride, pads, groups=groups, bias=bias
        )
        self.name = name
        self.pads_by_size = padding == "same" and not is_symmetric

    def forward(self, input: Tensor) -> Tensor:
        if self.pads_by_size:
            input = _pad_same(input, self.kernel_size, self.stride[0], 0)
        return super().forward(input)

    def variables(self) -> dict[str, Tensor]:
        if self.name.endswith("depthwise_weights"):
            kernel = self.weight.view(self.in_channels, -1, *self.kernel_size).permute(2, 3, 0, 1)
        else:
            kernel = self.weight.permute(2, 3, 1, 0)
        return _with_bias(self.name, kernel, self.bias)


class SlimDense(nn.Linear, SlimLayer):
    """With `is_conv`, Slim stores it as a 1×1 convolution."""

    def __init__(self, name: str, inputs: int, outputs: int, is_conv: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.name = name
        self.is_conv = is_conv

    def variables(self) -> dict[str, Tensor]:
        kernel = self.weight.T[None, None] if self.is_conv else self.weight.T
        return _with_bias(self.name, kernel, self.bias)


def _with_bias(name: str, kernel: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
    if bias is None:
        return {name: kernel}
    return {name: kernel, f"{name.rpartition('/')[0]}/biases": bias}


class SlimBatchNorm(nn.BatchNorm2d, SlimLayer):
    """It keeps PyTorch's momentum. With Slim's, a short run would hardly change the statistics."""

    def __init__(self, scope: str, channels: int, epsilon: float) -> None:
        super().__init__(channels, epsilon)
        self.scope = scope

    def variables(self) -> dict[str, Tensor]:
        assert self.running_mean is not None
        assert self.running_var is not None
        return {
            f"{self.scope}/gamma": self.weight,
            f"{self.scope}/beta": self.bias,
            f"{self.scope}/moving_mean": self.running_mean,
            f"{self.scope}/moving_variance": self.running_var,
        }


class SameMaxPool(nn.Module):
    """A 3×3 maximum with a stride of 2 and TensorFlow's "SAME" padding."""

    def forward(self, images: Tensor) -> Tensor:
        return functional.max_pool2d(_pad_same(images, (3, 3), 2, -torch.inf), 3, 2)


class GlobalMean(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.mean((2, 3))


class Branches(nn.ModuleList):
    """Each branch is given the same input, and their channels are concatenated."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([branch(images) for branch in self], 1)


class Residual(nn.Module):
    def __init__(
        self, branch: nn.Module, shortcut: nn.Module | None = None, scale: float = 1
    ) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = nn.Identity() if shortcut is None else shortcut
        self.scale = scale

    def forward(self, images: Tensor) -> Tensor:
        return torch.add(self.shortcut(images), self.branch(images), alpha=self.scale)


@dataclass(frozen=True)
class Scope:
    """Makes the layers of one variable scope. `scope / "Mixed_5b"` is a scope inside it."""

    # The shape of each kernel in the whole network.
    kernels: Mapping[str, Shape]
    # Of batch normalisation. With None, convolutions have biases instead.
    epsilon: float | None
    prefix: str = ""

    def __truediv__(self, name: str) -> "Scope":
        return replace(self, prefix=f"{self.prefix}{name}/")

    def has(self, name: str) -> bool:
        return self.prefix + name in self.kernels

    def shape(self, name: str, axes: int = 4) -> Shape:
        if not self.has(name):
            raise MissingVariable(self.prefix + name)
        shape = self.kernels[self.prefix + name]
        if len(shape) != axes or 0 in shape:
            problem = f"it should have {axes} axes, none of them empty"
            raise MisshapenVariable(self.prefix + name, shape, problem)
        return shape

    def conv(
        self,
        name: str,
        stride: int = 1,
        padding: Padding = "same",
        *,
        activation: type[nn.ReLU | nn.ReLU6] | None = nn.ReLU,
        kernel: str = "weights",
    ) -> nn.Sequential:
        """slim.conv2d: a convolution, then batch normalisation or a bias, then an activation."""
        conv = self.bare_conv(name, stride, padding, bias=self.epsilon is None, kernel=kernel)
        layers = nn.Sequential(conv)
        if self.epsilon is not None:
            layers.append(self.batch_norm(f"{name}/BatchNorm", conv.out_channels))
        if activation is not None:
            layers.append(activation(inplace=True))
        return layers

    def bare_conv(
        self,
        name: str,
        stride: int = 1,
        padding: Padding = "same",
        *,
        bias: bool = True,
        kernel: str = "weights",
    ) -> SlimConv:
        name = f"{name}/{kernel}"
        return SlimConv(self.prefix + name, self.shape(name), stride, padding, bias)

    def batch_norm(self, name: str, channels: int) -> SlimBatchNorm:
        assert self.epsilon is not None
        return SlimBatchNorm(self.prefix + name, channels, self.epsilon)

    def dense(self, name: str) -> nn.Sequential:
        name = f"{name}/weights"
        inputs, outputs = self.shape(name, axes=2)
        return nn.Sequential(SlimDense(self.prefix + name, inputs, outputs), nn.ReLU(inplace=True))
