"""One split's records and schema. A Dataset and its subsets share one of these."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from tonearm._dataset.columns import ColumnForm, scan_columns
from tonearm._dataset.failures import bad_slots
from tonearm._dataset.labels import MISSING, LabelFeature, class_name, infer_label
from tonearm._dataset.sample import Sample, require_key
from tonearm._dataset.series import warn_of_empty
from tonearm._errors import TonearmError, listing
from tonearm._records.compression import read_head, starts_with_record
from tonearm._records.features import Numbers
from tonearm._records.indexing import index_shards
from tonearm._records.table import RecordTable

_OPEN_ADVICE = (
    'Restore the file from a good copy, or open the Dataset with on_error="skip" to read past it.'
)


@dataclass(frozen=True)
class LabelHints:
    """What the user said about the labels."""

    key: str | Literal[False] | None
    offset: int
    classes: list[str] | None


def open_table(shards: list[Path], skip: bool) -> RecordTable:
    table = RecordTable(index_shards(shards))
    if table.damage and (not skip or len(table.damage) == len(table)):
        record = min(table.damage)
        place = table.place(record)
        advice = _OPEN_ADVICE
        if place.record == 0 and not starts_with_record(read_head(place.shard)):
            advice = f"If this is a TFRecord file at all, its start is damaged. {advice}"
        raise table.error(record, table.damage[record], advice)
    warn_of_empty(shards, np.diff([*table.starts, len(table)]).tolist())
    return table


def require_records(table: RecordTable) -> None:
    if len(table) == 0:
        raise TonearmError(f"There are no records in {listing(s.path for s in table.shards)}.")


class SplitRecords:
    def __init__(self, table: RecordTable, sample: Sample, hints: LabelHints, skip: bool) -> None:
        self.table = table
        self.skip = skip
        self.forms = {key: ColumnForm.of(sample, key) for key in sample.keys}
        self.label: LabelFeature | None = None
        if hints.key is not False:
            self.label = infer_label(sample, hints.key, hints.offset, hints.classes)
        self.sampled_labels = sample.values(self.label.key) if self.label else []

    def form(self, key: str) -> ColumnForm:
        return self.forms.get(require_key(self.table, key, list(self.forms)), ColumnForm())

    def read_labels(self, records: Numbers | None, numbering: Mapping[str, int]) -> Numbers:
        """A record that is skipped has the label of one that has none."""
        labels = np.full(len(self.table) if records is None else len(records), MISSING, np.int64)
        if self.label is None:
            return labels
        done = 0
        for chunk, batch in scan_columns(self.table, [self.label.key], records):
            labels[done : done + len(chunk)], problems = self.label.read(batch, 0, numbering)
            bad_slots(self.table, batch, chunk, problems, skip=self.skip)
            done += len(chunk)
        return labels

    def readable_labels(self, numbering: Mapping[str, int]) -> Numbers:
        """The distinct labels. Bad records are left for a loader to report."""
        found = [np.empty(0, np.int64)]
        if self.label:
            for _, batch in scan_columns(self.table, [self.label.key], None):
                found.append(np.unique(self.label.read(batch, 0, numbering)[0]))
        return np.unique(np.concatenate(found))

    def read_label_names(self) -> set[str]:
        names: set[bytes] = set()
        if self.label and self.label.form == "name":
            for chunk, batch in scan_columns(self.table, [self.label.key], None):
                bad_slots(self.table, batch, chunk, {}, skip=self.skip)
                names.update(c[0] for c in batch.cells(0) if isinstance(c, list) and len(c) == 1)
        return {class_name(name) for name in names if name}
