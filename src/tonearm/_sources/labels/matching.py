"""Finding the image that a row or an annotation file names, and that image's split."""

import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from tonearm._errors import TonearmError, listing, printable
from tonearm._image_formats import format_of_suffix, has_image_suffix
from tonearm._sources.source import Omissions
from tonearm._sources.splits import UNNAMED, exact_split, split_named_in
from tonearm._sources.tree import File, Tree

# Words of a folder's name that say what kind of file it holds, not which ones.
IMAGE_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)(_dir)?|pictures|photos|leftimg8bit")
MASK_FOLDER = re.compile(
    r"labels?|ann(ot(ation)?)?s?(_dir)?|masks?|segmentation(s|class(aug)?)?|gt(fine)?|trimaps"
    r"|ground[_ -]?truths?|semantic|seg"
)
_HOLDER = re.compile(rf"{IMAGE_FOLDER.pattern}|{MASK_FOLDER.pattern}|xmls?|jsons?|yolo")
# What a mask's name, or in some sets an image's, adds to the name that they share.
MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt|l|gtfine_label(train)?ids)$")
_ENDING = re.compile(rf"{MASK_ENDING.pattern}|_(leftimg8bit|sat|image|img)$")
# What Label Studio puts before the name of a file that it is given.
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]+$)")
_MAX_TO_COMPARE = 4
# The positions of the images that a name could mean.
Matches: TypeAlias = tuple[int, ...]


class Sidecar(NamedTuple):
    """A file that annotates one image, and is named after it."""

    file: File
    # The folder that was given, within the file's tree.
    top: str

    @property
    def name(self) -> str:
        return self.file.name[len(self.top) :]


@lru_cache(maxsize=4096)
def split_of_folder(name: str) -> str:
    """Such as train, val2017, train_images, valannot or obj_valid_data, but not train_station."""
    return exact_split(re.sub(r"^obj_|[\d_ -]", "", _HOLDER.sub("", name.lower())))


def split_of_file(file: File) -> str:
    """For a file that annotates many images."""
    return exact_split(split_named_in(file.stem))


@lru_cache(maxsize=4096)
def _split_at(folder: str) -> str:
    """What a folder's own name says, or that of the one above a holder such as "labels"."""
    parent, name = os.path.split(folder)
    return split_of_folder(os.path.basename(parent) if _HOLDER.fullmatch(name.lower()) else name)


class _Folders(NamedTuple):
    names: tuple[str, ...]
    # Without those of splits and holders.
    telling: tuple[str, ...]
    split: str


@lru_cache(maxsize=4096)
def _folders(path: str) -> _Folders:
    names = tuple(name for name in path.casefold().split("/") if name not in ("", ".", ".."))
    splits = list(map(split_of_folder, names))
    pairs = zip(names, splits, strict=True)
    telling = tuple(name for name, split in pairs if not split and not _HOLDER.fullmatch(name))
    return _Folders(names, telling, next(filter(None, reversed(splits)), UNNAMED))


class _Name(NamedTuple):
    folders: _Folders
    stem: str
    # That of an image file, if it has one.
    suffix: str

    @classmethod
    def parse(cls, text: str) -> "_Name":
        path, _, base = unicodedata.normalize("NFC", text).replace("\\", "/").rpartition("/")
        stem, suffix = base, ""
        if has_image_suffix(base):
            stem, _, suffix = base.rpartition(".")
        elif base.endswith(".0") and base[:-2].isdigit():
            # An id that passed through a column of floats.
            stem = base[:-2]
        return cls(_folders(path), stem, suffix)

    @property
    def folded(self) -> str:
        # A spreadsheet drops the zeros from an id such as 000123.
        return self.stem.lstrip("0") or "0" if self.stem.isdigit() else self.stem.casefold()

    @property
    def bare(self) -> str:
        return _ENDING.sub("", self.stem.casefold())

    @property
    def key(self) -> str:
        """The same for any two names that could match."""
        return bare.lstrip("0") or "0" if (bare := self.bare).isdigit() else bare

    def may_be(self, image: "_Name") -> bool:
        """Leaving folders aside, whether a row with this name could mean the image."""
        if self.folded != image.folded or not self.suffix:
            return self.folded == image.folded
        formats = {format_of_suffix(s) or s.lower() for s in (self.suffix, image.suffix)}
        return len(formats) == 1 and (self.stem == image.stem or not self.stem.isdigit())


def _end_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))


def _best(scores: Mapping[int, tuple[object, ...]]) -> Matches:
    best = max(scores.values(), default=None)
    return tuple(position for position, score in scores.items() if score == best)


