"""How processes share the cache folder: leases, the eviction lock, and turns.

A process keeps one file, `HOLDER.lease`, open and locked, and the lock dies with it. Each of its
leases is a list of entries in `HOLDER.ID.lease`, which counts for as long as that lock does.
"""

import fcntl
import os
import re
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tonearm._storage.cache_folder import cache_folder, make_cache_folder

_LEASE_FILE = re.compile(r"([0-9a-f]{32})(\.[0-9a-f]+)?\.lease")
# A process that is stopped must not hold up the others for ever.
_MOST_SECONDS_FOR_A_TURN = 600
_MOST_SECONDS_FOR_AN_EVICTION = 60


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
            _wait_for_lock(descriptor, _MOST_SECONDS_FOR_AN_EVICTION, lambda: None)
            # Closing would not release it if another thread has forked meanwhile.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


@contextmanager
def turn(name: str, checkpoint: Callable[[], None]) -> Iterator[None]:
    """Waits while another process works on `name`. This only saves work, so it never fails."""
    with ExitStack() as stack:
        with suppress(OSError):
            path = make_cache_folder() / f"{name}.lock"
            file = stack.enter_context(path.open("ab"))
            _wait_for_lock(file.fileno(), _MOST_SECONDS_FOR_A_TURN, checkpoint)
            stack.callback(_unlink_quietly, path)
        yield


def _wait_for_lock(descriptor: int, most_seconds: float, checkpoint: Callable[[], None]) -> None:
    deadline = time.monotonic() + most_seconds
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
