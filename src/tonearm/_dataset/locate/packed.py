"""What the manifests of packed sets say about their shards."""

from collections.abc import Iterable
from contextlib import suppress

from tonearm._errors import printable, warn
from tonearm._records.manifest import (
    OWN_FOLDER,
    READY,
    Manifest,
    ShardEntry,
    final_place,
    read_manifest,
)
from tonearm._storage.places import AnyPath, file_info


def manifests_of(shards: Iterable[AnyPath]) -> dict[AnyPath, Manifest]:
    """Of those of these shards' folders that hold a packed set."""
    found = {}
    for folder in dict.fromkeys(final_place(shard).parent for shard in shards):
        if manifest := read_manifest(folder / READY) or read_manifest(folder / OWN_FOLDER):
            found[folder] = manifest
    return found


def packed_entries(shards: Iterable[AnyPath]) -> dict[AnyPath, ShardEntry]:
    """For every shard that should be in these shards' folders, by its final path."""
    manifests = manifests_of(shards).items()
    return {folder / entry.name: entry for folder, found in manifests for entry in found.shards}


def warn_of_changes(shards: list[AnyPath], found: list[AnyPath], whole_folder: bool) -> None:
    """A shard cut between two records, or a lost split, shows nowhere else."""
    entries = packed_entries(found)
    for shard in shards:
        entry = entries.get(final_place(shard))
        with suppress(OSError):
            if entry and (size := file_info(shard).size) != entry.bytes:
                warn(f"{printable(shard)} has {size:,} bytes, but was packed with {entry.bytes:,}.")
    if whole_folder and (absent := entries.keys() - set(map(final_place, found))):
        more = f", with {len(absent) - 1:,} more" if len(absent) > 1 else ""
        warn(f"{printable(min(absent))} was packed with this set and is missing{more}.")
