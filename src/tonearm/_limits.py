"""The limits on input, and the switches for fast paths. Environment variables set both."""

import os
from typing import NamedTuple

from tonearm import _checks, _native

FAST_JPEG = "TONEARM_FAST_JPEG"
SEEK_POINTS = "TONEARM_SEEK_POINTS"


def is_on(variable: str) -> bool:
    return _checks.one_of(variable, os.environ.get(variable) or "1", ("0", "1")) == "1"


class Limits(NamedTuple):
    record_bytes: int = 1 << 30
    image_pixels: int = 1 << 28
    # Encoders write about ten, and each one costs a pass over the whole image.
    jpeg_scans: int = 256
    # Times a compressed shard's size. Only blank data comes near deflate's 1,032.
    inflation: int = 500
    recipe_ops: int = 100
    batch_bytes: int = 8 << 30
    # In one record. The most crowded image of LVIS has fewer than 1,000 objects.
    objects: int = 10_000
    masks: int = 2_000
    # In a TensorFlow checkpoint. VGG's largest tensor has 411 MB, and the networks have hundreds.
    tensor_bytes: int = 4 << 30
    checkpoint_entries: int = 100_000

    def over(self, name: str, unit: str) -> str:
        return f"over the limit of {getattr(self, name):,} {unit} ({_variable(name)})"


# Protocol Buffers cannot hold a longer message, and the core counts a row's values in an int.
_HIGHEST = {"record_bytes": (1 << 31) - 1, "image_pixels": 1 << 29}


def limits() -> Limits:
    """As the environment has them now. The native core follows them, and the JPEG switch."""
    given = {}
    for name in Limits._fields:
        if text := os.environ.get(variable := _variable(name)):
            value = _checks.whole_number(variable, _checks.byte_count(variable, text), 1)
            given[name] = min(value, _HIGHEST.get(name, 1 << 62))
    now = Limits(**given)
    _native.set_limits(now.record_bytes, now.image_pixels, now.jpeg_scans, now.batch_bytes)
    _native.allow_baseline_decoder(is_on(FAST_JPEG))
    return now


def _variable(name: str) -> str:
    return f"TONEARM_MAX_{name.upper()}"
