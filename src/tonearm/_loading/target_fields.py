"""The fields that hold a target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import ops
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import BOXES, target_advice, targets_of
from tonearm._dataset.targets.masks import ClassMaskReader, PairReader
from tonearm._dataset.targets.objects import KeypointsReader, ObjectsReader
from tonearm._dataset.targets.reader import RowReader, TargetReader, TextReader, read_target
from tonearm._errors import BadRecord, FailureKind, UnsupportedRecord, UsageError
from tonearm._loading.fields import Field, FilledBatch, Needs, Parsed
from tonearm._loading.samples import cannot_follow, read_joined
from tonearm._loading.spec import LoaderSpec
from tonearm._recipes.plan import Plan
from tonearm.targets import Objects


def first_objects(split: Split, needed_by: object) -> str:
    """The name of the objects that an op works on."""
    for name, target in targets_of(split).items():
        if isinstance(target, Objects):
            return name
    advice = target_advice(split)
    raise UsageError(f"{needed_by} needs a dataset with an Objects target. {advice}".strip())


def pasted_objects(spec: LoaderSpec, view: str) -> str | None:
    pastes = any(isinstance(op, ops.CopyPaste) for op in spec.plans[view].partner_ops)
    return first_objects(spec.split, "copy_paste") if pastes else None


def follows_partners(reader: TargetReader, plan: Plan) -> bool:
    """Whether the target has a meaning in an image that the plan makes of several records."""
    if isinstance(reader, ClassMaskReader):
        return not any(isinstance(op, ops.Mixup) for op in plan.partner_ops)
    return isinstance(reader, ObjectsReader) or not plan.partner_ops


class TargetField(Field):
    """One target of one view. Subclasses collate the values of a batch's records."""

    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: TargetReader) -> None:
        super().__init__(spec)
        self.name = name
        self.view = view
        self._reader = reader
        plan = spec.plans[view]
        if not follows_partners(reader, plan):
            raise cannot_follow(plan.partner_ops[-1], name)
        if reader.native() is None:
            self.needs = Needs(reader.features, fixed=(name,))
            return
        for function in plan.functions:
            if not isinstance(function, ops.ApplySample):
                raise UsageError(
                    f"{function} may move the pixels, and {name!r} cannot follow it. Use "
                    "ops.ApplySample, which gives your function the targets too."
                )
        if plan.mixes:
            raise UsageError(f"{plan.mixes[0]} cannot blend {name!r}. Leave out one or the other.")
        self._moved_as = name
        if isinstance(reader, ObjectsReader) and (pasted := pasted_objects(spec, view)):
            # The boxes are cut by the same masks as the whole objects.
            if name != pasted and (name != BOXES or plan.functions):
                raise UsageError(f"copy_paste pastes {pasted!r}, so ask for that and not {name!r}.")
            self._moved_as = pasted
        self.needs = Needs(reader.features, (view,), targets=((view, self._moved_as),))

    def parse(self, batch: FilledBatch) -> Parsed:
        if self.needs.targets and batch.pieces:
            return self._parse_joined(batch)
        moved = batch.moved(self.view, self._moved_as) if self.needs.targets else None
        values, bad = read_target(self._reader, batch.native, batch.columns, moved, batch.records)
        return Parsed(batch.as_returned(self.name, values), bad)

    def _parse_joined(self, batch: FilledBatch) -> Parsed:
        values: list[Any] = [None] * len(batch.records)
        rejected = {}
        for slot, joined in enumerate(batch.joined(self.view, self._moved_as)):
            try:
                if joined:
                    pieces, returned = batch.pieces[slot], batch.returned[slot]
                    values[slot] = read_joined(
                        self._reader, joined, pieces, batch.columns, returned
                    )
            except BadRecord as failure:
                rejected[slot] = failure.with_traceback(None)
        return Parsed(values, rejected)

    def padded_size(self, batch: FilledBatch) -> tuple[int, int]:
        images = batch.images[self.view]
        height, width = images.shape[2:] if batch.views[self.view].planar else images.shape[1:3]
        return height, width


class RowField(TargetField):
    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: RowReader) -> None:
        super().__init__(spec, name, view, reader)
        self._width = reader.width

    def build(self, batch: FilledBatch, parsed: list[Any]) -> Any:
        rows = np.array(batch.kept(parsed), np.float32).reshape(-1, self._width)
        if batch.own_share != 1:
            rows = rows * batch.own_share + rows[::-1] * (1 - batch.own_share)
        return self.spec.framework.array(rows)


class TextField(TargetField):
    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: TextReader) -> None:
        super().__init__(spec, name, view, reader)
        if spec.plans[view].mixes:
            raise UsageError(f"mixup and cutmix cannot blend {name!r}. Leave out one or the other.")

    def build(self, batch: FilledBatch, parsed: list[Any]) -> Any:
        return batch.kept(parsed)


class KeypointsField(TargetField):
    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: KeypointsReader) -> None:
        super().__init__(spec, name, view, reader)
        self._count = reader.count

    def build(self, batch: FilledBatch, parsed: list[Any]) -> Any:
        points = np.array(batch.kept(parsed), np.float32).reshape(-1, self._count, 2)
        return self.spec.framework.array(points)


class MaskField(TargetField):
    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: ClassMaskReader) -> None:
        super().__init__(spec, name, view, reader)
        self._ignore, self._dtype = reader.ignore, reader.dtype

    def build(self, batch: FilledBatch, parsed: list[Any]) -> Any:
        masks = _stacked(batch.kept(parsed), self.padded_size(batch), self._dtype, self._ignore)
        return self.spec.framework.array(masks)


