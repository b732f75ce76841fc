"""Test-time augmentation: the mirrored and turned copies of a batch that are averaged."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm._errors import UsageError, option

Augmentation: TypeAlias = Literal["flip", "flips", "dihedral"]

# The axes of N×H×W×C that each copy reverses.
_FLIPS: dict[str, list[tuple[int, ...]]] = {
    "flip": [(), (2,)],
    "flips": [(), (2,), (1,), (1, 2)],
    "dihedral": [(), (2,), (1,), (1, 2)],
}
AUGMENTATIONS = tuple(_FLIPS)


def copies_of(images: npt.NDArray[Any], kind: str | None) -> Iterator[npt.NDArray[Any]]:
    """The batch itself comes first."""
    if kind is None:
        yield images
        return
    if images.ndim != 4:
        raise UsageError(f"{option('tta')} mirrors images, and this recipe flattens them.")
    if kind == "dihedral" and images.shape[1] != images.shape[2]:
        raise UsageError(
            f"{option('tta', kind)} turns images, so they must be square, and these are "
            f"{images.shape[1]}x{images.shape[2]}. Use {option('tta', 'flips')}."
        )
    for base in [images, images.swapaxes(1, 2)] if kind == "dihedral" else [images]:
        for axes in _FLIPS[kind]:
            yield np.ascontiguousarray(np.flip(base, axes))
