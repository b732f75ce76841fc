"""From labels as they were written to class numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Decimal

from tonearm._errors import TonearmError, listing, option, warn
from tonearm._packing import strays
from tonearm._packing.names_file import name_problem
from tonearm._schema.class_map import MAX_CLASSES, MISSING
from tonearm._suggest.labels import (
    doubtful_among,
    is_gap,
    means_no_label,
    numbers_among_names,
)

_NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]{1,30})?([eE][+-][0-9]{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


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
    for label in written:
        if problem := name_problem(label):
            raise TonearmError(
                f"{where(label)}: the label {label!r:.60} cannot be used: {problem}."
            )
    by_name = {tidy(name): number for number, name in (given or {}).items()}
    integers = {label: value for label in written if (value := whole_value(label)) is not None}
    if given and written.keys() <= by_name.keys():
        _require_one_number_each(written, given, where)
        return by_name, dict(given)
    if len(integers) == len(written) and not (may_mix and _collide(integers)):
        _refuse_pairs_read_as_decimals(integers, where)
        return integers, _names_of_integers(integers, given, where)
    if given:
        stray = min(written.keys() - by_name.keys())
        raise TonearmError(f"{where(stray)}: the label {stray!r} is not one of the classes given.")
    names = sorted(written)
    if may_mix:
        _check_folder_names(names, integers, where)
    else:
        _check_written_names(written, integers, where)
    warn_of_near_duplicates(names)
    return {name: number for number, name in enumerate(names)}, dict(enumerate(names))


def _require_one_number_each(
    written: Counter[str], given: Mapping[int, str], where: Callable[[str], str]
) -> None:
    for name, count in Counter(map(tidy, given.values())).items():
        if count > 1 and name in written:
            raise TonearmError(
                f"{where(name)}: {count} of the classes given are called {name!r}. Rename them."
            )


def _refuse_pairs_read_as_decimals(integers: dict[str, int], where: Callable[[str], str]) -> None:
    """Beside a plain 3, "2,0" is the labels 2 and 0, not a number with a decimal comma."""
    with_comma = [label for label in integers if "," in label]
    if with_comma and len(with_comma) < len(integers):
        raise strays.several_labels(with_comma[0], where(with_comma[0]))


def _check_written_names(
    written: Counter[str], integers: dict[str, int], where: Callable[[str], str]
) -> None:
    words = [label for label in written if label not in integers]
    if not all(map(_NUMBER.fullmatch, words)) or any(map(str.isdigit, integers)):
        strays.check_one_label_each(written, where)
    _refuse_broken_numbers(written, integers, where)
    among_numbers = bool(integers) and all(map(means_no_label, words))
    for gap in words if among_numbers else filter(is_gap, written):
        raise TonearmError(
            f"{where(gap)}: {gap!r} looks like a missing label. Leave it empty. "
            f"{strays.names_advice()}"
        )
    if len(integers) >= len(words) and _moves_numbers(sorted(written), integers):
        _warn_of_renumbering(words[0], where)
    elif numbers := numbers_among_names(written):
        warn(
            f"{where(numbers[0])}: {numbers[0]!r} is a number among names, and counts as a class "
            f"of its own. {strays.names_advice()}"
        )
    else:
        _warn_of_placeholders(doubtful_among(written), where)


def _check_folder_names(
    names: list[str], integers: dict[str, int], where: Callable[[str], str]
) -> None:
    words = [name for name in names if name not in integers]
    among_numbers = bool(integers and words) and all(map(means_no_label, words))
    if among_numbers and _moves_numbers(names, integers):
        raise TonearmError(
            f"{where(words[0])}: {words[0]!r} looks like a folder of images with no label, and as "
            f"a class it would renumber the others. Move it away. {strays.names_advice()}"
        )
    if among_numbers:
        _warn_of_placeholders(words, where)
    elif len(integers) >= len(words) and _moves_numbers(names, integers):
        _warn_of_renumbering((words or names)[0], where)
    else:
        _warn_of_placeholders([*filter(is_gap, names), *doubtful_among(names)], where)


def _moves_numbers(names: list[str], integers: dict[str, int]) -> bool:
    return any(integers.get(name, number) != number for number, name in enumerate(names))


def _warn_of_renumbering(stray: str, where: Callable[[str], str]) -> None:
    warn(
        f"{where(stray)}: because of {stray!r}, the classes that are numbers count as names, and "
        f"are renumbered in sorted order. {strays.names_advice()}"
    )


def _warn_of_placeholders(found: list[str], where: Callable[[str], str]) -> None:
    if found:
        warn(
            f"{where(found[0])}: {found[0]!r} may stand for a missing label, but counts as a "
            f"class. {strays.names_advice()}"
        )


def _collide(integers: dict[str, int]) -> bool:
    return len(set(integers.values())) < len(integers)


def _names_of_integers(
    integers: dict[str, int], given: Mapping[int, str] | None, where: Callable[[str], str]
) -> dict[int, str]:
    for label, number in integers.items():
        if not MISSING <= number < MAX_CLASSES:
            raise TonearmError(
                f"{where(label)}: the label {number} is not from 0 to {MAX_CLASSES - 1:,}, or -1 "
                f"for none. {strays.names_advice()}"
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
            f"Correct it, or for values to predict, pass {option('task', 'regression')}. "
            f"{strays.names_advice()}"
        )


def warn_of_near_duplicates(names: list[str]) -> None:
    plain = [unicodedata.normalize("NFKC", name).casefold().strip(".*'\"") for name in names]
    counts = Counter(plain)
    if similar := [name for name, key in zip(names, plain, strict=True) if counts[key] > 1]:
        warn(
            f"These labels are nearly the same, but count as separate classes: {listing(similar)}."
        )
