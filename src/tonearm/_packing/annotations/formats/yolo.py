"""YOLO's text files: a file for each image, and a line for each object, in fractions."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonearm._errors import TonearmError, printable, warn
from tonearm._packing.annotations.formats.class_files import YoloSettings, find_yolo_settings
from tonearm._packing.annotations.images import Images, Sidecar
from tonearm._packing.annotations.objects import (
    ClassNumbers,
    ImageObjects,
    ObjectSet,
    SourceObject,
    box_of_centre,
    check_visibility,
    parse_number,
)
from tonearm._packing.items import BadAnnotation
from tonearm._packing.numbering import whole_value
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._storage.places import read_text

_FIRST_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.,\deE]+){4,}[ \t]*(\n|$)")
# An oriented box is a polygon of four corners.
_ORIENTED_BOX = 8
_TELLING_LINES = 5


class _Line(NamedTuple):
    image: ImageObjects
    where: str
    label: int
    numbers: list[float]


def looks_like_yolo(text: str) -> bool:
    return _FIRST_LINE.match(text) is not None


def read_yolo(
    sidecars: Sequence[Sidecar], images: Images, classes: Mapping[int, str] | None
) -> ObjectSet:
    settings = find_yolo_settings({sidecar.path.parent for sidecar in sidecars}, classes)
    found, lines = {}, []
    for position, sidecar in images.paired(sidecars).items():
        found[position] = ImageObjects(sidecar.where, in_fractions=True)
        lines += _read_lines(sidecar.path, found[position])
    shape = settings.keypoint_shape or _guess_keypoint_shape(lines)
    if pairs := settings.flip_pairs:
        warn(
            "The records cannot hold data.yaml's flip_idx. For mirrored points to swap, give the "
            f"target's Keypoints flip_pairs={list(pairs)}."
        )
    names = dict(settings.names or {})
    for line in lines:
        try:
            _check_named(line.label, settings)
            line.image.objects.append(_read_object(line, shape))
            names.setdefault(line.label, str(line.label))
        except BadAnnotation as error:
            line.image.fail(line.where, error)
    _add_backgrounds(found, images)
    numbers = {str(index): index + 1 for index in names}
    return ObjectSet(found, ClassNumbers(numbers, {i + 1: name for i, name in names.items()}))


def _read_lines(path: Path, image: ImageObjects) -> list[_Line]:
    try:
        text = read_text(path)
    except TonearmError as error:
        image.problem = str(error)
        return []
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        where = f"{image.where}, line {number}"
        try:
            index = whole_value(words[0])
            if index is None or not 0 <= index < MAX_CLASSES - 1:
                raise BadAnnotation(f"its class is {words[0]!r:.40}, not a whole number from 0")
            numbers = [parse_number(word, "coordinate") for word in words[1:]]
            lines.append(_Line(image, where, index, numbers))
        except BadAnnotation as error:
            image.fail(where, error)
    return lines


def _check_named(index: int, settings: YoloSettings) -> None:
    if settings.names and index not in settings.names:
        raise BadAnnotation(
            f"its class, {index}, has no name in {printable(settings.source)}. YOLO counts from 0"
        )


def _guess_keypoint_shape(lines: Sequence[_Line]) -> tuple[int, int] | None:
    """Polygons differ in length, and their numbers are not visibilities at every third place."""
    lengths = {len(line.numbers) for line in lines}
    if len(lengths) != 1 or (length := lengths.pop()) < 6:
        return None
    visibilities = {value for line in lines for value in line.numbers[6::3]}
    if (length - 4) % 3 == 0 and visibilities <= {0, 1, 2} and (2 in visibilities or length % 2):
        return (length - 4) // 3, 3
    is_telling = len(lines) >= _TELLING_LINES or all(line.numbers[-1] >= 1 for line in lines)
    if length % 2 == 0 and length != _ORIENTED_BOX and is_telling:
        warn(
            f"{lines[0].where}: every line has {length} coordinates, which were read as a polygon. "
            "If they are a box and keypoints, give kpt_shape in a data.yaml. If they are a box, a "
            "score and a track, remove the last two."
        )
    return None


def _read_object(line: _Line, keypoint_shape: tuple[int, int] | None) -> SourceObject:
    numbers, one = line.numbers, SourceObject(line.where, str(line.label), None)
    if len(numbers) == 4:
        one.box = box_of_centre(*numbers)
    elif keypoint_shape:
        count, depth = keypoint_shape
        if len(numbers) != 4 + count * depth:
            raise BadAnnotation(
                f"it has {len(numbers)} numbers after its class, but a box and {count} keypoints "
                f"are {4 + count * depth}"
            )
        one.box, points = box_of_centre(*numbers[:4]), np.reshape(numbers[4:], keypoint_shape)
        if depth == 2:
            is_labelled = points.any(axis=1) & (points >= 0).all(axis=1)
            points = np.column_stack([points, np.where(is_labelled, 2, 0)])
        one.keypoints = check_visibility(points)
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:
        polygon = np.reshape(numbers, (-1, 2))
        (left, top), (right, bottom) = polygon.min(axis=0), polygon.max(axis=0)
        one.box, one.mask = (left, top, right, bottom), [polygon]
    else:
        raise BadAnnotation(
            f"it has {len(numbers)} numbers after its class. A box is x_center, y_center, width "
            "and height, and a polygon is three or more pairs of x and y"
        )
    return one


def _add_backgrounds(found: dict[int, ImageObjects], images: Images) -> None:
    """By YOLO's rule, an image with no file has no objects, if others in its folder have files."""
    folders = [name.rpartition("/")[0] for name in images.files.images]
    splits = {folders[position]: images.claims[position][0] for position in found}
    backgrounds = [p for p, folder in enumerate(folders) if folder in splits and p not in found]
    if len(backgrounds) > len(found):
        warn(
            f"{len(backgrounds):,} of {len(backgrounds) + len(found):,} images have no text "
            f"file, such as {printable(images.files.images[backgrounds[0]])}. They were packed "
            "as having no objects."
        )
    for position in backgrounds:
        where = printable(images.files.images[position])
        images.claim(position, splits[folders[position]], where)
        found[position] = ImageObjects(where, in_fractions=True)
