"""Giving the splits of existing records one numbering of their classes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tonearm._errors import TonearmError
from tonearm._packing.items import Part, as_cells
from tonearm._packing.numbering import number_labels, tidy
from tonearm._records.manifest import TAG_IDS_KEY
from tonearm._schema.class_map import MISSING


def join_by_name(
    parts: Mapping[str, Part], names: Mapping[str, list[str]]
) -> tuple[dict[str, Part], dict[int, str]]:
    """`names` are each split's own. Where they disagree, the training split keeps its numbers."""
    known: dict[int, str] = {}
    joined = dict(parts)
    for split in sorted(parts, key=lambda split: split != "train"):
        # A label with no name of its own is called by its number.
        own = {n: name for n, name in enumerate(names[split]) if name != str(n)}
        numbers = {name: number for number, name in known.items()}
        if all(
            known.get(n) == name or not (n in known or name in numbers) for n, name in own.items()
        ):
            known |= own
            continue
        unnamed = used_labels(parts[split]) - own.keys()
        if unnamed or len(numbers) < len(known) or len(set(own.values())) < len(own):
            raise TonearmError(
                f"The {split} split numbers its classes differently from the others, and some "
                "classes have no unique name to match them by. Pack each split by itself."
            )
        following = max(max(known) + 1, len(names.get("train", [])))
        for name in own.values():
            if name not in numbers:
                numbers[name], known[following] = following, name
                following += 1
        joined[split] = mapped(parts[split], {n: numbers[name] for n, name in own.items()})
    count = max(map(len, names.values()))
    return joined, {n: str(n) for n in range(count)} | known


def renumbered(part: Part, known: Mapping[int, str], classes: Mapping[int, str]) -> Part:
    """Labels that have names follow them to their new numbers. Bare numbers stay."""
    names = {label: tidy(known.get(label, str(label))) for label in sorted(used_labels(part))}
    if all(classes.get(label) == name for label, name in names.items()):
        return part
    numbers, _ = number_labels(Counter(names.values()), classes, lambda _: "The records")
    return mapped(part, {label: numbers[name] for label, name in names.items()})


def used_labels(part: Part) -> set[int]:
    """The numbers of its classes, or of its tags."""
    lists = (ids.tolist() for ids in part.columns.get(TAG_IDS_KEY, ()) if ids is not None)
    return set(np.unique(part.labels).tolist()).union(*lists) - {MISSING}


def mapped(part: Part, numbers: Mapping[int, int]) -> Part:
    if TAG_IDS_KEY in part.columns:
        tags = [
            None if ids is None else np.array(sorted({numbers[n] for n in ids.tolist()}), np.int64)
            for ids in part.columns[TAG_IDS_KEY]
        ]
        return replace(part, columns={**part.columns, TAG_IDS_KEY: as_cells(tags)})
    labels, inverse = np.unique(part.labels, return_inverse=True)
    new = np.array([numbers.get(label, MISSING) for label in labels.tolist()], np.int64)
    return replace(part, labels=new[inverse])
