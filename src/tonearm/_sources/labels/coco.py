"""COCO's JSON: boxes, polygons, run lengths, keypoints and captions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tonearm._errors import TonearmError, printable
from tonearm._schema.class_files import is_background
from tonearm._schema.class_map import MAX_CLASSES, ClassMap, name_problem, tidy, whole_number
from tonearm._sources.labels.masks import (
    BadAnnotation,
    draw_mask,
    pack_polygons,
    pack_runs,
    polygons_in,
    runs_of,
    size_of_runs,
)
from tonearm._sources.labels.matching import Images, Matches, split_of_file
from tonearm._sources.labels.objects import (
    Box,
    ImageObjects,
    ObjectSet,
    SourceObject,
    box_around,
    box_of_size,
    checked_keypoints,
    parse_flag,
    parse_number,
    parse_numbers,
    parse_size,
    require_unturned,
)
from tonearm._sources.labels.tables import parse_json
from tonearm._sources.tree import File

FLAGS = {"iscrowd": "is_crowd", "difficult": "difficult", "truncated": "truncated"}
# Under "info", the keys that `tonearm extract` wrote only because COCO's tools need them.
FILLED_IN = "tonearm_filled_in"
# Detectron2's values of "bbox_mode".
_CORNERS_MODE, _SIZE_MODE = 0, 1


def read_coco(files: Sequence[File], images: Images) -> ObjectSet:
    """Files that describe the same image are merged by annotation id, in the order given."""
    reader = _CocoReader(images)
    for number, file in enumerate(files):
        reader.read(file, is_last=number == len(files) - 1)
    # Roboflow's category 0 is only the parent of the others.
    zero = reader.names.get(0)
    is_spare = zero is None or is_background(zero) or zero in reader.parents
    is_used = any(one.label == "0" for image in reader.found.values() for one in image.objects)
    shift = int((is_used or not is_spare) and not reader.has_labels_as_ids)
    if is_spare and not is_used and list(reader.names.values()).count(zero or "") > 1:
        # A project that is named after one of its classes.
        del reader.names[0]
    return ObjectSet(
        reader.found,
        ClassMap(reader.names).shifted(shift),
        {str(number): number + shift for number in reader.names},
        {number + shift: names for number, names in reader.keypoint_names.items()},
        keeps_ids=bool(shift),
    )


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """As each object is parsed, since its polygons take ten times the memory as Python's lists."""
    if "segmentation" in entry:
        try:
            entry["segmentation"] = _mask(entry["segmentation"])
        except BadAnnotation as error:
            entry["segmentation"] = error.with_traceback(None)
    return entry


