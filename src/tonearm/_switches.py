"""Environment variables that turn a fast path off. The batches are the same either way."""

import os

from tonearm import _checks

FAST_JPEG = "TONEARM_FAST_JPEG"
SEEK_POINTS = "TONEARM_SEEK_POINTS"


def is_on(variable: str) -> bool:
    return _checks.one_of(variable, os.environ.get(variable) or "1", ("0", "1")) == "1"
