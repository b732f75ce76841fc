"""The user's cache folder, and the bound on its size.

An entry is the files that share one name. Those used longest ago go first, unless a living
process holds a lease on them.
"""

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

import platformdirs

from tonearm import _checks

DEFAULT_LIMIT = "100 GB"
# Nothing else is counted or deleted, since the folder may be one that the user also uses.
_OURS = re.compile(r"\.?([0-9a-f]{32})\.(index|records|points|mirror)(\.[0-9a-f]+\.tmp)?")
# A process that is stopped must not hold up the others for ever.
_MOST_SECONDS_FOR_A_TURN = 600


def cache_folder() -> Path:
    if chosen := os.environ.get("TONEARM_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("tonearm")


def cache_limit() -> int:
    limit = os.environ.get("TONEARM_CACHE_LIMIT") or DEFAULT_LIMIT
    return _checks.byte_count("TONEARM_CACHE_LIMIT", limit)


@dataclass
class CachedFiles:
    files: list[Path] = field(default_factory=list)
    bytes: int = 0
    last_used: float = 0

    def delete(self) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)


def cached_files() -> dict[str, CachedFiles]:
    found: defaultdict[str, CachedFiles] = defaultdict(CachedFiles)
    with suppress(FileNotFoundError), os.scandir(cache_folder()) as entries:
        for entry in entries:
            if ours := _OURS.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    status, cached = entry.stat(), found[ours[1]]
                    cached.files.append(Path(entry.path))
                    cached.bytes += status.st_size
                    cached.last_used = max(cached.last_used, status.st_mtime)
    return dict(found)


class Lease:
    """Protects entries for as long as it lives. Its lock dies with the process."""

    def __init__(self, names: Iterable[str]) -> None:
        path = cache_folder() / f"{os.urandom(16).hex()}.lease"
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            # This clears away those of killed processes.
            leased_names()
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
            weakref.finalize(self, _end_lease, descriptor, path, os.getpid())
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, " ".join(names).encode())


def _end_lease(descriptor: int, path: Path, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()
    os.close(descriptor)


def leased_names() -> set[str]:
    names: set[str] = set()
    for path in cache_folder().glob("[0-9a-f]" * 32 + ".lease"):
        with suppress(OSError), path.open() as file:
            listed = file.read().split()
            # An empty one is still being written.
            if listed and _try_lock(file.fileno()):
                path.unlink()
            else:
                names.update(listed)
    return names


class CacheBudget:
    """Hands out space within the bound. The entries in `keep` are never evicted for it."""

    def __init__(self, keep: Iterable[str]) -> None:
        self.limit = cache_limit()
        self._keep = set(keep)
        self._lock = threading.Lock()
        self._granted = 0

    @cached_property
    def capacity(self) -> int:
        """What the entries in `keep` could take, if all others that may go had gone."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        held = cached_files()
        staying = sum(held[name].bytes for name in held.keys() & leased_names() - self._keep)
        return min(self.limit, _free_on_disk() + sum(h.bytes for h in held.values())) - staying

    def claim(self, size: int) -> bool:
        with self._lock:
            if size > self._granted:
                # In small lots, so that what other processes add is soon noticed.
                self._granted = min(self.make(size), size + self.limit // 64)
            if size > self._granted:
                return False
            self._granted -= size
            return True

    def make(self, size: int) -> int:
        """Evicts what it must, and gives the bytes that are then free, which may be fewer."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        held = cached_files()
        used = sum(entry.bytes for entry in held.values())
        free = min(self.limit - used, _free_on_disk())
        if free < size:
            spare = held.keys() - self._keep - leased_names()
            for entry in sorted(map(held.__getitem__, spare), key=lambda h: h.last_used):
                if free >= size:
                    break
                entry.delete()
                free += entry.bytes
        return max(free, 0)


def _free_on_disk() -> int:
    # Stop short of filling a disk that other programs share.
    return int(shutil.disk_usage(cache_folder()).free * 0.95)


@contextmanager
def turn(name: str, checkpoint: Callable[[], None]) -> Iterator[None]:
    """Waits while another process works on `name`. This only saves work, so it never fails."""
    path = cache_folder() / f"{name}.lock"
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("ab"))
            deadline = time.monotonic() + _MOST_SECONDS_FOR_A_TURN
            while not _try_lock(file.fileno()) and time.monotonic() < deadline:
                checkpoint()
                time.sleep(0.01)
            stack.callback(_unlink_quietly, path)
        yield


def _unlink_quietly(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
