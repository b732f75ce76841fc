"""The targets that are one row of numbers an image, wherever the image moves."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import targets
from tonearm._dataset.split import Split
from tonearm._dataset.targets.evidence import NumberForm, records_with
from tonearm._dataset.targets.names import ClassList, declared_names
from tonearm._dataset.targets.reader import Moved, TargetReader, bad_annotation, keys_of
from tonearm._errors import UsageError
from tonearm._records.features import Values


class RowReader(TargetReader):
    width: int


class ValuesReader(RowReader):
    _about_lengths = ""

    def __init__(self, spec: targets.Values, split: Split) -> None:
        self._spec = spec
        self.features = keys_of(spec.key)
        self._forms: dict[str, NumberForm] = {}
        self._widths: dict[str, int] = {}
        for key in self.features:
            examples = list(records_with(split, key).values())
            form = self._forms[key] = NumberForm.of(key, examples, spec.dtype)
            widths = Counter(len(form.rows(example, [key], 1)) for example in examples)
            self._widths[key] = widths.most_common(1)[0][0] if widths else 1
        self.width = sum(self._widths[key] for key in self.features)

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        parts = []
        for key in self.features:
            try:
                parts.append(self._forms[key].numbers(stored[key]))
            except ValueError as error:
                raise bad_annotation(f"its bytes under {key!r} are not numbers ({error})") from None
            if len(parts[-1]) != self._widths[key]:
                raise bad_annotation(
                    f"it has {len(parts[-1])} values under {key!r}, where other records have "
                    f"{self._widths[key]}{self._about_lengths}"
                )
        return np.concatenate(parts).astype(np.float32)

    def described(self) -> targets.Values:
        return self._spec


class LabelRowReader(ValuesReader):
    """A MultiLabel that is stored as a row of 0 and 1, in one feature or in a feature a class."""

    _about_lengths = '. If they are class ids, pass form="ids"'

    def __init__(self, spec: targets.MultiLabel, split: Split) -> None:
        super().__init__(targets.Values(spec.key), split)
        if spec.classes is not None and len(spec.classes) != self.width:
            raise UsageError(f"{spec!r} has {len(spec.classes)} classes, but rows of {self.width}.")
        names = spec.classes
        if names is None:
            names = declared_names(split, spec.key) if isinstance(spec.key, str) else spec.key
        fits = names is not None and len(names) == self.width
        self._labels = replace(spec, form="row", classes=names if fits else None)

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        row = super().read(moved, stored)
        if len(strays := row[~((row >= 0) & (row <= 1))]):
            raise bad_annotation(
                f"its row of labels under {self.features[0]!r} holds {strays[0]:g}. If the values "
                'are class ids, pass form="ids". Other numbers are read with Values'
            )
        return row

    def described(self) -> Any:
        return self._labels


class LabelListReader(RowReader):
    """A MultiLabel that is stored as the ids or the names of an image's classes."""

    def __init__(self, spec: targets.MultiLabel, split: Split) -> None:
        self._spec = spec
        self.features = keys_of(spec.key)
        self._classes = ClassList(split, self.features[0], spec.classes)
        self.width = self._classes.count

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        ids = self._classes.ids(stored[self._classes.key])
        if len(strays := ids[(ids < 0) | (ids >= self.width)]):
            raise bad_annotation(
                f"its label {strays[0]} under {self._classes.key!r} is outside the "
                f"{self.width} classes"
            )
        row = np.zeros(self.width, np.float32)
        row[ids] = 1
        return row

    def described(self) -> targets.MultiLabel:
        form: Any = "names" if self._classes.holds_names else "ids"
        return replace(self._spec, form=form, classes=self._classes.names)


def multi_label_reader(spec: targets.MultiLabel, split: Split) -> RowReader:
    if not isinstance(spec.key, str) or spec.form == "row":
        return LabelRowReader(spec, split)
    sampled = [example[spec.key] for example in records_with(split, spec.key).values()]
    if spec.form is None and _are_rows(sampled):
        return LabelRowReader(spec, split)
    if any(b"\0" in text for values in sampled if isinstance(values, list) for text in values):
        raise UsageError(
            f"Feature {spec.key!r} holds numbers as bytes, not class names. Read a row of them "
            f'with Values({spec.key!r}, dtype="uint8"), or whichever type they have.'
        )
    return LabelListReader(spec, split)


def _are_rows(sampled: list[Values]) -> bool:
    """Lists of ids differ in length, and a list of only 0 and 1 would name a class twice."""
    if not sampled or any(isinstance(values, list) for values in sampled):
        return False
    lengths = Counter(map(len, sampled))
    length, count = lengths.most_common(1)[0]
    within_one = all(np.max(values) <= 1 for values in sampled)
    return length > 1 and 2 * count > len(sampled) and within_one
