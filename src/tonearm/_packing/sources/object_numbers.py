"""Giving objects the numbers that their classes have in a larger set."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from tonearm._dataset.targets.keypoint_names import keypoint_names
from tonearm._errors import listing
from tonearm._packing.geometry import Reshaping
from tonearm._packing.items import Annotated, BadAnnotation, Item, Items
from tonearm._records.features import Example

OBJECT_LABEL_KEY = "image/object/class/label"


class RenumberedObjects:
    def __init__(
        self,
        items: Items,
        numbers: Mapping[int, int],
        keypoints: Mapping[int, list[bytes]] | None = None,
    ) -> None:
        """`keypoints` has the names of each class's points in the larger set."""
        self._items = items
        self._numbers = numbers
        self._keypoints = keypoints or {}

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        loaded = self._items.load(positions)
        return [item if isinstance(item, str) else self._item(item) for item in loaded]

    def describe(self, position: int) -> str:
        return self._items.describe(position)

    def _item(self, item: Item) -> Item | str:
        if item.annotate:
            return item._replace(annotate=partial(self._annotate, item.annotate))
        features = item.features or {}
        labels = map(int, features.get(OBJECT_LABEL_KEY, []))
        if unnamed := [label for label in labels if label not in self._numbers]:
            return f"its object's label, {unnamed[0]}, has no name to join it by"
        try:
            return item._replace(features=self._renumbered(features))
        except BadAnnotation as error:
            return str(error)

    def _annotate(
        self, annotate: Callable[[Reshaping], Annotated], reshaping: Reshaping
    ) -> Annotated:
        annotated = annotate(reshaping)
        return annotated._replace(features=self._renumbered(annotated.features))

    def _renumbered(self, features: Example) -> Example:
        if not len(labels := features.get(OBJECT_LABEL_KEY, [])):
            return features
        numbers = np.array([self._numbers[int(label)] for label in labels], np.int64)
        for number, names in zip(numbers.tolist(), keypoint_names(features), strict=False):
            if (usual := self._keypoints.get(number, names)) != names:
                raise BadAnnotation(
                    f"its keypoints are {_shown(names)}, but the set's are {_shown(usual)}. Give "
                    "both the same points, in the same order"
                )
        return features | {OBJECT_LABEL_KEY: numbers}


def _shown(names: list[bytes]) -> str:
    return listing((name.decode(errors="replace") for name in names), len(names))
