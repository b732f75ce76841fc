"""COCO's JSON: boxes, polygons, RLE and keypoints."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tonearm._errors import TonearmError, printable, warn
from tonearm._packing.annotations.images import Images, split_of_file
from tonearm._packing.annotations.objects import (
    LARGEST_COORDINATE,
    Box,
    ClassNumbers,
    ImageObjects,
    ObjectSet,
    SourceObject,
    box_of_size,
    check_visibility,
    parse_flag,
    parse_size,
    require_upright,
)
from tonearm._packing.annotations.rle import RunLengths, decompress
from tonearm._packing.items import BadAnnotation
from tonearm._packing.names_file import name_problem
from tonearm._packing.numbering import tidy, whole_value
from tonearm._schema.class_map import MAX_CLASSES

FLAGS = {"iscrowd": "is_crowd", "difficult": "difficult", "truncated": "truncated"}
# Under "info", the keys that `tonearm extract` wrote only because COCO's tools need them.
FILLED_IN = "tonearm_filled_in"
_LARGEST_COUNT = 2**32
# Detectron2's values of "bbox_mode".
_CORNERS_MODE, _SIZE_MODE = 0, 1


class CocoFile(NamedTuple):
    path: Path
    content: dict[str, Any]

    def entries(self, key: str) -> list[dict[str, Any]]:
        entries = self.content.get(key, [])
        if not isinstance(entries, list):
            raise TonearmError(f'{printable(self.path)}: "{key}" must be a list of objects.')
        for index, entry in enumerate(entries):
            if not isinstance(entry, dict):
                raise TonearmError(f"{printable(self.path)}, {key}[{index}] is not an object.")
        return entries

    @property
    def is_extracted(self) -> bool:
        return isinstance(info := self.content.get("info"), dict) and FILLED_IN in info

    @property
    def filled_in(self) -> list[str]:
        listed = self.content["info"][FILLED_IN] if self.is_extracted else None
        return [key for key in ("area", "iscrowd") if isinstance(listed, list) and key in listed]

    @property
    def has_keypoints(self) -> bool:
        return any(entry.get("keypoints") for entry in self.entries("annotations"))

    @property
    def holds_captions(self) -> bool:
        return any("caption" in entry for entry in self.entries("annotations")[:1])


def open_coco(path: Path, text: str) -> CocoFile | None:
    """None for text that is anything else."""
    if '"images"' not in text or not text.lstrip().startswith("{"):
        return None
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".jsonl":
            return None
        raise TonearmError(f"{printable(path)} is not valid JSON: {error}.") from None
    images = content.get("images")
    if isinstance(images, list) and any(isinstance(image, dict) for image in images):
        return CocoFile(path, content)
    return None


def read_coco(files: Sequence[CocoFile], images: Images) -> ObjectSet:
    reader = _CocoReader(images)
    # The instances come first and so give the order, whichever file was named first.
    for file in sorted(files, key=lambda file: file.has_keypoints):
        reader.read(file)
    if not reader.found:
        raise TonearmError(reader.unmatched[0])
    for message in reader.unmatched:
        warn(message)
    numbers = {str(number): number for number in reader.names}
    return ObjectSet(reader.found, ClassNumbers(numbers, reader.names), reader.keypoint_names)


class _CocoReader:
    def __init__(self, images: Images) -> None:
        self.found: dict[int, ImageObjects] = {}
        self.names: dict[int, str] = {}
        self.keypoint_names: dict[int, list[str]] = {}
        # A sentence for each file whose images are all absent.
        self.unmatched: list[str] = []
        self._images = images
        # What earlier files gave, by the image and the annotation's id.
        self._earlier: dict[tuple[int, object], SourceObject] = {}

    def read(self, file: CocoFile) -> None:
        shown = printable(file.path)
        if "annotations" not in file.content and "categories" not in file.content:
            raise TonearmError(f'{shown} lists "images", but has no "annotations".')
        is_named = self._read_categories(file)
        positions = self._read_images(file)
        given: dict[tuple[int, object], SourceObject] = {}
        filled_in = file.filled_in
        for index, entry in enumerate(file.entries("annotations")):
            own_id, image_id = _identifier(entry.get("id")), _identifier(entry.get("image_id"))
            where = f"{shown}, annotations[{index}]"
            if own_id is not None:
                where += f" (id {printable(own_id):.40})"
            if image_id not in positions:
                cause = f'its image_id, {entry.get("image_id")!r:.40}, is not among the "images"'
                self._images.refuse_stray(where, cause)
            elif (position := positions[image_id]) is not None:
                try:
                    one = self._read_object(entry, where, is_named)
                    for name in filled_in:
                        # A crowd that has been marked since then stays.
                        if name == "area" or not entry.get(name):
                            one.attributes.pop(FLAGS.get(name, name), None)
                    key = position, own_id or (one.label, one.box)
                    if key in self._earlier:
                        _join(self._earlier[key], one)
                    else:
                        self.found[position].objects.append(one)
                        given[key] = one
                except BadAnnotation as error:
                    self.found[position].fail(where, error)
        self._earlier |= given

    def _read_categories(self, file: CocoFile) -> bool:
        entries = file.entries("categories")
        for index, entry in enumerate(entries):
            where = f"{printable(file.path)}, categories[{index}]"
            try:
                number = _category_id(entry.get("id"), "id")
            except BadAnnotation as error:
                raise TonearmError(f"{where}: {error}.") from None
            name = tidy(_identifier(entry.get("name", number)) or "")
            if problem := name_problem(name):
                raise TonearmError(f"{where}: its name cannot be used: {problem}.")
            if self.names.setdefault(number, name) != name:
                raise TonearmError(
                    f"{where}: category {number} is called {name!r:.60} here, but "
                    f"{self.names[number]!r:.60} before. Each id must have one name."
                )
            if points := entry.get("keypoints"):
                if not isinstance(points, list) or not all(map(_identifier, points)):
                    raise TonearmError(f"{where}: its keypoints must be a list of names.")
                names = [str(point) for point in points]
                if self.keypoint_names.setdefault(number, names) != names:
                    raise TonearmError(f"{where}: category {number} had other keypoints before.")
        return bool(entries)

    def _read_images(self, file: CocoFile) -> dict[str | None, int | None]:
        """The position of the image with each id, or None for one that is absent."""
        entries, split = file.entries("images"), split_of_file(file.path)
        # LVIS gives only the address.
        names = [_identifier(e.get("file_name") or e.get("coco_url")) or "" for e in entries]
        # Only for a file that tonearm wrote is it sure that the paths start at the source.
        exact = self._images.at_paths(names) if file.is_extracted else None
        matches = [[n] for n in exact] if exact else self._images.matcher.column(names)
        positions: dict[str | None, int | None] = {}
        listed: set[int] = set()
        for index, (entry, name, found) in enumerate(zip(entries, names, matches, strict=True)):
            where = f"{printable(file.path)}, images[{index}]"
            image_id = _identifier(entry.get("id"))
            if image_id is None or not name:
                raise TonearmError(f"{where}: it must have an id and a file_name.")
            if image_id in positions:
                raise TonearmError(f"{where}: an earlier image has the id {image_id!r:.40} too.")
            position = found[0] if exact else self._images.choose(found, name, split, file.path)
            positions[image_id] = position
            if position is None:
                self._images.without_image.append(name)
                continue
            self._images.claim(position, split, where)
            source_id = _identifier(entry.get("source_id")) if file.is_extracted else None
            source_id = source_id or image_id
            image = self.found.setdefault(position, ImageObjects(where, source_id=source_id))
            try:
                if position in listed:
                    raise BadAnnotation(f"the image is listed already, at {image.where}")
                listed.add(position)
                size = parse_size(str(entry.get("height") or ""), str(entry.get("width") or ""))
                if size and image.size not in (None, size):
                    raise BadAnnotation(f"the image has another size at {image.where}")
                image.size = image.size or size
            except BadAnnotation as error:
                image.fail(where, error)
        if not listed:
            self.unmatched.append(
                f"None of the images that {printable(file.path)} lists, such as {names[0]!r:.80}, "
                f"is in {printable(self._images.files.root)}."
            )
        return positions

    def _read_object(self, entry: dict[str, Any], where: str, is_named: bool) -> SourceObject:
        if "segments_info" in entry or ("caption" in entry and "category_id" not in entry):
            raise TonearmError(f"{where}: panoptic segments and captions are not read.")
        number = _category_id(entry.get("category_id"), "category_id")
        if not is_named:
            self.names.setdefault(number, str(number))
        elif number not in self.names:
            raise BadAnnotation(f'its category_id, {number}, is not among the "categories"')
        one = SourceObject(where, str(number), None, _mask(entry.get("segmentation")))
        if entry.get("bbox") not in (None, []) or one.mask is None:
            if len(box := _numbers(entry.get("bbox"), "bbox")) != 4:
                raise BadAnnotation("its bbox is not the four numbers x, y, width and height")
            one.box = _box(box, entry.get("bbox_mode", _SIZE_MODE))
            _require_size_not_corners(one, box)
        if isinstance(attributes := entry.get("attributes"), dict):
            require_upright(str(attributes.get("rotation", 0)), one)
        if entry.get("keypoints") not in (None, []):
            one.keypoints = _keypoints(entry["keypoints"], self.keypoint_names.get(number))
        for key, name in FLAGS.items():
            if entry.get(key) is not None:
                one.attributes[name] = parse_flag(entry[key], key)
        if entry.get("area") is not None:
            one.attributes["area"] = _numbers([entry["area"]], "area", _LARGEST_COUNT).item()
        if isinstance(entry.get("view"), str):
            one.attributes["view"] = entry["view"]
        return one


def _box(numbers: np.ndarray, mode: Any) -> Box:
    left, top, third, fourth = numbers.tolist()
    if mode == _CORNERS_MODE:
        return left, top, third, fourth
    if mode != _SIZE_MODE:
        raise BadAnnotation(f"its bbox_mode is {mode!r:.40}, not 0 for corners or 1 for a size")
    return box_of_size(left, top, third, fourth)


def _require_size_not_corners(one: SourceObject, written: np.ndarray) -> None:
    if not isinstance(one.mask, list) or not len(points := np.concatenate(one.mask)):
        return
    around = np.concatenate([points.min(axis=0), points.max(axis=0)])
    if np.abs(around - written).max() <= 1 and np.abs(around - np.array(one.box)).max() > 4:
        raise BadAnnotation(
            "its bbox gives the corners of its polygon, but must be x, y, width and height"
        )


def _join(earlier: SourceObject, one: SourceObject) -> None:
    """For an object that two files describe, as instances and person_keypoints do."""
    boxes = zip(earlier.box or (), one.box or (), strict=False)
    if earlier.label != one.label or any(abs(a - b) > 1 for a, b in boxes):
        raise BadAnnotation(f"it has the id of {earlier.where}, but another category or box")
    earlier.mask = earlier.mask or one.mask
    earlier.attributes = one.attributes | earlier.attributes
    if earlier.keypoints is None:
        earlier.keypoints = one.keypoints


def _identifier(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if type(value) in (int, str) else None


def _category_id(value: Any, what: str) -> int:
    number = value if type(value) is int else whole_value(_identifier(value) or "")
    if number is None or not 0 <= number < MAX_CLASSES:
        raise BadAnnotation(
            f"its {what} is {value!r:.40}, not a whole number from 0 to {MAX_CLASSES - 1:,}"
        )
    return number


def _numbers(values: Any, what: str, largest: float = LARGEST_COORDINATE) -> np.ndarray:
    if values is None:
        raise BadAnnotation(f"its {what} is missing")
    if not isinstance(values, list) or not set(map(type, values)) <= {int, float}:
        raise BadAnnotation(f"its {what} must hold only numbers, but is {values!r:.60}")
    if not all(-largest <= value <= largest for value in values):
        raise BadAnnotation(f"its {what} holds a number that is too large, or NaN")
    return np.array(values, np.float64)


def _mask(segmentation: Any) -> list[np.ndarray] | RunLengths | None:
    if segmentation in (None, [], [[]], {}):
        return None
    if isinstance(segmentation, dict):
        return _run_lengths(segmentation)
    if not isinstance(segmentation, list):
        raise BadAnnotation("its segmentation is neither a list of polygons nor an RLE")
    listed = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [_numbers(polygon, "polygon") for polygon in listed]
    if any(len(polygon) % 2 for polygon in polygons):
        raise BadAnnotation("its polygon has an odd count of numbers, where x and y must alternate")
    if len(polygons) > 2 and all(len(polygon) == 2 for polygon in polygons):
        raise BadAnnotation("its polygon is a list of pairs. Write it as [[x, y, x, y, ...]]")
    return [polygon.reshape(-1, 2) for polygon in polygons]


def _run_lengths(rle: dict[str, Any]) -> RunLengths:
    size, counts = _numbers(rle.get("size"), "RLE's size"), rle.get("counts")
    if len(size) != 2 or (size % 1).any():
        raise BadAnnotation("its RLE's size is not a height and a width")
    if isinstance(counts, str):
        runs = decompress(counts)
    else:
        written = _numbers(counts, "RLE's counts", _LARGEST_COUNT)
        if (written % 1).any():
            raise BadAnnotation("its RLE's counts are not whole numbers")
        runs = written.astype(np.int64)
    return RunLengths((int(size[0]), int(size[1])), runs)


def _keypoints(values: Any, names: list[str] | None) -> np.ndarray:
    numbers = _numbers(values, "keypoints")
    if len(numbers) % 3 or (names and len(numbers) != 3 * len(names)):
        points = f"each of its category's {len(names)} points" if names else "each point"
        raise BadAnnotation(
            f"its keypoints are {len(numbers)} numbers, not x, y and a visibility for {points}"
        )
    return check_visibility(numbers.reshape(-1, 3))
