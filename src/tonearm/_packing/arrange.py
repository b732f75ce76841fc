"""Which split each item goes to, and in what order. All of it follows from the seed."""

from collections.abc import Hashable, Mapping

from tonearm._dataset.locate.splits import UNNAMED
from tonearm._errors import UsageError, counted, listing, printable, warn
from tonearm._packing.holding_out import group_name, held_out, nothing_held_out, seeded_order
from tonearm._packing.items import Collection, Part


def arrange(
    collection: Collection,
    split: str | None,
    val_fraction: float | None,
    seed: int,
    *,
    shuffle: bool,
) -> dict[str, Part]:
    parts = _named(collection.parts, split)
    if val_fraction:
        if "validation" in parts or "train" not in parts:
            raise UsageError(
                "--val-fraction makes a validation split from a training split, but the source "
                f"has: {listing(parts)}. --split train packs only one part, as training."
            )
        train = parts["train"]
        chosen = held_out(train, collection, val_fraction, seed)
        if not chosen.any():
            raise nothing_held_out(train, collection, val_fraction)
        parts |= {"train": train.take(~chosen), "validation": train.take(chosen)}
    if collection.group is not None:
        _warn_of_divided_groups(parts, collection.group)
    usual = ["train", "validation", "test"]
    names = [name for name in usual if name in parts] + sorted(parts.keys() - set(usual))
    if not shuffle:
        return {name: parts[name] for name in names}
    return {name: parts[name].take(seeded_order(len(parts[name]), seed, name)) for name in names}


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


def _warn_of_divided_groups(parts: Mapping[str, Part], key: str) -> None:
    """Splits that the source itself gives are followed, even where they divide a group."""
    homes: dict[Hashable, str] = {}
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
