"""From what the user names to the shards of one split."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from tonearm._dataset.locate.finding import find_shards, is_file, is_folder
from tonearm._dataset.locate.links import (
    plain_file_identity,
    require_plain_files,
    warn_of_repeats,
    without_repeats,
)
from tonearm._dataset.locate.packed import manifests_of, warn_of_changes
from tonearm._dataset.locate.series import warn_of_copies, warn_of_gaps
from tonearm._dataset.locate.splits import UNNAMED, canonical, group_by_split, without_split_words
from tonearm._dataset.locate.versions import require_one_version
from tonearm._errors import UsageError, listing, option, printable, unreadable
from tonearm._records.compression import read_head
from tonearm._records.foreign import refuse_other_format
from tonearm._records.manifest import Manifest, PackedTask, final_place
from tonearm._storage.places import AnyPath, Locator, StorageOptions, parts_below
from tonearm._storage.remote_path import RemotePath

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Iterable[PathLike | RemotePath]
# A source whose URLs carry their options and what is known of them, and so can be passed on.
Located: TypeAlias = list[str | RemotePath]
_Groups: TypeAlias = dict[str, list[AnyPath]]


@dataclass(frozen=True)
class Selection:
    """`shards` are the ones asked for. `others` are the source's other splits."""

    shards: list[AnyPath]
    others: list[list[AnyPath]]
    split: str | None
    # Where files that describe the data may lie, nearest first.
    folders: list[AnyPath]

    @cached_property
    def manifests(self) -> dict[AnyPath, Manifest]:
        """Of the packed sets that `shards` lie in, by folder."""
        return manifests_of(self.shards)

    @cached_property
    def is_packed(self) -> bool:
        manifests = self.manifests.items()
        packed = {folder / entry.name for folder, found in manifests for entry in found.shards}
        return all(final_place(shard) in packed for shard in self.shards)

    @property
    def task(self) -> PackedTask | None:
        """What the sets were packed for, if they agree. Tags are joined by name."""
        tasks = list(dict.fromkeys(manifest.task for manifest in self.manifests.values()))
        if not tasks or not self.is_packed:
            return None
        if len(tasks) > 1 and all(task and task.kind == "multilabel" for task in tasks):
            names = (name for task in tasks if task for name in task.names)
            return PackedTask("multilabel", tuple(dict.fromkeys(names)))
        return tasks[0] if len(tasks) == 1 else None


def locate(source: Source, storage_options: StorageOptions = None) -> Located:
    try:
        listed = [source] if isinstance(source, str | bytes | os.PathLike) else source
        items = [item if isinstance(item, RemotePath) else os.fsdecode(item) for item in listed]
    except TypeError:
        raise UsageError(
            f"source must be a file, a folder, a glob, a URL or a list of them, not {source!r}."
        ) from None
    if not items or not all(items):
        raise UsageError("source is empty. Give a file, a folder, a glob, a URL or a list of them.")
    locator = Locator(storage_options)
    return [locator(item) if isinstance(item, str) else item for item in items]


def select_shards(source: Source, split: str | None) -> Selection:
    if split is not None and not isinstance(split, str):
        raise UsageError(f"split must be a name such as 'train', not {split!r}.")
    items = locate(source)
    found = [_expand(item) for item in items]
    available = {name for groups, _ in found for name in groups}

    if split is None:
        # Listing files by hand is a way to mix splits on purpose. A folder or a glob is not.
        for item, (groups, _) in zip(items, found, strict=True):
            if len(groups) > 1:
                raise UsageError(
                    f"{printable(item)} holds several splits: {_describe(groups)}. "
                    f"Choose one with {option('split')}, or list the files that you mean."
                )
        shards = [shard for groups, _ in found for group in groups.values() for shard in group]
        others = []
        split = next(iter(available)) or None if len(available) == 1 else None
    else:
        split = canonical(split)
        merged = _merge(found)
        if split not in merged:
            raise UsageError(
                f"There is no split {split!r} in {listing(items, 3)}, only: {_describe(merged)}."
            )
        shards = merged.pop(split)
        others = list(merged.values())

    identities = [plain_file_identity(shard) for shard in shards]
    if isinstance(shards[0], Path):
        refuse_other_format(shards[0])
    for groups, _ in found:
        for name, group in groups.items():
            if split in (None, name):
                require_one_version(group)
    warn_of_repeats(shards, identities)
    whole_folder = any(map(is_folder, items))
    if not all(map(is_file, items)):
        warn_of_gaps([final_place(shard) for shard in shards], whole_folder)
    warn_of_changes(shards, shards + [shard for group in others for shard in group], whole_folder)
    warn_of_copies(shards)
    return Selection(shards, others, split, _side_folders(shards[0], found[0][1]))


def has_grown(source: Source, selection: Selection) -> bool:
    """Whether an append has given the source more shards since it was listed."""
    listed = {shard for group in (selection.shards, *selection.others) for shard in group}
    manifests = manifests_of(selection.shards).items()
    added = {f / shard.name for f, found in manifests if found.added for shard in found.shards}
    # A glob or a list of files may leave some out on purpose.
    unlisted = added - listed
    return bool(unlisted) and any(unlisted & {*group} for group in shards_by_split(source).values())


def shards_by_split(source: Source) -> _Groups:
    return _merge([_expand(item) for item in locate(source)])


def _merge(found: list[tuple[_Groups, AnyPath]]) -> _Groups:
    names = sorted({name for groups, _ in found for name in groups})
    return {
        name: [shard for groups, _ in found for shard in groups.get(name, [])] for name in names
    }


def _expand(item: str | RemotePath) -> tuple[_Groups, AnyPath]:
    """One item's shards by split, and the folder that they were found under."""
    try:
        shards, root = find_shards(item)
    except OSError as error:
        raise unreadable(item, error) from None
    groups = without_repeats(group_by_split(shards, root))
    # An empty file of discards, say, is no split.
    if len(groups) > 1 and all(map(_is_empty, groups.get(UNNAMED, []))):
        groups.pop(UNNAMED, None)
    return groups, root


def _is_empty(shard: AnyPath) -> bool:
    require_plain_files([shard])
    return not read_head(shard)


def _describe(groups: _Groups) -> str:
    return listing(
        name or f"files that name no split ({listing((shard.name for shard in groups[name]), 2)})"
        for name in sorted(groups, key=lambda name: (name == UNNAMED, name))
    )


def _side_folders(shard: AnyPath, root: AnyPath) -> list[AnyPath]:
    above: list[AnyPath] = [*shard.parents]
    folders = [folder for folder in above if parts_below(folder, root) is not None] or above[:1]
    is_split_folder = not without_split_words(folders[-1].name)
    return [*folders, folders[-1].parent] if is_split_folder else folders
