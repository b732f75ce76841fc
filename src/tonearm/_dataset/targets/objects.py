"""Boxes and keypoints, with all that is stored for each object."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._checks import limits
from tonearm._conventions.targets import named_flip_pairs, with_named_format
from tonearm._dataset.targets.masks import MaskForm
from tonearm._dataset.targets.reader import (
    Binding,
    FeatureClasses,
    Moved,
    TargetReader,
    bad_annotation,
)
from tonearm._errors import UsageError
from tonearm._records.features import Example, Values
from tonearm._schema.numbers import NumberForm, are_fractions, corners, keys_of
from tonearm._suggest.targets import (
    BOX_FORMATS,
    TargetSample,
    misfits_by_format,
    objection_to_units,
    other_mask_scale,
)
from tonearm.targets import Keypoints, Objects


def _completed_boxes(spec: Objects, binding: Binding) -> tuple[Objects, NumberForm]:
    """`spec` with its format and units, which the sampled boxes must fit."""
    sample = binding.sample
    is_assumed = sample.box_format and (binding.is_usual or not spec.format)
    spec = with_named_format(spec, sample)
    keys = keys_of(spec.boxes)
    examples = sample.with_key(keys[0])
    form = NumberForm.of(keys[0], list(examples.values()), spec.dtype)
    if binding.is_declared and spec.format and spec.normalized is not None:
        return spec, form
    rows = {record: form.rows(example, keys, 4) for record, example in examples.items()}
    fractions, has_units = are_fractions(list(rows.values())), spec.normalized is not None
    if has_units and rows and spec.normalized != fractions:
        units = "fractions" if fractions else "pixels"
        problem = f"The boxes under {keys[0]!r} are in {units}."
        raise binding.error(problem, replace(spec, normalized=fractions))
    misfits = misfits_by_format(rows, sample)
    tolerated = max(len(rows) // 4, 1)
    if spec.format is None:
        likely: list[Any] = sorted(BOX_FORMATS, key=misfits.__getitem__)
        fitting = [replace(spec, format=name) for name in likely if misfits[name] <= tolerated]
        raise binding.error(
            f"Nothing gives the format of the boxes under {keys[0]!r}. Check your choice with "
            "`tonearm preview`.",
            *(fitting or (replace(spec, format=name, normalized=fractions) for name in likely)),
        )
    if is_assumed and misfits[spec.format] > misfits["xyxy"] == 0:
        raise binding.error(
            f"The boxes under {keys[0]!r} fit their images as corners, and not as {spec.format}.",
            replace(spec, format="xyxy"),
            replace(spec, normalized=fractions),
        )
    swapped: Any = {"xyxy": "yxyx", "yxyx": "xyxy"}.get(spec.format)
    if swapped and misfits[swapped] == 0 and misfits[spec.format] > tolerated:
        problem = f"The boxes under {keys[0]!r} fit their images only with x and y swapped."
        raise binding.error(problem, replace(spec, format=swapped))
    points = {record: np.vstack(corners(rows[record], spec.format)) for record in rows}
    if has_units:
        return spec, form
    spec = replace(spec, normalized=fractions)
    if objection := objection_to_units(sample, keys[0], points, fractions):
        raise binding.error(f"{objection} If they are right as they are, say so.", spec)
    return spec, form


@dataclass(frozen=True)
class PointSource:
    """A `Keypoints` with every argument filled in."""

    spec: Keypoints
    form: NumberForm

    @classmethod
    def of(
        cls, spec: Keypoints, binding: Binding, owners: Callable[[Example], int]
    ) -> "PointSource":
        """`owners(example)` is the number of a record's objects, or 1 for an image's points."""
        sample, keys = binding.sample, keys_of(spec.key)
        examples = sample.with_key(keys[0])
        form = NumberForm.of(keys[0], list(examples.values()), spec.dtype)
        if binding.is_declared and spec.count and spec.normalized is not None:
            return cls(spec, form)
        flat = {record: form.rows(e, keys, 1)[:, 0] for record, e in examples.items()}
        if spec.visibility is None and len(keys) == 1 and _are_triples(list(flat.values())):
            spec = replace(spec, visibility=True)
        if spec.visibility is None and len(keys) == 1 and _have_third_values(list(flat.values())):
            raise UsageError(
                f"Every third value under {keys[0]!r} is unlike the others. If it is a score that "
                "is above 0 for a labelled point, pass visibility=True. If the values are pairs, "
                "pass visibility=False. A depth is not read."
            )
        width = 3 if spec.visibility is True else 2
        if spec.count is None:
            each = Counter(
                len(flat[r]) / width / n for r, e in examples.items() if (n := owners(e))
            )
            count = each.most_common(1)[0][0] if each else 0
            if not count or count != math.floor(count):
                raise UsageError(
                    f"The values under {keys[0]!r} are not a whole number of points. If each has a "
                    "third value, pass visibility=True."
                )
            spec = replace(spec, count=int(count))
        points = {r: v.reshape(-1, width)[:, :2] for r, v in flat.items() if len(v) % width == 0}
        fractions = are_fractions(list(points.values()))
        if not fractions:
            _require_order(spec, points, sample.image_sizes(list(points)))
        step = 1 if spec.order == "xy" else -1
        labelled = {r: p[(p != -1).any(axis=1)][:, ::step] for r, p in points.items()}
        if spec.normalized is None:
            spec = replace(spec, normalized=fractions)
            if objection := objection_to_units(sample, keys[0], labelled, fractions):
                raise UsageError(
                    f"{objection} If they are right as they are, give their Keypoints "
                    f"normalized={fractions}."
                )
        return cls(spec, form)

    def native(self) -> _native.PointLayout:
        spec, keys = self.spec, keys_of(self.spec.key)
        if isinstance(spec.visibility, str):
            keys = (*keys, spec.visibility)
        count = spec.count or 0
        mirrored = list(range(count))
        for left, right in spec.flip_pairs:
            mirrored[left], mirrored[right] = right, left
        return _native.PointLayout(
            self.form.native(keys, bool(spec.normalized)),
            count=count,
            has_visibility=bool(spec.visibility),
            y_first=spec.order == "yx",
            mirrored=mirrored,
        )


def _are_triples(rows: list[Any]) -> bool:
    """As in COCO, where the third value of each point is 0, 1 or 2."""
    return bool(rows) and all(len(r) % 3 == 0 and np.isin(r[2::3], (0, 1, 2)).all() for r in rows)


def _have_third_values(rows: list[Any]) -> bool:
    """Scores among pixels, as OpenPose gives, or signed depths among fractions, as MediaPipe."""
    if not rows or any(len(row) % 3 or not len(row) for row in rows):
        return False
    triples = np.concatenate(rows).reshape(-1, 3)
    points, thirds = triples[:, :2], triples[:, 2]
    are_scores = np.abs(thirds).max() <= 2 < np.median(points)
    return bool(are_scores or ((thirds < 0).mean() > 0.25 and (points < 0).mean() < 0.02))


def _require_order(
    spec: Keypoints, points: Mapping[int, Any], sizes: Mapping[int, tuple[int, int]]
) -> None:
    outside = {
        order: sum((points[r] > 1.05 * np.array(size[::step])).any() for r, size in sizes.items())
        for order, step in (("xy", -1), ("yx", 1))
    }
    other = "yx" if spec.order == "xy" else "xy"
    if outside[other] == 0 and outside[spec.order] > max(len(sizes) // 4, 1):
        raise UsageError(
            f"The points under {keys_of(spec.key)[0]!r} fit their images only with x and y "
            f'swapped. If they are stored that way, pass order="{other}".'
        )


class KeypointsReader(TargetReader):
    def __init__(self, spec: Keypoints, binding: Binding) -> None:
        self._source = PointSource.of(spec, binding, lambda example: 1)
        self.count = self._source.spec.count or 0

    def native(self) -> _native.PointLayout:
        return self._source.native()

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        return moved.points

    def described(self) -> Keypoints:
        return self._source.spec


class ObjectsReader(TargetReader):
    def __init__(self, spec: Objects, binding: Binding) -> None:
        spec, self._form = _completed_boxes(spec, binding)
        self._spec, self._sample = spec, binding.sample
        self._is_from_schema = binding.is_declared and binding.split.options.schema is not None
        sample = binding.sample
        is_unscaled = spec.masks and not (spec.mask_scale or binding.is_declared)
        if is_unscaled and (scale := other_mask_scale(spec, self._form, sample)):
            raise binding.error(
                f"The masks under {spec.masks!r} are not the size of their images, but match "
                f"their boxes at a scale of {scale:g}.",
                replace(spec, mask_scale=scale),
            )
        self._points = None
        if isinstance(spec.keypoints, Keypoints):
            self._points = PointSource.of(spec.keypoints, binding, self._count)
            if binding.is_usual and not named_flip_pairs(sample, keys_of(spec.keypoints.key)[0])[1]:
                raise binding.error(
                    "The objects name their keypoints in different ways, so a flip can swap only "
                    "the left and right points that all of them have in the same places.",
                    spec,
                )
        self._classes = FeatureClasses(binding, spec, spec.labels) if spec.labels else None
        self._others = dict(spec.features or {})
        if not spec.crowds and "iscrowd" not in self._others:
            raise UsageError('crowds=False needs features={"iscrowd": KEY}.')
        self._dtypes = {key: _dtype_of(sample, key) for key in self._others.values()}
        self.features = (*(keys_of(spec.labels) if spec.labels else ()), *self._others.values())

    @cached_property
    def _masks(self) -> MaskForm | None:
        """Found only when it is needed, since a folder's masks are drawn as they are read."""
        key, scale = self._spec.masks, self._spec.mask_scale or 1
        return MaskForm.of(key, self._sample, None, scale, self._count) if key else None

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
        if self._spec.masks:
            objects["masks"] = moved.pixels
        if self._points:
            objects["keypoints"] = moved.points
        for name, key in self._others.items():
            objects[name] = self._kept_values(key, stored[key], moved)
        if not self._spec.crowds and (is_crowd := np.asarray(objects["iscrowd"]) != 0).any():
            kept = np.flatnonzero(~is_crowd)
            return {
                name: [v[n] for n in kept] if isinstance(v, list) else v[kept]
                for name, v in objects.items()
            }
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
        classes = self._spec.classes
        if self._classes and not self._is_from_schema:
            classes = self._classes.found.listed()
        points = self._points.spec if self._points else None
        return replace(self._spec, keypoints=points, classes=classes)


def _dtype_of(sample: TargetSample, key: str) -> np.dtype[Any] | None:
    """None for bytes."""
    for example in sample.with_key(key).values():
        return getattr(example[key], "dtype", None)
    return np.dtype(np.int64)
