"""The field that holds one of a record's features as it is stored."""

from dataclasses import replace
from typing import Any

from tonearm._errors import counted
from tonearm._failures import FailureKind, UnsupportedRecord
from tonearm._loading.fields.field import Field, FilledBatch, Needs
from tonearm._loading.spec import LoaderSpec

# After a feature's key, this asks for a list in every batch.
_AS_LISTS = "[]"


class FeatureField(Field):
    """Its type is the same in every batch."""

    def __init__(self, spec: LoaderSpec, key: str) -> None:
        super().__init__(spec)
        split = spec.split
        if key.endswith(_AS_LISTS) and key not in split.features:
            self._key = key.removesuffix(_AS_LISTS)
            self._form = replace(split.form_of(self._key), ragged=True)
        else:
            self._key = key
            self._form = split.form_of(key).checked(split.source, key, split.records)
        self.needs = Needs(features=(self._key,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        value = self._form.read(batch.native, batch.columns[self._key], batch.kept_slots)
        if not isinstance(value, list):
            return self.spec.framework.array(value)
        holds_bytes = not value or value[0] is None or isinstance(value[0], bytes)
        if not self._form.ragged and not holds_bytes:
            self._require_fit(batch)
        return value

    def _require_fit(self, batch: FilledBatch) -> None:
        stored = batch.kept(batch.feature(self._key))
        for record, values in zip(batch.kept(batch.records).tolist(), stored, strict=True):
            if not self._form.fits(values):
                kind = "bytes" if isinstance(values, list) else values.dtype.name
                held = counted(len(values), f"{kind} value") if len(values) else "no value"
                problem = f"it has {held} under {self._key!r}, unlike the records that were sampled"
                advice = f'For a list in every batch, ask for "feature:{self._key}{_AS_LISTS}".'
                raise self.spec.split.source.error(
                    record, UnsupportedRecord(FailureKind.LABEL, problem), advice
                )
