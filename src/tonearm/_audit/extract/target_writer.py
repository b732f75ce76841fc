"""What the writers of all kinds of target share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tonearm._errors import printable, warn
from tonearm._packing.names_file import name_problem
from tonearm._packing.numbering import tidy
from tonearm._records.features import Example


class RecordTargets(NamedTuple):
    example: Example
    # What `Dataset.sample` gives.
    sample: Mapping[str, Any]


class TargetWriter(ABC):
    """Writes one target of every split. A split is known by its title."""

    @abstractmethod
    def encode(self, title: str, record: RecordTargets) -> Any:
        """The slow part, which runs on several threads."""

    @abstractmethod
    def add(self, title: str, image: Path, encoded: Any) -> None:
        """Called in the records' order. `image` is relative to the output folder."""

    def finish(self) -> list[Path]:
        """Writes what remains, and returns what `pack` takes as labels, if anything."""
        return []


def writable_names(names: Mapping[int, str]) -> dict[int, str]:
    """Each on one line of UTF-8, as a file of class names needs."""
    written = {}
    for number, name in names.items():
        plain = tidy(name)
        written[number] = printable(plain) or str(number) if name_problem(plain) else plain
    if changed := [number for number in names if written[number] != names[number]]:
        warn(
            f"Some class names were changed to plain text on one line, such as "
            f"{names[changed[0]]!r:.60} to {written[changed[0]]!r:.60}."
        )
    return written
