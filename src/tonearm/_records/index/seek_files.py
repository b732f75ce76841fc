"""Making room in the cache for JPEG seek points: a sparse file for each shard.

The native core fills the files as it decodes, and checks each entry as it reads it.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tonearm import _native
from tonearm._limits import FAST_JPEG, SEEK_POINTS, is_on
from tonearm._records.index.cache_entry import save_entry
from tonearm._records.index.index_file import Index
from tonearm._records.shard import Shard
from tonearm._storage.cache import CacheBudget


def reserve_seek_files(
    shards: list[Shard], sizes: list[int], index_of: Callable[[int], Index]
) -> list[Path | None]:
    """None for a shard that gets no file, whose images are then decoded from the top."""
    if not (is_on(FAST_JPEG) and is_on(SEEK_POINTS)):
        return [None] * len(shards)
    budget = CacheBudget(shard.entry.name for shard in shards)
    paths = []
    for number, (shard, size) in enumerate(zip(shards, sizes, strict=True)):
        path = shard.entry.with_suffix(".seek")
        paths.append(_reserve(path, size // _native.SEEK_FILE_SCALE + 1, budget))
        # The index names an entry and shows its last use, but a kept one is read in place.
        is_unnamed = shard.access == "file" and not os.path.exists(f"{shard.entry}.index")
        if paths[-1] and is_unnamed and not (index := index_of(number)).damage:
            with suppress(OSError):
                save_entry(shard, index, budget)
    return paths


def _reserve(path: Path, size: int, budget: CacheBudget) -> Path | None:
    held = 0
    with suppress(OSError):
        held = path.stat().st_size
    if held >= size:
        return path
    with suppress(OSError):
        if budget.claim(size - held):
            with path.open("ab") as file:
                os.ftruncate(file.fileno(), size)
            return path
    return None
