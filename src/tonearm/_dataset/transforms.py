"""A Dataset's `transform` and `target_transform`, which follow torchvision's convention."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm._errors import UsageError

Transform: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class TransformsByPart:
    """For concatenated datasets, each of which keeps the transform that it had."""

    transforms: tuple[Any, ...]
    # The number of each part's first record.
    starts: tuple[int, ...]


def joined_transform(transforms: Sequence[Any], starts: Sequence[int]) -> Any:
    if all(one is transforms[0] and not isinstance(one, TransformsByPart) for one in transforms):
        return transforms[0]
    return TransformsByPart(tuple(transforms), tuple(starts))


def checked_transform(name: str, transform: Any) -> Any:
    if callable(transform) or isinstance(transform, TransformsByPart):
        return transform
    advice = ""
    if isinstance(transform, str):
        advice = " A recipe goes to the Loader, or through tonearm.transform(recipe)."
    elif isinstance(transform, list | tuple):
        advice = " Join several with your library's Compose."
    raise UsageError(f"{name} must be callable, not {type(transform).__name__}.{advice}")


def transformed_image(transform: Any, image: npt.NDArray[Any], record: int) -> Any:
    transform = _transform_of(record, transform)
    if transform is None:
        return image
    if _is_from_albumentations(transform):
        return transform(image=image)["image"]
    return transform(_as_pillow_if_possible(image))


def transformed_label(transform: Any, label: int, record: int) -> Any:
    transform = _transform_of(record, transform)
    return label if transform is None else transform(label)


def _transform_of(record: int, transform: Any) -> Any:
    while isinstance(transform, TransformsByPart):
        part = bisect.bisect_right(transform.starts, record) - 1
        record, transform = record - transform.starts[part], transform.transforms[part]
    return transform


def _is_from_albumentations(transform: Any) -> bool:
    """Its transforms take an array by keyword and give a dict, and refuse any other call."""
    return any(kind.__module__.startswith("albumentations.") for kind in type(transform).__mro__)


def _as_pillow_if_possible(image: npt.NDArray[Any]) -> Any:
    """Pillow has no mode for floats in colour, and would take a fourth band for alpha."""
    from PIL import Image

    if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
        return image
    return Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)
