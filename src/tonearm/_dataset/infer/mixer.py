"""The patch size in the mixer file that Earth Engine writes beside an exported image."""

import json
import math
import re
from contextlib import suppress

import numpy as np

from tonearm._dataset.infer.evidence import has_sides_swapped
from tonearm._dataset.stored import SampledFeature
from tonearm._storage.places import AnyPath, read_range

_SUFFIX = re.compile(r"[-_.]?(mixer)?\.json$")
_MAX_BYTES = 1 << 16


def patch_shape(shard: AnyPath, band: SampledFeature) -> tuple[int, int, int] | None:
    """None unless there is a mixer, and the band's values fill its patch."""
    if (sides := _patch_dimensions(shard)) is None:
        return None
    width, height = sides
    dtype, data = band.values[0].dtype or "uint8", band.of_usual_length
    count = len(data[0]) // np.dtype(dtype).itemsize
    if count == height * width:
        arrays = [np.frombuffer(values, dtype).reshape(height, width, 1) for values in data]
        return (width, height, 1) if has_sides_swapped(arrays) else (height, width, 1)
    # An export's kernel adds a border, which the mixer may not mention.
    side = math.isqrt(count)
    has_border = height == width < side < 2 * width and side * side == count
    return (side, side, 1) if has_border else None


def _patch_dimensions(shard: AnyPath) -> tuple[int, int] | None:
    """A mixer is named with the prefix of its shards. The longest that fits is tried first."""
    named = []
    with suppress(OSError):
        named = [
            path
            for path in shard.parent.glob("*.json")
            if shard.name.startswith(_SUFFIX.sub("", path.name)) and path.is_file()
        ]
    for path in sorted(named, key=lambda path: -len(_SUFFIX.sub("", path.name))):
        # Any other JSON may lie there too.
        with suppress(OSError, ValueError, RecursionError):
            match json.loads(read_range(path, 0, _MAX_BYTES)):
                case {"patchDimensions": [int(width), int(height)]} if min(width, height) > 0:
                    return width, height
    return None
