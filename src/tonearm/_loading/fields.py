"""The entries of a batch: what each asks of the native job, and how it is built."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import (
    BadRecord,
    FailureKind,
    SchemaError,
    UnsupportedRecord,
    UsageError,
    counted,
)
from tonearm._loading.samples import Joined, Returned, cannot_follow
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import View
from tonearm._recipes.plan import PartnerOp
from tonearm._records.features import Numbers, Values
from tonearm._schema.class_map import MISSING


@dataclass(frozen=True)
class Needs:
    """What a field asks of the native job."""

    # The keys of stored features, which are read without decoding the image.
    features: tuple[str, ...] = ()
    # The names of views whose images must be made.
    views: tuple[str, ...] = ()
    # Whether the whole image is wanted too, at the first view's size.
    display: bool = False
    # The views whose transforms are wanted, and the (view, target) pairs that must be moved.
    transforms: tuple[str, ...] = ()
    targets: tuple[tuple[str, str], ...] = ()
    # The label, or a target that does not move, for ApplySample to give its function.
    fixed: tuple[str, ...] = ()


@dataclass
class FilledBatch:
    """A batch that the threads have filled. It has a slot for each record, bad ones included."""

    native: _native.Batch
    records: Numbers
    positions: Numbers
    # The native column of each feature that some field needs.
    columns: Mapping[str, int]
    views: Mapping[str, View]
    # The targets that each traced view has moved, in the native job's order.
    targets: Mapping[str, Sequence[str]]
    # Where the recipe has partners or ApplySample: by slot, the records that the sample is made of,
    # and what functions returned for it.
    pieces: Sequence[_native.Batch] = ()
    returned: Sequence[Returned | None] = ()
    # The rest is known only once the bad records are, and so not in `Field.parse`.
    kept_slots: Numbers | None = None
    # How many rows, at the end of those that are kept, only fill the batch up.
    repeats: int = 0
    # Each view's images, mixed, and without the bad records'.
    images: dict[str, npt.NDArray[Any]] = dataclasses.field(default_factory=dict)
    # The share of itself that each image has kept through mixup or cutmix.
    own_share: float = 1

    def feature(self, key: str) -> list[Values]:
        """For each slot: an array of numbers, a list of bytes, or `[]` if the record has none."""
        return self.native.feature_values(self.columns[key])

    def buffer_of(self, view: str) -> int:
        return list(self.views).index(view)

    def moved(self, view: str, target: str) -> list[Any]:
        return self.native.moved(self.buffer_of(view), self.targets[view].index(target))

    def joined(self, view: str, target: str) -> list[Joined | None]:
        return self.native.joined(self.buffer_of(view), self.targets[view].index(target))

    def as_returned(self, name: str, values: Any) -> Any:
        """The value of each slot, with what a function returned in place of what is stored."""
        for slot, returned in enumerate(self.returned):
            if returned:
                values[slot] = returned.values[name]
        return values

    def sizes(self, view: str) -> Any:
        """The height and width of each image that is kept, before any padding of the batch."""
        return self.kept(self.native.sizes(self.buffer_of(view)))

    def kept(self, rows: Any) -> Any:
        """An array or list with an entry for each slot, without those of the bad records."""
        if self.kept_slots is None:
            return rows
        if isinstance(rows, list):
            return [rows[slot] for slot in self.kept_slots]
        return rows[self.kept_slots]


class Parsed(NamedTuple):
    value: Any = None
    # What is wrong with each slot that this field cannot use.
    rejected: Mapping[int, BadRecord] = {}


# Builds a field from a batch and its records, if no slot has failed and nothing is mixed. It gives
# None where it finds a record bad.
Shortcut: TypeAlias = Callable[[_native.Batch, Numbers], Any]


class Field(ABC):
    """One entry of each batch's tuple. Its constructor refuses a spec that it cannot serve."""

    needs = Needs()

    def __init__(self, spec: LoaderSpec) -> None:
        self.spec = spec

    def parse(self, batch: FilledBatch) -> Parsed:
        """For a field that can find a record bad. That record is left out of every field."""
        return Parsed()

    @abstractmethod
    def build(self, batch: FilledBatch, parsed: Any) -> Any:
        """What the user is given. `parsed` is the value that `parse` gave."""

    def shortcut(self, views: Mapping[str, View], columns: Mapping[str, int]) -> Shortcut | None:
        """A quicker way to the same value, if this field has one."""
        return None


