"""Written labels that are no class: placeholders for a missing one, and several in one text."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

# What spreadsheets, R, pandas and databases write for a gap. "Na" and "Nan" are real names.
_GAP = re.compile(
    r"-1(\.0)?|NA|NaN|NAN|nan|NaT|NULL|null|\\N|(?i:#?n/a|<na>|<null>|\(null\)|#[a-z/0]+[!?])"
)
# These are gaps in some sets and classes in others.
_DOUBTFUL = re.compile(r"None|Null|undefined|(?i:n\.a\.?)|[-–—?._*]+")
# Among names these are ordinary classes, but among numbers they are not.
_NOT_A_NUMBER = re.compile(
    r"[\s<(\[#_]*(n[/.]?a\.?|nan|nat|none|null|nil|unk|unknown|missing|undefined|unlabell?ed"
    r"|no.?label|tbd|todo|-?inf|empty|blank|unsure|error|not.(available|applicable|known)"
    r"|\\N|[-?.*]*)[\s>)\]_]*",
    re.IGNORECASE,
)
_LONGEST_PLACEHOLDER = 20
_INTEGER_LIST = re.compile(r"[\[({]? ?-?\d+(\.0)?( ?[ ,;|] ?-?\d+(\.0)?)+[,;|]? ?[\])}]?")
_QUOTED_LIST = re.compile(r"""[\[({] ?(['"]).*\1 ?,? ?(['"]).+\2 ?[\])}]""")
_BRACKETS_AND_QUOTES = "[](){}'\" "


def is_gap(label: str) -> bool:
    return _GAP.fullmatch(label) is not None


def means_no_label(label: str) -> bool:
    """Whether this would mean "no label" among labels that are numbers."""
    patterns = (_GAP, _DOUBTFUL, _NOT_A_NUMBER)
    return len(label) <= _LONGEST_PLACEHOLDER and any(p.fullmatch(label) for p in patterns)


def doubtful_among(names: Collection[str]) -> list[str]:
    # In a set of characters, "-" and "?" are classes like any other.
    symbols = [name for name in names if len(name) == 1 and not _DOUBTFUL.fullmatch(name)]
    return [n for n in names if _DOUBTFUL.fullmatch(n) and (len(n) > 1 or len(symbols) < 3)]


def numbers_among_names(labels: Collection[str]) -> list[str]:
    """Those that could be the number of one of the names, as "2" beside "cat", "dog" and "emu"."""
    numbers = {label for label in labels if re.fullmatch(r"[0-9]{1,7}", label)}
    names = [label for label in labels if label not in numbers]
    # In an alphabet, or among codes such as "A320", a number is a name like any other.
    if len(names) < 2 or any(len(name) == 1 or re.search(r"\d", name) for name in names):
        return []
    return sorted(numbers) if all(int(number) <= len(names) for number in numbers) else []


def _parts(labels: Collection[str], separators: str) -> dict[str, set[str]]:
    pattern = re.compile(f"[{separators}]")
    return {
        label: {part.strip(_BRACKETS_AND_QUOTES) for part in pattern.split(label)} - {""}
        for label in labels
    }


def _made_of_others(parts: dict[str, set[str]]) -> list[str]:
    alone = {min(found) for found in parts.values() if len(found) == 1}
    return [label for label, found in parts.items() if len(found) > 1 and found <= alone]


def plain_lists(labels: Collection[str]) -> Iterator[str]:
    yield from (x for x in labels if _INTEGER_LIST.fullmatch(x) or _QUOTED_LIST.fullmatch(x))
    yield from _made_of_others(_parts(labels, ",;|"))
    # One such name, as "sea lion" beside "sea" and "lion", may be chance.
    spaced = _made_of_others(_parts(labels, " "))
    if len(spaced) > 1 and 5 * len(spaced) > len(labels):
        yield from spaced


def possible_lists(labels: Collection[str]) -> Iterator[str]:
    yield from (label for label, found in _parts(labels, ";|").items() if len(found) > 1)
    yield from _made_of_others(_parts(labels, "+&/"))
    words = _parts(labels, " ,")
    if len(labels) < 20:
        yield from _made_of_others(words)
    # Tags are few, and recur in lists of any length. The words of real names mostly do not.
    uses = Counter(word for found in words.values() for word in found)
    lengths = set(map(len, words.values()))
    recur = uses.total() >= 2 * len(uses) and len(labels) >= len(uses)
    if recur and len(lengths) > 1 and max(lengths) > 2:
        yield max(words, key=lambda label: len(words[label]))
