"""A label file's other columns, which become features of the records."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tonearm._errors import TonearmError
from tonearm._packing.items import Cells, as_cells
from tonearm._packing.label_files.numbers import read_numbers
from tonearm._records.features import Values, key_bytes
from tonearm._suggest.labels import is_gap

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# Zeros in front, or more digits than a float keeps, make a number an identifier.
_IDENTIFIER = re.compile(r"0[0-9]+|-?[0-9]{8,}(\.0)?")


def typed_cells(cells: Sequence[str]) -> Cells:
    """Integers, else floats with NaN for a gap, else text, as the whole column allows."""
    values = _typed(set(cells))
    return as_cells([values[cell] for cell in cells])


def _typed(distinct: set[str]) -> dict[str, Values]:
    if all(map(_INTEGER.fullmatch, distinct)):
        return {cell: np.array([int(cell)], np.int64) for cell in distinct}
    filled = {cell for cell in distinct if cell and (not is_gap(cell) or cell.startswith("-1"))}
    if filled and not any(map(_IDENTIFIER.fullmatch, filled)):
        with suppress(TonearmError):
            numbers = read_numbers(filled, str)
            return {cell: np.array([numbers.get(cell, np.nan)], np.float32) for cell in distinct}
    return {cell: [key_bytes(cell)] for cell in distinct}
