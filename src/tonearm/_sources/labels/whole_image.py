"""Tables that give whole images a class, tags, values or a caption. Rows find images by name."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tonearm import targets
from tonearm._errors import SchemaError, TonearmError, UsageError, listing
from tonearm._records.features import CAPTION_KEYS, IMAGE_KEY, LABEL_KEY, TAG_IDS_KEY, set_aside
from tonearm._schema.class_map import MISSING, ClassMap, is_gap, name_problem, tidy, whole_number
from tonearm._schema.label import LabelSpec
from tonearm._schema.options import FolderOptions, ReadOptions
from tonearm._schema.schema import Declared
from tonearm._sources.columns import Features
from tonearm._sources.labels.columns import LabelTable, marked
from tonearm._sources.labels.matching import Images, Matcher, split_of_file
from tonearm._sources.labels.tables import (
    Row,
    Sheet,
    column_of,
    is_blank,
    read_numbers,
    stored_text,
    typed_values,
)
from tonearm._sources.splits import UNNAMED, split_named_in
from tonearm._sources.tree import File, ImageFiles, by_split
from tonearm._suggest.labels import are_captions, odd_among_numbers, several_in_one

# As in the solution files of Kaggle's ImageNet.
_SYNSET_AND_BOXES = re.compile(r"(n[0-9]{8})( [0-9]+){4}")
# How pandas writes a list that holds one label.
_LIST_OF_ONE = re.compile(r"""\[ *(?:(-?[0-9]+)|'([^']+)'|"([^"]+)") *\]""")
# How Label Studio's CSV and JSON-MIN write several choices.
_CHOICES = re.compile(r'\{\s*"choices":\s*(\[.*\])\s*\}', re.DOTALL)
_BOX_HEADING = re.compile(r"(b|bounding.?)?box", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[,;|\n]")
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


class _Claim(NamedTuple):
    # A class, some tags or some numbers, as the task has it.
    label: Any
    split: str
    table: LabelTable
    row: Row

    def where(self) -> str:
        return self.table.sheet.where(self.row)


def read_label_tables(
    images: Images,
    sheets: Mapping[File, Iterable[Sheet]],
    options: ReadOptions,
    packing: FolderOptions,
) -> ImageFiles:
    """`sheets` has the ways in which each file could be read."""
    images.splits = [UNNAMED] * len(images.names)
    for split, (_, names) in by_split(images.tree, lambda _: False).items():
        for name in names:
            images.splits[images.positions[name]] = split
    tables = [_read(file, own, images, options, packing) for file, own in sheets.items()]
    claims, captions = _claims(tables, images, options, packing)
    rows, classes, found_targets = _numbered(list(claims.values()), tables, options)
    kept = _kept_columns(list(claims.values()), tables, packing.known_columns)
    if any(len(own) > 1 for own in captions.values()):
        kept["captions"] = [list(map(stored_text, captions[position])) for position in claims]
    rows = set_aside(kept, rows) | rows
    order = {position: number for number, position in enumerate(claims)}
    members = defaultdict(list)
    for position in sorted(claims):
        members[claims[position].split].append(position)
    # A whole folder with no rows, such as a competition's test set, has no labels.
    bare = set(images.splits) - {images.splits[position] for position in claims} - {UNNAMED}
    for position, split in enumerate(images.splits):
        if split in bare:
            members[split].append(position)
    shards = {}
    for split, positions in members.items():
        numbers = [order.get(position) for position in positions]
        columns = {
            key: column_of([() if number is None else own[number] for number in numbers])
            for key, own in rows.items()
            if numbers[0] is not None
        }
        shards[split] = images.tree.shard([images.names[p] for p in positions], Features(columns))
    label = LabelSpec(LABEL_KEY) if LABEL_KEY in rows else None
    return ImageFiles(
        "images and a label file",
        images.tree.place(""),
        shards,
        Declared(None, label or False, classes, found_targets, image_key=IMAGE_KEY, upright=True),
        images.left_out(members, sheets),
        tables[0].group,
        list(kept),
        has_bare_numbers=not options.classes,
    )


def _read(
    file: File,
    sheets: Iterable[Sheet],
    images: Images,
    options: ReadOptions,
    packing: FolderOptions,
) -> LabelTable:
    # trainLabels.csv must not label test/1.png, though train/1.png has the same name. Held-out
    # images may be taken from the training folder, but never the other way round.
    named, present = split_of_file(file), set(images.splits)
    homes = [split for split in (named, "train", UNNAMED) if split in present]
    if named and not homes:
        raise TonearmError(
            f"By its name, {file} labels the {named} split, but the images are the "
            f"{listing(sorted(present))} split. If it does label them, rename it."
        )
    if not named:
        own = file.folder if file.tree is images.tree else ""
        members = zip(images.names, images.splits, strict=True)
        homes = list({split for name, split in members if name.startswith(own)})
    wanted = homes[:1] if named else homes or present
    positions = [position for position, split in enumerate(images.splits) if split in wanted]
    matcher = Matcher(images, positions)
    table = LabelTable.read(sheets, matcher, len(positions), options, packing.group)
    if table is None:
        raise TonearmError(
            f"No row of {file} gives a label and the name of an image in "
            f"{images.tree.place('')}, such as {listing(images.names[:2])}."
        )
    images.omitted.rows_without_image += table.without_image
    # A column that the set has already keeps its spelling there.
    spelling = {key.casefold(): key for key in packing.known_columns}
    table.others = {spelling.get(key.casefold(), key): c for key, c in table.others.items()}
    table.group = table.group and spelling.get(table.group.casefold(), table.group)
    if options.task == "regression" and isinstance(table.label, dict):
        table.label = {c: spelling.get(key.casefold(), key) for c, key in table.label.items()}
    return table


def _claims(
    tables: Sequence[LabelTable], images: Images, options: ReadOptions, packing: FolderOptions
) -> tuple[dict[int, _Claim], dict[int, list[str]]]:
    """By position: each image's first row, and the captions of all its rows."""
    claims: dict[int, _Claim] = {}
    captions: defaultdict[int, list[str]] = defaultdict(list)
    for table in tables:
        labels: Sequence[Any]
        if options.task == "multilabel":
            labels = _tags_in(table, options.classes, packing.known_tags)
        elif options.task == "regression":
            labels = _values_in(table)
        else:
            labels = [_label_in(table, row) for row in table.rows]
        named = split_of_file(table.sheet.file)
        text = next((c for key, c in table.others.items() if key.lower() in CAPTION_KEYS), None)
        box = next((c for c, key in enumerate(table.header) if _BOX_HEADING.fullmatch(key)), None)
        for row, found, label in zip(table.rows, table.matches, labels, strict=True):
            if label is None:
                continue
            split = _split_of_row(table, row)
            if len(found) > 1:
                found = tuple(p for p in found if split and images.splits[p] == split) or found
                images.only(found, row.cell(table.file), table.sheet.where(row))
            claim = _Claim(label, split or named or images.splits[found[0]], table, row)
            if caption := row.cell(text):
                captions[found[0]].append(caption)
            earlier = claims.setdefault(found[0], claim)
            if earlier.table is table and earlier.row.cell(box) != row.cell(box):
                raise TonearmError(
                    f"{claim.where()}: each row is an object, and a box in one cell is not read. "
                    "Give its numbers four columns, headed x,y,w,h or xmin,ymin,xmax,ymax."
                )
            if earlier[:2] != claim[:2]:
                what = "label" if earlier.label != claim.label else "split"
                raise TonearmError(
                    f"{claim.where()}: {row.cell(table.file)!r} has the {what} "
                    f"{getattr(claim, what)!r}, but {getattr(earlier, what)!r} at "
                    f"{earlier.where()}. Give each image one row."
                )
    tests = (claim.label for claim in claims.values() if claim.split == "test")
    if options.task == "multilabel" and not any(tests):
        # These rows await their tags, which is not the same as having none.
        claims = {position: claim for position, claim in claims.items() if claim.split != "test"}
    if not any(claim.label for claim in claims.values()):
        raise TonearmError(f"{tables[0].sheet.file} names the images but gives no labels.")
    return claims, captions


def _split_of_row(table: LabelTable, row: Row) -> str:
    if (split := split_named_in(row.cell(table.split))) or table.split is None:
        return split
    raise TonearmError(
        f"{table.sheet.where(row)}: the split is {row.cell(table.split)!r}, not train, val or test."
    )


def _kept_columns(
    claims: Sequence[_Claim], tables: Sequence[LabelTable], types: Mapping[str, str | None]
) -> dict[str, list[Any]]:
    kept = {}
    for key in dict.fromkeys(key for table in tables for key in table.others):
        cells = [claim.row.cell(claim.table.others.get(key)) for claim in claims]
        if key == tables[0].group:
            for claim in (c for c, cell in zip(claims, cells, strict=True) if is_blank(cell)):
                raise TonearmError(
                    f"{claim.where()}: there is no {key!r} to group this image by. Fill it in, "
                    "with a value of its own if the image belongs with no other."
                )
        typed = typed_values(key, cells, tables[0].sheet.separator)
        if key in types:
            typed = {cell: _as_type(cell, value, types[key], key) for cell, value in typed.items()}
        values = {cell: (value,) for cell, value in typed.items()}
        kept[key] = [values[cell] for cell in cells]
    return kept


def _as_type(cell: str, value: int | float | bytes, dtype: str | None, key: str) -> Any:
    """For a column that is added to records which have it already."""
    if dtype is None:
        return stored_text(cell)
    if dtype == "float32" and (is_blank(cell) or not isinstance(value, bytes)):
        return np.nan if is_blank(cell) else float(value)
    if dtype == "int64" and (number := whole_number(cell)) is not None:
        return number
    raise TonearmError(f"The set's {key!r} holds {dtype} numbers, and cannot hold {cell!r:.40}.")


# From what is written to numbers.


def _numbered(
    claims: Sequence[_Claim], tables: Sequence[LabelTable], options: ReadOptions
) -> tuple[dict[str, list[Any]], ClassMap | None, dict[str, targets.Target]]:
    """Each claim's values under each key, the classes of the label, and the targets."""
    headings = [list(t.label.values()) for t in tables if isinstance(t.label, dict)]
    if options.task == "regression":
        for table, names in zip(tables, headings, strict=True):
            if names != headings[0]:
                raise TonearmError(
                    f"The values in {table.sheet.file} are {listing(names)}, but those in "
                    f"{tables[0].sheet.file} are {listing(headings[0])}. Give both the same."
                )
        values = {key: [c.label[n : n + 1] for c in claims] for n, key in enumerate(headings[0])}
        return values, None, {"values": targets.Values(tuple(headings[0]))}
    if all(table.label is None for table in tables):
        return {}, None, {}
    given, columns = options.classes, list(dict.fromkeys(tidy(n) for h in headings for n in h))
    if not given and any(whole_number(name) is None for name in columns):
        # A label is then the place of the 1 in its row, as the file's other readers take it.
        given = ClassMap(columns)
    if options.task == "multilabel":
        first = {tag: claim for claim in reversed(claims) for tag in claim.label}
        # A column with no 1 in it is a class all the same.
        written = Counter([*first, *([] if given else columns)])
        classes, numbers = numbered_classes(written, given, lambda tag: first[tag].where())
        ids = [sorted({numbers[tag] for tag in claim.label} - {MISSING}) for claim in claims]
        tags = targets.MultiLabel(TAG_IDS_KEY, classes=classes.captions(), form="ids")
        return {TAG_IDS_KEY: ids}, None, {"labels": tags}
    claims = [claim._replace(label="") if claim.label is True else claim for claim in claims]
    first = {claim.label: claim for claim in reversed(claims)}
    written = Counter(claim.label for claim in claims)
    if not given:
        _require_classes(written, first, options)
    classes, numbers = numbered_classes(written, given, lambda label: first[label].where())
    return {LABEL_KEY: [(numbers[claim.label],) for claim in claims]}, classes, {}


def _require_classes(
    written: Counter[str], first: Mapping[str, _Claim], options: ReadOptions
) -> None:
    table = (claim := next(iter(first.values()))).table
    if are_captions(written) and isinstance(table.label, int) and options.label_column is None:
        raise SchemaError(
            f"{claim.where()}: {claim.label!r:.60} is more like a caption than a class.",
            [{"label": False}, {"label_column": table.choice_of(table.label)}],
        )
    problem, task = "looks like several labels", "multilabel"
    is_headed_tags = isinstance(table.label, int) and table.heading(table.label).lower() == "tags"
    spaced = (label for label in written if is_headed_tags and " " in label)
    if not (label := several_in_one(written) or next(spaced, None)):
        problem, task = "is not plainly a whole number, as most labels are", "regression"
        label = odd_among_numbers(written)
    # ClassMap says more of what may be a missing label.
    if label and not is_gap(label, among_numbers=True):
        choices: list[dict[str, Any]] = [{"task": task}, {"classes": sorted(written)}]
        raise SchemaError(
            f"{first[label].where()}: {label!r:.60} {problem}. If the labels are names, list them.",
            choices[: 1 + (len(written) < 50)],
        )


def numbered_classes(
    written: Collection[str], given: ClassMap | None, where: Callable[[str], str]
) -> tuple[ClassMap, dict[str, int]]:
    """As `ClassMap.of_labels`, with the place of any label that is at fault."""
    for label in written:
        if label and (problem := name_problem(label)):
            raise TonearmError(
                f"{where(label)}: the label {label!r:.60} cannot be used: {problem}."
            )
    try:
        return ClassMap.of_labels(written, given)
    except UsageError as error:
        named = [label for label in written if f" {label!r:.40}" in str(error).split("(")[0]]
        place = f"{where(named[0])}: " if named else ""
        if isinstance(error, SchemaError):
            raise SchemaError(place + error.problem, error.suggestions) from None
        raise UsageError(f"{place}{error}") from None


# What a row says.


def _label_in(table: LabelTable, row: Row) -> str | bool | None:
    """None if the row gives no label, and True if its table has only captions and the like."""
    if table.label is None:
        return True
    if isinstance(table.label, dict):
        names = [table.label[column] for column in marked(row, table.label)]
        if len(names) == 1 or not any(map(row.cell, table.label)):
            return tidy("".join(names)) or None
        problem = f"has several labels ({listing(names, 4)})" if names else "marks none of them"
        raise SchemaError(
            f"{table.sheet.where(row)}: the columns {listing(table.label.values(), 4)} look "
            f"one-hot, but this row {problem}.",
            [{"task": "multilabel"}],
        )
    assert isinstance(table.label, int)
    label = row.cell(table.label)
    if label.startswith("[{"):
        raise TonearmError(
            f"{table.sheet.where(row)} has annotations in a cell, as Label Studio's CSV does, "
            "which is not read. Export its JSON, or COCO."
        )
    if _CHOICES.fullmatch(label):
        raise SchemaError(
            f"{table.sheet.where(row)} has several labels.",
            [{"task": "multilabel", "label_column": table.choice_of(table.label)}],
        )
    if "\n" in label:
        cause = "it is not one value" if table.sheet.header else "a quote spans lines"
        raise SchemaError(
            f"{table.sheet.where(row)}: the label {label!r:.40} cannot be used: {cause}.",
            [{"task": "multilabel"}] if label.startswith("[") else [],
        )
    if listed := _LIST_OF_ONE.fullmatch(label):
        return tidy("".join(listed.groups("")))
    boxed = _SYNSET_AND_BOXES.match(label)
    return boxed[1] if boxed else tidy(label.removeprefix("[]")) or None


def _values_in(table: LabelTable) -> list[tuple[float, ...] | None]:
    names, rows = table.label, table.rows
    assert isinstance(names, dict)
    for row in rows:
        if 0 < len(empty := [names[c] for c in names if not row.cell(c)]) < len(names):
            raise TonearmError(
                f"{table.sheet.where(row)}: there is no value for {listing(empty, 3)}. Fill it "
                "in, or remove the row."
            )

    def numbers_in(column: int) -> dict[str, float]:
        def where(cell: str) -> str:
            return table.sheet.where(next(row for row in rows if row.cell(column) == cell))

        cells = filter(None, (row.cell(column) for row in rows))
        return read_numbers(cells, where, table.sheet.separator)

    numbers = {column: numbers_in(column) for column in names}
    return [
        tuple(numbers[c][row.cell(c)] for c in names) if any(map(row.cell, names)) else None
        for row in rows
    ]


def _tags_in(
    table: LabelTable, given: ClassMap | None, earlier: Sequence[str]
) -> Sequence[tuple[str, ...] | None]:
    """A row with no tag is an image of none of the classes."""
    if isinstance(table.label, dict):
        return _marked_tags(table, table.label)
    assert isinstance(table.label, tuple)
    cells = [",".join(filter(None, map(row.cell, table.label))) for row in table.rows]
    cells = [chosen[1] if (chosen := _CHOICES.fullmatch(cell)) else cell for cell in cells]
    for row, cell in zip(table.rows, cells, strict=True):
        if "\n" in cell and not cell.startswith("["):
            raise TonearmError(f"{table.sheet.where(row)}: the tags {cell!r:.40} span lines.")
    known = set(map(tidy, (*earlier, *(given.names.values() if given else ()))))
    tags = _split_tags(cells, known, is_closed=given is not None)
    return [tuple(sorted(set(tags[cell]))) for cell in cells]


def _marked_tags(table: LabelTable, names: Mapping[int, str]) -> Sequence[tuple[str, ...] | None]:
    tags = [tuple(sorted(tidy(names[c]) for c in marked(row, names))) for row in table.rows]
    filled = [sum(bool(row.cell(column)) for column in names) for row in table.rows]
    if all(count == len(found) for count, found in zip(filled, tags, strict=True)):
        # Only the ones are written, so an empty cell is a zero.
        return tags
    for row, count in zip(table.rows, filled, strict=True):
        if 0 < count < len(names):
            raise TonearmError(
                f"{table.sheet.where(row)}: an empty cell among the zeros and ones may mean 0, or "
                "that nobody knows. Fill it in, or remove the row."
            )
    return [found if count else None for found, count in zip(tags, filled, strict=True)]


def _split_tags(cells: Iterable[str], known: set[str], *, is_closed: bool) -> dict[str, list[str]]:
    """The tags of each distinct cell. A name in `known` is never split.

    A space separates tags unless the column uses punctuation, as in "No Finding|Mass".
    """
    distinct = list(dict.fromkeys(cells))
    tags = {cell: items for cell in distinct if (items := _quoted_list(cell)) is not None}
    pieces = {cell: _pieces(cell, known) for cell in distinct if cell not in tags}
    if tags or any(map(_PUNCTUATION.search, pieces)):
        tags |= pieces
    else:
        for cell, found in pieces.items():
            words = tags[cell] = [w for p in found for w in ([p] if p in known else p.split())]
            # The few rows of an append may lack the punctuation that the set's own file had.
            is_new = len(words) > 1 and not any(word in known or word.isdigit() for word in words)
            if known and is_new and not is_closed:
                lists = ({"classes": sorted({*known, *new})} for new in (found, words))
                raise SchemaError(f"{cell!r:.60} could be one new tag or several.", lists)
    return _marked_places(tags) or tags


def _quoted_list(cell: str) -> list[str] | None:
    """As JSON, pandas and NumPy write a list of names."""
    if not _BRACKETED.fullmatch(cell):
        return None
    with suppress(ValueError, RecursionError):
        values = json.loads(cell)
        if isinstance(values, list) and all(isinstance(value, str) for value in values):
            return list(filter(None, map(tidy, values)))
    if _QUOTED.sub("", cell[1:-1]).strip(", \n"):
        return None
    return list(filter(None, (tidy(single + double) for single, double in _QUOTED.findall(cell))))


def _pieces(cell: str, known: Collection[str]) -> list[str]:
    if tidy(cell) in known:
        return [tidy(cell)]
    if _BRACKETED.fullmatch(cell) and not set(cell[1:-1]) & set("[](){}"):
        cell = cell[1:-1]
    pieces: list[str] = []
    # A known name may hold a comma, where the stronger separators are used between names.
    for piece in map(tidy, re.split(r"[;|\n]", cell)):
        pieces += [piece] if piece in known else map(tidy, piece.split(","))
    return list(filter(None, pieces))


def _marked_places(tags: dict[str, list[str]]) -> dict[str, list[str]]:
    """The ids that cells such as "0 1 0 1" mark. Empty if the cells are not rows of 0 and 1."""
    rows = [found for found in tags.values() if found]
    words = {word.removesuffix(".0").removesuffix(".") for row in rows for word in row}
    repeats = any(len(set(row)) < len(row) for row in rows)
    if not (repeats and words <= {"0", "1"} and len(set(map(len, rows))) == 1):
        return {}
    return {
        cell: [str(place) for place, word in enumerate(found) if word.startswith("1")]
        for cell, found in tags.items()
    }
