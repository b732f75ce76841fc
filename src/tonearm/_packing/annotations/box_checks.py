"""Telling boxes that are ordinary, if odd, from those that would be misread."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from tonearm._packing.annotations.doubts import Sign
from tonearm._packing.annotations.objects import Box
from tonearm._packing.geometry import Size
from tonearm._packing.items import BadAnnotation

# How far outside the image a coordinate lies, as a share of that side.
_WELL_OUTSIDE = 0.1
_FARTHEST_OUTSIDE = 1.0


def check_box(box: Box, size: Size, in_fractions: bool) -> None:
    left, top, right, bottom = box
    height, width = (1, 1) if in_fractions else size
    if right < left or bottom < top:
        raise BadAnnotation(f"{_describe(box)} is inverted: it has a negative width or height")
    is_tiny = 0 < right - left <= 1 and 0 < bottom - top <= 1 and max(left, top) <= 1
    if is_tiny and not in_fractions and not all(float(edge).is_integer() for edge in box):
        raise BadAnnotation(f"{_describe(box)} seems to be in fractions, but must be in pixels")
    if max(-left / width, -top / height, right / width - 1, bottom / height - 1) > (
        _FARTHEST_OUTSIDE
    ):
        raise BadAnnotation(f"{_describe(box)} {_far_outside(size, in_fractions)}")
    lies_beyond = left > width * (1 + _WELL_OUTSIDE) or top > height * (1 + _WELL_OUTSIDE)
    if lies_beyond and right <= height and bottom <= width:
        raise BadAnnotation(
            f"{_describe(box)} lies outside the image of {width}x{height}, and would fit if x "
            "and y were swapped"
        )


def check_points(points: np.ndarray, box: Box, what: str) -> None:
    """For the polygons or the keypoints of an object whose box is in pixels."""
    is_tiny = points.size and np.abs(points).max() <= 1 and (points % 1).any()
    if is_tiny and max(box) > 2:
        raise BadAnnotation(f"its {what} seem to be in fractions, but must be in pixels")


def check_keypoints_near(fractions: np.ndarray, size: Size, in_fractions: bool) -> None:
    if fractions.size and np.abs(fractions - 0.5).max() > 0.5 + _FARTHEST_OUTSIDE:
        raise BadAnnotation(f"a keypoint {_far_outside(size, in_fractions)}")


def box_signs(corners: np.ndarray, size: Size, places: Sequence[str]) -> dict[Enum, str]:
    """`corners` is K×2×2, in fractions."""
    if not len(corners):
        return {}
    height, width = size
    outside = np.abs(corners - 0.5).max(axis=(1, 2)) - 0.5
    swapped = np.abs(corners * (width / height, height / width) - 0.5).max() - 0.5
    worst = places[int(outside.argmax())]
    if outside.max() <= _WELL_OUTSIDE:
        return {Sign.FITS_ONLY_UNSWAPPED: worst} if swapped > _WELL_OUTSIDE else {}
    if swapped <= 1 / min(size):
        return {Sign.OUTSIDE: worst, Sign.FITS_ONLY_SWAPPED: worst}
    return {Sign.OUTSIDE: worst}


def _describe(box: Box) -> str:
    return "its box, from ({:g}, {:g}) to ({:g}, {:g}),".format(*box)


def _far_outside(size: Size, in_fractions: bool) -> str:
    if in_fractions:
        return "reaches far outside the image. It must be in fractions of the size, not in pixels"
    return f"reaches far outside the image of {size[1]}x{size[0]}"
