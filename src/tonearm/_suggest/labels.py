"""What labels that are written as text may be, other than one class each."""

import re
from collections import Counter
from collections.abc import Collection

from tonearm._schema.class_map import whole_number
from tonearm._schema.sample import Sample, words_of

_INTEGER_LIST = re.compile(r"[\[({]? ?-?\d+(\.0)?( ?[ ,;|] ?-?\d+(\.0)?)+[,;|]? ?[\])}]?")
_QUOTED_LIST = re.compile(r"""[\[({] ?(['"]).*\1 ?,? ?(['"]).+\2 ?[\])}]""")
_BRACKETS_AND_QUOTES = "[](){}'\" "
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]{1,30})?([eE][+-][0-9]{1,2})?")
_NOT_A_CLASS = re.compile(
    r"[hwc]|height|width|depth|channels?|bands|rows|cols|id|index|idx|key|uuid|hash|sha\d*|url"
    r"|path|file|filename|name|format|dtype|colorspace|shape|size|txt|text|caption|json|__\w+__"
)
# Fewer records than this may all be of one class, or each of its own, by chance.
_MIN_RECORDS = 8


def label_candidates(sample: Sample) -> list[str]:
    """The features that could be the class, with those of the fewest values first."""
    counts = {}
    for key in sample.keys:
        values = sample.values(key)
        if not sample.is_single(key) or not (sample.holds_ints(key) or sample.holds_text(key)):
            continue
        words = words_of(key) or [key]
        is_about_class = bool({"class", "label", "category"} & {*words})
        distinct = len({one[0] for one in values})
        is_constant = distinct == 1 and len(values) >= _MIN_RECORDS
        is_unique = distinct == len(values) >= _MIN_RECORDS
        if is_about_class and not is_constant:
            counts[key] = 0
        elif not (is_constant or _NOT_A_CLASS.fullmatch(words[-1]) or key.startswith("original/")):
            if not (is_unique and sample.holds_text(key)):
                counts[key] = distinct
    return sorted(counts, key=counts.__getitem__)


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
