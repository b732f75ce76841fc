"""Noticing that objects' masks are stored at another scale than their images."""

import io

import numpy as np

from tonearm._dataset.split import Split
from tonearm._dataset.targets.boxes import corners
from tonearm._dataset.targets.evidence import NumberForm, image_sizes, records_with
from tonearm._dataset.targets.reader import keys_of
from tonearm._errors import warn
from tonearm._image_formats import format_of
from tonearm._records.features import Values
from tonearm.targets import Objects

_RECORDS = 6
# How far a mask's extent may be from its box, as a share of the image's side.
_SLACK = 0.05


def judged_mask_scale(spec: Objects, form: NumberForm, split: Split) -> float | None:
    """None unless every sampled mask has one other scale, and at that scale lies on its box."""
    key = str(spec.masks)
    examples = records_with(split, key)
    scales = set()
    for record in list(examples)[:_RECORDS]:
        size = image_sizes(split, [record]).get(record)
        boxes = form.rows(examples[record], keys_of(spec.boxes), 4)
        mask = _first_mask(examples[record][key])
        if size is None or mask is None or not len(boxes):
            continue
        (width, height), extent = mask
        sides = np.array(size[::-1])
        scale = width / size[1]
        if scale == 1 or abs(height - size[0] * scale) >= 1:
            return None
        box = np.hstack(corners(boxes[:1], str(spec.format))).reshape(2, 2)
        fractions = box if spec.normalized else box / sides
        if extent is not None:
            if np.abs(np.reshape(extent, (2, 2)) / (width, height) - fractions).max() > _SLACK:
                return None
            scales.add(round(scale, 2))
    if len(scales) != 1:
        return None
    (scale,) = scales
    warn(
        f"The masks under {key!r} are not the size of their images, but they match their boxes "
        f"when they are read with mask_scale={scale:g}. Pass that to confirm it."
    )
    return scale


def _first_mask(stored: Values) -> tuple[tuple[int, int], tuple[int, int, int, int] | None] | None:
    """Its width and height, and the box around what is set."""
    from PIL import Image

    if not isinstance(stored, list) or not (format := format_of(stored[0])):
        return None
    try:
        with Image.open(io.BytesIO(stored[0]), formats=[format]) as image:
            return image.size, image.getbbox()
    # A damaged mask is reported with its record, when it is read.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
