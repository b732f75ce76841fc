"""Working out from a sample which feature holds the picture, and how."""

from dataclasses import replace

from tonearm._dataset.infer.agreement import require_files_throughout, require_same_key
from tonearm._dataset.infer.extents import stated_shape
from tonearm._dataset.infer.picture_key import OTHER_TOOLS, find_picture
from tonearm._dataset.infer.shapeless import content_reading
from tonearm._dataset.infer.shard_layouts import settle_shards
from tonearm._dataset.pixels import Guesses, Pixels
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import TonearmError, UsageError, warn
from tonearm._failures import BadRecord, Refusal


def infer_pixels(sample: Sample, stated: ReadOptions, *, packed: bool) -> Pixels:
    """`packed` says that tonearm wrote the records, so their pixel order is known."""
    stored = (
        SampledFeature.of(sample.examples, stated.image)
        if stated.image
        else find_picture(sample, stated)
    )
    key = stored.key
    if not stored.values:
        raise TonearmError(f"The records have {key!r}, but it is empty: they hold no pictures.")
    if stored.count > 1:
        raise TonearmError(
            f"Each record has {stored.count} values under {key!r}, such as the frames of a video, "
            f"and a Dataset takes one picture a record. {OTHER_TOOLS}"
        )
    require_same_key(sample, key)
    format_key = sample.named("image/format") or ""
    marks = {mark.lower() for mark in sample.strings(format_key)}
    describes_raw = bool(stated.shape or stated.dtype or stated.pixel_order)
    if stored.is_encoded and describes_raw and b"raw" not in marks:
        raise UsageError(
            f"shape, dtype and pixel_order describe raw pixels, but {key!r} holds image files."
        )
    files = _as_files(stored, format_key, stated)
    claims_files = key == "image/encoded" and bool(marks - {b"raw", b""})
    if stored.is_encoded or (claims_files and not describes_raw and not _looks_raw(stored, files)):
        require_files_throughout(sample, stored)
        return files
    if packed:
        stated = replace(stated, pixel_order=stated.pixel_order or "HWC")
    pixels, warnings = settle_shards(sample, stored, stated)
    for message in warnings:
        warn(message)
    return replace(pixels, format_key=format_key, has_alpha=packed)


def _as_files(stored: SampledFeature, format_key: str, stated: ReadOptions) -> Pixels:
    """The rest of the layout is for any raw records among the files."""
    shape = stated_shape([value.example for value in stored.values], stored.key, stated)
    guesses = Guesses(dtype=stated.dtype is None, order=stated.pixel_order is None)
    dtype, order = stated.dtype or "uint8", stated.pixel_order or "HWC"
    return Pixels(
        stored.key, False, format_key, shape.extents, dtype, order, stored.wrapping, guesses
    )


def _looks_raw(stored: SampledFeature, files: Pixels) -> bool:
    """For bytes in no known format, whose records call them image files."""
    raw_count = 0
    for value in stored.values:
        try:
            raw_count += not files.holds_file(value.example)
        except Refusal:
            raw_count += 1
        except BadRecord:
            continue
    if 2 * raw_count > len(stored.values):
        return True
    is_of_one_length = len(stored.of_usual_length) == len(stored.values)
    return is_of_one_length and content_reading(stored, None) is not None
