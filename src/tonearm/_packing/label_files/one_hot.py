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


def marked(row: Row, columns: Iterable[int]) -> list[int]:
    return [column for column in columns if _flag(row.cell(column)) == 1]
