"""Where the records of a tar, zip, Parquet or Arrow file lie, and how the cache keeps that.

docs/formats.md describes the file.
"""

import hashlib
import io
import json
import os
import struct
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import (
    BadRecord,
    Failure,
    FailureKind,
    OnError,
    TonearmError,
    option,
    printable,
    unreadable,
)
from tonearm._files import replacing
from tonearm._records.compression import Compression, read_head
from tonearm._records.examples import LFS_ADVICE, is_lfs_pointer
from tonearm._records.features import RecordLocation, Values, text_of
from tonearm._records.index_file import Entry, Index, ShardFile, entry_names, save_entry
from tonearm._records.indexing import Checkpoint, Indexer, Window, copy_into_cache
from tonearm._sources.columns import Column, Features, RangeShard
from tonearm._sources.series import plain_file_identity
from tonearm._sources.source import Shard, Source
from tonearm._storage.places import AnyPath
from tonearm._storage.remote_path import RemotePath

_Offsets: TypeAlias = npt.NDArray[np.uint64]
_Words: TypeAlias = npt.NDArray[np.uint32]

_MAGIC = b"tonearm table 1\n"
# With the length of the description.
_HEADER = struct.Struct("<16sQ")
_TRAILER = struct.Struct("<I")
_SUFFIX = ".table"
_VALUE = "value"
NOTHING = np.empty(0, np.uint32)
# In `skips`, for a value that is not compressed although others in its column are.
NOT_COMPRESSED = 2**32 - 1


class Ranges(NamedTuple):
    """Where one feature of each record lies. A record without it has an empty range."""

    starts: _Offsets
    stops: _Offsets
    # Of each value once it is decoded.
    sizes: _Words
    # A zip's own. Other files have a CRC32C from when they were indexed, unless they are local.
    checksums: _Words = NOTHING
    # In a Snappy page: the bytes that a range gives before its value.
    skips: _Words = NOTHING
    # One of `_native.Encoding`.
    encoding: str = "plain"
    # The NumPy type of the values, if they are numbers.
    dtype: str | None = None

    @property
    def arrays(self) -> tuple[npt.NDArray[Any], ...]:
        return self[:5]

    def changed(self, change: Callable[[npt.NDArray[Any]], npt.NDArray[Any]]) -> "Ranges":
        return Ranges._make([*map(change, self.arrays), *self[5:]])

    def at(self, positions: npt.NDArray[np.int64]) -> "Ranges":
        """A copy, which keeps no more of the index alive."""
        return self.changed(lambda array: array[positions] if len(array) else array.copy())


@dataclass
class FileIndex:
    count: int = 0
    ranges: dict[str, Ranges] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)
    # What is wrong with each record that damage to the file has cost.
    damage: dict[int, str] = field(default_factory=dict)
    # Whatever else its container needs, as JSON.
    notes: dict[str, Any] = field(default_factory=dict)

    def add_damaged_record(self, problem: str) -> None:
        """It stands for records whose number is not known."""
        self.damage[self.count] = problem
        for key, ranges in self.ranges.items():
            self.ranges[key] = ranges.changed(lambda a: np.pad(a, (0, int(len(a) == self.count))))
        for key, column in self.columns.items():
            ends = np.arange(self.count + 1, dtype=np.uint64)
            if column.row_ends is not None:
                ends[1:] = column.row_ends
            self.columns[key] = column._replace(row_ends=np.append(ends[1:], ends[-1]))
        self.count += 1


def encode_table(index: FileIndex) -> Iterator[bytes | memoryview]:
    """Only for an index with no damage."""
    arrays = [array for ranges in index.ranges.values() for array in ranges.arrays]
    arrays += [array for column in index.columns.values() for array in column]  # type: ignore[misc]
    description = {
        "count": index.count,
        "ranges": {key: ranges[5:] for key, ranges in index.ranges.items()},
        "columns": list(index.columns),
        "arrays": [None if array is None else (array.dtype.name, len(array)) for array in arrays],
        "notes": index.notes,
    }
    text = json.dumps(description).encode()
    pieces: list[bytes | memoryview] = [
        _HEADER.pack(_MAGIC, len(text)),
        text,
        bytes(-len(text) % 8),
    ]
    for array in arrays:
        pieces += [] if array is None else [array.data, bytes(-array.nbytes % 8)]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _TRAILER.pack(checksum)


