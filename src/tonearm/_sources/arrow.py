"""Arrow's stream and file formats, the first of which `save_to_disk` writes."""

import io
import mmap
import os
from collections import deque
from collections.abc import Iterator
from typing import Any

from tonearm._sources.index import FileIndex, PlainBytes
from tonearm._sources.rows import (
    NotInPlace,
    Placer,
    RowIndexer,
    TableIndexer,
    Tables,
    cause_of,
    pyarrow_errors,
)
from tonearm._storage.places import AnyPath

_FILE_SIGNATURE = b"ARROW1"


class _TrackedFile(io.RawIOBase):
    """pyarrow's arrays point into what it reads, so their addresses show where their bytes lie.

    A local file is mapped, and then its images are never touched.
    """

    def __init__(self, content: PlainBytes) -> None:
        import pyarrow as pa

        self._content, self._mapped = content, None
        if content.file.is_local and content.size:
            self._mapped = pa.py_buffer(mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ))
        self._reads: deque[tuple[int, Any]] = deque(maxlen=4)
        self.ran_out = False

    def read(self, count: int | None = -1) -> Any:
        import pyarrow as pa

        start, size = self._content.tell(), self._content.size
        if self._mapped is None:
            buffer = pa.py_buffer(self._content.read(count))
        else:
            buffer = self._mapped[start : size if count is None or count < 0 else start + count]
            self._content.seek(buffer.size, os.SEEK_CUR)
        self.ran_out = buffer.size < (count or 0)
        self._reads.append((start, buffer))
        return buffer

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._content.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def offset_of(self, part: Any) -> int:
        for start, buffer in self._reads:
            if 0 <= (within := part.address - buffer.address) <= buffer.size - part.size:
                return int(start + within)
        raise NotInPlace("its values are compressed or encoded")


class _ArrowIndexer(TableIndexer):
    def _index(self, content: PlainBytes, place: Placer | None = None) -> FileIndex:
        import pyarrow as pa

        rows, file, problem = None, _TrackedFile(content), None
        is_file = content.read_at(0, len(_FILE_SIGNATURE)) == _FILE_SIGNATURE
        try:
            options = pa.ipc.IpcReadOptions(use_threads=False)
            opener = pa.ipc.open_file if is_file else pa.ipc.open_stream
            reader = opener(pa.PythonFile(file, "r"), options=options)
            rows = RowIndexer(reader.schema, content.size, content.needs_checksums or bool(place))
            for batch in _batches(reader) if is_file else reader:
                content.checkpoint()
                rows.add_batch(batch, place or file.offset_of)
            if file.ran_out:
                problem = "the file is cut short: it has no end marker"
            elif not is_file and content.tell() < content.size:
                problem = "the file goes on after its end marker, as if several had been joined"
        except pyarrow_errors() as error:
            state = "cut short" if file.ran_out else "cut short or damaged"
            problem = f"the file is {state} ({cause_of(error)})"
        index = rows.finish() if rows else FileIndex()
        if problem:
            index.add_damaged_record(problem)
        return index


def _batches(reader: Any) -> Iterator[Any]:
    return map(reader.get_batch, range(reader.num_record_batches))


class ArrowFiles(Tables):
    kind = "Arrow files"

    def _indexer(self, paths: list[AnyPath]) -> TableIndexer:
        return _ArrowIndexer(paths)
