"""An image's objects, as the features that TensorFlow's Object Detection API reads."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tonearm._errors import counted, warn
from tonearm._limits import Limits, limits
from tonearm._packing.annotations import box_checks
from tonearm._packing.annotations.mask_pngs import encode_mask
from tonearm._packing.annotations.objects import (
    Box,
    ClassNumbers,
    ImageObjects,
    ObjectSet,
    SourceObject,
)
from tonearm._packing.annotations.polygons import fill_polygons
from tonearm._packing.annotations.rle import RunLengths
from tonearm._packing.geometry import Reshaping, Size
from tonearm._packing.items import Annotated, BadAnnotation
from tonearm._records.features import Example

_PREFIX = "image/object/"
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_UNSPECIFIED_VIEW = "Unspecified"


@dataclass(frozen=True)
class ObjectSchema:
    """What any object of the set has, every object is given, so that all records parse alike."""

    classes: ClassNumbers
    attributes: frozenset[str]
    has_masks: bool
    keypoint_count: int
    keypoint_names: Mapping[int, list[str]]
    limits: Limits

    @classmethod
    def of(cls, found: ObjectSet) -> "ObjectSchema":
        objects = [one for image in found.images.values() for one in image.objects]
        if found.images and not objects and not any(p.problem for p in found.images.values()):
            warn(f"{next(iter(found.images.values())).where}: no image of the set has an object.")
        without_mask = [one for one in objects if one.mask is None]
        has_masks = len(without_mask) < len(objects)
        if has_masks and without_mask:
            warn(
                f"{without_mask[0].where}: it has no mask, though other objects do. An empty one "
                f"was stored for {counted(len(without_mask), 'object')}."
            )
        return cls(
            found.classes,
            frozenset(name for one in objects for name in one.attributes),
            has_masks,
            max((len(one.keypoints) for one in objects if one.keypoints is not None), default=0),
            found.keypoint_names or {},
            limits(),
        )

    def names_of_keypoints(self, label: int) -> list[bytes]:
        names = self.keypoint_names.get(label) or max(self.keypoint_names.values(), key=len)
        padded = names + [""] * (self.keypoint_count - len(names))
        return [_text(name) for name in padded[: self.keypoint_count]]


@dataclass(frozen=True)
class ObjectAnnotation:
    image: ImageObjects
    schema: ObjectSchema

    @property
    def where(self) -> str:
        return self.image.where

    def stated_size(self) -> Size | None:
        return self.image.size

    def features(self, reshaping: Reshaping) -> Annotated:
        """`reshaping` starts from the image that the annotations are of."""
        image, schema = self.image, self.schema
        self._check_counts()
        corners, masks, keypoints = [], [], []
        for one in image.objects:
            try:
                mask = self._mask(one, reshaping.before) if schema.has_masks else None
                box = one.box or _box_around(mask)
                corners.append(self._corners(one, box, reshaping.before))
                if mask is not None:
                    masks.append(encode_mask(reshaping.grid(mask)))
                if schema.keypoint_count:
                    keypoints.append(self._keypoints(one, box, reshaping))
            except BadAnnotation as error:
                raise BadAnnotation(f"{one.where}: {error}") from None

        as_given = np.reshape(corners, (-1, 2, 2))
        boxes = np.sort(reshaping.turn.points(as_given), axis=1).reshape(-1, 4)
        labels = [schema.classes.numbers[one.label] for one in image.objects]
        features: Example = {
            f"bbox/{edge}": _floats(boxes[:, column]) for column, edge in enumerate(_EDGES)
        }
        features["class/label"] = np.array(labels, np.int64)
        features["class/text"] = [_text(schema.classes.names[label]) for label in labels]
        features |= self._attributes(boxes, reshaping)
        if schema.has_masks:
            features["mask"] = masks
        if schema.keypoint_count:
            features |= self._keypoint_features(np.array(keypoints), labels)
        features = {_PREFIX + key: values for key, values in features.items()}
        features["image/source_id"] = [_text(image.source_id or "")]
        places = [one.where for one in image.objects]
        signs = box_checks.box_signs(as_given, reshaping.before, places)
        return Annotated(features, signs, len(labels))

    def _check_counts(self) -> None:
        count, most = len(self.image.objects), self.schema.limits
        if count > most.objects:
            limit = most.over("objects", "objects")
        elif self.schema.has_masks and count > most.masks:
            limit = most.over("masks", "masks")
        else:
            return
        raise BadAnnotation(f"{self.where}: the image has {count:,} objects, which is {limit}")

    def _unit(self, size: Size) -> tuple[int, int]:
        """The image's width and height, as the annotations count them."""
        return (1, 1) if self.image.in_fractions else (size[1], size[0])

    def _corners(self, one: SourceObject, box: Box, size: Size) -> np.ndarray:
        box_checks.check_box(box, size, self.image.in_fractions)
        if isinstance(one.mask, list) and not self.image.in_fractions:
            box_checks.check_points(np.concatenate(one.mask), box, "polygons")
        corners: np.ndarray = np.reshape(box, (2, 2)) / self._unit(size)
        return corners

    def _mask(self, one: SourceObject, size: Size) -> np.ndarray:
        if isinstance(one.mask, RunLengths):
            if one.mask.size != size:
                raise BadAnnotation(
                    f"its RLE's size is {list(one.mask.size)}, but the image's height and width "
                    f"are {list(size)}"
                )
            return one.mask.to_mask()
        scale = size[::-1] if self.image.in_fractions else (1, 1)
        return fill_polygons([polygon * scale for polygon in one.mask or []], size)

    def _keypoints(self, one: SourceObject, box: Box, reshaping: Reshaping) -> np.ndarray:
        """A point that was not labelled stays at (0, 0)."""
        padded = np.zeros((self.schema.keypoint_count, 3))
        if one.keypoints is None:
            return padded
        labelled = np.flatnonzero(one.keypoints[:, 2])
        points = one.keypoints[labelled, :2]
        if not self.image.in_fractions:
            box_checks.check_points(points, box, "keypoints")
        fractions = points / self._unit(reshaping.before)
        box_checks.check_keypoints_near(fractions, reshaping.before, self.image.in_fractions)
        padded[labelled, :2] = reshaping.turn.points(fractions)
        padded[labelled, 2] = one.keypoints[labelled, 2]
        return padded

    def _keypoint_features(self, keypoints: np.ndarray, labels: list[int]) -> Example:
        x, y, visibility = keypoints.reshape(-1, self.schema.keypoint_count, 3).transpose(2, 0, 1)
        features: Example = {
            "keypoint/x": _floats(x),
            "keypoint/y": _floats(y),
            "keypoint/visibility": visibility.astype(np.int64).ravel(),
            "keypoint/num": (visibility > 0).sum(axis=1, dtype=np.int64),
        }
        if self.schema.keypoint_names:
            names = map(self.schema.names_of_keypoints, labels)
            features["keypoint/text"] = [name for listed in names for name in listed]
        return features

    def _attributes(self, boxes: np.ndarray, reshaping: Reshaping) -> Example:
        features: Example = {}
        for name in self.schema.attributes:
            given = [one.attributes.get(name) for one in self.image.objects]
            if name == "view":
                features[name] = [_text(str(view or _UNSPECIFIED_VIEW)) for view in given]
            elif name == "area":
                resize = reshaping.resize
                scaled = np.array(given, float) * (resize.scale(0) * resize.scale(1))
                of_boxes = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * np.prod(resize.after)
                features[name] = _floats(np.where(np.isnan(scaled), of_boxes, scaled))
            else:
                features[name] = np.array([flag or 0 for flag in given], np.int64)
        return features


def _box_around(mask: np.ndarray | None) -> Box:
    if mask is None or not mask.any():
        return 0, 0, 0, 0
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _floats(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).ravel()


def _text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