class ImageField(Field):
    """The images of one view."""

    def __init__(self, spec: LoaderSpec, view: str) -> None:
        super().__init__(spec)
        self._view = view
        self.needs = Needs(views=(view,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return batch.views[self._view].hand_over(batch.images[self._view])

    def shortcut(self, views: Mapping[str, View], columns: Mapping[str, int]) -> Shortcut:
        view, buffer = views[self._view], list(views).index(self._view)
        latest = None

        def build(native: _native.Batch, _: Numbers) -> Any:
            nonlocal latest
            images = native.images(buffer, view.planar)
            assert images is not None
            if images.shape != latest:
                latest = view.or_empty(images).shape
            return view.hand_over(images)

        return build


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


class LabelField(Field):
    """Each record's class, as a number or a one-hot row."""

    def __init__(self, spec: LoaderSpec) -> None:
        super().__init__(spec)
        spec.split.require_label()
        if spec.split.label and (joining := _partner_ops(spec)):
            raise cannot_follow(joining[0], "label")
        self.needs = Needs(features=spec.split.labels.keys, fixed=("label",))
        self._width = spec.split.num_classes if spec.one_hot or _is_mixed(spec) else None
        if self._width == 0:
            raise UsageError(
                "one_hot, mixup and cutmix need classes, but no record has a label. Pass "
                "num_classes."
            )

    def parse(self, batch: FilledBatch) -> Parsed:
        return Parsed(*self.spec.split.labels.in_batch(batch.native, batch.columns, batch.records))

    def build(self, batch: FilledBatch, parsed: Numbers) -> Any:
        labels = batch.kept(batch.as_returned("label", parsed))
        if self._width is not None:
            labels = self._one_hot(labels, self._width, batch.own_share)
        return self.spec.framework.array(labels)

    def shortcut(self, views: Mapping[str, View], columns: Mapping[str, int]) -> Shortcut:
        read, array = self.spec.split.labels.in_batch, self.spec.framework.array

        def build(native: _native.Batch, records: Numbers) -> Any:
            labels, problems = read(native, columns, records)
            if problems:
                return None
            return array(labels if self._width is None else self._one_hot(labels, self._width, 1))

        return build

    def _one_hot(self, labels: Numbers, width: int, own_share: float) -> npt.NDArray[np.float32]:
        # As unsigned numbers, negative labels are out of range too.
        rows = np.flatnonzero(labels.view(np.uint64) < width)
        if len(rows) < len(labels) and len(
            outside := labels[(labels >= width) | (labels < MISSING)]
        ):
            label = self.spec.split.label
            offset = {"label_offset": (label.offset if label else 0) + 1}
            raise SchemaError(
                f"Label {outside[0]} is outside the {width} classes, so it has no one-hot row.",
                [offset, {"num_classes": width + 1}] if outside[0] == width else [],
            )
        encoded = np.zeros((len(labels), width), np.float32)
        encoded[rows, labels[rows]] = own_share
        if own_share != 1:
            encoded[len(labels) - 1 - rows, labels[rows]] += 1 - own_share
        return encoded


def _partner_ops(spec: LoaderSpec) -> list[PartnerOp]:
    return [op for plan in spec.plans.values() for op in plan.partner_ops]


def _is_mixed(spec: LoaderSpec) -> bool:
    """A recipe mixes only if its images are made."""
    return any(
        plan.mixes and (name in spec.fields or "display" in spec.fields)
        for name, plan in spec.plans.items()
    )


class IndexField(Field):
    """Record numbers, which count through the files, and which a subset keeps."""

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.kept(batch.records))

    def shortcut(self, views: Mapping[str, View], columns: Mapping[str, int]) -> Shortcut:
        return lambda _, records: self.spec.framework.array(records)


class PositionField(Field):
    """Positions in the loader's own dataset, as `data[i]`, `labels` and `subset` take them."""

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.kept(batch.positions))


