"""Which split a shard belongs to, judged by its name and its folders."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tonearm._dataset.locate.packed import packed_entries
from tonearm._errors import UsageError, printable
from tonearm._records.manifest import final_place
from tonearm._storage.places import AnyPath, parts_below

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
# TensorFlow Datasets allows any split name, and puts it here.
_TFDS_NAME = re.compile(r"\w+-([A-Za-z]\w*)\.tfrecord-\d+-of-\d+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_RUN_TOGETHER = re.compile(r"train|test|val", re.IGNORECASE)


def canonical(split: str) -> str:
    return _SYNONYMS.get(split.lower(), split.lower())


def without_split_words(name: str) -> str:
    return _WORD.sub(lambda word: "" if exact_split(word[0]) else word[0], name)


def exact_split(word: str) -> str:
    return _SYNONYMS.get(re.sub(r"[ _-]?(set|data)$", "", word.lower()), UNNAMED)


def _split_words(name: str) -> list[str]:
    if tfds := _TFDS_NAME.fullmatch(name):
        return [canonical(tfds[1])]
    return list(filter(None, map(exact_split, _WORD.findall(name))))


def split_named_in(name: str) -> str:
    """A name such as train_val is neither of those, and so is a split of its own."""
    return "_".join(dict.fromkeys(_split_words(name)))


def _splits_of_names(names: Sequence[str]) -> list[str]:
    """For the files of one folder."""
    words = [_split_words(name) for name in names]
    # A word that they all begin with is the dataset's own name, as in train_stations_val.
    while all(len(found) > 1 and found[0] == words[0][0] for found in words):
        words = [found[1:] for found in words]
    splits = ["_".join(dict.fromkeys(found)) for found in words]
    # "cifartest" alone may be an accident of spelling, but not beside "cifartrain".
    hidden = [_RUN_TOGETHER.search(name) for name in names]
    guesses = [
        s or (canonical(h[0]) if h else UNNAMED) for s, h in zip(splits, hidden, strict=True)
    ]
    return guesses if len(set(guesses) - {UNNAMED}) > 1 else splits


def group_by_split(shards: Sequence[AnyPath], root: AnyPath) -> dict[str, list[AnyPath]]:
    """`root` is the folder that was searched. Folders above it say nothing about splits."""
    by_folder: defaultdict[AnyPath, list[AnyPath]] = defaultdict(list)
    for shard in map(final_place, shards):
        by_folder[shard.parent].append(shard)
    above = {folder: (parts_below(folder, root) or ())[::-1] for folder in by_folder}
    exact = {f: next(filter(None, map(exact_split, parts)), UNNAMED) for f, parts in above.items()}
    packed = packed_entries(shards)

    split_of = {}
    for folder, members in by_folder.items():
        named = _splits_of_names([shard.name for shard in members])
        named = [packed[s].split if s in packed else n for s, n in zip(members, named, strict=True)]
        fallback = next(filter(None, map(split_named_in, above[folder])), exact_split(root.name))
        for shard, split in zip(members, named, strict=True):
            # A script run once for each split often gives every file the same prefix.
            if exact[folder] and (len(set(named)) == 1 or not split):
                split = exact[folder]
            elif exact[folder] not in (UNNAMED, split) and len(set(exact.values())) > 1:
                raise UsageError(
                    f"{printable(shard)} is named for the {split} split, but lies in the folder of "
                    f"the {exact[folder]} split. Rename it, or list the files that you mean."
                )
            split_of[shard] = split or fallback

    groups: defaultdict[str, list[AnyPath]] = defaultdict(list)
    for shard in shards:
        groups[split_of[final_place(shard)]].append(shard)
    return dict(groups)
