"""Images whose labels are in files of their own. Rows find images by name, never by position."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonearm._dataset.labels.forms import MISSING
from tonearm._dataset.locate.splits import UNNAMED, exact_split, split_named_in
from tonearm._errors import TonearmError, listing, printable
from tonearm._packing.files import FileItems, Listing
from tonearm._packing.items import Collection, Part
from tonearm._packing.label_files.columns import LabelTable, read_label_table
from tonearm._packing.label_files.matching import Matcher
from tonearm._packing.label_files.tables import Row
from tonearm._packing.numbering import number_labels, tidy, whole_value
from tonearm._packing.sources.folders import by_split, unused

# As in the solution files of Kaggle's ImageNet.
_SYNSET_AND_BOXES = re.compile(r"(n[0-9]{8})( [0-9]+){4}")
# How pandas writes a list that holds one label.
_LIST_OF_ONE = re.compile(r"""\[ *(?:(-?[0-9]+)|'([^']+)'|"([^"]+)") *\]""")


class _Claim(NamedTuple):
    label: str
    split: str
    table: LabelTable
    row: Row

    def where(self) -> str:
        return self.table.where(self.row)


def from_label_files(
    files: Listing,
    paths: Sequence[Path],
    file_column: str | int | None,
    label_column: str | int | None,
    classes: Mapping[int, str] | None,
) -> Collection:
    folders = {split: [p for p, _ in members] for split, members in by_split(files).items()}
    folder_of = {position: split for split, positions in folders.items() for position in positions}
    claims: dict[int, _Claim] = {}
    without_image: list[str] = []
    headings: list[str] = []
    for path in paths:
        # trainLabels.csv must not label test/1.png, though train/1.png has the same name.
        named = exact_split(split_named_in(path.stem))
        # Held-out images may be taken from the training folder, but never the other way round.
        homes = [split for split in (named, "train", UNNAMED) if split in folders]
        if named and not homes:
            raise TonearmError(
                f"By its name, {printable(path)} labels the {named} split, but the images are the "
                f"{listing(folders)} split. If it does label them, rename it."
            )
        matcher = Matcher(files, folders[homes[0]] if named else range(len(files.images)))
        table = read_label_table(path, matcher, file_column, label_column)
        if table is None:
            raise TonearmError(
                f"No row of {printable(path)} gives a label and the name of an image in "
                f"{printable(files.root)}, such as {listing(files.images, 2)}."
            )
        if isinstance(table.label, dict):
            headings += map(tidy, table.label.values())
        for row, found in zip(table.rows, table.matches, strict=True):
            if not found:
                without_image.append(row.cell(table.file) or table.where(row))
            elif label := _label_of(table, row):
                position = _the_image(files, table, row, found, folder_of)
                split = _split_of_row(table, row) or named or folder_of.get(position, UNNAMED)
                _claim(claims, position, _Claim(label, split, table, row))

    if not classes and any(whole_value(heading) is None for heading in headings):
        # A label is then the place of the 1 in its row, as the file's other readers take it.
        classes = dict(enumerate(dict.fromkeys(headings)))
    first_seen = {claim.label: claim for claim in reversed(claims.values())}
    written = Counter(claim.label for claim in claims.values())
    numbers, names = number_labels(written, classes, lambda label: first_seen[label].where())
    labels: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for position, claim in sorted(claims.items()):
        labels[claim.split][position] = numbers[claim.label]
    # A whole folder with no rows, such as a competition's test set, is packed unlabelled.
    for split, positions in folders.items():
        if split != UNNAMED and claims.keys().isdisjoint(positions):
            labels[split] |= dict.fromkeys(positions, MISSING)

    items = FileItems(files)
    parts = {
        split: Part(items, np.fromiter(found, np.int64), np.fromiter(found.values(), np.int64))
        for split, found in labels.items()
    }
    read = {os.path.realpath(path) for path in paths}
    return Collection(
        "images and a label file",
        parts,
        names,
        rows_without_image=without_image,
        images_without_label=unused(files, parts),
        other_files=[
            name for name in files.others if os.path.realpath(files.root / name) not in read
        ],
    )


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
        raise TonearmError(
            f"{claim.where()}: {claim.row.cell(claim.table.file)!r} has the {what} "
            f"{getattr(claim, what)!r}, but {getattr(earlier, what)!r} at {earlier.where()}. "
            f"An image can have only one {what}."
        )
