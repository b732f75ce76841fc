"""Objects as an annotation file gives them, whatever its format."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm._packing.annotations.rle import RunLengths
from tonearm._packing.geometry import Size
from tonearm._packing.items import BadAnnotation

# Left, top, right and bottom.
Box: TypeAlias = tuple[float, float, float, float]

# No image is nearly this large, and sums of such numbers cannot overflow.
LARGEST_COORDINATE = 1e8
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


@dataclass(slots=True)
class SourceObject:
    # The file, and the object's place in it.
    where: str
    # A name or a number, as it was written.
    label: str
    # None if the mask gives it.
    box: Box | None
    # Each polygon is N×2, x then y.
    mask: list[np.ndarray] | RunLengths | None = None
    # P×3: x, y and COCO's visibility.
    keypoints: np.ndarray | None = None
    # By the last word of their features' keys, such as "is_crowd".
    attributes: dict[str, float | str] = field(default_factory=dict)


@dataclass(slots=True)
class ImageObjects:
    where: str
    objects: list[SourceObject] = field(default_factory=list)
    # What the file says that the image's size is.
    size: Size | None = None
    in_fractions: bool = False
    source_id: str | None = None
    # The first thing that could not be read. The image then counts as bad.
    problem: str = ""

    def fail(self, where: str, cause: object) -> None:
        self.problem = self.problem or f"{where}: {cause}"


class ClassNumbers(NamedTuple):
    # The number of each label as it was written, and the name of each number.
    numbers: dict[str, int]
    names: dict[int, str]


class ObjectSet(NamedTuple):
    # By each image's position in the listing.
    images: dict[int, ImageObjects]
    classes: ClassNumbers
    # For the classes that name their keypoints.
    keypoint_names: dict[int, list[str]] | None = None


def box_of_size(left: float, top: float, width: float, height: float) -> Box:
    return left, top, left + width, top + height


def box_of_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def parse_number(text: str, what: str) -> float:
    """With a decimal point or a decimal comma."""
    if not text:
        raise BadAnnotation(f"its {what} is missing")
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise BadAnnotation(
            f"in its {what}, {text!r}, the comma may mark decimals or thousands. Write a decimal "
            "point, and no separator of thousands"
        )
    if not _NUMBER.fullmatch(text):
        raise BadAnnotation(f"its {what} is {text!r:.40}, which is not a number")
    if abs(value := float(text.replace(",", "."))) > LARGEST_COORDINATE:
        raise BadAnnotation(f"its {what} is {text!r:.40}, which is too large")
    return value


def parse_flag(value: Any, what: str) -> int:
    if (flag := _FLAGS.get(str(value).lower())) is None:
        raise BadAnnotation(f"its {what} is {value!r:.40}, not 0 or 1")
    return flag


def parse_size(height: str, width: str) -> Size | None:
    """Some tools write 0 for a size that they do not know."""
    sides = parse_number(height or "0", "height"), parse_number(width or "0", "width")
    if any(side < 0 or not side.is_integer() for side in sides):
        raise BadAnnotation(f"the image's size, {width:.20}x{height:.20}, is not whole pixels")
    return (int(sides[0]), int(sides[1])) if all(sides) else None


def require_upright(rotation: str, one: SourceObject) -> None:
    """CVAT writes a turned box as an upright one, and its angle as an attribute."""
    is_turned = _NUMBER.fullmatch(rotation) and float(rotation.replace(",", ".")) % 180
    if is_turned and one.mask is None:
        raise BadAnnotation(f"its box is turned by {rotation:.20} degrees, which cannot be stored")


def check_visibility(keypoints: np.ndarray) -> np.ndarray:
    if not set(keypoints[:, 2].tolist()) <= {0, 1, 2}:
        raise BadAnnotation("a keypoint's third number, its visibility, is not 0, 1 or 2")
    return keypoints
