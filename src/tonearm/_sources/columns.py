"""Shards that are no TFRecords: stored bytes as one feature, and the rest in arrays."""

import hashlib
import itertools
import os
import platform
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import printable
from tonearm._records.features import (
    FILENAME_KEY,
    IMAGE_KEY,
    Example,
    RecordLocation,
    Values,
    key_bytes,
)
from tonearm._records.index_file import ShardFile, name_entry
from tonearm._schema.sample import scattered
from tonearm._sources.source import Shard
from tonearm._storage.cache import cache_folder
from tonearm._storage.places import AnyPath, file_info

_Ends: TypeAlias = npt.NDArray[np.uint64]
# Given a record's position and a key, it returns that feature in a dict, or raises BadRecord.
Supplier: TypeAlias = Callable[[int, str], Example]
_FILES_TO_WEIGH = 64
_PATHS_AT_A_TIME = 4096


class Column(NamedTuple):
    """One feature of many records, in the form that the native core reads in place."""

    # int64, float32, or the bytes of all the strings.
    values: npt.NDArray[Any]
    text_ends: _Ends | None = None
    # None where every row has one value.
    row_ends: _Ends | None = None

    @classmethod
    def of_numbers(cls, values: npt.ArrayLike, counts: npt.ArrayLike | None = None) -> "Column":
        """`counts` says how many values each row has, if not one."""
        array = np.asarray(values).ravel()
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        return cls(np.ascontiguousarray(array, kind), None, _ends(counts))

    @classmethod
    def of_strings(cls, texts: Sequence[bytes], counts: npt.ArrayLike | None = None) -> "Column":
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls(np.frombuffer(b"".join(texts), np.uint8), _ends(lengths), _ends(counts))

    def row(self, row: int) -> Values:
        start, stop = row, row + 1
        if self.row_ends is not None:
            start, stop = int(self.row_ends[row - 1]) if row else 0, int(self.row_ends[row])
        if self.text_ends is None:
            return self.values[start:stop]
        return [self.string(number) for number in range(start, stop)]

    def first_string(self, row: int) -> bytes:
        """Empty for a row that has none."""
        values = self.row(row)
        return values[0] if isinstance(values, list) and values else b""

    def strings(self) -> Iterator[bytes]:
        assert self.text_ends is not None
        text, ends = self.values.tobytes(), itertools.chain([0], self.text_ends.data)
        return (text[start:stop] for start, stop in itertools.pairwise(ends))

    def string(self, number: int) -> bytes:
        assert self.text_ends is not None
        start = self.text_ends[number - 1] if number else 0
        return self.values[start : self.text_ends[number]].tobytes()


def path_columns(paths: Sequence[str], encode: Callable[[str], bytes]) -> tuple[Column, Column]:
    """The paths, and their last parts. There may be millions, so many are taken at a time."""
    texts, ends = (bytearray(), bytearray()), np.empty((2, len(paths)), np.uint64)
    for first in range(0, len(paths), _PATHS_AT_A_TIME):
        some = paths[first : first + _PATHS_AT_A_TIME]
        joined = encode("\0".join(some) + "\0")
        text = np.frombuffer(joined.replace(b"\0", b""), np.uint8)
        stops = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0) - np.arange(len(some))
        starts, slashes = np.append(0, stops[:-1]), np.append(-1, np.flatnonzero(text == ord("/")))
        bases = np.maximum(slashes[slashes.searchsorted(stops) - 1] + 1, starts)
        lengths = np.stack([bases - starts, stops - bases], axis=1).ravel()
        in_base = np.repeat(np.tile([False, True], len(some)), lengths)
        parts = (text, stops), (text[in_base], np.cumsum(stops - bases))
        for gathered, own_ends, (part, part_ends) in zip(texts, ends, parts, strict=True):
            own_ends[first : first + len(some)] = len(gathered) + part_ends
            gathered += part.data
    whole, last = (Column(np.frombuffer(t, np.uint8), e) for t, e in zip(texts, ends, strict=True))
    return whole, last


def _ends(counts: npt.ArrayLike | None) -> _Ends | None:
    return None if counts is None else np.cumsum(counts, dtype=np.uint64)


