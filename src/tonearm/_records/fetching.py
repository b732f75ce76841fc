"""Bringing records into memory by long reads or range requests, and the disk cache of them.

The cache has a mirror for each shard: a sparse file with the same offsets. Nothing records what a
mirror holds. A record is there if its checksums are right, so ranks share mirrors without locks,
and a crash or a changed shard can only cause a miss.
"""

import itertools
import os
import threading
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tonearm import _native
from tonearm._errors import TonearmError, printable, unreadable, warn
from tonearm._parallel import DaemonPool, wait_for_result
from tonearm._records.features import Numbers
from tonearm._records.index_file import ShardFile
from tonearm._storage.cache import CacheBudget, entry_lock, shown_cache_folder
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import REQUESTS_AT_ONCE, RemoteObject, Store, attempts

# Records in memory, and which of these holds each record of a batch.
Fetched: TypeAlias = tuple[Sequence[_native.Frames], Numbers]
# A shard's number, and the start and stop of some of its bytes.
_Run: TypeAlias = tuple[int, int, int]
# Where some bytes start, and the memory that they are to fill.
_Wanted: TypeAlias = tuple[RemoteObject, int, memoryview]

# Short, since real damage is waited for too, in every epoch.
_FIRST_PAUSE_SECONDS = 0.004
_LOCAL_THREADS = 4
# Reading through this much costs less than another seek or request.
_LONGEST_GAP = 128 << 10


class PendingRead:
    """Records that are being read or fetched."""

    def __init__(self, frames: _native.Frames, requests: Future[list[Future[None]]]) -> None:
        self.frames = frames
        self._requests = requests
        self._done = False

    def is_done(self) -> bool:
        """Never so for one that has failed: that is for `wait` to say, when its turn comes."""
        if not self._done and self._requests.done() and not self._requests.exception():
            self._done = all(r.done() and not r.exception() for r in self._requests.result())
        return self._done

    def wait(self) -> _native.Frames:
        for request in () if self._done else wait_for_result(self._requests):
            wait_for_result(request)
        return self.frames


def whole_batch(frames: _native.Frames, count: int) -> Fetched:
    return [frames], np.zeros(count, np.int64)


