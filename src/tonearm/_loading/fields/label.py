"""The label of each record, as a number or a one-hot row."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import UsageError, warn
from tonearm._loading.fields.field import Field, FilledBatch, Needs, Parsed
from tonearm._loading.spec import LoaderSpec
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING


class LabelField(Field):
    def __init__(self, spec: LoaderSpec) -> None:
        super().__init__(spec)
        spec.split.warn_about_label()
        self.needs = Needs(features=spec.split.label_keys)
        self._one_hot_width = _one_hot_width(spec) if spec.one_hot or _is_mixed(spec) else None
        self._warned_of_range = False

    def parse(self, batch: FilledBatch) -> Parsed:
        return Parsed(*self.spec.split.labels_in(batch.native, batch.columns, batch.records))

    def build(self, batch: FilledBatch, parsed: Numbers) -> Any:
        labels = batch.kept(parsed)
        if self._one_hot_width is not None:
            labels = self._one_hot(labels, self._one_hot_width, batch.own_share)
        return self.spec.framework.array(labels)

    def _one_hot(self, labels: Numbers, width: int, own_share: float) -> npt.NDArray[np.float32]:
        # As unsigned numbers, negative labels are out of range too.
        rows = np.flatnonzero(labels.view(np.uint64) < width)
        if len(rows) < len(labels) and not self._warned_of_range:
            strays = labels[(labels >= width) | (labels < MISSING)]
            if len(strays):
                self._warned_of_range = True
                warn(
                    f"Label {strays[0]} is outside the {width} classes, so its one-hot row is all "
                    "zeros. Check num_classes and label_offset."
                )
        encoded = np.zeros((len(labels), width), np.float32)
        encoded[rows, labels[rows]] = own_share
        if own_share != 1:
            encoded[len(labels) - 1 - rows, labels[rows]] += 1 - own_share
        return encoded


def _is_mixed(spec: LoaderSpec) -> bool:
    """A recipe mixes only if its images are made."""
    return any(
        plan.mixes and (name in spec.fields or "display" in spec.fields)
        for name, plan in spec.plans.items()
    )


def _one_hot_width(spec: LoaderSpec) -> int:
    if spec.split.classes.count == 0:
        raise UsageError(
            "one_hot, mixup and cutmix need classes, but no record has a label. Pass num_classes."
        )
    return spec.split.classes.count
