"""Reading class names from a labels.txt."""

import re
from collections.abc import Sequence
from pathlib import Path

from tonearm._errors import TonearmError, printable
from tonearm._records.faults import unreadable

MOST_CLASSES = 10_000_000

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;\t]\s*|\s+)(.*)")
_ADVICE = "Correct the file, or pass classes=."


def find_names_file(folders: Sequence[Path]) -> Path | None:
    for folder in folders:
        for path in sorted(folder.glob("[Ll][Aa][Bb][Ee][Ll][Ss].[Tt][Xx][Tt]")):
            return path
    return None


def read_names(path: Path) -> dict[int, str] | list[str]:
    """A dict for `id:name` lines, and a list for a file of bare names."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TonearmError(
            f"{printable(path)} is not UTF-8 (at byte {error.start}). Save it as UTF-8."
        ) from None
    except OSError as error:
        raise unreadable(path, error) from None
    if "\0" in text:
        raise TonearmError(f"{printable(path)} is not UTF-8 text. Save it as UTF-8.")

    stripped = enumerate((line.strip() for line in text.split("\n")), 1)
    lines = [(number, line) for number, line in stripped if line.strip(",;\t ")]
    matches = [_NUMBERED.fullmatch(line) for _, line in lines]
    if 2 * sum(map(bool, matches)) < len(lines) and not any(_is_slim(line) for _, line in lines):
        return [line for _, line in lines]

    names: dict[int, str] = {}
    for (number, line), match in zip(lines, matches, strict=True):
        # Whatever stands above the first numbered line is a title or a header.
        if (not match and not names) or line.startswith("#"):
            continue
        where = f"{printable(path)}, line {number}"
        if not match or not match[2]:
            raise TonearmError(f"{where}: {line[:80]!r} is not of the form id:name. {_ADVICE}")
        label = int(match[1])
        if label >= MOST_CLASSES:
            raise TonearmError(f"{where}: the id is over the limit of {MOST_CLASSES:,}. {_ADVICE}")
        if names.setdefault(label, match[2]) != match[2]:
            raise TonearmError(f"{where}: id {label} already has another name. {_ADVICE}")
    return names


def _is_slim(line: str) -> bool:
    return re.match(r"[01]:\D", line) is not None