class RepeatField(Field):
    """True for the rows that `even` has added. They are always a batch's last."""

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        rows = len(batch.kept(batch.records))
        return self.spec.framework.array(np.arange(rows) >= rows - batch.repeats)


class SizeField(Field):
    """The height and width of each image, before the batch is padded."""

    def __init__(self, spec: LoaderSpec, view: str) -> None:
        super().__init__(spec)
        self._view = view
        self.needs = Needs(views=(view,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.sizes(self._view))


class OriginalSizeField(Field):
    """The height and width of each image as it was decoded, before any op."""

    def __init__(self, spec: LoaderSpec) -> None:
        super().__init__(spec)
        made = [name for name in spec.plans if name in spec.fields]
        self.needs = Needs(views=(next(iter(made or spec.plans)),))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.kept(batch.native.original_sizes()))


class TransformField(Field):
    """The matrix from each image's stored coordinates to its output coordinates."""

    name = "transform"

    def __init__(self, spec: LoaderSpec, view: str) -> None:
        super().__init__(spec)
        plan = spec.plans[view]
        if plan.partner_ops:
            raise cannot_follow(plan.partner_ops[0], self.name)
        if plan.functions:
            raise UsageError(
                f"{plan.functions[0]} may move the pixels, and {self.name!r} cannot follow it. Use "
                "tonearm's own ops, or apply your function to the batch."
            )
        self.view = view
        self.needs = Needs(views=(view,), transforms=(view,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        transforms = batch.native.transforms(batch.buffer_of(self.view))
        return self.spec.framework.array(batch.kept(transforms))


class CropOffsetField(TransformField):
    """The top and left of each output in its whole image, as the recipe scaled and flipped it."""

    name = "crop_offset"

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        offsets = batch.native.crop_offsets(batch.buffer_of(self.view))
        return self.spec.framework.array(batch.kept(offsets))


# After a feature's key, this asks for a list in every batch.
_AS_LISTS = "[]"


class FeatureField(Field):
    """Its type is the same in every batch."""

    def __init__(self, spec: LoaderSpec, key: str) -> None:
        super().__init__(spec)
        split = spec.split
        if key.endswith(_AS_LISTS) and key not in split.features:
            self._key = key.removesuffix(_AS_LISTS)
            self._form = replace(split.form_of(self._key), ragged=True)
        else:
            self._key = key
            self._form = split.checked_form(key)
        self.needs = Needs(features=(self._key,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        value = self._form.read(batch.native, batch.columns[self._key], batch.kept_slots)
        if not isinstance(value, list):
            return self.spec.framework.array(value)
        holds_bytes = not value or value[0] is None or isinstance(value[0], bytes)
        if not self._form.ragged and not holds_bytes:
            self._require_fit(batch)
        return value

    def _require_fit(self, batch: FilledBatch) -> None:
        stored = batch.kept(batch.feature(self._key))
        for record, values in zip(batch.kept(batch.records).tolist(), stored, strict=True):
            if not self._form.fits(values):
                kind = "bytes" if isinstance(values, list) else values.dtype.name
                held = counted(len(values), f"{kind} value") if len(values) else "no value"
                problem = f"it has {held} under {self._key!r}, unlike the records that were sampled"
                advice = f'For a list in every batch, ask for "feature:{self._key}{_AS_LISTS}".'
                raise self.spec.split.source.error(
                    record, UnsupportedRecord(FailureKind.LABEL, problem), advice
                )
