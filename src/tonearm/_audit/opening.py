"""Opening each split as far as it will open."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tonearm._dataset.locate.sources import Source, select_shards, shards_by_split
from tonearm._dataset.split import Split, open_split
from tonearm._errors import TonearmError, TonearmWarning
from tonearm._failures import OnError
from tonearm._records.index.indexing import index_shards
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import scattered
from tonearm._sources.tfrecord import TFRecordSource


@dataclass
class Opened:
    """Records that are no image set still have a table, but no `split`. `refusal` says why."""

    # Empty where the source names none.
    split_name: str
    table: TFRecordSource
    split: Split | None = None
    refusal: TonearmError | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.split_name or "all"


@contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """Collects warnings, each once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TonearmWarning)
        try:
            yield
        finally:
            texts = dict.fromkeys(str(warning.message) for warning in caught)
            notes += [text for text in texts if text not in notes]


def open_splits(source: Source, chosen: str | None, options: ReadOptions) -> list[Opened]:
    """Bad records cause no warning, since each tool lists them in its own way."""
    options = replace(options, on_error=OnError.SKIP_QUIETLY)
    opened = []
    for name in [chosen] if chosen else shards_by_split(source):
        notes: list[str] = []
        with noting(notes):
            try:
                split = open_split(source, name, options)
                opened.append(Opened(split.name or "", split.source, split, None, notes))
            except TonearmError as error:
                selection = select_shards(source, name)
                table = TFRecordSource(index_shards(selection.shards))
                opened.append(Opened(selection.split or "", table, None, error, notes))
    return opened


def spread(count: int, most: int) -> list[int]:
    return sorted(scattered(count, most))
