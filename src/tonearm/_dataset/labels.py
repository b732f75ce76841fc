"""Which feature is the label, and how its stored values become numbers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tonearm import _native
from tonearm._dataset.sample import Sample
from tonearm._errors import UsageError, listing, warn
from tonearm._records.features import Numbers, Values, key_bytes

MISSING = -1

LABEL_ADVICE = "Correct classes= or label=, or pass label=False to read the pictures alone."

_SLIM_KEY = "image/class/label"
_USUAL_KEYS = (
    *(_SLIM_KEY, "label", "labels", "image/label", "label_id", "class", "class_id"),
    *("image/class/id", "target", "category", "y"),
)
_NOT_A_LABEL = re.compile(r"(^|[/_])([hwc]|height|width|depth|channels?|rows|cols|id|index)$", re.I)
_DIGITS = re.compile(rb"\s*-?\d{1,18}\s*")


@dataclass(frozen=True)
class LabelFeature:
    key: str
    form: Literal["number", "name"]
    offset: int
    # False where another feature is the usual label, which is then the one that names refer to.
    is_main: bool = True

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
    if found and sum(len(values) > 1 for values in found) >= min(len(found), 2):
        raise UsageError(
            f"Feature {key!r} has several values in a record, so it is not one label. "
            f'Pass label=False, and read it with fields=("image", "feature:{key}").'
        )
    strings = [text for text in sample.strings(key) if text]
    if not all(class_name(text).isprintable() for text in strings):
        raise UsageError(
            f"Feature {key!r} holds bytes that are neither a number nor a name. "
            f'Pass label=False, and read it with fields=("image", "feature:{key}").'
        )
    digits = all(map(_is_whole, strings))
    listed = classes is not None and all(class_name(text) in classes for text in strings)
    if offset and not digits:
        raise UsageError(f"label_offset is for numbers, but {key!r} holds class names.")
    # With no classes given, only all the records of all splits can show that text is digits.
    is_number = not strings or (digits and classes is not None and not listed)
    return LabelFeature(
        key, "number" if is_number else "name", offset, sample.named(*_USUAL_KEYS) in (None, key)
    )


def _label_key(sample: Sample) -> str | None:
    if usual := sample.named(*_USUAL_KEYS):
        lacking = [example for example in sample.examples if usual not in example]
        if other := next((k for k in _USUAL_KEYS for example in lacking if k in example), None):
            raise UsageError(
                f"Some records have a label under {usual!r} and others under {other!r}. "
                "Open those shards separately, or choose with label=."
            )
        return usual
    likely = [key for key in sample.keys if "label" in key.lower()]
    if len(likely) > 1:
        raise UsageError(
            f"Several features could be the label: {listing(likely)}. "
            "Choose with label=, or pass label=False."
        )
    if likely:
        return likely[0]
    numbers = [k for k in sample.keys if sample.is_single(k) and sample.holds_ints(k)]
    if unknown := [key for key in numbers if not _NOT_A_LABEL.search(key)]:
        warn(
            f"No label was found, so every label is -1. If it is one of {listing(unknown)}, choose "
            "it with label=. Otherwise pass label=False."
        )
    # Labels that are too rare to be in the sample are still read.
    return _SLIM_KEY if "image/encoded" in sample.keys else "label"


def numbering_of_digits(texts: set[str], offset: int) -> dict[str, int] | None:
    """None unless every text is a whole number."""
    if not all(_is_whole(key_bytes(text)) for text in texts):
        return None
    numbers = LabelFeature("", "number", offset)
    return {text: numbers.number([key_bytes(text)], {}) for text in texts}
