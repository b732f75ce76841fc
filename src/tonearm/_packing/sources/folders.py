"""What a tree of folders says about splits and classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping

import numpy as np

from tonearm._dataset.locate.splits import (
    UNNAMED,
    exact_split,
    is_plain_split_name,
    split_named_in,
    without_split_words,
)
from tonearm._errors import TonearmError, UsageError, listing, option, printable, warn
from tonearm._image_formats import suffix_of
from tonearm._packing.files import FileItems, Listing
from tonearm._packing.items import Collection, Part
from tonearm._packing.numbering import number_labels, tidy
from tonearm._schema.class_map import MISSING

_HOLDER = re.compile(r"[ _-]?(jpeg)?(images?|imgs?|pictures|data)$", re.IGNORECASE)
_LABEL_SUFFIXES = ("csv", "tsv", "json", "txt")
_NOT_LABELS = ("readme", "license", "licence", "sample")


def split_folders(files: Listing, classes: Container[str] = ()) -> dict[str, str]:
    """The split of each path prefix. Every image has one of these prefixes, or is loose.

    Folders that all have the names of `classes` are no splits.
    """
    folders = {name[: name.rfind("/") + 1] for name in files.images}
    prefix = ""
    while True:
        inner = {folder.removeprefix(prefix) for folder in folders}
        tops = sorted({folder.partition("/")[0] for folder in inner} - {""})
        if all(tidy(top) in classes for top in tops):
            break
        flat = {top for top in tops if f"{top}/" in inner}
        # Only a folder of folders can be called "seg_train". With images in it, it is a class.
        splits = [exact_split(_HOLDER.sub("", t)) if t in flat else split_named_in(t) for t in tops]
        if tops and all(splits) and len(set(splits)) == len(splits):
            named = zip(tops, splits, strict=True)
            return {_unwrapped(f"{prefix}{top}/", folders): split for top, split in named}
        is_mixed = any(exact_split(top) and top not in flat for top in tops) and len(tops) > 1
        if is_mixed or {"train", "test"} <= {
            s for t, s in zip(tops, splits, strict=True) if t not in flat
        }:
            raise TonearmError(
                f"{printable(files.root / prefix)} mixes split folders with others: "
                f"{listing(tops)}. Move the others away, or pack one folder at a time. "
                f"{_classes_advice()}"
            )
        # An archive often unpacks into one folder that holds the real tree.
        if len(tops) != 1 or flat or "" in inner:
            break
        prefix += f"{tops[0]}/"
    return {_unwrapped(prefix, folders): exact_split((files.root / prefix).name)}


def _classes_advice() -> str:
    return f"If they are classes, list them in a file and pass it as {option('classes')}."


def _warn_of_unlike_splits(files: Listing, prefixes: Mapping[str, str]) -> None:
    """seg_train and seg_test are splits of one set. bullet_train and crash_test may be classes."""
    paths = [prefix.split("/") for prefix in prefixes]
    tops = next((names for names in zip(*paths, strict=False) if len(set(names)) > 1), ())
    rests = (re.sub(r"[\W\d_]", "", without_split_words(top)).lower() for top in tops)
    if len({_HOLDER.sub("", rest) for rest in rests} - {""}) > 1:
        warn(
            f"In {printable(files.root)}, the folders {listing(tops)} are taken for splits, and "
            f"the folders in them for classes. {_classes_advice()}"
        )


def _warn_of_lone_split(files: Listing, prefixes: Mapping[str, str]) -> None:
    """With no other split beside it, blood_test may be a class."""
    names = next(iter(prefixes)).split("/") if len(prefixes) == 1 else []
    top = next(filter(split_named_in, names), None)
    if top and not is_plain_split_name(top):
        warn(
            f"In {printable(files.root)}, the folder {printable(top)} is taken for a split, and "
            "the folders in it for classes. If that is right, pack that folder itself with "
            f"{option('split', split_named_in(top))}. If it is a class, list it in a file and "
            f"pass that as {option('classes')}."
        )


def _unwrapped(prefix: str, folders: set[str]) -> str:
    """Passes a lone folder such as train/train or train/images, which is no class."""
    while True:
        tops = {f.removeprefix(prefix).partition("/")[0] for f in folders if f.startswith(prefix)}
        top = min(tops)
        repeats = bool(top) and f"/{prefix}".endswith(f"/{top}/")
        if len(tops) > 1 or not (repeats or _HOLDER.fullmatch(top)):
            return prefix
        prefix += f"{top}/"


def by_split(files: Listing, classes: Container[str] = ()) -> dict[str, list[tuple[int, str]]]:
    """Each split's images: their positions, and their paths from the split's folder."""
    prefixes = split_folders(files, classes)
    groups: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for prefix, split in prefixes.items():
        groups[split] += [
            (position, name[len(prefix) :])
            for position, name in enumerate(files.images)
            if name.startswith(prefix)
        ]
    return groups


def from_folders(files: Listing, classes: Mapping[int, str] | None, labelled: bool) -> Collection:
    given = {tidy(name) for name in (classes or {}).values()}
    groups = by_split(files, given)
    if labelled and not given:
        prefixes = split_folders(files)
        _warn_of_unlike_splits(files, prefixes)
        _warn_of_lone_split(files, prefixes)
    folder_of: dict[str, dict[int, str]] = {}
    for split, members in groups.items():
        paths = ((position, path.partition("/")) for position, path in members)
        folder_of[split] = {
            position: top for position, (top, slash, _) in paths if slash and labelled
        }
    tidied = {top: tidy(top) for found in folder_of.values() for top in set(found.values())}
    if labelled and len(tidied) <= 1:
        _refuse_to_ignore_label_files(files)
    _require_shared_classes(
        files, {s: {tidied[t] for t in set(f.values())} for s, f in folder_of.items()}
    )
    numbers, names = number_labels(
        Counter(tidied.values()), classes, lambda name: printable(files.root / name), may_mix=True
    )

    items, parts = FileItems(files), {}
    for split, found in folder_of.items():
        positions = list(found) or [position for position, _ in groups[split]]
        labels = [numbers[tidied[top]] for top in found.values()] or [MISSING] * len(positions)
        parts[split] = Part(items, np.array(positions, np.int64), np.array(labels, np.int64))
    kind = "class folders" if tidied else "images with no labels"
    # An empty class is no class, which moves the numbers of those after it.
    others = [*sorted(files.empty_folders), *files.others]
    return Collection(
        kind, parts, names, images_without_label=unused(files, parts), other_files=others
    )


def unused(files: Listing, parts: Mapping[str, Part]) -> list[str]:
    used = np.zeros(len(files.images), bool)
    for part in parts.values():
        used[part.positions] = True
    return [files.images[position] for position in np.flatnonzero(~used)]


def _require_shared_classes(files: Listing, classes: Mapping[str, set[str]]) -> None:
    """Otherwise a folder such as val/images would pass for a class."""
    known = classes.get("train", set())
    for split, names in classes.items():
        if known and names and not names & known:
            raise TonearmError(
                f"In {printable(files.root)}, the {split} split's folders "
                f"({listing(sorted(names), 3)}) match none of the training classes "
                f"({listing(sorted(known), 3)}). Sort its images into the same class folders, or "
                "put them directly in the split's folder to pack them with no labels."
            )


def _refuse_to_ignore_label_files(files: Listing) -> None:
    split = exact_split(files.root.name)
    beside = [path.name for path in files.root.parent.glob("*.*")] if split != UNNAMED else []
    candidates = [
        *(files.root / name for name in files.others if name.count("/") <= 1),
        *(files.root.parent / name for name in sorted(beside) if split_named_in(name) == split),
    ]
    for path in candidates:
        if suffix_of(path.name) in _LABEL_SUFFIXES and not path.name.lower().startswith(
            _NOT_LABELS
        ):
            raise UsageError(
                f"The images in {printable(files.root)} are not in class folders. If "
                f"{printable(path)} holds their labels, pass it as --labels. "
                "Otherwise pass --no-label."
            )
