"""Making a shard's index by reading it, and whatever reading it later will need."""

import os
import time
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tonearm import _native
from tonearm._errors import TonearmError, printable
from tonearm._failures import BadRecord
from tonearm._files import replacing
from tonearm._records.access_points import write_points
from tonearm._records.compression import BrokenStream, Compression, plain_chunks, salvaged_chunks
from tonearm._records.index.cache_entry import Entry
from tonearm._records.index.index_file import Index
from tonearm._records.index.label_rows import encode_labels, new_label_rows
from tonearm._records.shard import Shard
from tonearm._storage.cache import CacheBudget, make_cache_folder, shown_cache_folder
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import ATTEMPTS

Checkpoint: TypeAlias = Callable[[], None]

_WINDOW_BYTES = 8 << 20
# After a spoilt reply, so that the next is cheap and likelier to be whole.
_RETRY_BYTES = 64 << 10


class CacheFull(Exception):
    pass


class _Window:
    """What the native scan reads through, for a shard that is no plain local file."""

    def __init__(self, shard: Shard, size: int, checkpoint: Checkpoint) -> None:
        self.size = size
        self.is_remote = isinstance(shard.path, RemotePath)
        self._shard = shard
        self._checkpoint = checkpoint
        self._start, self._held = 0, b""
        self._ahead = _WINDOW_BYTES

    def read(self, offset: int, count: int) -> bytes:
        if offset < self._start or offset + count > self._start + len(self._held):
            self._checkpoint()
            stop = min(offset + max(count, self._ahead), self.size)
            self._start, self._held = offset, self._shard.read(offset, stop)
            self._ahead = min(4 * self._ahead, _WINDOW_BYTES)
        return self._held[offset - self._start : offset - self._start + count]

    def refetch(self, attempt: int) -> bool:
        if attempt + 1 >= ATTEMPTS:
            return False
        time.sleep(0.002 * 2**attempt)
        self._held, self._ahead = b"", _RETRY_BYTES
        return True


def scan_plain(entry: Entry, checkpoint: Checkpoint) -> tuple[Shard, Index]:
    """A remote shard is downloaded anyway, so its labels are gathered too."""
    if isinstance(entry.path, RemotePath):
        shard = entry.shard("remote")
        return shard, _with_labels(_Window(shard, entry.info.size, checkpoint), checkpoint)
    return entry.shard("file"), Index(*_native.scan(os.fsencode(entry.path), False, checkpoint))


def scan_whole(entry: Entry, checkpoint: Checkpoint) -> tuple[Shard, Index]:
    """As `scan_plain`, but a local shard is read to its last byte too, for its labels."""
    if isinstance(entry.path, RemotePath):
        return scan_plain(entry, checkpoint)
    return entry.shard("file"), _with_labels(os.fsencode(entry.path), checkpoint)


def _with_labels(source: bytes | _Window, checkpoint: Checkpoint) -> Index:
    rows = new_label_rows()
    index = Index(*_native.scan(source, False, checkpoint, rows))
    return index._replace(labels=encode_labels(rows, len(index.checksums)))


def scan_copy(
    entry: Entry, compression: Compression | None, budget: CacheBudget, checkpoint: Checkpoint
) -> tuple[Shard, Index]:
    """Raises CacheFull if a plain copy does not fit in the cache."""
    shard = entry.shard("copy", compression)
    earlier = None
    # A download is tried again until it is sound, or shows the same damage as before.
    for _ in range(ATTEMPTS if isinstance(entry.path, RemotePath) else 1):
        broken = _copy_into_cache(shard, budget, checkpoint)
        # With every payload checked now, a later failure can only be the copy's fault.
        index = Index(*_native.scan(os.fsencode(shard.local_path), True, checkpoint))
        index = _with_break(index, broken) if broken else index
        if not index.damage or (earlier and earlier.equals(index)):
            break
        earlier = index
    return shard, index


def scan_stream(
    entry: Entry, compression: Compression, checkpoint: Checkpoint
) -> tuple[Shard, Index]:
    shard = entry.shard("stream", compression)
    for _ in range(3 if isinstance(entry.path, RemotePath) else 1):
        try:
            with (
                entry.path.open("rb") as source,
                replacing(entry.base.with_suffix(".points"), durable=False) as points,
            ):
                size = write_points(source, compression, points, checkpoint)
            return shard, _with_labels(_Window(shard, size, checkpoint), checkpoint)
        except BadRecord as error:
            problem = error
    raise TonearmError(
        f"{printable(entry.path)}: {problem}. Salvaging it needs an inflated copy, and there is no "
        f"room for one in {shown_cache_folder()}. Raise TONEARM_CACHE_LIMIT, or set "
        "TONEARM_CACHE_DIR."
    )


def _copy_into_cache(
    shard: Shard, budget: CacheBudget, checkpoint: Checkpoint
) -> BrokenStream | None:
    breaks: list[BrokenStream] = []
    make_cache_folder()
    with shard.path.open("rb") as source, replacing(shard.local_path, durable=False) as copy:
        for chunk in (
            salvaged_chunks(source, shard.compression, breaks)
            if shard.compression
            else plain_chunks(source, None)
        ):
            checkpoint()
            if not budget.claim(len(chunk)):
                raise CacheFull
            copy.write(chunk)
    return breaks[-1] if breaks else None


def _with_break(index: Index, broken: BrokenStream) -> Index:
    """Account for a broken stream as one damaged record, unless a record already shows it."""
    count = len(index.checksums)
    if count - 1 in index.damage:
        return index._replace(damage=index.damage | {count - 1: str(broken)})
    if (broken.complete or not broken.is_last) and index.damage:
        return index
    return Index(
        np.append(index.offsets, index.offsets[-1]),
        np.append(index.checksums, np.uint32(0)),
        index.damage | {count: str(broken)},
    )
