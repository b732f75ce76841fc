"""Choosing the feature that holds the image. Names are only hints."""

import math
import re
from collections.abc import Mapping

import numpy as np

from tonearm._dataset.infer.bands import stacking_advice
from tonearm._dataset.infer.extents import stated_shape, words_of
from tonearm._dataset.infer.shapeless import content_reading
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature, Value
from tonearm._dataset.target_keys import NAMED_ID_KEYS, keys_in
from tonearm._errors import TonearmError, UsageError, listing, option, warn
from tonearm._image_formats import Decoder, has_image_suffix
from tonearm._schema.options import ReadOptions
from tonearm.targets import Paired, Target, Values

OTHER_TOOLS = "`tonearm inspect` and read_examples show what the records hold."
_USUAL_KEYS = ("image/encoded", "image", "image_raw", "img_raw", "img", "raw_image", "image_bytes")
_HINT = re.compile(r"image|img|pixel|photo|picture", re.IGNORECASE)
_SIDE_WORD = re.compile(
    r"(?!un)\w*(mask|label|bbox)(e?s|maps?|ids?|img|image)?|segs?|segment\w*|depth(map)?s?"
    r"|embed\w*|thumb\w*|annot\w*|previews?|icons?"
)
_OBJECT_PREFIXES = ("image/object/", "objects/")
_MIN_BYTES = 16
# An image with no more levels than this is taken for a map of classes.
_MAX_MASK_LEVELS = 32
_RECORDS_COMPARED = 4


def find_image(sample: Sample, stated: ReadOptions) -> SampledFeature:
    features = {key: SampledFeature.of(sample.examples, key) for key in sample.keys}
    encoded = [stored for stored in features.values() if stored.is_encoded]
    raw = [stored for stored in features.values() if _may_be_raw(stored)]
    hinted = [stored for stored in raw if _HINT.search(stored.key) and not _is_side(stored)]
    usual = features.get(sample.named(*_USUAL_KEYS) or "")
    if usual and _holds_images(usual, bool(encoded)):
        if not usual.is_encoded:
            return usual
        choices = [usual, *(stored for stored in hinted if _outweighs(stored, usual, stated))]
    elif files := [stored for stored in encoded if not _is_side(stored)]:
        choices = _files_or_raw(files, [stored for stored in raw if not _is_side(stored)], stated)
    else:
        others = (stored for stored in raw if _could_be_image(stored, stated))
        larger = (s for s in raw if any(_outweighs(s, file, stated) for file in encoded))
        choices = hinted or list(others) or list(larger) or encoded
    if len(choices) > 1:
        choices = [stored for stored in choices if not _is_side(stored)] or choices

    def with_advice(problem: str) -> str:
        is_raw = not choices or not all(stored.is_encoded for stored in choices)
        bands = [stored for stored in (raw if is_raw else choices) if not _is_side(stored)]
        return f"{problem} {stacking_advice(sample, bands, stated)}".strip()

    if len(choices) > 1 and all(stored.count == 1 for stored in choices):
        keys = listing(stored.key for stored in choices)
        raise UsageError(
            with_advice(f"Several features hold images: {keys}. Choose with {option('image')}.")
        )
    if not choices:
        raise TonearmError(with_advice(f"{_what_else(sample, features, raw)} {OTHER_TOOLS}"))
    if choices[0].values[0].dtype and not hinted and (advice := with_advice("")):
        warn(f"Only {choices[0].key!r} is read. {advice}")
    return choices[0]


def shared_with_image(sample: Sample, targets: Mapping[str, Target], taken: set[str]) -> set[str]:
    """The features that the image may need, though they are among those `taken` by targets.

    `Values` may read the image's height and width, and a record's only image may be its own
    pair, as in denoising.
    """
    shared = {
        key
        for target in targets.values()
        if isinstance(target, Values)
        for key in keys_in(target)
        if sample.holds_ints(key) and max(map(len, sample.values(key))) <= 3
    }
    pairs = {target.key for target in targets.values() if isinstance(target, Paired)}
    others = (
        SampledFeature.of(sample.examples, key)
        for key in sample.keys
        if key not in taken and key not in NAMED_ID_KEYS and not key.startswith(_OBJECT_PREFIXES)
    )
    if len(pairs) == 1 and not any(stored.is_encoded or _may_be_raw(stored) for stored in others):
        shared |= pairs
    return shared


def _may_be_raw(stored: SampledFeature) -> bool:
    is_long = bool(stored.values) and len(stored.values[0].data) >= 3 * _MIN_BYTES
    return is_long and not stored.is_encoded and not stored.is_text


