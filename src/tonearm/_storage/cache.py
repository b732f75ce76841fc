"""The cache folder: where it is, its locks and leases, and its budget.

A process keeps one file, `HOLDER.lease`, open and locked, and the lock dies with it. Each of its
leases is a list of entries in `HOLDER.ID.lease`, which counts for as long as that lock does.
"""

import errno
import fcntl
import os
import re
import shutil
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs

from tonearm import _checks
from tonearm._errors import printable

DEFAULT_LIMIT = "100 GB"
# Nothing else is counted or deleted, since the folder may be one that the user also uses.
_OURS = re.compile(
    r"\.?([0-9a-f]{32})\.(index|table|records|points|mirror|seek|block|sizes)(\.[0-9a-f]+\.tmp)?"
)
# For a user with no home folder. Every look into it is a miss, and not even root can write there.
_NOWHERE = Path(os.devnull, "tonearm")


def cache_folder() -> Path:
    chosen = os.environ.get("TONEARM_CACHE_DIR")
    try:
        folder = Path(os.path.expanduser(chosen or platformdirs.user_cache_dir("tonearm")))
    except RuntimeError:
        return _NOWHERE
    return _NOWHERE if folder.parts[:1] == ("~",) else folder.absolute()


def shown_cache_folder() -> str:
    folder = cache_folder()
    return "the cache folder" if folder == _NOWHERE else printable(folder)


def make_cache_folder() -> Path:
    folder = cache_folder()
    if folder == _NOWHERE:
        raise FileNotFoundError(errno.ENOENT, "this user has no home folder", "~")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_limit() -> int:
    limit = os.environ.get("TONEARM_CACHE_LIMIT") or DEFAULT_LIMIT
    return _checks.byte_count("TONEARM_CACHE_LIMIT", limit)


@dataclass
class CachedFiles:
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    last_used: float = 0

    @property
    def is_block(self) -> bool:
        return self.files[0].endswith(".block")

    def delete(self) -> None:
        for path in self.files:
            with suppress(FileNotFoundError):
                os.unlink(path)


def cached_files() -> dict[str, CachedFiles]:
    found: defaultdict[str, CachedFiles] = defaultdict(CachedFiles)
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(cache_folder()) as entries:
        for entry in entries:
            if ours := _OURS.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    status, cached = entry.stat(), found[ours[1]]
                    cached.files.append(entry.path)
                    cached.bytes += status.st_size
                    cached.last_used = max(cached.last_used, status.st_mtime)
    return dict(found)


_LEASE_FILE = re.compile(r"([0-9a-f]{32})(\.[0-9a-f]+)?\.lease")
# A process that is stopped must not hold up the others for ever.
_MAX_SECONDS_FOR_A_TURN = 600
_MAX_SECONDS_FOR_AN_EVICTION = 60


class _LeaseHolder:
    """Shows that this process is alive, with one descriptor for all its leases."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{os.urandom(16).hex()}.lease"
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o644)
        weakref.finalize(self, os.close, descriptor)
        weakref.finalize(self, _unlink_own, self.path, os.getpid())
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, b"\n")


_holders: weakref.WeakValueDictionary[tuple[int, Path], _LeaseHolder] = (
    weakref.WeakValueDictionary()
)


class Lease:
    """Protects entries from eviction for as long as it lives. Look at them only once it is made."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        with suppress(OSError):
            self._holder = _holder_in(make_cache_folder())
            path = self._holder.path.with_suffix(f".{os.urandom(8).hex()}.lease")
            weakref.finalize(self, _unlink_own, path, os.getpid())
            # An eviction has then either ended, or will see this list.
            with eviction_lock():
                path.write_text(" ".join(self._names))

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, (self._names,)


def _holder_in(folder: Path) -> _LeaseHolder:
    holder = _holders.get((os.getpid(), folder))
    if holder is None or not holder.path.exists():
        # This clears away the leases of killed processes.
        leased_names()
        holder = _holders[os.getpid(), folder] = _LeaseHolder(folder)
    return holder


