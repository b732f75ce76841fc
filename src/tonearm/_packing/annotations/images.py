"""Finding the image that an annotation is of, and its split."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tonearm._dataset.locate.splits import UNNAMED, exact_split, split_named_in
from tonearm._errors import TonearmError, listing, option, printable
from tonearm._image_formats import has_image_suffix
from tonearm._packing.files import Listing
from tonearm._packing.label_files.matching import Matcher

# Words of a folder's name that say what kind of file it holds, not which ones.
_HOLDER = re.compile(
    r"(jpeg|png)?(images?|imgs?)|pictures|photos|labels?|annot(ation)?s?|masks?|xmls?|yolo"
    r"|segmentation(s|class)?|gtfine|leftimg8bit"
)
# What a mask's name, or in Cityscapes an image's, adds to the name that they share.
_ENDING = re.compile(
    r"[_.-](mask|seg|segmentation|label|gt|l|gtfine_label(train)?ids|leftimg8bit)$"
)


class Sidecar(NamedTuple):
    """A file that annotates one image, and is named after it."""

    # The folder that was given, and the path from there.
    root: Path
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def where(self) -> str:
        return printable(self.path)


class _Address(NamedTuple):
    split: str
    folders: tuple[str, ...]
    stem: str

    @classmethod
    def parse(cls, name: str, outer_split: str) -> "_Address":
        *folders, base = unicodedata.normalize("NFC", name).split("/")
        stem = base.rpartition(".")[0] or base
        stem = stem.rpartition(".")[0] if has_image_suffix(stem) else stem
        splits = [_split_of_folder(folder) for folder in folders]
        telling = [
            folder
            for folder, split in zip(folders, splits, strict=True)
            if not split and not _HOLDER.fullmatch(folder.lower())
        ]
        return cls(next(filter(None, reversed(splits)), outer_split), tuple(telling), stem)

    @property
    def folded_stem(self) -> str:
        return self.stem.casefold()

    @property
    def bare_stem(self) -> str:
        return _ENDING.sub("", self.folded_stem)

    def keys(self, stem: str) -> list[object]:
        """From the closest match to the loosest."""
        return [(self.split, self.folders, stem), (self.folders, stem), stem]

    def may_be(self, other: "_Address") -> bool:
        """Either may lack folders, but labels/val/1.txt is never of images/train/1.jpg."""
        folders = zip(reversed(self.folders), reversed(other.folders), strict=False)
        splits = {self.split, other.split} - {UNNAMED}
        return len(splits) < 2 and all(ours == theirs for ours, theirs in folders)


def _split_of_folder(name: str) -> str:
    """Such as train, val2017, train_images or valannot, but not train_station."""
    return exact_split(re.sub(r"[\d_ -]", "", _HOLDER.sub("", name.lower())))


def _split_of_root(root: Path) -> str:
    folder = Path(os.path.abspath(root))
    return _split_of_folder(
        (folder.parent if _HOLDER.fullmatch(folder.name.lower()) else folder).name
    )


def split_of_file(path: Path) -> str:
    """For a file that annotates many images."""
    return exact_split(split_named_in(path.stem))


class Images:
    """Keeps what annotation files have said so far of the listing's images."""

    def __init__(self, files: Listing, skip_bad: bool) -> None:
        self.files = files
        # The split of each image that is annotated, and the file that says so.
        self.claims: dict[int, tuple[str, str]] = {}
        self.without_image: list[str] = []
        self.skipped_strays: list[str] = []
        self._skip_bad = skip_bad
        self._root_splits: dict[Path, str] = {}
        self._addresses = [self._address(files.root, name) for name in files.images]
        self._splits = {address.split for address in self._addresses}

    def _address(self, root: Path, name: str) -> _Address:
        if root not in self._root_splits:
            self._root_splits[root] = _split_of_root(root)
        return _Address.parse(name, self._root_splits[root])

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.files, range(len(self.files.images)))

    @cached_property
    def _indexes(self) -> list[dict[object, list[int]]]:
        """One for each spelling of a stem."""
        indexes: list[dict[object, list[int]]] = [{}, {}, {}]
        for position, address in enumerate(self._addresses):
            stems = address.stem, address.folded_stem, address.bare_stem
            for index, stem in zip(indexes, stems, strict=True):
                for key in address.keys(stem):
                    index.setdefault(key, []).append(position)
        return indexes

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        """By the path within the source, without its suffix."""
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.files.images):
            positions.setdefault(os.path.splitext(name)[0], []).append(position)
        return positions

    def at_paths(self, names: Sequence[str]) -> list[int] | None:
        """The images' positions, if every name is an image's whole path within the source."""
        positions = {name: position for position, name in enumerate(self.files.images)}
        return [positions[name] for name in names] if positions.keys() >= set(names) else None

    def _namesakes(self, sidecar: Sidecar) -> list[int]:
        address, (exact, folded, bare) = self._address(*sidecar), self._indexes
        same_path = self._by_path.get(os.path.splitext(sidecar.name)[0], [])
        if len(same_path) == 1 and address.split == self._addresses[same_path[0]].split:
            return same_path
        for index, stem in (
            (exact, address.stem),
            (folded, address.folded_stem),
            (folded, address.bare_stem),
            (bare, address.bare_stem),
        ):
            for key in address.keys(stem):
                found = [p for p in index.get(key, []) if address.may_be(self._addresses[p])]
                if found:
                    return found
        return []

    def has_namesake(self, sidecar: Sidecar) -> bool:
        return bool(self._namesakes(sidecar))

    def beside(self, sidecar: Sidecar) -> int | None:
        """The image with this file's name."""
        return self._only(self._namesakes(sidecar), sidecar.name, sidecar.where)

    def split_of(self, sidecar: Sidecar) -> str:
        return self._address(*sidecar).split

    def choose(self, found: Sequence[int], name: str, split: str, path: Path) -> int | None:
        """Among the images that a name in the file at `path` could mean."""
        if split in self._splits - {UNNAMED}:
            # Held-out images may be taken from the training folder, but never the reverse.
            for home in (split, "train", UNNAMED):
                if at_home := [p for p in found if self._addresses[p].split == home]:
                    break
            found = at_home
        elif len(found) > 1 and (home := _split_of_root(path.parent)):
            found = [p for p in found if self._addresses[p].split == home] or found
        return self._only(found, name, printable(path))

    def _only(self, found: Sequence[int], name: str, where: str) -> int | None:
        if len(found) > 1:
            raise TonearmError(
                f"{where}: {name!r:.80} could refer to any of "
                f"{listing((self.files.images[position] for position in found), 3)}. Pack only "
                "the folder that it describes, or rename the images."
            )
        return found[0] if found else None

    def claim(self, position: int, split: str, where: str) -> None:
        """With no split given, the image's folder decides."""
        split = split or self._addresses[position].split
        earlier, place = self.claims.setdefault(position, (split, where))
        if earlier != split:
            raise TonearmError(
                f"{where} puts {printable(self.files.images[position])} in the "
                f"{split or 'unnamed'} split, but {place} puts it in the {earlier or 'unnamed'} "
                "split. An image can be in only one."
            )

    def claim_alone(self, position: int, sidecar: Sidecar) -> None:
        if position in self.claims:
            raise TonearmError(
                f"{self.claims[position][1]} and {sidecar.where} both annotate "
                f"{printable(self.files.images[position])}. Keep one of them."
            )
        self.claim(position, self.split_of(sidecar), sidecar.where)

    def paired(self, sidecars: Iterable[Sidecar]) -> dict[int, Sidecar]:
        pairs = {}
        for sidecar in sidecars:
            if (position := self.beside(sidecar)) is None:
                self.without_image.append(sidecar.name)
            else:
                self.claim_alone(position, sidecar)
                pairs[position] = sidecar
        return pairs

    def refuse_stray(self, where: str, cause: object) -> None:
        """For an annotation that is too damaged to say which image it is of."""
        if not self._skip_bad:
            raise TonearmError(
                f"{where}: {printable(cause)}. Correct it, or pass {option('skip_bad', True)}."
            )
        self.skipped_strays.append(where)
