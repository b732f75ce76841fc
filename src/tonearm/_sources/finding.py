"""Finding the shards that a file, a folder, a glob or a URL stands for."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from tonearm._errors import TonearmError, listing, printable
from tonearm._image_formats import has_image_suffix, suffix_of
from tonearm._records.compression import read_head, starts_with_record
from tonearm._records.examples import LFS_ADVICE, is_lfs_pointer
from tonearm._records.index_file import OWN_FOLDER
from tonearm._sources.manifest import files_in_transit, final_place, read_manifest
from tonearm._sources.series import plain_file_identity, warn_of_broken_links
from tonearm._sources.splits import (
    is_unfinished,
    split_named_in,
    splits_of_folders,
    without_split_words,
)
from tonearm._storage.places import (
    AnyPath,
    common_folder,
    file_info,
    leads_to_folder,
    parts_below,
    read_range,
    walk,
)
from tonearm._storage.remote_path import RemotePath

P = TypeVar("P", bound=AnyPath)

_COMPRESSED = r"(\.(gz|gzip|zlib|zz|z))?"
_RECORDS_SUFFIX = r"\.(tf_?records?|tfrecs?|tfr|records?)"
_SHARD_NAME = re.compile(rf"({_RECORDS_SUFFIX}(-\d+)?|\d+-of-\d+){_COMPRESSED}$", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")
_TENSORBOARD = "events.out.tfevents."
# A web server follows its links for us, so a loop shows only as depth.
_DEEPEST_REMOTE_FOLDER = 32


def as_path(item: str | RemotePath) -> AnyPath:
    # Resolving links would lose their names, which say what split they are.
    return Path(os.path.abspath(item)) if isinstance(item, str) else item


def is_named_as_shard(name: str) -> bool:
    return bool(_SHARD_NAME.search(name))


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


class Listed(NamedTuple):
    """Every file that a file, a folder or a glob stands for."""

    files: list[AnyPath]
    # The folder that was searched, and the one that holds all of a glob's matches.
    top: AnyPath
    root: AnyPath


def list_files(item: str | RemotePath) -> Listed:
    path = as_path(item)
    if is_file(item):
        return Listed([path], path.parent, path.parent)
    if is_folder(item):
        return Listed(list(_walk(path)), path, path)
    top, matches = _matches(item)
    found = [file for match in matches for file in _walk(match)]
    return Listed(found, top, common_folder(match.parent for match in matches))


def find_shards(item: str | RemotePath) -> tuple[list[AnyPath], AnyPath]:
    """The TFRecord files, and the folder that they were found under."""
    path = as_path(item)
    found, top, root = list_files(item)
    if is_file(item):
        if is_named_as_other_format(path.name):
            refuse_other_format(path)
        return found, root
    files = [file for file in found if not is_unfinished(parts_below(file, top) or ())]
    if isinstance(item, RemotePath):
        worth_asking = (file for file in files if _may_be_shard(file))
        item.catalogue.learn(str(f.key) for f in worth_asking if isinstance(f, RemotePath))
    shards = shards_among(sorted(set(files), key=lambda file: final_place(file).parts))
    # Event files are records too, and are read where there is nothing else.
    shards = shards or sorted(file for file in files if file.name.startswith(_TENSORBOARD))
    if not shards:
        seen = f"It holds {listing((file.name for file in files), 5)}." if files else "It is empty."
        seen = _lookalike_among(files) or seen
        sought = "images or shards"
        if any(has_image_suffix(file.name) for file in files):
            sought = "shards"
            seen += (
                " To read images, give their local folder by itself. Choose among them with "
                "subset(), and join folders with tonearm.concat."
            )
        if not files and (path / OWN_FOLDER).exists():
            seen = "A pack into it has not finished."
        if len(files) < len(found):
            seen = "TensorFlow Datasets has not finished writing it: its files are incomplete."
        raise TonearmError(f"{printable(item)}: no {sought} were found. {seen}")
    if len(shards) < len(files):
        warn_of_broken_links(sorted(set(files) - set(shards), key=str))
    return shards, root


def _lookalike_among(files: list[AnyPath]) -> str | None:
    """Says what a file is that a user may have taken for a shard."""
    likely = sorted(file for file in files if _SHARD_NAME.search(file.name))
    for file in [*likely, *files][:50]:
        if file.is_file() and is_lfs_pointer(read_head(file)):
            raise TonearmError(f"{printable(file)}: {LFS_ADVICE}")
        if _may_be_shard(file) and (description := other_format(file)):
            return f"{printable(file.name)} is {description}, not a TFRecord file."
    return None


def _matches(item: str | RemotePath) -> tuple[AnyPath, list[AnyPath]]:
    """The folder that a glob's wildcards start from, and what they match."""
    top: AnyPath
    if isinstance(item, str):
        if os.path.lexists(item):
            plain_file_identity(Path(item))
        top, matches = local_matches(item)
    else:
        top, matches = remote_matches(item, _packed_names)
    if matches:
        return top, matches
    hint = ""
    if "[" in "".join(parts_below(as_path(item), top) or ()):
        hint += " Its brackets were read as a pattern. Write [[] to match a [ itself."
    if isinstance(item, RemotePath) and item.store.is_web:
        hint += " If the server does not list its folders, give the address of each shard."
    raise TonearmError(f"{printable(item)}: no file or folder has that name.{hint}")