class Fetcher:
    """`mirrored` reads and fills the disk cache. `in_bulk` suits fetching a whole epoch."""

    def __init__(
        self, table: _native.Table, shards: Mapping[int, ShardFile], mirrored: bool, in_bulk: bool
    ) -> None:
        self._table = table
        self._shards = shards
        self._mirrored = mirrored
        self._closed = threading.Event()
        self._memory = _native.BlockPool()
        self._in_bulk = in_bulk and any(shard.access == "remote" for shard in shards.values())
        self._objects: dict[int, tuple[Store, RemoteObject] | None] = {}
        # In bulk, each of these threads also waits for the replies to one `request`.
        self._disk = DaemonPool(
            REQUESTS_AT_ONCE if self._in_bulk else _LOCAL_THREADS, "tonearm-read"
        )
        self._network = DaemonPool(REQUESTS_AT_ONCE, "tonearm-fetch")

    def request(self, records: Numbers, *, scattered: bool = False) -> PendingRead:
        """Reading through the gaps between `scattered` records would fetch the whole set."""
        frames = _native.Frames(
            self._table, records, 0 if scattered else _LONGEST_GAP, self._memory
        )

        def begin() -> list[Future[None]]:
            runs = self._runs(frames)
            if self._in_bulk:
                runs = self._fetch_in_bulk(frames, runs)
            fetch = self._fetch_slowly if self._in_bulk and scattered else self._fetch
            return [self._network.submit(fetch, frames, *run) for run in runs]

        return PendingRead(frames, self._disk.submit(begin))

    def fetch_here(self, records: Numbers) -> _native.Frames:
        frames = _native.Frames(self._table, records, 0, self._memory)
        for run in self._runs(frames):
            self._fetch(frames, *run)
        return frames

    def close(self) -> None:
        """Does not wait for replies that are under way."""
        self._closed.set()
        for pool in (self._disk, self._network):
            pool.shutdown(wait=False)

    def _runs(self, frames: _native.Frames) -> list[_Run]:
        frames.read_files(self._mirrored)
        return [run for run in frames.missing_runs() if not self._shards[run[0]].is_local]

    def _fetch_in_bulk(self, frames: _native.Frames, runs: list[_Run]) -> list[_Run]:
        """One cheap attempt at each. It returns the runs that are still missing."""
        memory = frames.memory().data
        by_store: defaultdict[Store, dict[_Run, _Wanted]] = defaultdict(dict)
        places = dict(zip(runs, frames.places(runs), strict=True))
        for run, place in places.items():
            number, start, stop = run
            if found := self._object(number):
                size = stop - start
                room = np.empty(size, np.uint8).data if place is None else memory[place:][:size]
                by_store[found[0]][run] = found[1], start, room
        arrived: dict[_Run, memoryview] = {}
        for store, wanted in by_store.items():
            outcomes = store.read_directly(list(wanted.values()), self._closed)
            arrived |= {run: wanted[run][2] for run in itertools.compress(wanted, outcomes)}
        in_place = [run for run in arrived if places[run] is not None]
        taken = set(itertools.compress(in_place, frames.check_in_place(in_place)))
        for run, content in arrived.items():
            if places[run] is None and frames.take(*run, np.frombuffer(content, np.uint8)):
                taken.add(run)
            if self._mirrored and run in taken:
                write_to_mirror(self._shards[run[0]].local_path, run[1], content)
        return [run for run in runs if run not in taken]

    def _object(self, number: int) -> tuple[Store, RemoteObject] | None:
        if number not in self._objects:
            shard, found = self._shards[number], None
            if shard.access == "remote" and isinstance(path := shard.path, RemotePath):
                found = path.store, path.stored(any_version=self._table.has_checksums(number))
            self._objects[number] = found
        return self._objects[number]

    def _fetch_slowly(self, frames: _native.Frames, number: int, start: int, stop: int) -> None:
        self._fetch(frames, number, start, stop)
        if found := self._object(number):
            found[0].warn_if_slow()

    def _fetch(self, frames: _native.Frames, number: int, start: int, stop: int) -> None:
        shard, replies = self._shards[number], []
        for _ in attempts(_FIRST_PAUSE_SECONDS):
            try:
                content = shard.read(start, stop, any_version=self._table.has_checksums(number))
            except OSError as error:
                _require_unchanged(shard)
                raise unreadable(shard.path, error) from None
            is_intact = frames.take(number, start, stop, np.frombuffer(content, np.uint8))
            if is_intact and self._mirrored:
                write_to_mirror(shard.local_path, start, content)
            if is_intact or self._closed.is_set():
                return
            replies.append(zlib.crc32(content))
        _require_unchanged(shard)
        # What is wrong in the same way twice is wrong in the store, and stays with its record.
        if len(set(replies)) == len(replies):
            raise TonearmError(f"{printable(shard.path)} cannot be read: every reply was corrupt.")


def _require_unchanged(shard: ShardFile) -> None:
    """Or its records would seem damaged, and might be skipped."""
    if shard.has_changed():
        raise TonearmError(
            f"{printable(shard.path)} has been changed, replaced or deleted since it was opened. "
            "Open the dataset again."
        )


def reserve_mirrors(sizes: Mapping[Path, int], budget: int | None) -> None:
    """What does not fit is never cached: evicting one part for another would miss every epoch."""
    wanted = sum(sizes.values())
    cache = CacheBudget(path.stem for path in sizes)
    try:
        with entry_lock("mirrors", lambda: None):
            had = {path: path.stat().st_size for path in sizes if path.exists()}
            allowed = wanted if budget is None else min(wanted, budget)
            reserved = sum(had.values())
            left = granted = min(allowed, reserved + cache.make(allowed - reserved))
            for path, size in sizes.items():
                share = min(size, left)
                left -= share
                # Never shorter, since another loader may be counting on it.
                if share > had.get(path, 0):
                    path.touch()
                    os.truncate(path, share)
    except OSError as error:
        warn(f"Nothing can be cached in {shown_cache_folder()}: {error.strerror}.")
        return
    if granted < allowed:
        warn(
            f"The disk cache has room for {granted / 1e6:,.1f} of {wanted / 1e6:,.1f} MB, and the "
            "rest will be fetched every epoch. Raise TONEARM_CACHE_LIMIT, or set TONEARM_CACHE_DIR."
        )


def write_to_mirror(path: Path, start: int, content: bytes | memoryview) -> None:
    """A failure, such as a full disk, only means fetching these records again."""
    with suppress(OSError), path.open("r+b", buffering=0) as file:
        room = max(os.fstat(file.fileno()).st_size - start, 0)
        os.pwrite(file.fileno(), memoryview(content)[:room], start)
