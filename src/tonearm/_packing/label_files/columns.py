"""Working out which of a label file's columns hold the file, the label and the split."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tonearm._dataset.locate.splits import exact_split, split_named_in
from tonearm._errors import TonearmError, UsageError, listing, option, printable, warn
from tonearm._image_formats import has_image_suffix
from tonearm._packing.label_files.matching import Matcher
from tonearm._packing.label_files.one_hot import are_exclusive, holds_flags, marked, rare_non_flag
from tonearm._packing.label_files.tables import Row, Sheet, readings

_FILE_HEADING = re.compile(r"(image|img|file|photo|picture)?s?(file)?(name|path|id)?")
_LABEL_HEADING = re.compile(r"(label|class|category|target|breed|species)(s|es|id|name)?")
# What the column to predict is usually called, whatever the task.
_ANSWER_HEADING = re.compile(rf"{_LABEL_HEADING.pattern}|categories|tags?|y")
_SPLIT_HEADING = re.compile(r"split|(data|sub)?set|partition|usage")
# Where pandas writes its index.
_ROW_NUMBERS = ("", "unnamed0", "index")


# The label's column, the columns whose cells hold tags, or the class or value of each column.
LabelColumns: TypeAlias = int | tuple[int, ...] | dict[int, str]
# Finds a task's columns, given the rows in use, the free columns, and those that the user chose.
TaskColumns: TypeAlias = Callable[["Columns", list[Row], list[int], list[int]], LabelColumns]


class ColumnChoices(NamedTuple):
    """Each is a heading, or a number from 1."""

    file: str | int | None
    label: str | int | None
    group: str | int | None


@dataclass(frozen=True)
class LabelTable:
    path: Path
    row_word: str
    separator: str
    rows: list[Row]
    # For each row, the images that it could mean.
    matches: list[list[int]]
    file: int
    label: LabelColumns
    split: int | None
    # The other columns by the key that each is kept under, and which of those is the group.
    others: dict[str, int]
    group: str | None

    def where(self, row: Row) -> str:
        return f"{printable(self.path)}, {self.row_word} {row.line}"

    def label_in(self, row: Row) -> str:
        if isinstance(self.label, int):
            return row.cell(self.label)
        assert isinstance(self.label, dict)
        names = [self.label[column] for column in marked(row, self.label)]
        if len(names) == 1 or not any(map(row.cell, self.label)):
            return "".join(names)
        problem = f"has several labels ({listing(names, 4)})" if names else "marks none of them"
        raise TonearmError(
            f"{self.where(row)}: the columns {listing(self.label.values(), 4)} look one-hot, but "
            f"this row {problem}. An image has exactly one label, unless you pass "
            f"{option('task', 'multilabel')}. To use one column as the label, choose it with "
            f"{option('label_column')}."
        )


@dataclass(frozen=True)
class _Reading:
    table: Sheet
    matches: dict[int, list[list[int]]]

    def images_named(self, column: int) -> int:
        """Counts each image once, since a column of labels such as 1 and 2 names a few too."""
        return len({found[0] for found in self.matches[column] if found})

    def strength(self) -> int:
        return max(map(self.images_named, self.matches), default=0)


def read_label_table(
    path: Path, matcher: Matcher, choices: ColumnChoices, task_columns: TaskColumns | None
) -> LabelTable | None:
    """None if no row names any of the images."""
    reading = _best_reading(path, matcher)
    if reading is None:
        return None
    table = reading.table
    strongest = max(reading.matches, key=reading.images_named)
    start, header = _find_start(table, reading.matches[strongest], strongest)
    rows = [row for row in table.rows[start:] if row.cells != header]
    kept = [row.cells != header for row in table.rows[start:]]
    columns = Columns(path, header, rows, table.row_word)

    file = columns.chosen("--file-column", choices.file)
    group = columns.chosen("--group", choices.group)
    several = columns.several_chosen(choices.label)
    chosen = None if several else columns.chosen("--label-column", choices.label)
    if file is None:
        file = columns.file(reading, chosen)
    matches = [m for m, keep in zip(reading.matches[file][start:], kept, strict=True) if keep]
    used = [row for row, found in zip(rows, matches, strict=True) if found]
    if not used:
        return None
    split = columns.split(used, {file, chosen})
    if file == chosen or file in several:
        raise UsageError("--file-column and --label-column must be different columns.")
    label: LabelColumns
    if task_columns:
        named = several if chosen is None else [chosen]
        label = task_columns(columns, used, columns.free({file, split, group}), named)
    elif several:
        label = columns.one_hot(used, several)
    elif chosen is None:
        label = columns.label(used, {file, split, group})
    else:
        label = chosen
    label_columns = [label] if isinstance(label, int) else list(label)
    if choices.label is None:
        columns.warn_of_empty_label_column(used, label_columns)
    taken = {file, split, *label_columns}
    others = columns.others(used, taken, group)
    group_key = next((key for key, column in others.items() if column == group), None)
    return LabelTable(
        path, table.row_word, table.separator, rows, matches, file, label, split, others, group_key
    )


def _best_reading(path: Path, matcher: Matcher) -> _Reading | None:
    best = None
    for table in readings(path):
        width = max((len(row.cells) for row in table.rows), default=0)
        matches = {
            c: matcher.column([row.cell(c) for row in table.rows]) for c in range(min(width, 64))
        }
        reading = _Reading(table, matches)
        if width > 1 and reading.strength() > (best.strength() if best else 0):
            best = reading
        if best and best.strength() >= len(best.table.rows) - 1 > 1:
            break
    return best


def _look(cell: str) -> tuple[bool, bool, bool]:
    return has_image_suffix(cell), cell.isdigit(), any(c.isdigit() for c in cell)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _find_start(
    table: Sheet, matches: list[list[int]], column: int
) -> tuple[int, list[str] | None]:
    """Where the data begins, and its header. Rows above that are titles."""
    if table.header is not None:
        return 0, table.header
    first = next(number for number, found in enumerate(matches) if found)
    looks = {
        _look(row.cell(column)) for row, found in zip(table.rows, matches, strict=True) if found
    }
    # A row just above may be data too, whose image is absent. Then it looks like the others.
    while first > 0:
        above = table.rows[first - 1]
        cell = above.cell(column)
        if len(above.cells) < 2 or _FILE_HEADING.fullmatch(_plain(cell)):
            break
        if _look(cell) not in looks and not _look(cell)[0]:
            break
        first -= 1
    above_cells = table.rows[first - 1].cells if first else []
    return first, above_cells if len(above_cells) > 1 else None


class Columns:
    def __init__(
        self, path: Path, header: list[str] | None, rows: list[Row], row_word: str
    ) -> None:
        self._row_word = row_word
        self.has_header = bool(header)
        self.path = path
        self._header = header
        self._rows = rows
        self.width = max(len(header or []), *(len(row.cells) for row in rows))

    def heading(self, column: int) -> str:
        return self._header[column] if self._header and column < len(self._header) else ""

    def describe(self, columns: list[int]) -> str:
        return listing(
            f"{self.heading(c) or c + 1} (such as {self._rows[0].cell(c)!r:.30})" for c in columns
        )

    def plain_heading(self, column: int) -> str:
        return _plain(self.heading(column))

    def is_last_heading(self, column: int) -> bool:
        """pandas calls a column with no heading "Unnamed: 2"."""
        later = range(column + 1, len(self._header or []))
        return all(re.fullmatch(r"(unnamed\d+)?", self.plain_heading(c)) for c in later)

    def where(self, row: Row) -> str:
        return f"{printable(self.path)}, {self._row_word} {row.line}"

    def free(self, taken: set[int | None]) -> list[int]:
        """Without row numbers, unless there is nothing else."""
        free = [c for c in range(len(self._header or []) or self.width) if c not in taken]
        named = [c for c in free if self.plain_heading(c) not in _ROW_NUMBERS]
        return named or free

    def others(self, used: list[Row], taken: set[int | None], group: int | None) -> dict[str, int]:
        """Each column with a heading and some content. A repeated heading gets a number."""
        found = {} if group is None else {self.heading(group) or "group": group}
        for column in range(len(self._header or [])):
            if column in taken or column == group or self.plain_heading(column) in _ROW_NUMBERS:
                continue
            key, repeats = self.heading(column), 0
            while key in found:
                repeats += 1
                key = f"{self.heading(column)}.{repeats}"
            if any(row.cell(column) for row in used):
                found[key] = column
        return found

    def distinct_headings(self, columns: list[int]) -> dict[int, str]:
        names = {column: self.heading(column) for column in columns}
        if len(set(names.values()) - {""}) < len(columns):
            raise TonearmError(
                f"In {printable(self.path)}, each of these columns needs a heading of its own: "
                f"{self.describe(columns)}."
            )
        return names

    def require_width(self, used: list[Row]) -> int:
        """A row that is too long has a separator in one of its cells."""
        usual = Counter(len(row.cells) for row in used).most_common(1)[0][0]
        width = len(self._header) if self._header else max(usual, 2)
        for row in used:
            if len(row.cells) > width:
                raise TonearmError(
                    f"{self.where(row)} has {len(row.cells)} cells where {width} are expected: "
                    f"{listing(row.cells)}. Quote a label that holds the separator, or choose "
                    "with --label-column."
                )
        return width

    def chosen(self, flag: str, choice: str | int | None) -> int | None:
        if choice is None:
            return None
        everything = list(range(self.width))
        named = [c for c in everything if self.heading(c).casefold() == str(choice).casefold()]
        if len(named) == 1 and not isinstance(choice, int):
            return named[0]
        if str(choice).isdecimal() and 1 <= int(choice) <= self.width:
            return int(choice) - 1
        raise UsageError(
            f"{flag} takes a heading, or a number from 1. {printable(self.path)} has no single "
            f"column {choice!r}, only: {self.describe(everything)}."
        )

    def several_chosen(self, choice: str | int | None) -> list[int]:
        """The columns of a choice such as "cat,dog". Empty for any other choice."""
        headings = {self.heading(column).casefold(): column for column in range(self.width)}
        wanted = [heading.strip() for heading in str(choice).casefold().split(",")]
        if str(choice).casefold() in headings or not all(w and w in headings for w in wanted):
            return []
        return [headings[heading] for heading in wanted] if len(wanted) > 1 else []

    def one_hot(self, used: list[Row], columns: list[int]) -> dict[int, str]:
        names = {column: self.heading(column) for column in columns}
        if len(set(names.values()) - {""}) < len(columns):
            raise TonearmError(
                f"The columns of {printable(self.path)} look one-hot. Give it a header with a "
                f"different class for each, or choose one column with {option('label_column')}."
            )
        if others := [column for column in columns if not holds_flags(used, column)]:
            raise UsageError(
                f"In {printable(self.path)}, one-hot columns must hold only 0 and 1, unlike "
                f"{self.describe(others)}."
            )
        return names

    def only(self, columns: list[int], usual: re.Pattern[str], what: str, flag: str) -> int:
        if len(columns) > 1 and self._header:
            columns = [c for c in columns if _plain(self.heading(c)) not in _ROW_NUMBERS] or columns
        named = [c for c in columns if self.heading(c) and usual.fullmatch(_plain(self.heading(c)))]
        for candidates in (columns, named):
            if len(candidates) == 1:
                return candidates[0]
        raise UsageError(
            f"In {printable(self.path)}, the {what} could be in any of these columns: "
            f"{self.describe(columns)}. Choose with {flag}. (--file-column and --label-column "
            "take a heading, or a number from 1.)"
        )

    def file(self, reading: _Reading, label: int | None) -> int:
        counts = {c: reading.images_named(c) for c in reading.matches if c != label}
        headed = [
            c
            for c in counts
            if self.heading(c) and _FILE_HEADING.fullmatch(_plain(self.heading(c)))
        ]
        rivals = [c for c, n in counts.items() if 2 * n > reading.strength() or (n and c in headed)]
        # Row numbers match numbered files only by chance, however many of them do.
        if named := [c for c in rivals if any(_look(row.cell(c))[0] for row in self._rows[:9])]:
            rivals = named
        elif headed and all(_plain(self.heading(c)) in _ROW_NUMBERS for c in rivals):
            rivals = headed
        return self.only(rivals or list(counts), _FILE_HEADING, "file name", "--file-column")

    def split(self, used: list[Row], taken: set[int | None]) -> int | None:
        free = [column for column in range(self.width) if column not in taken]
        # Unless the label has been chosen, it needs one of these.
        for column in free if len(free) > 1 or None not in taken else []:
            heading = _plain(self.heading(column))
            counts = Counter(row.cell(column) for row in used)
            splits = {cell: split_named_in(cell) for cell in counts}
            mostly_splits = 2 * sum(n for cell, n in counts.items() if splits[cell]) > len(used)
            # With no heading to say so, "train station" and "blood test" are not splits.
            exact = {exact_split(cell) for cell in counts} - {""}
            several = len(exact) > 1 and not _LABEL_HEADING.fullmatch(heading)
            if mostly_splits and (several or _SPLIT_HEADING.fullmatch(heading)):
                return column
            if _SPLIT_HEADING.fullmatch(heading) or re.fullmatch(r"is(val|train|test)\w*", heading):
                warn(
                    f"{printable(self.path)}: the column {self.heading(column)!r} is ignored. To "
                    "assign splits, its cells must be train, val or test."
                )
        return None

    def label(self, used: list[Row], taken: set[int | None]) -> int | dict[int, str]:
        width = self.require_width(used)
        filled = [c for c in range(width) if c not in taken and any(row.cell(c) for row in used)]
        if not filled:
            raise TonearmError(f"{printable(self.path)} names the images but gives no labels.")
        if flags := self._one_hot_columns(
            used, [c for c in range(width) if c not in taken], filled
        ):
            return self.one_hot(used, flags)
        return self.only(filled, _LABEL_HEADING, "label", "--label-column")

    def warn_of_empty_label_column(self, used: list[Row], inferred: list[int]) -> None:
        """A test set's file often has an empty label column beside one of notes or sources."""
        headed = [c for c in range(self.width) if _ANSWER_HEADING.fullmatch(self.plain_heading(c))]
        empty = [c for c in headed if not any(row.cell(c) for row in used)]
        if empty and not set(headed) & set(inferred):
            warn(
                f"{printable(self.path)}: the column {self.heading(empty[0])!r} is empty, so the "
                f"labels are taken from {self.describe(inferred)}. If that is right, say so with "
                f"{option('label_column')}."
            )

    def _one_hot_columns(self, used: list[Row], free: list[int], filled: list[int]) -> list[int]:
        if self._header:
            free = [c for c in free if _plain(self.heading(c)) not in _ROW_NUMBERS]
        headed = [c for c in filled if _LABEL_HEADING.fullmatch(_plain(self.heading(c)))]
        if not all(holds_flags(used, column) for column in headed):
            return []
        flags = [column for column in free if holds_flags(used, column)]
        # A class may be called "target". Of only two classes, its column is a sound label anyway.
        if headed and not are_exclusive(used, flags):
            return []
        if len(set(flags) & set(filled)) < 2:
            return []
        others = [column for column in free if column not in flags]
        if others and all(len(marked(row, flags)) == 1 for row in used):
            choice = option("label_column", ",".join(map(self.heading, flags)))
            raise UsageError(
                f"In {printable(self.path)}, the label could be in one-hot columns, or in "
                f"{self.describe(others)}. Choose a column with {option('label_column')}, or the "
                f"one-hot ones with {printable(choice)}."
            )
        for column in others:
            if row := rare_non_flag(used, column):
                raise UsageError(
                    f"The columns of {printable(self.path)} look one-hot, but "
                    f"{self.heading(column) or column + 1!r} holds {row.cell(column)!r:.30} in "
                    f"row {row.line}. Correct it, or choose a column with {option('label_column')}."
                )
        return [] if others else flags
