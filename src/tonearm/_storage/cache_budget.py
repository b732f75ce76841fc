"""The bound on the cache's size. The least recently used entries that have no lease go first."""

import shutil
import threading
from collections.abc import Iterable
from functools import cached_property

from tonearm._storage.cache_folder import cache_folder, cache_limit, cached_files, make_cache_folder
from tonearm._storage.cache_locks import eviction_lock, leased_names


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
