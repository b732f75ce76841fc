"""Boxes, with all that is stored for each object."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._dataset.targets.boxes import settle_boxes
from tonearm._dataset.targets.evidence import records_with
from tonearm._dataset.targets.keypoints import PointSource
from tonearm._dataset.targets.mask_scale import judged_mask_scale
from tonearm._dataset.targets.masks import MaskForm
from tonearm._dataset.targets.names import ClassList
from tonearm._dataset.targets.reader import Moved, TargetReader, bad_annotation, keys_of
from tonearm._limits import limits
from tonearm._records.features import Example, Values
from tonearm.targets import Keypoints, Objects


class ObjectsReader(TargetReader):
    def __init__(self, spec: Objects, split: Split) -> None:
        self._spec, self._form = settle_boxes(spec, split)
        self._masks = None
        if spec.masks:
            scale = spec.mask_scale or judged_mask_scale(self._spec, self._form, split)
            self._spec = replace(self._spec, mask_scale=scale)
            self._masks = MaskForm.of(spec.masks, split, None, scale or 1, self._count)
        self._points = None
        if isinstance(spec.keypoints, Keypoints):
            self._points = PointSource.of(spec.keypoints, split, self._count)
        self._classes = ClassList(split, spec.labels, spec.classes) if spec.labels else None
        self._others = dict(spec.features or {})
        self._dtypes = {key: _dtype_of(split, key) for key in self._others.values()}
        self.features = (*(keys_of(spec.labels) if spec.labels else ()), *self._others.values())

    def _count(self, example: Example) -> int:
        return len(self._form.rows(example, keys_of(self._spec.boxes), 4))

    def native(self) -> _native.ObjectsLayout:
        spec, most = self._spec, limits()
        return _native.ObjectsLayout(
            self._form.native(keys_of(spec.boxes), bool(spec.normalized)),
            format=_native.BoxFormat[str(spec.format)],
            masks=self._masks.native(spec.mask_scale or 1) if self._masks else None,
            keypoints=self._points.native() if self._points else None,
            min_visible=spec.min_visible,
            min_size=spec.min_size,
            max_objects=most.objects,
            max_masks=most.masks,
        )

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> dict[str, Any]:
        objects: dict[str, Any] = {"boxes": moved.boxes}
        for key, values in stored.items():
            if len(values) != moved.stored_count:
                raise bad_annotation(
                    f"its lists have unequal lengths: {moved.stored_count} boxes, and "
                    f"{len(values)} values under {key!r}"
                )
        if self._classes:
            objects["labels"] = self._classes.ids(stored[self._classes.key])[moved.kept]
        if self._masks:
            objects["masks"] = moved.pixels
        if self._points:
            objects["keypoints"] = moved.points
        for name, key in self._others.items():
            objects[name] = self._kept_values(key, stored[key], moved)
        return objects

    def _kept_values(self, key: str, values: Values, moved: Moved) -> Any:
        dtype = self._dtypes[key]
        if len(values) and getattr(values, "dtype", None) != dtype:
            raise bad_annotation(f"its values under {key!r} are of another type than the others'")
        if dtype is None:
            return [values[number] for number in moved.kept]
        return np.asarray(values, dtype)[moved.kept]

    def empty(self) -> dict[str, Any]:
        """The value of an image with no pixels and no objects."""
        points = (self._points.spec.count or 0) if self._points else 0
        moved = Moved(
            np.empty((0, 4), np.float32),
            np.empty(0, np.int64),
            0,
            np.empty((0, points, 3), np.float32),
            np.empty((0, 0, 0), np.uint8),
        )
        return self.read(moved, {key: [] for key in self.features})

    def described(self) -> Objects:
        return replace(
            self._spec,
            keypoints=self._points.spec if self._points else None,
            classes=self._classes.names if self._classes else self._spec.classes,
        )


def _dtype_of(split: Split, key: str) -> np.dtype[Any] | None:
    """None for bytes."""
    for example in records_with(split, key).values():
        return getattr(example[key], "dtype", None)
    return np.dtype(np.int64)
