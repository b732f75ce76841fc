"""What all kinds of target share, and the targets that are one row of numbers an image."""

import bisect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native, targets
from tonearm._conventions.classes import ClassFinder, Row
from tonearm._dataset.split import Split
from tonearm._errors import BadRecord, FailureKind, SchemaError, UsageError, counted
from tonearm._records.features import Example, Numbers, Values, text_of
from tonearm._schema.class_files import BACKGROUND
from tonearm._schema.class_map import ClassMap
from tonearm._schema.numbers import NumberForm, keys_of
from tonearm._suggest.targets import TargetSample
from tonearm.targets import Target

NativeLayout: TypeAlias = (
    _native.ObjectsLayout | _native.MaskLayout | _native.PointLayout | _native.PairLayout
)


class Moved(NamedTuple):
    """What the native core made of one target of one sample. Each kind fills some of it."""

    boxes: npt.NDArray[Any]
    # Which of the record's `stored_count` objects are left.
    kept: Numbers
    stored_count: int
    points: npt.NDArray[Any]
    pixels: npt.NDArray[Any]


@dataclass(frozen=True)
class Binding:
    """The split that a target is read from, and the target's name there."""

    split: Split
    name: str

    @property
    def sample(self) -> TargetSample:
        return self.split.found.sample

    @property
    def is_declared(self) -> bool:
        """If so, nothing about it is checked on a sample."""
        return self.split.options.targets is None and self.split.found.declared is not None

    @property
    def is_usual(self) -> bool:
        return self.split.options.targets is None and self.split.found.declared is None

    def arguments(self, target: Target) -> dict[str, Any]:
        """The Dataset's, with this in place of the target."""
        known = self.split.options.targets or self.split.found.targets or {}
        return {"targets": {**known, self.name: target}}

    def error(self, problem: str, *targets: Target) -> SchemaError:
        return SchemaError(problem, map(self.arguments, targets))

    def class_finder(self, spec: Any, key: str, examples: Iterable[Example]) -> ClassFinder:
        split, text_key = self.split, key.removesuffix("label") + "text"
        return ClassFinder(
            *(split.container, split.key, split.source, split.options.on_error, key),
            text_key if text_key in split.features else None,
            list(split.features),
            [Row.of(example, key, text_key) for example in examples],
            _usable_ids,
            arguments_for=partial(_with_classes, self.arguments(spec), self.name),
        )


def _with_classes(arguments: dict[str, Any], name: str, classes: list[str]) -> dict[str, Any]:
    given = arguments["targets"]
    return {"targets": {**given, name: replace(given[name], classes=classes)}}


def _usable_ids(values: Values) -> list[int]:
    """Whatever cannot be a class's id is left for a loader to report."""
    if isinstance(values, list):
        return [int(text) for text in values if text.isdigit() and len(text) < 10]
    return [int(number) for number in values[(values >= 0) & (values < 2**31)]]


