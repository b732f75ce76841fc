"""Images whose labels are in files of their own. Rows find images by name, never by position."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tonearm._dataset.locate.splits import UNNAMED, exact_split, split_named_in
from tonearm._errors import TonearmError, listing, printable
from tonearm._packing.files import FileItems, Listing
from tonearm._packing.items import Cells, Collection, Part, set_aside
from tonearm._packing.label_files.columns import (
    ColumnChoices,
    LabelTable,
    TaskColumns,
    read_label_table,
)
from tonearm._packing.label_files.kept_columns import typed_cells
from tonearm._packing.label_files.labelling import (
    Numbered,
    Written,
    number_tags,
    number_values,
    tags_in,
    value_names,
    values_in,
)
from tonearm._packing.label_files.matching import Matcher
from tonearm._packing.label_files.tables import Row
from tonearm._packing.label_files.task_columns import tag_columns, value_columns
from tonearm._packing.numbering import number_labels, tidy, whole_value
from tonearm._packing.sources.folders import by_split, unused
from tonearm._schema.class_map import MISSING
from tonearm._suggest.labels import is_gap

# As in the solution files of Kaggle's ImageNet.
_SYNSET_AND_BOXES = re.compile(r"(n[0-9]{8})( [0-9]+){4}")
# How pandas writes a list that holds one label.
_LIST_OF_ONE = re.compile(r"""\[ *(?:(-?[0-9]+)|'([^']+)'|"([^"]+)") *\]""")
_TASK_COLUMNS: dict[str | None, TaskColumns] = {
    "multilabel": tag_columns,
    "regression": value_columns,
}


class _Claim(NamedTuple):
    # A class, some tags or some numbers, as the task has it.
    label: Any
    split: str
    table: LabelTable
    row: Row

    def where(self) -> str:
        return self.table.where(self.row)


def from_label_files(
    files: Listing,
    paths: Sequence[Path],
    choices: ColumnChoices,
    task: str | None,
    classes: Mapping[int, str] | None,
    known_tags: Sequence[str],
) -> Collection:
    """`known_tags` are names that are not to be split at their spaces, as `classes` are not."""
    known = {tidy(name) for name in (*known_tags, *(classes or {}).values())}
    folders = {split: [p for p, _ in members] for split, members in by_split(files).items()}
    folder_of = {position: split for split, positions in folders.items() for position in positions}
    claims: dict[int, _Claim] = {}
    without_image: list[str] = []
    tables = []
    for path in paths:
        # trainLabels.csv must not label test/1.png, though train/1.png has the same name.
        named = exact_split(split_named_in(path.stem))
        table = _read(path, named, files, folders, choices, task)
        tables.append(table)
        rows = list(zip(table.rows, table.matches, strict=True))
        without_image += [row.cell(table.file) or table.where(row) for row, m in rows if not m]
        rows = [(row, found) for row, found in rows if found]
        written = _written(table, [row for row, _ in rows], task, known)
        for (row, found), label in zip(rows, written, strict=True):
            if label is not None:
                position = _the_image(files, table, row, found, folder_of)
                split = _split_of_row(table, row) or named or folder_of.get(position, UNNAMED)
                _claim(claims, position, _Claim(label, split, table, row))
    if task == "multilabel" and not any(c.label for c in claims.values() if c.split == "test"):
        # These rows await their tags, which is not the same as having none.
        claims = {position: claim for position, claim in claims.items() if claim.split != "test"}
    if task and not any(claim.label for claim in claims.values()):
        raise TonearmError(f"{listing(paths)} names the images but gives no labels.")

    value_keys = value_names(tables) if task == "regression" else []
    numbered = _numbered(list(claims.values()), tables, task, classes)
    kept = _kept_columns(list(claims.values()), tables)
    labelled = Part(
        FileItems(files),
        np.fromiter(claims, np.int64),
        np.array(numbered.labels, np.int64),
        {**set_aside(kept, numbered.columns), **numbered.columns},
    )
    parts = _parts(labelled, [claim.split for claim in claims.values()], folders)
    read = {os.path.realpath(path) for path in paths}
    return Collection(
        "images and a label file",
        parts,
        numbered.classes,
        rows_without_image=without_image,
        images_without_label=unused(files, parts),
        other_files=[
            name for name in files.others if os.path.realpath(files.root / name) not in read
        ],
        task=task,
        value_keys=tuple(value_keys),
        group=tables[0].group,
        kept_columns=list(kept),
    )


def _read(
    path: Path,
    named: str,
    files: Listing,
    folders: Mapping[str, list[int]],
    choices: ColumnChoices,
    task: str | None,
) -> LabelTable:
    """`named` is the split that the file's name gives."""
    # Held-out images may be taken from the training folder, but never the other way round.
    homes = [split for split in (named, "train", UNNAMED) if split in folders]
    if named and not homes:
        raise TonearmError(
            f"By its name, {printable(path)} labels the {named} split, but the images are the "
            f"{listing(folders)} split. If it does label them, rename it."
        )
    matcher = Matcher(files, folders[homes[0]] if named else range(len(files.images)))
    table = read_label_table(path, matcher, choices, _TASK_COLUMNS.get(task))
    if table is None:
        raise TonearmError(
            f"No row of {printable(path)} gives a label and the name of an image in "
            f"{printable(files.root)}, such as {listing(files.images, 2)}."
        )
    return table


