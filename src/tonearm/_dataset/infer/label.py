"""Working out from a sample which feature is the label, and in what form."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from tonearm._dataset.infer import label_keys
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import Value, from_tensor
from tonearm._errors import UsageError, listing, option
from tonearm._schema.label import (
    MAX_PACKED,
    LabelSpec,
    class_name,
    is_one_hot,
    is_placeholder,
    is_whole,
)
from tonearm._schema.options import ReadOptions


class NoLabelReason(Enum):
    NOT_FOUND = "does not have a name like a label's"
    SEVERAL_VALUES = "has several values in a record, so it is not one label"
    FRACTIONS = "holds fractions, so it is not a class"
    OTHER_BYTES = "holds bytes that are not one number, name or one-hot row"


@dataclass(frozen=True)
class NoLabel:
    """Why every label is -1. `keys` are the features that came closest to being the label."""

    reason: NoLabelReason
    keys: tuple[str, ...]

    @property
    def message(self) -> str:
        if self.reason is NoLabelReason.NOT_FOUND:
            return (
                f"No label was found, so every label is -1. If it is one of {listing(self.keys)}, "
                f"choose it with {option('label')}. Otherwise pass {option('label', False)}."
            )
        return f"{self._problem}, and every label is -1. {feature_advice(self.keys[0])}"

    def refusal(self) -> UsageError:
        return UsageError(f"{self._problem}. {feature_advice(self.keys[0])}")

    @property
    def _problem(self) -> str:
        return f"Feature {self.keys[0]!r} {self.reason.value}"


@dataclass(frozen=True)
class InferredLabel:
    """Inference warns of nothing itself. Its caller chooses what to pass on to the user."""

    feature: LabelSpec | None
    no_label: NoLabel | None = None
    doubts: tuple[str, ...] = ()


def feature_advice(key: str) -> str:
    return f'Pass {option("label", False)}, and read it with fields=("image", "feature:{key}").'


def mixed_forms_error(key: str, example: str) -> UsageError:
    return UsageError(
        f"The labels under {key!r} are not all of one form: {example}. Open those shards "
        f"separately, or pass {option('label', False)}."
    )


def infer_label(sample: Sample, stated: ReadOptions) -> InferredLabel:
    if stated.label is False:
        return InferredLabel(None)
    if stated.label:
        is_main = label_keys.usual_key(sample) in (None, stated.label)
        inferred = _in_its_form(stated.label, sample, stated, is_main)
        if inferred.no_label:
            raise inferred.no_label.refusal()
        return inferred
    inferred = _best_candidate(sample, stated)
    if inferred.feature and inferred.feature.key in sample.keys:
        inferred = replace(inferred, feature=_number_with_name(inferred.feature, sample, stated))
    return inferred


def _best_candidate(sample: Sample, stated: ReadOptions) -> InferredLabel:
    if usual := label_keys.usual_key(sample):
        label_keys.require_one_key(usual, sample.examples)
        return _in_its_form(usual, sample, stated)
    if not (likely := label_keys.likely_keys(sample)):
        others = label_keys.other_candidates(sample)
        # Labels that are too rare to be in the sample are still read.
        key = label_keys.SLIM_KEY if "image/encoded" in sample.keys else "label"
        no_label = NoLabel(NoLabelReason.NOT_FOUND, tuple(others)) if others else None
        return InferredLabel(LabelSpec(key, "number", stated.label_offset), no_label)
    candidates = [_in_its_form(key, sample, stated) for key in likely]
    usable = {found.feature.key: found for found in candidates if found.feature}
    if len(usable) > 1:
        raise UsageError(
            f"Several features could be the label: {listing(usable)}. "
            f"Choose with {option('label')}, or pass {option('label', False)}."
        )
    if not usable:
        return candidates[0]
    key, inferred = usable.popitem()
    label_keys.require_one_key(key, sample.examples)
    if rivals := label_keys.rivals_of(key, sample):
        doubt = (
            f"{key!r} is taken as the label, but it could also be {listing(rivals)}. "
            f"Choose with {option('label')}."
        )
        return replace(inferred, doubts=(*inferred.doubts, doubt))
    return inferred


def _number_with_name(label: LabelSpec, sample: Sample, stated: ReadOptions) -> LabelSpec:
    """A number beside its name is one label. The number counts, unless `classes` has the names."""
    if label.packing or label.one_hot:
        return label
    if label.form == "number":
        return replace(label, text_key=label_keys.text_beside(label.key, sample))
    names = set(map(class_name, sample.strings(label.key)))
    number_key = label_keys.number_beside(label.key, sample)
    if number_key is None or names <= set(stated.classes or ()):
        return label
    return replace(label, key=number_key, form="number", text_key=label.key)


def _in_its_form(
    key: str, sample: Sample, stated: ReadOptions, is_main: bool = True
) -> InferredLabel:
    label = LabelSpec(key, "number", stated.label_offset, is_main)
    found, strings = sample.values(key), [text for text in sample.strings(key) if text]
    if found and sum(len(values) > 1 for values in found) >= min(len(found), 2):
        if strings or label_keys.is_per_object(key, sample):
            return without_label(NoLabelReason.SEVERAL_VALUES, key)
        return _from_rows(label, [np.asarray(values) for values in found])
    if not all(map(_is_text, strings)):
        return _from_bytes(label, strings)
    if strings:
        return InferredLabel(_with_text_form(label, strings, sample, stated))
    numbers = [values[0] for values in found if not isinstance(values, list)]
    if 2 * sum(map(is_whole, numbers)) < len(numbers):
        return without_label(NoLabelReason.FRACTIONS, key)
    if not label.offset and set(map(float, numbers)) == {-1, 1}:
        doubt = f"{key!r} holds -1 and 1, and -1 means no label. label_offset=-1 keeps both."
        return InferredLabel(label, doubts=(doubt,))
    return InferredLabel(label)


def _is_text(stored: bytes) -> bool:
    """A label that was read from a file may still have its line's end."""
    return class_name(stored.rstrip(b"\r\n") or stored).isprintable()


