"""Opening each split as far as it will open."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.sources import Source, select_shards, shards_by_split
from tonearm._dataset.sample import scattered
from tonearm._errors import TonearmError, TonearmWarning
from tonearm._records.index.indexing import index_shards
from tonearm._records.table import RecordTable


@dataclass
class Opened:
    """Records that are no image set still have a table. `refusal` then says why."""

    split: str
    table: RecordTable
    dataset: Dataset | None = None
    refusal: TonearmError | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.split or "all"


@contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """Collects warnings. Those about single records are left to the tool's own list."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TonearmWarning)
        try:
            yield
        finally:
            texts = dict.fromkeys(str(warning.message) for warning in caught)
            notes += [
                text for text in texts if not text.startswith("Skipped ") and text not in notes
            ]


def open_splits(source: Source, split: str | None, options: Mapping[str, Any]) -> list[Opened]:
    opened = []
    for name in [split] if split else shards_by_split(source):
        notes: list[str] = []
        with noting(notes):
            try:
                dataset = Dataset(source, name, on_error="skip", **options)
                opened.append(
                    Opened(dataset._split or "", dataset._records.table, dataset, None, notes)
                )
            except TonearmError as error:
                selection = select_shards(source, name)
                table = RecordTable(index_shards(selection.shards))
                opened.append(Opened(selection.split or "", table, None, error, notes))
    return opened


def spread(count: int, most: int) -> list[int]:
    return sorted(scattered(count, most))