def _walk(top: AnyPath) -> Iterator[AnyPath]:
    if isinstance(top, RemotePath):
        yield from [top] if is_file(top) else _walk_remote(top, 0)
    else:
        yield from _walk_local(top) if os.path.isdir(top) else [top]


def _walk_local(top: Path) -> Iterator[AnyPath]:
    """A link may give a folder a split's name, so a folder counts once for each split."""
    seen = set()
    for folder, entries in walk(top, repeats=splits_of_folders):
        names = [entry.name for entry in entries if not leads_to_folder(entry)]
        real = os.path.realpath(folder)
        # Files that name their own splits gain nothing from another name for their folder.
        if real in seen and len(set(filter(None, map(split_named_in, names)))) > 1:
            continue
        seen.add(real)
        yield from _files_of(folder, names, any(entry.name == OWN_FOLDER for entry in entries))


def _walk_remote(folder: RemotePath, depth: int) -> Iterator[AnyPath]:
    if depth > _DEEPEST_REMOTE_FOLDER:
        raise TonearmError(
            f"{printable(folder)} is nested too deeply. Check for a loop of symbolic links."
        )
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
    arriving, passed_over = files_in_transit(folder, names) if is_packed else ([], set())
    yield from arriving
    yield from (folder / n for n in names if not n.startswith(".") and n not in passed_over)


def shards_among(files: Sequence[P]) -> list[P]:
    """Content finds shards under any name. Names find the damaged ones, which must not vanish."""
    files = [file for file in files if not file.name.startswith(_TENSORBOARD)]
    named = [file for file in files if _SHARD_NAME.search(file.name)]
    foreign = _in_other_formats(named)
    if len(named) == len(files) and not foreign:
        return files
    files = [file for file in files if file not in foreign]
    sure = {file for file in files if _SHARD_NAME.search(file.name) or _holds_records(file)}
    families = {_family(file) for file in sure}
    suffixes = {file.suffix for file in sure}
    return [
        file
        for file in files
        if file in sure
        or _family(file) in families
        or (file.suffix in suffixes and _starts_with_a_length(file) and not other_format(file))
    ]


def _in_other_formats(named_as_shards: list[P]) -> set[P]:
    """Other formats number their files as shards do. One intact member vouches for its family."""
    families: defaultdict[str, list[P]] = defaultdict(list)
    for file in named_as_shards:
        families[_family(file)].append(file)
    foreign: set[P] = set()
    for family, members in families.items():
        # Most sets are one family or say what they are, and so cost no read here.
        may_be_foreign = is_named_as_other_format(members[0].name) or (
            len(families) > 1 and not re.search(_RECORDS_SUFFIX, family, re.IGNORECASE)
        )
        if may_be_foreign and not any(map(_holds_records, members)):
            foreign.update(filter(other_format, members))
    return foreign


def _starts_with_a_length(file: AnyPath) -> bool:
    """The high bytes of a record's length are zeros, and slight damage leaves most of them."""
    return file.is_file() and read_head(file)[3:8].count(0) >= 3


def _may_be_shard(file: AnyPath) -> bool:
    """Opening each of a million loose images would take minutes."""
    return not has_image_suffix(file.name) and suffix_of(file.name) != "json"


def _holds_records(file: AnyPath) -> bool:
    if not _may_be_shard(file) or not file.is_file():
        return False
    return starts_with_record(read_head(file))


def _family(file: AnyPath) -> str:
    return without_split_words(_NUMBER.sub("0", file.name))


def local_matches(pattern: str) -> tuple[Path, list[AnyPath]]:
    """The folder that the wildcards start from, and what they match."""
    top, parts = Path(), Path(pattern).parts
    while parts and _is_literal(top, parts[0]):
        top, parts = top / parts[0], parts[1:]
    found = (path for path in _expand(top, parts) if not pattern.endswith("/") or path.is_dir())
    return _absolute(top), list(dict.fromkeys(map(_absolute, found)))


