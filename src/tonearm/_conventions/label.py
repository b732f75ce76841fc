"""Which feature is the label, and in what form, where nothing declares them."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tonearm._conventions import table
from tonearm._errors import SchemaError, UsageError, option
from tonearm._image_formats import format_of
from tonearm._records.features import IMAGE_KEY, LABEL_KEY, OBJECT_PREFIX, text_of
from tonearm._schema.class_files import class_files, describing_files, is_tfds_file
from tonearm._schema.class_map import ClassMap
from tonearm._schema.label import MAX_PACKED, LabelSpec, are_one_hot, is_name, is_whole
from tonearm._schema.numbers import keys_in
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import Sample, Value, from_tensor, words_of
from tonearm._sources.source import Source
from tonearm._storage.places import AnyPath
from tonearm._suggest.labels import go_together, holds_one_hot, is_numbered_apart, label_candidates

# Words that say how a label is stored, as in class_id.
_FORM = (
    r"ids?|idx|index|int|num|number|no|code|value|names?|text|str|string|raw|bytes|encoded"
    r"|onehot|hot|one"
)
_LABEL_KEY = re.compile(rf"(?P<before>.*?)(label|class|category|species|breed)s?( ?({_FORM}))*")
# Before a label's word, these make it a fact about the labels, as in num_classes.
_FACT = re.compile(r"\b(n|nb|num|number|no|count|total|max|min|is|has|use|ignore|un|original) ?$")
_PACKINGS = ("int64", "int32", "float64", "float32", "int16", "uint8")


class FoundLabel(NamedTuple):
    spec: LabelSpec | None = None
    # With no label, the features that could be it.
    candidates: tuple[str, ...] = ()


def label_spec(
    sample: Sample, options: ReadOptions, source: Source, image_key: str, folders: Sequence[AnyPath]
) -> FoundLabel:
    """`sample` has no features that belong to the image or to a target."""
    if options.label:
        is_main = sample.named(*table.LABEL.keys) in (None, options.label)
        spec = _in_its_form(options.label, sample, options, is_main)
        if spec is None:
            raise UsageError(
                f"Feature {options.label!r} is not one class for each record. Pass "
                f'{option("label", False)}, and read it with fields=("image", '
                f'"feature:{options.label}"), or as a target.'
            )
        return FoundLabel(spec)
    keys = _conventional_keys(sample, source, image_key, folders)
    specs = [spec for key in keys if (spec := _in_its_form(key, sample, options))]
    # A number beside its name is one label, not two.
    texts = {spec.text_key for spec in specs if spec.form == "number"}
    specs = [spec for spec in specs if spec.key not in texts]
    if len(specs) == 1:
        _require_one_key(specs[0].key, sample)
        return FoundLabel(specs[0])
    candidates = [spec.key for spec in specs] or label_candidates(sample)
    if candidates or keys:
        return FoundLabel(None, tuple(candidates or keys))
    usual = LABEL_KEY if image_key == IMAGE_KEY else "label"
    is_taken = any(usual in keys_in(target) for target in (options.targets or {}).values())
    if is_taken or any(key.startswith((OBJECT_PREFIX, "objects/")) for key in sample.keys):
        return FoundLabel()
    # Labels that are too rare to be in the sample are still read.
    return FoundLabel(LabelSpec(usual, offset=options.label_offset or 0))


def _conventional_keys(
    sample: Sample, source: Source, image_key: str, folders: Sequence[AnyPath]
) -> list[str]:
    usual = [*table.OTHER_LABEL.keys, *(["y"] if image_key.lower() == "x" else [])]
    found = [key for name in usual if (key := sample.named(name))]
    worded = [key for key in sample.keys if key not in found and _names_a_label(key)]
    of_objects = [key for key in worded if {"object", "objects"} & {*words_of(key)}]
    worded = [key for key in worded if key not in of_objects and not _is_mask(key, sample)]
    if main := sample.named(*table.LABEL.keys):
        numbers = (k for k in (*found, *worded) if sample.holds_ints(k) and sample.holds_text(main))
        return [main, *itertools.islice((k for k in numbers if _go_together(main, k, sample)), 1)]
    if found:
        # With the number or the name that goes with it.
        return found + [key for key in worded if _go_together(found[0], key, sample)]
    # Of TensorFlow Datasets' features, those that have classes are labels.
    files = (path for folder in folders for path in describing_files(folder))
    is_described = len(worded) != 1 and any(map(is_tfds_file, files))
    described = [
        key
        for key in (worded or sample.keys)
        if is_described and sample.holds_ints(key) and key not in of_objects
        if any(file.is_for(key) for file in class_files(folders, key, sample.keys))
    ]
    if described or worded:
        return described or worded
    return [key for key in of_objects if _has_one_object(key, sample, source)]


def _names_a_label(key: str) -> bool:
    match = _LABEL_KEY.fullmatch(" ".join(words_of(key)))
    return bool(match and not _FACT.search(match["before"]) and not key.startswith("original/"))


def _is_mask(key: str, sample: Sample) -> bool:
    return key in table.MASK.keys or any(map(format_of, sample.strings(key)))


def _has_one_object(key: str, sample: Sample, source: Source) -> bool:
    if not sample.is_single(key):
        return False
    return not source.is_cheap_to_survey(key) or all(len(v) <= 1 for (v,) in source.rows(key))


def _require_one_key(key: str, sample: Sample) -> None:
    lacking = (example for example in sample.examples if key not in example)
    usual = (*table.LABEL.keys, *table.OTHER_LABEL.keys)
    shared = {other for example in sample.examples if key in example for other in example}
    for other in sorted({other for example in lacking for other in example} - shared):
        if other in usual or _names_a_label(other):
            raise SchemaError(
                f"Some records have a label under {key!r} and others under {other!r}. Open those "
                "shards separately, or choose one key.",
                [{"label": key}, {"label": other}],
            )


def _go_together(first: str, second: str, sample: Sample) -> bool:
    pairs = [(one, other) for _, one, other in sample.paired(first, second)]
    return len(pairs) == len(sample.values(first)) and go_together(pairs)


def _text_key(key: str, sample: Sample, is_main: bool) -> str | None:
    """The feature that names the class whose number is under `key`."""
    names = [key.removesuffix("label") + "text"] if key.endswith("/label") else []
    names += [f"{key}_name", f"{key}_text", *(table.CLASS_TEXT.keys if is_main else ())]
    if named := sample.named(*names):
        return named
    texts = [
        other
        for other in sample.keys
        if other != key and sample.is_single(other) and sample.holds_text(other)
        if not all(map(is_whole, sample.strings(other)))
    ]
    texts = [other for other in texts if is_main or other not in table.CLASS_TEXT.keys]
    worded = (other for other in texts if _names_a_label(other))
    # Shards that number these names differently are refused when labels are asked for.
    apart = (other for other in texts if is_numbered_apart(sample.paired(key, other)))
    return next(itertools.chain((t for t in worded if _go_together(key, t, sample)), apart), None)


def _in_its_form(
    key: str, sample: Sample, options: ReadOptions, is_main: bool = True
) -> LabelSpec | None:
    """None unless most records have one class under it."""
    spec = LabelSpec(key, "number", options.label_offset or 0, is_main)
    found, strings = sample.values(key), [text for text in sample.strings(key) if text]
    if found and sum(len(values) > 1 for values in found) >= min(len(found), 2):
        return replace(spec, one_hot_width=len(found[0])) if holds_one_hot(sample, key) else None
    if strings and not all(text_of(s.rstrip(b"\r\n") or s).isprintable() for s in strings):
        # Bytes that are no floats may spell a signalling NaN.
        with np.errstate(invalid="ignore"):
            return _packed(spec, strings)
    if 2 * len(strings) > len(found) and _are_names(strings, options.classes):
        return replace(spec, form="name", offset=0)
    numbers = [values[0] for values in found if not isinstance(values, list)]
    if numbers and sum(not is_whole(number) for number in numbers) >= min(len(numbers), 2):
        return None
    return replace(spec, text_key=_text_key(key, sample, is_main))


def _are_names(texts: list[bytes], given: ClassMap | None) -> bool:
    """Digits are class numbers, unless they stand among names or the caller's classes have them."""
    if given is None:
        return not all(map(is_whole, texts))
    unlisted = [text for text in texts if given.find(text_of(text)) is None]
    return any(map(is_name, texts)) or not any(map(is_whole, unlisted))


def _packed(spec: LabelSpec, strings: list[bytes]) -> LabelSpec | None:
    """For numbers that were stored with tobytes() or serialize_tensor, in the type that fits."""
    is_tensor = all(from_tensor(Value({}, text)) for text in strings)
    candidates = [replace(spec, packing=p) for p in (["tensor"] if is_tensor else _PACKINGS)]
    unpacked = []
    for candidate in candidates:
        with suppress(ValueError):
            unpacked.append((candidate, [candidate.unpack(text) for text in strings]))
    for candidate, rows in unpacked:
        # The number 1 in four bytes is also a one-hot row, but always the same one.
        if are_one_hot(rows) and (is_tensor or any(row[1:].any() for row in rows)):
            return replace(candidate, one_hot_width=len(rows[0]))
    for candidate, rows in unpacked:
        if all(len(r) == 1 and is_whole(r[0]) and -1 <= r[0] < MAX_PACKED for r in rows):
            return candidate
    return None
