"""Which features could be the label, by the words of their keys and by their values."""

import re
from collections.abc import Collection, Iterable
from enum import IntEnum
from itertools import chain

from tonearm._dataset.sample import Sample
from tonearm._errors import UsageError, option
from tonearm._image_formats import IMAGE_SUFFIXES, format_of
from tonearm._records.features import Example
from tonearm._schema.label import class_name, is_whole

SLIM_KEY = "image/class/label"
_USUAL_KEYS = (
    *(SLIM_KEY, "label", "labels", "image/label", "label_id", "class", "class_id"),
    *("image/class/id", "target", "category", "y", "image/object/class/label"),
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
# Words that say how a label is stored, as in class_id.
_FORM = (
    r"ids?|idx|index|indices|int|num|number|no|code|value|names?|text|str|string|raw|bytes"
    r"|encoded|one|hot|onehot|\d+"
)
_NOUN = r"labels?|class(es)?|classification|categor(y|ies|ical)|targets?|species|breeds?"
_FORM_WORD = re.compile(_FORM)
# Some keys run their words together, as classid and finelabel do.
_LABEL_WORD = re.compile(
    rf"((?!(n|num|has|is|max|no|un)label)[a-z]*(?=label)|sub|super|img|image|obj|object|gt|true)?"
    rf"({_NOUN})({_FORM})?"
)
# Before a label's word, these make it a fact about the labels, as in num_classes.
_FACT_BEFORE = re.compile(r"n|nb|nr|num|number|no|count|total|max|min|is|has|use|ignore")
# And these do so after it, as in label_source.
_FACT_AFTER = re.compile(
    r"(count|total|size|shape|dim|len|length|width|height|depth|channel|source|format|dtype"
    r"|weight|score|conf|confidence|prob|probability|quality|version|time|timestamp|date|path"
    r"|file|filename|url|mask|map|offset|smoothing|annotator|author|by|freq|frequency"
    r"|verified|valid|checked|reviewed|noise|flag|status|known|present|available|missing)s?"
)
_NOT_A_LABEL = re.compile(r"[hwc]|height|width|depth|channels?|rows|cols|id|index")
_EDGE = re.compile(r"[xy]_?(min|max)s?$", re.IGNORECASE)
_BOX_WORDS = {"box", "boxes", "bbox", "bboxes"}
# Fewer records than this may all be of one class by chance.
_RECORDS_TO_JUDGE = 8
# ImageNet-21k has about this many classes. A larger id is more likely each record's own.
_MAX_LIKELY_CLASSES = 22_000


class _Likelihood(IntEnum):
    NONE = 0
    # A label's word comes before an unknown one, as in label_age.
    POSSIBLE = 1
    LIKELY = 2


def _words(key: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(key)]


def _likelihood(key: str) -> _Likelihood:
    words = _words(key)
    places = [place for place, word in enumerate(words) if _LABEL_WORD.fullmatch(word)]
    if not places or key.startswith("original/"):
        return _Likelihood.NONE
    before, noun, after = words[: places[-1]], words[places[-1]], words[places[-1] + 1 :]
    is_count = noun in ("classes", "labels", "categories") and after in (["num"], ["number"])
    if (
        is_count
        or any(map(_FACT_BEFORE.fullmatch, before))
        or any(map(_FACT_AFTER.fullmatch, after))
    ):
        return _Likelihood.NONE
    return _Likelihood.LIKELY if all(map(_FORM_WORD.fullmatch, after)) else _Likelihood.POSSIBLE


def usual_key(sample: Sample) -> str | None:
    # Beside a number called x, y is a coordinate.
    x = sample.named("x")
    is_point = x is not None and sample.is_single(x) and not sample.strings(x)
    return sample.named(*(key for key in _USUAL_KEYS if not (key == "y" and is_point)))


def likely_keys(sample: Sample) -> list[str]:
    """The best of the keys that have a label's word, and values that a label could have."""
    hinted = [key for key in sample.keys if _likelihood(key) and _could_be_labels(key, sample)]
    # A number beside its name is one label, not two.
    return [key for key in hinted if _is_number(key, sample)] or hinted


def other_candidates(sample: Sample) -> list[str]:
    """The features that might be a label under a name that does not say so."""
    return [
        key
        for key in sample.keys
        if (_is_number(key, sample) and not _NOT_A_LABEL.fullmatch("".join(_words(key)[-1:])))
        or (_likelihood(key) and not _holds_images(key, sample))
    ]


def rivals_of(key: str, sample: Sample) -> list[str]:
    """Other features that could as well be the label, where `key` is a doubtful choice."""
    if _likelihood(key) is _Likelihood.LIKELY and not _is_constant(key, sample):
        return []
    return [
        other
        for other in other_candidates(sample)
        if other != key and not _is_constant(other, sample) and not _go_together(key, other, sample)
    ]


def require_one_key(key: str, examples: Iterable[Example]) -> None:
    if other := other_label_key(key, examples):
        raise UsageError(
            f"Some records have a label under {key!r} and others under {other!r}. "
            f"Open those shards separately, or choose with {option('label')}."
        )


def other_label_key(key: str, examples: Iterable[Collection[str]]) -> str | None:
    """A key that the others lack, under which records that lack `key` have a label."""
    listed = list(examples)
    shared = {other for example in listed if key in example for other in example}
    for other in sorted({other for example in listed if key not in example for other in example}):
        is_usual = other in _USUAL_KEYS and other != "y"
        if is_usual or (other not in shared and (other == "y" or _likelihood(other))):
            return other
    return None


def number_beside(text_key: str, sample: Sample) -> str | None:
    """The feature that stores the number of the class that `text_key` names."""
    if all(map(is_whole, sample.strings(text_key))):
        return None
    numbers = (key for key in _label_like(sample) if _is_number(key, sample))
    return next((key for key in numbers if _is_numbering(key, text_key, sample)), None)


def text_beside(number_key: str, sample: Sample) -> str | None:
    """The feature that names the class whose number is under `number_key`."""
    if not _is_number(number_key, sample):
        return None
    texts = (key for key in _label_like(sample) if _is_text(key, sample))
    naming = (
        key
        for key in texts
        if _is_numbering(number_key, key, sample) or _is_numbering_by_shard(number_key, key, sample)
    )
    # A key such as "name" says too little, unless the shards give its values different numbers.
    vague = (
        key
        for key in sample.keys
        if _words(key) in (["name"], ["text"])
        and _is_text(key, sample)
        and _is_numbering_by_shard(number_key, key, sample)
        and len(set(sample.strings(key))) < len(_pairs(number_key, key, sample.examples))
    )
    return next(chain(naming, vague), None)


def is_per_object(key: str, sample: Sample) -> bool:
    """Whether the feature has a value for each object. The records' boxes show that best."""
    labelled = [example for example in sample.examples if len(example.get(key, ()))]
    # A box is one number in each of four features, or four numbers in one.
    widths = {other: 4 for other in sample.keys if _BOX_WORDS & set(_words(other)[-1:])}
    widths |= {other: 1 for other in sample.keys if _EDGE.search(other)}
    if not widths:
        return bool({"object", "objects", "instances"} & set(_words(key)))
    return any(
        all(len(example.get(other, ())) == width * len(example[key]) for example in labelled)
        for other, width in widths.items()
    )


def _label_like(sample: Sample) -> list[str]:
    return [key for key in sample.keys if _likelihood(key) is _Likelihood.LIKELY]


def _could_be_labels(key: str, sample: Sample) -> bool:
    if _holds_images(key, sample):
        return False
    is_plural = _words(key)[-1] in ("classes", "categories")
    is_doubtful = is_plural or _likelihood(key) is _Likelihood.POSSIBLE
    return not (is_doubtful and _is_constant(key, sample))


def _holds_images(key: str, sample: Sample) -> bool:
    """Image files, such as masks, or the name of their format."""
    strings = sample.strings(key)
    return bool(strings) and all(
        text.lower().decode("latin-1") in IMAGE_SUFFIXES
        or (not class_name(text[:32]).isprintable() and format_of(text))
        for text in strings
    )


def _is_number(key: str, sample: Sample) -> bool:
    return sample.is_single(key) and sample.holds_ints(key)


def _is_text(key: str, sample: Sample) -> bool:
    strings = sample.strings(key)
    is_printable = all(class_name(text).isprintable() for text in strings)
    return bool(strings) and sample.is_single(key) and is_printable


def _is_constant(key: str, sample: Sample) -> bool:
    found = sample.values(key)
    return (
        len(found) >= _RECORDS_TO_JUDGE
        and sample.is_single(key)
        and len({values[0] for values in found}) == 1
    )


def _pairs(first: str, second: str, examples: Iterable[Example]) -> set[tuple[object, object]]:
    """The first values of two features, or None for a record that lacks one."""
    return {
        (next(iter(example.get(first, ())), None), next(iter(example.get(second, ())), None))
        for example in examples
    }


def _go_together(first: str, second: str, sample: Sample) -> bool:
    return _is_one_to_one(_pairs(first, second, sample.examples))


def _is_one_to_one(pairs: set[tuple[object, object]]) -> bool:
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _is_numbering(number_key: str, text_key: str, sample: Sample) -> bool:
    if not _go_together(number_key, text_key, sample):
        return False
    classes = len(_pairs(number_key, text_key, sample.examples))
    # With one class, or a class a record, any two features go together. Then the keys must tell.
    if 1 < classes < len(sample.examples):
        return True
    is_small = all(int(values[0]) < _MAX_LIKELY_CLASSES for values in sample.values(number_key))
    return is_small and _stem(number_key) == _stem(text_key)


def _is_numbering_by_shard(number_key: str, text_key: str, sample: Sample) -> bool:
    """Sets that number their classes differently agree only within each shard."""
    is_shown = False
    for examples in sample.by_shard.values():
        pairs = _pairs(number_key, text_key, examples)
        if not _is_one_to_one(pairs):
            return False
        is_shown = is_shown or 1 < len(pairs) <= len(examples) / 2
    return is_shown


def _stem(key: str) -> list[str]:
    return [word for word in _words(key) if not _FORM_WORD.fullmatch(word)]
