"""The targets of a sample that is made of several records, or has been through `ApplySample`."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._dataset.targets.masks import ClassMaskReader
from tonearm._dataset.targets.objects import KeypointsReader, ObjectsReader
from tonearm._dataset.targets.reader import Moved, RowReader, TargetReader, read_target
from tonearm._errors import BadRecord, UsageError

# The members of a Moved, and the number and the count of objects of each of their origins.
Joined: TypeAlias = tuple[tuple[Any, ...], list[tuple[int, int]]]
_Objects: TypeAlias = dict[str, Any]

# What the native core moves of an object, by its name in a batch and in a Moved.
_MOVING = {"boxes": "boxes", "masks": "pixels", "keypoints": "points"}


@dataclass
class Returned:
    """What the user's functions gave for one sample, which the native core does not carry."""

    # The label, and the targets that do not move with the image.
    values: dict[str, Any] = field(default_factory=dict)
    # Each dict of objects, with None for what moves. Origin -1 is the first.
    objects: list[_Objects] = field(default_factory=list)


def read_joined(
    reader: TargetReader,
    joined: Joined,
    pieces: _native.Batch,
    columns: Mapping[str, int],
    returned: Returned | None,
) -> Any:
    """One sample's value of a target that moves. Raises BadRecord if it has no usable one."""
    moved, origins = Moved(*joined[0]), joined[1]
    if not origins:
        return reader.read(moved, {})
    stored = {key: pieces.feature_values(columns[key]) for key in reader.features}
    records = pieces.records().tolist()
    starts = list(itertools.accumulate((count for _, count in origins), initial=0))
    bounds = itertools.pairwise(np.searchsorted(moved.kept, starts).tolist())
    parts = []
    for (origin, count), start, (first, end) in zip(origins, starts, bounds, strict=False):
        # Row numbers stand in for what moves, so that no mask is copied.
        rows, kept = np.arange(first, end), moved.kept[first:end] - start
        if origin < 0:
            assert returned
            given = returned.objects[~origin].items()
            parts.append({n: rows if n in _MOVING else _taken(v, kept) for n, v in given})
            continue
        features = {key: column[origin] for key, column in stored.items()}
        try:
            part = Moved(rows, kept, count, rows, rows)
            parts.append(reader.read_record(records[origin], part, features))
        except BadRecord as failure:
            if not origin:
                raise
            problem = f"its partner at index {records[origin]} is bad, as {failure}"
            raise BadRecord(failure.kind, problem) from None
    objects = {name: _concatenated([part[name] for part in parts]) for name in parts[0]}
    rows = objects["boxes"]
    for name in objects.keys() & _MOVING.keys():
        values = getattr(moved, _MOVING[name])
        objects[name] = values if len(rows) == len(values) else values[rows]
    return objects


def _taken(values: Any, rows: npt.NDArray[Any]) -> Any:
    return [values[row] for row in rows] if isinstance(values, list) else values[rows]


def _concatenated(parts: list[Any]) -> Any:
    return list(itertools.chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)


class SampleDicts:
    """Makes the dicts that `ApplySample` gives a function, and takes back what it returns.

    `moving` has the targets of each function's view, in the native job's order. `fixed` has the
    others, and None for the label. Any thread may call the methods.
    """

    def __init__(
        self,
        split: Split,
        columns: Mapping[str, int],
        moving: Sequence[Mapping[str, TargetReader]],
        fixed: Mapping[str, TargetReader | None],
    ) -> None:
        self._split, self._columns, self._moving, self._fixed = split, columns, moving, fixed
        self._numbers = itertools.count()
        # By the number in a sample's pieces, until its batch is assembled.
        self.returned: dict[int, Returned] = {}

    def targets(
        self, function: int, joined: Sequence[Joined], pieces: _native.Batch
    ) -> dict[str, Any]:
        """Raises BadRecord if one of them cannot be read."""
        if pieces.returned < 0:
            values = {name: self._stored(reader, pieces) for name, reader in self._fixed.items()}
            pieces.returned = next(self._numbers)
            self.returned[pieces.returned] = Returned(values)
        returned = self.returned[pieces.returned]
        return returned.values | {
            name: read_joined(reader, one, pieces, self._columns, returned)
            for (name, reader), one in zip(self._moving[function].items(), joined, strict=True)
        }

    def _stored(self, reader: TargetReader | None, pieces: _native.Batch) -> Any:
        values: Any
        if reader is None:
            labels, rejected = self._split.labels.in_batch(pieces, self._columns, pieces.records())
            values = labels.tolist()
        else:
            values, rejected = read_target(reader, pieces, self._columns, None, pieces.records())
        if 0 in rejected:
            raise rejected[0]
        return values[0]

    def take_back(
        self, function: int, sample: Mapping[str, Any], size: Sequence[int], pieces: _native.Batch
    ) -> list[tuple[Any, Any, Any]]:
        """The targets that move, for the native core. `size` is that of the returned image.

        Raises a ValueError that completes the sentence "The function returned".
        """
        returned = self.returned[pieces.returned]
        taken: list[tuple[Any, Any, Any]] = []
        if absent := [n for n in (*self._fixed, *self._moving[function]) if n not in sample]:
            raise ValueError(f"no {absent[0]!r}. Return every target that it is given")
        for name, fixed in self._fixed.items():
            returned.values[name] = _checked_fixed(name, sample[name], fixed)
        for name, reader in self._moving[function].items():
            value = sample[name]
            if isinstance(reader, ObjectsReader):
                objects = _checked_objects(name, value, reader.empty(), size)
                boxes = objects["boxes"], ~len(returned.objects)
                taken.append((boxes, objects.get("keypoints"), objects.get("masks")))
                returned.objects.append({n: None if n in _MOVING else objects[n] for n in objects})
            elif isinstance(reader, ClassMaskReader):
                taken.append((None, None, _array(name, value, reader.dtype, size)))
            elif isinstance(reader, KeypointsReader):
                taken.append((None, _array(name, value, np.float32, (reader.count, 2)), None))
            else:
                taken.append((None, None, _checked_pair(name, value)))
        return taken


