"""Noticing versions or resolutions of one set in sibling folders."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from tonearm._dataset.locate.first_images import are_the_same, first_images
from tonearm._dataset.locate.tfds import SHARD_NAME, edition_in
from tonearm._errors import UsageError, listing, printable, warn
from tonearm._records.manifest import final_place
from tonearm._storage.places import AnyPath, by_folder, common_folder, parts_below

_MAX_FOLDERS_TO_COMPARE = 4
_VERSION_OR_SIZE = re.compile(
    r"""(?<![a-z\d.])(
        (v|ver|version|rev)[ _-]?\d+(\.\d+)*
        |\d{1,2}\.\d{1,2}(\.\d{1,2})?
        |[1-9]\d{1,3}(x[1-9]\d{1,3}|px)
        |(res|size)[ _-]?\d{2,4}
    )(?![a-z\d]|\.\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_USUAL_SIDES = {64, 96, 128, 160, 192, 224, 256, 299, 320, 331, 384, 448, 512, 640, 768, 1024}
_ADVICE = "Give one of those folders as the source, or a list of them to join them on purpose."


def require_one_version(shards: Sequence[AnyPath]) -> None:
    """`shards` are one split's, from one folder or glob. What is only likely is a warning."""
    first: dict[AnyPath, AnyPath] = {}
    for shard, *_ in by_folder(shards).values():
        first.setdefault(final_place(shard).parent, shard)
    if len(first) < 2:
        return
    root = common_folder(first)
    below = {folder: "/".join(parts_below(folder, root) or ["."]) for folder in first}

    def holds(what: str, folders: Sequence[AnyPath]) -> str:
        return f"{printable(root)} {what}: {listing((below[f] for f in folders), 6)}."

    if editions := _tfds_editions(first):
        raise UsageError(f"{holds('holds several versions of one set', editions)} {_ADVICE}")
    named = _named_as_versions(below)
    branches = {below[folder].partition("/")[0]: folder for folder in reversed(first)}
    same = _with_the_same_images({f: first[f] for f in named or sorted(branches.values())})
    if named and same:
        what = "holds the same images in several versions or resolutions"
        raise UsageError(f"{holds(what, named)} {_ADVICE}")
    if named or same:
        what = "seems to hold several versions or resolutions of one set, and all are being read"
        warn(f"{holds(what, named or same)} {_ADVICE}")


def _tfds_editions(first: dict[AnyPath, AnyPath]) -> list[AnyPath]:
    editions: defaultdict[str, dict[str, AnyPath]] = defaultdict(dict)
    for folder, shard in first.items():
        if (name := SHARD_NAME.fullmatch(shard.name)) and (edition := edition_in(folder)):
            editions[name["dataset"]].setdefault(edition, folder)
    return next((list(found.values()) for found in editions.values() if len(found) > 1), [])


def _named_as_versions(below: dict[AnyPath, str]) -> list[AnyPath]:
    """Folders whose paths differ only in a version or a size."""
    by_marks: defaultdict[str, list[AnyPath]] = defaultdict(list)
    by_numbers: defaultdict[str, list[AnyPath]] = defaultdict(list)
    for folder, path in below.items():
        by_marks[_VERSION_OR_SIZE.sub("/", path)].append(folder)
        by_numbers[re.sub(r"\d+", "/", path)].append(folder)
    for folders in by_marks.values():
        if len(folders) > 1:
            return folders
    # Bare numbers are sizes only if all of them are usual ones, unlike those of parts 1 to 300.
    for folders in by_numbers.values():
        numbers = [set(map(int, re.findall(r"\d+", below[folder]))) for folder in folders]
        varying = set.union(*numbers) - set.intersection(*numbers)
        if varying and varying <= _USUAL_SIDES:
            return folders
    return []


def _with_the_same_images(first: dict[AnyPath, AnyPath]) -> list[AnyPath]:
    images = {f: first_images(first[f]) for f in list(first)[:_MAX_FOLDERS_TO_COMPARE]}
    for one, other in itertools.combinations(images, 2):
        if are_the_same(images[one], images[other]):
            return [one, other]
    return []
