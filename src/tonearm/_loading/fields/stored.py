"""The fields that hold a record's number, or one of its features as it is stored."""

from typing import Any

from tonearm._loading.fields.field import Field, FilledBatch, Needs
from tonearm._loading.spec import LoaderSpec


class IndexField(Field):
    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.kept(batch.records))


class FeatureField(Field):
    def __init__(self, spec: LoaderSpec, key: str) -> None:
        super().__init__(spec)
        self._key = key
        self._form = spec.split.form_of(key)
        self.needs = Needs(features=(key,))

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        value = self._form.read(batch.native, batch.columns[self._key], batch.kept_slots)
        return value if isinstance(value, list) else self.spec.framework.array(value)
