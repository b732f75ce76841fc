"""Listing and clearing the cache folder."""

from dataclasses import dataclass
from datetime import datetime

from rich.filesize import decimal

from tonearm._errors import counted, printable
from tonearm._records.index.cache_entry import read_entry
from tonearm._storage.cache import (
    CachedFiles,
    cache_folder,
    cache_limit,
    cached_files,
    eviction_lock,
    leased_names,
    shown_cache_folder,
)


@dataclass(frozen=True)
class CachedSet:
    # The folder that the shards lie in.
    source: str
    shards: int
    bytes: int
    last_used: str


@dataclass(frozen=True)
class CacheListing:
    folder: str
    bytes: int
    limit: int
    sets: list[CachedSet]

    def __str__(self) -> str:
        rows = [
            f"{decimal(one.bytes):>10}  {one.last_used[:10]}  {printable(one.source)} "
            f"({counted(one.shards, 'shard')})"
            for one in self.sets
        ]
        total = f"{decimal(self.bytes)} of at most {decimal(self.limit)}"
        return "\n".join([*rows, f"{total}, in {printable(self.folder)}"])


@dataclass(frozen=True)
class Clearing:
    freed: int
    in_use: int

    def __str__(self) -> str:
        kept = (
            f" Running programs are reading another {decimal(self.in_use)}." if self.in_use else ""
        )
        return f"Freed {decimal(self.freed)}.{kept}"


def list_cache() -> CacheListing:
    by_source: dict[str, list[CachedFiles]] = {}
    for name, entry in cached_files().items():
        held = read_entry(cache_folder() / name)
        source = str(held[1].get("shard", "")).rpartition("/")[0] if held else ""
        by_source.setdefault(source or "unfinished or damaged", []).append(entry)
    sets = [
        CachedSet(
            source,
            len(group),
            sum(entry.bytes for entry in group),
            datetime.fromtimestamp(max(h.last_used for h in group)).isoformat(timespec="seconds"),
        )
        for source, group in sorted(by_source.items())
    ]
    return CacheListing(shown_cache_folder(), sum(one.bytes for one in sets), cache_limit(), sets)


def clear_cache() -> Clearing:
    freed = in_use = 0
    with eviction_lock():
        leased = leased_names()
        for name, entry in cached_files().items():
            if name in leased:
                in_use += entry.bytes
            else:
                entry.delete()
                freed += entry.bytes
    return Clearing(freed, in_use)
