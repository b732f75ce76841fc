"""What Parquet and Arrow share: turning pyarrow's columns into features, and opening the files.

Binary columns stay in the file. Other columns are held in memory, unless they are large.
"""

import json
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote, unquote_to_bytes

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import (
    BadRecord,
    OnError,
    TonearmError,
    UnsupportedRecord,
    UsageError,
    listing,
    printable,
)
from tonearm._extras import require_extra
from tonearm._files import replacing
from tonearm._native import FailureKind
from tonearm._records.compression import require_sane_inflation
from tonearm._records.features import Example, Numbers, RecordLocation, key_bytes
from tonearm._records.index_file import Entry, ShardFile
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Declared
from tonearm._sources.columns import Column, ColumnShard, Features, Supplier
from tonearm._sources.hugging_face import (
    SHARD_NAME,
    class_labels,
    declared_by,
    require_one_config,
)
from tonearm._sources.index import (
    NOT_COMPRESSED,
    NOTHING,
    FileIndex,
    FileIndexer,
    IndexedShard,
    PlainBytes,
    RangeReader,
    Ranges,
    checked_source,
)
from tonearm._sources.series import MIXED, Found, Located, Series, check_series
from tonearm._sources.source import Shard, Source
from tonearm._storage.cache import make_cache_folder, shown_cache_folder
from tonearm._storage.places import AnyPath, parts_below
from tonearm._storage.remote_path import RemotePath

# Gives the offset in the file of a pyarrow Buffer's bytes, or raises NotInPlace.
Placer: TypeAlias = Callable[[Any], int]

# On average. Shorter binary values are held in memory, and longer ones of other types are not.
MIN_FILE_BYTES, MAX_HELD_BYTES = 64, 2048
_USUAL_IMAGE_KEYS = ("image", "img", "jpg", "png", "pixel_values")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class NotInPlace(Exception):
    """Single values cannot be read from this file. The argument says why."""


class Leaf(NamedTuple):
    """A column, or a field of a nested one."""

    key: str
    # "file" for the bytes of a struct<bytes, path>, or "binary", "text", "number" or "other".
    kind: str
    # Whether a row may have several values.
    is_list: bool


