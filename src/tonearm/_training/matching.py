"""Which of a model's outputs each of the data's classes or columns means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tonearm import _native
from tonearm._dataset.labels import Labels, Problems
from tonearm._dataset.split import Split
from tonearm._errors import UsageError, listing, option
from tonearm._records.features import LABEL_TEXT_KEY, Numbers, text_of
from tonearm._schema.class_map import ClassMap, plain_name, renumber
from tonearm._schema.numbers import keys_of
from tonearm._training.data import name_of
from tonearm._training.metrics import Floats
from tonearm._training.runs import Outputs
from tonearm._training.truth import LabelledSplit, TargetSplit
from tonearm.targets import MultiLabel

_SYNSET = re.compile(r"n[0-9]{8}")


class UnmatchedClasses(UsageError):
    """`problem` is the message without its advice, which is for whoever scores a model."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem


def match_names(ours: ClassMap, theirs: ClassMap) -> dict[int, int] | None:
    """From `theirs` to `ours`. None where either has only numbers, which no name can match."""
    if not ours.names or not theirs.names:
        return None
    for one, other in ((ours, theirs), (theirs, ours)):
        if one.is_only_numbers and (other.is_only_numbers or not other.has_digits):
            return None
    if ours.agrees_with(theirs):
        # So those that either leaves unnamed keep their numbers too.
        return {number: number for number in range(min(ours.count, theirs.count))}
    return ours.matches(theirs)


def same_outputs(ours: Outputs, theirs: Outputs) -> list[int] | None:
    """The one of `ours` for each of `theirs`, if there is one for each."""
    numbers = match_names(ours.classes, theirs.classes)
    if numbers is None:
        return list(range(len(ours))) if ours.captions() == theirs.captions() else None
    found = [numbers[output] for output in range(len(theirs)) if output in numbers]
    return found if len(found) == len(theirs) else None


@dataclass(frozen=True)
class LabelMatching:
    # The output for each label that occurs.
    numbers: Mapping[int, int]
    description: str
    # If nothing but the range of the labels gave it: what is subtracted from a stored label.
    assumed_offset: int | None = None

    def applied(self, data: LabelledSplit, outputs: Outputs) -> LabelledSplit:
        """The same records, with the model's outputs as their labels."""
        split = replace(data.split, options=replace(data.split.options, num_classes=len(outputs)))
        if any(label != output for label, output in self.numbers.items()):
            split = replace(split, labels=_RenumberedLabels(split.labels, self.numbers))
        return replace(data, split=split, labels=renumber(data.labels, self.numbers))


class _RenumberedLabels(Labels):
    def __init__(self, stored: Labels, numbers: Mapping[int, int]) -> None:
        super().__init__()
        self._stored, self._numbers = stored, numbers
        self.spec, self.keys = stored.spec, stored.keys

    def in_batch(
        self,
        batch: _native.Batch,
        columns: Mapping[str, int],
        records: Numbers,
        slots: Numbers | None = None,
    ) -> tuple[Numbers, Problems]:
        labels, problems = self._stored.in_batch(batch, columns, records, slots)
        return renumber(labels, self._numbers), problems