def _unlink_own(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        _unlink_quietly(path)


def leased_names() -> set[str]:
    folder = cache_folder()
    names: set[str] = set()
    with suppress(FileNotFoundError, NotADirectoryError):
        for lease in filter(None, map(_LEASE_FILE.fullmatch, os.listdir(folder))):
            with suppress(FileNotFoundError, PermissionError):
                if _is_held(folder / f"{lease[1]}.lease"):
                    names.update((folder / lease[0]).read_text().split())
                else:
                    _unlink_quietly(folder / lease[0])
    return names


def _is_held(holder: Path) -> bool:
    try:
        with holder.open("rb") as file:
            # An empty one is still being made.
            return not file.read(1) or not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


@contextmanager
def eviction_lock() -> Iterator[None]:
    """Held from reading the leases until the last deletion, so that none is made in between."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(cache_folder(), os.O_RDONLY)
            stack.callback(os.close, descriptor)
            _wait_for_lock(descriptor, _MAX_SECONDS_FOR_AN_EVICTION, lambda: None)
            # Closing would not release it if another thread has forked meanwhile.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


@contextmanager
def entry_lock(name: str, checkpoint: Callable[[], None]) -> Iterator[None]:
    """Waits while another process works on `name`. This only saves work, so it never fails."""
    with ExitStack() as stack:
        with suppress(OSError):
            path = make_cache_folder() / f"{name}.lock"
            file = stack.enter_context(path.open("ab"))
            _wait_for_lock(file.fileno(), _MAX_SECONDS_FOR_A_TURN, checkpoint)
            stack.callback(_unlink_quietly, path)
        yield


def _wait_for_lock(descriptor: int, max_seconds: float, checkpoint: Callable[[], None]) -> None:
    deadline = time.monotonic() + max_seconds
    while not _try_lock(descriptor, fcntl.LOCK_EX) and time.monotonic() < deadline:
        checkpoint()
        time.sleep(0.01)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlink_quietly(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


class CacheBudget:
    """Hands out space within the bound. The entries in `keep` are never evicted for it."""

    def __init__(self, keep: Iterable[str]) -> None:
        self.limit = cache_limit()
        self._keep = set(keep)
        self._lock = threading.Lock()
        self._granted = 0
        self._claimed = 0
        self._entries_listed = 0
        self._refusals_before_listing = 0

    @cached_property
    def capacity(self) -> int:
        """What the entries in `keep` could take, if all others that may go had gone."""
        make_cache_folder()
        held = cached_files()
        staying = sum(held[name].bytes for name in held.keys() & leased_names() - self._keep)
        return min(self.limit, _free_on_disk() + sum(h.bytes for h in held.values())) - staying

    def keep(self, name: str) -> None:
        with self._lock:
            self._keep.add(name)

    def claim(self, size: int) -> bool:
        with self._lock:
            if size > self._granted:
                self._renew_grant(size)
            if size > self._granted:
                return False
            self._granted -= size
            self._claimed += size
            return True

    def _renew_grant(self, size: int) -> None:
        """Listing the cache is slow, so it must serve many claims, with room found or not."""
        if self._refusals_before_listing:
            self._refusals_before_listing -= 1
            return
        # Grants double, but stay small enough that what other processes add is soon noticed.
        ahead = min(self._claimed, self.limit // 16)
        self._granted = min(self.make(size + ahead), size + max(ahead, self.limit // 64))
        if size > self._granted:
            self._refusals_before_listing = self._entries_listed // 4

    def make(self, size: int) -> int:
        """Evicts what it must, and gives the bytes that are then free, which may be fewer."""
        make_cache_folder()
        held = cached_files()
        self._entries_listed = len(held)
        used = sum(entry.bytes for entry in held.values())
        free = min(self.limit - used, _free_on_disk())
        if free < size:
            with eviction_lock():
                spare = held.keys() - self._keep - leased_names()
                for entry in sorted((held[name] for name in spare), key=lambda h: h.last_used):
                    if free >= size:
                        break
                    entry.delete()
                    free += entry.bytes
        return max(free, 0)


def _free_on_disk() -> int:
    # Stop short of filling a disk that other programs share.
    return int(shutil.disk_usage(cache_folder()).free * 0.95)
