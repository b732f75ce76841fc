"""From the rows that name images to what each task trains on."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tonearm._errors import TonearmError, counted, listing, printable, warn
from tonearm._packing.items import Cells, as_cells
from tonearm._packing.label_files.columns import LabelTable
from tonearm._packing.label_files.numbers import may_group_thousands, read_numbers
from tonearm._packing.label_files.one_hot import marked
from tonearm._packing.label_files.tables import Row
from tonearm._packing.label_files.tags import split_tags
from tonearm._packing.numbering import number_labels, tidy
from tonearm._records.manifest import TAG_IDS_KEY
from tonearm._schema.class_map import MISSING

# A class, some tags, or some numbers. None for a row that says nothing.
Written = str | tuple[str, ...] | tuple[float, ...] | None


class Numbered(NamedTuple):
    labels: list[int]
    columns: dict[str, Cells]
    classes: dict[int, str]


def tags_in(table: LabelTable, rows: Sequence[Row], known: set[str]) -> list[Written]:
    """A row with no tag is an image of none of the classes."""
    if isinstance(table.label, dict):
        return _marked_tags(table, table.label, rows)
    assert isinstance(table.label, tuple)
    for row in rows:
        for cell in map(row.cell, table.label):
            if "\n" in cell and not cell.startswith("["):
                raise TonearmError(
                    f"{table.where(row)}: the tags {cell!r:.40} cannot be used: they span lines."
                )
    cells = [",".join(filter(None, map(row.cell, table.label))) for row in rows]
    tags = split_tags(cells, known)
    return [tuple(sorted(set(tags[cell]))) for cell in cells]


def _marked_tags(table: LabelTable, names: Mapping[int, str], rows: Sequence[Row]) -> list[Written]:
    tags = [tuple(sorted(tidy(names[column]) for column in marked(row, names))) for row in rows]
    filled = [sum(bool(row.cell(column)) for column in names) for row in rows]
    if all(count == len(found) for count, found in zip(filled, tags, strict=True)):
        # Only the ones are written, so an empty cell is a zero.
        return list(tags)
    if gaps := [row for row, count in zip(rows, filled, strict=True) if 0 < count < len(names)]:
        warn(
            f"{table.where(gaps[0])}: an empty cell among the zeros and ones counts as 0, in "
            f"{counted(len(gaps), 'row')}."
        )
    return [found if count else None for found, count in zip(tags, filled, strict=True)]


def values_in(table: LabelTable, rows: Sequence[Row]) -> list[Written]:
    assert isinstance(table.label, dict)
    names = table.label
    for row in rows:
        if 0 < len(empty := [names[c] for c in names if not row.cell(c)]) < len(names):
            raise TonearmError(
                f"{table.where(row)}: there is no value for {listing(empty, 3)}. Fill it in, or "
                "remove the row."
            )
    numbers = {column: _numbers_in(table, rows, column) for column in names}
    return [
        tuple(numbers[c][row.cell(c)] for c in names) if any(map(row.cell, names)) else None
        for row in rows
    ]


def _numbers_in(table: LabelTable, rows: Sequence[Row], column: int) -> dict[str, float]:
    def where(cell: str) -> str:
        return table.where(next(row for row in rows if row.cell(column) == cell))

    cells = [cell for row in rows if (cell := row.cell(column))]
    # Where a point separates thousands, spreadsheets do not put commas between cells.
    if table.separator in (";", "\t") and (doubtful := may_group_thousands(cells)):
        warn(
            f"{where(doubtful)}: the point in {doubtful!r} is taken for a decimal point. If it "
            "separates thousands, remove it."
        )
    return read_numbers(cells, where)


def value_names(tables: Sequence[LabelTable]) -> list[str]:
    headings = [list(table.label.values()) for table in tables if isinstance(table.label, dict)]
    for table, names in zip(tables, headings, strict=True):
        if names != headings[0]:
            raise TonearmError(
                f"The values in {printable(table.path)} are {listing(names)}, but those in "
                f"{printable(tables[0].path)} are {listing(headings[0])}. Give both the same "
                "columns, in the same order."
            )
    return headings[0]


def number_tags(
    tags: Sequence[tuple[str, ...]],
    place_of: Callable[[int], str],
    classes: Mapping[int, str] | None,
) -> Numbered:
    def where(tag: str) -> str:
        return place_of(next(index for index, found in enumerate(tags) if tag in found))

    written = Counter(tag for found in tags for tag in found)
    numbers, names = number_labels(written, classes, where)
    ids = {
        found: np.array(sorted({numbers[tag] for tag in found} - {MISSING}), np.int64)
        for found in set(tags)
    }
    return Numbered([MISSING] * len(tags), {TAG_IDS_KEY: as_cells([ids[t] for t in tags])}, names)


def number_values(rows: Sequence[tuple[float, ...]], names: Sequence[str]) -> Numbered:
    values = np.array(rows, np.float32).reshape(len(rows), len(names))
    columns = {name: as_cells(list(values[:, n : n + 1])) for n, name in enumerate(names)}
    return Numbered([MISSING] * len(rows), columns, {})
