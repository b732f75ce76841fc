"""From what the user names to a list of shards."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tonearm._dataset.packed import packed_entries, warn_of_changes
from tonearm._dataset.series import warn_of_copies, warn_of_gaps
from tonearm._dataset.splits import UNNAMED, canonical, group_by_split, without_split_words
from tonearm._errors import TonearmError, UsageError, listing, printable
from tonearm._records.compression import read_head, starts_with_record
from tonearm._records.faults import unreadable
from tonearm._records.foreign import LFS_ADVICE, is_lfs_pointer
from tonearm._records.manifest import OWN_FOLDER, files_in_transit, final_place

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Iterable[PathLike]

_COMPRESSED = r"(\.(gz|gzip|zlib|zz|z))?"
_SHARD_NAME = re.compile(
    rf"(\.(tf_?records?|tfrecs?|tfr|records?)(-\d+)?|\d+-of-\d+){_COMPRESSED}$", re.IGNORECASE
)
_TENSORBOARD = "events.out.tfevents."
# Opening each of a million loose pictures would take minutes, and none of these is a shard.
_OTHER_SUFFIXES = {".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".json"}


@dataclass(frozen=True)
class Selection:
    """`shards` are the ones asked for. `others` are the source's other splits."""

    shards: list[Path]
    others: list[list[Path]]
    split: str | None
    # Where files that describe the data may lie, nearest first.
    folders: list[Path]

    @property
    def is_packed(self) -> bool:
        return set(map(final_place, self.shards)) <= packed_entries(self.shards).keys()


def select_shards(source: Source, split: str | None) -> Selection:
    if split is not None and not isinstance(split, str):
        raise UsageError(f"split must be a name such as 'train', not {split!r}.")
    items = _items(source)
    found = [_expand(item) for item in items]
    available = {name for groups, _ in found for name in groups}

    if split is None:
        # Listing files by hand is a way to mix splits on purpose. A folder or a glob is not.
        for item, (groups, _) in zip(items, found, strict=True):
            if len(groups) > 1:
                raise UsageError(
                    f"{printable(item)} holds several splits: {_describe(groups)}. "
                    "Choose one with split=, or list the files that you mean."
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

    whole_folder = any(os.path.isdir(item) for item in items)
    if not all(map(os.path.isfile, items)):
        warn_of_gaps([final_place(shard) for shard in shards], whole_folder)
    warn_of_changes(shards, shards + [shard for group in others for shard in group], whole_folder)
    warn_of_copies(shards)
    return Selection(shards, others, split, _side_folders(shards[0], found[0][1]))


def shards_by_split(source: Source) -> dict[str, list[Path]]:
    return _merge([_expand(item) for item in _items(source)])


def _merge(found: list[tuple[dict[str, list[Path]], Path]]) -> dict[str, list[Path]]:
    names = sorted({name for groups, _ in found for name in groups})
    return {
        name: [shard for groups, _ in found for shard in groups.get(name, [])] for name in names
    }


def _items(source: Source) -> list[str]:
    try:
        listed = [source] if isinstance(source, str | bytes | os.PathLike) else source
        items = [os.fsdecode(item) for item in listed]
    except TypeError:
        raise UsageError(
            f"source must be a file, a folder, a glob or a list of them, not {source!r}."
        ) from None
    if not items or not all(items):
        raise UsageError("source is empty. Give a file, a folder, a glob or a list of them.")
    for item in items:
        if re.match(r"\w+://", item):
            raise UsageError(f"{printable(item)} is a URL, and only local files can be read.")
    return [os.path.expanduser(item) for item in items]


def _expand(item: str) -> tuple[dict[str, list[Path]], Path]:
    """One item's shards by split, and the folder that they were found under."""
    # Resolving links would lose their names, which say what split they are.
    path = Path(os.path.abspath(item))
    if os.path.isfile(item):
        return group_by_split([path], path.parent), path.parent
    if os.path.isdir(item):
        files, root = list(_walk(path)), path
    else:
        matches = [Path(os.path.abspath(m)) for m in glob.glob(item, recursive=True)]
        if not matches:
            raise TonearmError(f"{printable(item)}: no file or folder has that name.")
        files = [file for match in matches for file in _walk(match)]
        root = Path(os.path.commonpath([match.parent for match in matches]))
    shards = shards_among(sorted(set(files), key=final_place))
    # Event files are records too, and are read where there is nothing else.
    shards = shards or sorted(file for file in files if file.name.startswith(_TENSORBOARD))
    if not shards:
        for file in files[:50]:
            if file.is_file() and is_lfs_pointer(read_head(file)):
                raise TonearmError(f"{printable(file)}: {LFS_ADVICE}")
        seen = f"It holds {listing((file.name for file in files), 5)}." if files else "It is empty."
        if not files and (path / OWN_FOLDER).exists():
            seen = "A pack into it has not finished."
        raise TonearmError(f"{printable(item)}: no TFRecord files were found. {seen}")
    groups = group_by_split(shards, root)
    # An empty file of discards, say, is no split.
    if len(groups) > 1 and not any(read_head(shard) for shard in groups.get(UNNAMED, [])):
        groups.pop(UNNAMED, None)
    return groups, root


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise unreadable(Path(error.filename), error)

    if not top.is_dir():
        yield top
        return
    visited = set()
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        is_packed = OWN_FOLDER in subfolders
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        arriving, passed_over = files_in_transit(Path(folder)) if is_packed else ([], set())
        yield from arriving
        yield from (
            Path(folder, n) for n in names if not n.startswith(".") and n not in passed_over
        )


def shards_among(files: Sequence[Path]) -> list[Path]:
    """Content finds shards under any name. Names find the damaged ones, which must not vanish."""
    files = [file for file in files if not file.name.startswith(_TENSORBOARD)]
    sure = {file for file in files if _SHARD_NAME.search(file.name) or _holds_records(file)}
    families = {_family(file) for file in sure}
    suffixes = {file.suffix for file in sure}
    return [
        file
        for file in files
        if file in sure
        or _family(file) in families
        or (file.suffix in suffixes and _starts_with_a_length(file))
    ]


def _starts_with_a_length(file: Path) -> bool:
    """The high bytes of a record's length are zeros, and slight damage leaves most of them."""
    return file.is_file() and read_head(file)[3:8].count(0) >= 3


def _holds_records(file: Path) -> bool:
    if file.suffix.lower() in _OTHER_SUFFIXES or not file.is_file():
        return False
    return starts_with_record(read_head(file))


def _family(file: Path) -> str:
    return re.sub(r"\d+", "0", without_split_words(file.name))


def _describe(groups: dict[str, list[Path]]) -> str:
    return listing(
        name or f"files that name no split ({listing((shard.name for shard in shards), 2)})"
        for name, shards in sorted(groups.items(), key=lambda group: (group[0] == UNNAMED, group))
    )


def _side_folders(shard: Path, root: Path) -> list[Path]:
    folders = [folder for folder in shard.parents if folder.is_relative_to(root)] or [shard.parent]
    is_split_folder = not without_split_words(folders[-1].name)
    return [*folders, folders[-1].parent] if is_split_folder else folders