def match_labels(
    data: LabelledSplit, outputs: Outputs, *, by_number: bool = False
) -> LabelMatching:
    """`by_number` says that the user gave an offset, after which the labels are the outputs."""
    labels, split, count = data.present, data.split, len(outputs)
    if by_number:
        return _by_offset(data, 0, outputs, "as given")
    if outputs.synsets and (matching := _by_imagenet_name(data, outputs)):
        return matching
    classes = split.classes
    numbers = None if outputs.synsets else match_names(outputs.classes, classes)
    if numbers is not None:
        if unknown := [classes.caption(n) for n in labels.tolist() if n not in numbers]:
            raise _unknown_classes(unknown, data, outputs)
        return _by_name({label: numbers[label] for label in labels.tolist()}, "class name")
    # Names are numbered among themselves, so only a whole list of them has the model's numbers.
    is_whole = classes.count == count or {classes.count, count} == {1000, 1001}
    if not classes.is_only_numbers and not is_whole:
        raise UnmatchedClasses(
            f"The data has {classes.count:,} classes ({listing(classes.names.values(), 3)}), and "
            f"the model has {count:,} outputs that have none of those names.",
            "To score a model that you trained, give its run's folder as the model. If each label "
            f"is the number of its output, pass {option('label_offset', _offset_of(split))}.",
        )
    if outputs.label_offset is not None:
        offset = 0 if _offset_of(split) else outputs.label_offset
        return _by_offset(data, offset, outputs, "as in training")
    low, high = int(labels[0]), int(labels[-1])
    if (low > 0 and high == count) or (high, count) == (1000, 1001):
        offset, reason = int(high == count), f"since they reach {high}"
    elif low == 0:
        # A head of 1,001 has a background class first.
        offset, reason = -(count == 1001), "since they start at 0"
    else:
        raise UnmatchedClasses(
            f"The labels run from {low} to {high} and have no names that the model knows, so they "
            f"could count from 0 or from 1. The model has {count:,} outputs.",
            _ask_for_offset(),
        )
    matching = _by_offset(data, offset, outputs, reason)
    return replace(matching, assumed_offset=offset + _offset_of(split))


def _offset_of(split: Split) -> int:
    return split.label.offset if split.label else 0


def _by_offset(data: LabelledSplit, offset: int, outputs: Outputs, reason: str) -> LabelMatching:
    labels, already = data.present.tolist(), _offset_of(data.split)
    total = offset + already
    if len(labels) > len(outputs):
        raise UnmatchedClasses(
            f"The data has {len(labels):,} classes, and the model has {len(outputs):,} outputs.",
            _TOO_MANY,
        )
    known = {label: output for output, label in enumerate(outputs.codes or range(len(outputs)))}
    if unknown := [label + already for label in labels if label - offset not in known]:
        raise UnmatchedClasses(
            f"With an offset of {total}, none of the model's {len(outputs):,} outputs is for these "
            f"stored labels: {listing(unknown, 5)}.",
            _ask_for_offset(),
        )
    change = f"less {total}" if total > 0 else f"plus {-total}" if total else "used as they are"
    numbers = {label: known[label - offset] for label in labels}
    return LabelMatching(numbers, f"stored labels {change} (offset {total}), {reason}")


def _by_name(numbers: Mapping[int, int], kind: str) -> LabelMatching:
    offsets = {label - output for label, output in numbers.items()}
    effect = f"offset {min(offsets)}" if len(offsets) == 1 else "renumbered"
    return LabelMatching(numbers, f"{len(numbers):,} classes matched by {kind} ({effect})")


_TOO_MANY = (
    "Train the model on them with `tonearm train`, or in Python evaluate a subset that has only "
    "the model's classes."
)


def _ask_for_offset() -> str:
    return f"Pass {option('label_offset')}: the model's output is the stored label less that."


def _unknown_classes(names: Iterable[str], data: LabelledSplit, outputs: Outputs) -> UsageError:
    offset = option("label_offset", _offset_of(data.split))
    fits = data.present[-1] < len(outputs)
    return UnmatchedClasses(
        f"These classes match no single class of the model: {listing(names, 5)}.",
        f"If each label is the number of its output anyway, pass {offset}." if fits else _TOO_MANY,
    )


def _by_imagenet_name(data: LabelledSplit, outputs: Outputs) -> LabelMatching | None:
    """A class may go by its synset or by any of its words. None if no name is ImageNet's."""
    assert outputs.synsets is not None
    known = defaultdict[str, set[int]](set)
    for output, name in outputs.classes.names.items():
        for alias in (outputs.synsets[output], name, *name.split(",")):
            known[plain_name(alias)].add(output)
    labels, failure = data.present.tolist(), None
    for names in _names_in_records(data):
        synsets = [_SYNSET.match(name) for name in names]
        found = [known[s[0] if s else plain_name(n)] for s, n in zip(synsets, names, strict=True)]
        numbers = {n: min(own) for n, own in zip(labels, found, strict=True) if len(own) == 1}
        offsets = {label - output for label, output in numbers.items()}
        if len(offsets) == 1 and 2 * len(numbers) > len(labels):
            # Names that ImageNet uses twice, or spells otherwise, follow the rest.
            shifted = {label: label - min(offsets) for label in labels}
            numbers |= {n: output for n, output in shifted.items() if 0 <= output < len(outputs)}
        if len(numbers) == len(labels):
            return _by_name(numbers, "synset" if all(synsets) else "class name")
        if numbers:
            unknown = [name for n, name in zip(labels, names, strict=True) if n not in numbers]
            failure = failure or _unknown_classes(unknown, data, outputs)
    if failure:
        raise failure
    return None


