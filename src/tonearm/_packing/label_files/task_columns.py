"""Working out which columns hold the tags of a multi-label set, or the values to regress."""

import re
from collections import Counter

from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._packing.label_files.columns import Columns, LabelColumns
from tonearm._packing.label_files.numbers import looks_numeric
from tonearm._packing.label_files.one_hot import holds_flags
from tonearm._packing.label_files.tables import Row
from tonearm._suggest.labels import is_gap

_TAGS_HEADING = re.compile(
    r"\w*(tag|label|class|classe|category|categorie|target|genre|attribute|finding)s?(id|name)?s?"
)
_VALUE_HEADING = re.compile(r"(target|label|y)s?\d*")
_ABSCISSA_HEADING = re.compile(r"xs?\d*")
# What a class's column may hold in place of 0 and 1: doubt, a probability or a tick.
_NEAR_FLAG = re.compile(r"-1([.,]0+)?|0?[.,][0-9]+|[xXyYnN✓✔✗?]")
_ID_HEADING = re.compile(r"(?i:(.*[\W_])?(id|k?fold))|.*[a-z](Id|ID)")
# A column is meant as numbers, or as 0 and 1, if this share of its cells is.
_MOST = 0.7


def tag_columns(
    columns: Columns, used: list[Row], free: list[int], chosen: list[int]
) -> LabelColumns:
    """One column of tags, a column of 0 and 1 for each class, or a tag in each of several cells."""
    if len(chosen) == 1 and not _is_one_class(columns, used, chosen[0]):
        return _with_overflow(columns, used, chosen[0])
    columns_of_cells = chosen or free
    flags = [c for c in columns_of_cells if _is_mostly_flags(used, c)]
    filled = [c for c in columns_of_cells if any(row.cell(c) for row in used)]
    others = [c for c in filled if c not in flags]
    headed = [c for c in others if _TAGS_HEADING.fullmatch(columns.plain_heading(c))]
    if chosen:
        return _flag_columns(columns, used, chosen) if not others else tuple(chosen)
    if not columns.has_header and others and len({len(row.cells) for row in used}) > 1:
        return tuple(filled)
    if len(headed) == 1:
        return _with_overflow(columns, used, headed[0])
    if len(filled) == 1 and not _is_one_class(columns, used, filled[0]):
        return _with_overflow(columns, used, filled[0])
    if not headed and (not others or len(set(flags) & set(filled)) > 1):
        return _flag_columns(columns, used, flags)
    raise _unclear(columns, "tags", filled)


def value_columns(
    columns: Columns, used: list[Row], free: list[int], chosen: list[int]
) -> LabelColumns:
    columns.require_width(used)
    found = chosen or _likely_values(columns, used, free)
    if not columns.has_header:
        names = ["value"] if len(found) == 1 else [f"value{n + 1}" for n in range(len(found))]
        return dict(zip(found, names, strict=True))
    return columns.distinct_headings(found)


def _likely_values(columns: Columns, used: list[Row], free: list[int]) -> list[int]:
    filled = [c for c in free if any(row.cell(c) for row in used)]
    numeric = [c for c in filled if _is_mostly_numbers(used, c)]
    if not numeric and len(filled) > 1:
        raise TonearmError(
            f"{printable(columns.path)} has no column of numbers to regress, only: "
            f"{columns.describe(filled)}."
        )
    numeric = [c for c in numeric if not _ID_HEADING.fullmatch(columns.heading(c))] or numeric
    headed = [c for c in numeric if _VALUE_HEADING.fullmatch(columns.plain_heading(c))]
    if any(_ABSCISSA_HEADING.fullmatch(columns.plain_heading(c)) for c in numeric):
        # Beside x, y is a coordinate.
        headed = [c for c in headed if not columns.plain_heading(c).startswith("y")]
    # Beside measurements, a column of 0 and 1 is as likely to describe the image.
    if not headed and len({holds_flags(used, column) for column in numeric}) > 1:
        raise _unclear(columns, "values", numeric)
    return headed or numeric or filled


def _is_mostly_numbers(used: list[Row], column: int) -> bool:
    counts = Counter(cell for row in used if (cell := row.cell(column)) and not is_gap(cell))
    return 2 * sum(n for cell, n in counts.items() if looks_numeric(cell)) > counts.total()


def _is_mostly_flags(used: list[Row], column: int) -> bool:
    """A stray cell must stop the pack, rather than drop the class."""
    first = {row.cell(column): row for row in used}
    counts = Counter(row.cell(column) for row in used)
    strays = [cell for cell, row in first.items() if not holds_flags([row], column)]
    if all(_NEAR_FLAG.fullmatch(cell) or is_gap(cell) for cell in strays):
        return True
    filled = counts.total() - counts[""]
    return filled - sum(counts[cell] for cell in strays) >= _MOST * filled


def _is_one_class(columns: Columns, used: list[Row], column: int) -> bool:
    """Such is "smiling", but under "tags", 0 and 1 are the ids of two classes."""
    is_named = columns.heading(column) and not _TAGS_HEADING.fullmatch(
        columns.plain_heading(column)
    )
    return bool(is_named) and holds_flags(used, column)


def _flag_columns(columns: Columns, used: list[Row], flags: list[int]) -> dict[int, str]:
    columns.require_width(used)
    for column in flags:
        if not holds_flags(used, column):
            row = next(row for row in used if not holds_flags([row], column))
            raise TonearmError(
                f"{columns.where(row)}: {columns.heading(column) or column + 1!r} holds "
                f"{row.cell(column)!r:.30}, where a class's column has 0 or 1. Correct it, or list "
                f"the classes' columns with {option('label_column')}."
            )
    if not columns.has_header:
        return {column: str(number) for number, column in enumerate(flags)}
    return columns.distinct_headings(flags)


def _with_overflow(columns: Columns, used: list[Row], column: int) -> tuple[int, ...]:
    """Tags with commas between them and no quotes around them run on past the last heading."""
    if columns.has_header and not columns.is_last_heading(column):
        columns.require_width(used)
        return (column,)
    return tuple(range(column, columns.width)) if columns.has_header else (column,)


def _unclear(columns: Columns, what: str, candidates: list[int]) -> UsageError:
    return UsageError(
        f"In {printable(columns.path)}, the {what} could be in any of these columns: "
        f"{columns.describe(candidates)}. Choose one with {option('label_column')}, or several "
        "with commas between."
    )
