"""Written labels that are no class: placeholders for a missing one, and several in one cell."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from tonearm._errors import TonearmError, warn
from tonearm._options import option

# What spreadsheets, R, pandas and databases write for a gap. "Na" and "Nan" are real names.
_GAP = re.compile(
    r"-1(\.0)?|NA|NaN|NAN|nan|NaT|NULL|null|\\N|(?i:#?n/a|<na>|<null>|\(null\)|#[a-z/0]+[!?])"
)
# These are gaps in some sets and classes in others.
_DOUBTFUL = re.compile(r"None|Null|undefined|(?i:n\.a\.?)|[-–—?._*]+")
# Among names these are ordinary classes, but among numbers they are not.
_NOT_A_NUMBER = re.compile(
    r"na|nan|none|null|nil|unk|unknown|missing|undefined|unlabell?ed|no.?label|tbd|todo|-?inf"
    r"|empty|blank|unsure|error|not.(available|applicable|known)",
    re.IGNORECASE,
)
_INTEGER_LIST = re.compile(r"[\[({]? ?-?\d+(\.0)?( ?[ ,;|] ?-?\d+(\.0)?)+[,;|]? ?[\])}]?")
_QUOTED_LIST = re.compile(r"""[\[({] ?(['"]).*\1 ?,? ?(['"]).+\2 ?[\])}]""")
_BRACKETS_AND_QUOTES = "[](){}'\" "


def names_advice() -> str:
    return f"If these are names, list them in a file and pass it as {option('classes')}."


def is_gap(label: str) -> bool:
    return _GAP.fullmatch(label) is not None


def is_placeholder(label: str) -> bool:
    """Whether this would mean "no label" among labels that are numbers."""
    return any(pattern.fullmatch(label) for pattern in (_GAP, _DOUBTFUL, _NOT_A_NUMBER))


def doubtful_among(names: Collection[str]) -> list[str]:
    # In a set of characters, "-" and "?" are classes like any other.
    symbols = [name for name in names if len(name) == 1 and not _DOUBTFUL.fullmatch(name)]
    return [n for n in names if _DOUBTFUL.fullmatch(n) and (len(n) > 1 or len(symbols) < 3)]


def check_one_label_each(labels: Collection[str], where: Callable[[str], str]) -> None:
    """Refuses what is plainly a list of labels, and warns of what may be one."""
    for label in _plain_lists(labels):
        raise several_labels(label, where(label))
    for label in _possible_lists(labels):
        warn(
            f"{where(label)}: {label!r:.60} looks like several labels, but counts as one class. "
            f"{names_advice()}"
        )
        break


def several_labels(label: str, place: str) -> TonearmError:
    return TonearmError(
        f"{place}: {label!r:.60} is several labels, and an image can have only one. "
        f"{names_advice()}"
    )


def _parts(labels: Collection[str], separators: str) -> dict[str, set[str]]:
    pattern = re.compile(f"[{separators}]")
    return {
        label: {part.strip(_BRACKETS_AND_QUOTES) for part in pattern.split(label)} - {""}
        for label in labels
    }


def _made_of_others(parts: dict[str, set[str]]) -> list[str]:
    alone = {min(found) for found in parts.values() if len(found) == 1}
    return [label for label, found in parts.items() if len(found) > 1 and found <= alone]


def _plain_lists(labels: Collection[str]) -> Iterator[str]:
    yield from (x for x in labels if _INTEGER_LIST.fullmatch(x) or _QUOTED_LIST.fullmatch(x))
    yield from _made_of_others(_parts(labels, ",;|"))
    # One such name, as "sea lion" beside "sea" and "lion", may be chance.
    spaced = _made_of_others(_parts(labels, " "))
    if len(spaced) > 1 and 5 * len(spaced) > len(labels):
        yield from spaced


def _possible_lists(labels: Collection[str]) -> Iterator[str]:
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
