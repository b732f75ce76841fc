"""Working out from a sample which feature holds the picture, and how. Names are only hints."""

import re
from dataclasses import replace

from tonearm._dataset.infer.raw import content_reading, has_shape, settle_raw, stated_extents
from tonearm._dataset.pixels import Extent, Pixels
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import TonearmError, UsageError, listing
from tonearm._image_formats import has_image_suffix
from tonearm._options import option

_USUAL_KEYS = ("image/encoded", "image", "image_raw", "img_raw", "img", "raw_image", "image_bytes")
_HINT = re.compile(r"image|img|pixel|photo|picture", re.IGNORECASE)
_NOT_THE_PICTURE = re.compile(r"mask|label|segment|depth|bbox|embed|thumb", re.IGNORECASE)
_FEWEST_BYTES = 16
_OTHER_TOOLS = "`tonearm inspect` and read_examples show what the records hold."


def infer_pixels(sample: Sample, stated: ReadOptions, *, packed: bool) -> Pixels:
    """`packed` says that tonearm wrote the records, so their pixel order is known."""
    stored = (
        SampledFeature.of(sample, stated.image) if stated.image else _find_picture(sample, stated)
    )
    key = stored.key
    if not stored.values:
        raise TonearmError(f"The records have {key!r}, but it is empty: they hold no pictures.")
    if stored.count > 1:
        raise TonearmError(
            f"Each record has {stored.count} values under {key!r}, such as the frames of a video, "
            f"and a Dataset takes one picture a record. {_OTHER_TOOLS}"
        )
    format_key = sample.named("image/format") or ""
    marks = {mark.lower() for mark in sample.strings(format_key)}
    if stored.is_encoded or (key == "image/encoded" and marks - {b"raw", b""}):
        if b"raw" not in marks and (stated.shape or stated.dtype or stated.pixel_order):
            raise UsageError(
                f"shape, dtype and pixel_order describe raw pixels, but {key!r} holds image files."
            )
        extents, _ = stated_extents(sample, stated)
        dtype, order = stated.dtype or "uint8", stated.pixel_order or "HWC"
        return Pixels(key, False, format_key, extents, dtype, order, stored.wrapping)
    if packed:
        stated = replace(stated, pixel_order=stated.pixel_order or "HWC")
    return replace(settle_raw(sample, stored, stated), format_key=format_key)


def _find_picture(sample: Sample, stated: ReadOptions) -> SampledFeature:
    features = {key: SampledFeature.of(sample, key) for key in sample.keys}
    extents, _ = stated_extents(sample, stated)
    usual = features.get(sample.named(*_USUAL_KEYS) or "")
    encoded = [stored for stored in features.values() if stored.is_encoded]
    if usual and not _holds_paths(usual) and (usual.is_encoded or not usual.is_text or not encoded):
        is_small = usual.values and len(usual.values[0].data) < _FEWEST_BYTES
        if not (is_small and (encoded or usual.values[0].dtype)):
            return usual
    raw = [
        stored
        for stored in features.values()
        if stored.values and len(stored.values[0].data) >= 3 * _FEWEST_BYTES and not stored.is_text
    ]
    hinted = [s for s in raw if _HINT.search(s.key) and not _NOT_THE_PICTURE.search(s.key)]
    # A mask stored as PNG must not displace raw pixels that are called an image.
    files = [stored for stored in encoded if not _NOT_THE_PICTURE.search(stored.key)]
    others = (s for s in raw if not s.is_encoded and _could_be_picture(s, extents))
    choices = files or hinted or list(others) or encoded
    if len(choices) > 1:
        choices = [s for s in choices if not _NOT_THE_PICTURE.search(s.key)] or choices
    if len(choices) > 1 and all(stored.count == 1 for stored in choices):
        keys = listing(stored.key for stored in choices)
        raise UsageError(f"Several features hold images: {keys}. Choose with {option('image')}.")
    if not choices:
        raise TonearmError(f"{_what_else(sample, features, raw)} {_OTHER_TOOLS}")
    return choices[0]


def _could_be_picture(stored: SampledFeature, extents: tuple[Extent, ...]) -> bool:
    if not has_shape(stored, extents):
        return content_reading(stored, stored.values[0].dtype) is not None
    first = stored.values[0]
    area = extents[0].of(first.example) * extents[1].of(first.example)
    return len(first.dimensions) > 1 or (area > 0 and len(first.data) % area == 0)


def _holds_paths(stored: SampledFeature) -> bool:
    texts = (value.data.decode(errors="replace").strip() for value in stored.values)
    return stored.is_text and all(map(has_image_suffix, texts))


def _what_else(
    sample: Sample, features: dict[str, SampledFeature], raw: list[SampledFeature]
) -> str:
    if sample.has_sequences:
        return "These records are tf.train.SequenceExample, not single pictures."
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
