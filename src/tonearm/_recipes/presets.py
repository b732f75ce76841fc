"""Named recipes that reproduce well-known pipelines."""

from collections.abc import Callable

from tonearm import ops
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, Size, pair

_VGG_MEAN = (123.68, 116.78, 103.94)
_VGG_SIDES = (256, 512)
_CIFAR_JITTER = (ops.Flip(), ops.Brightness(63), ops.Contrast(0.2, 1.8), ops.Standardize())
_TENSORFLOW_PIXELS = ops.Decode(dct="fast")


def scene(size: Size = 120) -> list[Op]:
    """Standardise at full size, then resize as TensorFlow 1 did."""
    return [ops.Standardize(), ops.Resize(size, "tf1")]


def cifar_raw() -> list[Op]:
    """Values from -0.5 to 0.5."""
    return [ops.ValueRange(-0.5, 0.5)]


def cifar_raw_train() -> list[Op]:
    """cifar_raw with the distortions of TensorFlow's CIFAR-10 tutorial."""
    return [*cifar_raw(), *_CIFAR_JITTER]


def cifar_eval(size: Size = 32) -> list[Op]:
    """TF-Slim's cifarnet preprocessing for evaluation."""
    return [ops.CropOrPad(size), ops.Standardize()]


def cifar_train(size: Size = 32) -> list[Op]:
    """TF-Slim's cifarnet preprocessing for training."""
    return [ops.PadCrop(size), *_CIFAR_JITTER]


def inception_eval(size: Size = 299) -> list[Op]:
    """TF-Slim's Inception preprocessing for evaluation."""
    return [_TENSORFLOW_PIXELS, ops.CentralCrop(), ops.Resize(size, "tf1"), ops.ValueRange(-1, 1)]


def inception_train(size: Size = 299) -> list[Op]:
    """TF-Slim's Inception preprocessing for training, in its default fast mode."""
    return [
        _TENSORFLOW_PIXELS,
        ops.DistortedBox(),
        ops.Resize(size, "tf1"),
        ops.Flip(),
        ops.Brightness(32),
        ops.Saturation(0.5, 1.5),
        ops.Clip(),
        ops.ValueRange(-1, 1),
    ]


def vgg_eval(size: Size = 224, side: int = 256) -> list[Op]:
    """TF-Slim's VGG preprocessing for evaluation."""
    crop = ops.CropOrPad(size)
    resize = _covering(crop.size, ops.ResizeShorter(side, "tf1"))
    return [_TENSORFLOW_PIXELS, resize, crop, ops.Normalize(_VGG_MEAN, 1, white=255)]


def vgg_train(size: Size = 224) -> list[Op]:
    """TF-Slim's VGG preprocessing for training."""
    crop = ops.RandomCrop(size)
    resize = _covering(crop.size, ops.ResizeShorter(_VGG_SIDES, "tf1"))
    return [_TENSORFLOW_PIXELS, resize, crop, ops.Flip(), ops.Normalize(_VGG_MEAN, 1, white=255)]


def imagenet_eval(size: Size = 224, side: int = 256) -> list[Op]:
    """torchvision's Resize, CenterCrop and Normalize."""
    crop = ops.CenterCrop(size)
    return [_covering(crop.size, ops.ResizeShorter(side)), crop, ops.Normalize()]


def imagenet_train(size: Size = 224) -> list[Op]:
    """torchvision's RandomResizedCrop, RandomHorizontalFlip and Normalize."""
    return [ops.RandomResizedCrop(size), ops.Flip(), ops.Normalize()]


def unit() -> list[Op]:
    """Values from 0 to 1."""
    return [ops.ValueRange(0, 1)]


def _covering(size: Size, resize: ops.ResizeShorter) -> Op:
    side = min(pair(resize.side))
    if max(pair(size)) > side:
        raise UsageError(
            f"A crop of {size} does not fit in an image whose shorter side is resized to {side}. "
            "Give a smaller size, or a larger side to an evaluation preset or to resize_shorter."
        )
    return resize


PRESETS: dict[str, Callable[..., list[Op]]] = {
    preset.__name__: preset
    for preset in (
        imagenet_train,
        imagenet_eval,
        inception_train,
        inception_eval,
        vgg_train,
        vgg_eval,
        cifar_train,
        cifar_eval,
        cifar_raw_train,
        cifar_raw,
        scene,
        unit,
    )
}
