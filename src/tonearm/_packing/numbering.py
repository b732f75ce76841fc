"""From labels as they were written to class numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Decimal

from tonearm._dataset.labels import MISSING, MOST_CLASSES
from tonearm._errors import TonearmError, listing, warn

_NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]{1,30})?([eE][+-][0-9]{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GAPS = {"-1", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#REF!", "#VALUE!"}
_AS_NAMES = "If these are names, list them in a file and pass it as --classes."


def tidy(label: str) -> str:
    """macOS stores accents apart from their letters, and labels.txt keeps no outer spaces."""
    return unicodedata.normalize("NFC", " ".join(label.split()))


def whole_value(text: str) -> int | None:
    """pandas writes 3 as 3.0 once a column has a gap, and NumPy as 3.000000e+00."""
    if not _NUMBER.fullmatch(text) or _MAYBE_THOUSANDS.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    return int(value) if value == int(value) else None


def number_labels(
    written: Counter[str],
    given: Mapping[int, str] | None,
    where: Callable[[str], str],
    *,
    may_mix: bool = False,
) -> tuple[dict[str, int], dict[int, str]]:
    """The number of each label, and the name of each number.

    Integers keep their values, and names are numbered in sorted order unless `given` numbers them.
    `where` says where a label was first seen.
    """
    by_name = {tidy(name): number for number, name in (given or {}).items()}
    integers = {label: value for label in written if (value := whole_value(label)) is not None}
    if given and written.keys() <= by_name.keys():
        return by_name, dict(given)
    if len(integers) == len(written) and not (may_mix and _collide(integers)):
        return integers, _names_of_integers(integers, given, where)
    if given:
        stray = min(written.keys() - by_name.keys())
        raise TonearmError(f"{where(stray)}: the label {stray!r} is not one of the classes given.")
    if not may_mix:
        _refuse_broken_numbers(written, integers, where)
        for gap in written.keys() & _GAPS:
            raise TonearmError(
                f"{where(gap)}: {gap!r} looks like a missing label. Leave it empty. {_AS_NAMES}"
            )
    elif 2 * len(integers) > len(written):
        warn("Most class folders are numbers, but not all, so they are renumbered in sorted order.")
    names = sorted(written)
    _warn_of_near_duplicates(names)
    return {name: number for number, name in enumerate(names)}, dict(enumerate(names))


def _collide(integers: dict[str, int]) -> bool:
    return len(set(integers.values())) < len(integers)


def _names_of_integers(
    integers: dict[str, int], given: Mapping[int, str] | None, where: Callable[[str], str]
) -> dict[int, str]:
    for label, number in integers.items():
        if not MISSING <= number < MOST_CLASSES:
            raise TonearmError(
                f"{where(label)}: the label {number} is not from 0 to {MOST_CLASSES - 1:,}, or -1 "
                f"for none. {_AS_NAMES}"
            )
        if given and number != MISSING and number not in given:
            raise TonearmError(f"{where(label)}: the classes given have no name for {number}.")
    return dict(given or {n: str(n) for n in sorted(integers.values()) if n != MISSING})


def _refuse_broken_numbers(
    written: Counter[str], integers: dict[str, int], where: Callable[[str], str]
) -> None:
    """One "n/a" among numbers must not turn them all into names, and so renumber them."""
    numeric = sum(n for label, n in written.items() if _NUMBER.fullmatch(label))
    if 2 * numeric > written.total():
        stray = next(label for label in written if label not in integers)
        raise TonearmError(
            f"{where(stray)}: the labels are mostly numbers, but {stray!r} is not plainly a whole "
            "number. "
            f"Correct it. {_AS_NAMES}"
        )


def _warn_of_near_duplicates(names: list[str]) -> None:
    plain = [unicodedata.normalize("NFKC", name).casefold().strip(".*'\"") for name in names]
    counts = Counter(plain)
    if similar := [name for name, key in zip(names, plain, strict=True) if counts[key] > 1]:
        warn(
            f"These labels are nearly the same, but count as separate classes: {listing(similar)}."
        )
