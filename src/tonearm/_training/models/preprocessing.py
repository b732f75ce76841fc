"""Parts of the default recipes, which depend on the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import ops
from tonearm._recipes.op import Op, Size

# ImageNet's 0.08 suits long runs on a million photos. Short runs learn faster from milder crops.
CROP_SCALE = (0.35, 1.0)


def as_size(height: int, width: int) -> Size:
    return height if height == width else (height, width)


def flip_for(images: Sequence[npt.NDArray[Any]]) -> list[Op]:
    """Gray images are mostly digits, letters and scans, which a mirror would falsify."""
    return [ops.Flip()] if any((p != p[:, :, :1]).any() for p in images) else []


def tone_for(images: Sequence[npt.NDArray[Any]], usual: ops.Normalize | None = None) -> list[Op]:
    """From the images' own scale to a model's. `usual` is its normalisation of RGB bytes."""
    normalize = for_channels(usual or ops.Normalize(), images[0].shape[2])
    return [*stored_range(images), normalize]


def for_channels(usual: ops.Normalize, channels: int) -> Op:
    if channels == 3:
        return usual
    return ops.Normalize(round(float(np.mean(usual.mean)), 3), round(float(np.mean(usual.std)), 3))


def stored_range(images: Sequence[npt.NDArray[Any]]) -> list[Op]:
    """Floats have no agreed scale, so the sample's own range stands for black and white."""
    if images[0].dtype == np.uint8:
        return []
    values = np.concatenate([image[np.isfinite(image)] for image in images])
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if low >= 0 and 1 < high <= 255:
        return []
    return [ops.ValueRange(0, 1, source=(0, 1) if low >= 0 and high <= 1 else (low, high))]
