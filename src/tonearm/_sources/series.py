"""Containers that are several files of one kind, each of which belongs to a split."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from tonearm._errors import UsageError, listing
from tonearm._sources.shard_checks import require_distinct, require_held_out, require_one_copy
from tonearm._sources.source import Container
from tonearm._sources.splits import UNNAMED, without_split_words
from tonearm._storage.places import AnyPath, Locator, StorageOptions, by_folder, parts_below
from tonearm._storage.remote_path import RemotePath

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike | RemotePath]
# Paths whose URLs carry their options and what is known of them, and so can be passed on.
Located: TypeAlias = list[str | RemotePath]

# The name of a list of files that mixes splits on purpose.
MIXED = "*"
# Where timm keeps the splits of a set of tars.
TIMM_INFO = "_info.json"
_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}]*,[^{}]*))\}")
_MAX_NAMES_IN_BRACES = 1_000_000


def locate(source: Paths, storage_options: StorageOptions = None) -> Located:
    try:
        listed = [source] if isinstance(source, str | bytes | os.PathLike) else source
        items = [item if isinstance(item, RemotePath) else os.fsdecode(item) for item in listed]
    except TypeError:
        raise UsageError(
            "source must be a file, a folder, a glob, a URL, a list of them, or an object with "
            f"__len__ and __getitem__, not {source!r:.200}."
        ) from None
    if not items or not all(items):
        raise UsageError("source is empty. Give a file, a folder, a glob, a URL or a list of them.")
    locator = Locator(storage_options)
    named = ([item] if isinstance(item, RemotePath) else _without_braces(item) for item in items)
    return [locator(one) if isinstance(one, str) else one for some in named for one in some]


def _without_braces(pattern: str) -> list[str]:
    """As a shell expands a-{00..99}.tar and {a,b}.tar, unless a file has that very name."""
    names, done = [""], 0
    for found in _BRACES.finditer(pattern):
        if os.path.lexists(os.path.expanduser(_up_to_slash(pattern, found.end()))):
            continue
        first, last, listed = found.groups()
        words: Iterable[str] = listed.split(",") if listed else ()
        count = listed.count(",") + 1 if listed else abs(int(last) - int(first)) + 1
        if len(names) * count > _MAX_NAMES_IN_BRACES:
            raise UsageError(f"The braces stand for more than {_MAX_NAMES_IN_BRACES:,} files.")
        if not listed:
            is_padded = any(end != str(int(end)) for end in (first, last))
            width = max(len(first), len(last)) * is_padded
            step = 1 if int(first) <= int(last) else -1
            words = [str(n).zfill(width) for n in range(int(first), int(last) + step, step)]
        names = [name + pattern[done : found.start()] + word for name in names for word in words]
        done = found.end()
    return [name + pattern[done:] for name in names]


def _up_to_slash(path: str, start: int) -> str:
    return path[:start] + path[start:].partition("/")[0]


class Found(NamedTuple):
    """One item's shards by split, and the folder that they were found under."""

    groups: dict[str, list[AnyPath]]
    root: AnyPath
    is_whole_folder: bool = False


class Series(Container):
    def __init__(self, items: Located, found: list[Found]) -> None:
        self.name = listing(items, 3)
        self._items = items
        self._found = found
        self.splits = sorted({name for one in found for name in one.groups})

    def shards_of(self, split: str) -> list[AnyPath]:
        groups = (group for found in self._found for group in found.groups.items())
        return [shard for name, shards in groups if split in (name, MIXED) for shard in shards]

    def choose(self, split: str | None) -> str:
        # Listing files by hand is a way to mix splits on purpose. A folder or a glob is not.
        if split is None and len(self.splits) > 1 and all(len(f.groups) == 1 for f in self._found):
            return MIXED
        return super().choose(split)

    def describe(self) -> str:
        unnamed = listing((shard.name for shard in self.shards_of(UNNAMED)), 2)
        names = sorted(self.splits, key=lambda name: name == UNNAMED)
        return listing(name or f"files that name no split ({unnamed})" for name in names)

    def distinct_shards(self, split: str) -> list[AnyPath]:
        """Raises if their records would be read twice."""
        require_distinct(shards := self.shards_of(split))
        for groups, *_ in self._found:
            for name, group in groups.items():
                if split in (name, MIXED):
                    require_one_copy(group)
                    require_held_out(name, groups)
        return shards

    def folders(self, split: str) -> list[list[AnyPath]]:
        nearest = []
        for groups, root, _ in self._found:
            own = [s for name, shards in groups.items() if split in (name, MIXED) for s in shards]
            nearest += [_side_folders(first, root) for first, *_ in by_folder(own).values()]
        return nearest


def _side_folders(shard: AnyPath, root: AnyPath) -> list[AnyPath]:
    above: list[AnyPath] = [*shard.parents]
    folders = [folder for folder in above if parts_below(folder, root) is not None] or above[:1]
    is_split_folder = not without_split_words(folders[-1].name)
    return [*folders, folders[-1].parent] if is_split_folder else folders