def _written(
    table: LabelTable, rows: list[Row], task: str | None, known: set[str]
) -> Sequence[Written]:
    if task == "multilabel":
        return tags_in(table, rows, known)
    if task == "regression":
        return values_in(table, rows)
    return [_label_of(table, row) or None for row in rows]


def _numbered(
    claims: list[_Claim],
    tables: list[LabelTable],
    task: str | None,
    classes: Mapping[int, str] | None,
) -> Numbered:
    written = [claim.label for claim in claims]
    if task == "regression":
        return number_values(written, value_names(tables))
    headings = [tidy(h) for t in tables if isinstance(t.label, dict) for h in t.label.values()]
    if not classes and any(whole_value(heading) is None for heading in headings):
        # A label is then the place of the 1 in its row, as the file's other readers take it.
        classes = dict(enumerate(dict.fromkeys(headings)))
    if task == "multilabel":
        numbered = number_tags(written, lambda index: claims[index].where(), classes)
        # A column with no 1 in it is a class all the same.
        numbers = [] if classes else [n for h in headings if (n := whole_value(h)) is not None]
        return numbered._replace(classes={n: str(n) for n in numbers} | numbered.classes)
    first_seen = {claim.label: claim for claim in reversed(claims)}
    by_label, names = number_labels(Counter(written), classes, lambda t: first_seen[t].where())
    return Numbered([by_label[label] for label in written], {}, names)


def _kept_columns(claims: list[_Claim], tables: list[LabelTable]) -> dict[str, Cells]:
    def cells(key: str) -> list[str]:
        return [c.row.cell(c.table.others[key]) if key in c.table.others else "" for c in claims]

    if (group := tables[0].group) is not None:
        for claim, cell in zip(claims, cells(group), strict=True):
            if not cell or (is_gap(cell) and not cell.startswith("-1")):
                raise TonearmError(
                    f"{claim.where()}: there is no {group!r} to group this image by. Fill it in, "
                    "with a value of its own if the image belongs with no other."
                )
    keys = dict.fromkeys(key for table in tables for key in table.others)
    return {key: typed_cells(cells(key)) for key in keys}


def _parts(labelled: Part, splits: list[str], folders: Mapping[str, list[int]]) -> dict[str, Part]:
    in_order = np.argsort(labelled.positions)
    split_of = np.array(splits, str)[in_order]
    parts = {s: labelled.take(in_order[split_of == s]) for s in dict.fromkeys(split_of.tolist())}
    # A whole folder with no rows, such as a competition's test set, is packed unlabelled.
    for split, positions in folders.items():
        if split != UNNAMED and not np.isin(positions, labelled.positions).any():
            bare = Part(labelled.items, np.array(positions), np.full(len(positions), MISSING))
            parts[split] = parts[split].followed_by(bare) if split in parts else bare
    return parts


def _split_of_row(table: LabelTable, row: Row) -> str:
    if table.split is None:
        return UNNAMED
    if split := split_named_in(row.cell(table.split)):
        return split
    raise TonearmError(
        f"{table.where(row)}: the split is {row.cell(table.split)!r}, not train, val or test."
    )


def _the_image(
    files: Listing, table: LabelTable, row: Row, found: list[int], folder_of: Mapping[int, str]
) -> int:
    if len(found) > 1 and (split := _split_of_row(table, row)):
        found = [position for position in found if folder_of.get(position) == split] or found
    if len(found) > 1:
        raise TonearmError(
            f"{table.where(row)}: {row.cell(table.file)!r} could be any of "
            f"{listing((files.images[position] for position in found), 3)}. Give the folder and "
            "extension in the row, or pack only the folder that the file describes."
        )
    return found[0]


def _label_of(table: LabelTable, row: Row) -> str:
    label = table.label_in(row)
    if "\n" in label:
        cause = "it is not one value" if table.row_word == "object" else "a quote spans lines"
        raise TonearmError(f"{table.where(row)}: the label {label!r:.40} cannot be used: {cause}.")
    if listed := _LIST_OF_ONE.fullmatch(label):
        return tidy("".join(listed.groups("")))
    if label == "[]":
        return ""
    boxed = _SYNSET_AND_BOXES.match(label)
    return boxed[1] if boxed else tidy(label)


def _claim(claims: dict[int, _Claim], position: int, claim: _Claim) -> None:
    earlier = claims.setdefault(position, claim)
    if earlier[:2] != claim[:2]:
        what = "label" if earlier.label != claim.label else "split"
        advice = f"An image can have only one {what}."
        if what == "label" and isinstance(claim.label, tuple):
            advice = "Give each image one row."
        raise TonearmError(
            f"{claim.where()}: {claim.row.cell(claim.table.file)!r} has the {what} "
            f"{getattr(claim, what)!r}, but {getattr(earlier, what)!r} at {earlier.where()}. "
            f"{advice}"
        )
