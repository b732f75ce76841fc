"""GZIP and ZLIB shards: telling them apart, inflating them, and reading a stretch of one."""

import bisect
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeAlias

from tonearm import _native
from tonearm._checks import limits
from tonearm._errors import BadRecord, FailureKind, UnsupportedRecord, unreadable
from tonearm._storage.places import AnyPath, read_range
from tonearm._storage.remote_path import RemotePath

Compression: TypeAlias = Literal["gzip", "zlib"]

WINDOW_BITS = {"gzip": 31, "zlib": 15}
HEADER_BYTES = 12
_CHUNK_BYTES = 1 << 20
# Small, so that how far the file has been read shows a bomb early.
COMPRESSED_CHUNK_BYTES = 64 << 10
_BYTES_BEFORE_JUDGING = 64_000_000
# Room for a GZIP header with a long name, and the first block's code tables.
_HEAD_BYTES = 4096


class BrokenStream(BadRecord):
    """Raised after all the data before the break has been given."""

    def __init__(self, problem: str, *, complete: bool = False) -> None:
        super().__init__(FailureKind.FRAMING, problem)
        self.complete = complete
        self.is_last = True

    def __reduce__(self) -> tuple[Any, ...]:
        return BrokenStream, (self.problem,), vars(self)


def read_head(path: AnyPath) -> bytes:
    try:
        return (
            path.agreed_range(0, _HEAD_BYTES)
            if isinstance(path, RemotePath)
            else read_range(path, 0, _HEAD_BYTES)
        )
    except OSError as error:
        raise unreadable(path, error) from None


def compression_of(head: bytes) -> Compression | None:
    # The checksum goes first, since a record's length can spell either magic number.
    if len(head) < 2 or _native.record_length(head) is not None:
        return None
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    is_zlib = head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0
    # A damaged plain header passes that test now and then, but its length has four high zeros.
    return "zlib" if is_zlib and head[4:8] != bytes(4) else None


def starts_with_record(head: bytes) -> bool:
    if compression := compression_of(head):
        with suppress(zlib.error):
            head = zlib.decompressobj(WINDOW_BITS[compression]).decompress(head, HEADER_BYTES)
    return _native.record_length(head) is not None


def plain_chunks(
    file: BinaryIO, compression: Compression | None, starts: list[int] | None = None
) -> Iterator[bytes]:
    """The file's records as plain bytes, through every GZIP member or ZLIB stream.

    `starts` receives the position in the file of the one that is being read.
    """
    inflater, inflated = None, 0
    while pending := file.read(COMPRESSED_CHUNK_BYTES if compression else _CHUNK_BYTES):
        if compression is None:
            yield pending
            continue
        # Tapes and some archivers pad a finished stream with zeros.
        while pending := pending if inflater else pending.lstrip(b"\0"):
            if inflater is None and starts is not None:
                starts[:] = [file.tell() - len(pending)]
            inflater = inflater or zlib.decompressobj(WINDOW_BITS[compression])
            for piece in _inflate(inflater, pending, compression):
                require_sane_inflation(inflated := inflated + len(piece), file.tell())
                yield piece
            pending = inflater.unused_data
            if inflater.eof:
                inflater = None
    if inflater and compression:
        raise BrokenStream(f"the {compression.upper()} stream is cut short")


def require_sane_inflation(inflated: int, compressed: int) -> None:
    if inflated > _BYTES_BEFORE_JUDGING and inflated > (most := limits()).inflation * compressed:
        raise UnsupportedRecord(
            FailureKind.OVER_LIMIT, f"it inflates to {most.over('inflation', 'times its size')}"
        )


def salvaged_chunks(
    file: BinaryIO, compression: Compression, breaks: list[BrokenStream]
) -> Iterator[bytes]:
    """Like plain_chunks, but notes each break and goes on at the next GZIP member of records."""
    while True:
        starts: list[int] = []
        try:
            yield from plain_chunks(file, compression, starts)
            return
        except BrokenStream as broken:
            breaks.append(broken)
            if compression != "gzip" or not _seek_member(file, starts[-1] + 1):
                return
            broken.is_last = False


def _seek_member(file: BinaryIO, start: int) -> bool:
    while file.seek(start) and (block := file.read(_CHUNK_BYTES + _HEAD_BYTES)):
        for found in re.finditer(b"\x1f\x8b\x08", block[: _CHUNK_BYTES + 2]):
            if starts_with_record(block[found.start() :][:_HEAD_BYTES]):
                file.seek(start + found.start())
                return True
        start += _CHUNK_BYTES
    return False


