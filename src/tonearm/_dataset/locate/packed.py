"""What the manifests of packed sets say about their shards."""

from collections.abc import Iterable
from contextlib import suppress

from tonearm._errors import printable, warn
from tonearm._records.manifest import (
    Manifest,
    ShardEntry,
    current_manifest,
    final_place,
)
from tonearm._storage.places import AnyPath, by_folder, file_info


def manifests_of(shards: Iterable[AnyPath]) -> dict[AnyPath, Manifest]:
    """Of those of these shards' folders that hold a packed set."""
    found = {}
    for folder in by_folder(map(final_place, shards)):
        if manifest := current_manifest(folder):
            found[folder] = manifest
    return found


def packed_entries(shards: Iterable[AnyPath]) -> dict[AnyPath, ShardEntry]:
    """For every shard that should be in these shards' folders, by its final path."""
    manifests = manifests_of(shards).items()
    return {folder / entry.name: entry for folder, found in manifests for entry in found.shards}


def warn_of_changes(shards: list[AnyPath], found: list[AnyPath], whole_folder: bool) -> None:
    """A shard cut between two records, or a lost split, shows nowhere else."""
    if not (entries := packed_entries(found)):
        return
    for shard in shards:
        entry = entries.get(final_place(shard))
        with suppress(OSError):
            if entry and (size := file_info(shard).size) != entry.bytes:
                warn(f"{printable(shard)} has {size:,} bytes, but was packed with {entry.bytes:,}.")
    absent = entries.keys() - set(map(final_place, found)) if whole_folder else set()
    # An append may have finished since the folder was listed.
    if absent := {shard for shard in absent if not shard.is_file()}:
        more = f", with {len(absent) - 1:,} more" if len(absent) > 1 else ""
        warn(f"{printable(min(absent))} was packed with this set and is missing{more}.")
