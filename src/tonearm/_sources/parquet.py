"""Parquet files. pyarrow reads the schema and the small columns, and this finds each image.

Its names for headers, encodings and levels are those of the format's specification.
"""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import BadRecord, FailureKind
from tonearm._extras import require_extra
from tonearm._records.features import Example, Numbers
from tonearm._records.index_file import ShardFile
from tonearm._sources.columns import Column, Supplier
from tonearm._sources.index import NOT_COMPRESSED, FileIndex, PlainBytes
from tonearm._sources.rows import (
    NotInPlace,
    Placer,
    RowIndexer,
    TableIndexer,
    Tables,
    cause_of,
    column_of,
    is_large,
    joined_column,
    pyarrow_errors,
    stays_in_file,
)
from tonearm._storage.places import AnyPath

# A line for each value, with the five numbers of `Ranges`.
_Table: TypeAlias = npt.NDArray[np.int64]
_Read: TypeAlias = Callable[[int, int], bytes]

_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_BYTE_ARRAY, _SNAPPY = 6, 1
_OTHER_CODECS = {2: "GZIP", 4: "Brotli", 5: "LZ4", 6: "ZSTD", 7: "LZ4"}
_MAX_SNAPPY_RATIO = 22
# Snappy's own compressor needs 64 KiB at most. With more than this, reading one image is slow.
_MAX_BYTES_SKIPPED = 256 << 10
# With smaller values, reading a whole page is quicker than reading each value's length.
_MIN_BYTES_TO_HOP = 8 << 10
_MAX_NESTING = 8
_ROWS_COPIED_AT_A_TIME = 64
_GROUPS_KEPT = 32
# What the index takes.
_BYTES_A_ROW = 48