class FeatureClasses:
    """The classes of a feature that holds several ids or names in a record. Ids are kept."""

    def __init__(self, binding: Binding, spec: Any, key: str) -> None:
        self.key = key
        self._given = None if spec.classes is None else ClassMap(spec.classes)
        examples = binding.sample.with_key(key).values()
        self._finder = binding.class_finder(spec, key, examples)
        strings = [text for e in examples if isinstance(held := e[key], list) for text in held]
        names = {*self._given.names.values()} if self._given else ()
        self.holds_names = getattr(spec, "form", None) == "names" or any(
            not text.isdigit() or text_of(text) in names for text in strings
        )
        self._numbers: dict[bytes, int | None] = {}
        if not binding.is_declared:
            self._finder.require_one_numbering(self.holds_names, self._given)
        if self.holds_names:
            _ = self.found
        elif self._given:
            largest = max((n for e in examples for n in _usable_ids(e[key])), default=0)
            if largest >= self._given.count:
                shifted = [replace(spec, classes=[BACKGROUND, *spec.classes])]
                raise binding.error(
                    f"Label {largest} under {key!r} has no name among the {self._given.count} "
                    "classes, which count from 0.",
                    *(shifted if largest == self._given.count else []),
                )

    @cached_property
    def found(self) -> ClassMap:
        """It may take a pass over every split."""
        finder = self._finder
        return self._given or (finder.of_texts() if self.holds_names else finder.of_numbers())

    def ids(self, values: Values) -> Numbers:
        if not isinstance(values, list):
            return self._whole_numbers(values)
        ids = np.empty(len(values), np.int64)
        for place, text in enumerate(values):
            if text not in self._numbers:
                digits = next(iter(_usable_ids([text])), None)
                self._numbers[text] = self.found.find(text_of(text)) if self.holds_names else digits
            if (number := self._numbers[text]) is None:
                raise self._bad(place, f"is {text_of(text)!r:.60}, which is not one of the classes")
            ids[place] = number
        return ids

    def _whole_numbers(self, values: np.ndarray) -> Numbers:
        if self.holds_names and len(values):
            raise self._bad(0, "is a number, where other records have names")
        if values.dtype == np.int64:
            return values
        is_whole = (np.abs(values) < 1 << 31) & (values == np.floor(values))
        if not is_whole.all():
            place = int(is_whole.argmin())
            raise self._bad(place, f"is {values[place]}, which is not a whole number")
        return values.astype(np.int64)

    def _bad(self, place: int, problem: str) -> Exception:
        return bad_annotation(f"label {place} under {self.key!r} {problem}")


class TargetReader(ABC):
    """It pickles, so it makes its native layout only when asked."""

    # The features that Python reads. The native core reads those in the layout.
    features: tuple[str, ...] = ()
    # Each concatenated set's own, where they may store the target in different ways.
    parts: Sequence["TargetReader"] = ()

    def native(self) -> NativeLayout | None:
        """None for a target that does not move with the image."""
        return None

    def layouts(self) -> list[Any]:
        """One for each of the parts, or one for all."""
        return [reader.native() for reader in self.parts or [self]]

    @abstractmethod
    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        """One record's value. Raises BadRecord if it has no usable one."""

    def read_record(self, record: int, moved: Moved, stored: Mapping[str, Values]) -> Any:
        """For concatenated sets, where the value depends on which of them holds the record."""
        return self.read(moved, stored)

    @abstractmethod
    def described(self) -> Target:
        """With every argument filled in. Finding class names may read every record."""


def bad_annotation(problem: str) -> BadRecord:
    return BadRecord(FailureKind.ANNOTATION, problem)


class TextReader(TargetReader):
    """`keys` has each concatenated set's own, and `starts` the number of its first record."""

    def __init__(self, keys: Sequence[str], starts: Sequence[int] = (0,)) -> None:
        self._keys, self._starts = keys, starts
        self.features = tuple(dict.fromkeys(keys))

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> str:
        return self.read_record(0, moved, stored)

    def read_record(self, record: int, moved: Moved, stored: Mapping[str, Values]) -> str:
        key = self._keys[bisect.bisect_right(self._starts, record) - 1]
        values = stored[key]
        if not isinstance(values, list) or len(values) != 1:
            held = counted(len(values), "text" if isinstance(values, list) else "number")
            raise bad_annotation(f"it has {held} under {key!r}, where one text is needed")
        try:
            return values[0].decode()
        except UnicodeDecodeError:
            raise bad_annotation(f"its text under {key!r} is not UTF-8") from None

    def described(self) -> targets.Text:
        return targets.Text(self._keys[0])


class RowReader(TargetReader):
    width: int


