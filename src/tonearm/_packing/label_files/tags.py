"""Cells that list any number of classes."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from tonearm._errors import option, warn
from tonearm._packing.numbering import tidy

_PUNCTUATION = re.compile(r"[,;|\n]")
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def split_tags(cells: Iterable[str], known: Collection[str]) -> dict[str, list[str]]:
    """The tags of each distinct cell. A name in `known` is never split.

    A space separates tags unless the column uses punctuation, as in "No Finding|Mass".
    """
    distinct = list(dict.fromkeys(cells))
    listed = {cell: items for cell in distinct if (items := _quoted_list(cell)) is not None}
    pieces = {cell: _pieces(cell, known) for cell in distinct if cell not in listed}
    has_punctuation = bool(listed) or any(map(_PUNCTUATION.search, pieces))
    names = {name for found in (*listed.values(), *pieces.values()) for name in found}
    spaced = {name for found in pieces.values() for name in found if " " in name} - set(known)
    if has_punctuation:
        lists = spaced if _are_lists(spaced, names | set(known)) else set()
    else:
        lists = spaced - _new_names_with_spaces(spaced, known)
    tags = listed | {
        cell: [t for p in found for t in (p.split() if p in lists else [p])]
        for cell, found in pieces.items()
    }
    return _marked_places(tags) or tags


def _quoted_list(cell: str) -> list[str] | None:
    """As JSON, pandas and NumPy write a list of names."""
    if not _BRACKETED.fullmatch(cell):
        return None
    with suppress(ValueError, RecursionError):
        values = json.loads(cell)
        if isinstance(values, list) and all(isinstance(value, str) for value in values):
            return list(filter(None, map(tidy, values)))
    if _QUOTED.sub("", cell[1:-1]).strip(", \n"):
        return None
    return list(filter(None, (tidy(single + double) for single, double in _QUOTED.findall(cell))))


def _pieces(cell: str, known: Collection[str]) -> list[str]:
    if tidy(cell) in known:
        return [tidy(cell)]
    inner = cell[1:-1]
    if _BRACKETED.fullmatch(cell) and not set(inner) & set("[](){}"):
        cell = inner
    pieces: list[str] = []
    # A known name may hold a comma, where the stronger separators are used between names.
    for piece in map(tidy, re.split(r"[;|\n]", cell)):
        pieces += [piece] if piece in known else map(tidy, piece.split(","))
    return list(filter(None, pieces))


def _are_lists(spaced: set[str], names: set[str]) -> bool:
    """Whether "cat dog" is two tags in a column that also has "cat,emu"."""
    lists = sorted(
        name for name in spaced if all(word in names or word.isdigit() for word in name.split())
    )
    are_lists = 2 * len(lists) > len(spaced)
    if lists:
        _warn_of_reading(lists[0], are_lists)
    return are_lists


def _new_names_with_spaces(spaced: set[str], known: Collection[str]) -> set[str]:
    """The few rows of an append may lack the punctuation that the set's own file had."""
    new = {name for name in spaced if not any(w in known or w.isdigit() for w in name.split())}
    names_have_spaces = any(" " in name for name in known)
    if known and new:
        _warn_of_reading(min(new), not names_have_spaces)
    return new if names_have_spaces else set()


def _warn_of_reading(cell: str, is_list: bool) -> None:
    reading = "several tags" if is_list else "one tag"
    warn(
        f"{cell!r:.60} could be one tag or several, and is taken as {reading}. Use one "
        f"separator throughout, or list the names in a file and pass it as {option('classes')}."
    )


def _marked_places(tags: dict[str, list[str]]) -> dict[str, list[str]]:
    """The ids that cells such as "0 1 0 1" mark. Empty if the cells are not rows of 0 and 1."""
    rows = [found for found in tags.values() if found]
    words = {word.removesuffix(".0").removesuffix(".") for row in rows for word in row}
    repeats = any(len(set(row)) < len(row) for row in rows)
    if not (repeats and words <= {"0", "1"} and len(set(map(len, rows))) == 1):
        return {}
    return {
        cell: [str(place) for place, word in enumerate(found) if word.startswith("1")]
        for cell, found in tags.items()
    }
