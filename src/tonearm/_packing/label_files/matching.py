"""Finding the image that a label file's row names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tonearm._image_formats import format_of_suffix, has_image_suffix
from tonearm._packing.files import Listing

_MAX_TO_COMPARE = 4


class _Name(NamedTuple):
    folders: tuple[str, ...]
    stem: str
    suffix: str

    @classmethod
    def parse(cls, text: str) -> "_Name":
        *folders, base = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
        stem, suffix = base, ""
        if has_image_suffix(base):
            stem, _, suffix = base.rpartition(".")
        elif base.endswith(".0") and base[:-2].isdigit():
            # An id that passed through a column of floats.
            stem = base[:-2]
        return cls(tuple(f.casefold() for f in folders if f not in ("", ".", "..")), stem, suffix)

    @property
    def key(self) -> str:
        # A spreadsheet drops the zeros from an id such as 000123.
        return self.stem.lstrip("0") or "0" if self.stem.isdigit() else self.stem.casefold()

    @property
    def format(self) -> str:
        return format_of_suffix(self.suffix) or self.suffix.lower()


class _Namesakes:
    """The images that share a name, indexed so that no row is compared with all of them."""

    def __init__(self, names: dict[int, _Name]) -> None:
        self._in_folder: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        self._ending_in: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, name in names.items():
            self._in_folder[name.folders].append(position)
            for start in range(len(name.folders) + 1):
                self._ending_in[name.folders[start:]].append(position)

    def near(self, folders: tuple[str, ...]) -> list[int]:
        """Those whose folders end in these, or are the end of these."""
        found = list(self._ending_in.get(folders, []))
        for start in range(1, len(folders) + 1):
            found += self._in_folder.get(folders[start:], [])
        return found


class Matcher:
    """Rows may give a name with or without its extension, and with more or fewer folders."""

    def __init__(self, files: Listing, positions: Iterable[int]) -> None:
        self._root = os.path.basename(os.path.abspath(files.root)).casefold()
        self._by_key: defaultdict[str, dict[int, _Name]] = defaultdict(dict)
        for position in positions:
            name = _Name.parse(files.images[position])
            self._by_key[name.key][position] = name
        self._crowded = {
            key: _Namesakes(names)
            for key, names in self._by_key.items()
            if len(names) > _MAX_TO_COMPARE
        }

    def column(self, cells: list[str]) -> list[list[int]]:
        """The images that each cell could mean. Equal cells share one list."""
        names = {cell: _Name.parse(cell) for cell in dict.fromkeys(cells)}
        # "val/1.jpg" is not train's 1.jpg, unless no row knows the source folder by its name.
        found = {cell: self._find(name, (self._root,)) for cell, name in names.items()}
        if not any(found.values()):
            found = {cell: self._find(name, ()) for cell, name in names.items()}
        return [found[cell] for cell in cells]

    def _find(self, row: _Name, above: tuple[str, ...]) -> list[int]:
        images = self._by_key.get(row.key, {})
        crowd = self._crowded.get(row.key)
        scores = {}
        for position in crowd.near(row.folders) if crowd else images:
            image = images[position]
            pairs = zip(reversed(row.folders), reversed(above + image.folders), strict=False)
            renumbered = row.stem.isdigit() and row.stem != image.stem
            if all(a == b for a, b in pairs) and (
                not row.suffix or (row.format == image.format and not renumbered)
            ):
                depth = min(len(row.folders), len(image.folders))
                scores[position] = depth, row.stem == image.stem, row.suffix == image.suffix
        best = max(scores.values(), default=None)
        return [position for position, score in scores.items() if score == best]