def _array(name: str, value: Any, dtype: npt.DTypeLike, shape: Sequence[int]) -> npt.NDArray[Any]:
    given = np.asarray(value)
    if given.size == 0 and 0 in shape:
        return np.empty(shape, dtype)
    if given.shape != tuple(shape) or given.dtype.kind not in "biuf":
        found = f"of shape {given.shape}" if given.dtype.kind in "biuf" else "that are not numbers"
        raise ValueError(f"{name} {found}, where numbers of shape {tuple(shape)} are needed")
    with np.errstate(invalid="ignore"):
        array = given.astype(dtype, order="C", copy=False)
    if array.dtype.kind != "f" and array.dtype != given.dtype and (array != given).any():
        raise ValueError(f"{name} with values that {array.dtype} cannot hold")
    return array


def _checked_fixed(name: str, value: Any, reader: TargetReader | None) -> Any:
    if isinstance(reader, RowReader):
        return _array(name, value, np.float32, (reader.width,))
    if not isinstance(value, numbers.Integral if reader is None else str):
        raise ValueError(f"{name} as {type(value).__name__}, not {'str' if reader else 'int'}")
    return value


def _checked_pair(name: str, value: Any) -> npt.NDArray[Any]:
    pair = np.atleast_3d(value)
    if pair.ndim != 3 or not pair.size or pair.shape[2] > _native.MAX_BANDS:
        raise ValueError(f"{name} of shape {pair.shape}, not height × width × channels")
    return _array(name, pair, np.uint8 if pair.dtype == np.uint8 else np.float32, pair.shape)


def _checked_objects(name: str, value: Any, empty: _Objects, size: Sequence[int]) -> _Objects:
    """A function may leave out entries other than the boxes, and add its own."""
    if not isinstance(value, Mapping) or "boxes" not in value:
        raise ValueError(f'{name} that are not a dict with "boxes"')
    count = len(value["boxes"])
    objects: _Objects = {}
    for key, values in value.items():
        entry, like = f'{name}["{key}"]', empty.get(key)
        if len(values) != count:
            raise ValueError(
                f"{count} boxes, but {len(values)} of {entry}. Where it drops a box, it must drop "
                "all of that object"
            )
        if key == "masks":
            objects[key] = _array(entry, values, np.uint8, (count, *size))
            if objects[key].max(initial=0) > 1:
                raise ValueError(f"{entry} with other values than 0 and 1")
        elif isinstance(like, np.ndarray):
            objects[key] = _array(entry, values, like.dtype, (count, *like.shape[1:]))
        elif key == "keypoints":
            raise ValueError(f"{entry}, which the dataset's objects do not have")
        else:
            objects[key] = list(values) if like is not None else np.asarray(values)
    boxes = objects["boxes"]
    if not (np.isfinite(boxes).all() and (boxes[:, :2] <= boxes[:, 2:]).all()):
        raise ValueError("a box that is not (x0, y0, x1, y1) with its start before its end")
    return objects


def cannot_follow(op: object, name: str) -> UsageError:
    return UsageError(
        f"{op} puts several records in one image, and {name!r} cannot follow that. Leave out one "
        "or the other."
    )
