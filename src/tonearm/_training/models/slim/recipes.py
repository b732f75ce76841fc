"""Slim's preprocessing, for any size and for images of any type."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tonearm import ops
from tonearm._recipes import presets
from tonearm._recipes.op import Op
from tonearm._training.models.preprocessing import stored_range
from tonearm._training.models.source import Images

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

    def recipes_for(self, images: Images, side: int) -> tuple[list[Op], list[Op]]:
        """The training and eval recipes for data of which `images` are a sample."""
        before: list[Op] = [replace(op, high=255) for op in _value_ranges(images)]
        if not self.resizes and any(image.shape[:2] != (side, side) for image in images):
            before.append(ops.Resize(side))

        def adapted(recipe: list[Op]) -> list[Op]:
            start = 1 if isinstance(recipe[0], ops.Decode) else 0
            return _for_channels([*recipe[:start], *before, *recipe[start:]], images[0].shape[2])

        return adapted(self.training(side)), adapted(self.evaluation(side))


def _value_ranges(images: Images) -> list[ops.ValueRange]:
    return [op for op in stored_range(images) if isinstance(op, ops.ValueRange)]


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
