"""Warnings that shards are missing from a set, or are in it twice."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tonearm._errors import printable, warn
from tonearm._storage.places import AnyPath, by_folder

_SERIES = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")


def warn_of_gaps(shards: Sequence[AnyPath], whole_folder: bool) -> None:
    """A glob may pick a few shards on purpose, so then only those absent from the disk count."""
    series: defaultdict[tuple[AnyPath, str, str, str], set[int]] = defaultdict(set)
    for folder, members in by_folder(shards).items():
        for shard in members:
            if parts := _SERIES.fullmatch(shard.name):
                series[folder, parts[1], parts[3], parts[4]].add(int(parts[2]))
    counts: dict[tuple[AnyPath, str, str], str] = {}
    for (folder, prefix, count, suffix), present in series.items():
        total = int(count)
        if (other := counts.setdefault((folder, prefix, suffix), count)) != count:
            warn(
                f"{printable(folder / prefix)}*: a series of {int(other):,} shards and one of "
                f"{total:,} are both being read. If one is left from an earlier run, remove it, "
                "or choose with a glob."
            )
        if len(present) < total and not whole_folder:
            pattern = re.compile(rf"{re.escape(prefix)}(\d+)-of-{count}{re.escape(suffix)}")
            beside = [path.name for path in folder.glob("*")]
            present |= {int(m[1]) for name in beside if (m := pattern.fullmatch(name))}
            # A server that lists nothing cannot say.
            total = total if beside else 0
        if len(present) < total:
            first = 1 if total in present else 0
            absent = next(n for n in range(first, total + 1) if n not in present)
            warn(
                f"{printable(folder / prefix)}*: only {len(present):,} of {total:,} shards are "
                f"here. The first missing one is number {absent}."
            )


def warn_of_empty(shards: Sequence[AnyPath], counts: Sequence[int]) -> None:
    """Writers spread records evenly, so among full shards an empty one has been lost."""
    empty = [s for s, n in zip(shards, counts, strict=True) if not n and _SERIES.fullmatch(s.name)]
    if empty and max(counts) > 1:
        more = f", like {len(empty) - 1:,} more" if len(empty) > 1 else ""
        warn(f"{printable(empty[0])} is empty{more}. If a copy failed, its records are missing.")


def warn_of_copies(shards: Sequence[AnyPath]) -> None:
    present = {shard.parts for shard in shards}
    for shard in shards:
        if (*shard.parts[:-1], shard.stem) in present and shard.suffix[1:].isalpha():
            warn(
                f"{printable(shard)} looks like a backup or a compressed copy of "
                f"{printable(shard.stem)}, and both are being read. A glob can leave one out."
            )
            return
