"""Which split a file belongs to, by its name and its folders."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from tonearm._errors import UsageError, printable
from tonearm._sources.manifest import final_place
from tonearm._storage.places import AnyPath, by_folder, parts_below

SHARD_NAME = re.compile(r"(?P<dataset>\w+)-(?P<split>[\w-]+)\.tfrecord-\d+-of-\d+")
_UNFINISHED_FOLDER = re.compile(r"incomplete\..+|.+\.incomplete\w*")
_UNFINISHED_FILE = re.compile(r"incomplete\.[0-9a-fA-F]{32}\..+|.+\.incomplete\w*")


def is_unfinished(parts: tuple[str, ...]) -> bool:
    """Whether a file's path shows that TFDS is still writing it, or stopped while it was."""
    return bool(parts) and (
        any(map(_UNFINISHED_FOLDER.fullmatch, parts[:-1]))
        or _UNFINISHED_FILE.fullmatch(parts[-1]) is not None
    )


def edition_in(folder: AnyPath) -> str | None:
    """The config and version in a folder's dataset_info.json, or None if there is no such file."""
    path = folder / "dataset_info.json"
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and isinstance(info := json.loads(path.read_bytes()), dict):
            return "/".join(str(info[name]) for name in ("configName", "version") if name in info)
    return None


UNNAMED = ""

_SYNONYMS = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "validation",
    "valid": "validation",
    "validate": "validation",
    "validation": "validation",
    "dev": "dev",
    "eval": "eval",
    "test": "test",
    "testing": "test",
}
# StyleGAN stores the same images at every resolution, each in a file of its own.
_RESOLUTION = re.compile(r".*-(r\d\d)\.tfrecords")
# Accented letters belong to their word, so that "médiéval" does not end in a word "val".
_LOWER, _UPPER = "a-zß-öø-ž\u0300-\u036f", "A-ZÀ-ÖØ-Þ"
_WORD = re.compile(rf"[{_UPPER}]?[{_LOWER}]+|[{_UPPER}]+(?![{_LOWER}])")
# What often stands beside a split's word with no separator.
_COMPANIONS = re.compile(
    r"((image|img|pic|picture|photo|data|dataset|set|split|shard|part|batch|file|example|sample"
    r"|record|tfrecord|tf|label|feature|my|new|all|full|mini|small|aug"
    r"|cifar|mnist|imagenet|coco|voc|svhn)s?){0,2}"
)


def in_usual_order(splits: Iterable[str]) -> list[str]:
    """Among StyleGAN's resolutions, the largest comes first."""
    usual = {"train": 0, "validation": 1, "test": 2}

    def place(name: str) -> tuple[int, int, str]:
        return usual.get(name, 3), -int(name[1:]) if re.fullmatch(r"r\d\d", name) else 0, name

    return sorted(splits, key=place)


def checked_split_name(split: object) -> str | None:
    if not isinstance(split, str | None):
        raise UsageError(f"split must be a name such as 'train', not {split!r}.")
    return split


def canonical(split: str) -> str:
    return _SYNONYMS.get(split.lower(), split.lower())


def require_distinct_names(splits: Iterable[str]) -> None:
    """For splits that the data declares, which must not be merged."""
    first: dict[str, str] = {}
    for split in splits:
        if (other := first.setdefault(canonical(split), split)) != split:
            raise UsageError(
                f"There are splits called {other!r:.40} and {split!r:.40}, which mean the same "
                "here. Give the split that you want as the source, by itself."
            )


@lru_cache(maxsize=1024)
def without_split_words(name: str) -> str:
    return _WORD.sub(lambda word: "" if exact_split(word[0]) else word[0], name)


@lru_cache(maxsize=1024)
def exact_split(word: str) -> str:
    return _SYNONYMS.get(re.sub(r"[ _-]?(set|data)$", "", word.lower()), UNNAMED)


def is_plain_split_name(name: str) -> bool:
    """Whether it has only words such as "images" or "cifar" beside those of splits."""
    return (
        _COMPANIONS.fullmatch(re.sub(r"[\W\d_]", "", without_split_words(name)).lower()) is not None
    )


def _split_words(name: str) -> list[str]:
    # TensorFlow Datasets allows any name for a split. Those with hyphens need more evidence.
    tfds = SHARD_NAME.fullmatch(name)
    if tfds and re.fullmatch(r"[A-Za-z]\w*", tfds["split"]):
        return [canonical(tfds["split"])]
    return list(filter(None, map(exact_split, _WORD.findall(name))))


def split_named_in(name: str) -> str:
    """A name such as train_val is neither of those, and so is a split of its own."""
    return "_".join(dict.fromkeys(_split_words(name)))


def splits_of_folders(names: Sequence[str]) -> tuple[str, str]:
    """Of nested folders, the innermost that is called after a split, and that mentions one."""
    exact = next(filter(None, map(exact_split, reversed(names))), UNNAMED)
    return exact, next(filter(None, map(split_named_in, reversed(names))), UNNAMED)


