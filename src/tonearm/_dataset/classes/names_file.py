"""Reading class names from a labels.txt."""

import csv
import re
from contextlib import suppress

from tonearm._dataset.classes.bracketed_names import bracketed_names, is_bracketed, unquoted
from tonearm._errors import TonearmError, printable
from tonearm._image_formats import IMAGE_SUFFIXES
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._storage.places import AnyPath, read_text

_NUMBERED = re.compile(r"(?P<id>\d{1,9})(?P<gap>\s*[:,;\t=|]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*?)\s*[:,;\t=|]\s*(?P<id>\d{1,9})")
_ID_COLUMN = re.compile(r"((class|label|category)[ _]?)?(id|index|idx)")
_NAME_COLUMN = re.compile(r"((class|label|category|display)[ _]?)?name|class|label|category")
_MARKED_TITLE = re.compile(r"#.+|//.+|.+:")
_RULE = re.compile(r"[-=_*~]{3,}")
_COUNT = re.compile(r"(\d{1,9}) (classes|labels|categories|names)", re.IGNORECASE)
_PLURALS = {"classes", "labels", "names", "categories"}
_HEADING_WORDS = re.compile(
    r"(class|label|name|category|classes|labels|names|categories|species|description|target"
    r"|list|of|the|all|display|object|text|id){1,4}"
)
# Alone, each of these is as likely to be a class.
_WEAK_WORDS = {"list", "of", "the", "all", "display", "object", "text", "id", "target"}
_IMAGE_FILE = re.compile(rf"\.({'|'.join(IMAGE_SUFFIXES)})\b", re.IGNORECASE)
_ADVICE = "Correct the file, or pass classes=."


def read_names(path: AnyPath) -> dict[int, str] | list[str]:
    """A dict for `id:name` lines, and a list for a file of bare names."""
    text = read_text(path)
    if is_bracketed(text):
        return _names_in_brackets(text, path)
    stripped = enumerate((line.strip() for line in text.split("\n")), 1)
    lines = [(number, line) for number, line in stripped if line.strip(",;\t ")]
    lines = _below_marked_heading(lines)
    lines = _id_and_name_columns(lines)
    matches = [_NUMBERED.fullmatch(line) for _, line in lines]
    if 2 * sum(map(bool, matches)) < len(lines) and not any(_is_slim(line) for _, line in lines):
        matches = [_NUMBER_LAST.fullmatch(line) for _, line in lines]
        if not all(matches[1:]) or not any(matches):
            return _bare_names(lines)
    elif _are_quantities(matches):
        return _bare_names(lines)

    names: dict[int, str] = {}
    for (number, line), match in zip(lines, matches, strict=True):
        # Whatever stands above the first numbered line is a title or a header.
        if (not match and not names) or line.startswith("#"):
            continue
        where = f"{printable(path)}, line {number}"
        if not match or not match["name"]:
            raise TonearmError(f"{where}: {line[:80]!r} is not of the form id:name. {_ADVICE}")
        _add(names, int(match["id"]), unquoted(match["name"]), where)
    return names


def _add(names: dict[int, str], label: int, name: str, where: str) -> None:
    if label >= MAX_CLASSES:
        raise TonearmError(f"{where}: the id is over the limit of {MAX_CLASSES:,}. {_ADVICE}")
    if names.setdefault(label, name) != name:
        raise TonearmError(f"{where}: id {label} already has another name. {_ADVICE}")


def _names_in_brackets(text: str, path: AnyPath) -> dict[int, str] | list[str]:
    entries = bracketed_names(text)
    if entries is None:
        raise TonearmError(
            f"{printable(path)} is neither a list of names nor a dict of ids and names. {_ADVICE}"
        )
    names: dict[int, str] = {}
    for entry in entries:
        if isinstance(entry, tuple):
            _add(names, *entry, printable(path))
    return names or [entry for entry in entries if isinstance(entry, str)]


