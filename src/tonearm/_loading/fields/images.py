"""The fields that hold images."""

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
    """The whole images as bytes, at the size of the first recipe's images."""

    def __init__(self, spec: LoaderSpec) -> None:
        super().__init__(spec)
        self._view = next(iter(spec.plans))
        self.needs = Needs(views=(self._view,), display=True)

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        view = batch.views[self._view]
        images = batch.native.images(len(batch.views), view.planar)
        images = view.empty.astype(np.uint8) if images is None else batch.kept(images)
        return self.spec.framework.images(images, view.planar, None)
