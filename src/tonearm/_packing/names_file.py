"""The labels.txt of a packed set."""

from collections.abc import Mapping

from tonearm._dataset.classes.names_file import is_per_record
from tonearm._errors import TonearmError, listing
from tonearm._options import option

NAMES_FILE = "labels.txt"


def name_problem(name: str) -> str | None:
    """Why a line of UTF-8 text could not hold this name."""
    if "\0" in name:
        return "it holds a zero byte"
    if any("\ud800" <= character <= "\udfff" for character in name):
        return "it is not valid UTF-8"
    if not name or name != name.strip() or "\n" in name or "\r" in name:
        return "it is blank, or has a line break or outer spaces"
    return None


def names_text(classes: Mapping[int, str], *, only_copy: bool) -> bytes:
    """`only_copy` says that the records themselves will hold no names."""
    if only_copy and classes and is_per_record(list(classes.values())):
        raise TonearmError(
            f"The classes ({listing(classes.values(), 3)}) look like file names, or repeat, so a "
            f"reader would ignore {NAMES_FILE}. Rename them, or pass {option('layout', 'slim')}, "
            "which keeps each record's class with it."
        )
    for number, name in classes.items():
        if problem := name_problem(name):
            raise TonearmError(
                f"Class {number} is called {name!r:.60}, which {NAMES_FILE} cannot hold: {problem}."
            )
    return "".join(f"{number}:{name}\n" for number, name in sorted(classes.items())).encode()
