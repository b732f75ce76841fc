"""One split's records and schema. A Dataset and its subsets share one of these."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tonearm._dataset.bad_records import OnError, bad_slots
from tonearm._dataset.columns import ColumnForm, scan_columns
from tonearm._dataset.infer.label import infer_label
from tonearm._dataset.labels import MISSING, LabelFeature, class_name
from tonearm._dataset.locate.series import warn_of_empty
from tonearm._dataset.sample import Sample, require_key
from tonearm._errors import TonearmError, listing, printable
from tonearm._options import option
from tonearm._records.compression import read_head, starts_with_record
from tonearm._records.features import Numbers
from tonearm._records.foreign import LFS_ADVICE, is_lfs_pointer, other_payload
from tonearm._records.index.indexing import index_shards
from tonearm._records.table import RecordTable
from tonearm._storage.places import AnyPath


@dataclass(frozen=True)
class LabelHints:
    """What the user said about the labels."""

    key: str | Literal[False] | None
    offset: int
    classes: list[str] | None


def open_table(shards: list[AnyPath], skip: bool) -> RecordTable:
    table = RecordTable(index_shards(shards))
    if table.damage and (not skip or len(table.damage) == len(table)):
        location = table.location(min(table.damage))
        advice = (
            f"Run `tonearm repair` for a clean copy, or open it with {option('on_error', 'skip')} "
            "to read past it."
        )
        if is_lfs_pointer(read_head(location.shard)):
            raise TonearmError(f"{printable(location.shard)}: {LFS_ADVICE}")
        if location.record == 0 and not starts_with_record(read_head(location.shard)):
            advice = f"If this is a TFRecord file at all, its start is damaged. {advice}"
        raise table.damage_error(advice)
    warn_of_empty(shards, [len(table.records_of(n)) for n in range(len(shards))])
    return table


def require_records(table: RecordTable) -> None:
    if len(table) == 0:
        raise TonearmError(f"There are no records in {listing(s.path for s in table.shards)}.")
    payloads = table.payloads([0, len(table) // 2, len(table) - 1])
    kinds = {other_payload(payload) for payload in payloads if payload is not None}
    if kinds and None not in kinds:
        raise TonearmError(
            f"The records of {printable(table.shards[0].path)} are {min(map(str, kinds))}, not "
            "tf.train.Example. `tonearm inspect` and read_examples show them."
        )


class SplitRecords:
    def __init__(self, table: RecordTable, sample: Sample, hints: LabelHints, skip: bool) -> None:
        self.table = table
        self.skip = skip
        self.forms = {key: ColumnForm.of(sample, key) for key in sample.keys}
        self.label: LabelFeature | None = None
        if hints.key is not False:
            self.label = infer_label(sample, hints.key, hints.offset, hints.classes)
        self.sampled_labels = sample.values(self.label.key) if self.label else []
        self.text_key = sample.named(*_text_keys(self.label)) if self.label else None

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
            bad_slots(
                self.table, batch, chunk, problems, OnError.SKIP if self.skip else OnError.RAISE
            )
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
                bad_slots(
                    self.table, batch, chunk, {}, OnError.SKIP if self.skip else OnError.RAISE
                )
                names.update(
                    c[0] for c in batch.feature_values(0) if isinstance(c, list) and len(c) == 1
                )
        return {class_name(name) for name in names if name}


def _text_keys(label: LabelFeature) -> list[str]:
    beside = [label.key.removesuffix("label") + "text", f"{label.key}_name", f"{label.key}_text"]
    return (
        beside[not label.key.endswith("/label") :]
        + ["image/class/text", "class_name"] * label.is_main
    )
