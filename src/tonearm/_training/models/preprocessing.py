"""The usual recipes for a model and its data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import ops
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, Size

_SMALL_SIDE = 64
_SIDE_FOR_PHOTOS = {"softmax": 32, "convnet": 64}
# ImageNet's 0.08 suits long runs on a million photos. Short runs learn faster from milder crops.
_CROP_SCALE = (0.35, 1.0)


def training_recipe(
    model: str,
    config: Mapping[str, Any] | None,
    pictures: Sequence[npt.NDArray[Any]],
    size: int | None,
) -> list[Op]:
    """`config` is a timm model's, and `pictures` are a sample of the data."""
    shapes = {picture.shape[:2] for picture in pictures}
    is_small = len(shapes) == 1 and max(pictures[0].shape[:2]) <= _SMALL_SIDE
    # Gray pictures are mostly digits, letters and scans, which a mirror would falsify.
    flip = [ops.Flip()] if any((p != p[:, :, :1]).any() for p in pictures) else []
    tone = [*_stored_range(pictures), _normalize(config, pictures[0].shape[2])]
    if config:
        target = size or _as_size(*config["input_size"][1:])
        return [ops.RandomResizedCrop(target, _CROP_SCALE, method=_method(config)), *flip, *tone]

    target = size or (_as_size(*shapes.pop()) if is_small else _SIDE_FOR_PHOTOS[model])
    if model == "softmax":
        return [ops.Resize(target), *tone]
    if is_small:
        return [ops.Resize(target), ops.PadCrop(padding=2), *flip, *tone]
    return [ops.RandomResizedCrop(target, _CROP_SCALE), *flip, *tone]


def timm_recipe(config: Mapping[str, Any]) -> list[Op]:
    """What timm's own evaluation transform does."""
    channels, height, width = config["input_size"]
    scaled = tuple(math.floor(side / config["crop_pct"]) for side in (height, width))
    mode, method = config.get("crop_mode") or "center", _method(config)
    if mode == "squash":
        resize: Op = ops.Resize((scaled[0], scaled[1]), method)
    elif mode == "center" and height == width:
        resize = ops.ResizeShorter(scaled[0], method)
    else:
        raise UsageError("This model's preprocessing has no native equal. Give one with --recipe.")
    return [
        resize,
        ops.CenterCrop(_as_size(*config["input_size"][1:])),
        _normalize(config, channels),
    ]


def _as_size(height: int, width: int) -> Size:
    return height if height == width else (height, width)


def _method(config: Mapping[str, Any]) -> Any:
    return "bilinear" if config["interpolation"] == "bilinear" else "bicubic"


def _normalize(config: Mapping[str, Any] | None, channels: int) -> Op:
    usual = ops.Normalize(config["mean"], config["std"]) if config else ops.Normalize()
    if channels == 3:
        return usual
    return ops.Normalize(round(float(np.mean(usual.mean)), 3), round(float(np.mean(usual.std)), 3))


def _stored_range(pictures: Sequence[npt.NDArray[Any]]) -> list[Op]:
    """Floats have no agreed scale, so the sample's own range stands for black and white."""
    if pictures[0].dtype == np.uint8:
        return []
    values = np.concatenate([picture[np.isfinite(picture)] for picture in pictures])
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if low >= 0 and 1 < high <= 255:
        return []
    return [ops.ValueRange(0, 1, source=(0, 1) if low >= 0 and high <= 1 else (low, high))]