class ValuesReader(RowReader):
    _about_lengths = ""

    def __init__(self, spec: targets.Values, sample: TargetSample) -> None:
        self._spec = spec
        self.features = keys_of(spec.key)
        self._forms: dict[str, NumberForm] = {}
        self._widths: dict[str, int] = {}
        for key in self.features:
            examples = list(sample.with_key(key).values())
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

    def __init__(self, spec: targets.MultiLabel, binding: Binding) -> None:
        super().__init__(targets.Values(spec.key), binding.sample)
        if spec.classes is not None and len(spec.classes) != self.width:
            raise UsageError(f"{spec!r} has {len(spec.classes)} classes, but rows of {self.width}.")
        names = spec.classes
        if names is None:
            names = keys_of(spec.key)
            if isinstance(spec.key, str):
                names = binding.class_finder(spec, spec.key, []).of_file().listed()
        fits = names is not None and len(names) == self.width
        self._labels = replace(spec, form="row", classes=names if fits else None)

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        row = super().read(moved, stored)
        if len(outside := row[~((row >= 0) & (row <= 1))]):
            raise bad_annotation(
                f"its row of labels under {self.features[0]!r} holds {outside[0]:g}. If the values "
                'are class ids, pass form="ids". Other numbers are read with Values'
            )
        return row

    def described(self) -> Any:
        return self._labels


class LabelListReader(RowReader):
    """A MultiLabel that is stored as the ids or the names of an image's classes."""

    def __init__(self, spec: targets.MultiLabel, binding: Binding) -> None:
        self._spec = spec
        self.features = keys_of(spec.key)
        self._classes = FeatureClasses(binding, spec, self.features[0])
        self.width = self._classes.found.count

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> npt.NDArray[np.float32]:
        ids = self._classes.ids(stored[self._classes.key])
        if len(outside := ids[(ids < 0) | (ids >= self.width)]):
            raise bad_annotation(
                f"its label {outside[0]} under {self._classes.key!r} is outside the "
                f"{self.width} classes"
            )
        row = np.zeros(self.width, np.float32)
        row[ids] = 1
        return row

    def described(self) -> targets.MultiLabel:
        form: Any = "names" if self._classes.holds_names else "ids"
        return replace(self._spec, form=form, classes=self._classes.found.listed())


def multi_label_reader(spec: targets.MultiLabel, binding: Binding) -> RowReader:
    sample = binding.sample
    if not isinstance(spec.key, str) or spec.form == "row":
        return LabelRowReader(spec, binding)
    sampled = [example[spec.key] for example in sample.with_key(spec.key).values()]
    if spec.form is None and _are_rows(sampled):
        return LabelRowReader(spec, binding)
    if any(b"\0" in text for values in sampled if isinstance(values, list) for text in values):
        raise UsageError(
            f"Feature {spec.key!r} holds numbers as bytes, not class names. Read a row of them "
            f'with Values({spec.key!r}, dtype="uint8"), or whichever type they have.'
        )
    return LabelListReader(spec, binding)


def _are_rows(sampled: list[Values]) -> bool:
    """Lists of ids differ in length, and a list of only 0 and 1 would name a class twice."""
    if not sampled or any(isinstance(values, list) for values in sampled):
        return False
    lengths = Counter(map(len, sampled))
    length, count = lengths.most_common(1)[0]
    within_one = all(np.max(values) <= 1 for values in sampled)
    return length > 1 and 2 * count > len(sampled) and within_one


_NOT_MOVED = Moved(np.empty(0), np.empty(0, np.int64), 0, np.empty(0), np.empty(0))


def read_target(
    reader: TargetReader,
    batch: _native.Batch,
    columns: Mapping[str, int],
    moved: Sequence[Any] | None,
    records: Numbers,
) -> tuple[list[Any], dict[int, BadRecord]]:
    """A value for each slot, or None, and what is wrong with those that Python finds bad."""
    stored = {key: batch.feature_values(columns[key]) for key in reader.features}
    failed = set(batch.failed_slots())
    values: list[Any] = [None] * len(records)
    rejected = {}
    for slot, record in enumerate(records.tolist()):
        if slot in failed:
            continue
        features = {key: column[slot] for key, column in stored.items()}
        try:
            values[slot] = reader.read_record(
                record, Moved(*moved[slot]) if moved else _NOT_MOVED, features
            )
        except BadRecord as failure:
            rejected[slot] = failure.with_traceback(None)
    return values, rejected
