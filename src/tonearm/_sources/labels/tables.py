"""Tables as spreadsheets and data frames save them: their rows, and the numbers in their cells."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tonearm._errors import TonearmError, UnsupportedRecord, printable
from tonearm._extras import require_extra
from tonearm._image_formats import IMAGE_SUFFIXES
from tonearm._records.compression import require_sane_inflation
from tonearm._records.features import CAPTION_KEYS, key_bytes
from tonearm._schema.class_map import is_gap, whole_number
from tonearm._sources.columns import Column
from tonearm._sources.tree import File

_FILE_FIRST = re.compile(rf"(.*?\.(?:{'|'.join(IMAGE_SUFFIXES)}))\s+(.*)", re.IGNORECASE)
_FILE_LAST = re.compile(rf"(\S+)\s+(.*\.(?:{'|'.join(IMAGE_SUFFIXES)}))", re.IGNORECASE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FLAGS = {"": 0, "false": 0, "true": 1, "no": 0, "yes": 1, "0": 0, "1": 1}


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Sheet(NamedTuple):
    file: File
    rows: list[Row]
    # Known beforehand only for JSON.
    header: tuple[str, ...] = ()
    row_word: str = "line"
    separator: str = ""

    def where(self, row: Row) -> str:
        return f"{self.file}, {self.row_word} {row.line}"


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def flag_in(cell: str) -> int | None:
    """0 or 1, however it is written, and otherwise another number or None."""
    flag = _FLAGS.get(cell.lower())
    return whole_number(cell.replace(",", ".")) if flag is None else flag


def readings(file: File, text: str) -> Iterator[Sheet]:
    """One for each separator that the text holds. Matching the images decides among them."""
    if not text.strip():
        raise TonearmError(f"{file} is empty.")
    if file.suffix in ("json", "jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        yield sheet_of(file, json_objects(file, text))
        return
    for separator in "\t,;|":
        if separator in text:
            yield Sheet(file, _separated(text, separator, file), separator=separator)
    lines = enumerate((match[0].strip() for match in _LINE.finditer(text)), 1)
    yield Sheet(file, [Row(number, _words(line)) for number, line in lines if line])


def _separated(text: str, separator: str, file: File) -> list[Row]:
    lines = (match[0] for match in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for written in reader:
            # Most cells repeat, and are then held once.
            cells = [sys.intern(cell.strip()) for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, tuple(cells)))
            line = reader.line_num + 1
        # The reader takes all that follows an unclosed quote for one cell.
        if rows and "\n" in rows[-1].cells[-1] and text.count('"') % 2:
            line = rows[-1].line
            raise csv.Error("the row runs to the end of the file")
    except csv.Error as error:
        raise TonearmError(
            f"{file}, line {line}: {error}. Look for a quote that is not closed."
        ) from None
    return rows


def _words(line: str) -> tuple[str, ...]:
    """The extension shows where a file name with spaces ends."""
    if match := _FILE_FIRST.fullmatch(line):
        words = match[2].split()
        # "sea lion" is one label, but "3 10 20" is several columns.
        has_numbers = any(re.fullmatch(r"-?[0-9.]+", word) for word in words)
        return (match[1], *words) if has_numbers else match.groups()
    match = _FILE_LAST.fullmatch(line)
    return match.groups() if match else tuple(line.split())


def parse_json(file: File, text: str, **hooks: Any) -> Any:
    decode = json.JSONDecoder(**hooks).decode
    try:
        if file.suffix == "jsonl":
            return [decode(line[0]) for line in _LINE.finditer(text) if line[0].strip()]
        return decode(text)
    except (ValueError, RecursionError) as error:
        raise TonearmError(f"{file} is not valid JSON: {error}.") from None


def json_objects(file: File, text: str) -> list[dict[str, Any]]:
    """A list of objects, or one object from file names to labels."""

    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON's own rule is that a key's last value silently wins."""
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise TonearmError(
                    f"{file} gives the key {key!r:.60} twice in one object, as "
                    f"{found[key]!r:.40} and as {value!r:.40}. Keep one of them."
                )
        return found

    def is_flat(value: Any) -> bool:
        values = value if isinstance(value, list) else [value]
        return not any(isinstance(one, dict | list) for one in values)

    stored = parse_json(file, text, object_pairs_hook=to_object)
    if isinstance(stored, dict) and all(map(is_flat, stored.values())):
        stored = [{"file": name, "label": label} for name, label in stored.items()]
    if not isinstance(stored, list) or not all(isinstance(entry, dict) for entry in stored):
        raise TonearmError(
            f"{file} is in no format that is read. Export COCO's JSON, or write a list of objects "
            'such as [{"image_id": "a.jpg", "label_id": 3}].'
        )
    return stored


