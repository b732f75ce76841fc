"""Numbering labels that are stored as text."""

from collections.abc import Sequence

from tonearm._dataset.classes.file_names import (
    as_list,
    as_numbered,
    warn_ignored,
    warn_of_spare_name,
)
from tonearm._dataset.classes.joining import plain_spelling
from tonearm._dataset.classes.side_files import Declared
from tonearm._errors import UsageError, listing, warn
from tonearm._records.features import key_bytes
from tonearm._schema.label import (
    LabelSpec,
    NegativeLabel,
    is_placeholder,
    is_whole,
    placeholder_warning,
)
from tonearm._suggest.labels import is_gap, numbers_among_names, plain_lists


def numbering_of_digits(texts: set[str], label: LabelSpec) -> dict[str, int] | None:
    """None unless the texts are whole numbers, and perhaps placeholders for missing ones."""
    others = {text for text in texts if not is_whole(key_bytes(text))}
    if others and (others == texts or not all(is_placeholder(key_bytes(t)) for t in others)):
        return None
    as_numbers = LabelSpec(label.key, "number", label.offset)
    try:
        numbering = {text: as_numbers.number([key_bytes(text)], {}) for text in texts}
    except NegativeLabel as error:
        raise UsageError(f"A label under {label.key!r} {error}.") from None
    if others:
        warn(placeholder_warning(label.key, sorted(others)))
    return numbering


def is_listed_in(texts: set[str], declared: Declared) -> bool:
    return texts <= set(as_numbered(declared.names).values())


def names_of_texts(texts: set[str], label: LabelSpec, files: Sequence[Declared]) -> list[str]:
    """In the order of the names files, if those have them all. Otherwise they are sorted."""
    if files and (names := _in_order_of_files(texts, files)):
        return names
    if strays := _strays_among_digits(texts):
        problem = f"The labels under {label.key!r} are numbers, except for {listing(strays)}"
        if label.offset:
            raise UsageError(f"{problem}, and label_offset is for numbers. Correct those records.")
        warn(
            f"{problem}. All the labels are therefore read as class names, and numbered in sorted "
            "order. Correct those records, or list the names in classes=."
        )
    elif doubt := doubt_about_names(sorted(texts)):
        warn(
            f"Under {label.key!r}, {doubt}. Each text counts as a class of its own. Correct those "
            "records, or list the names in classes=."
        )
    return sorted(texts)


def doubt_about_names(names: list[str]) -> str | None:
    if gaps := [name for name in names if is_gap(name)]:
        return f"{gaps[0]!r} looks like a missing label"
    if several := next(plain_lists(names), None):
        return f"{several!r:.60} looks like several labels"
    if numbers := numbers_among_names(names):
        return f"{numbers[0]!r} is a number among names"
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(plain_spelling(name), name)) != name:
            return f"{first!r:.40} and {name!r:.40} look like one name"
    return None


def _in_order_of_files(texts: set[str], files: Sequence[Declared]) -> list[str] | None:
    first = files[0]
    names = as_list(as_numbered(first.names))
    if len(set(names)) < len(names):
        warn_ignored(first.path, "it has a name twice")
        return None
    later = {name for file in files[1:] for name in as_numbered(file.names).values()}
    names += sorted(later - set(names))
    if unlisted := texts - set(names):
        warn_ignored(first.path, f"it does not have the class {min(unlisted)!r:.40}")
        return None
    if isinstance(first.names, list) and set(names) - texts == {names[0]}:
        warn_of_spare_name(first.path, names)
    return names


def _strays_among_digits(texts: set[str]) -> list[str]:
    """The texts that look out of place among class numbers, as "3a" does. An alphabet does not."""
    numbers = {int(float(text)) for text in texts if is_whole(key_bytes(text))}
    others = sorted(text for text in texts if not is_whole(key_bytes(text)))
    if len(numbers) < 2:
        return []
    if any(len(text) == 1 and text.isalpha() for text in others):
        are_strays = len(others) == 1 and len(numbers) > 2
    else:
        are_strays = len(others) <= 2 or max(numbers) <= len(numbers)
    return list(map(repr, others)) if are_strays else []
