"""Which feature is the label, and how its stored values become numbers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tonearm import _native
from tonearm._dataset.sample import Sample
from tonearm._errors import UsageError, listing
from tonearm._records.features import Numbers, Values

MISSING = -1

_USUAL_KEYS = ("image/class/label", "label", "labels", "image/label", "class", "target")
_DIGITS = re.compile(rb"\s*-?\d{1,18}\s*")


@dataclass(frozen=True)
class LabelFeature:
    key: str
    form: Literal["number", "name"]
    offset: int

    def read(
        self, batch: _native.Batch, column: int, numbering: Mapping[str, int]
    ) -> tuple[Numbers, dict[int, str]]:
        """A label for each slot, and the problem with each slot that has no usable one."""
        if self.form == "number" and (stored := batch.single_ints(column)) is not None:
            if self.offset:
                stored -= np.where(self._means_missing(stored), 0, self.offset)
            return stored, {}
        cells = batch.cells(column)
        labels, problems = np.full(len(cells), MISSING, np.int64), {}
        for slot, values in enumerate(cells):
            try:
                labels[slot] = self.number(values, numbering)
            except ValueError as error:
                problems[slot] = f"its label under {self.key!r} {error}"
        return labels, problems

    def number(self, values: Values, numbering: Mapping[str, int]) -> int:
        if len(values) == 0:
            return MISSING
        if len(values) > 1:
            raise ValueError(f"has {len(values)} values")
        value = values[0]
        if self.form == "name":
            name = class_name(value) if isinstance(value, bytes) else str(value)
            if name and name not in numbering:
                raise ValueError(f"is {name!r}, which is not one of the classes")
            return numbering.get(name, MISSING)
        if not _is_whole(value):
            raise ValueError(f"is {value!s:.40}, which is not a whole number")
        stored = int(value)
        return MISSING if self._means_missing(stored) else stored - self.offset

    def _means_missing(self, stored: Numbers | int) -> np.ndarray | bool:
        # Only a negative offset makes a class of -1, as for labels of -1 and +1.
        return (stored == MISSING) & (self.offset >= 0)


def class_name(stored: bytes) -> str:
    return stored.decode(errors="surrogateescape")


def _is_whole(value: bytes | np.number) -> bool:
    if isinstance(value, bytes):
        return _DIGITS.fullmatch(value) is not None
    return isinstance(value, np.integer) or (
        float(value).is_integer() and abs(float(value)) < 2**62
    )


def infer_label(
    sample: Sample, key: str | None, offset: int, classes: list[str] | None
) -> LabelFeature | None:
    key = key or _label_key(sample)
    if key is None:
        return None
    found = sample.values(key)
    if found and all(len(values) > 1 for values in found):
        raise UsageError(
            f"Feature {key!r} has several values in each record, so it is not one label. "
            f'Pass label=False, and read it with fields=("image", "feature:{key}").'
        )
    strings = [text for text in sample.strings(key) if text]
    if not all(class_name(text).isprintable() for text in strings):
        raise UsageError(
            f"Feature {key!r} holds bytes that are neither a number nor a name. "
            f'Pass label=False, and read it with fields=("image", "feature:{key}").'
        )
    listed = bool(strings and classes and all(class_name(text) in classes for text in strings))
    if not listed and all(map(_is_whole, strings)):
        return LabelFeature(key, "number", offset)
    if offset:
        raise UsageError(f"label_offset is for numbers, but {key!r} holds class names.")
    return LabelFeature(key, "name", 0)


def _label_key(sample: Sample) -> str | None:
    if usual := sample.named(*_USUAL_KEYS):
        return usual
    likely = [key for key in sample.keys if "label" in key.lower()]
    if len(likely) > 1:
        raise UsageError(
            f"Several features could be the label: {listing(likely)}. "
            "Choose with label=, or pass label=False."
        )
    return likely[0] if likely else None
