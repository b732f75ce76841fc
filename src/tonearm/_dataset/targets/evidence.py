"""The records from which a target's form is inferred. The core checks it on every other record."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._errors import RecordError, UsageError, warn
from tonearm._failures import BadRecord
from tonearm._records.features import Example, Values, key_bytes
from tonearm._schema.image import DTYPES
from tonearm._schema.sample import scattered

_RECORDS = 24
_RECORDS_SEARCHED = 2000
_LOCAL_BYTES_SEARCHED, _REMOTE_BYTES_SEARCHED = 256 << 20, 16 << 20
# No fraction of a side is beyond this, and a set's pixel coordinates are never all within it.
_LARGEST_FRACTION = 2
# As a share of the image's side.
_WELL_OUTSIDE = 0.2


def records_with(split: Split, key: str) -> dict[int, Example]:
    """A few records from all over the split that have values under `key`."""
    found: dict[int, Example] = {}
    table = split.source
    max_bytes = _LOCAL_BYTES_SEARCHED if table.is_local else _REMOTE_BYTES_SEARCHED
    affordable = max_bytes * len(table) // max(table.bytes, 1)
    records = scattered(len(table), min(max(affordable, _RECORDS), _RECORDS_SEARCHED))
    for start in range(0, len(records), _RECORDS):
        some = records[start : start + _RECORDS]
        for record, payload in zip(some, table.payloads(some), strict=True):
            with suppress(BadRecord):
                example = _native.parse_example(payload or b"")
                if len(example.get(key, ())):
                    found[record] = example
        if len(found) >= _RECORDS // 2:
            break
    return found


def image_sizes(split: Split, records: Sequence[int]) -> dict[int, tuple[int, int]]:
    """The height and width of each of these that can be decoded."""
    reader, sizes = SampleReader(split.without_label()), {}
    with split.source.prefetched(records):
        for record in records:
            with suppress(RecordError):
                height, width, _ = reader.image(record).shape
                sizes[record] = height, width
    return sizes


def review_coordinates(
    split: Split, key: str, points: Mapping[int, npt.NDArray[Any]], normalized: bool
) -> None:
    """Warns of units that the sample speaks against. `points` has each record's, x then y."""
    sizes = dict.fromkeys(points, (1, 1)) if normalized else image_sizes(split, list(points))
    examples = {} if normalized else records_with(split, key)
    for record in examples.keys() & sizes.keys():
        stated, (height, width) = _stated_size(examples[record]), sizes[record]
        if stated and sorted(stated) != sorted((height, width)):
            warn(
                f"Record {record} says that its image is {stated[0]}x{stated[1]}, but it is "
                f"{height}x{width}. The coordinates under {key!r} are taken as pixels of the "
                "image as it is, so they are wrong if it was resized without them."
            )
            return
    outside = sum(
        bool((np.abs(points[record] / size[::-1] - 0.5) > 0.5 + _WELL_OUTSIDE).any())
        for record, size in sizes.items()
    )
    if outside >= 3 and 2 * outside > len(sizes):
        warn(
            f"The coordinates under {key!r}, read as {'fractions' if normalized else 'pixels'}, "
            f"reach well outside {outside} of {len(sizes)} sampled images. They may be in other "
            "units or another order. Look with `tonearm preview`."
        )


def _stated_size(example: Example) -> tuple[int, int] | None:
    for prefix in ("image/", ""):
        sides = [example.get(prefix + name, []) for name in ("height", "width")]
        if all(not isinstance(side, list) and len(side) == 1 for side in sides):
            height, width = (float(side[0]) for side in sides)
            return (int(height), int(width)) if 1 < height < 1e9 and 1 < width < 1e9 else None
    return None


@dataclass(frozen=True)
class NumberForm:
    """How numbers are read where a feature holds them as bytes."""

    is_tensor: bool = False
    dtype: str = "float32"

    @classmethod
    def of(cls, key: str, examples: Sequence[Example], dtype: str | None) -> "NumberForm":
        strings = [held[0] for example in examples if isinstance(held := example[key], list)]
        if strings and all(map(is_tensor, strings)):
            return cls(is_tensor=True)
        if dtype is not None:
            return cls(dtype=_checks.one_of("dtype", dtype, DTYPES))
        if strings:
            raise UsageError(
                f"Feature {key!r} holds bytes. If they are numbers, give the target their type, "
                'such as dtype="float32".'
            )
        return cls()

    def numbers(self, values: Values) -> npt.NDArray[Any]:
        """Raises ValueError for bytes that are not numbers of this form."""
        if not isinstance(values, list):
            return values
        return np.concatenate([np.empty(0), *map(self._unpack, values)])

    def _unpack(self, data: bytes) -> npt.NDArray[Any]:
        if not self.is_tensor:
            return np.frombuffer(data, self.dtype)
        try:
            number, _, content = _native.parse_tensor(data)
        except BadRecord as failure:
            raise ValueError(failure.problem) from None
        if number is None:
            raise ValueError("the tensor holds text")
        return np.frombuffer(content, number.name)

    def rows(self, example: Example, keys: Sequence[str], width: int) -> npt.NDArray[Any]:
        """A sampled record's values in rows. A malformed one has none, and fails when read."""
        try:
            columns = [self.numbers(example.get(key, [])) for key in keys]
            return np.stack(columns, axis=1).astype(float).reshape(-1, width)
        except ValueError:
            return np.empty((0, width))

    def native(self, keys: Sequence[str], normalized: bool) -> _native.NumberSource:
        wrapping = _native.Wrapping.tensor if self.is_tensor else _native.Wrapping.none
        listed = [key_bytes(key) for key in keys]
        return _native.NumberSource(listed, wrapping, _native.Number[self.dtype], normalized)


def is_tensor(data: bytes) -> bool:
    with suppress(BadRecord):
        # A TensorProto begins with its type, and then its shape.
        return data[:1] == b"\x08" and data[2:3] == b"\x12" and bool(_native.parse_tensor(data))
    return False


def are_fractions(coordinates: Sequence[npt.NDArray[Any]]) -> bool:
    """By most records, so that one in other units fails alone. With none, as is usual, they are."""
    known = [np.abs(rows[np.isfinite(rows)]) for rows in coordinates]
    largest = [rows.max() for rows in known if rows.any()]
    return not largest or bool(np.median(largest) <= _LARGEST_FRACTION)
