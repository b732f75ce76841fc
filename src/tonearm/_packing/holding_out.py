"""Choosing the items that `val_fraction` holds out."""

import zlib
from collections import Counter
from collections.abc import Hashable

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import UsageError, counted, warn
from tonearm._packing.items import Collection, Part
from tonearm._packing.numbering import tidy
from tonearm._records.features import Numbers, Values
from tonearm._records.manifest import TAG_IDS_KEY
from tonearm._schema.class_map import MISSING

_MAX_VALUE_BINS = 10


def seeded_order(count: int, seed: int, purpose: str) -> Numbers:
    return _native.shuffled(count, seed, zlib.crc32(purpose.encode()), 0, count)


def group_name(cell: Values | None) -> Hashable:
    """Equal for 7, 7.0 and "007", and for "p7" and "P7". Joining too much leaks nothing."""
    if cell is None or len(cell) == 0:
        return None
    value = cell[0].decode(errors="replace") if isinstance(cell, list) else cell[0].item()
    name = tidy(str(value)).casefold().removesuffix(".0")
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def held_out(
    part: Part, collection: Collection, fraction: float, seed: int
) -> npt.NDArray[np.bool_]:
    """The repeats of an item stay together, or it would be validated on after being trained on."""
    if not len(part):
        return np.zeros(0, bool)
    first = np.sort(np.unique(part.positions, return_index=True)[1])
    distinct = part.take(first)
    strata = _strata(distinct, collection)
    if collection.group is None or collection.group not in part.columns:
        chosen = _stratified(strata, fraction, seed)
    else:
        groups = list(map(group_name, distinct.columns[collection.group]))
        chosen = _whole_groups(groups, strata, fraction, seed, keep_each=not collection.value_keys)
    return np.isin(part.positions, distinct.positions[chosen])


def _strata(part: Part, collection: Collection) -> Numbers:
    """Each item's class, its rarest tag, or the quantile of its first value."""
    if TAG_IDS_KEY in part.columns:
        tags: list[list[int]] = [
            [] if ids is None else ids.tolist() for ids in part.columns[TAG_IDS_KEY]
        ]
        counts = Counter(tag for ids in tags for tag in ids)
        return np.array([min(ids, key=counts.__getitem__, default=MISSING) for ids in tags])
    if collection.value_keys and collection.value_keys[0] in part.columns:
        values = [np.nan if v is None else v[0] for v in part.columns[collection.value_keys[0]]]
        ranks = np.argsort(np.argsort(values, kind="stable"))
        return ranks * min(len(part) // 10 + 1, _MAX_VALUE_BINS) // len(part)
    return part.labels


def _stratified(labels: Numbers, fraction: float, seed: int) -> npt.NDArray[np.bool_]:
    """A mask with that share of each class, to within one, and never the whole of a class."""
    mixed = seeded_order(len(labels), seed, "held out")
    by_class = mixed[np.argsort(labels[mixed], kind="stable")]
    chosen = np.zeros(len(labels), bool)
    start = 0
    for count in np.unique(labels, return_counts=True)[1].tolist():
        # Rounding the running total keeps many small classes from all rounding one way.
        share = round((start + count) * fraction) - round(start * fraction)
        chosen[by_class[start : start + min(share, count - 1)]] = True
        start += count
    return chosen


def _whole_groups(
    groups: list[Hashable], strata: Numbers, fraction: float, seed: int, *, keep_each: bool
) -> npt.NDArray[np.bool_]:
    """Takes groups in a random order, while each brings the classes nearer to their shares.

    `keep_each` leaves some of every class for training, unless too little is then held out.
    """
    members: dict[Hashable, Counter[int]] = {}
    for group, stratum in zip(groups, strata.tolist(), strict=True):
        members.setdefault(group, Counter())[stratum] += 1
    names = list(members)
    names = [names[number] for number in seeded_order(len(names), seed, "held out")]
    totals, wanted = Counter(strata.tolist()), fraction * len(groups)
    held: Counter[int] = Counter()
    taken: set[Hashable] = set()
    count = 0

    def helps_classes(group: Hashable) -> bool:
        """Whether the squared distances from the shares, each over its class's size, shrink."""
        changes = (
            n * (2 * (held[s] - fraction * totals[s]) + n) / totals[s]
            for s, n in members[group].items()
        )
        return sum(changes) < 0

    def empties_a_class(group: Hashable) -> bool:
        return any(held[s] + n == totals[s] and s != MISSING for s, n in members[group].items())

    for balanced, guarded in ((True, keep_each), (False, keep_each), (False, False)):
        if not guarded and keep_each and 2 * count >= wanted:
            break
        for group in names:
            size = members[group].total()
            if group in taken or count + size / 2 > wanted or count + size == len(groups):
                continue
            if (balanced and not helps_classes(group)) or (guarded and empties_a_class(group)):
                continue
            taken.add(group)
            held.update(members[group])
            count += size
    if not taken and len(names) > 1 and wanted >= 1:
        smallest = min(names, key=lambda g: (keep_each and empties_a_class(g), members[g].total()))
        taken.add(smallest)
        held.update(members[smallest])
    if keep_each and (lost := [s for s, n in held.items() if n == totals[s] and s != MISSING]):
        warn(
            f"Holding out whole groups leaves {len(lost):,} of the classes with nothing to "
            "train on."
        )
    return np.array([group in taken for group in groups])


def nothing_held_out(part: Part, collection: Collection, fraction: float) -> UsageError:
    groups = ""
    if collection.group is not None and collection.group in part.columns:
        groups = (
            f" in {counted(len(set(map(group_name, part.columns[collection.group]))), 'group')}"
        )
    count = len(np.unique(part.positions))
    return UsageError(
        f"--val-fraction {fraction} of {count:,} images{groups} leaves none for validation."
    )
