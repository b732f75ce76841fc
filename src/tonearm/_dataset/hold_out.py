"""Choosing a validation split. Identical files, and the records of a group, stay on one side."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import closing

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, warn
from tonearm._parallel import ordered_map, usable_cpus
from tonearm._progress import progress_bar
from tonearm._records.features import Example, Numbers, Values
from tonearm._schema.class_map import MISSING, tidy

_MAX_VALUE_BINS = 10
_RECORDS_A_TASK = 64


def seeded_order(count: int, seed: int, purpose: str) -> Numbers:
    return _native.shuffled(count, seed, zlib.crc32(purpose.encode()), 0, count)


def digest_of(*parts: bytes | np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return digest.digest()[:16]


def image_digests(split: Split) -> list[Hashable]:
    """By position. Each is the same for identical files, and a bad record has its number."""

    def digest(record: int, example: Example | Exception) -> Hashable:
        if isinstance(example, Exception):
            return record
        image = split.parts[split.part_of(record)[0]].image
        stored = [example.get(key, []) for key in image.keys]
        return digest_of(*(p for v in stored for p in (v if isinstance(v, list) else [v])))

    def some(start: int) -> list[Hashable]:
        own = records[start : start + _RECORDS_A_TASK]
        return list(map(digest, own, split.source.examples(own)))

    records, found = split.records_at(np.arange(len(split))).tolist(), []
    starts, threads = range(0, len(records), _RECORDS_A_TASK), usable_cpus()
    tasks = ordered_map(some, starts, threads, "tonearm-digest", ahead=2 * threads)
    with closing(tasks), progress_bar("Comparing images", len(records)) as advance:
        for digests in tasks:
            found += digests
            advance(len(digests))
    return found


def group_name(cell: Values) -> str | None:
    """Equal for 7, 7.0 and "007", and for "p7" and "P7". Joining too much leaks nothing."""
    if len(cell) == 0:
        return None
    value = cell[0].decode(errors="replace") if isinstance(cell, list) else cell[0].item()
    name = tidy(str(value)).casefold().removesuffix(".0")
    return (name.lstrip("0") or "0") if name.isdecimal() else None if name in ("", "nan") else name


def groups_of(split: Split, key: str) -> list[Hashable]:
    """By position. A bad record has its number."""
    found: list[Hashable] = []
    for records, batch in split.source.scan([key], split.records):
        failed = set(batch.failed_slots())
        for slot, name in enumerate(map(group_name, batch.feature_values(0))):
            if name is None and slot not in failed:
                place = split.source.location(int(records[slot]))
                raise TonearmError(f"{place}: there is no {key!r} to group this record by.")
            found.append(name or int(records[slot]))
    return found


def rarest_tags(tags: Sequence[Sequence[int]]) -> Numbers:
    """Strata for images with several labels."""
    counts = Counter(tag for ids in tags for tag in ids)
    return np.array([min(ids, key=counts.__getitem__, default=MISSING) for ids in tags], np.int64)


def quantiles(values: npt.ArrayLike) -> Numbers:
    """Strata for values to regress."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    return ranks * min(len(ranks) // 10 + 1, _MAX_VALUE_BINS) // len(ranks)


def held_out(
    strata: Numbers,
    digests: Sequence[Hashable],
    groups: Sequence[Hashable] | None,
    fraction: float,
    seed: int,
    *,
    keep_each: bool = True,
) -> npt.NDArray[np.bool_]:
    """A mask with that share of each stratum. `keep_each` leaves some of each for training."""
    if groups is not None:
        return _whole_groups(linked(groups, digests), strata, fraction, seed, keep_each)
    first: dict[Hashable, int] = {}
    twins = np.array([first.setdefault(one, n) for n, one in enumerate(digests)], np.int64)
    distinct = np.unique(twins)
    return np.isin(twins, distinct[_stratified(strata[distinct], fraction, seed)])


def linked(groups: Sequence[Hashable], digests: Sequence[Hashable]) -> list[Hashable]:
    """Groups that share an image become one."""
    parents: dict[Hashable, Hashable] = {}

    def root(group: Hashable) -> Hashable:
        while group in parents:
            parents[group] = parents.get(parents[group], parents[group])
            group = parents[group]
        return group

    first: dict[Hashable, Hashable] = {}
    for group, digest in zip(groups, digests, strict=True):
        if (own := root(group)) != (other := root(first.setdefault(digest, group))):
            parents[own] = other
    return list(map(root, groups))


def _stratified(labels: Numbers, fraction: float, seed: int) -> npt.NDArray[np.bool_]:
    """That share of each class, to within one, and never the whole of a class."""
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
    groups: list[Hashable], strata: Numbers, fraction: float, seed: int, keep_each: bool
) -> npt.NDArray[np.bool_]:
    """Takes groups in a random order, while each brings the classes nearer to their shares."""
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
    return np.array([group in taken for group in groups], bool)
