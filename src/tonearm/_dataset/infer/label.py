"""Working out from a sample which feature is the label, and in what form."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tonearm._dataset.labels import MOST_PACKED, LabelFeature, class_name, is_one_hot, is_whole
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import Value, from_tensor
from tonearm._errors import UsageError, listing, warn
from tonearm._options import option

_SLIM_KEY = "image/class/label"
_USUAL_KEYS = (
    *(_SLIM_KEY, "label", "labels", "image/label", "label_id", "class", "class_id"),
    *("image/class/id", "target", "category", "y", "image/object/class/label"),
)
_HINT = re.compile(r"label|class|categor|target|species|breed", re.IGNORECASE)
_ABOUT_LABELS = re.compile(r"^(original/|(n|num|is|has)_)|_count$", re.IGNORECASE)
_NOT_A_LABEL = re.compile(r"(^|[/_])([hwc]|height|width|depth|channels?|rows|cols|id|index)$", re.I)


def infer_label(sample: Sample, stated: ReadOptions) -> LabelFeature | None:
    if stated.label is False:
        return None
    chosen, offset, classes = stated.label, stated.label_offset, stated.classes
    key = chosen or _label_key(sample)
    label = LabelFeature(key, "number", offset, _usual_key(sample) in (None, key))
    found, strings = sample.values(key), [text for text in sample.strings(key) if text]
    is_list = bool(found) and sum(len(values) > 1 for values in found) >= min(len(found), 2)
    if strings and not is_list and not all(class_name(text).isprintable() for text in strings):
        if packed := _packed_form(label, strings):
            if len(set(strings)) == 1 and len(strings[0]) > 1 and packed.packing != "tensor":
                warn(
                    f"The sampled labels under {key!r} are all the same bytes, which are read as "
                    f"{packed.describe()}. Open the files of all classes together to be sure."
                )
            return packed
        problem = "holds bytes that are not one number, name or one-hot row"
    elif is_list:
        if not strings and _are_one_hot([np.asarray(values) for values in found]):
            return replace(label, one_hot=True)
        problem = "has several values in a record, so it is not one label"
    elif not strings and found and 2 * sum(is_whole(values[0]) for values in found) < len(found):
        problem = "holds fractions, so it is not a class"
    else:
        if not offset and not strings and {float(values[0]) for values in found} == {-1, 1}:
            warn(f"{key!r} holds -1 and 1, and -1 means no label. label_offset=-1 keeps both.")
        return _with_text_form(label, strings, classes)

    advice = f'Pass {option("label", False)}, and read it with fields=("image", "feature:{key}").'
    if chosen:
        raise UsageError(f"Feature {key!r} {problem}. {advice}")
    warn(f"Feature {key!r} {problem}, and every label is -1. {advice}")
    return None


def _with_text_form(
    label: LabelFeature, strings: list[bytes], classes: list[str] | None
) -> LabelFeature:
    digits = all(map(is_whole, strings))
    listed = classes is not None and all(class_name(text) in classes for text in strings)
    if label.offset and not digits:
        raise UsageError(f"label_offset is for numbers, but {label.key!r} holds class names.")
    # With no classes given, only all the records of all splits can show that text is digits.
    is_number = not strings or (digits and classes is not None and not listed)
    return label if is_number else replace(label, form="name")


def _are_one_hot(rows: list[np.ndarray]) -> bool:
    is_even = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    return (
        is_even
        and all(map(is_one_hot, rows))
        and 2 * sum(bool(row.any()) for row in rows) > len(rows)
    )


def _packed_form(label: LabelFeature, strings: list[bytes]) -> LabelFeature | None:
    """For numbers that were stored with tobytes() or serialize_tensor."""
    is_tensor = all(from_tensor(Value({}, text)) for text in strings)
    packings = (
        ["tensor"] if is_tensor else ["int64", "int32", "float64", "float32", "int16", "uint8"]
    )
    for one_hot in (True, False):
        for packing in packings:
            candidate = replace(label, packing=packing, one_hot=one_hot)
            with suppress(ValueError):
                rows = [candidate.unpack(text) for text in strings]
                # The number 1 in four bytes is also a one-hot row, but always the same one.
                if (
                    one_hot
                    and _are_one_hot(rows)
                    and (is_tensor or any(row[1:].any() for row in rows))
                ):
                    return candidate
                if not one_hot and all(
                    len(r) == 1 and is_whole(r[0]) and -1 <= r[0] < MOST_PACKED for r in rows
                ):
                    return candidate
    return None


def _usual_key(sample: Sample) -> str | None:
    # Beside a number called x, y is a coordinate.
    x = sample.named("x")
    is_point = x is not None and sample.is_single(x) and not sample.strings(x)
    return sample.named(*(key for key in _USUAL_KEYS if not (key == "y" and is_point)))


def _label_key(sample: Sample) -> str:
    if usual := _usual_key(sample):
        lacking = [example for example in sample.examples if usual not in example]
        others = _USUAL_KEYS[:-1]
        if other := next((k for k in others for example in lacking if k in example), None):
            raise UsageError(
                f"Some records have a label under {usual!r} and others under {other!r}. "
                f"Open those shards separately, or choose with {option('label')}."
            )
        return usual
    numbers = [key for key in sample.keys if sample.is_single(key) and sample.holds_ints(key)]
    likely = [k for k in sample.keys if _HINT.search(k) and not _ABOUT_LABELS.search(k)]
    # A number beside its name is one label, not two.
    likely = [key for key in likely if key in numbers] or likely
    if len(likely) > 1:
        raise UsageError(
            f"Several features could be the label: {listing(likely)}. "
            f"Choose with {option('label')}, or pass {option('label', False)}."
        )
    if likely:
        return likely[0]
    if unknown := [key for key in numbers if not _NOT_A_LABEL.search(key)]:
        warn(
            f"No label was found, so every label is -1. If it is one of {listing(unknown)}, choose "
            f"it with {option('label')}. Otherwise pass {option('label', False)}."
        )
    # Labels that are too rare to be in the sample are still read.
    return _SLIM_KEY if "image/encoded" in sample.keys else "label"
