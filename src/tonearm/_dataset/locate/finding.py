"""Finding the shards that one file, folder, glob or URL stands for."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tonearm._dataset.locate.splits import without_split_words
from tonearm._errors import TonearmError, listing, printable
from tonearm._image_formats import has_image_suffix, suffix_of
from tonearm._records.compression import read_head, starts_with_record
from tonearm._records.foreign import LFS_ADVICE, is_lfs_pointer
from tonearm._records.manifest import OWN_FOLDER, files_in_transit, final_place, read_manifest
from tonearm._storage.places import AnyPath, common_folder
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.walk import leads_to_folder, walk

P = TypeVar("P", bound=AnyPath)

_COMPRESSED = r"(\.(gz|gzip|zlib|zz|z))?"
_SHARD_NAME = re.compile(
    rf"(\.(tf_?records?|tfrecs?|tfr|records?)(-\d+)?|\d+-of-\d+){_COMPRESSED}$", re.IGNORECASE
)
_TENSORBOARD = "events.out.tfevents."
# A web server follows its links for us, so a loop shows only as depth.
_DEEPEST_REMOTE_FOLDER = 32


def as_path(item: str | RemotePath) -> AnyPath:
    # Resolving links would lose their names, which say what split they are.
    return Path(os.path.abspath(item)) if isinstance(item, str) else item


def is_file(item: str | RemotePath) -> bool:
    if isinstance(item, str):
        return os.path.isfile(item)
    try:
        return not glob.has_magic(str(item.key)) and item.is_file()
    except PermissionError:
        # Such a server refuses its folders, and serves the files in them.
        if _packed_names(item):
            return False
        raise


def is_folder(item: str | RemotePath) -> bool:
    if isinstance(item, str):
        return os.path.isdir(item)
    return not is_file(item) and bool(item.names() or _packed_names(item))


def find_shards(item: str | RemotePath) -> tuple[list[AnyPath], AnyPath]:
    """The shards, and the folder that they were found under."""
    path = as_path(item)
    if is_file(item):
        return [path], path.parent
    if is_folder(item):
        files, root = list(_walk(path)), path
    else:
        matches = _matches(item)
        files = [file for match in matches for file in _walk(match)]
        root = common_folder(match.parent for match in matches)
    if isinstance(item, RemotePath):
        worth_asking = (file for file in files if _may_be_shard(file))
        item.catalogue.learn(str(f.key) for f in worth_asking if isinstance(f, RemotePath))
    shards = shards_among(sorted(set(files), key=lambda file: final_place(file).parts))
    # Event files are records too, and are read where there is nothing else.
    shards = shards or sorted(file for file in files if file.name.startswith(_TENSORBOARD))
    if not shards:
        for file in files[:50]:
            if file.is_file() and is_lfs_pointer(read_head(file)):
                raise TonearmError(f"{printable(file)}: {LFS_ADVICE}")
        seen = f"It holds {listing((file.name for file in files), 5)}." if files else "It is empty."
        if any(has_image_suffix(file.name) for file in files):
            seen += " `tonearm pack` turns pictures into records."
        if not files and (path / OWN_FOLDER).exists():
            seen = "A pack into it has not finished."
        raise TonearmError(f"{printable(item)}: no TFRecord files were found. {seen}")
    return shards, root


def _matches(item: str | RemotePath) -> list[AnyPath]:
    matches: list[AnyPath] = []
    hint = ""
    if isinstance(item, str):
        matches += map(as_path, glob.glob(item, recursive=True))
    elif glob.has_magic(str(item.key)):
        top = next(folder for folder in item.parents if not glob.has_magic(str(folder.key)))
        matches += top.glob(str(item.key.relative_to(top.key)), _packed_names)
    if isinstance(item, RemotePath) and item.store.is_web:
        hint = " If the server does not list its folders, give the address of each shard."
    if not matches:
        raise TonearmError(f"{printable(item)}: no file or folder has that name.{hint}")
    return matches


def _walk(top: AnyPath) -> Iterator[AnyPath]:
    if isinstance(top, RemotePath):
        yield from [top] if is_file(top) else _walk_remote(top, 0)
    else:
        yield from _walk_local(top) if top.is_dir() else [top]


def _walk_local(top: Path) -> Iterator[AnyPath]:
    for folder, entries in walk(top, repeats=False):
        names = [entry.name for entry in entries if not leads_to_folder(entry)]
        yield from _files_of(folder, names, any(entry.name == OWN_FOLDER for entry in entries))


def _walk_remote(folder: RemotePath, depth: int) -> Iterator[AnyPath]:
    if depth > _DEEPEST_REMOTE_FOLDER:
        raise TonearmError(f"{printable(folder)} lies too deep. Does a link lead in a circle?")
    names = folder.names() or _packed_names(folder)
    files = [name for name in names if not name.endswith("/")]
    yield from _files_of(folder, files, f"{OWN_FOLDER}/" in names)
    for name in names:
        if name.endswith("/") and not name.startswith("."):
            yield from _walk_remote(folder / name, depth + 1)


def _packed_names(folder: RemotePath) -> list[str]:
    """A manifest stands in for the listing that a web server does not give."""
    manifest = read_manifest(folder / OWN_FOLDER) if folder.store.is_web else None
    return [shard.name for shard in manifest.shards] if manifest else []


def _files_of(folder: AnyPath, names: list[str], is_packed: bool) -> Iterator[AnyPath]:
    arriving, passed_over = files_in_transit(folder) if is_packed else ([], set())
    yield from arriving
    yield from (folder / n for n in names if not n.startswith(".") and n not in passed_over)


def shards_among(files: Sequence[P]) -> list[P]:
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


def _starts_with_a_length(file: AnyPath) -> bool:
    """The high bytes of a record's length are zeros, and slight damage leaves most of them."""
    return file.is_file() and read_head(file)[3:8].count(0) >= 3


def _may_be_shard(file: AnyPath) -> bool:
    """Opening each of a million loose pictures would take minutes."""
    return not has_image_suffix(file.name) and suffix_of(file.name) != "json"


def _holds_records(file: AnyPath) -> bool:
    if not _may_be_shard(file) or not file.is_file():
        return False
    return starts_with_record(read_head(file))


def _family(file: AnyPath) -> str:
    return re.sub(r"\d+", "0", without_split_words(file.name))
