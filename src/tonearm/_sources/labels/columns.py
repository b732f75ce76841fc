"""Which of a label file's columns hold the file, the split, and the labels, tags or values."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tonearm._errors import SchemaError, TonearmError, UsageError, listing, option
from tonearm._image_formats import has_image_suffix
from tonearm._records.features import CAPTION_KEYS
from tonearm._schema.options import ReadOptions
from tonearm._sources.labels.matching import Matcher, Matches
from tonearm._sources.labels.tables import Row, Sheet, flag_in, is_blank, plain
from tonearm._sources.splits import exact_split, split_named_in

FILE_HEADING = re.compile(r"(image|img|file|photo|picture)?s?(file)?(name|path|id)?")
SPLIT_HEADING = re.compile(r"split|(data|sub)?set|partition|usage")
_LABEL_HEADING = re.compile(r"(label|class|category|target|breed|species|choice)(s|es|id|name)?")
# What the column to predict is usually called, whatever the task.
_ANSWER_HEADING = re.compile(rf"{_LABEL_HEADING.pattern}|categories|tags?|y")
_CAPTION_HEADING = re.compile("|".join(CAPTION_KEYS))
_TAGS_HEADING = re.compile(
    r"\w*(tag|label|class|classe|category|categorie|target|genre|attribute|finding)s?(id|name)?s?"
)
_VALUE_HEADING = re.compile(r"(target|label|y)s?\d*")
_ID_HEADING = re.compile(r"(?i:(.*[\W_])?(id|k?fold))|.*[a-z](Id|ID)")
# Where pandas writes its index.
_ROW_NUMBERS = ("", "unnamed0", "index")
# What a class's column may hold in place of 0 and 1: uncertainty, a probability or a tick.
_NEAR_FLAG = re.compile(r"-1([.,]0+)?|0?[.,][0-9]+|[xXyYnN✓✔✗?]")
# Such as "12%", "$5" and "2 cm" too, so that their column is refused and not passed over.
_NUMERIC = re.compile(
    r"[(+−-]?[$€£¥]? ?[+−-]?[0-9.,'\s]*[0-9][0-9.,'\s]*([eE][+-]?[0-9]+)? ?[%$€£¥)]?"
    r"|[+−-]?[0-9.,]*[0-9] ?[a-zA-Zµμ°][a-zA-Z/²³]{0,4}"
)
_MAX_FILE_COLUMNS = 64
_MAX_ROWS_UNDER_HEADER = 3

# The label's column, the columns whose cells hold tags, or the class or value of each column.
LabelColumns: TypeAlias = int | tuple[int, ...] | dict[int, str] | None


class _Reading(NamedTuple):
    sheet: Sheet
    matches: dict[int, list[Matches]]
    # Each image counts once, since a column of labels such as 1 and 2 names a few too.
    counts: dict[int, int]

    @property
    def strength(self) -> int:
        return max(self.counts.values(), default=0)


def _best_reading(sheets: Iterable[Sheet], matcher: Matcher, image_count: int) -> _Reading | None:
    best = None
    for sheet in sheets:
        width = max((len(row.cells) for row in sheet.rows), default=0)
        columns = range(min(width, _MAX_FILE_COLUMNS) if width > 1 else 0)
        matches = {c: matcher.column([row.cell(c) for row in sheet.rows]) for c in columns}
        counts = {c: len({found[0] for found in own if found}) for c, own in matches.items()}
        if (reading := _Reading(sheet, matches, counts)).strength > (best.strength if best else 0):
            best = reading
        if best and best.strength >= min(len(best.sheet.rows) - 1, image_count) > 1:
            break
    return best


def _look(cell: str) -> tuple[bool, bool, bool]:
    return has_image_suffix(cell), cell.isdigit(), any(c.isdigit() for c in cell)


def _find_start(sheet: Sheet, matches: list[Matches], column: int) -> tuple[int, tuple[str, ...]]:
    """Where the data begins, and its header. Rows above that are titles, or units."""
    if sheet.header:
        return 0, sheet.header
    first = next(number for number, found in enumerate(matches) if found)
    looks = {_look(r.cell(column)) for r, found in zip(sheet.rows, matches, strict=True) if found}
    # A row just above may be data too, whose image is absent. Then it looks like the others.
    while first > 0:
        cell = (above := sheet.rows[first - 1]).cell(column)
        is_data = _look(cell) in looks or has_image_suffix(cell)
        if len(above.cells) < 2 or FILE_HEADING.fullmatch(plain(cell)) or not is_data:
            break
        first -= 1
    nearest = sheet.rows[max(first - _MAX_ROWS_UNDER_HEADER, 0) : first][::-1]
    headed = (row for row in nearest if plain(row.cell(column)) and len(row.cells) > 1)
    named = [row for row in headed if FILE_HEADING.fullmatch(plain(row.cell(column)))]
    header = (named or nearest or [Row(0, ())])[0].cells
    return first, header if len(header) > 1 else ()


def marked(row: Row, columns: Iterable[int]) -> list[int]:
    return [column for column in columns if flag_in(row.cell(column)) == 1]


@dataclass
class LabelTable:
    """A label file whose rows have been matched to images."""

    sheet: Sheet
    header: tuple[str, ...]
    # Those that name an image, and the images that each could mean.
    rows: list[Row] = field(default_factory=list)
    matches: list[Matches] = field(default_factory=list)
    without_image: list[str] = field(default_factory=list)
    width: int = 0
    file: int = 0
    split: int | None = None
    label: LabelColumns = None
    # The other columns by the key that each is kept under, and which of those is the group.
    others: dict[str, int] = field(default_factory=dict)
    group: str | None = None

    @classmethod
    def read(
        cls,
        sheets: Iterable[Sheet],
        matcher: Matcher,
        image_count: int,
        options: ReadOptions,
        group: str | int | None,
    ) -> "LabelTable | None":
        """None if no row names any of the images."""
        if (reading := _best_reading(sheets, matcher, image_count)) is None:
            return None
        sheet, strongest = reading.sheet, max(reading.counts, key=reading.counts.__getitem__)
        start, header = _find_start(sheet, reading.matches[strongest], strongest)
        numbers = [n for n in range(start, len(sheet.rows)) if sheet.rows[n].cells != header]
        table = cls(sheet._replace(rows=[]), header, [sheet.rows[n] for n in numbers])
        table.width = max(len(header), *(len(row.cells) for row in table.rows))
        chosen = table._chosen_labels(options.label_column)
        file = table._chosen("file_column", options.file_column)
        table.file = table._file_column(reading, chosen) if file is None else file
        if table.file in chosen:
            raise UsageError(f"{option('file_column')} and {option('label_column')} must differ.")
        matches = reading.matches.get(table.file) or [()] * len(sheet.rows)
        absent = (sheet.rows[n] for n in numbers if not matches[n])
        table.without_image = [row.cell(table.file) or sheet.where(row) for row in absent]
        table.rows = [sheet.rows[n] for n in numbers if matches[n]]
        table.matches = [matches[n] for n in numbers if matches[n]]
        if not table.rows:
            return None
        table._find_columns(chosen, table._chosen("group", group), options)
        return table

    def _find_columns(self, chosen: list[int], group: int | None, options: ReadOptions) -> None:
        self.split = self._split_column({self.file, *chosen}, has_label=bool(chosen))
        taken = {self.file, self.split, group}
        free = [c for c in range(len(self.header) or self.width) if c not in taken]
        free = [c for c in free if plain(self.heading(c)) not in _ROW_NUMBERS] or free
        if options.task == "multilabel":
            self.label = self._tag_columns(free, chosen)
        elif options.task == "regression":
            self.label = self._value_columns(free, chosen)
        elif chosen:
            self.label = self._one_hot(chosen) if len(chosen) > 1 else chosen[0]
        elif options.label is not False:
            self.label = self._label_column(free)
        used = [self.label] if isinstance(self.label, int) else list(self.label or ())
        if used and not chosen:
            self._require_no_empty_answer(used)
        self.others = self._other_columns({self.file, self.split, *used}, group)
        self.group = next((key for key, c in self.others.items() if c == group), None)

    # Describing columns.

    def heading(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def _headed(self, columns: Iterable[int], pattern: re.Pattern[str]) -> list[int]:
        return [c for c in columns if self.heading(c) and pattern.fullmatch(plain(self.heading(c)))]

    def _cells(self, column: int) -> Counter[str]:
        return Counter(row.cell(column) for row in self.rows)

    def _filled(self, columns: Iterable[int]) -> list[int]:
        return [column for column in columns if any(row.cell(column) for row in self.rows)]

    def _holds_flags(self, column: int) -> bool:
        return all(flag_in(cell) in (0, 1) for cell in self._cells(column))

    def _describe(self, columns: Iterable[int]) -> str:
        first = self.rows[0]
        return listing(
            f"{self.heading(c) or c + 1} (such as {first.cell(c)!r:.30})" for c in columns
        )

    def choice_of(self, *columns: int) -> str | int:
        """As `label_column` takes them."""
        headings = [self.heading(column) for column in columns]
        if all(self.header.count(heading) == 1 and heading for heading in headings):
            return ",".join(headings)
        return ",".join(str(c + 1) for c in columns) if len(columns) > 1 else columns[0] + 1

    def _unclear(
        self, what: str, argument: str, columns: Sequence[int], *first: dict[str, Any]
    ) -> SchemaError:
        return SchemaError(
            f"In {self.sheet.file}, the {what} could be in any of these columns: "
            f"{self._describe(columns)}.",
            [*first, *({argument: self.choice_of(column)} for column in columns)],
        )

    def _only(self, columns: list[int], usual: re.Pattern[str], what: str, argument: str) -> int:
        columns = [c for c in columns if plain(self.heading(c)) not in _ROW_NUMBERS] or columns
        for candidates in (columns, self._headed(columns, usual)):
            if len(candidates) == 1:
                return candidates[0]
        raise self._unclear(what, argument, columns)

    def _distinct_headings(self, columns: list[int]) -> dict[int, str]:
        names = {column: self.heading(column) for column in columns}
        if len(set(names.values()) - {""}) < len(columns):
            raise TonearmError(
                f"In {self.sheet.file}, each of these columns needs a heading of its own: "
                f"{self._describe(columns)}."
            )
        return names

    def _require_width(self) -> int:
        """A row that is too long has a separator in one of its cells."""
        usual = Counter(len(row.cells) for row in self.rows).most_common(1)[0][0]
        width = len(self.header) or max(usual, 2)
        for row in self.rows:
            if len(row.cells) > width:
                raise TonearmError(
                    f"{self.sheet.where(row)} has {len(row.cells)} cells where {width} are "
                    f"expected: {listing(row.cells)}. Quote a cell that holds the separator."
                )
        return width

    # The user's choices.

    def _find(self, choice: str | int) -> int | None:
        wanted = str(choice).strip().casefold()
        named = [c for c, heading in enumerate(self.header) if heading.casefold() == wanted]
        if len(named) == 1 and not isinstance(choice, int):
            return named[0]
        return int(wanted) - 1 if wanted.isdecimal() and 1 <= int(wanted) <= self.width else None

    def _chosen(self, argument: str, choice: str | int | None) -> int | None:
        if choice is None or (column := self._find(choice)) is not None:
            return None if choice is None else column
        raise UsageError(
            f"{option(argument)} takes a heading, or a number from 1. {self.sheet.file} has no "
            f"single column {choice!r}, only: {self._describe(range(self.width))}."
        )

    def _chosen_labels(self, choice: str | int | None) -> list[int]:
        if isinstance(choice, str) and self._find(choice) is None:
            return [self._chosen("label_column", one) or 0 for one in choice.split(",")]
        return [] if choice is None else [self._chosen("label_column", choice) or 0]

    # The file, the split and the other columns.

    def _file_column(self, reading: _Reading, chosen: list[int]) -> int:
        counts = {c: count for c, count in reading.counts.items() if c not in chosen}
        headed = self._headed(counts, FILE_HEADING)
        rivals = [c for c, n in counts.items() if 2 * n > reading.strength or (n and c in headed)]
        # Row numbers match numbered files only by chance, however many of them do.
        if named := [c for c in rivals if any(has_image_suffix(r.cell(c)) for r in self.rows[:9])]:
            rivals = named
        elif headed and all(plain(self.heading(c)) in _ROW_NUMBERS for c in rivals):
            rivals = headed
        return self._only(rivals or list(counts), FILE_HEADING, "file name", "file_column")

    def _split_column(self, taken: Collection[int], *, has_label: bool) -> int | None:
        free = [column for column in range(self.width) if column not in taken]
        for column in free if len(free) > 1 or has_label else []:
            heading, counts = plain(self.heading(column)), self._cells(column)
            if len(counts) > 64:
                continue
            are_splits = 2 * sum(n for c, n in counts.items() if split_named_in(c)) > len(self.rows)
            # With no heading to say so, "train station" and "blood test" are not splits.
            several = len(set(map(exact_split, counts)) - {""}) > 1
            is_plain = several and not _LABEL_HEADING.fullmatch(heading)
            if are_splits and (is_plain or SPLIT_HEADING.fullmatch(heading)):
                return column
        return None

    def _other_columns(self, taken: set[int | None], group: int | None) -> dict[str, int]:
        """Each column with a heading and some content. A repeated heading gets a number."""
        found = {} if group is None else {self.heading(group) or "group": group}
        free = [c for c in range(len(self.header) or self.width) if c not in taken and c != group]
        if not self.header:
            return found | ({"caption": free[0]} if self.label is None and len(free) == 1 else {})
        for column in self._filled(c for c in free if plain(self.heading(c)) not in _ROW_NUMBERS):
            key, repeats = self.heading(column), 0
            while key in found:
                repeats += 1
                key = f"{self.heading(column)}.{repeats}"
            found[key] = column
        return found

    def _require_no_empty_answer(self, used: list[int]) -> None:
        """A test set's file often has an empty label column beside one of notes or sources."""
        headed = self._headed(range(self.width), _ANSWER_HEADING)
        if headed and not self._filled(headed) and not set(headed) & set(used):
            raise SchemaError(
                f"In {self.sheet.file}, the column {self.heading(headed[0])!r} is empty. The "
                f"labels could be in {self._describe(used)}.",
                [{"label_column": self.choice_of(*used)}],
            )

    # One class for each image.

    def _label_column(self, free: list[int]) -> LabelColumns:
        width = self._require_width()
        filled = self._filled(free := [column for column in free if column < width])
        if not filled:
            raise TonearmError(f"{self.sheet.file} names the images but gives no labels.")
        if self._headed(filled, _CAPTION_HEADING) and not self._headed(filled, _LABEL_HEADING):
            return None
        if flags := self._one_hot_columns(free, filled):
            return self._one_hot(flags)
        if not self.header and sum(map(self._is_mostly_numbers, filled)) >= 4:
            raise SchemaError(
                f"{self.sheet.file} has no header, and these columns: {self._describe(filled)}. If "
                "four are a box, add a header with file, class, and xmin, ymin, xmax, ymax or "
                "x, y, w, h, in the columns' order. If one is the image's label, choose it.",
                [{"label_column": column + 1} for column in filled],
            )
        return self._only(filled, _LABEL_HEADING, "label", "label_column")

    def _one_hot(self, columns: list[int]) -> dict[int, str]:
        if others := [column for column in columns if not self._holds_flags(column)]:
            raise UsageError(
                f"In {self.sheet.file}, one-hot columns must hold only 0 and 1, unlike "
                f"{self._describe(others)}."
            )
        return self._distinct_headings(columns)

    def _one_hot_columns(self, free: list[int], filled: list[int]) -> list[int]:
        headed, flags = self._headed(filled, _LABEL_HEADING), list(filter(self._holds_flags, free))
        if not {*headed} <= {*flags} or len({*flags} & {*filled}) < 2:
            return []
        alone = [marks[0] for row in self.rows if len(marks := marked(row, flags)) == 1]
        # A class may be called "target". Of only two classes, its column is a good label anyway.
        if headed and not (len(set(alone)) > 2 and len(alone) >= 0.99 * len(self.rows)):
            return []
        others = [column for column in free if column not in flags]
        if others and len(alone) == len(self.rows):
            one_hot = {"label_column": self.choice_of(*flags)}
            raise self._unclear("label could be one-hot, or it", "label_column", others, one_hot)
        for column in others:
            if self._is_mostly_flags(column):
                self._require_flags([column])
        return [] if others else flags

    # Tags.

    def _tag_columns(self, free: list[int], chosen: list[int]) -> LabelColumns:
        """One column of tags, a column of 0 and 1 for each class, or a tag in each of several."""
        if len(chosen) == 1 and not self._is_one_class(chosen[0]):
            return self._with_overflow(chosen[0])
        flags = list(filter(self._is_mostly_flags, chosen or free))
        filled = self._filled(chosen or free)
        others = [column for column in filled if column not in flags]
        headed = self._headed(others, _TAGS_HEADING)
        if chosen:
            return tuple(chosen) if others else self._flag_columns(chosen)
        if not self.header and others and len({len(row.cells) for row in self.rows}) > 1:
            return tuple(filled)
        if len(headed) == 1 or (len(filled) == 1 and not self._is_one_class(filled[0])):
            return self._with_overflow((headed or filled)[0])
        if not headed and (not others or len({*flags} & {*filled}) > 1):
            return self._flag_columns(flags)
        raise self._unclear("tags", "label_column", filled)

    def _is_mostly_flags(self, column: int) -> bool:
        """An odd cell must be an error, and not make its class vanish."""
        counts = self._cells(column)
        odd = [cell for cell in counts if flag_in(cell) not in (0, 1)]
        if all(_NEAR_FLAG.fullmatch(cell) or is_blank(cell) for cell in odd):
            return True
        return sum(counts[cell] for cell in odd) <= 0.3 * (counts.total() - counts[""])

    def _is_one_class(self, column: int) -> bool:
        """Such is "smiling", but under "tags", 0 and 1 are the ids of two classes."""
        is_named = self.heading(column) and not self._headed([column], _TAGS_HEADING)
        return bool(is_named) and self._holds_flags(column)

    def _require_flags(self, columns: list[int]) -> None:
        for column in (column for column in columns if not self._holds_flags(column)):
            row = next(row for row in self.rows if flag_in(row.cell(column)) not in (0, 1))
            raise TonearmError(
                f"{self.sheet.where(row)}: {self.heading(column) or column + 1!r} holds "
                f"{row.cell(column)!r:.30}, where a class's column has 0 or 1. Correct it, or "
                f"choose the columns with {option('label_column')}."
            )

    def _flag_columns(self, flags: list[int]) -> dict[int, str]:
        self._require_width()
        self._require_flags(flags)
        if not self.header:
            return {column: str(number) for number, column in enumerate(flags)}
        return self._distinct_headings(flags)

    def _with_overflow(self, column: int) -> tuple[int, ...]:
        """Tags with commas between them and no quotes around them run on past the last heading."""
        # pandas calls a column with no heading "Unnamed: 2".
        if all(re.fullmatch(r"(unnamed\d+)?", plain(h)) for h in self.header[column + 1 :]):
            return tuple(range(column, self.width)) if self.header else (column,)
        self._require_width()
        return (column,)

    # Values to regress.

    def _value_columns(self, free: list[int], chosen: list[int]) -> dict[int, str]:
        self._require_width()
        found = chosen or self._likely_values(self._filled(free))
        if self.header:
            return self._distinct_headings(found)
        return {c: f"value{n}" if len(found) > 1 else "value" for n, c in enumerate(found, 1)}

    def _likely_values(self, filled: list[int]) -> list[int]:
        numeric = list(filter(self._is_mostly_numbers, filled))
        if not numeric and len(filled) != 1:
            raise TonearmError(
                f"{self.sheet.file} has no column of numbers to regress, only: "
                f"{self._describe(filled) or 'file names'}."
            )
        numeric = [c for c in numeric if not _ID_HEADING.fullmatch(self.heading(c))] or numeric
        headed = self._headed(numeric, _VALUE_HEADING)
        if self._headed(numeric, re.compile(r"xs?\d*")):
            # Beside x, y is a coordinate.
            headed = [c for c in headed if not plain(self.heading(c)).startswith("y")]
        # Beside measurements, a column of 0 and 1 is as likely to describe the image.
        if not headed and len(set(map(self._holds_flags, numeric))) > 1:
            raise self._unclear("values", "label_column", sorted(numeric, key=self._holds_flags))
        return headed or numeric or filled

    def _is_mostly_numbers(self, column: int) -> bool:
        counts = {cell: n for cell, n in self._cells(column).items() if not is_blank(cell)}
        numbers = (n for cell, n in counts.items() if len(cell) < 100 and _NUMERIC.fullmatch(cell))
        return 2 * sum(numbers) > sum(counts.values())
