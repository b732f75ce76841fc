"""Reading a stretch of a compressed shard without inflating all that comes before it."""

import bisect
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tonearm import _native
from tonearm._failures import BadRecord, FailureKind
from tonearm._records.compression import (
    COMPRESSED_CHUNK_BYTES,
    WINDOW_BITS,
    BrokenStream,
    Compression,
    plain_chunks,
    require_sane_inflation,
)
from tonearm._storage.places import AnyPath

SPACING = 2 << 20
_WINDOW_BYTES = 32 << 10
# Offsets in the plain bytes and in the file, then the plain bytes just before.
_POINT = struct.Struct(f"<QQ{_WINDOW_BYTES}s")
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}
_CHUNK_BYTES = 1 << 20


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
