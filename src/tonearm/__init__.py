"""Fast training batches from image TFRecords, without TensorFlow."""

from tonearm import ops
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.examples import read_examples
from tonearm._errors import RecordError, TonearmError, TonearmWarning, UsageError
from tonearm._loading.loader import Loader
from tonearm._records.writer import Writer

__version__ = "0.1.0"

__all__ = [
    "Dataset",
    "Loader",
    "RecordError",
    "TonearmError",
    "TonearmWarning",
    "UsageError",
    "Writer",
    "ops",
    "read_examples",
]
