"""The labels.txt of a packed set."""

from collections.abc import Mapping

from tonearm._errors import TonearmError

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


def names_text(classes: Mapping[int, str]) -> bytes:
    for number, name in classes.items():
        if problem := name_problem(name):
            raise TonearmError(
                f"Class {number} is called {name!r:.60}, which {NAMES_FILE} cannot hold: {problem}."
            )
    return "".join(f"{number}:{name}\n" for number, name in sorted(classes.items())).encode()
