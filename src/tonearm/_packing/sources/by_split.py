"""A source for each split, as in `pack({"train": a, "validation": b}, out)`."""

from collections.abc import Mapping
from dataclasses import replace

from tonearm._errors import TonearmError, UsageError, listing
from tonearm._packing.items import Collection, Part
from tonearm._packing.sources.joining import join_by_name


def join_splits(collections: Mapping[str, Collection]) -> Collection:
    """Each collection becomes the split that it is given under."""
    parts = {split: _only_part(split, found) for split, found in collections.items()}
    first, *others = every = list(collections.values())
    labelled = {split: found for split, found in collections.items() if found.task or found.classes}
    tasks = {split: (found.task, set(found.value_keys)) for split, found in labelled.items()}
    if any(task != next(iter(tasks.values())) for task in tasks.values()):
        kinds = (f"{split} is for {found.purpose}" for split, found in labelled.items())
        raise UsageError(f"All the splits must be for the same task, but {listing(kinds)}.")
    names_files: dict[str, bytes] = {}
    for found in every:
        for name, content in found.names_files.items():
            if names_files.setdefault(name, content) != content:
                raise TonearmError(
                    f"The splits name their targets' classes differently, in {name}. "
                    "Pack each split by itself."
                )
    parts, classes = join_by_name(parts, {s: c.class_names for s, c in collections.items()})
    return replace(
        next(iter(labelled.values()), first),
        kind=" and ".join(dict.fromkeys(found.kind for found in (first, *others))),
        parts=parts,
        classes=classes,
        turn_upright=True,
        images_without_label=[name for found in every for name in found.images_without_label],
        other_files=[name for found in every for name in found.other_files],
        names_files=names_files,
    )


def _only_part(split: str, collection: Collection) -> Part:
    parts = collection.parts
    if len(parts) > 1 and split not in parts:
        raise UsageError(f"The source of {split} holds several other splits: {listing(parts)}.")
    part = parts[split] if len(parts) > 1 else next(iter(parts.values()))
    if not len(part):
        raise TonearmError(f"The source of {split} has no images.")
    return replace(part, turn_upright=collection.turn_upright)