def _splits_of_names(folder: AnyPath, names: Sequence[str]) -> list[str]:
    if len(names) > 1 and all(resolutions := list(map(_RESOLUTION.fullmatch, names))):
        return [match[1] for match in resolutions if match]
    words = [_split_words(name) for name in names]
    # A word that they all begin with is the dataset's own name, as in train_stations_val.
    while all(len(found) > 1 and found[0] == words[0][0] for found in words):
        words = [found[1:] for found in words]
    splits = ["_".join(dict.fromkeys(found)) for found in words]
    of_tfds = _tfds_splits(folder, names)
    splits = [of_tfds.get(name, split) for name, split in zip(names, splits, strict=True)]
    if all(splits):
        return splits
    guesses = [s or guess for s, guess in zip(splits, _run_together(folder, names), strict=True)]
    return guesses if len(set(guesses) - {UNNAMED}) > 1 else splits


def _tfds_splits(folder: AnyPath, names: Sequence[str]) -> dict[str, str]:
    """In pets-train-small the split is train-small if TFDS wrote it, but my-pets-train is train."""
    matches = list(filter(None, map(SHARD_NAME.fullmatch, names)))
    splits: defaultdict[str, set[str]] = defaultdict(set)
    for match in matches:
        splits[match["dataset"]].add(match["split"])
    if all(split.isalpha() for found in splits.values() for split in found):
        return {}
    is_described = edition_in(folder) is not None
    sure = {name for name, found in splits.items() if is_described or _are_variants(found)}
    return {match[0]: canonical(match["split"]) for match in matches if match["dataset"] in sure}


def _are_variants(splits: set[str]) -> bool:
    """Such are train and train-small, or test-easy and test-hard, but not train-1 and train-2."""
    if any(map(exact_split, splits)):
        return True
    stems = {re.sub(r"\d+", "", split) for split in splits}
    firsts = list(filter(None, (exact_split(stem.partition("-")[0]) for stem in stems)))
    return len(set(firsts)) < len(firsts)


def _run_together(folder: AnyPath, names: Sequence[str]) -> list[str]:
    """The split that each name has inside a longer word, if the rest of that word confirms it.

    "cifartest" is a test split beside "cifartrain" or "cifar_train". "contest" is not one.
    """
    words = {name: tuple(word.lower() for word in _WORD.findall(name)) for name in names}
    readings = {found: _readings(found) for found in set(words.values())}
    splits_beside: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for found in readings.values():
        for split, before, after in found:
            splits_beside[before, after].add(split)
    known = {word for found in readings if any(map(exact_split, found)) for word in found}
    known = {word for word in [*known, folder.name.lower()] if len(word) > 2}

    def is_confirmed(before: str, after: str) -> bool:
        return len(splits_beside[before, after]) > 1 or all(
            rest in known or _COMPANIONS.fullmatch(rest) for rest in (before, after)
        )

    return [
        next((split for split, *rest in readings[words[name]] if is_confirmed(*rest)), UNNAMED)
        for name in names
    ]


def _readings(words: Sequence[str]) -> list[tuple[str, str, str]]:
    """Each split whose word is inside one of these, longest first, with the letters around it."""
    return [
        (_SYNONYMS[inner], word[: match.start()], word[match.end() :])
        for inner in sorted(_SYNONYMS, key=len, reverse=True)
        for word in words
        if inner in word and not exact_split(word)
        for match in re.finditer(inner, word)
    ]


def group_by_split(
    shards: Sequence[AnyPath], root: AnyPath, declared: Mapping[AnyPath, str]
) -> dict[str, list[AnyPath]]:
    """`root` is the folder that was searched. Folders above it say nothing about splits."""
    folders = by_folder(map(final_place, shards))
    above = {folder: splits_of_folders(parts_below(folder, root) or ()) for folder in folders}
    exact = {folder: splits[0] for folder, splits in above.items()}
    do_folders_differ = len(set(exact.values())) > 1

    split_of = {}
    for folder, members in folders.items():
        named = _splits_of_names(folder, [shard.name for shard in members])
        named = [declared.get(s, n) for s, n in zip(members, named, strict=True)]
        fallback = above[folder][1] or exact_split(root.name)
        # A script run once for each split often gives every file the same prefix.
        are_named_alike = len(set(named)) == 1
        of_folder = exact[folder]
        for shard, split in zip(members, named, strict=True):
            if of_folder and (are_named_alike or not split):
                split = of_folder
            elif of_folder not in (UNNAMED, split) and do_folders_differ:
                raise UsageError(
                    f"{printable(shard)} is named for the {split} split, but lies in the folder of "
                    f"the {of_folder} split. Rename it, or list the files that you mean."
                )
            split_of[shard] = split or fallback

    groups: defaultdict[str, list[AnyPath]] = defaultdict(list)
    for shard in shards:
        groups[split_of[final_place(shard)]].append(shard)
    return dict(groups)
