"""From a filled native batch to the tuple that the user asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.failures import bad_slots
from tonearm._dataset.labels import MISSING
from tonearm._errors import UsageError, suggestion, warn
from tonearm._loading.frameworks import NumPy
from tonearm._recipes.plan import Plan
from tonearm._records.features import Numbers

_FIELDS = ("image", "label", "index", "display")
_FEATURE = "feature:"


class Assembler:
    def __init__(
        self,
        dataset: Dataset,
        plan: Plan,
        fields: Sequence[str],
        framework: NumPy,
        *,
        one_hot: bool,
        channels_last: bool,
        skip: bool,
    ) -> None:
        self._dataset = dataset
        # What is left for the device to do.
        self._tone: npt.NDArray[np.float32] | None = None
        if framework.is_remote_device and (parts := plan.without_final_tone(dataset._channels)):
            plan, self._tone = parts
        self._plan = plan
        self.fields = _checked_fields(fields)
        self.framework = framework
        self._planar = not channels_last and not plan.flatten
        self.skip = skip
        self._one_hot_width = _one_hot_width(dataset) if one_hot and "label" in fields else None
        self._warned_of_range = False

        label = dataset._records.label
        self._columns = [label.key] if label and "label" in self.fields else []
        self._features = {}
        for field in self.fields:
            if field.startswith(_FEATURE):
                key = field.removeprefix(_FEATURE)
                self._features[field] = dataset._records.form(key), len(self._columns)
                self._columns.append(key)
        # The shape and type of the latest images, which an empty batch takes on.
        self._latest: tuple[tuple[int, ...], np.dtype[Any]] | None = None

    def job(self) -> _native.Job:
        return self._dataset._job(
            self._plan.native(self._dataset._channels),
            self._columns,
            decode="image" in self.fields or "display" in self.fields,
            display="display" in self.fields,
            planar=self._planar,
        )

    def assemble(self, batch: _native.Batch, records: Numbers) -> tuple[tuple[Any, ...], Numbers]:
        """The user's batch, and the records that were left out of it."""
        wants_label = "label" in self.fields
        labels, problems = (
            self._dataset._labels_of(batch, len(records)) if wants_label else ((), {})
        )
        table = self._dataset._records.table
        bad = bad_slots(table, batch, records, problems, skip=self.skip)
        self._require_one_size(batch)
        keep = np.delete(np.arange(len(records)), bad) if bad else None

        values = []
        for field in self.fields:
            if field == "label":
                value = self.framework.array(self._encode(_kept(labels, keep)))
            elif field == "index":
                value = self.framework.array(_kept(records, keep))
            elif field == "image":
                value = self._images(batch.images(self._planar), keep)
            elif field == "display":
                displays = batch.displays(self._planar)
                displays = self._empty(np.uint8) if displays is None else _kept(displays, keep)
                value = self.framework.images(displays, self._planar, None)
            else:
                form, column = self._features[field]
                value = form.read(batch, column, keep)
                value = value if isinstance(value, list) else self.framework.array(value)
            values.append(value)
        return tuple(values), records[bad] if bad else records[:0]

    def _images(self, images: npt.NDArray[Any] | None, keep: Numbers | None) -> Any:
        if images is None:
            images = self._empty()
        else:
            self._latest = images.shape[1:], images.dtype
            images = _kept(images, keep)
        if self._plan.flatten:
            return self.framework.array(images.reshape(len(images), np.prod(images.shape[1:])))
        return self.framework.images(images, self._planar, self._tone)

    def _empty(self, dtype: type | None = None) -> npt.NDArray[Any]:
        if self._latest:
            return np.empty((0, *self._latest[0]), dtype or self._latest[1])
        size, channels = self._plan.size or (0, 0), self._dataset._channels
        floats = self._plan.makes_floats or self._dataset._pixels.dtype != "uint8"
        shape = (0, channels, *size) if self._planar else (0, *size, channels)
        return np.empty(shape, dtype or (np.float32 if floats else np.uint8))

    def _require_one_size(self, batch: _native.Batch) -> None:
        if misfit := batch.misfit():
            (first, first_shape), (other, other_shape) = misfit
            raise self._dataset._records.table.error(
                other,
                f"the image is {other_shape}, but the one at index {first} is {first_shape}",
                "The images of a batch need one size. End the recipe with a resize or a crop, "
                'as in recipe="resize(224)" or recipe="imagenet_eval".',
            )

    def _encode(self, labels: Numbers) -> npt.NDArray[Any]:
        width = self._one_hot_width
        if width is None:
            return labels
        rows = np.flatnonzero((labels >= 0) & (labels < width))
        if len(rows) < len(labels) and not self._warned_of_range:
            strays = labels[(labels >= width) | (labels < MISSING)]
            if len(strays):
                self._warned_of_range = True
                warn(
                    f"Label {strays[0]} is outside the {width} classes, so its one-hot row is all "
                    "zeros. Check num_classes and label_offset."
                )
        encoded = np.zeros((len(labels), width), np.float32)
        encoded[rows, labels[rows]] = 1
        return encoded


def _kept(array: Any, keep: Numbers | None) -> Any:
    return array if keep is None else array[keep]


def _one_hot_width(dataset: Dataset) -> int:
    if dataset.num_classes == 0:
        raise UsageError("one_hot needs classes, but no record has a label. Pass num_classes.")
    return dataset.num_classes


def _checked_fields(fields: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(fields, list | tuple) or not fields:
        raise UsageError(f'fields must be a tuple such as ("image", "label"), not {fields!r}.')
    for field in fields:
        if field not in _FIELDS and not (isinstance(field, str) and field.startswith(_FEATURE)):
            raise UsageError(
                f"There is no field {field!r}. {suggestion(str(field), _FIELDS)} "
                f"A stored feature is asked for as '{_FEATURE}KEY'."
            )
    return tuple(fields)