def _is_list(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _kind_of(kind: Any) -> str:
    from pyarrow import types

    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return "number"
    if types.is_decimal(kind) or (types.is_temporal(kind) and not types.is_interval(kind)):
        return "number"
    return "binary" if "binary" in str(kind) else "text" if "string" in str(kind) else "other"


def _inner_key(key: str, struct: Any, name: str) -> str:
    is_file = name == "bytes" and {field.name for field in struct} <= {"bytes", "path"}
    return key if is_file else f"{key}/{name}"


def leaves(kind: Any, key: str, is_list: bool = False) -> Iterator[Leaf]:
    """In the order of Parquet's columns."""
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    if types.is_struct(kind):
        for field in kind:
            inner = _inner_key(key, kind, field.name)
            for leaf in leaves(field.type, inner, is_list):
                yield leaf._replace(kind="file") if inner == key and leaf.kind == "binary" else leaf
    elif types.is_dictionary(kind) or _is_list(kind):
        yield from leaves(kind.value_type, key, is_list or _is_list(kind))
    elif types.is_nested(kind):
        inner_leaves = (leaves(kind.field(n).type, key) for n in range(kind.num_fields))
        yield from (Leaf(key, "other", True) for found in inner_leaves for _ in found)
    else:
        yield Leaf(key, "other" if _PANDAS_INDEX.fullmatch(key) else _kind_of(kind), is_list)


def stays_in_file(sizes: Mapping[Leaf, float]) -> set[str]:
    """The binary columns to read in place, given each column's bytes a row."""
    single = {leaf: size for leaf, size in sizes.items() if not leaf.is_list}
    binary = {leaf: size for leaf, size in single.items() if leaf.kind == "binary"}
    files = {leaf.key for leaf in single if leaf.kind == "file"}
    for leaf in () if files or binary else sizes:
        if leaf.kind in ("file", "binary"):
            raise UnsupportedRecord(
                FailureKind.SCHEMA,
                f"each row has a list of files under {printable(leaf.key)}, and a Dataset takes "
                "one image from a record. Give it an object whose __getitem__ chooses one",
            )
    # A column of repeated images is small in a Parquet file.
    enough = MIN_FILE_BYTES if files else min(MIN_FILE_BYTES, max(binary.values(), default=0))
    return files | {leaf.key for leaf, size in binary.items() if size >= enough}


class RowIndexer:
    """Gathers a file's index, some rows and one column at a time."""

    def __init__(self, schema: Any, file_bytes: int, with_checksums: bool) -> None:
        self.count = 0
        self.with_checksums = with_checksums
        self.leaves = [leaf for field in schema for leaf in leaves(field.type, field.name)]
        self.index = FileIndex()
        keys = [leaf.key for leaf in self.leaves if leaf.kind != "other"]
        self.index.notes["keys"] = keys
        with suppress(TypeError, LookupError, ValueError, RecursionError):
            features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            labels = class_labels(features)
            self.index.notes["classes"] = {key: labels[key] for key in labels if key in keys}
        self._file_bytes, self._spent = file_bytes, 0
        self._in_place: set[str] | None = None
        self._dtypes: dict[str, str] = {}
        self._held: defaultdict[str, list[tuple[Numbers, Column]]] = defaultdict(list)
        self._ranges: defaultdict[str, list[tuple[Numbers, npt.NDArray[Any]]]] = defaultdict(list)

    def spend(self, size: int) -> None:
        """Before memory is taken for what a file claims to hold."""
        self._spent += size
        require_sane_inflation(self._spent, self._file_bytes)

    def flattened(self, array: Any, key: str, rows: Numbers) -> Iterator[tuple[str, Any, Numbers]]:
        """Each leaf's key, its values without the nulls, and the row of each."""
        import pyarrow as pa

        array = getattr(array, "storage", array)
        kind = array.type
        if pa.types.is_struct(kind):
            for field, child in zip(kind, array.flatten(), strict=True):
                yield from self.flattened(child, _inner_key(key, kind, field.name), rows)
        elif _is_list(kind):
            import pyarrow.compute

            counts = pyarrow.compute.list_value_length(array).fill_null(0).to_numpy()
            self.spend(8 * int(counts.sum()))
            yield from self.flattened(array.flatten(), key, np.repeat(rows, counts))
        elif pa.types.is_dictionary(kind):
            if _kind_of(kind.value_type) in ("text", "binary"):
                lengths = np.diff(_strings_of(array.dictionary)[1])
                self.spend(int(lengths[array.indices.drop_null().to_numpy()].sum()))
            yield from self.flattened(array.dictionary_decode(), key, rows)
        elif next(leaves(kind, key)).kind != "other":
            if array.null_count:
                rows = rows[array.is_valid().to_numpy(zero_copy_only=False)]
            yield key, array, rows

    def hold(self, key: str, values: Any, rows: Numbers) -> None:
        self._held[key].append((rows, column_of(values)))

    def add_ranges(self, key: str, rows: Numbers, table: npt.NDArray[Any]) -> None:
        """`table` has a line for each row, with the five numbers of `Ranges`."""
        self._ranges[key].append((rows, table))

    def add_batch(self, batch: Any, place: Placer) -> None:
        self.spend(8 * batch.num_rows)
        batch.validate(full=True)
        own = np.arange(self.count, self.count + batch.num_rows)
        columns = zip(batch.schema.names, batch.columns, strict=True)
        found = [one for name, array in columns for one in self.flattened(array, name, own)]
        if self._in_place is None and len(own):
            self._in_place = self._large_columns(
                {key: v.get_total_buffer_size() / len(own) for key, v, _ in found}
            )
        for key, values, rows in found:
            if key in (self._in_place or ()):
                self._place(key, values, rows, place)
            elif len(own):
                self.hold(key, values, rows)
        self.count += batch.num_rows

    def _large_columns(self, sizes: Mapping[str, float]) -> set[str]:
        files = stays_in_file({leaf: sizes.get(leaf.key, 0) for leaf in self.leaves})
        plain = (one for one in self.leaves if one.kind == "number" or not one.is_list)
        return files | {one.key for one in plain if files and is_large(one, sizes.get(one.key, 0))}

    def _place(self, key: str, values: Any, rows: Numbers, place: Placer) -> None:
        import pyarrow as pa

        if not len(rows):
            return
        if _kind_of(values.type) == "number":
            numbers = _numbers_of(values)
            self._dtypes[key], buffer = numbers.dtype.name, pa.py_buffer(numbers)
            rows, firsts = np.unique(rows, return_index=True)
            bounds = np.append(firsts, len(numbers)) * numbers.itemsize
            starts, stops = bounds[:-1], bounds[1:]
        else:
            buffer, starts, stops = _bounds_of(values)
            buffer = buffer.slice(starts[0], stops[-1] - starts[0])
            starts, stops = starts - starts[0], stops - starts[0]
        offset = place(buffer) if buffer.size else 0
        table = np.zeros((len(rows), 5), np.int64)
        table[:, 0], table[:, 1], table[:, 2] = offset + starts, offset + stops, stops - starts
        table[:, 4] = NOT_COMPRESSED
        if self.with_checksums:
            bounds = zip(starts.tolist(), stops.tolist(), strict=True)
            table[:, 3] = [_native.crc32c(buffer[a:b].to_pybytes()) for a, b in bounds]
        self.add_ranges(key, rows, table)

    def finish(self) -> FileIndex:
        index = self.index
        index.count = count = self.count
        for key in self._in_place or ():
            self._ranges.setdefault(key, [])
        for key, placed in sorted(self._ranges.items()):
            table = np.zeros((5, count), np.uint64)
            for rows, part in placed:
                table[:, rows[rows < count]] = part[rows < count].T
            sizes, checksums, skips = np.minimum(table[2:], 2**32 - 1).astype(np.uint32)
            is_snappy = bool((skips != NOT_COMPRESSED)[sizes > 0].any())
            index.ranges[key] = Ranges(
                table[0].copy(),
                table[1].copy(),
                sizes,
                checksums if self.with_checksums else NOTHING,
                skips if is_snappy else NOTHING,
                "snappy" if is_snappy else "plain",
                self._dtypes.get(key),
            )
        for key, held in self._held.items():
            parts = [(rows, column) for rows, column in held if not len(rows) or rows[-1] < count]
            if parts:
                index.columns[key] = joined_column(parts, count)
        return index


def is_large(leaf: Leaf, bytes_a_row: float) -> bool:
    """Boxes are read in every step of training, and so are held however many they are."""
    return bytes_a_row > MAX_HELD_BYTES and leaf.kind != "other" and "box" not in leaf.key


def _strings_of(values: Any) -> tuple[Any, Numbers]:
    """Their buffer, and where each starts in it, with the last one's end."""
    import pyarrow as pa

    if values.type not in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string()):
        values = values.cast(pa.large_binary())
    _, offsets, data = values.buffers()
    if not len(values):
        return pa.py_buffer(b""), np.zeros(1, np.int64)
    width = np.int64 if "large" in str(values.type) else np.int32
    bounds = np.frombuffer(offsets, width, values.offset + len(values) + 1)[values.offset :]
    return data or pa.py_buffer(b""), bounds.astype(np.int64)