class Matcher:
    """Names may lack the extension, and may have more or fewer folders than the images' paths."""

    def __init__(self, images: "Images", positions: Iterable[int]) -> None:
        self._root = os.path.basename(images.tree.address("")).casefold()
        self._splits = images.splits
        self._by_key: dict[str, dict[int, _Name]] = {}
        for position in positions:
            name = _Name.parse(images.names[position])
            self._by_key.setdefault(name.key, {})[position] = name
        self._crowds: dict[str, dict[tuple[bool, tuple[str, ...]], list[int]]] = {}

    def _near(self, name: _Name) -> dict[int, _Name]:
        """Its namesakes, indexed by folder so that no name is compared with all of many."""
        images = self._by_key.get(key := name.key, {})
        if len(images) <= _MAX_TO_COMPARE:
            return images
        if key not in self._crowds:
            index = self._crowds[key] = defaultdict(list)
            for position, image in images.items():
                index[True, image.folders.telling].append(position)
                for start in range(len(image.folders.telling) + 1):
                    index[False, image.folders.telling[start:]].append(position)
        own = name.folders.telling
        keys = [(False, own), *((True, own[start:]) for start in range(1, len(own) + 1))]
        return {p: images[p] for place in keys for p in self._crowds[key].get(place, ())}

    def column(self, cells: Sequence[str]) -> list[Matches]:
        """The images that each cell could mean."""
        if not any(found := self._column(cells)) and any(map(_UPLOAD_PREFIX.search, cells)):
            return self._column([_UPLOAD_PREFIX.sub("", cell) for cell in cells])
        return found

    def _column(self, cells: Sequence[str]) -> list[Matches]:
        parsed = ((cell, _Name.parse(cell)) for cell in dict.fromkeys(cells))
        names = {cell: name for cell, name in parsed if name.key in self._by_key}
        # "val/1.jpg" is not train's 1.jpg, unless no row knows the source folder by its name.
        found = {cell: self._for_row(name, (self._root,)) for cell, name in names.items()}
        if not any(found.values()):
            found = {cell: self._for_row(name, ()) for cell, name in names.items()}
        found |= self._moved(names, [cell for cell in names if not found[cell]])
        return [found.get(cell, ()) for cell in cells]

    def _for_row(self, row: _Name, above: tuple[str, ...]) -> Matches:
        scores: dict[int, tuple[object, ...]] = {}
        for position, image in self._near(row).items():
            if row.may_be(image) and _end_alike(row.folders.names, above + image.folders.names):
                depth = min(len(row.folders.names), len(image.folders.names))
                scores[position] = depth, row.stem == image.stem, row.suffix == image.suffix
        return _best(scores)

    def _moved(self, names: Mapping[str, _Name], unmatched: Collection[str]) -> dict[str, Matches]:
        """Paths go stale, and a name that only one row and one image have is then enough.

        A folder that repeats any name from elsewhere really is another folder.
        """
        counts = Counter(name.folded for name in names.values()) if unmatched else Counter()
        others = {names[cell].folders for cell in unmatched if counts[names[cell].folded] > 1}
        found: dict[str, Matches] = {}
        for cell in unmatched:
            row = names[cell]
            if row.folders not in others:
                same = [p for p, image in self._by_key[row.key].items() if row.may_be(image)]
                if len(same) == 1 and self._may_share_split(row.folders.split, same[0]):
                    found[cell] = (same[0],)
        return found

    def _may_share_split(self, split: str, position: int) -> bool:
        return UNNAMED in (split, self._splits[position]) or split == self._splits[position]

    def namesakes(self, name: str, split: str, *, in_any_folder: bool = False) -> Matches:
        """For an annotation file. labels/val/1.txt is never of images/train/1.jpg."""
        own = _Name.parse(name.rpartition(".")[0] or name)
        # a.jpg.txt is of a.jpg, unless an image is called a.jpg.jpg.
        whole = _Name(own.folders, f"{own.stem}.{own.suffix}", "")
        found = self._namesakes(whole, split, in_any_folder) if own.suffix else ()
        return found or self._namesakes(own, split, in_any_folder)

    def _namesakes(self, own: _Name, split: str, in_any_folder: bool) -> Matches:
        scores: dict[int, tuple[object, ...]] = {}
        near = self._by_key.get(own.key, {}) if in_any_folder else self._near(own)
        for position, image in near.items():
            ours, theirs = own.folders.telling, image.folders.telling
            is_near = in_any_folder or _end_alike(ours, theirs)
            if is_near and own.bare == image.bare and self._may_share_split(split, position):
                scores[position] = (
                    *(own.stem == image.stem, own.folded == image.folded),
                    *(own.bare == image.stem.casefold(), ours == theirs),
                    *(split == self._splits[position], own.folders == image.folders),
                )
        return _best(scores)


