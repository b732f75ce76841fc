"""Which split each item goes to, and in what order. All of it follows from the seed."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tonearm._dataset.hold_out import (
    groups_of,
    held_out,
    linked,
    quantiles,
    rarest_tags,
    seeded_order,
)
from tonearm._errors import UsageError, counted, listing, option
from tonearm._packing.collect import Collection, Part, task_of
from tonearm._packing.items import class_key
from tonearm._records.features import Numbers
from tonearm._sources.splits import in_usual_order
from tonearm.targets import MultiLabel


@dataclass(frozen=True)
class Arrangement:
    val_fraction: float | None
    seed: int
    shuffle: bool
    # Whether the user named the split.
    is_chosen: bool


@dataclass
class Placed:
    """What the set that is added to decides."""

    # The items that it has already.
    repeats: list[int] = field(default_factory=list)
    # The split of each item whose image is in the set, and of each group.
    twins: dict[int, str] = field(default_factory=dict)
    groups: Mapping[Hashable, str] = field(default_factory=dict)


def arrange(
    collection: Collection, arrangement: Arrangement, placed: Placed | None = None
) -> dict[str, Numbers]:
    """Each split's items, by their numbers in `collection.items()`."""
    names = [part.name or "train" for part in collection.parts]
    if arrangement.val_fraction and ("validation" in names or "train" not in names):
        raise UsageError(
            f"{option('val_fraction')} makes a validation split from a training split, but the "
            f"source has: {listing(names)}. {option('split', 'train')} packs only that part."
        )
    members: defaultdict[str, list[int]] = defaultdict(list)
    start = 0
    for part, name in zip(collection.parts, names, strict=True):
        numbers = range(start, start := start + len(part.records))
        homes = _homes(collection, part, name, numbers, arrangement, placed)
        for number, home in zip(numbers, homes, strict=True):
            if home:
                members[home].append(number)
    splits = {name: np.array(members[name], np.int64) for name in in_usual_order(members)}
    if not arrangement.shuffle:
        return splits
    return {n: own[seeded_order(len(own), arrangement.seed, n)] for n, own in splits.items()}


def _homes(
    collection: Collection,
    part: Part,
    name: str,
    numbers: range,
    arrangement: Arrangement,
    placed: Placed | None,
) -> list[str]:
    """The split of each of a part's items, or "" for one that is left out."""
    homes, fraction = [name] * len(numbers), arrangement.val_fraction if name == "train" else None
    if not (fraction or placed):
        return homes
    known, groups = placed or Placed(), None
    if part.split and collection.group in part.split.features and name == "train":
        groups = groups_of(part.split, str(collection.group))
    if groups and placed and not arrangement.is_chosen:
        known = _with_groups(known, numbers, groups, part.origin.digests(part.records))
    repeats, free = set(known.repeats), []
    for position, number in enumerate(numbers):
        home = "" if number in repeats else known.twins.get(number)
        if home is None:
            free.append(position)
        else:
            homes[position] = home
    if fraction and free:
        task, _ = task_of(collection.targets, collection.classes is not None)
        chosen = held_out(
            _strata(collection, part, np.array(free)),
            part.origin.digests(part.records[free]),
            groups and [groups[position] for position in free],
            fraction,
            arrangement.seed,
            keep_each=task != "regression",
        )
        if not chosen.any() and placed is None:
            grouped = f" in {counted(len(set(groups)), 'group')}" if groups else ""
            raise UsageError(
                f"{option('val_fraction', fraction)} of {len(free):,} images{grouped} leaves none "
                "for validation. Identical images count as one."
            )
        for position in np.array(free)[chosen].tolist():
            homes[position] = "validation"
    return homes


def _with_groups(
    placed: Placed, numbers: range, groups: list[Hashable], digests: list[Hashable]
) -> Placed:
    """A split that is known for one item holds for its copies, and then for its linked groups."""
    rows = list(zip(numbers, groups, digests, linked(groups, digests), strict=True))
    of_image = {digest: placed.twins[n] for n, _, digest, _ in rows if n in placed.twins}
    of_root: dict[Hashable, str] = {}
    for _, group, digest, root in rows:
        if home := of_image.get(digest) or placed.groups.get(group):
            of_image[digest] = home
            of_root.setdefault(root, home)
    homes = {n: of_image.get(digest) or of_root.get(root) for n, _, digest, root in rows}
    return replace(placed, twins={number: home for number, home in homes.items() if home})


def _strata(collection: Collection, part: Part, positions: Numbers) -> Numbers:
    """Each item's class, its rarest tag, or the quantile of its first value."""
    task, keys = task_of(collection.targets, collection.classes is not None)
    tags = (class_key(one) for one in collection.targets.values() if isinstance(one, MultiLabel))
    key = keys[0] if keys else next(tags, None)
    if not (task and key and part.split):
        return part.labels[positions]
    rows = [row for (row,) in part.split.source.rows(key, records=part.records[positions])]
    if task == "regression":
        return quantiles(
            [row[0] if len(row) and not isinstance(row, list) else np.nan for row in rows]
        )
    ids: dict[Hashable, int] = {}
    return rarest_tags(
        [
            [ids.setdefault(t, len(ids)) for t in row] if isinstance(row, list) else row.tolist()
            for row in rows
        ]
    )