class _Cursor:
    """Reads varints and Thrift's compact structs. Whatever is wrong is a ValueError."""

    def __init__(self, read: _Read, start: int, stop: int) -> None:
        self._read, self.at, self.stop = read, start, stop
        self._start, self._held = start, b""

    def take(self, count: int) -> bytes:
        start = self.skip(count)
        if start + count > self._start + len(self._held):
            self._start, self._held = start, self._read(start, max(count, 256))
        data = self._held[start - self._start : start - self._start + count]
        if len(data) < count:
            raise ValueError("the file ends within a page")
        return data

    def skip(self, count: int) -> int:
        """Gives where the bytes begin."""
        if not 0 <= count <= self.stop - self.at:
            raise ValueError("a length reaches past the end of its page or column")
        self.at += count
        return self.at - count

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number has no end")

    def _signed(self) -> int:
        number = self.varint()
        return number >> 1 ^ -(number & 1)

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """Its numbers, switches, lists and structs, by their field's number."""
        fields, number = {}, 0
        while tag := self.take(1)[0]:
            number = number + (tag >> 4) if tag >> 4 else self._signed()
            kind = tag & 15
            fields[number] = kind == 1 if kind in (1, 2) else self._value(kind, depth)
        return fields

    def _value(self, kind: int, depth: int) -> Any:
        if depth > _MAX_NESTING or kind not in (*range(1, 11), 12):
            raise ValueError("a header is damaged")
        if kind in (4, 5, 6):
            return self._signed()
        if kind == 12:
            return self.struct(depth + 1)
        if kind in (9, 10):
            (head,) = self.take(1)
            length = head >> 4 if head >> 4 < 15 else self.varint()
            return [self._value(head & 15, depth + 1) for _ in range(length)]
        self.skip(self.varint() if kind == 8 else 8 if kind == 7 else 1)
        return None

    def hybrid(self, width: int, count: int) -> Numbers:
        """Levels or indices of `width` bits, in runs that are repeated or bit-packed."""
        if not 0 <= width <= 32:
            raise ValueError("a page's values are too wide")
        values, done = np.zeros(count, np.int64), 0
        while done < count:
            length, is_packed = divmod(self.varint(), 2)
            run = values[done : done + min(length * 8 if is_packed else length, count)]
            if is_packed:
                packed = np.frombuffer(self.take((len(run) * width + 7) // 8), np.uint8)
                bits = np.unpackbits(packed, count=len(run) * width, bitorder="little")
                run[:] = bits.reshape(len(run), width) @ (1 << np.arange(width))
            else:
                run[:] = int.from_bytes(self.take((width + 7) // 8), "little")
            done += len(run)
        return values


def _number(fields: Any, number: int, limit: int = 2**31) -> int:
    value = fields.get(number) if isinstance(fields, dict) else None
    if not isinstance(value, int) or not 0 <= value < limit:
        raise ValueError("a header is damaged")
    return value


class _ColumnChunk(NamedTuple):
    kind: int
    codec: int
    values: int
    plain_bytes: int
    start: int

    @classmethod
    def of(cls, chunk: Any) -> "_ColumnChunk":
        fields = chunk.get(3) if isinstance(chunk, dict) else None
        *numbers, start = (_number(fields, number, 2**62) for number in (1, 4, 5, 6, 9))
        dictionary = _number(fields, 11, 2**62) if fields and 11 in fields else 0
        return cls._make([*numbers, min(dictionary or start, start)])


class _RowGroup(NamedTuple):
    rows: int
    chunks: list[_ColumnChunk]


def _row_groups(content: PlainBytes, columns: int) -> list[_RowGroup]:
    """pyarrow's own account of them ends the process for some damage."""
    length = int.from_bytes(content.read_at(content.size - 8, 4), "little")
    groups = _cursor_over(content.read_at(content.size - 8 - length, length)).struct().get(4)
    if not isinstance(groups, list):
        raise ValueError("it lists no row groups")
    found = []
    for group in groups:
        rows = _number(group, 3, 2**62)
        if not isinstance(chunks := group.get(1), list) or len(chunks) != columns:
            raise ValueError("a row group does not have the schema's columns")
        found.append(_RowGroup(rows, list(map(_ColumnChunk.of, chunks))))
    return found


@dataclass
class _Page:
    """The part of a page that may be compressed, which `cursor` reads as it is once it is not."""

    cursor: _Cursor
    # Where it lies in the file, and its bytes there if they were read.
    offset: int
    stored: bytes | None
    is_snappy: bool


class _Chunk:
    """One binary column of one row group. `max_level` is the definition level of a value."""

    def __init__(self, content: PlainBytes, chunk: _ColumnChunk, max_level: int) -> None:
        if chunk.codec > _SNAPPY:
            codec = _OTHER_CODECS.get(chunk.codec, "another codec than Snappy")
            raise NotInPlace(f"its images are compressed with {codec}")
        if chunk.kind != _BYTE_ARRAY:
            raise NotInPlace("its images are values of a fixed length")
        self._content, self._max_level = content, max_level
        self._is_snappy = chunk.codec == _SNAPPY
        self._cursor = _Cursor(content.read_at, chunk.start, content.size)
        self._dictionary = np.zeros((0, 5), np.int64)

    def pages(self, rows: int) -> Iterator[tuple[Numbers, _Table]]:
        """For each page: the rows that have a value, and where those lie."""
        done = 0
        while done < rows:
            header = self._cursor.struct()
            kind, size = _number(header, 1), _number(header, 3)
            start = self._cursor.skip(size)
            if 4 in header and zlib.crc32(self._content.read_at(start, size)) != _crc(header):
                raise ValueError("a page's checksum does not match")
            if kind == _DICTIONARY_PAGE:
                count = _number(header.get(7), 1)
                self._dictionary = self._plain(self._page(start, size, count), count)
            elif kind in (_DATA_PAGE, _DATA_PAGE_V2):
                fields = header.get(5 if kind == _DATA_PAGE else 8)
                if (count := _number(fields, 1)) > rows - done:
                    raise ValueError("a page has more rows than its row group")
                read = self._data_page if kind == _DATA_PAGE else self._data_page_v2
                present, table = read(fields, start, size, count)
                yield done + present, table
                done += count

    def _data_page(self, fields: Any, start: int, size: int, count: int) -> tuple[Numbers, _Table]:
        page, present = self._page(start, size, count), np.arange(count)
        if self._max_level:
            if _number(fields, 3) != _RLE:
                raise NotInPlace("its levels have an old encoding")
            length = int.from_bytes(page.cursor.take(4), "little")
            present = self._present(page.cursor.take(length), count)
        return present, self._values(page, _number(fields, 2), len(present))

    def _data_page_v2(
        self, fields: Any, start: int, size: int, count: int
    ) -> tuple[Numbers, _Table]:
        levels = _Cursor(self._content.read_at, start, start + size)
        levels.skip(_number(fields, 6))
        stored = levels.take(_number(fields, 5))
        present = self._present(stored, count) if self._max_level else np.arange(count)
        if not len(present):
            return present, self._dictionary[:0]
        page = self._page(levels.at, levels.stop - levels.at, count, bool(fields.get(7, True)))
        return present, self._values(page, _number(fields, 4), len(present))

    def _present(self, levels: bytes, count: int) -> Numbers:
        found = _cursor_over(levels).hybrid(self._max_level.bit_length(), count)
        return np.flatnonzero(found == self._max_level)

    def _page(self, start: int, size: int, count: int, is_compressed: bool = True) -> _Page:
        import cramjam

        content, is_snappy = self._content, self._is_snappy and is_compressed
        if not (is_snappy or content.needs_checksums) and size > _MIN_BYTES_TO_HOP * count:
            cursor = _Cursor(lambda at, length: content.read_at(start + at, length), 0, size)
            return _Page(cursor, start, None, False)
        stored = plain = content.read_at(start, size)
        if is_snappy:
            if _cursor_over(stored).varint() > min(_MAX_SNAPPY_RATIO * size, 2**31):
                raise ValueError("a page's Snappy data is damaged")
            try:
                plain = bytes(cramjam.snappy.decompress_raw(stored))
            except cramjam.DecompressionError:
                raise ValueError("a page's Snappy data is damaged") from None
        return _Page(_cursor_over(plain), start, stored, is_snappy)

    def _values(self, page: _Page, encoding: int, count: int) -> _Table:
        if encoding == _PLAIN or not count:
            return self._plain(page, count)
        if encoding not in (_PLAIN_DICTIONARY, _RLE_DICTIONARY):
            raise NotInPlace("its images have a delta encoding")
        indices = page.cursor.hybrid(page.cursor.take(1)[0], count)
        if indices.max() >= len(self._dictionary):
            raise ValueError("a row points outside its dictionary")
        return self._dictionary[indices]

    def _plain(self, page: _Page, count: int) -> _Table:
        """Each value follows its length."""
        cursor, found = page.cursor, []
        for _ in range(count):
            found.append((cursor.skip(int.from_bytes(cursor.take(4), "little")), cursor.at))
        starts, stops = np.array(found, np.uint32).reshape(-1, 2).T
        table = np.zeros((count, 5), np.int64)
        table[:, 0], table[:, 1], table[:, 2] = starts, stops, stops - starts
        table[:, 4] = NOT_COMPRESSED
        if page.stored and page.is_snappy:
            ranges = _native.snappy_ranges(page.stored, starts.copy(), stops.copy())
            table[:, (0, 1, 4)] = ranges.reshape(-1, 3)
            if table[:, 4].max(initial=0) > _MAX_BYTES_SKIPPED:
                raise NotInPlace("its Snappy pages cannot be entered in the middle")
        if page.stored and self._content.needs_checksums:
            table[:, 3] = [_native.crc32c(page.stored[a:b]) for a, b in table[:, :2].tolist()]
        table[:, :2] += page.offset
        return table


def _cursor_over(data: bytes) -> _Cursor:
    return _Cursor(lambda start, count: data[start : start + count], 0, len(data))


def _crc(header: dict[int, Any]) -> int | None:
    return header[4] & 0xFFFFFFFF if isinstance(header[4], int) else None


def _opened(file: Any, **options: Any) -> Any:
    import pyarrow as pa
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        pa.PythonFile(file, "r"), pre_buffer=False, page_checksum_verification=True, **options
    )


def _opened_for_leaves(file: Any, metadata: Any = None) -> Any:
    """Strings stay in their dictionaries until it is known how much memory they would take."""
    metadata = metadata or _opened(file).metadata
    columns = map(metadata.schema.column, range(metadata.num_columns))
    strings = [one.path for one in columns if one.physical_type == "BYTE_ARRAY"]
    return _opened(file, metadata=metadata, read_dictionary=strings)


def _leaf_values(
    reader: Any, rows: RowIndexer, group: int, column: int, own: Numbers
) -> Iterator[tuple[Any, Numbers]]:
    """One column of one row group, with the row of each value."""
    path, key = reader.metadata.schema.column(column).path, rows.leaves[column].key
    table = reader.read_row_group(group, [path], use_threads=False)
    table.validate(full=True)
    if table.num_rows != len(own):
        raise ValueError("a column has the wrong number of rows")
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        start = 0
        for chunk in chunks.chunks:
            found = rows.flattened(chunk, name, own[start : start + len(chunk)])
            yield from ((values, places) for inner, values, places in found if inner == key)
            start += len(chunk)


class _ParquetIndexer(TableIndexer):
    def _index(self, content: PlainBytes, place: Placer | None = None) -> FileIndex:
        try:
            whole = _opened(content, buffer_size=1 << 20)
            rows = RowIndexer(
                whole.schema_arrow, content.size, content.needs_checksums or bool(place)
            )
            groups = _row_groups(content, len(rows.leaves))
            reader = _opened_for_leaves(content, whole.metadata)
        except pyarrow_errors() as error:
            index = FileIndex()
            index.add_damaged_record(f"the file is cut short or damaged ({cause_of(error)})")
            return index
        counts = [group.rows for group in groups]
        claimed = (8 * one.values + one.plain_bytes for group in groups for one in group.chunks)
        rows.spend(_BYTES_A_ROW * sum(counts) + sum(claimed))
        a_row = {
            leaf: sum(group.chunks[n].plain_bytes for group in groups) / max(sum(counts), 1)
            for n, leaf in enumerate(rows.leaves)
        }
        in_place = stays_in_file(a_row)
        lazy = {
            leaf.key: n
            for n, leaf in enumerate(rows.leaves)
            if in_place and leaf.key not in in_place and is_large(leaf, a_row[leaf]) and not place
        }
        rows.index.notes |= {"lazy": lazy, "groups": counts} if lazy else {}
        for number, count in enumerate(counts):
            content.checkpoint()
            first = rows.count
            try:
                if place:
                    _copy_group(whole, rows, number, first + count, place)
                elif count:
                    _index_group(content, reader, rows, number, groups[number], in_place, lazy)
            except pyarrow_errors() as error:
                problem = f"its row group is damaged ({cause_of(error)})"
                rows.index.damage |= dict.fromkeys(range(first, first + count), problem)
            rows.count = first + count
        return rows.finish()


def _copy_group(reader: Any, rows: RowIndexer, number: int, stop: int, place: Placer) -> None:
    for batch in reader.iter_batches(_ROWS_COPIED_AT_A_TIME, [number], use_threads=False):
        if rows.count + batch.num_rows > stop:
            break
        rows.add_batch(batch, place)
    if rows.count != stop:
        raise ValueError("a column has the wrong number of rows")


def _index_group(
    content: PlainBytes,
    reader: Any,
    rows: RowIndexer,
    number: int,
    group: _RowGroup,
    in_place: set[str],
    lazy: dict[str, int],
) -> None:
    """The columns are read in the file's own order, so that a download only goes forward."""
    own = np.arange(rows.count, rows.count + group.rows)
    for column, leaf in enumerate(rows.leaves):
        if leaf.key in in_place:
            level = reader.metadata.schema.column(column).max_definition_level
            for present, table in _Chunk(content, group.chunks[column], level).pages(len(own)):
                rows.add_ranges(leaf.key, own[present], table)
        elif leaf.kind != "other" and leaf.key not in lazy:
            for values, places in _leaf_values(reader, rows, number, column, own):
                rows.hold(leaf.key, values, places)


class _LazyColumns:
    """Large columns that are no files, such as embeddings. Their row groups are read on demand."""

    def __init__(self, file: ShardFile, index: FileIndex) -> None:
        self._file, self._columns = file, index.notes["lazy"]
        self._starts = np.array([0, *itertools.accumulate(index.notes["groups"])])

    def __call__(self, row: int, key: str) -> Example:
        group = int(self._starts.searchsorted(row, "right")) - 1
        start, stop = self._starts[group : group + 2].tolist()
        column = _read_lazily(self._file, group, stop - start, self._columns[key])
        return {key: column.row(row - start)}


@functools.lru_cache(_GROUPS_KEPT)
def _read_lazily(file: ShardFile, group: int, count: int, column: int) -> Column:
    require_extra("parquet")
    if file.access == "file" and file.has_changed():
        raise BadRecord(FailureKind.SHARD_CHANGED, "the file has changed since it was opened")
    try:
        with file.path.open("rb", 64 << 10) as content:
            reader = _opened_for_leaves(content)
            rows = RowIndexer(reader.schema_arrow, file.info.size, False)
            found = _leaf_values(reader, rows, group, column, np.arange(count))
            return joined_column([(places, column_of(v)) for v, places in found], count)
    except pyarrow_errors() as error:
        problem = f"its row group cannot be read ({cause_of(error)})"
        raise BadRecord(FailureKind.FRAMING, problem) from None


class ParquetFiles(Tables):
    kind = "Parquet files"

    def _indexer(self, paths: list[AnyPath]) -> TableIndexer:
        return _ParquetIndexer(paths)

    def _lazy_columns(self, file: ShardFile, index: FileIndex) -> Supplier:
        return _LazyColumns(file, index)
