"""The disk cache of fetched records: for each shard, a sparse file with the same offsets.

Nothing records what a mirror holds. A record is there if its checksums are right, so ranks share
mirrors without locks, and a crash or a changed shard can only cause a miss.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tonearm._errors import warn
from tonearm._storage.cache import CacheBudget, shown_cache_folder, turn


def reserve_mirrors(sizes: Mapping[Path, int], budget: int | None) -> None:
    """What does not fit is never cached: evicting one part for another would miss every epoch."""
    wanted = sum(sizes.values())
    cache = CacheBudget(path.stem for path in sizes)
    try:
        with turn("mirrors", lambda: None):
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


def write_to_mirror(path: Path, start: int, content: bytes) -> None:
    """A failure, such as a full disk, only means fetching these records again."""
    with suppress(OSError), path.open("r+b", buffering=0) as file:
        room = max(os.fstat(file.fileno()).st_size - start, 0)
        os.pwrite(file.fileno(), memoryview(content)[:room], start)
