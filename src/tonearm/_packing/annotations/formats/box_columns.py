"""Working out from its header whether a table holds boxes, and in which columns."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tonearm._packing.annotations.objects import Box, box_of_centre, box_of_size

_BOX_WORD = re.compile(r"^(boundingbox|bndbox|b?box|bb|rect|roi)|(px|pixels?|norm(ali[sz]ed)?)$")
# Each is for x, with {0} for the axis and {1} for the side's own word.
_LOW = "{0}min|min{0}|{1}|{0}{1}|{0}start|start{0}|{0}tl|topleft{0}|upperleftcorner{0}"
_HIGH = "{0}max|max{0}|{1}|{0}{1}|{0}end|end{0}|{0}br|bottomright{0}|lowerrightcorner{0}"
_CENTRE = "c{0}|{0}c|{0}cent(er|re)|cent(er|re){0}|{0}mid"
_LOWS = (_LOW.format("x", "left"), _LOW.format("y", "top"))
_HIGHS = (_HIGH.format("x", "right"), _HIGH.format("y", "bottom"))
_CENTRES = (_CENTRE.format("x"), _CENTRE.format("y"))
_COORDINATE = re.compile("|".join([*_LOWS, *_CENTRES, "[xy][01]?"]))
_IMAGE = "(image|img|im|picture|photo)"


def _box_of_corners(left: float, top: float, right: float, bottom: float) -> Box:
    return left, top, right, bottom


class BoxColumns(NamedTuple):
    numbers: list[int]
    to_box: Callable[[float, float, float, float], Box]
    # Headed only x and y, which in YOLO's fractions are the centre, and elsewhere a corner.
    may_be_centre: bool
    # The image's height and width.
    size: list[int]


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def columns_headed(header: Sequence[str], pattern: str) -> list[int]:
    return [c for c, heading in enumerate(header) if re.fullmatch(pattern, plain(heading))]


def may_head_a_coordinate(text: str) -> bool:
    return _COORDINATE.fullmatch(_BOX_WORD.sub("", plain(text))) is not None


def find_box_columns(header: Sequence[str]) -> BoxColumns | None:
    headings = [_BOX_WORD.sub("", plain(heading)) for heading in header]

    def pair(patterns: tuple[str, str], among: Sequence[str] = headings) -> list[int]:
        found = [columns_headed(among, pattern) for pattern in patterns]
        return [columns[0] for columns in found] if all(found) else []

    # Numbered beyond two corners, they are the points of something else.
    is_outline = pair(("x3", "y3")) or (pair(("x0", "y0")) and pair(("x2", "y2")))
    corners = [
        pair(_LOWS) + pair(_HIGHS),
        [] if is_outline else pair(("x0", "y0")) + pair(("x1", "y1")),
        [] if is_outline else pair(("x1", "y1")) + pair(("x2", "y2")),
    ]
    named_for_box = [h if plain(o) != h else "" for o, h in zip(header, headings, strict=True)]
    extent = (
        pair(("w|width", "h|height"), named_for_box)
        or pair(("w", "h"))
        or pair(("width", "height"))
    )
    to_box: Callable[[float, float, float, float], Box]
    may_be_centre = False
    if numbers := next((columns for columns in corners if len(columns) == 4), None):
        to_box = _box_of_corners
    elif extent and (start := pair(_CENTRES)):
        numbers, to_box = start + extent, box_of_centre
    elif extent and (start := pair(_LOWS) or pair(("x", "y")) or pair(("x[01]", "y[01]"))):
        if is_outline:
            return None
        numbers, to_box, may_be_centre = start + extent, box_of_size, start == pair(("x", "y"))
    else:
        return None
    others = ["" if column in numbers else heading for column, heading in enumerate(header)]
    size = pair((f"{_IMAGE}(h|height)", f"{_IMAGE}(w|width)"), others)
    return BoxColumns(numbers, to_box, may_be_centre, size or pair(("height", "width"), others))
