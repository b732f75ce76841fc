"""Containers that are several files of one kind, and the checks that each file is there once."""

import errno
import os
import re
import stat
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tonearm._errors import TonearmError, UsageError, listing, printable, unreadable, warn
from tonearm._sources.manifest import final_place
from tonearm._sources.source import Container
from tonearm._sources.splits import SHARD_NAME, UNNAMED, edition_in, without_split_words
from tonearm._storage.places import (
    AnyPath,
    Locator,
    StorageOptions,
    by_folder,
    common_folder,
    file_info,
    parts_below,
    read_range,
)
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


# Checks that no shard of a split is missing, is there twice, or is not a plain file.


def plain_file_identity(path: AnyPath) -> Hashable:
    """The same for every name of one file. What is not a plain file is refused."""
    if not isinstance(path, Path):
        return path
    try:
        status = path.stat()
    except OSError as error:
        if os.path.islink(path):
            raise TonearmError(f"{_broken_link(path, error)}.") from None
        raise unreadable(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        kind = "a pipe" if stat.S_ISFIFO(status.st_mode) else "not a regular file"
        raise TonearmError(
            f"{printable(path)} is {kind}, and records are read only from files. Save them "
            "to a file, and give that. GZIP and ZLIB files are read as they are."
        )
    # Some file systems give every file the inode 0.
    if not status.st_ino or not status.st_size:
        return path
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def warn_of_broken_links(others: Iterable[AnyPath]) -> None:
    """A link with no extension may have led to a split's folder, on a disk that is not mounted."""
    for path in others:
        if isinstance(path, Path) and not path.suffix[1:2].isalpha() and path.is_symlink():
            try:
                path.stat()
            except OSError as error:
                warn(f"{_broken_link(path, error)}. If it pointed to shards, they are missing.")
                return


def _broken_link(path: Path, error: OSError) -> str:
    causes = {errno.ELOOP: "leads in a circle", errno.ENOENT: "does not exist"}
    cause = causes.get(error.errno or 0, f"cannot be read ({error.strerror})")
    return f"{printable(path)} is a link to {printable(os.readlink(path))}, which {cause}"


def without_repeats(groups: dict[str, list[AnyPath]]) -> dict[str, list[AnyPath]]:
    """Each file once in a split. A name that shows no split yields to one that does."""
    identity = {shard: _identity(shard) for group in groups.values() for shard in group}
    if len(set(identity.values())) == len(identity):
        return groups
    named = {identity[shard] for name in groups.keys() - {UNNAMED} for shard in groups[name]}
    kept = {}
    for name, group in groups.items():
        best: dict[Hashable, AnyPath] = {}
        for shard in sorted(group, key=_preference):
            if name != UNNAMED or identity[shard] not in named:
                best.setdefault(identity[shard], shard)
        if best:
            kept[name] = [
                shard
                for shard in group
                if (first := best.get(identity[shard])) and _is_counted(shard, first)
            ]
    return kept


def require_distinct(shards: Sequence[AnyPath]) -> None:
    """A list may give one path twice on purpose. Two names for a file are a mistake."""
    first: dict[Hashable, AnyPath] = {}
    for shard in shards:
        if (earlier := first.setdefault(plain_file_identity(shard), shard)) != shard:
            raise UsageError(
                f"{printable(shard)} and {printable(earlier)} are one file, so its records would "
                "be read twice. Leave one of them out."
            )


def require_held_out(split: str, groups: Mapping[str, list[AnyPath]]) -> None:
    if split not in ("validation", "dev", "eval", "test"):
        return
    training = {_identity(shard): shard for shard in groups.get("train", [])}
    for shard in groups[split]:
        if twin := training.get(_identity(shard)):
            raise UsageError(
                f"{printable(shard)} and {printable(twin)} are one file, so the {split} split "
                "holds training records. Remove the link."
            )


def _is_counted(shard: AnyPath, first: AnyPath) -> bool:
    """Links that are numbered as shards cannot be left out in silence."""
    return (
        shard.parent == first.parent
        and re.sub(r"\d+", "0", shard.name) == re.sub(r"\d+", "0", first.name)
        and _preference(shard) == _preference(first)
    )


def _preference(shard: AnyPath) -> tuple[bool, bool]:
    """A member of a numbered series comes first, then a file's own name."""
    return "-of-" not in shard.name, isinstance(shard, Path) and shard.is_symlink()


def _identity(path: AnyPath) -> Hashable:
    """A file is refused only if its split is opened."""
    try:
        return plain_file_identity(path)
    except TonearmError:
        return path


_SERIES = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")


def check_series(shards: Sequence[AnyPath], whole_folder: bool) -> None:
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
            raise UsageError(
                f"{printable(folder / prefix)}*: there is a series of {int(other):,} shards and "
                f"one of {total:,}. If one is left from an earlier run, remove it, or choose with "
                "a glob. To read both, list their files."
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


_VERSION_OR_SIZE = re.compile(
    r"""(?<![a-z\d.])(
        (v|ver|version|rev)[ _-]?\d+(\.\d+)*
        |\d{1,2}\.\d{1,2}(\.\d{1,2})?
        |[1-9]\d{1,3}(x[1-9]\d{1,3}|px)
        |(res|size)[ _-]?\d{2,4}
    )(?![a-z\d]|\.\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_USUAL_SIDES = {64, 96, 128, 160, 192, 224, 256, 299, 320, 331, 384, 448, 512, 640, 768, 1024}
_ADVICE = "Give one of those folders as the source, or a list of them to join them on purpose."


def require_one_copy(shards: Sequence[AnyPath]) -> None:
    """`shards` are one split's, from one folder or glob."""
    present = {shard.parts for shard in shards}
    for shard in shards:
        if (*shard.parts[:-1], shard.stem) in present and shard.suffix[1:].isalpha():
            raise UsageError(
                f"{printable(shard)} is named as a backup or a compressed copy of "
                f"{printable(shard.stem)}. Leave one out with a glob, or list both to read both."
            )
    first: dict[AnyPath, AnyPath] = {}
    for shard, *_ in by_folder(shards).values():
        first.setdefault(final_place(shard).parent, shard)
    if len(first) < 2:
        return
    root = common_folder(first)
    below = {folder: "/".join(parts_below(folder, root) or ["."]) for folder in first}
    if copies := _tfds_editions(first) or _named_as_versions(below) or _identical(first):
        raise UsageError(
            f"{printable(root)} holds several versions or copies of one set: "
            f"{listing((below[folder] for folder in copies), 6)}. {_ADVICE}"
        )


def _identical(first: Mapping[AnyPath, AnyPath]) -> list[AnyPath]:
    """Folders whose first shards have one size, and begin and end alike."""
    by_size: defaultdict[int, list[AnyPath]] = defaultdict(list)
    for folder, shard in first.items():
        by_size[file_info(shard).size].append(folder)
    for size, (one, *others) in by_size.items():
        pair = [first[folder] for folder in (one, *others[:1])]
        parts = ({read_range(f, at, at + 4096) for f in pair} for at in (max(size - 4096, 0), 0))
        if size and others and all(len(found) == 1 for found in parts):
            return [one, others[0]]
    return []


def _tfds_editions(first: dict[AnyPath, AnyPath]) -> list[AnyPath]:
    editions: defaultdict[str, dict[str, AnyPath]] = defaultdict(dict)
    for folder, shard in first.items():
        if (name := SHARD_NAME.fullmatch(shard.name)) and (edition := edition_in(folder)):
            editions[name["dataset"]].setdefault(edition, folder)
    return next((list(found.values()) for found in editions.values() if len(found) > 1), [])


def _named_as_versions(below: dict[AnyPath, str]) -> list[AnyPath]:
    """Folders whose paths differ only in a version or a size."""
    by_marks: defaultdict[str, list[AnyPath]] = defaultdict(list)
    by_numbers: defaultdict[str, list[AnyPath]] = defaultdict(list)
    for folder, path in below.items():
        by_marks[_VERSION_OR_SIZE.sub("/", path)].append(folder)
        by_numbers[re.sub(r"\d+", "/", path)].append(folder)
    for folders in by_marks.values():
        if len(folders) > 1:
            return folders
    # Bare numbers are sizes only if all of them are usual ones, unlike those of parts 1 to 300.
    for folders in by_numbers.values():
        numbers = [set(map(int, re.findall(r"\d+", below[folder]))) for folder in folders]
        varying = set.union(*numbers) - set.intersection(*numbers)
        if varying and varying <= _USUAL_SIDES:
            return folders
    return []
