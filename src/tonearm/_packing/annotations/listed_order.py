"""A CSV file that gives the order of the records, and their splits."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from tonearm._dataset.locate.splits import canonical
from tonearm._errors import TonearmError, printable
from tonearm._packing.files import Listing
from tonearm._storage.places import read_text

_SPLIT = re.compile(r"\w[\w-]{0,63}")


def read_order(path: Path, files: Listing) -> dict[int, str]:
    """The split, or else "", of each image that is listed, by its position and in order."""
    positions = {unicodedata.normalize("NFC", name): n for n, name in enumerate(files.images)}
    rows = csv.DictReader(io.StringIO(read_text(path)), restval="")
    order: dict[int, str] = {}
    try:
        if "file" not in (rows.fieldnames or ()):
            raise TonearmError(f'{printable(path)} has no column with the heading "file".')
        for row in rows:
            where, split = f"{printable(path)}, line {rows.line_num}", row.get("split", "")
            if split and not _SPLIT.fullmatch(split):
                raise TonearmError(f"{where}: {split!r:.80} cannot be the name of a split.")
            name = unicodedata.normalize("NFC", row["file"]).removeprefix("./")
            # Images may have been deleted since the list was written.
            if (position := positions.get(name)) is None:
                continue
            if position in order:
                raise TonearmError(f"{where}: {name!r:.80} is listed already.")
            order[position] = canonical(split)
    except csv.Error as error:
        raise TonearmError(f"{printable(path)}, line {rows.line_num}: {error}.") from None
    if not order:
        raise TonearmError(
            f"{printable(path)} lists no image by its path within {printable(files.root)}."
        )
    return order
