"""Working out the order and the units of a set's boxes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._dataset.classes.side_files import declared_box_format
from tonearm._dataset.split import Split
from tonearm._dataset.targets.evidence import (
    NumberForm,
    are_fractions,
    image_sizes,
    records_with,
    review_coordinates,
)
from tonearm._dataset.targets.reader import keys_of
from tonearm._errors import UsageError, one_target, warn
from tonearm.targets import Objects

_FORMATS = ("xyxy", "yxyx", "xywh", "cxcywh")
# What the ends of four keys say, for each format.
_KEY_ENDINGS = {
    "xyxy": ("xmin|minx|x1|left", "ymin|miny|y1|top", "xmax|maxx|x2|right", "ymax|maxy|y2|bottom"),
    "xywh": ("xmin|minx|left", "ymin|miny|top", "w|width", "h|height"),
    "cxcywh": ("cx|xc|xcenter|centerx", "cy|yc|ycenter|centery", "w|width", "h|height"),
}
# A box may reach outside the image by this share of a side, and still count as fitting it.
_SLACK = 0.05


def settle_boxes(spec: Objects, split: Split) -> tuple[Objects, NumberForm]:
    """`spec` with its format and units, which the sampled boxes must fit."""
    stated = split.options.targets or {}
    field = next((name for name, target in stated.items() if target is spec), "objects")
    spec = _with_format_from_keys(spec)
    if spec.format is None and isinstance(spec.boxes, str):
        spec = replace(spec, format=described_format(split, spec.boxes))
    keys = keys_of(spec.boxes)
    examples = records_with(split, keys[0])
    form = NumberForm.of(keys[0], list(examples.values()), spec.dtype)
    rows = {record: form.rows(example, keys, 4) for record, example in examples.items()}
    fractions = are_fractions(list(rows.values()))
    if spec.normalized is None:
        spec = replace(spec, normalized=fractions)
    elif rows and spec.normalized != fractions:
        units = "fractions" if fractions else "pixels"
        raise UsageError(
            f"The boxes under {keys[0]!r} are in {units}. Pass normalized={fractions}."
        )

    misfits = _misfits_by_format(rows, split)
    if spec.format is None:
        spec = _with_fitting_format(spec, misfits, field)
    swapped = {"xyxy": "yxyx", "yxyx": "xyxy"}.get(str(spec.format))
    if swapped and misfits[swapped] == 0 and misfits[str(spec.format)] > max(len(rows) // 4, 1):
        raise UsageError(
            f"The boxes under {keys[0]!r} fit their images only with x and y swapped. If they "
            f"are stored that way, pass {_in_format(field, spec, swapped)}"
        )
    points = {record: np.vstack(corners(rows[record], str(spec.format))) for record in rows}
    review_coordinates(split, keys[0], points, bool(spec.normalized))
    return spec, form


def described_format(split: Split, key: str) -> Any:
    """What the files of TensorFlow Datasets say of these boxes, or None."""
    name = declared_box_format(split.folders, key)
    return name if name in _FORMATS else None


def is_settled(spec: Objects, split: Split) -> bool:
    """Whether these boxes can be read with no format given."""
    keys = keys_of(spec.boxes)
    examples = records_with(split, keys[0])
    if not examples or any(isinstance(e[keys[0]], list) for e in examples.values()):
        return False
    if _with_format_from_keys(spec).format or described_format(split, keys[0]):
        return True
    rows = {record: NumberForm().rows(example, keys, 4) for record, example in examples.items()}
    return _only_fitting(_misfits_by_format(rows, split)) is not None


def _misfits_by_format(rows: Mapping[int, npt.NDArray[Any]], split: Split) -> dict[str, int]:
    fractions = are_fractions(list(rows.values()))
    sizes = dict.fromkeys(rows, (1, 1)) if fractions else image_sizes(split, list(rows))
    return {name: _misfits(rows, sizes, name) for name in _FORMATS}


def _only_fitting(misfits: Mapping[str, int]) -> str | None:
    best, second, *_ = sorted(misfits, key=misfits.__getitem__)
    # A wrong format that is only a little worse may owe that to a few sloppy boxes.
    return best if misfits[best] == 0 and misfits[second] >= 3 else None


def _with_format_from_keys(spec: Objects) -> Objects:
    if spec.format is not None or isinstance(spec.boxes, str):
        return spec
    for name, endings in _KEY_ENDINGS.items():
        found = [[key for key in spec.boxes if _ends_with(key, ending)] for ending in endings]
        if all(len(keys) == 1 for keys in found):
            return replace(spec, boxes=tuple(keys[0] for keys in found), format=name)  # type: ignore[arg-type]
    return spec


def _ends_with(key: str, ending: str) -> bool:
    words = re.findall(r"[a-z]+\d*", key.lower())
    tails = ("".join(words[-count:]) for count in (1, 2))
    return any(re.fullmatch(f"({ending})s?", tail) for tail in tails)


def _with_fitting_format(spec: Objects, misfits: Mapping[str, int], field: str) -> Objects:
    if fitting := _only_fitting(misfits):
        warn(
            f"Judging by their values, the boxes under {keys_of(spec.boxes)[0]!r} are read with "
            f'format="{fitting}". Pass that to confirm it, or look with `tonearm preview`.'
        )
        return replace(spec, format=fitting)  # type: ignore[arg-type]
    likely = sorted(_FORMATS, key=misfits.__getitem__)
    listed = "".join(f"\n  {_in_format(field, spec, name)}" for name in likely)
    raise UsageError(
        "The records do not settle the box format of the values under "
        f"{keys_of(spec.boxes)[0]!r}. Pass one of these, and check it with `tonearm "
        f"preview`:{listed}"
    )


def _in_format(field: str, spec: Objects, format: Any) -> str:
    return one_target(field, replace(spec, format=format))


def corners(boxes: npt.NDArray[Any], format: str) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The top left and the bottom right of each box, x first."""
    first, second = boxes[:, :2], boxes[:, 2:]
    return {
        "xyxy": (first, second),
        "yxyx": (first[:, ::-1], second[:, ::-1]),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
    }[format]


def _misfits(
    rows: Mapping[int, npt.NDArray[Any]], sizes: Mapping[int, tuple[int, int]], format: str
) -> int:
    """The records in which some box, read in this format, is inverted or outside the image."""
    count = 0
    for record, (height, width) in sizes.items():
        low, high = corners(rows[record], format)
        sides = np.array([width, height])
        fits = (low <= high) & (low >= -_SLACK * sides) & (high <= (1 + _SLACK) * sides)
        count += not fits.all()
    return count