@dataclass(frozen=True)
class Features:
    """Those of a shard's records that are not its stored bytes."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    supplier: Supplier | None = None
    # With none, the supplier is called once for a record, and gives all that it has.
    supplied_keys: tuple[str, ...] = ()
    # What is wrong with each record that is known to be bad.
    damage: Mapping[int, str] = field(default_factory=dict)


class ColumnShard(Shard):
    def __init__(self, content_key: str, features: Features) -> None:
        self.content_key = content_key
        self.features = features
        self.damage = features.damage
        self.held_keys = frozenset(features.columns)
        self.lazy_keys = frozenset(features.supplied_keys)

    @abstractmethod
    def _stored(self) -> _native.Shard:
        """Where the bytes lie."""

    @cached_property
    def native(self) -> _native.Shard:
        shard, features = self._stored(), self.features
        shard.describe(
            key_bytes(self.content_key),
            [(key_bytes(key), column) for key, column in features.columns.items()],
            features.supplier,
            list(map(key_bytes, features.supplied_keys)),
            {position: printable(problem) for position, problem in features.damage.items()},
        )
        return shard

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "native"}

    def identity(self) -> Iterator[bytes | memoryview]:
        for key, column in sorted(self.features.columns.items()):
            yield key_bytes(key)
            yield from (array.data for array in column if array is not None)


class FileShard(ColumnShard):
    """Each record is a file. No file is touched until it is read, but for a few to weigh them."""

    def __init__(self, root: Path, names: Sequence[str], features: Features) -> None:
        self.names, bases = path_columns(names, os.fsencode)
        columns = {FILENAME_KEY: bases, **features.columns}
        super().__init__(IMAGE_KEY, replace(features, columns=columns))
        self.path = root
        self._count = len(names)
        self._root = os.path.join(os.path.abspath(root), "")
        self._opened_at = time.time_ns()
        sizes = []
        for position in scattered(len(names), _FILES_TO_WEIGH):
            with suppress(OSError):
                sizes.append(os.path.getsize(os.path.join(self._root, names[position])))
        self.nbytes = sum(sizes) * len(names) // max(len(sizes), 1)

    def __len__(self) -> int:
        return self._count

    def name_of(self, position: int) -> str:
        """Its path within the folder."""
        return os.fsdecode(self.names.string(position))

    def path_of(self, position: int) -> bytes:
        return os.fsencode(self._root) + self.names.string(position)

    def _stored(self) -> _native.Shard:
        return _native.Shard.files(
            os.fsencode(self._root), self.names, self.nbytes, self._opened_at
        )

    def identity(self) -> Iterator[bytes | memoryview]:
        yield from (self.names.values.data, self.native.file_sizes().data)
        yield from super().identity()

    def location(self, position: int) -> RecordLocation:
        name = self.name_of(position)
        return RecordLocation(
            os.path.join(str(self.path), name), None, filename=os.path.basename(name)
        )

    @cached_property
    def cache_entry(self) -> Path:
        digest = hashlib.blake2b(os.fsencode(os.path.realpath(self._root)), digest_size=16)
        digest.update(self.names.values.data)
        return cache_folder() / digest.hexdigest()

    def name_cache_entry(self) -> None:
        name_entry(self.cache_entry, self._root)


class RangeShard(ColumnShard):
    """Each record is a stretch of one file."""

    file: ShardFile
    path: AnyPath

    def __init__(
        self,
        file: ShardFile,
        starts: npt.ArrayLike,
        stops: npt.ArrayLike,
        content_key: str,
        features: Features,
    ) -> None:
        super().__init__(content_key, features)
        self.file, self.path = file, file.path
        self.starts, self.stops = (np.ascontiguousarray(n, np.uint64) for n in (starts, stops))
        self.nbytes = int(self.stops.max(initial=0))
        self._status = file.status
        self._host = platform.node()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Another machine may have its own copy, which was written at another time.
        if self._status and self._host != platform.node():
            with suppress(OSError):
                status = replace(self.file, info=file_info(self.path)).status
                if status and status[0] == self._status[0]:
                    self._status, self._host = status, platform.node()

    def __len__(self) -> int:
        return len(self.starts)

    def _stored(self) -> _native.Shard:
        path = os.fsencode(self.file.local_path)
        return _native.Shard.ranges(path, self.file.is_local, self.starts, self.stops, self._status)

    def identity(self) -> Iterator[bytes | memoryview]:
        yield (self.stops - self.starts).data
        yield from super().identity()

    def location(self, position: int) -> RecordLocation:
        inflated = self.file.compression is not None
        return RecordLocation(self.path, position, int(self.starts[position]), inflated)
