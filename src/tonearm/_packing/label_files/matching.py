"""Finding the image that a label file's row names."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tonearm._image_formats import format_of_suffix, has_image_suffix
from tonearm._packing.files import Listing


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


class Matcher:
    """Rows may give a name with or without its extension, and with more or fewer folders."""

    def __init__(self, files: Listing, positions: Iterable[int]) -> None:
        self._files = files
        self._root = tuple(part.casefold() for part in files.root.absolute().parts)
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        # Spares comparing each row with the 0001.jpg of a thousand folders.
        self._by_folder: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for position in positions:
            name = _Name.parse(files.images[position])
            self._by_key[name.key].append(position)
            self._by_folder[name.folders[-1] if name.folders else "", name.key].append(position)

    def column(self, cells: list[str]) -> list[list[int]]:
        """The images that each cell could mean."""
        names = [_Name.parse(cell) for cell in cells]
        # "val/1.jpg" is not train's 1.jpg, unless no row knows the source folder by its name.
        strict = [self._find(name, self._root[-1:]) for name in names]
        if any(strict):
            return strict
        return [self._find(name, ()) for name in names]

    def _find(self, row: _Name, above: tuple[str, ...]) -> list[int]:
        if row.folders:
            keys = [(row.folders[-1], row.key), ("", row.key)]
            candidates = [position for key in keys for position in self._by_folder.get(key, [])]
        else:
            candidates = self._by_key.get(row.key, [])
        scores = {}
        for position in candidates:
            image = _Name.parse(self._files.images[position])
            pairs = zip(reversed(row.folders), reversed(above + image.folders), strict=False)
            renumbered = row.stem.isdigit() and row.stem != image.stem
            if all(a == b for a, b in pairs) and (
                not row.suffix or (row.format == image.format and not renumbered)
            ):
                depth = min(len(row.folders), len(image.folders))
                scores[position] = depth, row.stem == image.stem, row.suffix == image.suffix
        best = max(scores.values(), default=None)
        return [position for position, score in scores.items() if score == best]
