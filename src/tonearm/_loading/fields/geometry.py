"""The fields that say where a recipe has put each image."""

from typing import Any

from tonearm._errors import UsageError
from tonearm._loading.fields.field import Field, FilledBatch, Needs
from tonearm._loading.spec import LoaderSpec


class SizeField(Field):
    """The height and width of each image, before the batch is padded."""

    def __init__(self, spec: LoaderSpec, view: str) -> None:
        super().__init__(spec)
        self._view = view
        self.needs = Needs(views=(view,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.sizes(self._view))


class TransformField(Field):
    """The matrix from each image's stored coordinates to its output coordinates."""

    def __init__(self, spec: LoaderSpec, view: str) -> None:
        super().__init__(spec)
        require_traceable(spec, view, "transform")
        self._view = view
        self.needs = Needs(views=(view,), transforms=(view,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        transforms = batch.native.transforms(batch.buffer_of(self._view))
        return self.spec.framework.array(batch.kept(transforms))


def require_traceable(spec: LoaderSpec, view: str, field: str) -> None:
    if functions := spec.plans[view].functions:
        raise UsageError(
            f"{functions[0]} may move the pixels, and {field!r} cannot follow it. Use tonearm's "
            "own ops, or apply your function to the batch."
        )
