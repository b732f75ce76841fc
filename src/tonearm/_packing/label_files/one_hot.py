"""Label files with a column of zeros and ones for each class."""

from collections.abc import Iterable

from tonearm._packing.label_files.tables import Row
from tonearm._packing.numbering import whole_value

_WORDS = {"": 0, "false": 0, "true": 1, "no": 0, "yes": 1, "0": 0, "1": 1}


def _flag(cell: str) -> int | None:
    flag = _WORDS.get(cell.lower())
    return whole_value(cell) if flag is None else flag


def holds_flags(rows: list[Row], column: int) -> bool:
    return all(_flag(cell) in (0, 1) for cell in {row.cell(column) for row in rows})


def rare_non_flag(rows: list[Row], column: int) -> Row | None:
    """The first row that spoils a column which otherwise holds zeros and ones."""
    spoiled = [row for row in rows if _flag(row.cell(column)) is None]
    flags = sum(_flag(row.cell(column)) in (0, 1) for row in rows)
    is_rare = flags + len(spoiled) == len(rows) and flags > 2 * len(spoiled)
    return spoiled[0] if spoiled and is_rare else None


def are_exclusive(rows: list[Row], columns: list[int]) -> bool:
    """Whether three or more take turns, with one mark a row but for a rare mistake."""
    marks = (marked(row, columns) for row in rows)
    alone = [found[0] for found in marks if len(found) == 1]
    return len(set(alone)) > 2 and len(alone) >= 0.99 * len(rows)


def marked(row: Row, columns: Iterable[int]) -> list[int]:
    return [column for column in columns if _flag(row.cell(column)) == 1]
