"""Passes over a table's labels, which decode no picture."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tonearm._dataset.bad_records import OnError, bad_slots
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.labels import MISSING, LabelFeature, class_name
from tonearm._dataset.sample import Sample
from tonearm._records.features import Numbers
from tonearm._records.table import RecordTable


@dataclass(frozen=True)
class LabelColumn:
    table: RecordTable
    label: LabelFeature | None
    on_error: OnError
    # The feature that gives each record's class as text, beside its number.
    text_key: str | None = None

    @classmethod
    def of(
        cls, table: RecordTable, sample: Sample, label: LabelFeature | None, on_error: OnError
    ) -> "LabelColumn":
        return cls(table, label, on_error, sample.named(*_text_keys(label)) if label else None)

    def read_labels(self, records: Numbers | None, numbering: Mapping[str, int]) -> Numbers:
        """A record that is skipped has the label of one that has none."""
        labels = np.full(len(self.table) if records is None else len(records), MISSING, np.int64)
        if self.label is None:
            return labels
        done = 0
        for chunk, batch in scan_columns(self.table, [self.label.key], records):
            labels[done : done + len(chunk)], problems = self.label.read(batch, 0, numbering)
            bad_slots(self.table, batch, chunk, problems, self.on_error)
            done += len(chunk)
        return labels

    def readable_labels(self, numbering: Mapping[str, int]) -> Numbers:
        """The distinct labels. Bad records are left for a loader to report."""
        found = [np.empty(0, np.int64)]
        if self.label:
            for _, batch in scan_columns(self.table, [self.label.key], None):
                found.append(np.unique(self.label.read(batch, 0, numbering)[0]))
        return np.unique(np.concatenate(found))

    def read_named_labels(self, records: Numbers | None) -> set[tuple[int, str]]:
        """The pairs of label and class text that the records hold."""
        pairs: set[tuple[int, bytes]] = set()
        if self.label and self.label.form == "number" and self.text_key:
            for _, batch in scan_columns(self.table, [self.label.key, self.text_key], records):
                rows = zip(
                    self.label.read(batch, 0, {})[0].tolist(), batch.feature_values(1), strict=True
                )
                pairs.update((n, c[0]) for n, c in rows if isinstance(c, list) and len(c) == 1)
        return {(label, class_name(text)) for label, text in pairs if text and label >= 0}

    def read_label_names(self) -> set[str]:
        names: set[bytes] = set()
        if self.label and self.label.form == "name":
            for chunk, batch in scan_columns(self.table, [self.label.key], None):
                bad_slots(self.table, batch, chunk, {}, self.on_error)
                names.update(
                    c[0] for c in batch.feature_values(0) if isinstance(c, list) and len(c) == 1
                )
        return {class_name(name) for name in names if name}


def _text_keys(label: LabelFeature) -> list[str]:
    keys = [f"{label.key}_name", f"{label.key}_text"]
    if label.key.endswith("/label"):
        keys.insert(0, label.key.removesuffix("label") + "text")
    if label.is_main:
        keys += ["image/class/text", "class_name"]
    return keys
