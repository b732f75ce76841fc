"""Which split a shard belongs to, judged by its name and its folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tonearm._dataset.packed import packed_entries
from tonearm._records.manifest import final_place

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


def canonical(split: str) -> str:
    return _SYNONYMS.get(split.lower(), split.lower())


def without_split_words(name: str) -> str:
    return _WORD.sub(lambda word: "" if exact_split(word[0]) else word[0], name)


def exact_split(word: str) -> str:
    return _SYNONYMS.get(re.sub(r"[ _-]?(set|data)$", "", word.lower()), UNNAMED)


def split_named_in(name: str) -> str:
    if tfds := _TFDS_NAME.fullmatch(name):
        return canonical(tfds[1])
    # The last word wins, since the dataset's own name comes first.
    return next(filter(None, map(exact_split, reversed(_WORD.findall(name)))), UNNAMED)


def group_by_split(shards: Sequence[Path], root: Path) -> dict[str, list[Path]]:
    """`root` is the folder that was searched. Folders above it say nothing about splits."""
    in_folder: defaultdict[Path, set[str]] = defaultdict(set)
    for shard in shards:
        in_folder[shard.parent].add(split_named_in(shard.name))

    packed = packed_entries(shards)
    groups: defaultdict[str, list[Path]] = defaultdict(list)
    for shard in shards:
        folders = shard.parent.relative_to(root).parts[::-1]
        # A script run once for each split often gives every file the same prefix, so a folder
        # called "val" outranks the names in it, unless those tell several splits apart.
        outranks = len(in_folder[shard.parent] - {UNNAMED}) <= 1
        entry = packed.get(final_place(shard))
        clues = [
            *(exact_split(folder) for folder in folders if outranks),
            entry.split if entry else UNNAMED,
            split_named_in(shard.name),
            *map(split_named_in, folders),
            exact_split(root.name) if outranks else None,
        ]
        groups[next(filter(None, clues), UNNAMED)].append(shard)
    return dict(groups)
