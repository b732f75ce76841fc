"""From a filled native batch to the tuple that the user asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.bad_records import OnError, bad_slots
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.labels import MISSING
from tonearm._errors import UsageError, suggestion, warn
from tonearm._failures import FailureKind, Refusal
from tonearm._loading.frameworks import NumPy
from tonearm._loading.hooks import Hooks
from tonearm._loading.mixing import mix_images
from tonearm._loading.order import Draw, EpochOrder
from tonearm._loading.views import FEATURE, RESERVED_FIELDS, View
from tonearm._options import option
from tonearm._recipes.plan import Plan
from tonearm._records.features import Numbers

# In place of a view's number, in the key of a whole batch's draws.
_MIXING_STREAM = 2**32


class Assembler:
    def __init__(
        self,
        dataset: Dataset,
        plans: Mapping[str, Plan],
        fields: Sequence[str],
        framework: NumPy,
        *,
        one_hot: bool,
        channels_last: bool,
        skip: bool,
    ) -> None:
        self._dataset = dataset
        self.fields = _checked_fields(fields, list(plans))
        self.framework = framework
        self.skip = skip
        # The display takes the first recipe's size.
        self._views = {
            name: View(plan, number, dataset, framework, channels_last)
            for number, (name, plan) in enumerate(plans.items())
            if name in fields or (number == 0 and "display" in fields)
        }
        self.mixes = any(view.mixes for view in self._views.values())
        wants_rows = (one_hot or self.mixes) and "label" in fields
        self._one_hot_width = _one_hot_width(dataset) if wants_rows else None
        self._warned_of_range = False

        label = dataset._records.label
        self._columns = [label.key] if label and "label" in self.fields else []
        self._features = {}
        for field in self.fields:
            if field.startswith(FEATURE):
                key = field.removeprefix(FEATURE)
                self._features[field] = dataset._records.form(key), len(self._columns)
                self._columns.append(key)

    def hooks(self) -> Hooks:
        return Hooks([function for view in self._views.values() for function in view.functions])

    def job(self, cache_bytes: int | None, timed: bool) -> _native.Job:
        views, functions = [], 0
        for view in self._views.values():
            views.append(view.native(functions))
            functions += len(view.functions)
        planar_display = views[0][2] if "display" in self.fields else None
        return self._dataset._job(views, self._columns, planar_display, cache_bytes, timed)

    def assemble(
        self, batch: _native.Batch, draw: Draw, order: EpochOrder
    ) -> tuple[tuple[Any, ...], list[int]]:
        """The user's batch, and the records that were left out of it."""
        records, wants_label = draw.records, "label" in self.fields
        labels, problems = (
            self._dataset._labels_of(batch, len(records)) if wants_label else (records, {})
        )
        bad = bad_slots(
            self._dataset._records.table,
            batch,
            records,
            problems,
            OnError.SKIP if self.skip else OnError.RAISE,
        )
        keep = np.delete(np.arange(len(records)), bad) if bad else None

        values, own = {}, 1.0
        for buffer, (name, view) in enumerate(self._views.items()):
            self._require_one_size(batch, buffer)
            images = batch.images(buffer, view.planar)
            images = view.or_empty(None if images is None else _kept(images, keep))
            if view.mixes and len(images):
                repeat = 0 if draw.occurrences is None else int(draw.occurrences[0])
                parts = order.seed, order.epoch, int(records[0]), repeat, _MIXING_STREAM
                own = mix_images(images, view.planar, view.mixes, _native.sample_key(*parts))
            values[name] = view.hand_over(images)
        for field in self.fields:
            if field == "label":
                values[field] = self.framework.array(self._encode(_kept(labels, keep), own))
            elif field == "index":
                values[field] = self.framework.array(_kept(records, keep))
            elif field == "display":
                values[field] = self._display(batch, keep)
            elif field in self._features:
                form, column = self._features[field]
                value = form.read(batch, column, keep)
                values[field] = value if isinstance(value, list) else self.framework.array(value)
        return tuple([values[field] for field in self.fields]), [int(records[n]) for n in bad]

    def _display(self, batch: _native.Batch, keep: Numbers | None) -> Any:
        first = next(iter(self._views.values()))
        displays = batch.images(len(self._views), first.planar)
        displays = first.empty.astype(np.uint8) if displays is None else _kept(displays, keep)
        return self.framework.images(displays, first.planar, None)

    def _require_one_size(self, batch: _native.Batch, buffer: int) -> None:
        if misfit := batch.misfit(buffer):
            (first, first_shape), (other, other_shape) = misfit
            raise self._dataset._records.table.error(
                other,
                Refusal(
                    FailureKind.MISFIT,
                    f"the image is {other_shape}, but the one at index {first} is {first_shape}",
                ),
                "The images of a batch need one size. End the recipe with a resize or a crop "
                "(after any quarter_turns), "
                f"as in {option('recipe', 'resize(224)')} or {option('recipe', 'imagenet_eval')}.",
            )

    def _encode(self, labels: Numbers, own: float) -> npt.NDArray[Any]:
        width = self._one_hot_width
        if width is None:
            return labels
        # As unsigned numbers, negative labels are out of range too.
        rows = np.flatnonzero(labels.view(np.uint64) < width)
        if len(rows) < len(labels) and not self._warned_of_range:
            strays = labels[(labels >= width) | (labels < MISSING)]
            if len(strays):
                self._warned_of_range = True
                warn(
                    f"Label {strays[0]} is outside the {width} classes, so its one-hot row is all "
                    "zeros. Check num_classes and label_offset."
                )
        encoded = np.zeros((len(labels), width), np.float32)
        encoded[rows, labels[rows]] = own
        if own != 1:
            encoded[len(labels) - 1 - rows, labels[rows]] += 1 - own
        return encoded


def _kept(array: Any, keep: Numbers | None) -> Any:
    return array if keep is None else array[keep]


def _one_hot_width(dataset: Dataset) -> int:
    if dataset.num_classes == 0:
        raise UsageError(
            "one_hot, mixup and cutmix need classes, but no record has a label. Pass num_classes."
        )
    return dataset.num_classes


def _checked_fields(fields: Sequence[str], views: list[str]) -> tuple[str, ...]:
    if not isinstance(fields, list | tuple) or not fields:
        raise UsageError(f'fields must be a tuple such as ("image", "label"), not {fields!r}.')
    known = (*views, *RESERVED_FIELDS)
    for field in fields:
        if field not in known and not (isinstance(field, str) and field.startswith(FEATURE)):
            raise UsageError(
                f"There is no field {field!r}. {suggestion(str(field), known)} "
                f"A stored feature is asked for as '{FEATURE}KEY'."
            )
    return tuple(fields)
