"""Misreadings that no one image can show, but that a whole set does."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from tonearm._errors import TonearmError, counted, warn

# With this many images for it and none against, a swap of x and y is not chance.
_SURELY_SWAPPED = 5
_MIN_OUTSIDE = 3


class Sign(Enum):
    """What one image shows."""

    OUTSIDE = auto()
    FITS_ONLY_SWAPPED = auto()
    FITS_ONLY_UNSWAPPED = auto()
    TURN_UNSETTLED = auto()
    ONLY_0_AND_255 = auto()
    HAS_CLASS_IDS = auto()
    UNNAMED_ID = auto()


def review(signs: Mapping[Enum, Sequence[str]], images: int) -> None:
    """`signs` says where each was seen."""
    swapped, unswapped, outside, unsettled, binary = (
        signs.get(sign, ())
        for sign in (
            Sign.FITS_ONLY_SWAPPED,
            Sign.FITS_ONLY_UNSWAPPED,
            Sign.OUTSIDE,
            Sign.TURN_UNSETTLED,
            Sign.ONLY_0_AND_255,
        )
    )
    if len(swapped) > len(unswapped):
        message = (
            f"{swapped[0]}: x and y seem to be swapped. The boxes of "
            f"{counted(len(swapped), 'image')} reach well outside, and would fit the other way "
            "round."
        )
        if len(swapped) >= _SURELY_SWAPPED and not unswapped:
            raise TonearmError(f"{message} Nothing was written.")
        warn(message)
    elif len(outside) >= _MIN_OUTSIDE and 4 * len(outside) > images:
        warn(
            f"{outside[0]}: boxes reach well outside {len(outside):,} of {images:,} images. "
            "Check that corners were not given for sizes, and that the images were not resized."
        )
    if unsettled:
        warn(
            f"{unsettled[0]}: for {counted(len(unsettled), 'image')} with an EXIF rotation, no "
            "stated size shows which way up the annotations are. They were assumed to refer to "
            "the upright image. If they refer to the stored pixels, remove the EXIF orientation."
        )
    if unnamed := signs.get(Sign.UNNAMED_ID):
        warn(
            f"{unnamed[0]} has no class name ({counted(len(unnamed), 'mask')} in all). A list of "
            "names counts from 0, so if it leaves out the background, every name is off by one."
        )
    if binary and not signs.get(Sign.HAS_CLASS_IDS):
        warn(
            f"{binary[0]}: the masks hold only 0 and 255, and are stored unchanged. Most readers "
            "treat 255 as pixels to ignore. If it is a class, change it to 1, or read with "
            "another `ignore`."
        )
