"""A CSV of boxes: a header, and then a row for each object."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tonearm._dataset.locate.splits import split_named_in
from tonearm._errors import TonearmError, UsageError, listing, option, printable
from tonearm._packing.annotations.classes import number_from_one
from tonearm._packing.annotations.formats.box_columns import (
    BoxColumns,
    columns_headed,
    find_box_columns,
    may_head_a_coordinate,
)
from tonearm._packing.annotations.images import Images, split_of_file
from tonearm._packing.annotations.objects import (
    Box,
    ImageObjects,
    ObjectSet,
    SourceObject,
    parse_flag,
    parse_number,
    parse_size,
)
from tonearm._packing.items import BadAnnotation
from tonearm._packing.label_files.tables import Row, readings
from tonearm._packing.numbering import tidy

_FILE = r"(image|img|file|photo|picture|frame|f)s?(file)?(name|path|id)?|path|filepath"
# In order of preference.
_CLASS = (
    r"(class|label|category|object)(name|text)",
    r"class|label|category|classes|labels",
    r"(class|label|category)(id|index|idx)",
    r"name|object|type|species|breed|target|tag",
)
_SPLIT = r"split|(data|sub)?set|partition|usage"
_FLAGS = {"is_crowd": "(is)?crowd", "difficult": "(is)?difficult", "truncated": "(is)?truncated"}
_NOT_A_CLASS = r"|unnamed0|index|id|area|score|conf(idence)?|depth|channels"
_ONLY_CLASS = "object"
_MAX_TITLE_ROWS = 20
_HEAD_CHARACTERS = 8000
_LARGEST_FRACTION = 1.5


class BoxTable(NamedTuple):
    path: Path
    row_word: str
    header: list[str]
    rows: list[Row]
    boxes: BoxColumns

    def where(self, row: Row) -> str:
        return f"{printable(self.path)}, {self.row_word} {row.line}"


def open_box_table(path: Path, text: str) -> BoxTable | None:
    """None unless a header names the four numbers of a box."""
    # A file that cannot be parsed is left to the reader of label files, which says why.
    with suppress(TonearmError):
        for sheet in readings(path) if _may_have_boxes(text) else []:
            top_rows = enumerate(sheet.rows[:_MAX_TITLE_ROWS], 1)
            headers = [(0, sheet.header)] if sheet.header else [(n, r.cells) for n, r in top_rows]
            for start, header in headers:
                if boxes := find_box_columns(header):
                    rows = [row for row in sheet.rows[start:] if row.cells != header]
                    return BoxTable(path, sheet.row_word, header, rows, boxes)
    return None


def _may_have_boxes(text: str) -> bool:
    """Spares an ordinary label file from being parsed twice."""
    head = text[:_HEAD_CHARACTERS]
    cells = {*re.split(r"[\n\t,;|:]", head), *head.split()}
    return sum(map(may_head_a_coordinate, cells)) >= 2


def read_box_tables(
    tables: Sequence[BoxTable],
    images: Images,
    classes: Mapping[int, str] | None,
    file_column: str | int | None,
) -> ObjectSet:
    found: dict[int, ImageObjects] = {}
    for table in tables:
        for position, image in _TableReader(table, images, file_column).read().items():
            if position in found:
                raise TonearmError(
                    f"{found[position].where} and {image.where} both annotate "
                    f"{printable(images.files.images[position])}. Put its rows in one file."
                )
            found[position] = image
    return ObjectSet(found, number_from_one(found.values(), classes))


class _TableReader:
    def __init__(self, table: BoxTable, images: Images, file_column: str | int | None) -> None:
        self._table = table
        self._images = images
        self._free = set(range(len(table.header))) - {*table.boxes.numbers, *table.boxes.size}
        self._file, self._matches = self._find_file_column(file_column)
        self._free.discard(self._file)
        self._split = self._take(_SPLIT)
        if not any(split_named_in(_cell(row, self._split)) for row in table.rows):
            self._split = None
        self._flags = {name: self._take(pattern) for name, pattern in _FLAGS.items()}
        self._view = self._take("pose|view")
        self._class = self._find_class_column()
        self._in_fractions = self._holds_fractions()

    def read(self) -> dict[int, ImageObjects]:
        table, images = self._table, self._images
        found: dict[int, ImageObjects] = {}
        absent: dict[str, None] = {}
        named_split = split_of_file(table.path)
        for row, matches in zip(table.rows, self._matches, strict=True):
            where, name = table.where(row), row.cell(self._file)
            if not name:
                if any(map(row.cell, table.boxes.numbers)):
                    images.refuse_stray(where, "it has a box, but names no image")
                continue
            split = split_named_in(_cell(row, self._split))
            position = images.choose(matches, name, split or named_split, table.path)
            if position is None:
                absent[name] = None
                continue
            if self._split is not None and not split:
                raise TonearmError(
                    f"{where}: the split is {row.cell(self._split)!r:.40}, not train, val or test."
                )
            images.claim(position, split or named_split, where)
            if position not in found:
                found[position] = ImageObjects(where, in_fractions=self._in_fractions)
            try:
                self._read_row(row, found[position], where)
            except BadAnnotation as error:
                found[position].fail(where, error)
        images.without_image += absent
        return found

    def _read_row(self, row: Row, image: ImageObjects, where: str) -> None:
        header, boxes = self._table.header, self._table.boxes
        if len(row.cells) > len(header):
            raise BadAnnotation(
                f"it has {len(row.cells)} cells, but the header has {len(header)}. Quote a cell "
                "that holds the separator"
            )
        if boxes.size and (size := parse_size(*map(row.cell, boxes.size))):
            if image.size not in (None, size):
                raise BadAnnotation(f"the image has another size at {image.where}")
            image.size = size
        label = tidy(_cell(row, self._class))
        if not any(map(row.cell, boxes.numbers)):
            if label:
                raise BadAnnotation(
                    "it has a class, but no box. For an image with no objects, leave both empty"
                )
            return
        if not label and self._class is not None:
            raise BadAnnotation("it has a box, but no class")
        one = SourceObject(where, label or _ONLY_CLASS, self._box(row))
        for name, column in self._flags.items():
            if text := _cell(row, column):
                one.attributes[name] = parse_flag(text, name)
        if view := _cell(row, self._view):
            one.attributes["view"] = view
        image.objects.append(one)

    def _box(self, row: Row) -> Box:
        header, boxes = self._table.header, self._table.boxes
        return boxes.to_box(*(parse_number(row.cell(c), header[c]) for c in boxes.numbers))

    def _holds_fractions(self) -> bool:
        """As most boxes are. One that differs from the rest is then refused."""
        votes = 0
        for row in self._table.rows:
            with suppress(BadAnnotation):
                if largest := max(map(abs, self._box(row))):
                    votes += 1 if largest <= _LARGEST_FRACTION else -1
        if votes > 0 and self._table.boxes.may_be_centre:
            raise TonearmError(
                f"In {printable(self._table.path)}, x and y are fractions, and may be a box's "
                "centre or its corner. Name the columns x_center and y_center, or xmin and ymin."
            )
        return votes > 0

    def _take(self, pattern: str) -> int | None:
        for column in columns_headed(self._table.header, pattern):
            if column in self._free:
                self._free.remove(column)
                return column
        return None

    def _find_file_column(self, choice: str | int | None) -> tuple[int, list[list[int]]]:
        table, header = self._table, self._table.header
        if choice is None:
            columns = columns_headed(header, _FILE) or sorted(self._free)
        else:
            spellings = [(heading.casefold(), str(c + 1)) for c, heading in enumerate(header)]
            columns = [c for c, names in enumerate(spellings) if str(choice).casefold() in names]
            if not columns:
                raise UsageError(
                    f"{printable(table.path)} has no column {choice!r}, only: {listing(header)}."
                )
        matcher = self._images.matcher
        matches = {c: matcher.column([row.cell(c) for row in table.rows]) for c in columns}
        named = {c: [found for found in matches[c] if found] for c in columns}
        counts = {c: len({found[0] for found in named[c]}) for c in columns}
        if not any(counts.values()):
            raise TonearmError(
                f"No row of {printable(table.path)} names an image in "
                f"{printable(self._images.files.root)}, such as "
                f"{listing(self._images.files.images, 2)}."
            )
        best = max(columns, key=counts.__getitem__)
        rivals = [c for c in columns if 2 * counts[c] > counts[best] and named[c] != named[best]]
        if rivals:
            raise UsageError(
                f"In {printable(table.path)}, the file name could be in any of these columns: "
                f"{listing(header[c] for c in [best, *rivals])}. Choose with "
                f"{option('file_column')}."
            )
        return best, matches[best]

    def _find_class_column(self) -> int | None:
        header = self._table.header
        for pattern in _CLASS:
            if (column := self._take(pattern)) is not None:
                return column
        others = sorted(self._free - {*columns_headed(header, f"{_FILE}|{_NOT_A_CLASS}")})
        if others:
            raise TonearmError(
                f"In {printable(self._table.path)}, the class could be in: "
                f'{listing(header[column] for column in others)}. Name its column "class". If the '
                "boxes have no class, remove those columns."
            )
        return None


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else row.cell(column)
