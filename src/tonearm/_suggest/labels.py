"""What labels that are written as text may be, other than one class each."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence

from tonearm._records.features import OBJECT_PREFIX, Values
from tonearm._schema.class_map import whole_number
from tonearm._schema.label import are_one_hot, is_whole
from tonearm._schema.sample import Sample, words_of

_INTEGER_LIST = re.compile(r"[\[({]? ?-?\d+(\.0)?( ?[ ,;|] ?-?\d+(\.0)?)+[,;|]? ?[\])}]?")
_QUOTED_LIST = re.compile(r"""[\[({] ?(['"]).*\1 ?,? ?(['"]).+\2 ?[\])}]""")
_BRACKETS_AND_QUOTES = "[](){}'\" "
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]{1,30})?([eE][+-][0-9]{1,2})?")
_NOT_A_CLASS = re.compile(
    r"[hwc]|height|width|depth|channels?|bands|rows|cols|key|uuid|hash|sha|md|url|path|file"
    r"|filename|format|dtype|colorspace|shape|size|txt|text|caption|json"
)
# A feature whose key ends in one of these could be the class only if its values recur.
_IDENTIFIER = re.compile(r"id|index|idx|name")
_BOX = re.compile(r"(?i)box(es)?$|[xy]_?m(in|ax)s?$")
# Fewer records than this may all be of one class, or each of its own, by chance.
_MIN_RECORDS = 8


def label_candidates(sample: Sample) -> list[str]:
    """The features that could be the class, with those of the fewest values first."""
    counts = {}
    for key in sample.keys:
        values, is_text = sample.values(key), sample.holds_text(key)
        is_number_or_text = is_text or all(map(_is_whole_number, values))
        if not (sample.is_single(key) and is_number_or_text) and not holds_one_hot(sample, key):
            continue
        *others, last = [word for word in words_of(key) if not word.isdigit()] or [key]
        if _NOT_A_CLASS.fullmatch(last) or key.startswith(("original/", "__", OBJECT_PREFIX)):
            continue
        distinct, is_enough = len(set(map(tuple, values))), len(values) >= _MIN_RECORDS
        if distinct == 1 and is_enough:
            continue
        if {"class", "label", "category"} & {*others, last}:
            counts[key] = 0
        elif _IDENTIFIER.fullmatch(last):
            if 1 < distinct <= len(values) // 2 and "file" not in others:
                counts[key] = distinct
        elif not (is_text and is_enough and distinct == len(values)):
            counts[key] = distinct
    return sorted(counts, key=counts.__getitem__)


def holds_one_hot(sample: Sample, key: str) -> bool:
    rows = [values for values in sample.values(key) if not isinstance(values, list)]
    are_numbers = len(rows) == len(sample.values(key)) > 0
    return are_numbers and are_one_hot(rows) and not _is_per_object(key, sample)


def _is_per_object(key: str, sample: Sample) -> bool:
    """Whether it has a value for each box."""
    sizes = {k: 4 if re.search(r"(?i)box(es)?$", k) else 1 for k in sample.keys if _BOX.search(k)}
    return key.startswith((OBJECT_PREFIX, "objects/")) or any(
        all(len(e.get(box, ())) == size * len(e.get(key, ())) for e in sample.examples)
        for box, size in sizes.items()
    )


def _is_whole_number(values: Values) -> bool:
    return not isinstance(values, list) and is_whole(values[0])


def go_together(pairs: Iterable[tuple[Hashable, Hashable]]) -> bool:
    """Whether each value on one side has exactly one value on the other."""
    distinct = set(pairs)
    return len(distinct) == len({a for a, _ in distinct}) == len({b for _, b in distinct})


def is_numbered_apart(rows: Sequence[tuple[Hashable, Hashable, Hashable]]) -> bool:
    """Whether each shard has one name for each number, and yet the shards disagree.

    A row is a shard, a number and a text. Texts that seldom recur are notes rather than names.
    """
    by_shard: dict[Hashable, set[tuple[Hashable, Hashable]]] = {}
    for shard, number, text in rows:
        by_shard.setdefault(shard, set()).add((number, text))
    several = [pairs for pairs in by_shard.values() if len(pairs) > 1]
    return (
        2 * len(set(rows)) <= len(rows)
        and all(map(go_together, several))
        and not go_together(pair for pairs in several for pair in pairs)
    )


def _made_of_others(labels: Collection[str], separators: str) -> list[str]:
    pattern = re.compile(f"[{separators}]")
    parts = {
        label: {part.strip(_BRACKETS_AND_QUOTES) for part in pattern.split(label)} - {""}
        for label in labels
    }
    alone = {min(found) for found in parts.values() if len(found) == 1}
    return [label for label, found in parts.items() if len(found) > 1 and found <= alone]


def several_in_one(labels: Collection[str]) -> str | None:
    """A label that is a list of others, such as "cat;dog" beside "cat" and "dog"."""
    words = [label for label in labels if not _NUMBER.fullmatch(label)]
    found = [x for x in words if _INTEGER_LIST.fullmatch(x) or _QUOTED_LIST.fullmatch(x)]
    found += _made_of_others(labels, ",;|") if words else []
    found += [label for label in words if re.search(r"\S ?[;|] ?\S", label)]
    # One such name, as "sea lion" beside "sea" and "lion", may be chance.
    spaced = _made_of_others(labels, " ")
    found += spaced if len(spaced) > 1 and 5 * len(spaced) > len(labels) else []
    return min(found, default=None)


def odd_among_numbers(written: Counter[str]) -> str | None:
    """A label that is no whole number, where most are numbers. As names, all would change."""
    numeric = sum(count for label, count in written.items() if _NUMBER.fullmatch(label))
    others = [label for label in written if whole_number(label) is None]
    return min(others) if others and 2 * numeric > written.total() else None


def are_captions(written: Counter[str]) -> bool:
    """Whether nearly every image has a sentence of its own."""
    sentences = sum(label.count(" ") >= 3 for label in written)
    return written.total() > 2 and 10 * sentences >= 9 * written.total()
