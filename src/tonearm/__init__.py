"""The fast loader for the image data that you already have."""

import importlib
from typing import TYPE_CHECKING

from tonearm import ops, targets
from tonearm._errors import RecordError, SchemaError, TonearmError, TonearmWarning, UsageError

if TYPE_CHECKING:
    from tonearm._checkpoints.checkpoint import read_checkpoint
    from tonearm._dataset.dataset import Dataset, concat
    from tonearm._loading.epochs import LoaderStats
    from tonearm._loading.loader import Loader
    from tonearm._loading.ray_source import to_ray
    from tonearm._loading.transform import transform
    from tonearm._packing.pack import pack
    from tonearm._packing.result import PackResult
    from tonearm._records.examples import Writer
    from tonearm._schema.schema import Schema
    from tonearm._sources.tfrecord import read_examples
    from tonearm._training.evaluate import evaluate
    from tonearm._training.model import Model, export, load_model
    from tonearm._training.predict import predict
    from tonearm._training.results import (
        ClassResult,
        EpochResult,
        EvalResult,
        ExportResult,
        Prediction,
        PredictResult,
        TrainResult,
    )
    from tonearm._training.train import train

__version__ = "0.2.0"

__all__ = [
    "ClassResult",
    "Dataset",
    "EpochResult",
    "EvalResult",
    "ExportResult",
    "Loader",
    "LoaderStats",
    "Model",
    "PackResult",
    "PredictResult",
    "Prediction",
    "RecordError",
    "Schema",
    "SchemaError",
    "TonearmError",
    "TonearmWarning",
    "TrainResult",
    "UsageError",
    "Writer",
    "concat",
    "evaluate",
    "export",
    "load_model",
    "ops",
    "pack",
    "predict",
    "read_checkpoint",
    "read_examples",
    "targets",
    "to_ray",
    "train",
    "transform",
]

# Imported on first use, to keep `import tonearm` quick.
_LAZY = {
    "Dataset": "tonearm._dataset.dataset",
    "Schema": "tonearm._schema.schema",
    "concat": "tonearm._dataset.dataset",
    "Loader": "tonearm._loading.loader",
    "LoaderStats": "tonearm._loading.epochs",
    "to_ray": "tonearm._loading.ray_source",
    "transform": "tonearm._loading.transform",
    "Writer": "tonearm._records.examples",
    "read_examples": "tonearm._sources.tfrecord",
    "read_checkpoint": "tonearm._checkpoints.checkpoint",
    "pack": "tonearm._packing.pack",
    "PackResult": "tonearm._packing.result",
    "train": "tonearm._training.train",
    "evaluate": "tonearm._training.evaluate",
    "predict": "tonearm._training.predict",
    "export": "tonearm._training.model",
    "ExportResult": "tonearm._training.results",
    "load_model": "tonearm._training.model",
    "Model": "tonearm._training.model",
    **dict.fromkeys(
        ("TrainResult", "EpochResult", "EvalResult", "ClassResult", "PredictResult", "Prediction"),
        "tonearm._training.results",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tonearm' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