def _bounds_of(values: Any) -> tuple[Any, Numbers, Numbers]:
    """Their buffer, and the start and stop in it of each that is not null."""
    buffer, bounds = _strings_of(values)
    valid = values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else slice(None)
    return buffer, bounds[:-1][valid], bounds[1:][valid]


def _numbers_of(values: Any) -> npt.NDArray[Any]:
    """A date or a time is the whole number that stores it."""
    import pyarrow as pa

    if pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    present = values.drop_null() if values.null_count else values
    numbers: npt.NDArray[Any] = present.to_numpy(zero_copy_only=False)
    return numbers


def column_of(values: Any) -> Column:
    """A copy, with a row for each value that is not null."""
    if _kind_of(values.type) == "number":
        with np.errstate(over="ignore"):
            return Column(Column.of_numbers(_numbers_of(values)).values.copy())
    buffer, bounds = _strings_of(values.drop_null() if values.null_count else values)
    text = np.frombuffer(buffer, np.uint8)[bounds[0] : bounds[-1]].copy()
    return Column(text, (bounds[1:] - bounds[0]).astype(np.uint64))


def joined_column(parts: list[tuple[Numbers, Column]], count: int) -> Column:
    """Each part has the row of each of its values."""
    counts = np.bincount(np.concatenate([rows for rows, _ in parts]), minlength=count)
    row_ends = None if (counts == 1).all() else np.cumsum(counts, dtype=np.uint64)
    values = np.concatenate([column.values for _, column in parts])
    ends = (column.text_ends for _, column in parts)
    lengths = [np.diff(one, prepend=np.uint64(0)) for one in ends if one is not None]
    text_ends = np.cumsum(np.concatenate(lengths), dtype=np.uint64) if lengths else None
    return Column(values, text_ends, row_ends)


