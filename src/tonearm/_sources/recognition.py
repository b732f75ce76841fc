"""Telling tars, zips, Parquet and Arrow files from each other, and from what lies beside them."""

import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress

from tonearm._errors import TonearmError, UsageError, listing, option, printable, unreadable
from tonearm._image_formats import has_image_suffix
from tonearm._records.compression import read_head, starts_with_record
from tonearm._schema.options import ReadOptions
from tonearm._sources.finding import (
    as_path,
    is_file,
    is_folder,
    is_named_as_shard,
    list_files,
    shards_among,
)
from tonearm._sources.hugging_face import declared_splits
from tonearm._sources.series import TIMM_INFO, Found, Located, Series, without_repeats
from tonearm._sources.splits import group_by_split
from tonearm._sources.tree import Folder, Tree
from tonearm._storage.places import AnyPath
from tonearm._storage.remote_path import RemotePath

# Where a folder has several kinds, the first wins: img2dataset writes a Parquet log beside a tar.
_NAMES = {
    "tar": re.compile(r".*\.(tar|tgz|tar\.gz)", re.I | re.S),
    "Parquet": re.compile(r"(?!metadata\.).*\.(parquet|parq|pq)", re.I | re.S),
    # Hugging Face keeps the results of `map` beside the data.
    "Arrow": re.compile(r"(?!cache-).*\.(arrows?|feather|ipc)", re.I | re.S),
    "zip": re.compile(r".*\.zip", re.I | re.S),
}
_OTHER_TARS = re.compile(r"\.(tar\.(xz|bz2|zstd?|lz4)|txz|tbz2?|tzst)$", re.I)
_LABEL_FILE = re.compile(r"\.(ya?ml|jsonl?|[ct]sv|xml)$", re.I)
_FILES_TO_SNIFF = 8
# More loose images than these are no illustrations.
_MAX_ILLUSTRATIONS = 1000


def _kind_by_name(name: str) -> str | None:
    return next((kind for kind, pattern in _NAMES.items() if pattern.fullmatch(name)), None)


def _kind_by_content(path: AnyPath) -> str | None:
    if not path.is_file() or starts_with_record(head := read_head(path)):
        return None
    if head.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            head = zlib.decompressobj(31).decompress(head, 512)
    # An Arrow stream begins with a marker, and then the length of its schema.
    is_stream = head[:4] == b"\xff" * 4 and len(head) > 8 and head[4] % 8 == 0 == head[7]
    signatures = {
        "tar": head[257:262] == b"ustar",
        "Parquet": head.startswith(b"PAR1"),
        "Arrow": head.startswith(b"ARROW1") or is_stream,
        "zip": head.startswith((b"PK\3\4", b"PK\5\6")),
    }
    return next((kind for kind, matches in signatures.items() if matches), None)


def _kind_of_file(path: AnyPath) -> str | None:
    """A name stands in for content that is damaged, or that would cost a request."""
    named = _kind_by_name(path.name)
    if isinstance(path, RemotePath) and (named or is_named_as_shard(path.name)):
        return named
    if kind := _kind_by_content(path):
        return kind
    is_image = has_image_suffix(path.name)
    is_loose = is_image or _LABEL_FILE.search(path.name)
    if is_loose and path.is_file() and not starts_with_record(read_head(path)):
        what = "is one image" if is_image else "holds no images"
        more = "" if is_image else f", and this file as {option('labels')} if it labels them"
        raise UsageError(f"{printable(path)} {what}. Give the folder that holds the images{more}.")
    if _OTHER_TARS.search(path.name):
        raise TonearmError(
            f"{printable(path)} is compressed, and not with gzip, so it cannot be read in place. "
            "Unpack it, or decompress it to a plain tar."
        )
    return None if named and starts_with_record(read_head(path)) else named