class _CocoReader:
    def __init__(self, images: Images) -> None:
        self.found: dict[int, ImageObjects] = {}
        self.names: dict[int, str] = {}
        self.parents: set[str] = set()
        # As `tonearm extract` writes them for records that had no category ids of their own.
        self.has_labels_as_ids = False
        self.keypoint_names: dict[int, list[str]] = {}
        self._images = images
        # What earlier files gave, by the image and the annotation's id.
        self._earlier: dict[tuple[int, object], SourceObject] = {}

    def read(self, file: File, *, is_last: bool) -> None:
        content = parse_json(file, file.text(), object_hook=_compacted)
        if not isinstance(content, dict) or not {"annotations", "categories"} & content.keys():
            raise TonearmError(f'{file} lists "images", but has no "annotations".')
        info = content.get("info")
        filled_in = info.get(FILLED_IN) if isinstance(info, dict) else None
        filled_in = filled_in if isinstance(filled_in, list) else None
        self.has_labels_as_ids |= "category_id" in (filled_in or ())
        is_named = self._read_categories(file, content)
        positions = self._read_images(file, content, is_extracted=filled_in is not None)
        given: dict[tuple[int, object], SourceObject] = {}
        for index, entry in _entries(file, content, "annotations"):
            own_id, image_id = _identifier(entry.get("id")), _identifier(entry.get("image_id"))
            place = f"annotations[{index}]" + (f" (id {printable(own_id):.40})" if own_id else "")
            if image_id not in positions:
                cause = f'its image_id, {entry.get("image_id")!r:.40}, is not among the "images"'
                self._images.omitted.bad[f"{file}, {place}"] = cause
            elif (position := positions[image_id]) is None:
                continue
            elif "caption" in entry and "category_id" not in entry:
                self.found[position].captions += (str(entry["caption"]).strip(),)
            else:
                try:
                    one = self._read_object(entry, file, place, is_named, filled_in or ())
                    key = position, own_id or (one.label, one.box)
                    if key in self._earlier:
                        _join(self._earlier[key], one)
                        continue
                    self.found[position].objects.append(one)
                    if not is_last:
                        given[key] = one
                except BadAnnotation as error:
                    self.found[position].fail(f"{file}, {place}", error)
        self._earlier |= given

    def _read_categories(self, file: File, content: Mapping[str, Any]) -> bool:
        index = None
        for index, entry in _entries(file, content, "categories"):
            where = f"{file}, categories[{index}]"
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
            if number == 0 and entry.get("supercategory") != "none":
                self.parents.add("")
            elif number and "" not in self.parents:
                self.parents.add(tidy(str(entry.get("supercategory"))))
            if points := entry.get("keypoints"):
                if not isinstance(points, list) or not all(map(_identifier, points)):
                    raise TonearmError(f"{where}: its keypoints must be a list of names.")
                names = [str(point) for point in points]
                if self.keypoint_names.setdefault(number, names) != names:
                    raise TonearmError(f"{where}: category {number} had other keypoints before.")
        return index is not None

    def _read_images(
        self, file: File, content: Mapping[str, Any], *, is_extracted: bool
    ) -> dict[str | None, int | None]:
        """The position of the image with each id, or None for one that is absent."""
        images, split = self._images, split_of_file(file)
        entries = [entry for _, entry in _entries(file, content, "images")]
        # LVIS gives only the address.
        names = [_identifier(e.get("file_name") or e.get("coco_url")) or "" for e in entries]
        # Only for a file that tonearm wrote is it sure that the paths start at the source.
        is_exact = is_extracted and images.positions.keys() >= set(names)
        subsets = [re.sub(r"^(person_)?[a-z]+_", "", file.stem)] * len(names)
        matches: list[Matches] = [] if is_exact else images.named_in(file, names, subsets)
        positions: dict[str | None, int | None] = {}
        listed: set[int] = set()
        shown = str(file)
        for index, (entry, name) in enumerate(zip(entries, names, strict=True)):
            where, image_id = f"{shown}, images[{index}]", _identifier(entry.get("id"))
            if image_id is None or not name:
                raise TonearmError(f"{where}: it must have an id and a file_name.")
            if image_id in positions:
                raise TonearmError(f"{where}: an earlier image has the id {image_id!r:.40} too.")
            position = positions[image_id] = (
                images.positions[name]
                if is_exact
                else images.choose(matches[index], name, split, file)
            )
            if position is None:
                images.omitted.rows_without_image.append(name)
                continue
            images.claim(position, split, where)
            source_id = (is_extracted and _identifier(entry.get("source_id"))) or image_id
            image = self.found.setdefault(position, ImageObjects(where, source_id=source_id))
            try:
                if position in listed:
                    raise BadAnnotation(f"the image is listed already, at {image.where}")
                listed.add(position)
                size = parse_size(entry.get("height"), entry.get("width"))
                if size and image.size not in (None, size):
                    raise BadAnnotation(f"the image has another size at {image.where}")
                image.size = image.size or size
            except BadAnnotation as error:
                image.fail(where, error)
        return positions

    def _read_object(
        self,
        entry: dict[str, Any],
        file: File,
        place: str,
        is_named: bool,
        filled_in: Sequence[str],
    ) -> SourceObject:
        number = _category_id(entry.get("category_id"), "category_id")
        if not is_named:
            self.names.setdefault(number, str(number))
        elif number not in self.names:
            raise BadAnnotation(f'its category_id, {number}, is not among the "categories"')
        if isinstance(mask := entry.get("segmentation", b""), BadAnnotation):
            raise mask
        one = SourceObject(file, place, _text_of(number), _box(entry, mask), mask)
        if isinstance(more := entry.get("attributes"), dict) and not mask:
            require_unturned(more.get("rotation"))
        if entry.get("keypoints") not in (None, []):
            one.keypoints = _keypoints(entry["keypoints"], self.keypoint_names.get(number))
        attributes: dict[str, float | str] = {}
        for key, name in FLAGS.items():
            # A crowd that has been marked since it was extracted stays.
            if entry.get(key) is not None and (entry[key] or key not in filled_in):
                attributes[name] = parse_flag(entry[key], key)
        if entry.get("area") is not None and "area" not in filled_in:
            attributes["area"] = parse_numbers([entry["area"]], "area").item()
        if isinstance(entry.get("view"), str):
            attributes["view"] = entry["view"]
        one.attributes = attributes or None
        return one


_text_of = lru_cache(maxsize=4096)(str)


def _entries(file: File, content: Mapping[str, Any], key: str) -> Iterator[tuple[int, Any]]:
    """Each is let go of as it is given."""
    if not isinstance(entries := content.get(key, []), list):
        raise TonearmError(f'{file}: "{key}" must be a list of objects.')
    for index in range(len(entries)):
        entry, entries[index] = entries[index], None
        if not isinstance(entry, dict):
            raise TonearmError(f"{file}, {key}[{index}] is not an object.")
        yield index, entry