def _holds_images(usual: SampledFeature, has_files: bool) -> bool:
    """Whether a feature with a usual key holds more than a path, a name or a number."""
    if _holds_paths(usual) or (has_files and not usual.is_encoded and usual.is_text):
        return False
    is_small = usual.values and len(usual.values[0].data) < _MIN_BYTES
    return not (is_small and (has_files or usual.values[0].dtype))


def _is_side(stored: SampledFeature) -> bool:
    """Whether its name says that it goes with the image, as a mask or a thumbnail does."""
    return any(map(_SIDE_WORD.fullmatch, words_of(stored.key)))


def _files_or_raw(
    files: list[SampledFeature], raw: list[SampledFeature], stated: ReadOptions
) -> list[SampledFeature]:
    """Being an image file does not make a feature the image: masks and thumbnails are too."""
    larger = [stored for stored in raw if all(_outweighs(stored, file, stated) for file in files)]
    if larger and (all(map(_is_mask, files)) or not any(_HINT.search(file.key) for file in files)):
        is_named = all(_HINT.search(stored.key) for stored in larger)
        return larger if is_named or all(map(_is_mask, files)) else files + larger
    equals = [
        stored
        for stored in raw
        if (_HINT.search(stored.key) or not any(_HINT.search(file.key) for file in files))
        and not stored.values[0].dtype
        and _has_many_levels(stored)
        and _could_be_image(stored, stated)
    ]
    return files + (larger or equals)


def _outweighs(raw: SampledFeature, file: SampledFeature, stated: ReadOptions) -> bool:
    """Whether `file` may be the mask or the thumbnail of `raw`."""
    images = _decoded(file)
    if not images or not _has_many_levels(raw):
        return False
    file_pixels: int = max(image.shape[0] * image.shape[1] for image in images)
    firsts = raw.values[:_RECORDS_COMPARED]
    if _is_mask(file):
        return max(len(value.data) for value in firsts) >= file_pixels
    areas = [_stated_area(raw, value, stated) for value in firsts]
    if all(areas):
        return max(areas) > file_pixels
    if len(firsts[0].data) <= file_pixels:
        return False
    reading = content_reading(raw, firsts[0].dtype)
    if reading is None:
        return (
            bool(_HINT.search(raw.key))
            and not firsts[0].dtype
            and len(firsts[0].data) > 4 * file_pixels
        )
    return reading.shape[0] * reading.shape[1] > file_pixels


def _decoded(file: SampledFeature) -> list[np.ndarray]:
    images = (Decoder().decode(value.data, False) for value in file.values[:_RECORDS_COMPARED])
    return [image for image in images if isinstance(image, np.ndarray)]


def _is_mask(file: SampledFeature) -> bool:
    images = _decoded(file)
    return bool(images) and all(len(np.unique(p[..., 0])) <= _MAX_MASK_LEVELS for p in images)


def _has_many_levels(raw: SampledFeature) -> bool:
    levels = (
        np.bincount(np.frombuffer(value.data, np.uint8)) for value in raw.values[:_RECORDS_COMPARED]
    )
    return any(np.count_nonzero(counts) > _MAX_MASK_LEVELS for counts in levels)


def _stated_area(stored: SampledFeature, value: Value, stated: ReadOptions) -> int:
    """The pixels that the record says this value has, or zero if it has no shape that fits."""
    if len(value.dimensions) > 1:
        return math.prod(sorted(value.dimensions)[-2:])
    rows, columns, _ = stated_shape([value.example], stored.key, stated).extents
    area = rows.of(value.example) * columns.of(value.example)
    return area if area > 0 and len(value.data) % area == 0 else 0


def _could_be_image(stored: SampledFeature, stated: ReadOptions) -> bool:
    first = stored.values[0]
    return bool(_stated_area(stored, first, stated) or content_reading(stored, first.dtype))


def _holds_paths(stored: SampledFeature) -> bool:
    texts = (value.data.decode(errors="replace").strip() for value in stored.values)
    return stored.is_text and all(map(has_image_suffix, texts))


def _what_else(
    sample: Sample, features: dict[str, SampledFeature], raw: list[SampledFeature]
) -> str:
    if sample.has_sequences:
        return "These records are tf.train.SequenceExample, not single images."
    for stored in features.values():
        if _holds_paths(stored):
            example = stored.values[0].data.decode(errors="replace")
            return (
                f"These records hold paths to images, such as {example!r:.80} under "
                f"{stored.key!r}, and no pixels. `tonearm pack` makes records from the files."
            )
    if raw:
        return (
            f"No image was found. If {' or '.join(repr(stored.key) for stored in raw[:3])} "
            f"holds raw pixels, name it with {option('image')} and give its {option('shape')}."
        )
    return f"These records are a table of numbers or text, with no image: {listing(sample.keys)}."
