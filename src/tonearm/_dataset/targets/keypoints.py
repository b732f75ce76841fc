"""Keypoints, of a whole image or of each object."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._dataset.targets.evidence import (
    NumberForm,
    are_fractions,
    image_sizes,
    records_with,
    review_coordinates,
)
from tonearm._dataset.targets.reader import Moved, TargetReader, keys_of
from tonearm._errors import UsageError
from tonearm._records.features import Example, Values
from tonearm.targets import Keypoints


@dataclass(frozen=True)
class PointSource:
    """A `Keypoints` with nothing left to infer."""

    spec: Keypoints
    form: NumberForm

    @classmethod
    def of(cls, spec: Keypoints, split: Split, owners: Callable[[Example], int]) -> "PointSource":
        """`owners(example)` is the number of a record's objects, or 1 for an image's points."""
        keys = keys_of(spec.key)
        examples = records_with(split, keys[0])
        form = NumberForm.of(keys[0], list(examples.values()), spec.dtype)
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
        if (last := max(map(max, spec.flip_pairs), default=0)) >= (spec.count or 0):
            raise UsageError(f"flip_pairs names point {last}, but there are only {spec.count}.")
        points = {r: v.reshape(-1, width)[:, :2] for r, v in flat.items() if len(v) % width == 0}
        fractions = are_fractions(list(points.values()))
        if spec.normalized is None:
            spec = replace(spec, normalized=fractions)
        if not fractions:
            _require_order(spec, points, image_sizes(split, list(points)))
        step = 1 if spec.order == "xy" else -1
        labelled = {r: p[(p != -1).any(axis=1)][:, ::step] for r, p in points.items()}
        review_coordinates(split, keys[0], labelled, bool(spec.normalized))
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
    def __init__(self, spec: Keypoints, split: Split) -> None:
        self._source = PointSource.of(spec, split, lambda example: 1)
        self.count = self._source.spec.count or 0

    def native(self) -> _native.PointLayout:
        return self._source.native()

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        return moved.points

    def described(self) -> Keypoints:
        return self._source.spec