def pyarrow_errors() -> tuple[type[Exception], ...]:
    """What it raises for a damaged file, and what our own readers do."""
    import pyarrow as pa

    return pa.ArrowException, OSError, ValueError, OverflowError, RecursionError, BadRecord


def cause_of(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")[:200]


class TableIndexer(FileIndexer):
    @abstractmethod
    def _index(self, content: PlainBytes, place: Placer | None = None) -> FileIndex:
        """With `place`, pyarrow reads every column, and that keeps the large ones."""

    def _scan(self, file: ShardFile, size: int, entry: Entry) -> tuple[ShardFile, FileIndex]:
        require_extra("parquet")
        try:
            return super()._scan(file, size, entry)
        except NotInPlace as error:
            cause = error
        copy = entry.shard("copy")
        try:
            make_cache_folder()
            with (
                PlainBytes(file, size, self._checkpoint) as content,
                replacing(copy.local_path, durable=False) as out,
            ):

                def place(buffer: Any) -> int:
                    require_sane_inflation(out.tell() + buffer.size, size)
                    if not self._budget.claim(buffer.size):
                        raise _NoRoom("it is full")
                    try:
                        out.write(buffer)
                    except OSError as error:
                        raise _NoRoom(error.strerror) from None
                    return int(out.tell() - buffer.size)

                return copy, self._index(content, place)
        except (_NoRoom, OSError) as error:
            raise TonearmError(
                f"{printable(file.path)} cannot be read in place, since {cause}. Its images need a "
                f"copy in {shown_cache_folder()}, which cannot be written: "
                f"{getattr(error, 'strerror', error)}.\nSet TONEARM_CACHE_DIR to a writable folder "
                "with room, or raise TONEARM_CACHE_LIMIT."
            ) from None


class _NoRoom(Exception):
    """It is no OSError, which would be taken for damage."""


class _OtherColumns:
    """Supplies the columns that stay in the file, beside the one that the core reads."""

    def __init__(self, readers: Mapping[str, RangeReader], lazy: Supplier | None) -> None:
        self._readers, self._lazy = readers, lazy

    def __call__(self, row: int, key: str) -> Example:
        if key in self._readers:
            return {key: self._readers[key].read(row)}
        assert self._lazy
        return self._lazy(row, key)


class _HeldShard(ColumnShard):
    """A table with no binary column, all of which is in memory."""

    def __init__(self, path: AnyPath, index: FileIndex) -> None:
        super().__init__("", Features(index.columns, damage=index.damage))
        self.path, self._count = path, index.count
        self.nbytes = sum(column.values.nbytes for column in index.columns.values())

    def __len__(self) -> int:
        return self._count

    def _stored(self) -> _native.Shard:
        return _native.Shard.supplied(self._count, self.nbytes)

    def location(self, position: int) -> RecordLocation:
        return RecordLocation(self.path, position if self.held_keys else None, noun="row")


class Tables(Series):
    def __init__(self, items: Located, found: list[Found], options: ReadOptions) -> None:
        super().__init__(items, found)
        self._given = options.image_keys or (options.schema.image.keys if options.schema else ())
        self._declared: dict[str, Declared] = {}

    @abstractmethod
    def _indexer(self, paths: list[AnyPath]) -> TableIndexer: ...

    def _lazy_columns(self, file: ShardFile, index: FileIndex) -> Supplier | None:
        """For those under "lazy" in the index's notes."""
        return None

    def open(self, split: str, on_error: OnError) -> Source:
        paths = self.distinct_shards(split)
        for found in self._found:
            for name, shards in found.groups.items():
                if split in (name, MIXED):
                    require_one_config(shards)
                if split in (name, MIXED) and found.is_whole_folder:
                    check_series([s.parent / SHARD_NAME.sub(r"\1\4", s.name) for s in shards], True)
        indexed = list(self._indexer(paths).all())
        _add_partitions(indexed, [found.root for found in self._found])
        source = checked_source(((self._shard(*one), one[1]) for one in indexed), on_error)
        if not len(source):
            raise TonearmError(f"There are no rows in {listing(paths, 3)}.")
        self._declared[split] = _declared([one for one in indexed if "keys" in one[1].notes])
        return source

    def declared(self, split: str) -> Declared:
        return self._declared.get(split, Declared(upright=True))

    def _shard(self, file: ShardFile, index: FileIndex) -> Shard:
        sizes = {key: int(r.sizes.sum()) for key, r in index.ranges.items() if r.dtype is None}
        if not sizes:
            return _HeldShard(file.path, index)
        named = (key for key in (*self._given, *_USUAL_IMAGE_KEYS) if key in sizes)
        key = next(named, None) or max(sizes, key=sizes.__getitem__)
        names = index.columns.get(f"{key}/path")
        damage = {}
        for row in np.flatnonzero(index.ranges[key].sizes == 0).tolist():
            only = ", only a path" if names and names.first_string(row) else ""
            damage[row] = f"it has no image under {key!r}{only}"
        readers = {k: RangeReader(file, ranges) for k, ranges in index.ranges.items() if k != key}
        lazy = tuple(index.notes.get("lazy", ()))
        supplier = _OtherColumns(readers, self._lazy_columns(file, index) if lazy else None)
        features = Features(index.columns, damage=damage | index.damage)
        if readers or lazy:
            features = replace(features, supplier=supplier, supplied_keys=(*readers, *lazy))
        shard = IndexedShard(file, index.ranges[key], key, features, "row", names)
        # One value of the others is quick to read, and conventions need to see them.
        shard.lazy_keys = frozenset(lazy)
        return shard


def _add_partitions(indexed: list[tuple[ShardFile, FileIndex]], roots: list[AnyPath]) -> None:
    """pyarrow and Spark take a column out of the files, and name folders such as label=cat."""
    columns: defaultdict[str, list[tuple[FileIndex, bytes]]] = defaultdict(list)
    for file, index in indexed:
        below = (parts_below(file.path, root) for root in roots)
        is_web = isinstance(file.path, RemotePath) and file.path.store.is_web
        parts = next(filter(None, below), ()) if is_web or "=" in str(file.path) else ()
        parts = tuple(map(unquote, parts)) if is_web else parts
        for key, _, value in (part.partition("=") for part in parts[:-1]):
            if value not in ("", _NULL_PARTITION) and key not in index.columns:
                columns[key].append((index, unquote_to_bytes(key_bytes(value))))
    for key, found in columns.items():
        are_numbers = all(re.fullmatch(rb"-?\d{1,18}", text) for _, text in found)
        for index, text in found:
            index.columns[key] = (
                Column.of_numbers(np.full(index.count, int(text)))
                if are_numbers
                else Column.of_strings([text] * index.count)
            )


def _declared(indexed: list[tuple[ShardFile, FileIndex]]) -> Declared:
    """A number must mean the same class in every file."""
    described = [
        (file, index.notes["classes"]) for file, index in indexed if "classes" in index.notes
    ]
    for file, labels in described:
        if labels != described[0][1]:
            raise UsageError(
                f"{printable(file.path)} has other classes than {printable(described[0][0].path)}. "
                "Open each by itself, and join them by name with tonearm.concat."
            )
    return declared_by(described[0][1] if described else {})
