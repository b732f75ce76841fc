"""Getting the index of each TFRecord file: from the cache, from `.tonearm/`, or by reading it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tonearm import _native
from tonearm._errors import TonearmError, printable, unreadable, warn
from tonearm._failures import BadRecord, Failure
from tonearm._files import replacing
from tonearm._limits import limits
from tonearm._parallel import ordered_map, usable_cpus
from tonearm._records.compression import (
    BrokenStream,
    Compression,
    compression_of,
    plain_chunks,
    read_head,
    salvaged_chunks,
    write_points,
)
from tonearm._records.features import DESCRIPTOR_ADVICE, lacks_descriptors
from tonearm._records.index_file import Index, encode_labels, kept_index, new_label_rows
from tonearm._records.shard_file import Entry, ShardFile, entry_names, read_entry, save_entry
from tonearm._storage.cache import (
    CacheBudget,
    Lease,
    cache_folder,
    entry_lock,
    make_cache_folder,
    shown_cache_folder,
)
from tonearm._storage.places import AnyPath, file_info
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import ATTEMPTS

_MAX_THREADS = 16
# Less is downloaded before anyone would wonder about the wait.
_BYTES_WORTH_A_WARNING = 1 << 30


def index_shards(
    paths: Sequence[AnyPath], *, afresh: bool = False
) -> Iterator[tuple[ShardFile, Index]]:
    """In order. Those that are not in the cache are read in parallel, by one process each.

    `afresh` reads every shard whole, and so gives indexes that hold the labels.
    """
    indexer = _Indexer(paths, afresh)
    is_remote = any(isinstance(path, RemotePath) for path in paths)
    done = 0
    # Handing a shard to a thread costs several times what looking it up in the cache does.
    while not is_remote and done < len(paths) and (found := indexer.look_up(paths[done])):
        done += 1
        yield found
    # More threads than CPUs, since on a cold disk they mostly wait.
    threads = _MAX_THREADS if is_remote else min(2 * usable_cpus(), _MAX_THREADS)
    yield from ordered_map(
        indexer.obtain,
        paths[done:],
        threads,
        "tonearm-index",
        stopping=indexer.abandoned,
        wait=not is_remote,
    )
    if error := indexer.cache_error:
        advice = "Set TONEARM_CACHE_DIR to a writable folder."
        warn(
            f"The index cannot be saved in {shown_cache_folder()} ({error.strerror}), so it will "
            f"be rebuilt each time. {DESCRIPTOR_ADVICE if lacks_descriptors(error) else advice}"
        )


class _Indexer:
    def __init__(self, paths: Sequence[AnyPath], afresh: bool) -> None:
        limits()
        self.abandoned = threading.Event()
        self.cache_error: OSError | None = None
        self._names = dict(zip(paths, entry_names(paths), strict=True))
        self._folder = cache_folder()
        self._afresh = afresh
        self._budget = CacheBudget(self._names.values())
        self._first_download = threading.Lock()
        self._leasing = threading.Lock()
        self._lease: Lease | None = None

    def look_up(self, path: AnyPath) -> tuple[ShardFile, Index] | None:
        """A local shard's index, if it is at hand. Any failure is left for `obtain` to explain."""
        with suppress(OSError):
            entry = self._entry(path)
            if found := self._cached(entry):
                return found
            # On the cache's own disk, a copy of a kept index would be no quicker to read.
            if self._is_on_cache_disk and (index := self._kept(entry)):
                return entry.shard("file"), index
        return None

    def obtain(self, path: AnyPath) -> tuple[ShardFile, Index]:
        try:
            entry = self._entry(path)
            if found := self._cached(entry):
                return found
            with entry_lock(self._names[path], self._checkpoint):
                return self._cached(entry) or self._build_and_save(entry)
        except OSError as error:
            if lacks_descriptors(error):
                raise TonearmError(f"{unreadable(path, error)}\n{DESCRIPTOR_ADVICE}") from None
            raise unreadable(path, error) from None
        except Failure as error:
            raise TonearmError(f"{printable(path)}: {error}.") from None

    def _entry(self, path: AnyPath) -> Entry:
        return Entry(path, self._folder / self._names[path], self._take_lease)

    def _take_lease(self) -> Lease:
        """One for the whole set, made when the first shard turns out to need it."""
        with self._leasing:
            self._lease = self._lease or Lease(self._names.values())
            return self._lease

    def _cached(self, entry: Entry) -> tuple[ShardFile, Index] | None:
        found = None if self._afresh else entry.load()
        # The user may have made room since, to be able to shuffle.
        return None if found and found[0].access == "stream" and self._would_fit_inflated else found

    def _kept(self, entry: Entry) -> Index | None:
        return None if self._afresh else kept_index(entry.path, entry.info, entry.outdated)

    def _build_and_save(self, entry: Entry) -> tuple[ShardFile, Index]:
        shard, index = self._build(entry)
        # Damage is not remembered, in case the storage was only having a bad moment.
        if not index.damage:
            try:
                save_entry(shard, index, self._budget)
            except OSError as error:
                self.cache_error = error
        return shard, index

    def _build(self, entry: Entry) -> tuple[ShardFile, Index]:
        path = entry.path
        remote = path if isinstance(path, RemotePath) else None
        # Asked first, since its reply also shows whether a web server honours ranges.
        head = read_head(path) if remote and remote.store.is_web else None
        needs_copy = bool(remote and remote.store.ignores_ranges)
        if not needs_copy and (index := self._kept(entry)):
            return entry.shard("remote" if remote else "file"), index
        compression = compression_of(read_head(path) if head is None else head)
        if compression or needs_copy:
            return self._through_cache(entry, compression)
        if remote and not self._afresh and self._set_bytes > _BYTES_WORTH_A_WARNING:
            self._warn_of_download(path)
        return (scan_whole if self._afresh else scan_plain)(entry, self._checkpoint)

    def _through_cache(
        self, entry: Entry, compression: Compression | None
    ) -> tuple[ShardFile, Index]:
        try:
            if self._set_bytes <= self._budget.capacity:
                with suppress(CacheFull):
                    return scan_copy(entry, compression, self._budget, self._checkpoint)
            if compression:
                return scan_stream(entry, compression, self._checkpoint)
            cause = f"the set has {self._set_bytes / 1e6:,.1f} MB, and there is no room for that"
        except OSError as error:
            # A store's failures name no file.
            is_from_store = isinstance(entry.path, RemotePath) and not error.filename
            if is_from_store or lacks_descriptors(error):
                raise
            cause = str(error.strerror)
        reason = "is compressed" if compression else "is on a server that ignores range requests"
        raise TonearmError(
            f"{printable(entry.path)} {reason}, so random access needs files in "
            f"{shown_cache_folder()}, which cannot be written: {cause}.\n"
            "Set TONEARM_CACHE_DIR to a writable folder with room, "
            "raise TONEARM_CACHE_LIMIT, or read the file in order with read_examples."
        )

    def _warn_of_download(self, path: AnyPath) -> None:
        if self._first_download.acquire(blocking=False):
            warn(
                f"{printable(path)} has no current index, so it is being downloaded to make one. "
                "`tonearm index` saves other machines that wait."
            )

    @cached_property
    def _would_fit_inflated(self) -> bool:
        entries = (read_entry(self._folder / name) for name in self._names.values())
        needed = sum(
            int(held[0].offsets[-1]) for held in entries if held and held[1]["compression"]
        )
        # With a margin for indexes and access points, or every open would try in vain.
        return needed * 1.05 + 40_000 * len(self._names) <= self._budget.capacity

    @cached_property
    def _is_on_cache_disk(self) -> bool:
        first = next(iter(self._names))
        return isinstance(first, Path) and first.stat().st_dev == make_cache_folder().stat().st_dev

    @cached_property
    def _set_bytes(self) -> int:
        return sum(file_info(path).size for path in self._names)

    def _checkpoint(self) -> None:
        if self.abandoned.is_set():
            raise CancelledError


Checkpoint: TypeAlias = Callable[[], None]

_WINDOW_BYTES = 8 << 20
# After a spoilt reply, so that the next is cheap and likelier to be whole.
_RETRY_BYTES = 64 << 10


class CacheFull(Exception):
    pass


class _Window:
    """What the native scan reads through, for a shard that is no plain local file."""

    def __init__(self, shard: ShardFile, size: int, checkpoint: Checkpoint) -> None:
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


def scan_plain(entry: Entry, checkpoint: Checkpoint) -> tuple[ShardFile, Index]:
    """A remote shard is downloaded anyway, so its labels are gathered too."""
    if isinstance(entry.path, RemotePath):
        shard = entry.shard("remote")
        return shard, _with_labels(_Window(shard, entry.info.size, checkpoint), checkpoint)
    return entry.shard("file"), Index(*_native.scan(os.fsencode(entry.path), False, checkpoint))


def scan_whole(entry: Entry, checkpoint: Checkpoint) -> tuple[ShardFile, Index]:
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
) -> tuple[ShardFile, Index]:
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
) -> tuple[ShardFile, Index]:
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
    shard: ShardFile, budget: CacheBudget, checkpoint: Checkpoint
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
