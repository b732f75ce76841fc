"""A split's labels: stored in its records, given by the caller, or those of joined datasets."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from tonearm import _native
from tonearm._conventions.classes import ClassFinder
from tonearm._errors import BadRecord, FailureKind, SchemaError, TonearmError, UsageError, listing
from tonearm._records.features import LABEL_KEY, Numbers, key_bytes, text_of
from tonearm._schema.class_map import MAX_CLASSES, MISSING, UNMATCHED, ClassMap, renumber, tidy
from tonearm._schema.label import LabelSpec, is_placeholder
from tonearm._sources.source import MAX_BYTES_TO_READ_FOR_LABELS

Problems: TypeAlias = dict[int, BadRecord]


class Labels:
    """As it is, that of records which have none. `error` is for whoever asks for them anyway."""

    spec: LabelSpec | None = None
    # The features that `in_batch` reads.
    keys: tuple[str, ...] = ()
    # If so, the class names that the records hold may not be those of their labels.
    given: Numbers | None = None

    def __init__(self, candidates: tuple[str, ...] = (), error: SchemaError | None = None) -> None:
        self.candidates = candidates
        self._error = error

    def require(self) -> None:
        """Called when labels are asked for. Raises if they would be wrong."""
        if self._error:
            raise copy.copy(self._error)

    @property
    def exist(self) -> bool:
        return False

    @property
    def classes(self) -> ClassMap:
        """Finding them may take a pass over every split."""
        return ClassMap()

    @property
    def quick_classes(self) -> ClassMap:
        """For display. They take no long pass, raise nothing, and may lack some names."""
        return self.classes

    def in_batch(
        self,
        batch: _native.Batch,
        columns: Mapping[str, int],
        records: Numbers,
        slots: Numbers | None = None,
    ) -> tuple[Numbers, Problems]:
        """A label for each of `records`, and what is wrong where there is none.

        They are in `slots` of the batch, or else fill it. `columns` has the column of each key.
        """
        return np.full(len(records), MISSING, np.int64), {}


class StoredLabels(Labels):
    """Their classes are declared, so nothing about them is checked on a sample."""

    spec: LabelSpec

    def __init__(self, spec: LabelSpec, classes: ClassMap, exist: bool) -> None:
        super().__init__()
        self.spec, self.keys = spec, (spec.key,)
        self._classes, self._exist = classes, exist
        self._numbers: dict[str, int | None] = {}

    @property
    def exist(self) -> bool:
        return self._exist

    @property
    def classes(self) -> ClassMap:
        return self._classes

    def number_of(self, name: str) -> int | None:
        if name not in self._numbers:
            number = self.classes.find(name)
            is_missing = number is None and is_placeholder(key_bytes(name))
            self._numbers[name] = MISSING if is_missing else number
        return self._numbers[name]

    def in_batch(
        self,
        batch: _native.Batch,
        columns: Mapping[str, int],
        records: Numbers,
        slots: Numbers | None = None,
    ) -> tuple[Numbers, Problems]:
        return self.spec.read(batch, columns[self.spec.key], self.number_of, slots)


class FoundLabels(StoredLabels):
    """Stored labels that are read by convention. Their classes are looked for only on demand."""

    def __init__(
        self, spec: LabelSpec, given: ClassMap | None, finder: ClassFinder, allows_minus_one: bool
    ) -> None:
        super().__init__(spec, ClassMap(), spec.key in finder.features)
        self._given = self._found = given
        self._finder = finder
        self._allows_minus_one = allows_minus_one
        self._is_checked = False

    def require(self) -> None:
        if self._is_checked:
            return
        numbers = (row.values for row in self._finder.sampled if not isinstance(row.values, list))
        if {n for row in numbers for n in row.tolist()} == {-1, 1} and not self._allows_minus_one:
            raise SchemaError(
                f"{self.spec.key!r} holds -1 and 1, and -1 means no label unless it is moved.",
                [{"label_offset": -1}, {"label_offset": 0}],
            )
        self._finder.require_one_numbering(self.spec.form == "name", self._given)
        if self.spec.form == "name" and self._found is None:
            self._found = self._finder.of_texts()
        self._is_checked = True

    @property
    def classes(self) -> ClassMap:
        self.require()
        if self._found is None:
            self._found = self._finder.of_numbers()
        return self._found

    @property
    def quick_classes(self) -> ClassMap:
        source = self._finder.source
        is_quick = source.is_quick_to_read(self.keys, MAX_BYTES_TO_READ_FOR_LABELS)
        with suppress(TonearmError):
            if self._found is not None or is_quick:
                return self.classes
        return self._finder.quick()


class GivenLabels(Labels):
    """By record number, the labels that stand in for the stored ones."""

    given: Numbers

    def __init__(self, given: Numbers, classes: ClassMap, stored: LabelSpec | None) -> None:
        super().__init__()
        self.given, self._classes = given, classes
        self.spec = stored or LabelSpec(LABEL_KEY)

    @property
    def exist(self) -> bool:
        return True

    @property
    def classes(self) -> ClassMap:
        return self._classes

    def in_batch(
        self,
        batch: _native.Batch,
        columns: Mapping[str, int],
        records: Numbers,
        slots: Numbers | None = None,
    ) -> tuple[Numbers, Problems]:
        return self.given[records], {}


class JoinedLabels(Labels):
    """Each part reads its own, and they are matched by name."""

    def __init__(
        self, parts: Sequence[Labels], starts: Sequence[int], classes: ClassMap | None
    ) -> None:
        super().__init__()
        self._parts, self._starts = parts, np.array(starts, np.int64)
        self.spec = next((part.spec for part in parts if part.spec), None)
        self.keys = tuple(dict.fromkeys(key for part in parts for key in part.keys))
        own = [part.classes if part.exist else None for part in parts]
        self._classes, self.numbers = join_classes(own, classes, "labels")

    def require(self) -> None:
        for part in self._parts:
            part.require()

    @property
    def exist(self) -> bool:
        return any(part.exist for part in self._parts)

    @property
    def classes(self) -> ClassMap:
        return self._classes

    def in_batch(
        self,
        batch: _native.Batch,
        columns: Mapping[str, int],
        records: Numbers,
        slots: Numbers | None = None,
    ) -> tuple[Numbers, Problems]:
        labels, problems = np.full(len(records), MISSING, np.int64), Problems()
        owners = np.searchsorted(self._starts, records, "right") - 1
        for owner in np.unique(owners).tolist():
            places = np.flatnonzero(owners == owner)
            own, found = self._parts[owner].in_batch(
                batch,
                columns,
                records[places] - self._starts[owner],
                places if slots is None else slots[places],
            )
            labels[places] = (
                own if (numbers := self.numbers[owner]) is None else renumber(own, numbers)
            )
            for place in (
                np.flatnonzero(labels[places] == UNMATCHED).tolist() if numbers is not None else ()
            ):
                labels[places[place]] = MISSING
                found.setdefault(place, BadRecord(FailureKind.LABEL, unmatched(own[place])))
            problems |= {int(places[place]): problem for place, problem in found.items()}
        return labels, problems


def unmatched(label: object) -> str:
    return f"its label, {label}, has no name among the classes by which the sets are joined"


def join_classes(
    own: Sequence[ClassMap | None], given: ClassMap | None, what: str
) -> tuple[ClassMap, list[dict[int, int] | None]]:
    """The joined classes, and each set's new numbers, or None where they stay as they are.

    A set with nothing to name has None in `own`. `what` is for messages.
    """
    present = [classes for classes in own if classes is not None and classes.count]
    if not given and not any(classes.names for classes in present):
        return ClassMap(count=max((one.count for one in present), default=0)), [None] * len(own)
    for number, classes in enumerate(own):
        if classes and classes.count and not classes.names:
            raise UsageError(
                f"Classes are joined by name, and dataset {number} has no names for its {what}. "
                "Give it classes=, in the order of its numbers."
            )
    joined = given or ClassMap.join(present)
    return joined, [None if one in (None, joined) else joined.matches(one or joined) for one in own]


def given_labels(
    labels: Any, count: int, earlier: Labels, classes: ClassMap | None
) -> tuple[Numbers, ClassMap]:
    """From what a caller passes to `with_labels`."""
    if isinstance(labels, str | bytes | Mapping | set) or not isinstance(labels, Iterable):
        raise UsageError(
            f"labels must be a sequence with a label for each position, not {labels!r:.60}."
        )
    listed = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(listed) != count:
        raise UsageError(f"There are {len(listed):,} labels for the {count:,} records.")
    values = [checked_label(value, f"labels[{place}]") for place, value in enumerate(listed)]
    texts = {value for value in values if isinstance(value, str)}
    largest = max((value for value in values if isinstance(value, int)), default=MISSING)
    known = classes or earlier.classes
    if texts and largest != MISSING and not known.names:
        raise UsageError("labels mixes names with numbers. Give classes=, or only one kind.")
    if largest >= known.count and (classes or not known.is_only_numbers):
        raise UsageError(
            f"There is a label {largest}, but the classes are 0 to {known.count - 1}. Give all "
            "their names as classes=."
        )
    if largest >= known.count:
        known = ClassMap(map(str, range(largest + 1)) if known.names else (), largest + 1)
    if new := sorted(text for text in texts if known.find(text) is None):
        if classes:
            raise UsageError(f"classes lacks {listing(map(repr, new), 5)}, which labels has.")
        added = ClassMap(sorted(set(map(tidy, new))))
        # Names that have nothing in common with the old ones are another set of classes.
        is_another_set = len(new) == len(texts) and largest == MISSING
        known = added if is_another_set else ClassMap([*known.captions(), *added.captions()])
    numbers: dict[Any, Any] = {text: known.find(text) for text in texts} | {None: MISSING}
    return np.array([numbers.get(value, value) for value in values], np.int64), known


def checked_label(value: Any, where: str) -> int | str | None:
    if hasattr(value, "item") and np.size(value) == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = text_of(value)
    if value is None or isinstance(value, str):
        return value if value and value.strip() else None
    if isinstance(value, float) and math.isnan(value):
        return None
    is_number = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if is_number and MISSING <= int(value) < MAX_CLASSES:
        return None if value == MISSING else int(value)
    raise UsageError(
        f"{where} is {value!r:.60}. A label is a class's name, its number from 0 to "
        f"{MAX_CLASSES - 1:,}, or -1 or None for no label."
    )
