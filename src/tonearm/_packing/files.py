"""Finding and reading loose image files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tonearm import _native
from tonearm._image_formats import IMAGE_SUFFIXES, format_of, suffix_of
from tonearm._packing.items import Item
from tonearm._records.compression import read_head
from tonearm._storage.places import leads_to_folder, walk

_TEXT_SUFFIXES = frozenset(("txt", "csv", "tsv", "json", "xml", "md"))
_LITTER = frozenset(
    ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "lost+found")
) | frozenset(("$recycle.bin", "system volume information", "__pycache__"))


@dataclass
class Listing:
    """Paths are relative to `root`, sorted, and written with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)


def list_files(root: Path, leave_out: Path) -> Listing:
    """A folder that two links lead to is listed under both, since each may be a class."""
    listing = Listing(root)
    for folder, entries in walk(root, repeats=True, ignored=_LITTER, leave_out=leave_out):
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        entries = [e for e in entries if not e.name.startswith(".")]
        if prefix and not entries:
            listing.empty_folders.append(prefix)
        for entry in entries:
            if not leads_to_folder(entry):
                (listing.images if _is_image(entry) else listing.others).append(prefix + entry.name)
    listing.images.sort()
    listing.others.sort()
    return listing


def _is_image(entry: os.DirEntry[str]) -> bool:
    suffix = suffix_of(entry.name)
    if entry.is_symlink() and not os.path.exists(entry.path):
        # A link that dangles, or leads in a circle, is a lost image.
        return suffix in IMAGE_SUFFIXES
    if not entry.is_file():
        # Opening a pipe would wait for ever.
        return False
    if suffix in IMAGE_SUFFIXES:
        return True
    return suffix not in _TEXT_SUFFIXES and format_of(read_head(Path(entry.path))) is not None


class FileItems:
    def __init__(self, listing: Listing) -> None:
        self._root = os.path.join(listing.root, "")
        self._names = listing.images

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        paths = [os.fsencode(self._root + self._names[position]) for position in positions]
        return [
            content if isinstance(content, str) else Item(content, path.rpartition(b"/")[2])
            for path, content in zip(paths, _native.read_files(paths), strict=True)
        ]

    def describe(self, position: int) -> str:
        return self._root + self._names[position]
