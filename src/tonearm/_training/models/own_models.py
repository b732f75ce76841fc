"""The two small models that need no download."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from torch import Tensor, nn

from tonearm import ops
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, Size
from tonearm._training.models.preprocessing import CROP_SCALE, as_size, flip_for, tone_for
from tonearm._training.models.source import Architecture, Images, NetworkSource

_SMALL_SIDE = 64


class Softmax(nn.Module):
    """One linear layer. The loss is convex, so zeros are as good a start as any."""

    def __init__(self, values: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(values, classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.linear(_as_vectors(images))  # type: ignore[no-any-return]

    def get_classifier(self) -> nn.Module:
        return self.linear


def _as_vectors(images: Tensor) -> Tensor:
    """In H, W, C order, as the `flatten` op has it."""
    return images.permute(0, 2, 3, 1).flatten(1) if images.ndim == 4 else images


class SoftmaxArchitecture(Architecture):
    name = "softmax"

    def build(self, shape: Sequence[int], outputs: int) -> nn.Module:
        return Softmax(math.prod(shape), outputs)

    def features(self, network: Any, images: Tensor) -> Tensor:
        return _as_vectors(images)

    def training_recipe(self, images: Images, size: int | None) -> list[Op]:
        return [ops.Resize(size or _small_size(images) or 32), *tone_for(images)]


class Convnet(nn.Sequential):
    def get_classifier(self) -> nn.Module:
        return self[-1]


class ConvnetArchitecture(Architecture):
    """Five convolutions, narrow where the image is large, so that a CPU can train it."""

    name = "convnet"

    def build(self, shape: Sequence[int], outputs: int) -> nn.Module:
        self.require_images(shape)
        layers: list[nn.Module] = []
        widths, pools = (shape[2], 32, 64, 128, 128, 256), (True, True, False, True, False)
        for (before, after), pool in zip(itertools.pairwise(widths), pools, strict=True):
            layers.append(nn.Conv2d(before, after, 3, padding=1, bias=False))
            if pool:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
            layers += [nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        head = nn.Linear(widths[-1], outputs)
        return Convnet(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)

    def features(self, network: Any, images: Tensor) -> Tensor:
        return network[:-1](images)  # type: ignore[no-any-return]

    def training_recipe(self, images: Images, size: int | None) -> list[Op]:
        if stored := _small_size(images):
            crop = [ops.Resize(size or stored), ops.PadCrop(padding=2)]
        else:
            crop = [ops.RandomResizedCrop(size or _SMALL_SIDE, CROP_SCALE)]
        return [*crop, *flip_for(images), *tone_for(images)]


def _small_size(images: Images) -> Size | None:
    """The images' size, if they all have the same small one."""
    shapes = {image.shape[:2] for image in images}
    is_small = len(shapes) == 1 and max(images[0].shape[:2]) <= _SMALL_SIDE
    return as_size(*shapes.pop()) if is_small else None


OWN_MODELS: dict[str, Architecture] = {
    "softmax": SoftmaxArchitecture(),
    "convnet": ConvnetArchitecture(),
}


class UntrainedSource(NetworkSource):
    has_weights = False

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    def open(self, recipe: list[Op] | None) -> NoReturn:
        self._refuse()

    def to_fine_tune(self, shape: Sequence[int], outputs: int) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise UsageError(
            f"{self.architecture.name} must be trained first. Then give its run's folder as the "
            "model."
        )
