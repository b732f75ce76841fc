"""A table of boxes, with a row for each object."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tonearm._errors import SchemaError, TonearmError, UsageError, listing
from tonearm._schema.class_map import tidy
from tonearm._sources.labels.columns import SPLIT_HEADING
from tonearm._sources.labels.masks import BadAnnotation
from tonearm._sources.labels.matching import Images, Matches, split_of_file
from tonearm._sources.labels.objects import (
    Box,
    ImageObjects,
    SourceObject,
    box_of_centre,
    box_of_size,
    parse_flag,
    parse_number,
    parse_size,
)
from tonearm._sources.labels.tables import Row, Sheet, plain, readings
from tonearm._sources.splits import split_named_in
from tonearm._sources.tree import File

_BOX_WORD = re.compile(r"^(boundingbox|bndbox|b?box|bb|rect|roi)|(px|pixels?|norm(ali[sz]ed)?)$")
# Each is for x, with {0} for the axis and {1} for the side's own word.
_LOW = "{0}min|min{0}|{1}|{0}{1}|{0}start|start{0}|{0}tl|topleft{0}|upperleftcorner{0}"
_HIGH = "{0}max|max{0}|{1}|{0}{1}|{0}end|end{0}|{0}br|bottomright{0}|lowerrightcorner{0}"
_CENTRE = "c{0}|{0}c|{0}cent(er|re)|cent(er|re){0}|{0}mid"
_LOWS = (_LOW.format("x", "left"), _LOW.format("y", "top"))
_HIGHS = (_HIGH.format("x", "right"), _HIGH.format("y", "bottom"))
_CENTRES = (_CENTRE.format("x"), _CENTRE.format("y"))
_IMAGE = "(image|img|im|picture|photo)"
_FILE = r"(image|img|file|photo|picture|frame|f)s?(file)?(name|path|id)?|path|filepath"
# In order of preference.
_CLASS = (
    r"(class|label|category|object)(name|text)",
    r"class|label|category|classes|labels",
    r"(class|label|category)(id|index|idx)",
    r"name|object|type|species|breed|target|tag",
)
_FLAGS = {"is_crowd": "(is)?crowd", "difficult": "(is)?difficult", "truncated": "(is)?truncated"}
_NOT_A_CLASS = r"|unnamed0|index|id|area|score|conf(idence)?|depth|channels"
# keras-retinanet's columns, which have no header. Roboflow exports them too.
_RETINANET = ("file", "x1", "y1", "x2", "y2", "class")
_MAX_TITLE_ROWS = 20
_HEAD_CHARACTERS = 8000
_MAX_FRACTION = 1.5


def _box_of_corners(left: float, top: float, right: float, bottom: float) -> Box:
    return left, top, right, bottom


class _BoxColumns(NamedTuple):
    numbers: list[int]
    to_box: Callable[[float, float, float, float], Box]
    # Headed only x and y, which in YOLO's fractions are the centre, and elsewhere a corner.
    may_be_centre: bool
    # The image's height and width.
    size: list[int]


def _headed(header: Sequence[str], pattern: str) -> list[int]:
    return [c for c, heading in enumerate(header) if re.fullmatch(pattern, plain(heading))]


def _box_columns(header: Sequence[str]) -> _BoxColumns | None:
    headings = [_BOX_WORD.sub("", plain(heading)) for heading in header]

    def pair(patterns: tuple[str, str], among: Sequence[str] = headings) -> list[int]:
        found = [_headed(among, pattern) for pattern in patterns]
        return [columns[0] for columns in found] if all(found) else []

    # Numbered beyond two corners, they are the points of something else.
    is_outline = pair(("x3", "y3")) or (pair(("x0", "y0")) and pair(("x2", "y2")))
    corners = [
        pair(_LOWS) + pair(_HIGHS),
        [] if is_outline else pair(("x0", "y0")) + pair(("x1", "y1")),
        [] if is_outline else pair(("x1", "y1")) + pair(("x2", "y2")),
    ]
    named_for_box = [h if plain(o) != h else "" for o, h in zip(header, headings, strict=True)]
    extent = pair(("w|width", "h|height"), named_for_box) or pair(("w", "h"))
    extent = extent or pair(("width", "height"))
    start = pair(_LOWS) or pair(("x", "y")) or pair(("x[01]", "y[01]"))
    if numbers := next((columns for columns in corners if len(columns) == 4), None):
        found = _BoxColumns(numbers, _box_of_corners, False, [])
    elif extent and pair(_CENTRES):
        found = _BoxColumns(pair(_CENTRES) + extent, box_of_centre, False, [])
    elif extent and start and not is_outline:
        found = _BoxColumns(start + extent, box_of_size, start == pair(("x", "y")), [])
    else:
        return None
    others = ["" if column in found.numbers else heading for column, heading in enumerate(header)]
    size = pair((f"{_IMAGE}(h|height)", f"{_IMAGE}(w|width)"), others)
    return found._replace(size=size or pair(("height", "width"), others))


def _is_retinanet_box(row: Row) -> bool:
    with suppress(BadAnnotation):
        left, top, right, bottom = (parse_number(row.cell(c), "") for c in range(1, 5))
        return len(row.cells) == len(_RETINANET) and left < right and top < bottom
    return False


def _with_header(sheet: Sheet) -> Sheet | None:
    top = sheet.rows[:_MAX_TITLE_ROWS]
    headers = [(0, sheet.header)] if sheet.header else enumerate((row.cells for row in top), 1)
    for start, header in headers:
        if _box_columns(header):
            rows = [row for row in sheet.rows[start:] if row.cells != header]
            return sheet._replace(rows=rows, header=header)
    filled = [row for row in top if len(row.cells) > 1]
    has_no_header = bool(filled) and not sheet.header and _is_retinanet_box(filled[0])
    if has_no_header and 2 * sum(map(_is_retinanet_box, filled)) > len(filled):
        return sheet._replace(header=_RETINANET)
    return None


def open_box_table(file: File, text: str) -> Sheet | None:
    """None unless a header names the four numbers of a box, or they are keras-retinanet's."""
    is_json = re.match(r"\s*[\[{]", text)
    head = text if is_json else text[: text.find("\n", _HEAD_CHARACTERS) + 1 or None]
    # A file that cannot be parsed is left to the reader of label files, which says why.
    with suppress(TonearmError):
        separators = [one.separator for one in readings(file, head) if _with_header(one)]
        for sheet in readings(file, text) if separators else ():
            if sheet.separator == separators[0]:
                return _with_header(sheet)
    return None


