"""Passes over a table's labels, which decode no image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tonearm import _native
from tonearm._dataset.bad_records import bad_slots
from tonearm._dataset.columns import scan_labels
from tonearm._dataset.labels.renumbering import LabelMaps
from tonearm._dataset.sample import Sample
from tonearm._failures import BadRecord, OnError
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING
from tonearm._schema.label import LabelSpec, class_name
from tonearm._sources.tfrecord import TFRecordSource


@dataclass(frozen=True)
class LabelColumn:
    table: TFRecordSource
    label: LabelSpec | None
    on_error: OnError
    # The feature that gives each record's class as text, beside its number.
    text_key: str | None = None
    # For shards that number their classes differently.
    label_maps: LabelMaps | None = None

    @classmethod
    def of(
        cls, table: TFRecordSource, sample: Sample, label: LabelSpec | None, on_error: OnError
    ) -> "LabelColumn":
        return cls(table, label, on_error, sample.named(*_text_keys(label)) if label else None)

    def labels_in(
        self, batch: _native.Batch, column: int, records: Numbers, numbering: Mapping[str, int]
    ) -> tuple[Numbers, dict[int, BadRecord]]:
        """A label for each of a batch's `records`, and what is wrong where there is none."""
        if self.label is None:
            return np.full(len(records), MISSING, np.int64), {}
        labels, problems = self.label.read(batch, column, numbering)
        if self.label_maps is None:
            return labels, problems
        labels, unnamed = self.label_maps.renumber(labels, records)
        return labels, unnamed | problems

    def read_labels(self, records: Numbers | None, numbering: Mapping[str, int]) -> Numbers:
        """A record that is skipped has the label of one that has none."""
        labels = np.full(len(self.table) if records is None else len(records), MISSING, np.int64)
        if self.label is None:
            return labels
        done = 0
        for chunk, batch in self._scan([self.label.key], records):
            labels[done : done + len(chunk)], problems = self.labels_in(batch, 0, chunk, numbering)
            bad_slots(self.table, batch, chunk, problems, self.on_error)
            done += len(chunk)
        return labels

    def readable_labels(
        self, numbering: Mapping[str, int], records: Numbers | None = None
    ) -> Numbers:
        """The distinct labels. Bad records are left for a loader to report."""
        found = [np.empty(0, np.int64)]
        if self.label:
            for chunk, batch in self._scan([self.label.key], records):
                found.append(np.unique(self.labels_in(batch, 0, chunk, numbering)[0]))
        return np.unique(np.concatenate(found))

    def read_named_labels(self, records: Numbers | None) -> set[tuple[int, str]]:
        """The pairs of label and class text that the records hold."""
        return {(label, text) for _, label, text in self.read_named_labels_by_shard(records)}

    def read_named_labels_by_shard(self, records: Numbers | None) -> set[tuple[int, int, str]]:
        """Each pair of label and class text, after the number of a shard that holds it."""
        found: set[tuple[int, int, bytes]] = set()
        if self.label and self.label.form == "number" and self.text_key:
            for chunk, batch in self._scan([self.label.key, self.text_key], records):
                shards = np.searchsorted(self.table.starts, chunk, "right") - 1
                labels = self.labels_in(batch, 0, chunk, {})[0]
                rows = zip(shards.tolist(), labels.tolist(), batch.feature_values(1), strict=True)
                found.update(
                    (shard, label, texts[0])
                    for shard, label, texts in rows
                    if isinstance(texts, list) and len(texts) == 1
                )
        return {(shard, n, class_name(text)) for shard, n, text in found if text and n >= 0}

    def read_label_names(self) -> set[str]:
        names: set[bytes] = set()
        if self.label and self.label.form == "name":
            for chunk, batch in self._scan([self.label.key], None):
                bad_slots(self.table, batch, chunk, {}, self.on_error)
                names.update(
                    c[0] for c in batch.feature_values(0) if isinstance(c, list) and len(c) == 1
                )
        return {class_name(name) for name in names if name}

    def _scan(
        self, keys: list[str], records: Numbers | None
    ) -> Iterator[tuple[Numbers, _native.Batch]]:
        return scan_labels(self.table, keys, records, self.on_error)


def _text_keys(label: LabelSpec) -> list[str]:
    keys = [f"{label.key}_name", f"{label.key}_text"]
    if label.key.endswith("/label"):
        keys.insert(0, label.key.removesuffix("label") + "text")
    if label.is_main:
        keys += ["image/class/text", "class_name"]
    return [key for key in [*keys, label.text_key] if key]
