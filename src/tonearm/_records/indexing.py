"""Getting the index of each shard: from the cache, from `.tonearm/`, or by reading it."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from tonearm import _native
from tonearm._checks import limits
from tonearm._errors import BadRecord, Failure, TonearmError, printable, unreadable, warn
from tonearm._files import replacing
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
from tonearm._records.index_file import (
    Entry,
    Index,
    ShardFile,
    encode_labels,
    entry_names,
    kept_index,
    new_label_rows,
    read_entry,
    save_entry,
)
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
    return _RecordIndexer(paths, afresh).all()


Checkpoint: TypeAlias = Callable[[], None]
T = TypeVar("T")


class Indexer(ABC, Generic[T]):
    """The cache, the locks and the threads, for any kind of shard. `T` is that kind's index."""

    # For one who has to wait for a download, and for one whose cache has no room for a copy.
    _download_advice = ""
    _advice_without_a_copy = ""

    def __init__(self, paths: Sequence[AnyPath], names: Sequence[str]) -> None:
        limits()
        self.abandoned = threading.Event()
        self.cache_error: OSError | None = None
        self._paths = paths
        self._names = dict(zip(paths, names, strict=True))
        self._folder = cache_folder()
        self._budget = CacheBudget(self._names.values())
        self._first_download = threading.Lock()
        self._leasing = threading.Lock()
        self._lease: Lease | None = None

    @abstractmethod
    def _load(self, entry: Entry) -> tuple[ShardFile, T] | None: ...

    @abstractmethod
    def _save(self, shard: ShardFile, index: T) -> None:
        """Damage is not remembered, in case the storage was only having a bad moment."""

    @abstractmethod
    def _scan_plain(self, entry: Entry) -> tuple[ShardFile, T]: ...

    @abstractmethod
    def _scan_copy(self, entry: Entry, compression: Compression | None) -> tuple[ShardFile, T]:
        """Raises CacheFull if a plain copy does not fit in the cache."""

    @abstractmethod
    def _scan_stream(self, shard: ShardFile, inflated_bytes: int) -> T: ...

    def _compression_of(self, head: bytes) -> Compression | None:
        return compression_of(head)

    def _kept(self, entry: Entry) -> T | None:
        return None

    def all(self) -> Iterator[tuple[ShardFile, T]]:
        paths, done = self._paths, 0
        is_remote = any(isinstance(path, RemotePath) for path in paths)
        # Handing a shard to a thread costs several times what looking it up in the cache does.
        while not is_remote and done < len(paths) and (found := self._look_up(paths[done])):
            done += 1
            yield found
        # More threads than CPUs, since on a cold disk they mostly wait.
        threads = _MAX_THREADS if is_remote else min(2 * usable_cpus(), _MAX_THREADS)
        yield from ordered_map(
            self._obtain,
            paths[done:],
            threads,
            "tonearm-index",
            stopping=self.abandoned,
            wait=not is_remote,
        )
        if error := self.cache_error:
            advice = "Set TONEARM_CACHE_DIR to a writable folder."
            warn(
                f"The index cannot be saved in {shown_cache_folder()} ({error.strerror}), so it "
                "will be rebuilt each time. "
                f"{DESCRIPTOR_ADVICE if lacks_descriptors(error) else advice}"
            )

    def _look_up(self, path: AnyPath) -> tuple[ShardFile, T] | None:
        """A local shard's index, if it is at hand. Any failure is left for `_obtain` to explain."""
        with suppress(OSError):
            entry = self._entry(path)
            if found := self._cached(entry):
                return found
            # On the cache's own disk, a copy of a kept index would be no quicker to read.
            if self._is_on_cache_disk and (index := self._kept(entry)):
                return entry.shard("file"), index
        return None

    def _obtain(self, path: AnyPath) -> tuple[ShardFile, T]:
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

    def _cached(self, entry: Entry) -> tuple[ShardFile, T] | None:
        found = self._load(entry)
        # The user may have made room since, to be able to shuffle.
        return None if found and found[0].access == "stream" and self._would_fit_inflated else found

    def _build_and_save(self, entry: Entry) -> tuple[ShardFile, T]:
        shard, index = self._build(entry)
        try:
            self._save(shard, index)
        except OSError as error:
            self.cache_error = error
        return shard, index

    def _build(self, entry: Entry) -> tuple[ShardFile, T]:
        path = entry.path
        remote = path if isinstance(path, RemotePath) else None
        # Asked first, since its reply also shows whether a web server honours ranges.
        head = read_head(path) if remote and remote.store.is_web else None
        needs_copy = bool(remote and remote.store.ignores_ranges)
        if not needs_copy and (index := self._kept(entry)):
            return entry.shard("remote" if remote else "file"), index
        compression = self._compression_of(read_head(path) if head is None else head)
        if compression or needs_copy:
            return self._through_cache(entry, compression)
        if remote and self._download_advice and self._set_bytes > _BYTES_WORTH_A_WARNING:
            self._warn_of_download(path)
        return self._scan_plain(entry)

    def _through_cache(self, entry: Entry, compression: Compression | None) -> tuple[ShardFile, T]:
        try:
            if self._set_bytes <= self._budget.capacity:
                with suppress(CacheFull):
                    return self._scan_copy(entry, compression)
            if compression:
                return self._as_stream(entry, compression)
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
            f"raise TONEARM_CACHE_LIMIT, or {self._advice_without_a_copy}."
        )

    def _as_stream(self, entry: Entry, compression: Compression) -> tuple[ShardFile, T]:
        shard = entry.shard("stream", compression)
        for _ in range(3 if isinstance(entry.path, RemotePath) else 1):
            try:
                with (
                    entry.path.open("rb") as source,
                    replacing(entry.base.with_suffix(".points"), durable=False) as points,
                ):
                    size = write_points(source, compression, points, self._checkpoint)
                return shard, self._scan_stream(shard, size)
            except BadRecord as error:
                problem = error
        raise TonearmError(
            f"{printable(entry.path)}: {problem}. Salvaging it needs an inflated copy, and there "
            f"is no room for one in {shown_cache_folder()}. Raise TONEARM_CACHE_LIMIT, or set "
            "TONEARM_CACHE_DIR."
        )

    def _warn_of_download(self, path: AnyPath) -> None:
        if self._first_download.acquire(blocking=False):
            warn(
                f"{printable(path)} has no current index, so it is being downloaded to make one. "
                + self._download_advice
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


_WINDOW_BYTES = 8 << 20
# After a spoilt reply, so that the next is cheap and likelier to be whole.
_RETRY_BYTES = 64 << 10


class CacheFull(Exception):
    pass


class Window:
    """What the native scan reads through, for a shard that is no plain local file."""

    def __init__(self, shard: ShardFile, size: int, checkpoint: Checkpoint) -> None:
        self.size = size
        self.is_remote = isinstance(shard.path, RemotePath)
        self._shard = shard
        self._checkpoint = checkpoint
        self._start, self._held = 0, b""
        self._ahead = _WINDOW_BYTES

    def read(self, offset: int, count: int) -> bytes:
        count = min(count, self.size - offset)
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


class _RecordIndexer(Indexer[Index]):
    _advice_without_a_copy = "read the file in order with read_examples"

    def __init__(self, paths: Sequence[AnyPath], afresh: bool) -> None:
        super().__init__(paths, entry_names(paths))
        self._afresh = afresh
        if not afresh:
            self._download_advice = "`tonearm index` saves other machines that wait."

    def _load(self, entry: Entry) -> tuple[ShardFile, Index] | None:
        return None if self._afresh else entry.load()

    def _kept(self, entry: Entry) -> Index | None:
        return None if self._afresh else kept_index(entry.path, entry.info, entry.outdated)

    def _save(self, shard: ShardFile, index: Index) -> None:
        if not index.damage:
            save_entry(shard, index, self._budget)

    def _scan_plain(self, entry: Entry) -> tuple[ShardFile, Index]:
        """A remote shard is downloaded anyway, so its labels are gathered too."""
        if isinstance(entry.path, RemotePath):
            shard = entry.shard("remote")
            return shard, self._scan_stream(shard, entry.info.size)
        path = os.fsencode(entry.path)
        if self._afresh:
            return entry.shard("file"), _with_labels(path, self._checkpoint)
        return entry.shard("file"), Index(*_native.scan(path, False, self._checkpoint))

    def _scan_copy(self, entry: Entry, compression: Compression | None) -> tuple[ShardFile, Index]:
        shard = entry.shard("copy", compression)
        earlier = None
        # A download is tried again until it is intact, or shows the same damage as before.
        for _ in range(ATTEMPTS if isinstance(entry.path, RemotePath) else 1):
            broken = copy_into_cache(shard, self._budget, self._checkpoint)
            # With every payload checked now, a later failure can only be the copy's fault.
            index = Index(*_native.scan(os.fsencode(shard.local_path), True, self._checkpoint))
            index = _with_break(index, broken) if broken else index
            if not index.damage or (earlier and earlier.equals(index)):
                break
            earlier = index
        return shard, index

    def _scan_stream(self, shard: ShardFile, inflated_bytes: int) -> Index:
        return _with_labels(Window(shard, inflated_bytes, self._checkpoint), self._checkpoint)


def _with_labels(source: bytes | Window, checkpoint: Checkpoint) -> Index:
    rows = new_label_rows()
    index = Index(*_native.scan(source, False, checkpoint, rows))
    return index._replace(labels=encode_labels(rows, len(index.checksums)))


def copy_into_cache(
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
