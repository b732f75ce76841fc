"""The native instructions for each op that does not depend on the range of the values."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from tonearm import ops
from tonearm._errors import UsageError
from tonearm._recipes.augment import bounds
from tonearm._recipes.op import METHODS, Op, pair

# A name in native/recipes/draw.cpp or augment.cpp, and its arguments.
Instruction: TypeAlias = tuple[str, Sequence[float]]

# ImageNet's mean colour.
_TIMM_FILL = (124, 116, 104)


def geometry_instructions(op: Op) -> Iterator[Instruction]:
    match op:
        case ops.Crop(size, top=top, left=left):
            yield "crop", (top, left, *pair(size))
        case ops.RandomCrop(size):
            yield "pad_crop", (*pair(size), 0)
        case ops.PadCrop(size, padding):
            yield "pad_crop", (*pair(size or 0), padding)
        case ops.CenterCrop(size):
            yield "center_crop", pair(size)
        case ops.CropOrPad(size):
            yield "crop_or_pad", pair(size)
        case ops.CentralCrop(fraction):
            yield "central_crop", (fraction,)
        case ops.DistortedBox(scale, ratio, min_covered):
            yield "distorted_crop", (*scale, *ratio, min_covered)
        case ops.RandomResizedCrop(size, scale, ratio, method):
            yield "random_area_crop", (*scale, *ratio)
            yield "resize", (*pair(size), METHODS.index(method))
        case ops.Resize(size, method):
            yield "resize", (*pair(size), METHODS.index(method))
        case ops.ResizeShorter(side, method):
            yield "resize_shorter", (*pair(side), METHODS.index(method))
        case ops.Flip():
            yield "flip", ()
        case _:
            raise UsageError(f"{type(op).__name__} is not one of tonearm's ops. Use ops.Apply.")


def augmentation_instruction(op: Op) -> Instruction:
    match op:
        case ops.VerticalFlip():
            return "vertical_flip", ()
        case ops.QuarterTurns(turns):
            return "quarter_turns", (0, 3) if turns is None else (turns, turns)
        case ops.Rotate(degrees):
            low, high = bounds(degrees)
            return "warp", (-high, -low, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, *_warping(op))
        case ops.Affine(degrees, translate, scale, shear):
            across, down = map(bounds, pair(translate))
            shears = (*bounds(shear), *bounds(op.shear_y))
            return "warp", (*bounds(degrees), *across, *down, *scale, *shears, *_warping(op))
        case ops.GaussianBlur(kernel_size, sigma):
            return "gaussian_blur", (kernel_size, *pair(sigma))
        case ops.RandomErasing(_, scale, ratio, value):
            return "random_erasing", (
                *scale,
                *ratio,
                *((1, 0) if value == "random" else (0, value)),
            )
        case ops.ColorJitter(brightness, contrast, saturation, hue):
            factors = (end for f in (brightness, contrast, saturation) for end in bounds(f, 1))
            return "color_jitter", (*factors, *bounds(hue))
        case ops.Grayscale():
            return "grayscale", ()
        case ops.Solarize(threshold):
            return "solarize", (threshold,)
        case ops.RandAugment(num_ops, magnitude):
            deviation = 0.5 if op.magnitude_std is None else op.magnitude_std
            return f"{op.policy}_rand_augment", (num_ops, magnitude, deviation, *_warping(op))
        case ops.TrivialAugment():
            return "trivial_augment", _warping(op)
    raise UsageError(f"{type(op).__name__} is not one of tonearm's ops. Use ops.Apply.")


def _warping(op: Any) -> tuple[float, ...]:
    fill = (_TIMM_FILL if op.policy == "timm" else 0) if op.fill is None else op.fill
    fills = fill if isinstance(fill, tuple) else (fill,)
    return op.method == "bilinear", *(*fills, *[fills[-1]] * 3)[:4]
