"""Fast training batches from image TFRecords, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING

from tonearm import ops
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.examples import read_examples
from tonearm._errors import RecordError, TonearmError, TonearmWarning, UsageError
from tonearm._loading.loader import Loader
from tonearm._records.writer import Writer

if TYPE_CHECKING:
    from tonearm._packing.pack import pack
    from tonearm._packing.result import PackResult

__version__ = "0.1.0"

__all__ = [
    "Dataset",
    "Loader",
    "PackResult",
    "RecordError",
    "TonearmError",
    "TonearmWarning",
    "UsageError",
    "Writer",
    "ops",
    "pack",
    "read_examples",
]

# Imported on first use, to keep `import tonearm` quick.
_LAZY = {"pack": "tonearm._packing.pack", "PackResult": "tonearm._packing.result"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tonearm' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)

    def __dir__() -> list[str]:
        return __all__