def _id_and_name_columns(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Of a table with more columns, such as id,name,count, keeps the two that its header names."""
    for separator in ",;\t" if lines else "":
        header = [cell.strip('" ').lower() for cell in lines[0][1].split(separator)]
        ids = [n for n, cell in enumerate(header) if _ID_COLUMN.fullmatch(cell)]
        names = [n for n, cell in enumerate(header) if _NAME_COLUMN.fullmatch(cell)]
        if len(header) > 2 and len(ids) == len(names) == 1:
            with suppress(csv.Error, IndexError):
                rows = [(n, next(csv.reader([line], delimiter=separator))) for n, line in lines[1:]]
                return [(n, f"{row[ids[0]]}:{row[names[0]]}".strip()) for n, row in rows]
    return lines


def is_per_record(names: list[str]) -> bool:
    """A file of each record's label repeats its names, or names image files."""
    return 2 * len(set(names)) <= len(names) or any(map(_IMAGE_FILE.search, names))


def _below_marked_heading(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Drops a heading that is underlined or counts the classes, whatever else it looks like."""
    if len(lines) > 3 and _RULE.fullmatch(lines[0][1]) and _RULE.fullmatch(lines[2][1]):
        return lines[3:]
    if len(lines) > 2 and _RULE.fullmatch(lines[1][1]) and not _NUMBERED.fullmatch(lines[0][1]):
        return lines[2:]
    count = _COUNT.fullmatch(lines[0][1]) if lines else None
    return lines[1:] if count and int(count[1]) == len(lines) - 1 else lines


def _is_heading(line: str, below: list[str]) -> bool:
    if _MARKED_TITLE.fullmatch(line):
        return True
    words = re.findall(r"[^\W_]+", line.lower())
    joined = "".join(words)
    is_plain = _HEADING_WORDS.fullmatch(joined) and not set(words) <= _WEAK_WORDS
    # "Flower classes" is a heading, but not in a list that goes on with "yoga classes".
    plurals = _PLURALS.intersection(words) if not is_plain else set()
    return bool(is_plain) or any(
        not any(plural in name.lower() for name in below) for plural in plurals
    )


def _are_quantities(matches: list[re.Match[str] | None]) -> bool:
    """In "2 bedrooms" and "3 bedrooms", the number is part of the name."""
    names = [match["name"] for match in matches if match and match["gap"] == " "]
    return 4 * len(set(names)) < 3 * len(names)


def _bare_names(lines: list[tuple[int, str]]) -> dict[int, str] | list[str]:
    """A title would shift every name by one."""
    numbers = [number for number, _ in lines]
    set_apart = len(lines) > 2 and numbers[1] - numbers[0] > numbers[2] - numbers[1]
    names = [line for _, line in lines[set_apart:]]
    names = [name for name in names if not name.startswith("# ")]
    while names and _MARKED_TITLE.fullmatch(names[0]):
        del names[0]
    # A title may stand above a column's heading.
    for _ in range(2):
        if names and _is_heading(names[0], names[1:]):
            del names[0]
    # YAML and Markdown mark each item of a list.
    if all(name.startswith(("- ", "* ")) for name in names):
        names = [name[2:].strip() for name in names]
    names = [unquoted(name) for name in names]
    if names[:1] == [str(len(names) - 1)] and not names[-1].isdigit():
        return names[1:]
    # "cat 1" and "dog 0" give their ids, but "class 0" and "class 1" are whole names.
    pairs = [name.rpartition(" ")[::2] for name in names]
    ids = sorted(int(n) if n.isdecimal() and len(n) < 9 else -9 for _, n in pairs)
    stems = {stem for stem, _ in pairs} - {""}
    if (
        len(stems) == len(names) > 1
        and ids[0] in (0, 1)
        and ids == list(range(ids[0], ids[0] + len(ids)))
    ):
        return {int(n): stem.strip() for stem, n in pairs}
    return names


def _is_slim(line: str) -> bool:
    return re.match(r"[01]:\D", line) is not None
