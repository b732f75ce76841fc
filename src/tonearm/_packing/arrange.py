"""Which split each item goes to, and in what order. All of it follows from the seed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from tonearm._dataset.locate.splits import UNNAMED
from tonearm._errors import UsageError, counted, listing, printable, warn
from tonearm._packing.holding_out import group_name, held_out, nothing_held_out, seeded_order
from tonearm._packing.items import Collection, Part


@dataclass(frozen=True)
class Arrangement:
    split: str | None
    val_fraction: float | None
    seed: int
    shuffle: bool


def arrange(
    collection: Collection,
    arrangement: Arrangement,
    split_of_group: Mapping[Hashable, str] | None = None,
) -> dict[str, Part]:
    """`split_of_group` is given when adding to a set, whose groups stay where they are."""
    parts = _named(collection.parts, arrangement.split)
    settled: dict[str, Part] = {}
    if split_of_group and "train" in parts and arrangement.split is None:
        parts["train"], settled = _with_their_groups(parts["train"], collection, split_of_group)
    if fraction := arrangement.val_fraction:
        if "validation" in parts or "train" not in parts:
            raise UsageError(
                "--val-fraction makes a validation split from a training split, but the source "
                f"has: {listing(parts)}. --split train packs only one part, as training."
            )
        train = parts["train"]
        chosen = held_out(train, collection, fraction, arrangement.seed)
        if not chosen.any() and split_of_group is None:
            raise nothing_held_out(train, collection, fraction)
        parts |= {"train": train.take(~chosen), "validation": train.take(chosen)}
    for name, part in settled.items():
        parts[name] = parts[name].followed_by(part) if name in parts else part
    if collection.group is not None:
        _warn_of_divided_groups(parts, collection.group, split_of_group or {})
    usual = ["train", "validation", "test"]
    names = [name for name in usual if name in parts] + sorted(parts.keys() - set(usual))
    parts = {name: parts[name] for name in names if len(parts[name])}
    if not arrangement.shuffle:
        return parts
    seed = arrangement.seed
    return {name: part.take(seeded_order(len(part), seed, name)) for name, part in parts.items()}


def _with_their_groups(
    part: Part, collection: Collection, split_of_group: Mapping[Hashable, str]
) -> tuple[Part, dict[str, Part]]:
    """The items of new groups, and the others by the split that their group is in."""
    cells = part.columns.get(collection.group or "", [None] * len(part))
    splits = np.array([split_of_group.get(group_name(cell), "") for cell in cells], str)
    settled = {name: part.take(splits == name) for name in set(splits.tolist()) - {""}}
    return part.take(splits == ""), settled


def _named(parts: dict[str, Part], split: str | None) -> dict[str, Part]:
    if len(parts) == 1:
        ((name, part),) = parts.items()
        return {split or name or "train": part}
    if split is not None:
        if split not in parts:
            raise UsageError(f"The source has no split {split!r}, only: {listing(parts)}.")
        return {split: parts[split]}
    if UNNAMED in parts and "train" in parts:
        raise UsageError(
            f"Part of the source names no split, such as {parts[UNNAMED].describe(0)}. "
            "Rename it, or choose one split with --split."
        )
    return {name or "train": part for name, part in parts.items()}


def _warn_of_divided_groups(
    parts: Mapping[str, Part], key: str, earlier: Mapping[Hashable, str]
) -> None:
    """Held-out splits that the source itself gives are followed, even where they divide a group."""
    homes = dict(earlier)
    divided = {}
    for split, part in parts.items():
        for group in dict.fromkeys(map(group_name, part.columns.get(key, ()))):
            if group is not None and homes.setdefault(group, split) != split:
                divided[group] = split
    for group, split in divided.items():
        warn(
            f"The source's own splits divide {counted(len(divided), 'group')}: {printable(key)} "
            f"{group!r:.60} is in both {homes[group]} and {split}."
        )
        break