class PairField(TargetField):
    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: PairReader) -> None:
        super().__init__(spec, name, view, reader)
        plan = spec.plans[view]
        if plan.decode.reduce:
            raise UsageError(
                f"decode(reduce=True) cannot keep {name!r} aligned with the image. Leave out "
                "reduce=True."
            )
        self._channels = reader.channels
        self._cast = plan.cast if reader.with_values else None

    def build(self, batch: FilledBatch, parsed: list[Any]) -> Any:
        pairs, view = batch.kept(parsed), batch.views[self.view]
        if not pairs:
            stacked = np.empty((0, 0, 0, self._channels), view.empty.dtype)
        else:
            self._require_alike(batch, pairs)
            stacked = _stacked(
                pairs, (*self._size(batch, pairs), pairs[0].shape[2]), pairs[0].dtype, 0
            )
        if view.planar:
            stacked = np.ascontiguousarray(stacked.transpose(0, 3, 1, 2))
        value = self.spec.framework.images(stacked, view.planar, None)
        return self.spec.framework.typed(value, self._cast) if self._cast else value

    def _size(self, batch: FilledBatch, pairs: list[Any]) -> tuple[int, int]:
        """That of the padded images, at the pairs' scale."""
        sizes = np.array([pair.shape[:2] for pair in pairs])
        height, width = (sizes * self.padded_size(batch) // batch.sizes(self.view)).max(axis=0)
        return int(height), int(width)

    def _require_alike(self, batch: FilledBatch, pairs: list[Any]) -> None:
        # Padding makes up for a difference in size.
        start = 0 if self.spec.pad is None else 2
        for record, pair in zip(batch.kept(batch.records), pairs, strict=True):
            if pair.dtype != pairs[0].dtype or pair.shape[start:] != pairs[0].shape[start:]:
                problem = (
                    f"its {self.name!r} comes out as {pair.dtype} {pair.shape}, but another "
                    f"record's comes out as {pairs[0].dtype} {pairs[0].shape}"
                )
                advice = "All the paired images in a batch must have the same scale and type."
                raise self.spec.split.source.error(
                    int(record), UnsupportedRecord(FailureKind.MISFIT, problem), advice
                )


class ObjectsField(TargetField):
    def __init__(self, spec: LoaderSpec, name: str, view: str, reader: ObjectsReader) -> None:
        super().__init__(spec, name, view, reader)
        self._empty = reader.empty()
        if spec.max_objects is None and spec.framework.is_sharded:
            raise UsageError(
                f"To be sharded, {name!r} needs one fixed-size row for each image. Pass "
                "max_objects."
            )

    def build(self, batch: FilledBatch, parsed: list[Any]) -> Any:
        images, size = batch.kept(parsed), self.padded_size(batch)
        if self.spec.max_objects is not None:
            return self._handed_over(self._padded(batch, images, self.spec.max_objects))
        for objects in images:
            if "masks" in objects and objects["masks"].shape[1:] != size:
                objects["masks"] = _stacked(objects["masks"], size, np.uint8, 0)
        return [self._handed_over(objects) for objects in images]

    def _handed_over(self, objects: dict[str, Any]) -> dict[str, Any]:
        array = self.spec.framework.array
        return {
            n: value if isinstance(value, list) else array(value) for n, value in objects.items()
        }

    def _padded(self, batch: FilledBatch, images: list[Any], most: int) -> dict[str, Any]:
        counts = np.array([len(objects["boxes"]) for objects in images], np.int64)
        if (counts > most).any():
            first = int((counts > most).argmax())
            problem = f"it has {counts[first]} objects, and max_objects is {most}"
            raise self.spec.split.source.error(
                int(batch.kept(batch.records)[first]),
                UnsupportedRecord(FailureKind.MISFIT, problem),
                "Raise max_objects. `tonearm inspect` shows how many objects the images have.",
            )
        padded: dict[str, Any] = {}
        # A function may have left entries out, or added its own.
        for name, empty in (images[0] if images else self._empty).items():
            values = [objects[name] for objects in images]
            if isinstance(empty, list):
                padded[name] = values
                continue
            shape = self.padded_size(batch) if name == "masks" else empty.shape[1:]
            padded[name] = _stacked(
                values, (most, *shape), empty.dtype, -1 if name == "labels" else 0
            )
        return padded | {"count": counts}


def _stacked(
    arrays: Sequence[Any], shape: Sequence[int], dtype: npt.DTypeLike, fill: int
) -> npt.NDArray[Any]:
    """One array, in which each of `arrays` is padded to `shape` at the end of every axis."""
    if all(array.shape == tuple(shape) for array in arrays):
        stacked = np.empty((len(arrays), *shape), dtype)
    else:
        stacked = np.full((len(arrays), *shape), fill, dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stacked


def target_field(spec: LoaderSpec, name: str, view: str, reader: TargetReader) -> TargetField:
    match reader:
        case ObjectsReader():
            return ObjectsField(spec, name, view, reader)
        case ClassMaskReader():
            return MaskField(spec, name, view, reader)
        case KeypointsReader():
            return KeypointsField(spec, name, view, reader)
        case PairReader():
            return PairField(spec, name, view, reader)
        case TextReader():
            return TextField(spec, name, view, reader)
        case RowReader():
            return RowField(spec, name, view, reader)
    raise AssertionError("every kind of target has a field")