def sheet_of(file: File, objects: Sequence[dict[str, Any]]) -> Sheet:
    header = tuple(dict.fromkeys(key for entry in objects for key in entry))
    rows = [
        Row(number, tuple(_json_cell(entry.get(key)) for key in header))
        for number, entry in enumerate(objects, 1)
    ]
    return Sheet(file, rows, header, "object")


def _json_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        # No single-line cell can hold this, so it is refused if it turns out to be the label.
        return json.dumps(value, indent=0) if value else ""
    return "" if value is None else str(value).strip()


# Numbers.

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_POINT_AFTER_GROUPS = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_COMMA_AFTER_GROUPS = re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# Zeros in front, or more digits than a float keeps, make a number an identifier.
_IDENTIFIER = re.compile(r"0[0-9]+|-?[0-9]{8,}(\.0)?")
_MAX_FLOAT = float(np.finfo(np.float32).max)


def _with_point(cell: str) -> float | None:
    digits = cell.replace(",", "") if _POINT_AFTER_GROUPS.fullmatch(cell) else cell
    return float(digits) if _PLAIN.fullmatch(digits) else None


def _with_comma(cell: str) -> float | None:
    digits = cell.replace(".", "") if _COMMA_AFTER_GROUPS.fullmatch(cell) else cell
    return None if "." in digits else _with_point(digits.replace(",", "."))


def is_blank(cell: str) -> bool:
    """Among numbers, where -1 is a number like any other."""
    return not cell or (is_gap(cell, among_numbers=False) and not cell.startswith("-1"))


def read_numbers(
    cells: Iterable[str], where: Callable[[str], str], separator: str = ","
) -> dict[str, float]:
    """The value of each distinct cell. The whole column decides what a comma means."""
    found = {}
    for cell in dict.fromkeys(cells):
        digits = cell.replace("−", "-")
        found[cell] = _with_point(digits), _with_comma(digits)
        if found[cell] == (None, None):
            advice = "Fill it in, or remove the row." if is_blank(cell) else "Correct it."
            raise TonearmError(f"{where(cell)}: {cell!r:.40} is not a plain number. {advice}")
    need_point = [cell for cell, (_, with_comma) in found.items() if with_comma is None]
    need_comma = [cell for cell, (with_point, _) in found.items() if with_point is None]
    if need_point and need_comma:
        raise TonearmError(
            f"{where(need_comma[0])}: {need_comma[0]!r} has a decimal comma, but {need_point[0]!r} "
            "in the same column has a decimal point. Write all of them in one way."
        )
    either = [cell for cell, (first, second) in found.items() if first != second]
    # Where a point separates thousands, spreadsheets do not put commas between cells.
    may_be_grouped = separator == ";" or (separator == "\t" and len(either) < len(found))
    if either and not (need_point or need_comma) and ("," in "".join(either) or may_be_grouped):
        raise TonearmError(
            f"{where(either[0])}: the mark in {either[0]!r} could be that of decimals or "
            "thousands. Save the file with commas between cells, and no mark between thousands."
        )
    values = {cell: both[bool(need_comma)] or 0.0 for cell, both in found.items()}
    for cell, value in values.items():
        if abs(value) > _MAX_FLOAT:
            raise TonearmError(f"{where(cell)}: {cell!r:.40} is too large for a 32-bit float.")
    return values


