"""Working out from a sample which feature holds the image, and how."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from tonearm import _native
from tonearm._dataset.infer.agreement import require_files_throughout, require_same_key
from tonearm._dataset.infer.bands import lacks_shape, shared_shape, usual_image
from tonearm._dataset.infer.extents import CHANNELS, stated_shape
from tonearm._dataset.infer.image_key import OTHER_TOOLS, find_image
from tonearm._dataset.infer.mixer import patch_shape
from tonearm._dataset.infer.shapeless import content_reading
from tonearm._dataset.infer.shard_layouts import settle_shards
from tonearm._dataset.losses import every_band_advice
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import TonearmError, UsageError, listing, option, options, warn
from tonearm._failures import BadRecord, UnsupportedRecord
from tonearm._schema.image import Guesses, ImageSpec
from tonearm._schema.options import ReadOptions


def infer_pixels(sample: Sample, stated: ReadOptions, *, packed: bool) -> ImageSpec:
    """`packed` says that tonearm wrote the records, so their pixel order is known."""
    if isinstance(stated.image, tuple):
        return _stacked(sample, stated, packed)
    if stated.shape and stated.shape[2] not in CHANNELS and not stated.every_band:
        raise UsageError(
            f"shape is (height, width, channels) with 1, 3 or 4 channels, not {stated.shape}. For "
            "pixels stored channel by channel, still give the shape in this order, and add "
            f"{option('pixel_order', 'CHW')}. {every_band_advice()}."
        )
    stored = (
        SampledFeature.of(sample.examples, stated.image)
        if stated.image
        else find_image(sample, stated)
    )
    _require_one_image(stored)
    if stored.values[0].dtype == "float32" and lacks_shape(stored, stated):
        stated = replace(stated, shape=patch_shape(sample.table.shards[0].path, stored))
    pixels = _of_feature(sample, stored, stated, packed)
    return _with_every_band(sample, pixels)[0] if stated.every_band else pixels


def _with_every_band(sample: Sample, pixels: ImageSpec) -> tuple[ImageSpec, tuple[int, ...]]:
    """Also the height and width of a usual image."""

    def keeping(count: int, as_floats: bool) -> ImageSpec:
        changes: dict[str, Any] = {"every_band": True, "band_count": count, "as_floats": as_floats}
        own = tuple((records, replace(p, **changes)) for records, p in pixels.exceptions)
        return replace(pixels, exceptions=own, **changes)

    # Where no record can be read, each says why when it is.
    shape, has_floats = usual_image(sample.table, keeping(0, pixels.as_floats)) or ((1,), False)
    return keeping(shape[-1], pixels.as_floats or has_floats), shape[:-1]


def _stacked(sample: Sample, stated: ReadOptions, packed: bool) -> ImageSpec:
    """Each feature has a form of its own, and most often one band."""
    features = [SampledFeature.of(sample.examples, key) for key in stated.image_keys]
    for feature in features:
        _require_one_image(feature)
    if stated.channels == 1 and len(features) > 1:
        raise UsageError(f"Stacked features keep every band. Leave out {option('channels', 1)}.")
    if stated.shape and stated.shape[2] == len(features):
        stated = replace(stated, shape=(*stated.shape[:2], 1))
    stated = replace(stated, every_band=True)
    shapes = _shapes_of_bands(sample, [f for f in features if lacks_shape(f, stated)])
    bands, sizes = [], dict[tuple[int, ...], str]()
    for feature in features:
        own = replace(stated, shape=shapes.get(feature.key, stated.shape))
        band, size = _with_every_band(sample, _of_feature(sample, feature, own, packed))
        bands.append(band)
        if size and band.raw and not band.extents[0].key:
            sizes.setdefault(size, band.key)
    if len(sizes) > 1:
        found = listing(f"{key} is {height}x{width}" for (height, width), key in sizes.items())
        raise UsageError(f"Stacked bands need one size, but {found}. Stack those of one size.")
    count = sum(band.band_count for band in bands)
    if count > _native.MAX_BANDS:
        raise UsageError(f"The features have {count} bands, and the limit is {_native.MAX_BANDS}.")
    ranges = [band.float_range for band in bands if band.float_range]
    lows, highs = zip(*ranges, strict=True) if len(ranges) == len(bands) else ((), ())
    return ImageSpec(
        bands[0].key,
        raw=True,
        as_floats=any(band.gives_floats for band in bands),
        float_range=(min(lows), max(highs)) if lows else None,
        every_band=True,
        every_bit=all(band.every_bit for band in bands),
        band_count=count,
        stack=tuple(bands),
    )


def _shapes_of_bands(
    sample: Sample, shapeless: list[SampledFeature]
) -> dict[str, tuple[int, int, int]]:
    """Bands of one length share a shape, so one that shows it serves those that are blank."""
    alike = defaultdict(list)
    for band in shapeless:
        alike[band.values[0].dtype, len(band.of_usual_length[0])].append(band)
    shapes: dict[str, tuple[int, int, int]] = {}
    for bands in alike.values():
        if shape := shared_shape(sample, bands):
            shapes |= dict.fromkeys((band.key for band in bands), shape)
            if shape != patch_shape(sample.table.shards[0].path, bands[0]):
                warn(
                    f"Judging by their content, the bands are read with "
                    f"{options(shape=shape[:2])}. Pass that to confirm it, or look with "
                    "`tonearm preview`."
                )
    return shapes


def _require_one_image(stored: SampledFeature) -> None:
    key = stored.key
    if not stored.values:
        raise TonearmError(f"The records have {key!r}, but it is empty: they hold no images.")
    if stored.values[0].data[:6] == b"\x93NUMPY":
        raise TonearmError(
            f"{key!r} holds .npy files, which a Dataset does not read. Take the arrays out with "
            "read_examples and numpy.load, and give them to tonearm.pack."
        )
    if stored.count > 1:
        raise TonearmError(
            f"Each record has {stored.count} values under {key!r}, such as the frames of a video, "
            f"and a Dataset takes one image from each record. {OTHER_TOOLS}"
        )


def _of_feature(
    sample: Sample, stored: SampledFeature, stated: ReadOptions, packed: bool
) -> ImageSpec:
    key = stored.key
    require_same_key(sample, key)
    format_key = sample.named("image/format") or ""
    marks = {mark.lower() for mark in sample.strings(format_key)}
    describes_raw = bool(stated.shape or stated.dtype or stated.pixel_order)
    only_files = stored.is_encoded and b"raw" not in marks
    if only_files and (stated.shape or stated.pixel_order or stated.dtype not in (None, "uint16")):
        raise UsageError(
            f"shape, dtype and pixel_order describe raw pixels, but {key!r} holds image files. "
            f"The only one that applies to image files is {option('dtype', 'uint16')}, which "
            "reads all 16 bits."
        )
    files = _as_files(stored, format_key, stated)
    if only_files and stated.dtype:
        files = replace(files, every_bit=True)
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


def _as_files(stored: SampledFeature, format_key: str, stated: ReadOptions) -> ImageSpec:
    """The rest of the layout is for any raw records among the files."""
    shape = stated_shape([value.example for value in stored.values], stored.key, stated)
    guesses = Guesses(dtype=stated.dtype is None, order=stated.pixel_order is None)
    dtype, order = stated.dtype or "uint8", stated.pixel_order or "HWC"
    return ImageSpec(
        stored.key, False, format_key, shape.extents, dtype, order, stored.wrapping, guesses
    )


def _looks_raw(stored: SampledFeature, files: ImageSpec) -> bool:
    """For bytes in no known format, whose records call them image files."""
    raw_count = 0
    for value in stored.values:
        try:
            raw_count += not files.holds_file(value.example)
        except UnsupportedRecord:
            raw_count += 1
        except BadRecord:
            continue
    if 2 * raw_count > len(stored.values):
        return True
    is_of_one_length = len(stored.of_usual_length) == len(stored.values)
    return is_of_one_length and content_reading(stored, None) is not None