class Images:
    """A tree's images, and what label files have said of them so far."""

    def __init__(self, tree: Tree, names: Sequence[str]) -> None:
        self.tree, self.names = tree, names
        outer = _split_at(tree.address(""))
        self.splits = [_folders(name.rpartition("/")[0]).split or outer for name in names]
        # The split of each image that is annotated, and where that is said.
        self.claims: dict[int, tuple[str, object]] = {}
        self.omitted = Omissions()

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self, range(len(self.names)))

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _present_splits(self) -> set[str]:
        return set(self.splits) - {UNNAMED}

    def none_found(self, what: object) -> TonearmError:
        return TonearmError(
            f"Nothing in {what} is about an image in {self.tree.place('')}, such as "
            f"{listing(self.names[:2])}."
        )

    def split_of(self, sidecar: Sidecar) -> str:
        own = _folders(sidecar.name.rpartition("/")[0]).split
        return own or _split_at(sidecar.file.tree.address(sidecar.top))

    def namesakes(self, sidecars: Sequence[Sidecar]) -> list[Matches]:
        """If no file lies in a folder like its image's, their folders are left aside."""
        own = [one.name for one in sidecars]
        as_uploaded = (_UPLOAD_PREFIX.sub("", name) for name in own)
        for names, loosely in ((own, False), (own, True), (as_uploaded, True)):
            found = [
                self.matcher.namesakes(name, self.split_of(one), in_any_folder=loosely)
                for name, one in zip(names, sidecars, strict=True)
            ]
            if any(found):
                break
        return found

    def paired(self, sidecars: Sequence[Sidecar]) -> dict[int, Sidecar]:
        pairs = {}
        for sidecar, found in zip(sidecars, self.namesakes(sidecars), strict=True):
            if (position := self.only(found, sidecar.name, sidecar.file)) is None:
                self.omitted.rows_without_image.append(sidecar.name)
            else:
                self.claim_alone(position, sidecar)
                pairs[position] = sidecar
        return pairs

    def named_in(
        self, file: File, names: Sequence[str], subsets: Sequence[str] = ()
    ) -> list[Matches]:
        """A path that leads from the file's own folder to an image needs no search.

        Nor does one within images/SUBSET, where CVAT puts frames whose names recur in each subset.
        """

        @cache
        def prefix(inner: str) -> str:
            path = os.path.relpath(file.tree.address(file.folder + inner), self.tree.address(""))
            return "" if path == "." else f"{path}/"

        def find(name: str, subset: str | None) -> int | None:
            for inner in ("", f"images/{subset}", f"../images/{subset}") if subset else ("",):
                if (position := self.positions.get(prefix(inner) + name)) is not None:
                    return position
            return None

        beside = list(itertools.starmap(find, itertools.zip_longest(names, subsets)))
        if None not in beside:
            return [(position or 0,) for position in beside]
        searched = zip(beside, self.matcher.column(names), strict=True)
        return [found if position is None else (position,) for position, found in searched]

    def choose(self, found: Matches, name: str, split: str, file: File) -> int | None:
        """Among the images that a name in `file` could mean."""
        homes = []
        if split in self._present_splits:
            # Held-out images may be taken from the training folder, but never the reverse.
            homes = [split, "train", UNNAMED]
        elif (home := _split_at(file.tree.address(file.folder))) in self._present_splits:
            homes = [home]
        at_home = (tuple(p for p in found if self.splits[p] == home) for home in homes)
        return self.only(next(filter(None, at_home), ()) if homes else found, name, file)

    def only(self, found: Matches, name: str, where: object) -> int | None:
        if len(found) > 1:
            raise TonearmError(
                f"{where}: {name!r:.80} could be any of "
                f"{listing((self.names[position] for position in found), 3)}. Give its folder "
                "and extension there, or open only the folder that it describes."
            )
        return found[0] if found else None

    def claim(self, position: int, split: str, where: object) -> None:
        """With no split given, the image's folder decides."""
        split = split or self.splits[position]
        earlier, place = self.claims.setdefault(position, (split, where))
        if earlier != split:
            raise TonearmError(
                f"{where} puts {printable(self.names[position])} in the {split or 'unnamed'} "
                f"split, but {place} puts it in the {earlier or 'unnamed'} split. An image can be "
                "in only one."
            )

    def claim_alone(self, position: int, sidecar: Sidecar) -> None:
        if position in self.claims:
            raise TonearmError(
                f"{self.claims[position][1]} and {sidecar.file} both annotate "
                f"{printable(self.names[position])}. Keep one of them."
            )
        self.claim(position, self.split_of(sidecar), sidecar.file)

    def left_out(self, members: Mapping[str, Sequence[int]], read: Iterable[File]) -> Omissions:
        """`members` has each split's images, and `read` the files that labelled them."""
        used = {position for positions in members.values() for position in positions}
        addresses, own = {file.address for file in read}, set(self.names)
        unread = [*self.tree.others, *(name for name in self.tree.images if name not in own)]
        self.omitted.images_without_label = [n for p, n in enumerate(self.names) if p not in used]
        self.omitted.other_files = [n for n in unread if self.tree.address(n) not in addresses]
        return self.omitted