def _names_in_records(data: LabelledSplit) -> Iterator[list[str]]:
    """Each list of a name for every label. Those in the records need no pass over other splits."""
    split, (labels, first) = data.split, np.unique(data.labels, return_index=True)
    is_stored = split.label and split.label.is_main and split.labels.given is None
    for key in ("image/class/synset", LABEL_TEXT_KEY):
        if is_stored and key in split.features:
            values = list(split.subset(first[labels >= 0]).read_column(key))
            if all(isinstance(value, bytes) and value for value in values):
                yield list(map(text_of, values))
    if split.classes.names:
        yield [split.classes.names.get(label, "") for label in data.present.tolist()]


@dataclass(frozen=True)
class ColumnMatching:
    # The output for each column of the records' target that has one.
    numbers: Mapping[int, int]
    width: int
    description: str

    @cached_property
    def _pairs(self) -> Numbers:
        return np.array(list(self.numbers.items()), np.int64).reshape(-1, 2).T

    def __call__(self, rows: Floats) -> Floats:
        columns, outputs = self._pairs
        matched = np.zeros((len(rows), self.width), np.float32)
        matched[:, outputs] = rows[:, columns]
        return matched


def match_columns(
    data: TargetSplit, outputs: Outputs, *, is_chosen: bool = False
) -> ColumnMatching:
    """`is_chosen` says that the user named the target's features, in the order that they mean."""
    ours, theirs, key = outputs.classes, data.classes, data.target.key
    is_tags, where = isinstance(data.target, MultiLabel), name_of(data.split)
    numbers = match_names(ours, theirs)
    if numbers is None:
        return _by_position(data, len(outputs))
    if not is_tags and not numbers and theirs.count == ours.count:
        if is_chosen:
            return _by_position(data, len(outputs))
        raise UnmatchedClasses(
            f"The model predicts {listing(ours.captions(), 3)}, and {where} has "
            f"{listing(theirs.captions(), 3)}.",
            f"To compare them in that order, pass {option('target', list(keys_of(key)))}.",
        )
    unknown = [theirs.caption(n) for n in np.flatnonzero(data.mean).tolist() if n not in numbers]
    if is_tags and unknown:
        raise UnmatchedClasses(
            f"The model has no output for these classes of {where}: {listing(unknown, 5)}. Its "
            f"classes are: {listing(ours.captions(), 5)}."
        )
    # A tag that no record has is simply absent. A feature that is not read is unknown.
    lacking = sorted(set(range(ours.count)) - set(numbers.values()))
    if lacking and not (is_tags and isinstance(key, str)):
        raise UnmatchedClasses(
            f"The model predicts {listing(map(ours.caption, lacking), 5)}, which the target of "
            f"{where} lacks.",
            f"Check {option('target')}.",
        )
    return ColumnMatching(numbers, ours.count, f"{listing(keys_of(key), 5)}, matched by name")


def _by_position(data: TargetSplit, width: int) -> ColumnMatching:
    count, target = data.classes.count, data.target
    # The highest ids need not occur. Names are numbered among themselves, so all of those must.
    are_ids = isinstance(target, MultiLabel) and target.form == "ids"
    are_ids = are_ids and data.classes.is_only_numbers
    if count != width and not (are_ids and not data.mean[width:].any()):
        raise UnmatchedClasses(
            f"The target of {name_of(data.split)} has {count:,} columns, and the model has "
            f"{width:,} outputs.",
            f"Check {option('target')}.",
        )
    numbers = {column: column for column in range(min(count, width))}
    return ColumnMatching(numbers, width, f"{listing(keys_of(target.key), 5)}, matched by position")
