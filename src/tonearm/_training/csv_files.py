"""Predictions as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tonearm._dataset.locate.sources import PathLike
from tonearm._dataset.split import Split
from tonearm._errors import UsageError, printable, unwritable, writing
from tonearm._files import replacing
from tonearm._records.features import FILENAME_KEYS
from tonearm._storage.places import local_path

_REPLACEABLE = {
    "--predictions": (".csv",),
    "--embeddings": (".npy",),
    "--report": (".html", ".htm"),
}
# A bare carriage return would end the row, and the others can drive a terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|\t")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def output_path(path: PathLike | None, flag: str) -> Path | None:
    """Checked before the work, so that hours of it are not lost to a wrong path."""
    if path is None:
        return None
    chosen = local_path(path, flag)
    # With the name forgotten, a shell's glob puts the first photo in its place.
    if chosen.is_dir() or (chosen.exists() and chosen.suffix.lower() not in _REPLACEABLE[flag]):
        raise UsageError(
            f"{flag} names the file to write, and {printable(chosen)} exists and is of another "
            f"kind. Give a name that ends in {_REPLACEABLE[flag][0]}."
        )
    with writing(chosen):
        chosen.parent.mkdir(parents=True, exist_ok=True)
    return chosen


@contextmanager
def csv_file(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Gives a function that writes a row."""
    try:
        with replacing(path) as file:
            text = io.TextIOWrapper(
                file, "utf-8", "backslashreplace", newline="", write_through=True
            )
            writer = csv.writer(text, lineterminator="\n")

            def write(row: Iterable[object]) -> None:
                writer.writerow(map(_cell, row))

            write(header)
            yield write
            text.detach()
    except OSError as error:
        # The caller may be reading records meanwhile, and their failure is not this file's.
        if error.filename != str(path):
            raise
        raise unwritable(path, error) from error


def _cell(value: object) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    text = _CONTROLS.sub(lambda control: printable(control[0]), text)
    # A spreadsheet would run it. The apostrophe is its own mark for text.
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def filename_field(split: Split) -> tuple[str, ...]:
    return tuple(f"feature:{key}" for key in FILENAME_KEYS if key in split.features)[:1]


def as_texts(column: Any) -> list[str]:
    """One text a record, from a feature of any form."""

    def text(value: Any) -> str:
        if isinstance(value, list | np.ndarray):
            return " ".join(map(text, value))
        return (
            value.decode(errors="replace")
            if isinstance(value, bytes)
            else ""
            if value is None
            else str(value)
        )

    return [text(value) for value in column]
