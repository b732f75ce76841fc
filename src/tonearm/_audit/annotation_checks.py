"""What is wrong or odd in targets that a Loader reads without complaint."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm._errors import listing
from tonearm.targets import Keypoints, Mask, Objects, Target, Values

# Writers round their coordinates.
_ROUNDING_PIXELS = 0.5
# As a share of the image's side. The Object Detection API refuses a box beyond this.
_MAX_OVERHANG = 0.1


class Finding(NamedTuple):
    text: str
    # Whether good datasets have it too, so that it is only a warning.
    is_ordinary: bool


def findings(
    name: str, target: Target, value: Any, size: tuple[int, int], num_classes: int | None
) -> Iterator[Finding]:
    """`size` is the image's height and width."""
    sides = np.array(size[::-1])
    match target:
        case Objects():
            yield from _in_boxes(name, value["boxes"], sides)
            for number, points in enumerate(value.get("keypoints", ())):
                labelled = np.where(points[:, 2:] > 0, points[:, :2], 0)
                yield from _in_points(f"object {number} of {name!r}", labelled, sides)
            for number, label in enumerate(value["labels"].tolist() if target.labels else ()):
                owner = f"object {number} of {name!r} has the label"
                yield from _in_class(owner, label, target, num_classes)
        case Mask() if num_classes or target.classes:
            count = num_classes or len(target.classes or ())
            outside = value[((value < 0) | (value >= count)) & (value != target.ignore)]
            for label in np.unique(outside)[:1].tolist():
                yield from _in_class(f"{name!r} holds the id", label, target, num_classes)
        case Keypoints():
            yield from _in_points(repr(name), value, sides)
        case Values():
            for number in np.flatnonzero(~np.isfinite(value))[:1]:
                yield Finding(f"value {number} of {name!r} is {value[number]}", False)


def pairs_out_of_scale(
    name: str, sizes: Mapping[int, tuple[int, ...]]
) -> Iterator[tuple[int, str]]:
    """The records whose pair could not share a batch with most others, each with the reason.

    `sizes` has each record's image's height and width, and then its pair's.
    """
    images, pairs = np.hsplit(np.array(list(sizes.values())), 2)
    usual = np.quantile(pairs / images, 0.5, axis=0, method="lower")
    # Sides are rounded, including those from which the usual scale comes.
    allowed = np.maximum(0.02 * pairs, max(*usual, 1))
    is_odd = (np.abs(pairs - images * usual) >= allowed).any(axis=1)
    for record in np.array(list(sizes))[is_odd].tolist():
        height, width, pair_height, pair_width = sizes[record]
        problem = (
            f"{name!r} is {pair_height}x{pair_width} for an image of {height}x{width}, "
            f"where the usual scale is {usual[0]:.3g} by {usual[1]:.3g}"
        )
        yield record, problem


def _in_boxes(name: str, boxes: npt.NDArray[Any], sides: npt.NDArray[Any]) -> Iterator[Finding]:
    low, high = boxes[:, :2], boxes[:, 2:]
    overhang = np.maximum(-low, high - sides)
    reaches_out = (overhang > _ROUNDING_PIXELS).any(axis=1)
    is_empty = (low == high).any(axis=1)
    for number in np.flatnonzero(reaches_out | is_empty):
        corners = ", ".join(f"{value:g}" for value in boxes[number].round(1))
        box = f"object {number} of {name!r} has the box ({corners})"
        image = f"the image, which is {sides[0]} wide and {sides[1]} high"
        if not reaches_out[number]:
            yield Finding(f"{box}, which is empty", True)
        elif (low[number] >= sides).any() or (high[number] <= 0).any():
            yield Finding(f"{box}, wholly outside {image}", False)
        elif (overhang[number] > np.maximum(_MAX_OVERHANG * sides, 1) + 1e-3).any():
            yield Finding(f"{box}, which reaches far outside {image}", False)
        else:
            yield Finding(f"{box}, which reaches a little outside {image}", True)


def _in_points(owner: str, points: npt.NDArray[Any], sides: npt.NDArray[Any]) -> Iterator[Finding]:
    """A tight crop of a face or a body often leaves some of its points outside."""
    is_outside = (np.maximum(-points, points - sides) > _ROUNDING_PIXELS).any(axis=1)
    if is_outside.any():
        numbers = listing(np.flatnonzero(is_outside).tolist())
        yield Finding(f"{owner} has points outside the image: {numbers}", True)


def _in_class(
    owner: str, label: int, target: Objects | Mask, num_classes: int | None
) -> Iterator[Finding]:
    if num_classes and not 0 <= label < num_classes:
        yield Finding(f"{owner} {label}, which is out of range", False)
    elif target.classes and not 0 <= label < len(target.classes):
        yield Finding(f"{owner} {label}, which the class names do not cover", True)
