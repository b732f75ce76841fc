"""The splits that Pascal VOC's ImageSets and YOLO's data.yaml give to images."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tonearm._dataset.locate.splits import exact_split
from tonearm._errors import LeftOutWarning, TonearmError, counted, listing, option, printable, warn
from tonearm._packing.annotations.formats.class_files import YoloSettings
from tonearm._packing.annotations.images import Images, Sidecar
from tonearm._packing.files import Listing
from tonearm._storage.places import read_text


@dataclass
class SplitLists:
    where: str = ""
    # The splits that list each image, by its position.
    splits: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, split: str, positions: Iterable[int]) -> None:
        for position in positions:
            self.splits[position].add(split)

    def applied(self, by_folder: Mapping[int, str], files: Listing) -> dict[int, str]:
        """Each image's split. One that neither a list nor its folder gives any is left out."""
        if self.splits.keys().isdisjoint(by_folder):
            return dict(by_folder)
        chosen, repeated, unlisted = {}, [], []
        for position, own in by_folder.items():
            listed = self.splits.get(position) or {own}
            if len(listed) > 1:
                repeated.append(position)
            # An image that is trained on must not also count as held out.
            order = ("train", "validation", *sorted(listed))
            split = own if own in listed else next(name for name in order if name in listed)
            if split:
                chosen[position] = split
            else:
                unlisted.append(files.images[position])
        if repeated:
            warn(
                f"{self.where} puts {counted(len(repeated), 'image')} in several splits. Each is "
                f"packed once: {printable(files.images[repeated[0]])} in {chosen[repeated[0]]}."
            )
        if unlisted:
            warn(
                f"Left out {counted(len(unlisted), 'image')} that {self.where} puts in no split: "
                f"{listing(unlisted, 3)}. To choose the splits yourself, pass {option('order')}.",
                LeftOutWarning,
            )
        return chosen


def read_image_sets(roots: Iterable[Path], task: str, images: Images) -> SplitLists:
    """From ImageSets/`task`, within or beside the folders of annotations."""
    lists = SplitLists()
    for root in sorted(roots):
        above = Path(os.path.abspath(root))
        folders = [
            parent / "ImageSets" / inner for parent in (above, above.parent) for inner in (task, "")
        ]
        paths = next(filter(None, map(_split_files, folders)), [])
        named = {path: _named_images(path, root, images) for path in paths}
        for path in sorted(paths, key=lambda path: path.stem == "trainval"):
            lists.where = printable(path.parent)
            if path.stem == "trainval":
                lists.add("train", [p for p in named[path] if p not in lists.splits])
            else:
                lists.add(exact_split(path.stem), named[path])
    return lists


def _split_files(folder: Path) -> list[Path]:
    """Files such as cat_train.txt are about one class, and are no splits."""
    paths = sorted(path for path in folder.glob("*.txt") if path.is_file())
    return [path for path in paths if exact_split(path.stem) or path.stem == "trainval"]


def _named_images(path: Path, root: Path, images: Images) -> list[int]:
    names = _lines(path)
    found = [images.beside(Sidecar(root, f"{name}.xml")) for name in names]
    if names and found.count(None) == len(names):
        warn(f"{printable(path)} names none of the images. It begins with {names[0]!r:.80}.")
    return [position for position in found if position is not None]


def _lines(path: Path) -> list[str]:
    lines = read_text(path).replace("\\", "/").split("\n")
    return [line.strip() for line in lines if line.strip()]


def read_yolo_splits(found: Sequence[YoloSettings], files: Listing) -> SplitLists:
    """Each path is a folder of images, or a text file that lists them."""
    found = [settings for settings in found if settings.split_paths]
    if not found:
        return SplitLists()
    first = found[0]
    for other in found:
        if other.split_paths != first.split_paths:
            raise TonearmError(
                f"{printable(first.source)} and {printable(other.source)} give different splits. "
                f"Give one of them as {option('labels')}."
            )
    lists, folder = SplitLists(printable(first.source)), Path(first.source).parent
    index = _images_by_path(files)
    for split, written in first.split_paths:
        if not written.lower().endswith(".txt"):
            lists.add(split, _images_at(written, [folder], index))
        elif path := next(filter(os.path.isfile, _places(written, [folder])), None):
            for line in _lines(Path(path)):
                lists.add(split, _images_at(line, [Path(path).parent, folder], index))
        else:
            warn(f"{lists.where} lists its {split} split in {written!r:.80}, which is missing.")
    return lists


def _images_by_path(files: Listing) -> dict[str, list[int]]:
    """Each image is under its own path, and under that of each folder above it."""
    index = defaultdict(list)
    for root in {os.path.abspath(files.root), os.path.realpath(files.root)}:
        for position, name in enumerate(files.images):
            path = unicodedata.normalize("NFC", os.path.join(root, name))
            while path != os.path.dirname(path):
                index[path].append(position)
                path = os.path.dirname(path)
    return index


def _images_at(written: str, bases: Sequence[Path], index: Mapping[str, list[int]]) -> list[int]:
    for place in _places(written, bases):
        # A place that exists is the one that was meant, even if it is outside the source.
        if (found := index.get(unicodedata.normalize("NFC", place), [])) or os.path.exists(place):
            return found
    return []


def _places(written: str, bases: Sequence[Path]) -> Iterator[str]:
    """A set has often moved since its paths were written, so their ends are tried too."""
    parts = PurePosixPath(written).parts or (".",)
    for start in range(len(parts)):
        for base in bases:
            yield os.path.abspath(os.path.join(base, *parts[start:]))