def decode_table(stored: bytes) -> FileIndex | None:
    """None if it fails any check, or has a later version. The file can always be indexed again."""
    try:
        magic, length = _HEADER.unpack_from(stored)
        checksum = zlib.crc32(memoryview(stored)[: -_TRAILER.size])
        if magic != _MAGIC or not stored.endswith(_TRAILER.pack(checksum)):
            return None
        start = _HEADER.size + length
        description = json.loads(stored[_HEADER.size : start])
        arrays: list[Any] = []
        for form in description["arrays"]:
            start += -start % 8
            arrays.append(form and np.frombuffer(stored, form[0], form[1], start))
            start += arrays[-1].nbytes if form else 0
        left = iter(arrays)
        ranges = {
            key: Ranges(*(next(left) for _ in range(5)), *rest)
            for key, rest in description["ranges"].items()
        }
        columns = {key: Column(*(next(left) for _ in range(3))) for key in description["columns"]}
        return FileIndex(description["count"], ranges, columns, {}, dict(description["notes"]))
    except (struct.error, ValueError, TypeError, LookupError, RuntimeError):
        return None


class PlainBytes(io.RawIOBase):
    """A file's plain bytes, for indexing it. What is not local is read ahead in long requests."""

    def __init__(self, file: ShardFile, size: int, checkpoint: Checkpoint) -> None:
        self.file, self.size, self.checkpoint = file, size, checkpoint
        self._position, self._descriptor = 0, -1
        self.window = None if file.is_local else Window(file, size, checkpoint)
        if file.is_local:
            self._descriptor = os.open(file.local_path, os.O_RDONLY)

    @property
    def needs_checksums(self) -> bool:
        """Only a plain local file shows that it has changed, and has no holes as a mirror has."""
        return self.file.access != "file"

    def read_at(self, offset: int, count: int) -> bytes:
        """Short where the file ends. A failure is no OSError, which a parser takes for damage."""
        if offset < 0 or (count := min(count, self.size - offset)) <= 0:
            return b""
        try:
            if self.window:
                return self.window.read(offset, count)
            return os.pread(self._descriptor, count, offset)
        except OSError as error:
            raise unreadable(self.file.path, error) from None

    def read(self, count: int | None = -1) -> bytes:
        data = self.read_at(self._position, self.size if count is None or count < 0 else count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        if self._position < 0:
            raise OSError("it points to before its start")
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        super().close()


class FileIndexer(Indexer[FileIndex]):
    _download_advice = "The cache keeps it for later runs."
    _advice_without_a_copy = "unpack or download the file yourself"

    def __init__(self, paths: Sequence[AnyPath]) -> None:
        for path in paths:
            plain_file_identity(path)
        if remote := [path for path in paths if isinstance(path, RemotePath)]:
            remote[0].catalogue.learn(str(path.key) for path in remote if not path.query)
        # They differ from those that the same files would have as TFRecords.
        names = (name.encode() for name in entry_names(paths))
        super().__init__(paths, [hashlib.blake2b(n, digest_size=16).hexdigest() for n in names])

    @abstractmethod
    def _index(self, content: PlainBytes) -> FileIndex: ...

    def _is_usable(self, index: FileIndex) -> bool:
        return True

    def _compression_of(self, head: bytes) -> Compression | None:
        return "gzip" if head.startswith(b"\x1f\x8b") else None

    def _load(self, entry: Entry) -> tuple[ShardFile, FileIndex] | None:
        with suppress(OSError):
            if found := entry.load():
                file, index = found[0], decode_table(entry.base.with_suffix(_SUFFIX).read_bytes())
                if index and index.notes.get("of") == _facts(file) and self._is_usable(index):
                    return file, index
        return None

    def _save(self, shard: ShardFile, index: FileIndex) -> None:
        if index.damage:
            return
        index.notes["of"] = _facts(shard)
        pieces = list(encode_table(index))
        self._budget.claim(sum(memoryview(piece).nbytes for piece in pieces))
        with replacing(shard.entry.with_suffix(_SUFFIX), durable=False) as file:
            file.writelines(pieces)
        # An index of no records says whose the entry is, and how large an inflated copy would be.
        size = max((int(r.stops.max(initial=0)) for r in index.ranges.values()), default=0)
        save_entry(shard, Index(np.array([size], np.uint64), NOTHING, {}), self._budget)

    def _scan_plain(self, entry: Entry) -> tuple[ShardFile, FileIndex]:
        file = entry.shard("remote" if isinstance(entry.path, RemotePath) else "file")
        return self._scan(file, entry.info.size, entry)

    def _scan_copy(
        self, entry: Entry, compression: Compression | None
    ) -> tuple[ShardFile, FileIndex]:
        file = entry.shard("copy", compression)
        broken = copy_into_cache(file, self._budget, self._checkpoint)
        file, index = self._scan(file, file.local_path.stat().st_size, entry)
        if broken and index.damage:
            index.damage[max(index.damage)] += f", as {broken}"
        elif broken:
            index.add_damaged_record(str(broken))
        return file, index

    def _scan_stream(self, shard: ShardFile, inflated_bytes: int) -> FileIndex:
        with PlainBytes(shard, inflated_bytes, self._checkpoint) as content:
            return self._index(content)

    def _scan(self, file: ShardFile, size: int, entry: Entry) -> tuple[ShardFile, FileIndex]:
        return file, self._scan_stream(file, size)


def _facts(file: ShardFile) -> list[Any]:
    return [*file.info, file.access]


class IndexedShard(RangeShard):
    """`noun` is what the container calls a record, and `names` has each one's name, if any."""

    def __init__(
        self,
        file: ShardFile,
        ranges: Ranges,
        content_key: str,
        features: Features,
        noun: str,
        names: Column | None = None,
    ) -> None:
        super().__init__(file, ranges.starts, ranges.stops, content_key, features)
        self.ranges, self._noun, self._names = ranges, noun, names

    def _stored(self) -> _native.Shard:
        shard, ranges = super()._stored(), self.ranges
        sizes = ranges.sizes
        if ranges.encoding == "snappy":
            sizes = sizes * (ranges.skips != NOT_COMPRESSED)
        shard.encode(_native.Encoding[ranges.encoding], ranges.checksums, sizes, ranges.skips)
        return shard

    def identity(self) -> Iterator[bytes | memoryview]:
        """It does not depend on how the file was compressed, or where it lies."""
        yield self.ranges.sizes.data
        yield self.ranges.checksums.data if self.ranges.encoding == "zip" else b""
        yield from super(RangeShard, self).identity()

    def location(self, position: int) -> RecordLocation:
        name = self._names and text_of(self._names.first_string(position))
        start = None if self._noun == "row" else int(self.starts[position])
        is_inflated = self.file.compression is not None
        return RecordLocation(self.path, position, start, is_inflated, name, noun=self._noun)

    def explain(self, position: int, failure: Failure, advice: str) -> tuple[Failure, str]:
        """A download, or the cache's own copy, may have been spoilt when it was indexed."""
        if failure.kind is FailureKind.SHARD_CHANGED:
            with suppress(OSError):
                self.file.entry.with_suffix(_SUFFIX).unlink()
        return super().explain(position, failure, advice)


class RangeReader:
    """Reads values for Python, as the core reads them for a loader. Any thread may call."""

    def __init__(self, file: ShardFile, ranges: Ranges) -> None:
        self._file, self._ranges = file, ranges

    def __reduce__(self) -> tuple[Any, ...]:
        return RangeReader, (self._file, self._ranges)

    @cached_property
    def _source(self) -> Source:
        return Source([IndexedShard(self._file, self._ranges, _VALUE, Features(), "")])

    def read(self, position: int) -> Values:
        """Raises BadRecord."""
        if not self._ranges.sizes[position]:
            return []
        fetched = self._source.fetched(np.array([position]))
        (values,) = self._source.native.examples([position], fetched[0][0] if fetched else None, [])
        if self._ranges.dtype is None:
            return values[_VALUE]
        return Column.of_numbers(np.frombuffer(values[_VALUE][0], self._ranges.dtype)).values

    def files(self, positions: Sequence[int]) -> Iterator[bytes | None]:
        """None for a bad one. Those that are not local are fetched many at a time."""
        for example in self._source.examples(positions):
            yield bytes(example[_VALUE][0]) if isinstance(example, dict) else None


def checked_source(shards: Iterable[tuple[Shard, FileIndex]], on_error: OnError) -> Source:
    """A damaged file is an error at once, as with TFRecords. Other bad records wait to be read."""
    filled = [(shard, index) for shard, index in shards if len(shard)]
    source = Source(shard for shard, _ in filled)
    is_lost = len(source.damage) == len(source)
    for start, (shard, index) in zip(source.starts, filled, strict=True):
        if index.damage and (is_lost or not on_error.skips):
            assert not isinstance(shard.path, str)
            refuse_lfs_pointer(shard.path)
            position = min(index.damage)
            advice = f"Fetch it again, or pass {option('on_error', 'skip')} to read what is left."
            failure = BadRecord(FailureKind.FRAMING, index.damage[position])
            raise source.error(start + position, failure, "Fetch it again." if is_lost else advice)
    return source


def refuse_lfs_pointer(path: AnyPath) -> None:
    if is_lfs_pointer(read_head(path)):
        raise TonearmError(f"{printable(path)}: {LFS_ADVICE}")