def typed_values(key: str, cells: Iterable[str], separator: str) -> dict[str, int | float | bytes]:
    """Integers, else floats with NaN for a gap, else text, as the whole column allows."""
    distinct = set(cells)
    if key.lower() in CAPTION_KEYS:
        return {cell: stored_text(cell) for cell in distinct}
    if all(map(_INTEGER.fullmatch, distinct)):
        return {cell: int(cell) for cell in distinct}
    filled = {cell for cell in distinct if not is_blank(cell)}
    if filled and not any(map(_IDENTIFIER.fullmatch, filled)):
        with suppress(TonearmError):
            numbers = read_numbers(filled, str, separator)
            return {cell: numbers.get(cell, np.nan) for cell in distinct}
    return {cell: stored_text(cell) for cell in distinct}


def stored_text(text: str) -> bytes:
    """JSON can spell half of a character, which no encoding has."""
    try:
        return key_bytes(text)
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def column_of(rows: Sequence[Sequence[Any]]) -> Column:
    """From each record's values, which are all bytes or all numbers."""
    values, counts = [value for row in rows for value in row], list(map(len, rows))
    sizes = None if set(counts) == {1} else counts
    if values and isinstance(values[0], bytes):
        return Column.of_strings(values, sizes)
    return Column.of_numbers(values or np.empty(0, np.int64), sizes)


# Hugging Face's metadata files.


def metadata_rows(file: File) -> list[dict[str, Any]] | None:
    """Each row's cells, or with JSON, its values by their paths. None if it has no "file_name"."""
    if file.suffix != "csv":
        stored = json_objects(file, file.text()) if file.suffix == "jsonl" else _parquet_rows(file)
        entries = (_flattened(entry, "") for entry in stored)
        rows = [{_metadata_key(key): value for key, value in entry} for entry in entries]
        return rows if all("file_name" in row for row in rows) else None
    for sheet in readings(file, file.text()):
        for start, (_, header) in enumerate(sheet.rows[:20], 1):
            if "file_name" in (header := tuple(map(_metadata_key, header))):
                for row in (row for row in sheet.rows[start:] if len(row.cells) > len(header)):
                    raise TonearmError(
                        f"{sheet.where(row)} has more cells than the header. Quote a cell that "
                        "holds the separator."
                    )
                named = [(column, heading) for column, heading in enumerate(header) if heading]
                return [{h: row.cell(c) for c, h in named} for row in sheet.rows[start:]]
    return None


def _parquet_rows(file: File) -> list[dict[str, Any]]:
    require_extra("parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    from tonearm._sources.rows import cause_of, pyarrow_errors

    errors: tuple[type[Exception], ...] = (*pyarrow_errors(), UnsupportedRecord)
    try:
        table = pq.ParquetFile(pa.BufferReader(data := file.read()))
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        require_sane_inflation(sum(group.total_byte_size for group in groups), len(data))
        return list(table.read().to_pylist())
    except errors as error:
        raise TonearmError(f"{file} cannot be read: {printable(cause_of(error))}.") from None


@lru_cache(maxsize=256)
def _metadata_key(heading: str) -> str:
    return {"filename": "file_name", "label": "label"}.get(plain(heading), heading)


def _flattened(entry: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [leaf for one in value for leaf in _leaves(one)]
    return [] if value is None else [json.dumps(value) if isinstance(value, dict) else value]


def typed_feature(
    key: str, values: Mapping[str, Any], *, are_cells: bool
) -> dict[str, Sequence[Any]]:
    """Each image's values, all of one type."""
    if are_cells:
        typed = typed_values(key, values.values(), ",")
        return {name: (typed[cell],) for name, cell in values.items()}
    rows = {name: _leaves(value) for name, value in values.items()}
    if all(isinstance(v, int | float) and abs(v) < 2**63 for row in rows.values() for v in row):
        return {name: [v + 0 for v in row] for name, row in rows.items()}
    return {name: [stored_text(str(v)) for v in row] for name, row in rows.items()}
