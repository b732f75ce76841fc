"""The fields that say which record each row of a batch is."""

from typing import Any

import numpy as np

from tonearm._loading.fields.field import Field, FilledBatch


class IndexField(Field):
    """Record numbers, which count through the files, and which a subset keeps."""

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.kept(batch.records))


class PositionField(Field):
    """Positions in the loader's own dataset, as `data[i]`, `labels` and `subset` take them."""

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        return self.spec.framework.array(batch.kept(batch.positions))


class RepeatField(Field):
    """True for the rows that `even` has added. They are always a batch's last."""

    def build(self, batch: FilledBatch, parsed: None) -> Any:
        rows = len(batch.kept(batch.records))
        return self.spec.framework.array(np.arange(rows) >= rows - batch.repeats)
