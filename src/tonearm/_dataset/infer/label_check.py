"""Testing the inferred label on every record, at opening where that is cheap, or as it is read."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tonearm._dataset.columns import DistinctValue, is_cheap_to_survey, survey_column
from tonearm._dataset.infer import label_keys
from tonearm._dataset.infer.label import (
    InferredLabel,
    NoLabelReason,
    feature_advice,
    mixed_forms_error,
    without_label,
)
from tonearm._dataset.sample import Sample
from tonearm._errors import RecordError, UsageError, option, warn
from tonearm._records.features import Numbers, Values
from tonearm._schema.class_map import MISSING
from tonearm._schema.label import (
    LabelSpec,
    NegativeLabel,
    class_name,
    is_placeholder,
    placeholder_warning,
)
from tonearm._schema.options import ReadOptions
from tonearm._sources.tfrecord import TFRecordSource

# Below this share of the records, those that are not one label are taken for mistakes.
_MAX_STRAYS = 0.01
# How many records with no label are read again, to look for one under another key.
_MAX_LOOKS = 256
_MAX_SLOW_LOOKS = 4


class OtherKeyWatch:
    """Where every sampled record has the label's key, warns of one that has another instead."""

    def __init__(self, label: LabelSpec | None, sample: Sample, stated: ReadOptions) -> None:
        self._key = label.key if label else ""
        self._usual_keys = sample.keys
        self._looks_left = 0
        if label and not stated.label and all(label.key in e for e in sample.examples):
            is_quick = sample.table.is_local and not sample.table.is_streamed
            self._looks_left = _MAX_LOOKS if is_quick else _MAX_SLOW_LOOKS

    def check(self, table: TFRecordSource, records: Numbers | None, labels: Numbers) -> None:
        """`labels` are those of `records`, or else of the whole table."""
        if self._looks_left <= 0 or MISSING not in labels:
            return
        slots = np.flatnonzero(labels == MISSING)[: self._looks_left]
        self._looks_left -= len(slots)
        for record in (slots if records is None else records[slots]).tolist():
            with suppress(RecordError):
                examples = [self._usual_keys, table.example(record).keys()]
                if other := label_keys.other_label_key(self._key, examples):
                    self._looks_left = 0
                    warn(
                        f"{table.location(record)} has its label under {other!r}, where others "
                        f"have it under {self._key!r}, so it is read as -1. Write all labels under "
                        f"one key, or pass {option('label', self._key)} to accept this."
                    )
                    return


def checked_on_all_records(
    inferred: InferredLabel, table: TFRecordSource, sample: Sample, stated: ReadOptions
) -> InferredLabel:
    """In a larger set, what the sample missed is an error when its record is read."""
    label = inferred.feature
    if label is None:
        return inferred
    is_surveyed = is_cheap_to_survey(table)
    found = survey_column(table, label.key) if is_surveyed else []
    seen = [value.values for value in found] if is_surveyed else sample.values(label.key)

    if not stated.label:
        if any(len(values) > 1 for values in seen) and _is_per_object(label, sample):
            return without_label(NoLabelReason.SEVERAL_VALUES, label.key)
        if label.key in sample.keys:
            lacking = [table.example(one.first_record) for one in found if len(one.values) == 0]
            label_keys.require_one_key(label.key, [*sample.examples, *lacking])
    # This also refuses an offset that is too large.
    problems = [_problem(label, values) for values in seen]
    if placeholders := _placeholders(label, seen):
        doubt = placeholder_warning(label.key, placeholders)
        inferred = replace(inferred, doubts=(*inferred.doubts, doubt))
    # Whoever skips bad records is told of each one as it is read.
    if not is_surveyed or stated.on_error.skips or not any(problems):
        return inferred

    strays = [value for value, problem in zip(found, problems, strict=True) if problem]
    count = sum(stray.records for stray in strays)
    first = f"{table.location(strays[0].first_record)} {next(filter(None, problems))}"
    if not stated.label and count > max(1, _MAX_STRAYS * len(table)):
        if reason := _reason(label, strays[0]):
            return without_label(reason, label.key)
        raise mixed_forms_error(label.key, f"that of {first}")
    doubt = (
        f"{label.key!r} is not one label in {count:,} of {len(table):,} records, and reading "
        f"those is an error. For example, that of {first}. {feature_advice(label.key)} Or leave "
        f"those records out with {option('on_error', 'skip')}."
    )
    return replace(inferred, doubts=(*inferred.doubts, doubt))


def _is_per_object(label: LabelSpec, sample: Sample) -> bool:
    return not label.one_hot and label_keys.is_per_object(label.key, sample)


def _problem(label: LabelSpec, values: Values) -> str | None:
    if label.form == "name" and len(values) == 1:
        # Which names are classes is not known yet.
        return None if isinstance(values, list) else "is a number, where the others are text"
    try:
        label.number(values, {})
    except NegativeLabel as error:
        raise UsageError(f"A label under {label.key!r} {error}.") from None
    except ValueError as error:
        return str(error)
    return None


def _placeholders(label: LabelSpec, seen: list[Values]) -> list[str]:
    if label.form != "number" or label.packing:
        return []
    texts = {values[0] for values in seen if isinstance(values, list) and len(values) == 1}
    return sorted(class_name(text) for text in texts if text and is_placeholder(text))


def _reason(label: LabelSpec, stray: DistinctValue) -> NoLabelReason | None:
    """None if the stray value may be a label in another form."""
    values = stray.values
    if len(values) > 1:
        return NoLabelReason.SEVERAL_VALUES
    is_plain = label.form == "number" and not label.one_hot
    return NoLabelReason.FRACTIONS if is_plain and not isinstance(values, list) else None
