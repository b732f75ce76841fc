"""CSV files with a row for each image."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonearm._audit.extract.files import OutputFolder
from tonearm._audit.extract.target_writer import RecordTargets, TargetWriter
from tonearm.targets import Keypoints, MultiLabel, Target, Values

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def path_cell(path: Path) -> str:
    text = path.as_posix()
    return f"./{text}" if text.startswith(_FORMULA_STARTS) else text


class RowWriter(TargetWriter):
    """For Keypoints, MultiLabel and Values. Each split has a file, as widths may differ."""

    def __init__(
        self, name: str, targets: Mapping[str, Target], folder: OutputFolder, paths: dict[str, Path]
    ) -> None:
        self._name = name
        self._targets = targets
        self._folder = folder
        self._paths = paths
        self._rows: dict[str, list[list[str]]] = {}

    def encode(self, title: str, record: RecordTargets) -> list[str]:
        return [_number_cell(value) for value in record.sample[self._name].ravel()]

    def add(self, title: str, image: Path, encoded: list[str]) -> None:
        self._rows.setdefault(title, []).append([path_cell(image), *encoded])

    def finish(self) -> list[Path]:
        for title, rows in self._rows.items():
            headings = _headings(self._targets[title], len(rows[0]) - 1)
            cells = [f"'{text}" if text.startswith(_FORMULA_STARTS) else text for text in headings]
            self._folder.write(self._paths[title], csv_bytes([["file", *cells], *rows]))
        return []


def _number_cell(value: np.floating[Any]) -> str:
    return "" if np.isnan(value) else str(value).removesuffix(".0")


def _headings(target: Target, width: int) -> Sequence[str]:
    match target:
        case Keypoints():
            return [f"{axis}{point}" for point in range(width // 2) for axis in "xy"]
        case MultiLabel(classes=names) if names:
            return names
        case Values(key=keys) if isinstance(keys, tuple) and len(keys) == width:
            return keys
    return [str(column) for column in range(width)]
