"""The ops that recipes are made of. In text, `RandomCrop(32)` is written `random_crop(32)`."""

from tonearm._recipes.colour import (
    Brightness,
    Clip,
    Contrast,
    Hue,
    Normalize,
    Saturation,
    Standardize,
    ValueRange,
)
from tonearm._recipes.geometry import (
    CenterCrop,
    CentralCrop,
    Crop,
    CropOrPad,
    DistortedBox,
    Flip,
    PadCrop,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    ResizeShorter,
)
from tonearm._recipes.op import Op
from tonearm._recipes.special import Apply, Decode, Flatten

__all__ = [
    "Apply",
    "Brightness",
    "CenterCrop",
    "CentralCrop",
    "Clip",
    "Contrast",
    "Crop",
    "CropOrPad",
    "Decode",
    "DistortedBox",
    "Flatten",
    "Flip",
    "Hue",
    "Normalize",
    "Op",
    "PadCrop",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "ResizeShorter",
    "Saturation",
    "Standardize",
    "ValueRange",
]
