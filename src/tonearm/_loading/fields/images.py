"""The fields that hold pictures."""

from typing import Any

import numpy as np

from tonearm._loading.fields.field import Field, FilledBatch, Needs
from tonearm._loading.spec import LoaderSpec


class ImageField(Field):
    """The images of one view."""

    def __init__(self, spec: LoaderSpec, view: str) -> None:
        super().__init__(spec)
        self._view = view
        self.needs = Needs(views=(view,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return batch.views[self._view].hand_over(batch.images[self._view])


class DisplayField(Field):
    """The whole pictures as bytes, at the size of the first recipe's images."""

    def __init__(self, spec: LoaderSpec) -> None:
        super().__init__(spec)
        self._view = next(iter(spec.plans))
        self.needs = Needs(views=(self._view,), display=True)

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        view = batch.views[self._view]
        pictures = batch.native.images(len(batch.views), view.planar)
        pictures = view.empty.astype(np.uint8) if pictures is None else batch.kept(pictures)
        return self.spec.framework.images(pictures, view.planar, None)