def _box(entry: Mapping[str, Any], mask: bytes) -> Box:
    polygons = polygons_in(mask)
    if entry.get("bbox") in (None, []) and mask:
        if size := size_of_runs(mask):
            pixels = np.argwhere(draw_mask(mask, size))[:, ::-1]
            polygons = [pixels, pixels + 1]
        return box_around(points) if len(points := np.concatenate(polygons)) else (0, 0, 0, 0)
    if not isinstance(written := entry.get("bbox"), list) or len(written) != 4:
        raise BadAnnotation("its bbox is not the four numbers x, y, width and height")
    left, top, third, fourth = corners = [parse_number(value, "bbox") for value in written]
    if (mode := entry.get("bbox_mode", _SIZE_MODE)) not in (_CORNERS_MODE, _SIZE_MODE):
        raise BadAnnotation(f"its bbox_mode is {mode!r:.40}, not 0 for corners or 1 for a size")
    box = box_of_size(*corners) if mode == _SIZE_MODE else (left, top, third, fourth)
    # One point near the box's middle and beyond its supposed corner clears it.
    if polygons and len(points := polygons[0]) and not _is_beyond(points, third, fourth):
        around = np.array(box_around(np.concatenate(polygons)))
        if np.abs(around - corners).max() <= 1 and np.abs(around - box).max() > 4:
            raise BadAnnotation(
                "its bbox gives the corners of its polygon, but must be x, y, width and height"
            )
        if np.abs(around).max() <= 1 and (around % 1).any() and max(box) > 2:
            raise BadAnnotation("its polygons seem to be in fractions, but must be in pixels")
    return box


def _is_beyond(points: np.ndarray, right: float, bottom: float) -> bool:
    x, y = points[0].tolist()
    return bool(x > right + 1 or y > bottom + 1)


def _join(earlier: SourceObject, one: SourceObject) -> None:
    """For an object that two files describe, as instances and person_keypoints do."""
    edges = zip(earlier.box, one.box, strict=True)
    if earlier.label != one.label or any(abs(a - b) > 1 for a, b in edges):
        raise BadAnnotation(f"it has the id of {earlier.where}, but another category or box")
    earlier.mask = earlier.mask or one.mask
    earlier.attributes = {**(one.attributes or {}), **(earlier.attributes or {})}
    if earlier.keypoints is None:
        earlier.keypoints = one.keypoints


def _identifier(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if type(value) in (int, str) else None


def _category_id(value: Any, what: str) -> int:
    number = value if type(value) is int else whole_number(_identifier(value) or "")
    if number is None or not 0 <= number < MAX_CLASSES - 1:
        raise BadAnnotation(
            f"its {what} is {value!r:.40}, not a whole number from 0 to {MAX_CLASSES - 2:,}"
        )
    return number


def _mask(segmentation: Any) -> bytes:
    if segmentation in (None, [], [[]], {}):
        return b""
    if isinstance(segmentation, dict):
        sides, counts = (
            parse_numbers(segmentation.get("size"), "RLE's size"),
            segmentation.get("counts"),
        )
        if len(sides) != 2 or not (size := parse_size(*sides.tolist())):
            raise BadAnnotation("its RLE's size is not a height and a width")
        runs = runs_of(counts) if isinstance(counts, str) else parse_numbers(counts, "RLE's counts")
        if (runs % 1).any():
            raise BadAnnotation("its RLE's counts are not whole numbers")
        return pack_runs(runs.astype(np.int64), size)
    if not isinstance(segmentation, list):
        raise BadAnnotation("its segmentation is neither a list of polygons nor an RLE")
    listed = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [parse_numbers(polygon, "polygon") for polygon in listed]
    if any(len(polygon) % 2 for polygon in polygons):
        raise BadAnnotation("its polygon has an odd count of numbers, where x and y must alternate")
    if len(polygons) > 2 and all(len(polygon) == 2 for polygon in polygons):
        raise BadAnnotation("its polygon is a list of pairs. Write it as [[x, y, x, y, ...]]")
    return pack_polygons(polygons)


def _keypoints(values: Any, names: list[str] | None) -> np.ndarray:
    numbers = parse_numbers(values, "keypoints")
    if len(numbers) % 3 or (names and len(numbers) != 3 * len(names)):
        points = f"each of its category's {len(names)} points" if names else "each point"
        raise BadAnnotation(
            f"its keypoints are {len(numbers)} numbers, not x, y and a visibility for {points}"
        )
    return checked_keypoints(numbers.reshape(-1, 3))
