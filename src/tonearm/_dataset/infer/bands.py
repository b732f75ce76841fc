"""Images that keep every band: how many they have, and which features could be stacked."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from tonearm import _native
from tonearm._dataset.infer.extents import stated_shape
from tonearm._dataset.infer.mixer import patch_shape
from tonearm._dataset.infer.shapeless import content_reading
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import RecordError, options, target_option
from tonearm._failures import Failure
from tonearm._image_formats import Decoder
from tonearm._recipes.plan import Plan
from tonearm._schema.image import ImageSpec
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import scattered
from tonearm._sources.tfrecord import TFRecordSource
from tonearm.targets import Mask

_RECORDS_DECODED = 8
# A band with no more whole numbers than this, beside others with more, is a map of classes.
_MAX_CLASSES = 32


def usual_image(table: TFRecordSource, pixels: ImageSpec) -> tuple[tuple[int, ...], bool] | None:
    """The commonest shape among a few records, and whether any has floats. None if all are bad."""
    job = _native.Job(table.native, pixels.native(), [(Plan(None).native(3), 0, False)], [])
    photos = []
    for record in scattered(len(table), _RECORDS_DECODED):
        records = np.array([record], np.int64)
        with suppress(Failure, RecordError):
            images = job.run(records, Decoder(), table.fetched(records)).images(0, False)
            if images is not None:
                photos.append((images.shape[1:], images.dtype != np.uint8))
    if not photos:
        return None
    bands = Counter(shape[2] for shape, _ in photos).most_common(1)[0][0]
    shape = next(shape for shape, _ in photos if shape[2] == bands)
    return shape, any(has_floats for _, has_floats in photos)


def shared_shape(sample: Sample, bands: list[SampledFeature]) -> tuple[int, int, int] | None:
    """Of equally long raw bands whose records give none: by the mixer, or else by any band."""
    if shape := patch_shape(sample.table.shards[0].path, bands[0]):
        return shape
    readings = (content_reading(band, band.values[0].dtype) for band in bands)
    return next((one.shape for one in readings if one and one.shape[2] == 1), None)


def lacks_shape(band: SampledFeature, stated: ReadOptions) -> bool:
    examples = [value.example for value in band.values]
    is_known = stated_shape(examples, band.key, stated).is_known
    return not (band.is_encoded or is_known or len(band.values[0].dimensions) > 1)


def stacking_advice(sample: Sample, features: Iterable[SampledFeature], stated: ReadOptions) -> str:
    """A sentence that offers those of `features` that are alike as bands, or nothing."""
    alike = defaultdict(list)
    for band in sorted(features, key=_natural_order):
        alike[_length_of(band)].append(band)
    group = max(alike.values(), key=len, default=[])
    masks = [band for band in group if _holds_classes(band)]
    masks = masks if len(masks) <= len(group) - 2 else []
    bands = [band for band in group if not any(band is mask for mask in masks)]
    if len(bands) < 2 or any(band.count > 1 for band in bands):
        return ""
    arguments: dict[str, object] = {"image": [band.key for band in bands]}
    if lacks_shape(bands[0], stated) and shared_shape(sample, bands) is None:
        side = math.isqrt(count := _length_of(bands[0]))
        arguments["shape"] = (side, side) if side * side == count else ("H", "W")
    advice = f"To stack features as the bands of one image, pass {options(**arguments)}."
    if masks:
        target = target_option({"mask": Mask(masks[0].key)})
        advice += f" {masks[0].key!r} may be a mask, which {target} reads."
    return advice


def _natural_order(band: SampledFeature) -> str:
    """B2 comes before B11. A record's own order is arbitrary, and may differ between splits."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), band.key)


def _length_of(band: SampledFeature) -> int:
    """In values. It is zero for image files."""
    size = np.dtype(band.values[0].dtype or "uint8").itemsize
    return 0 if band.is_encoded else len(band.of_usual_length[0]) // size


def _holds_classes(band: SampledFeature) -> bool:
    if band.is_encoded:
        return False
    data = b"".join(band.of_usual_length[:_RECORDS_DECODED])
    levels = np.unique(np.frombuffer(data, band.values[0].dtype or "uint8"))
    return len(levels) <= _MAX_CLASSES and bool((levels == np.round(levels)).all())