def remote_matches(
    pattern: RemotePath, unlisted: Callable[[RemotePath], list[str]]
) -> tuple[RemotePath, list[AnyPath]]:
    if not glob.has_magic(str(pattern.key)):
        return pattern, []
    top = next(folder for folder in pattern.parents if not glob.has_magic(str(folder.key)))
    parts = pattern.key.relative_to(top.key).parts
    while len(parts) > 1 and "[" in parts[0] and f"{parts[0]}/" in top.names():
        top, parts = top / parts[0], parts[1:]
    return top, list(top.glob("/".join(parts), unlisted))


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _is_literal(folder: Path, part: str) -> bool:
    return not glob.has_magic(part) or ("[" in part and os.path.lexists(folder / part))


def _expand(path: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    if not parts:
        if os.path.lexists(path):
            yield path
        return
    first, rest = parts[0], parts[1:]
    if not os.path.isdir(path):
        return
    if _is_literal(path, first):
        yield from _expand(path / first, rest)
    elif first == "**" and not rest:
        yield path
    elif first == "**":
        # The standard glob would follow a link to its own folder until the system refuses.
        for folder, _ in walk(path, repeats=splits_of_folders, skip_unreadable=True):
            yield from _expand(folder, rest)
    else:
        for match in (path / name for name in sorted(glob.glob(first, root_dir=path))):
            if rest:
                yield from _expand(match, rest)
            elif not _leads_back(match):
                yield match


def _leads_back(path: Path) -> bool:
    return os.path.islink(path) and Path(os.path.realpath(path.parent)).is_relative_to(
        os.path.realpath(path)
    )


# Files of other formats, which are named so that an error can say what they are.

_CHECKPOINT = "part of a TensorFlow checkpoint"
_SIGNATURES = {
    # ArrayRecord is built on Riegeli, whose files all begin alike.
    bytes.fromhex("83af70d10d884a3f"): "an ArrayRecord or Riegeli file",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"\x89HDF\r\n": "an HDF5 file",
    b"\x93NUMPY": "a NumPy file",
    b"SQLite format 3": "an SQLite database",
    b"PK\x03\x04": "a ZIP archive",
}
# A checkpoint's index is a LevelDB table, which ends with these bytes.
_TABLE_FOOTER = bytes.fromhex("57fb808b247547db")
_CHECKPOINT_DATA = re.compile(r"(.+)\.data-\d{5}-of-(\d{5})")
_CHECKPOINT_PREFIX = re.compile(r"ckpt|checkpoint|variables|model|weights", re.IGNORECASE)
_OTHER_SERIES = re.compile(
    r"\.(array_?record|riegeli|bagz?|parquet|arrow|avro|csv|tsv|jsonl?|txt)-\d+-of-\d+(\.gz)?$",
    re.IGNORECASE,
)


def is_named_as_other_format(name: str) -> bool:
    return bool(
        _OTHER_SERIES.search(name) or _CHECKPOINT_DATA.fullmatch(name) or name.endswith(".index")
    )


def other_format(path: AnyPath) -> str | None:
    """What a file is, if something shows that it is no shard, not even a damaged one."""
    if not path.is_file() or starts_with_record(head := read_head(path)):
        return None
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return description
    if _is_checkpoint(path):
        return _CHECKPOINT
    named = _OTHER_SERIES.search(path.name)
    return f"a .{named[1]} file" if named and not is_lfs_pointer(head) else None


def refuse_other_format(path: AnyPath) -> None:
    if description := other_format(path):
        raise TonearmError(f"{printable(path)} is {description}, not a TFRecord file.")


def _is_checkpoint(path: AnyPath) -> bool:
    """Its data files are bare tensors, so only their names and their index can tell."""
    data = _CHECKPOINT_DATA.fullmatch(path.name)
    if data is None:
        return _is_table(path)
    if _is_table(path.parent / f"{data[1]}.index"):
        return True
    fellows = (path.parent / f"{data[1]}.data-{number:05}-of-{data[2]}" for number in (0, 1))
    return bool(_CHECKPOINT_PREFIX.search(data[1])) and not any(
        fellow.is_file() and starts_with_record(read_head(fellow)) for fellow in fellows
    )


def _is_table(path: AnyPath) -> bool:
    with suppress(OSError):
        if path.is_file() and (size := file_info(path).size) >= len(_TABLE_FOOTER):
            return read_range(path, size - len(_TABLE_FOOTER), size) == _TABLE_FOOTER
    return False
