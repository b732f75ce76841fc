"""Reading a label file's text into rows of cells, in each way that it could be meant."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tonearm._errors import TonearmError, printable
from tonearm._image_formats import IMAGE_SUFFIXES
from tonearm._storage.places import read_text

_FILE_FIRST = re.compile(rf"(.*?\.(?:{'|'.join(IMAGE_SUFFIXES)}))\s+(.*)", re.IGNORECASE)
_FILE_LAST = re.compile(rf"(\S+)\s+(.*\.(?:{'|'.join(IMAGE_SUFFIXES)}))", re.IGNORECASE)
_NUMBER = re.compile(r"-?[0-9.]+")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    rows: list[Row]
    # Known beforehand only for JSON.
    header: list[str] | None = None
    row_word: str = "line"
    separator: str = ""


def readings(path: Path) -> Iterator[Sheet]:
    """One for each separator that the file holds. Matching the images decides among them."""
    text = read_text(path)
    if not text.strip():
        raise TonearmError(f"{printable(path)} is empty.")
    if path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        yield _from_json(text, path)
        return
    for separator in "\t,;|":
        if separator in text:
            yield Sheet(_separated(text, separator, path), separator=separator)
    lines = enumerate(text.split("\n"), 1)
    yield Sheet([Row(number, _words(line.strip())) for number, line in lines if line.strip()])


def _separated(text: str, separator: str, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
        # The reader takes all that follows an unclosed quote for one cell.
        if rows and "\n" in rows[-1].cells[-1] and text.count('"') % 2:
            line = rows[-1].line
            raise csv.Error("the row runs to the end of the file")
    except csv.Error as error:
        raise TonearmError(
            f"{printable(path)}, line {line}: {error}. Look for a quote that is not closed."
        ) from None
    return rows


def _words(line: str) -> list[str]:
    """The extension shows where a file name with spaces ends."""
    if match := _FILE_FIRST.fullmatch(line):
        words = match[2].split()
        # "sea lion" is one label, but "3 10 20" is several columns.
        return [match[1], *words] if any(map(_NUMBER.fullmatch, words)) else [match[1], match[2]]
    match = _FILE_LAST.fullmatch(line)
    return list(match.groups()) if match else line.split()


def _from_json(text: str, path: Path) -> Sheet:
    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON's own rule is that a key's last value silently wins."""
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise TonearmError(
                    f"{printable(path)} gives the key {key!r:.60} twice in one object, as "
                    f"{found[key]!r:.40} and as {value!r:.40}. Keep one of them."
                )
            found[key] = value
        return found

    decode = json.JSONDecoder(object_pairs_hook=to_object).decode
    try:
        if path.suffix.lower() == ".jsonl":
            stored = [decode(line) for line in text.split("\n") if line.strip()]
        else:
            stored = decode(text)
    except (ValueError, RecursionError) as error:
        raise TonearmError(f"{printable(path)} is not valid JSON: {error}.") from None
    if isinstance(stored, dict) and all(map(_could_be_labels, stored.values())):
        stored = [{"file": name, "label": label} for name, label in stored.items()]
    if not isinstance(stored, list) or not all(isinstance(entry, dict) for entry in stored):
        raise TonearmError(
            f"{printable(path)} must hold a list of objects, "
            'such as [{"image_id": "a.jpg", "label_id": 3}].'
        )
    header = list(dict.fromkeys(key for entry in stored for key in entry))
    rows = [
        Row(number, [_json_cell(entry.get(key)) for key in header])
        for number, entry in enumerate(stored, 1)
    ]
    return Sheet(rows, header, "object")


def _could_be_labels(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return not any(isinstance(one, dict | list) for one in values)


def _json_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        # No single-line cell can hold this, so it is refused if it turns out to be the label.
        return json.dumps(value, indent=0) if value else ""
    return "" if value is None else str(value).strip()
