"""`Dataset.with_labels`: the same records, with labels that the caller gives."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tonearm._dataset.classes.concatenated import ConcatClasses
from tonearm._dataset.split import Split
from tonearm._errors import UsageError, listing, warn
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MAX_CLASSES, MISSING
from tonearm._schema.label import LabelSpec


def relabelled(split: Split, labels: Any, classes: list[str] | None) -> Split:
    if split.task:
        raise UsageError(
            f"with_labels gives each image one class, but this is a {split.task.kind} set. "
            "Correct its label file and pack it again, or leave images out with subset()."
        )
    names = classes or split.classes.names
    known = set(names or [])
    values = [
        (value.strip() or None) if isinstance(value, str) and value not in known else value
        for value in _listed(labels, len(split))
    ]
    texts = {value for value in values if isinstance(value, str)}
    if texts and any(isinstance(value, int) for value in values) and not names:
        raise UsageError("labels mixes names with numbers. Give classes=, or only one kind.")
    if texts:
        names = _with_new_names(names or [], texts, is_closed=classes is not None, values=values)
    numbering = _numbering(names or [], texts)
    given = np.array(
        [MISSING if v is None else numbering[v] if isinstance(v, str) else v for v in values],
        np.int64,
    )
    names = _covering(names, int(given.max(initial=MISSING)), split, is_closed=classes is not None)
    label = split.schema.label or LabelSpec("image/class/label", "number", 0, True)
    return replace(
        split,
        schema=replace(split.schema, label=label),
        label_warnings=(),
        classes=ConcatClasses(names, [split]),
        given_labels=_by_record(split, given),
    )


def _listed(labels: Any, count: int) -> list[int | str | None]:
    if isinstance(labels, str | bytes | Mapping | set) or not isinstance(labels, Iterable):
        raise UsageError(
            f"labels must be a sequence with a label for each position, not {labels!r:.60}."
        )
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) != count:
        raise UsageError(f"There are {len(values):,} labels for the {count:,} records.")
    return [_checked(value, position) for position, value in enumerate(values)]


def _checked(value: Any, position: int) -> int | str | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, float) and math.isnan(value):
        return None
    is_whole = isinstance(value, numbers.Integral) or (
        isinstance(value, float) and value.is_integer()
    )
    if is_whole and MISSING <= int(value) < MAX_CLASSES:
        return None if value == MISSING else int(value)
    raise UsageError(
        f"labels[{position}] is {value!r:.60}. A label is a class's name, its number from 0 to "
        f"{MAX_CLASSES - 1:,}, or -1 for none."
    )


def _with_new_names(
    names: list[str], texts: set[str], *, is_closed: bool, values: Sequence[object]
) -> list[str]:
    """Names that have nothing in common with the old ones are another set of classes."""
    new = sorted(texts - set(names))
    if new and is_closed:
        raise UsageError(f"classes lacks {listing(map(repr, new), 5)}, which labels has.")
    if len(new) == len(texts) and not any(isinstance(value, int) for value in values):
        return new
    folded = {name.casefold().strip() for name in names}
    if similar := [name for name in new if name.casefold().strip() in folded]:
        warn(f"{similar[0]!r:.60} is nearly the name of a class, but counts as a new one.")
    return [*names, *new]


def _numbering(names: list[str], texts: set[str]) -> dict[str, int]:
    numbering: dict[str, int] = {}
    for number, name in enumerate(names):
        if numbering.setdefault(name, number) != number and name in texts:
            raise UsageError(f"Several classes are called {name!r}. Give the labels as numbers.")
    return numbering


def _covering(
    names: list[str] | None, largest: int, split: Split, *, is_closed: bool
) -> list[str] | None:
    """Classes that are only numbers grow to hold the largest label."""
    if largest < (split.classes.count if names is None else len(names)):
        return names
    if is_closed or any(name != str(number) for number, name in enumerate(names or [])):
        raise UsageError(
            f"There is a label {largest}, but the classes are 0 to {len(names or []) - 1}. Give "
            "all their names as classes=."
        )
    return [str(number) for number in range(largest + 1)]


def _by_record(split: Split, labels: Numbers) -> Numbers:
    records = split.records_at(np.arange(len(split)))
    by_record = np.full(len(split.source), MISSING, np.int64)
    by_record[records] = labels
    if len(differing := np.flatnonzero(by_record[records] != labels)):
        positions = np.flatnonzero(records == records[differing[0]])
        raise UsageError(
            f"Positions {listing(positions, 4)} are one record, which can have only one label."
        )
    return by_record