def _shards_in(files: Sequence[AnyPath]) -> tuple[str | None, list[AnyPath]]:
    """Their kind, and those of that kind. TFRecords come before all the others."""
    kinds = {file: _kind_by_name(file.name) for file in files}
    rest = [file for file in files if not kinds[file]]
    if len(rest) < len(files):
        kind = next(kind for kind in _NAMES if kind in kinds.values())
        return (None, []) if shards_among(rest) else (kind, [f for f in files if kinds[f] == kind])
    unknown = [f for f in rest if not has_image_suffix(f.name) and not f.name.endswith(".json")]
    if any(is_named_as_shard(file.name) for file in unknown):
        return None, []
    # Spreadsheets and checkpoints are zips too.
    sniffed = (_kind_by_content(file) for file in unknown[:_FILES_TO_SNIFF])
    found = next((kind for kind in sniffed if kind and kind != "zip"), None)
    if found is None or shards_among(unknown):
        return None, []
    return found, [file for file in unknown if _kind_by_content(file) == found]


def _find(item: str | RemotePath) -> tuple[str | None, Found]:
    path = as_path(item)
    files: list[AnyPath] = []
    if isinstance(item, RemotePath) and _has_only_timm_info(item):
        return "tar", Found({}, path, True)
    if is_file(item):
        kind, shards, root = _kind_of_file(path), [path], path.parent
    else:
        files, _, root = list_files(item)
        kind, shards = _shards_in(sorted(set(files), key=lambda file: file.parts))
    if kind is None:
        return None, Found({}, root)
    groups = without_repeats(group_by_split(shards, root, declared_splits(shards, files)))
    return kind, Found(groups, root, is_folder(item))


def _has_only_timm_info(folder: RemotePath) -> bool:
    """That file stands in for the listing that a web server does not give."""
    if not folder.store.is_web or "*" in str(folder.key):
        return False
    with suppress(PermissionError):
        if is_file(folder) or is_folder(folder):
            return False
    with suppress(PermissionError):
        return (folder / TIMM_INFO).is_file()
    return False


def recognise(items: Located, options: ReadOptions) -> Series | Tree | None:
    """None for TFRecords, and for whatever is of no known kind."""
    kinds: list[str | None] = []
    found = []
    for item in items:
        try:
            kind, one = _find(item)
        except OSError as error:
            raise unreadable(item, error) from None
        if not kinds and kind is None:
            return None
        if not kinds and isinstance(item, RemotePath):
            item.catalogue.learn(
                str(i.key) for i in items if isinstance(i, RemotePath) and not i.query
            )
        kinds.append(kind)
        found.append(one)
        if kind != kinds[0]:
            raise UsageError(
                f"{printable(items[0])} is {kinds[0]}, and {printable(item)} is not. Open each by "
                "itself, and join them with tonearm.concat."
            )
    return _opened(kinds[0], items, found, options)


def _opened(
    kind: str | None, items: Located, found: list[Found], options: ReadOptions
) -> Series | Tree:
    """These modules are of no use to other sources, which start sooner without them."""
    from tonearm._sources import archive, arrow, parquet, tar

    shards = [shard for one in found for group in one.groups.values() for shard in group]
    if kind == "zip":
        if len(shards) > 1:
            raise UsageError(
                f"There are several zips: {listing((shard.name for shard in shards), 5)}. Open "
                "each by itself, and join them with tonearm.concat if they are one set."
            )
        return archive.open_zip(shards[0], options.on_error)
    if kind == "tar":
        tree = tar.as_folder(shards[0], options) if len(shards) == 1 else None
        return tree or tar.WebDataset(items, found, options)
    return (parquet.ParquetFiles if kind == "Parquet" else arrow.ArrowFiles)(items, found, options)


def are_illustrations(tree: Folder) -> bool:
    """Whether a folder's images only lie beside its shards, as those of a README do.

    A tar with no number is more often the archive that the images came from.
    """
    if len(tree.images) > _MAX_ILLUSTRATIONS:
        return False
    shards = []
    for name in tree.others:
        kind = _kind_by_name(base := name.rpartition("/")[2])
        if kind in ("Parquet", "Arrow") or (kind == "tar" and re.search(r"0\d+\.", base)):
            shards.append(name)
    with suppress(OSError):
        sizes = (
            sum(os.path.getsize(tree.root / n) for n in some) for some in (shards, tree.images)
        )
        return bool(shards) and next(sizes) > next(sizes)
    return False
