"""Named recipes that reproduce well-known pipelines."""

from collections.abc import Callable

from tonearm._errors import UsageError
from tonearm._recipes.augment import ColorJitter, HsvJitter
from tonearm._recipes.colour import (
    Brightness,
    Clip,
    Contrast,
    Normalize,
    Saturation,
    Standardize,
    ValueRange,
)
from tonearm._recipes.detection import (
    CopyPaste,
    IouCrop,
    Letterbox,
    Mosaic,
    PadTo,
    ScaleJitter,
    ZoomOut,
)
from tonearm._recipes.geometry import (
    CenterCrop,
    CentralCrop,
    CropOrPad,
    DistortedBox,
    Flip,
    PadCrop,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    ResizeShorter,
)
from tonearm._recipes.op import Op, Size, pair
from tonearm._recipes.special import Decode, Mixup

_VGG_MEAN = (123.68, 116.78, 103.94)
# ImageNet's.
_MEAN_GRAY = 114
_VGG_SIDES = (256, 512)
_CIFAR_JITTER = (Flip(), Brightness(63), Contrast(0.2, 1.8), Standardize())
_TENSORFLOW_PIXELS = Decode(dct="fast")


def scene(size: Size = 120) -> list[Op]:
    """Per-image standardisation at full size, then TensorFlow 1's resize.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [Standardize(), Resize(size, "tf1")]


def cifar_raw() -> list[Op]:
    """A rescaling to values from -0.5 to 0.5."""
    return [ValueRange(-0.5, 0.5)]


def cifar_raw_train() -> list[Op]:
    """cifar_raw, then the distortions of TensorFlow's CIFAR-10 tutorial."""
    return [*cifar_raw(), *_CIFAR_JITTER]


def cifar_eval(size: Size = 32) -> list[Op]:
    """TF-Slim's cifarnet preprocessing for evaluation.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [CropOrPad(size), Standardize()]


def cifar_train(size: Size = 32) -> list[Op]:
    """TF-Slim's cifarnet preprocessing for training.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [PadCrop(size), *_CIFAR_JITTER]


def inception_eval(size: Size = 299) -> list[Op]:
    """TF-Slim's Inception preprocessing for evaluation.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [_TENSORFLOW_PIXELS, CentralCrop(), Resize(size, "tf1"), ValueRange(-1, 1)]


def inception_train(size: Size = 299) -> list[Op]:
    """TF-Slim's Inception preprocessing for training, in its default fast mode.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [
        _TENSORFLOW_PIXELS,
        DistortedBox(),
        Resize(size, "tf1"),
        Flip(),
        Brightness(32),
        Saturation(0.5, 1.5),
        Clip(),
        ValueRange(-1, 1),
    ]


def vgg_eval(size: Size = 224, side: int = 256) -> list[Op]:
    """TF-Slim's VGG preprocessing for evaluation.

    Args:
        size: The output size, as one side of a square or as (height, width).
        side: The length that the shorter side is resized to before the crop.
    """
    crop = CropOrPad(size)
    resize = _covering(crop.size, ResizeShorter(side, "tf1"))
    return [_TENSORFLOW_PIXELS, resize, crop, Normalize(_VGG_MEAN, 1, white=255)]


def vgg_train(size: Size = 224) -> list[Op]:
    """TF-Slim's VGG preprocessing for training.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    crop = RandomCrop(size)
    resize = _covering(crop.size, ResizeShorter(_VGG_SIDES, "tf1"))
    return [_TENSORFLOW_PIXELS, resize, crop, Flip(), Normalize(_VGG_MEAN, 1, white=255)]


def imagenet_eval(size: Size = 224, side: int = 256) -> list[Op]:
    """torchvision's Resize, CenterCrop and Normalize.

    Args:
        size: The output size, as one side of a square or as (height, width).
        side: The length that the shorter side is resized to before the crop.
    """
    crop = CenterCrop(size)
    return [_covering(crop.size, ResizeShorter(side)), crop, Normalize()]


def imagenet_train(size: Size = 224) -> list[Op]:
    """torchvision's RandomResizedCrop, RandomHorizontalFlip and Normalize.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [RandomResizedCrop(size), Flip(), Normalize()]


def detection_train(side: int | tuple[int, int] = 800, max_side: int = 1333) -> list[Op]:
    """Faster R-CNN's flip and resize, with values from 0 to 1. Sizes vary, so pass `pad=`.

    Args:
        side: The length of the shorter side, or a range (low, high) to sample it from.
        max_side: An upper limit on the longer side.
    """
    return [Flip(), ResizeShorter(side, max_side=max_side), *unit()]


def detection_eval(side: int = 800, max_side: int = 1333) -> list[Op]:
    """Faster R-CNN's resize, with values from 0 to 1. Sizes vary, so pass `pad=`.

    Args:
        side: The length of the shorter side.
        max_side: An upper limit on the longer side.
    """
    return [ResizeShorter(side, max_side=max_side), *unit()]


def ssd_train(size: Size = 300) -> list[Op]:
    """SSD's colour jitter, zoom out, IoU crop and flip, with values from 0 to 1.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    jitter = ColorJitter(0.125, 0.5, 0.5, 0.05, p=0.5)
    return [jitter, ZoomOut(fill=_MEAN_GRAY), IouCrop(), Flip(), *ssd_eval(size)]


def ssd_eval(size: Size = 300) -> list[Op]:
    """A resize that ignores the aspect ratio, with values from 0 to 1.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [Resize(size), *unit()]


def yolo_train(
    size: Size = 640, *, mosaic: float = 1, copy_paste: float = 0, mixup: float = 0
) -> list[Op]:
    """Ultralytics' default augmentation: a mosaic, HSV jitter and a flip, as uint8.

    Args:
        size: The output size, as one side of a square or as (height, width).
        mosaic: The probability of a mosaic. With 0, as for the last epochs, each image is scaled
            and shifted alone.
        copy_paste: The probability of `copy_paste`.
        mixup: The probability of `mixup`.
    """
    chance = int(mosaic) if isinstance(mosaic, bool) else mosaic
    recipe: list[Op] = [Mosaic(size, min_visible=0.1, min_size=2, p=chance)]
    recipe += [CopyPaste(copy_paste)] if copy_paste != 0 else []
    recipe += [Mixup(p=mixup)] if mixup != 0 else []
    return [*recipe, HsvJitter(), Flip()]


def yolo_eval(size: Size = 640) -> list[Op]:
    """Ultralytics' letterbox, as uint8.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [Letterbox(size, fill=_MEAN_GRAY)]


def segmentation_train(size: Size = 512) -> list[Op]:
    """A random scale from 0.5 to 2, padding, a random crop, a flip and normalisation.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [ScaleJitter(size, (0.5, 2)), PadTo(size), RandomCrop(size), Flip(), Normalize()]


def segmentation_eval(size: Size = 512) -> list[Op]:
    """A resize that fits the whole image, padding at the bottom and right, and normalisation.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """
    return [ScaleJitter(size, (1, 1)), PadTo(size), Normalize()]


def unit() -> list[Op]:
    """A rescaling to values from 0 to 1."""
    return [ValueRange(0, 1)]


def _covering(size: Size, resize: ResizeShorter) -> Op:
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
        detection_train,
        detection_eval,
        ssd_train,
        ssd_eval,
        yolo_train,
        yolo_eval,
        segmentation_train,
        segmentation_eval,
        scene,
        unit,
    )
}
