"""Objects as any annotation format gives them, and as the Object Detection API's features."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm._checks import Unnamed, limits
from tonearm._errors import SchemaError, TonearmError, counted, warn
from tonearm._records.features import BOX_KEYS, OBJECT_LABEL_KEY, OBJECT_PREFIX, Example
from tonearm._schema.class_files import is_background
from tonearm._schema.class_map import ClassMap
from tonearm._schema.numbers import mirrored_pairs
from tonearm._sources.columns import Column
from tonearm._sources.labels.masks import BadAnnotation, Frame, Size, draw_mask, encode_mask
from tonearm._sources.labels.tables import stored_text
from tonearm._sources.labels.whole_image import numbered_classes
from tonearm._sources.tree import File
from tonearm.targets import Keypoints, Objects

# Left, top, right and bottom.
Box: TypeAlias = tuple[float, float, float, float]

# No image is nearly this large, and sums of such numbers cannot overflow.
MAX_COORDINATE = 1e8
OBJECT_MASK_KEY = f"{OBJECT_PREFIX}mask"
POINT_NAMES_KEY = f"{OBJECT_PREFIX}keypoint/text"
_POINT_KEYS = tuple(f"{OBJECT_PREFIX}keypoint/{name}" for name in ("x", "y", "visibility"))
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}
# How far outside the image a coordinate lies, as a share of that side.
_WELL_OUTSIDE, _MAX_OUTSIDE = 0.1, 1.0
_MIN_IMAGES_OUTSIDE = 3


@dataclass(slots=True)
class SourceObject:
    file: File
    # Within the file, such as "line 3".
    place: str
    # A name or a number, as it was written.
    label: str
    box: Box
    # As `pack_polygons` or `pack_runs` gives it.
    mask: bytes = b""
    # P×3: x, y and COCO's visibility.
    keypoints: np.ndarray | None = None
    # By the last word of their features' keys, such as "is_crowd".
    attributes: Mapping[str, float | str] | None = None

    @property
    def where(self) -> str:
        return f"{self.file}, {self.place}"


@dataclass(slots=True)
class ImageObjects:
    where: object
    objects: list[SourceObject] = field(default_factory=list)
    # What the file says that the image's size is.
    size: Size | None = None
    in_fractions: bool = False
    source_id: str | None = None
    captions: tuple[str, ...] = ()
    # The first thing that could not be read. The image then counts as bad.
    problem: str = ""

    def fail(self, where: object, cause: object) -> None:
        self.problem = self.problem or f"{where}: {cause}"


class ObjectSet(NamedTuple):
    # By each image's position.
    images: dict[int, ImageObjects]
    classes: ClassMap
    # The class of each label as it was written.
    numbers: Mapping[str, int]
    # For the classes that name their keypoints.
    keypoint_names: Mapping[int, Sequence[str]] = {}
    flip_pairs: Sequence[tuple[int, int]] = ()
    # Whether the labels as they were written are ids that are needed again for scoring.
    keeps_ids: bool = False


def box_of_size(left: float, top: float, width: float, height: float) -> Box:
    return left, top, left + width, top + height


def box_of_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def box_around(points: np.ndarray) -> Box:
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return left, top, right, bottom


def parse_number(value: Any, what: str) -> float:
    """From a number, or from text with a decimal point or a decimal comma."""
    if value in ("", None):
        raise BadAnnotation(f"its {what} is missing")
    if type(value) not in (int, float):
        if _MAYBE_THOUSANDS.fullmatch(text := str(value).strip()):
            raise BadAnnotation(
                f"in its {what}, {text!r}, the comma may mark decimals or thousands. Write a "
                "decimal point, and no separator of thousands"
            )
        if not _NUMBER.fullmatch(text):
            raise BadAnnotation(f"its {what} is {value!r:.40}, which is not a number")
        value = float(text.replace(",", "."))
    if not abs(value) <= MAX_COORDINATE:
        raise BadAnnotation(f"its {what} is too large, or NaN")
    return float(value)


def parse_numbers(values: Any, what: str) -> np.ndarray:
    if not isinstance(values, list):
        raise BadAnnotation(f"its {what} is {'missing' if values is None else 'not a list'}")
    is_plain = set(map(type, values)) <= {int, float}
    if not (
        is_plain and -MAX_COORDINATE <= min(values, default=0) <= max(values, default=0) < 2**32
    ):
        values = [parse_number(value, what) for value in values]
    if np.isnan((numbers := np.array(values, np.float64)).sum()):
        raise BadAnnotation(f"its {what} is too large, or NaN")
    return numbers


def parse_flag(value: Any, what: str) -> int:
    if (flag := _FLAGS.get(str(value).lower())) is None:
        raise BadAnnotation(f"its {what} is {value!r:.40}, not 0 or 1")
    return flag


def parse_size(height: Any, width: Any) -> Size | None:
    """Some tools write 0 for a size that they do not know."""
    sides = parse_number(height or 0, "height"), parse_number(width or 0, "width")
    if any(side < 0 or not side.is_integer() for side in sides):
        raise BadAnnotation(f"the image's size, {sides[1]:g}x{sides[0]:g}, is not whole pixels")
    return (int(sides[0]), int(sides[1])) if all(sides) else None


def require_unturned(rotation: Any) -> None:
    """CVAT and Label Studio write a turned box as an upright one, with an angle."""
    if parse_number(rotation or 0, "rotation") % 180:
        raise BadAnnotation(
            f"its box is turned by {rotation!s:.20} degrees, which cannot be stored. Export it as "
            "a polygon, as YOLO's oriented boxes are"
        )


def checked_keypoints(keypoints: np.ndarray) -> np.ndarray:
    if not set(keypoints[:, 2].tolist()) <= {0, 1, 2}:
        raise BadAnnotation("a keypoint's third number, its visibility, is not 0, 1 or 2")
    return keypoints


def numbered_from_one(found: dict[int, ImageObjects], given: ClassMap | None) -> ObjectSet:
    """The API keeps 0 for the background, so classes that start at 0 all move up by one."""
    first: dict[str, SourceObject] = {}
    for image in found.values():
        for one in image.objects:
            first.setdefault(one.label, one)
    classes, numbers = numbered_classes(first, given, lambda label: first[label].where)
    for label in (label for label in first if numbers[label] < 0):
        raise TonearmError(f"{first[label].where}: an object's class cannot be {label!r}.")
    if 0 in classes.names and (0 in numbers.values() or not is_background(classes.names[0])):
        classes, numbers = classes.shifted(1), {label: n + 1 for label, n in numbers.items()}
    return ObjectSet(found, classes, numbers)


class ObjectLayout:
    """What any object of a set has, every object is given, so that all records parse alike."""

    def __init__(self, found: ObjectSet) -> None:
        self.found = found
        objects = [one for image in found.images.values() for one in image.objects]
        without_mask = [one for one in objects if not one.mask]
        self.has_masks = len(without_mask) < len(objects)
        if self.has_masks and without_mask:
            warn(
                f"{counted(len(without_mask), 'object')} with no mask, such as "
                f"{without_mask[0].where}, have an empty one."
            )
        self.attributes = sorted({name for one in objects for name in one.attributes or ()})
        points = (len(one.keypoints) for one in objects if one.keypoints is not None)
        self.point_count = max(points, default=0)
        self.point_names = {
            label: [*map(stored_text, names), *[b""] * self.point_count][: self.point_count]
            for label, names in found.keypoint_names.items()
            if self.point_count
        }

    def target(self, *, must_flip: bool) -> Objects:
        named = [mirrored_pairs(names) for names in self.point_names.values()] or [[]]
        shared = [pair for pair in named[0] if all(pair in pairs for pairs in named)]
        x, y, visibility = _POINT_KEYS
        pairs, count = self.found.flip_pairs or shared, self.point_count
        names = [*self.attributes, *(["category_id"] if self.found.keeps_ids else [])]
        features = {n.replace("is_", "is"): OBJECT_PREFIX + n for n in names if n != "view"}
        target = Objects(
            BOX_KEYS,  # type: ignore[arg-type]
            OBJECT_LABEL_KEY,
            OBJECT_MASK_KEY if self.has_masks else None,
            Keypoints((x, y), True, pairs, visibility=visibility, count=count) if count else None,
            format="xyxy",
            normalized=True,
            features=features or None,
            classes=self.found.classes.captions() or [Unnamed(0)],
        )
        if must_flip and any(own != shared for own in named):
            raise SchemaError(
                "The classes name their keypoints in different ways, so a flip can swap only the "
                "left and right points that all of them have in the same places.",
                [{"targets": {"objects": target}}],
            )
        return target


class ObjectColumns:
    """Those of one split. It finds the bad annotations, whose images then have no objects."""

    def __init__(
        self, layout: ObjectLayout, images: Sequence[ImageObjects], frames: Sequence[Frame]
    ) -> None:
        self._layout, self._images, self._frames = layout, images, frames
        self._gather()
        self._check_counts()
        self._check_boxes()
        if layout.point_count:
            self._check_points()
        if any(image.problem and image.objects for image in images):
            self._gather()
        self._require_usual_reading()

    def _gather(self) -> None:
        own = [() if image.problem else image.objects for image in self._images]
        self._counts = np.array(list(map(len, own)), np.int64)
        self._objects = [one for objects in own for one in objects]
        self._owners = np.repeat(np.arange(len(own)), self._counts)
        sides = np.array([frame.size[::-1] for frame in self._frames], float).reshape(-1, 2)
        in_fractions = np.array([image.in_fractions for image in self._images], bool)
        # For each object: its image's width and height, and those as the annotations count them.
        self._sides, self._in_pixels = sides[self._owners], ~in_fractions[self._owners]
        self._units = np.where(self._in_pixels[:, None], self._sides, 1)
        self._written = np.array([one.box for one in self._objects], float).reshape(-1, 2, 2)
        self._corners = self._written / self._units[:, None]

    def _fail(self, is_bad: np.ndarray, problem: Callable[[int], str]) -> None:
        for number in np.flatnonzero(is_bad).tolist():
            self._images[self._owners[number]].fail(self._objects[number].where, problem(number))

    def _check_counts(self) -> None:
        most = limits()
        for name in ("objects", "masks") if self._layout.has_masks else ("objects",):
            for position in np.flatnonzero(self._counts > getattr(most, name)).tolist():
                image = self._images[position]
                problem = f"it has {len(image.objects):,} objects, which is {most.over(name, name)}"
                image.fail(image.where, problem)

    def _far_outside(self, number: int) -> str:
        if not self._in_pixels[number]:
            return "reaches far outside the image. It must be in fractions, not in pixels"
        return "reaches far outside the image of {:g}x{:g}".format(*self._sides[number])

    def _check_boxes(self) -> None:
        def fail(is_bad: np.ndarray, problem: Callable[[int], str]) -> None:
            about = "its box, from ({:g}, {:g}) to ({:g}, {:g}), "
            self._fail(is_bad, lambda n: about.format(*self._objects[n].box) + problem(n))

        starts, ends = self._written[:, 0], self._written[:, 1]
        extents = ends - starts
        fail((extents < 0).any(1), lambda _: "is inverted: it has a negative width or height")
        is_tiny = ((extents > 0) & (extents <= 1) & (starts <= 1)).all(1)
        is_tiny &= (self._written % 1).any((1, 2)) & self._in_pixels
        fail(is_tiny, lambda _: "seems to be in fractions, but must be in pixels")
        fail((np.abs(self._corners - 0.5) > 0.5 + _MAX_OUTSIDE).any((1, 2)), self._far_outside)
        lies_beyond = (self._corners[:, 0] > 1 + _WELL_OUTSIDE).any(1)
        fits_swapped = (ends <= self._units[:, ::-1]).all(1)
        swapped = "lies outside the image, and would fit if x and y were swapped"
        fail(lies_beyond & fits_swapped, lambda _: swapped)

    def _points(self) -> np.ndarray:
        """N×P×3, in fractions. A point that was not labelled is at (0, 0)."""
        points = np.zeros((len(self._objects), self._layout.point_count, 3), np.float32)
        for number, one in enumerate(self._objects):
            if one.keypoints is not None:
                own = one.keypoints / (*self._units[number], 1)
                points[number, : len(own)] = own * (own[:, 2:] > 0)
        return points

    def _check_points(self) -> None:
        fractions = self._points()[:, :, :2]
        largest = np.abs(fractions).max(1) * self._units
        is_tiny = (largest.max(1) < 1) & largest.any(1) & (self._written.max((1, 2)) > 2)
        self._fail(is_tiny, lambda _: "its keypoints seem to be in fractions, not in pixels")
        is_far = (np.abs(fractions - 0.5) > 0.5 + _MAX_OUTSIDE).any((1, 2))
        self._fail(is_far, lambda number: f"a keypoint {self._far_outside(number)}")

    def _require_usual_reading(self) -> None:
        """A box may reach outside its image, but a whole set does so in telling ways."""

        def images_with(is_so: np.ndarray) -> set[int]:
            return set(self._owners[is_so.any((1, 2))].tolist())

        swapped = np.abs(self._corners * (self._sides / self._sides[:, ::-1])[:, None] - 0.5) - 0.5
        beyond = images_with(self._corners > 1 + _WELL_OUTSIDE)
        before = images_with(self._corners < -_WELL_OUTSIDE)
        only_swapped = beyond - images_with(swapped > 1 / self._sides.min(1)[:, None, None])
        only_as_written = images_with(swapped > _WELL_OUTSIDE) - beyond - before
        if len(only_swapped) > len(only_as_written):
            raise TonearmError(
                f"{self._images[min(only_swapped)].where}: x and y seem to be swapped. The boxes "
                f"of {counted(len(only_swapped), 'image')} reach well outside, and would fit the "
                "other way round."
            )
        if not before and len(beyond) >= max(_MIN_IMAGES_OUTSIDE, len(self._images) // 4 + 1):
            raise TonearmError(
                f"{self._images[min(beyond)].where}: boxes reach well beyond the right or the "
                f"bottom of {len(beyond):,} of {len(self._images):,} images, and never beyond the "
                "other sides. Corners were given for sizes, or the images were resized."
            )

    def _upright(self, fractions: np.ndarray) -> np.ndarray:
        """In place, for N×K×2 points."""
        orientations = np.array([frame.orientation for frame in self._frames])[self._owners]
        for orientation in set(np.unique(orientations).tolist()) - {1}:
            chosen = orientations == orientation
            fractions[chosen] = Frame((1, 1), orientation).upright_points(fractions[chosen])
        return fractions

    def columns(self) -> tuple[dict[str, Column], "ObjectSupplier"]:
        layout, found, counts = self._layout, self._layout.found, self._counts
        boxes = np.sort(self._upright(self._corners), axis=1).reshape(-1, 4)
        labels = np.array([found.numbers[one.label] for one in self._objects], np.int64)
        names = {label: stored_text(name) for label, name in found.classes.names.items()}
        columns = {key: Column.of_numbers(boxes[:, n], counts) for n, key in enumerate(BOX_KEYS)}
        own = {
            "class/label": Column.of_numbers(labels, counts),
            "class/text": Column.of_strings([names[label] for label in labels.tolist()], counts),
            **{name: self._attribute(name, boxes) for name in layout.attributes},
        }
        if found.keeps_ids:
            ids = np.array([int(one.label) for one in self._objects], np.int64)
            own["category_id"] = Column.of_numbers(ids, counts)
        if layout.point_count:
            points = self._points()
            seen = points[:, :, 2].astype(np.int64)
            fractions = self._upright(points[:, :, :2]) * (seen[:, :, None] > 0)
            values = fractions[:, :, 0], fractions[:, :, 1], seen
            for key, one in zip(_POINT_KEYS, values, strict=True):
                columns[key] = Column.of_numbers(one, counts * layout.point_count)
            own["keypoint/num"] = Column.of_numbers((seen > 0).sum(1), counts)
        columns |= {OBJECT_PREFIX + key: column for key, column in own.items()}
        # Joining them would hold them twice, and they are most of a large file's memory.
        masks = [one.mask for one in self._objects] if layout.has_masks else None
        starts = np.concatenate([[0], np.cumsum(counts)])
        return columns, ObjectSupplier(starts, labels, masks, self._frames, layout.point_names)

    def _attribute(self, name: str, boxes: np.ndarray) -> Column:
        given: list[Any] = [(one.attributes or {}).get(name) for one in self._objects]
        if name == "view":
            return Column.of_strings([stored_text(v or "Unspecified") for v in given], self._counts)
        if name != "area":
            return Column.of_numbers(np.array([v or 0 for v in given], np.int64), self._counts)
        areas = np.array(given, float)
        of_boxes = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * self._sides.prod(axis=1)
        return Column.of_numbers(np.where(np.isnan(areas), of_boxes, areas), self._counts)


@dataclass(frozen=True)
class ObjectSupplier:
    """The features that would take too much memory to hold for every object."""

    # The number of each record's first object.
    starts: np.ndarray
    labels: np.ndarray
    masks: Sequence[bytes] | None
    frames: Sequence[Frame]
    point_names: Mapping[int, list[bytes]]

    @property
    def keys(self) -> tuple[str, ...]:
        present = {OBJECT_MASK_KEY: self.masks, POINT_NAMES_KEY: self.point_names}
        return tuple(key for key, held in present.items() if held)

    def __call__(self, position: int, key: str) -> Example:
        numbers, frame = range(*self.starts[position : position + 2]), self.frames[position]
        if key == POINT_NAMES_KEY:
            usual = max(self.point_names.values(), key=lambda names: sum(map(bool, names)))
            lists = (self.point_names.get(self.labels[number], usual) for number in numbers)
            return {key: [name for names in lists for name in names]}
        assert self.masks
        drawn = (draw_mask(self.masks[number], frame.size) for number in numbers)
        return {key: [encode_mask(frame.upright_grid(mask)) for mask in drawn]}