def without_label(reason: NoLabelReason, key: str) -> InferredLabel:
    return InferredLabel(None, NoLabel(reason, (key,)))


def _from_rows(label: LabelSpec, rows: list[np.ndarray]) -> InferredLabel:
    if _are_one_hot(rows):
        return InferredLabel(replace(label, one_hot_width=len(rows[0])))
    # A list of ids has no id twice, as a one-hot row of three or more has.
    long = [row for row in rows if len(row) > 1]
    if all(len(row) > 2 and is_one_hot(row) and row.any() for row in long):
        lengths = listing(sorted({len(row) for row in rows}))
        raise mixed_forms_error(label.key, f"some are one-hot rows, and the lengths are {lengths}")
    return without_label(NoLabelReason.SEVERAL_VALUES, label.key)


def _from_bytes(label: LabelSpec, strings: list[bytes]) -> InferredLabel:
    packed = _packed_form(label, strings)
    if packed is None:
        return without_label(NoLabelReason.OTHER_BYTES, label.key)
    if len(set(strings)) == 1 and len(strings[0]) > 1 and packed.packing != "tensor":
        doubt = (
            f"The sampled labels under {label.key!r} are all the same bytes, which are read as "
            f"{packed.describe()}. Open the files of all the classes together to confirm this."
        )
        return InferredLabel(packed, doubts=(doubt,))
    return InferredLabel(packed)


def _with_text_form(
    label: LabelSpec, strings: list[bytes], sample: Sample, stated: ReadOptions
) -> LabelSpec:
    names = [text for text in strings if not is_whole(text) and not is_placeholder(text)]
    if number_count := sum(not isinstance(values, list) for values in sample.values(label.key)):
        if len(names) > 1 and number_count > 1 and not stated.on_error.skips:
            example = f"some are numbers, and others names such as {class_name(names[0])!r:.40}"
            raise mixed_forms_error(label.key, example)
        if number_count >= len(names):
            return label
    if label.offset and names:
        if not stated.label and label_keys.number_beside(label.key, sample):
            return replace(label, form="name")
        raise UsageError(
            f"label_offset is for numbers, but {label.key!r} holds class names, such as "
            f"{class_name(names[0])!r:.40}."
        )
    # With no classes given, only all the records of all splits can show that text is digits.
    if stated.classes is None or names:
        return replace(label, form="name")
    unlisted = set(map(class_name, strings)) - set(stated.classes)
    return label if unlisted and any(map(is_whole, strings)) else replace(label, form="name")


def _are_one_hot(rows: list[np.ndarray]) -> bool:
    is_even = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    return (
        is_even
        and all(map(is_one_hot, rows))
        and 2 * sum(bool(row.any()) for row in rows) > len(rows)
    )


def _packed_form(label: LabelSpec, strings: list[bytes]) -> LabelSpec | None:
    """For numbers that were stored with tobytes() or serialize_tensor."""
    is_tensor = all(from_tensor(Value({}, text)) for text in strings)
    packings = (
        ["tensor"] if is_tensor else ["int64", "int32", "float64", "float32", "int16", "uint8"]
    )
    for one_hot in (True, False):
        for packing in packings:
            candidate = replace(label, packing=packing)
            with suppress(ValueError):
                rows = [candidate.unpack(text) for text in strings]
                # The number 1 in four bytes is also a one-hot row, but always the same one.
                if (
                    one_hot
                    and _are_one_hot(rows)
                    and (is_tensor or any(row[1:].any() for row in rows))
                ):
                    return replace(candidate, one_hot_width=len(rows[0]))
                if not one_hot and all(
                    len(r) == 1 and is_whole(r[0]) and -1 <= r[0] < MAX_PACKED for r in rows
                ):
                    return candidate
    return None
