"""Telling plain, GZIP and ZLIB shards apart by content, and inflating them."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, Literal, TypeAlias

from tonearm import _native
from tonearm._errors import unreadable
from tonearm._failures import BadRecord, FailureKind, UnsupportedRecord
from tonearm._limits import limits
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
    if len(head) < 2 or _native.stated_length(head) is not None:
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
    return _native.stated_length(head) is not None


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