def _inflate(inflater: "zlib._Decompress", data: bytes, compression: str) -> Iterator[bytes]:
    """Uses all of `data`, in pieces small enough that a bomb cannot fill memory."""
    while not inflater.eof:
        before = inflater.copy()
        try:
            piece = inflater.decompress(data, _CHUNK_BYTES)
        except zlib.error as error:
            yield _salvage(before, data)
            cause = str(error).rpartition(": ")[2]
            problem = f"the {compression.upper()} stream is damaged ({cause})"
            raise BrokenStream(problem, complete=failed_in_trailer(error)) from None
        yield piece
        data = inflater.unconsumed_tail
        if not data and len(piece) < _CHUNK_BYTES:
            return


def failed_in_trailer(error: zlib.error) -> bool:
    """Whether all the data came out before the fault. zlib says so only in words."""
    return str(error).endswith(("incorrect data check", "incorrect length check"))


def _salvage(inflater: "zlib._Decompress", data: bytes) -> bytes:
    """zlib drops the output of a call that fails, so go up to the fault a byte at a time."""
    pieces = []
    with suppress(zlib.error):
        for position in range(len(data)):
            pieces.append(inflater.decompress(data[position : position + 1]))
    return b"".join(pieces)


SPACING = 2 << 20
_WINDOW_BYTES = 32 << 10
# Offsets in the plain bytes and in the file, then the plain bytes just before.
_POINT = struct.Struct(f"<QQ{_WINDOW_BYTES}s")
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}


def write_points(
    source: BinaryIO, compression: Compression, out: BinaryIO, checkpoint: Callable[[], None]
) -> int:
    """Gives the inflated size. Raises BadRecord if the stream is not whole."""
    finder = _native.BoundaryFinder(WINDOW_BITS[compression])
    window = bytes(_WINDOW_BYTES)
    size = due = 0
    ended = True
    while chunk := source.read(_CHUNK_BYTES):
        used, went_on = 0, True
        while went_on:
            checkpoint()
            # Tapes and some archivers pad a finished stream with zeros.
            if ended and chunk[used : used + 1] == b"\0":
                used = len(chunk) - len(chunk[used:].lstrip(b"\0"))
            if ended and used == len(chunk):
                break
            piece, taken, at_boundary, ended = finder.inflate(chunk, used)
            used, size, went_on = used + taken, size + len(piece), bool(taken or piece)
            require_sane_inflation(size, source.tell() - len(chunk) + used)
            window = (window + piece[-_WINDOW_BYTES:])[-_WINDOW_BYTES:]
            if at_boundary and size >= due:
                out.write(_POINT.pack(size, source.tell() - len(chunk) + used, window))
                due = size + SPACING
    if not ended:
        raise BadRecord(FailureKind.FRAMING, f"the {compression.upper()} stream is cut short")
    return size


def read_inflated(
    path: AnyPath, compression: Compression, points: Path, start: int, stop: int
) -> bytes:
    """Short if the stream turns out to be damaged."""
    position, offset, window = _point_before(points, start)
    pieces = []
    # Room for most stretches in one request.
    buffering = min(stop - position, 8 << 20) + _WINDOW_BYTES
    with path.open("rb", buffering) as file, suppress(zlib.error, BrokenStream):
        file.seek(offset)
        for chunk in _chunks_from(file, compression, window):
            pieces.append(chunk[max(start - position, 0) : stop - position])
            position += len(chunk)
            if position >= stop:
                break
    return b"".join(pieces)


def _point_before(points: Path, position: int) -> tuple[int, int, bytes]:
    with points.open("rb", buffering=0) as file:

        def plain_offset(number: int) -> int:
            return int.from_bytes(os.pread(file.fileno(), 8, number * _POINT.size), "little")

        count = os.fstat(file.fileno()).st_size // _POINT.size
        number = max(bisect.bisect_right(range(count), position, key=plain_offset) - 1, 0)
        return _POINT.unpack(os.pread(file.fileno(), _POINT.size, number * _POINT.size))


def _chunks_from(file: BinaryIO, compression: Compression, window: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS, window)
    while not inflater.eof:
        data = inflater.unconsumed_tail or file.read(COMPRESSED_CHUNK_BYTES)
        piece = inflater.decompress(data, _CHUNK_BYTES)
        if not data and not piece:
            return
        yield piece
    file.seek(_TRAILER_BYTES[compression] - len(inflater.unused_data), os.SEEK_CUR)
    yield from plain_chunks(file, compression)