def read_box_tables(
    sheets: Sequence[Sheet], images: Images, file_column: str | int | None
) -> dict[int, ImageObjects]:
    found: dict[int, ImageObjects] = {}
    for sheet in sheets:
        for position, image in _TableReader(sheet, images, file_column).read().items():
            if found.setdefault(position, image) is not image:
                raise TonearmError(
                    f"{found[position].where} and {image.where} both annotate "
                    f"{listing([images.names[position]])}. Put its rows in one file."
                )
    return found


class _TableReader:
    def __init__(self, sheet: Sheet, images: Images, file_column: str | int | None) -> None:
        boxes = _box_columns(sheet.header)
        assert boxes
        self._sheet, self._images, self._boxes = sheet, images, boxes
        self._free = set(range(len(sheet.header))) - {*boxes.numbers, *boxes.size}
        self._file, self._matches = self._file_column(file_column)
        self._free.discard(self._file)
        self._split = self._take(SPLIT_HEADING.pattern)
        if not any(map(split_named_in, {row.cell(self._split) for row in sheet.rows})):
            self._split = None
        self._flags = {name: self._take(pattern) for name, pattern in _FLAGS.items()}
        self._view = self._take("pose|view")
        self._class = self._class_column()
        self._in_fractions = self._holds_fractions()

    def read(self) -> dict[int, ImageObjects]:
        sheet, images, named = self._sheet, self._images, split_of_file(self._sheet.file)
        found: dict[int, ImageObjects] = {}
        absent: dict[str, None] = {}
        for row, matches in zip(sheet.rows, self._matches, strict=True):
            if not (name := row.cell(self._file)):
                if any(map(row.cell, self._boxes.numbers)):
                    images.omitted.bad[sheet.where(row)] = "it has a box, but names no image"
                continue
            split = split_named_in(row.cell(self._split))
            if (position := images.choose(matches, name, split or named, sheet.file)) is None:
                absent[name] = None
                continue
            if self._split is not None and not split:
                raise TonearmError(
                    f"{sheet.where(row)}: the split is {row.cell(self._split)!r:.40}, not train, "
                    "val or test."
                )
            if position not in found or split:
                images.claim(position, split or named, sheet.where(row))
            if position not in found:
                found[position] = ImageObjects(sheet.where(row), in_fractions=self._in_fractions)
            try:
                self._read_row(row, found[position])
            except BadAnnotation as error:
                found[position].fail(sheet.where(row), error)
        images.omitted.rows_without_image += absent
        return found

    def _read_row(self, row: Row, image: ImageObjects) -> None:
        sheet, boxes = self._sheet, self._boxes
        if len(row.cells) > len(sheet.header):
            raise BadAnnotation(
                f"it has {len(row.cells)} cells, where {len(sheet.header)} are expected. Quote a "
                "cell that holds the separator"
            )
        if boxes.size and (size := parse_size(*map(row.cell, boxes.size))):
            if image.size not in (None, size):
                raise BadAnnotation(f"the image has another size at {image.where}")
            image.size = size
        label = tidy(row.cell(self._class))
        if not any(map(row.cell, boxes.numbers)):
            if label:
                raise BadAnnotation(
                    "it has a class, but no box. For an image with no objects, leave both empty"
                )
            return
        if not label and self._class is not None:
            raise BadAnnotation("it has a box, but no class")
        flags = ((name, row.cell(column)) for name, column in self._flags.items())
        attributes: dict[str, float | str] = {n: parse_flag(text, n) for n, text in flags if text}
        if view := row.cell(self._view):
            attributes["view"] = view
        one = SourceObject(
            sheet.file, f"{sheet.row_word} {row.line}", label or "object", self._box(row)
        )
        one.attributes = attributes or None
        image.objects.append(one)

    def _box(self, row: Row) -> Box:
        header, boxes = self._sheet.header, self._boxes
        return boxes.to_box(*(parse_number(row.cell(c), header[c]) for c in boxes.numbers))

    def _holds_fractions(self) -> bool:
        """As most boxes do. One that differs from the rest is then a bad annotation."""
        votes, rows = 0, self._sheet.rows
        for row in rows[:: len(rows) // 1000 + 1]:
            with suppress(BadAnnotation):
                if largest := max(map(abs, self._box(row))):
                    votes += 1 if largest <= _MAX_FRACTION else -1
        if votes > 0 and self._boxes.may_be_centre:
            raise TonearmError(
                f"In {self._sheet.file}, x and y are fractions, and may be a box's centre or its "
                "corner. Name the columns x_center and y_center, or xmin and ymin."
            )
        return votes > 0

    def _take(self, pattern: str) -> int | None:
        for column in _headed(self._sheet.header, pattern):
            if column in self._free:
                self._free.remove(column)
                return column
        return None

    def _file_column(self, choice: str | int | None) -> tuple[int, list[Matches]]:
        file, rows, header = self._sheet[:3]
        if choice is None:
            columns = _headed(header, _FILE) or sorted(self._free)
        else:
            spellings = [(heading.casefold(), str(c + 1)) for c, heading in enumerate(header)]
            columns = [c for c, names in enumerate(spellings) if str(choice).casefold() in names]
            if not columns:
                raise UsageError(f"{file} has no column {choice!r}, only: {listing(header)}.")
        matches = {c: self._images.named_in(file, [row.cell(c) for row in rows]) for c in columns}
        named = {c: [found for found in matches[c] if found] for c in columns}
        counts = {c: len({found[0] for found in named[c]}) for c in columns}
        if not any(counts.values()):
            raise self._images.none_found(file)
        best = max(columns, key=counts.__getitem__)
        if rivals := [
            c for c in columns if 2 * counts[c] > counts[best] and named[c] != named[best]
        ]:
            raise SchemaError(
                f"In {file}, the file name could be in several columns.",
                [{"file_column": header[column] or column + 1} for column in (best, *rivals)],
            )
        return best, matches[best]

    def _class_column(self) -> int | None:
        header = self._sheet.header
        for pattern in _CLASS:
            if (column := self._take(pattern)) is not None:
                return column
        if others := sorted(self._free - {*_headed(header, f"{_FILE}|{_NOT_A_CLASS}")}):
            raise TonearmError(
                f"In {self._sheet.file}, the class could be in: "
                f'{listing(header[column] for column in others)}. Name its column "class". If the '
                "boxes have no class, remove those columns."
            )
        return None
