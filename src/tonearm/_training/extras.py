"""The optional packages, and one line on how to get them."""

import importlib.util
import os

from tonearm._errors import UsageError

_PACKAGES = {
    "train": ("torch", "timm", "safetensors", "tensorboard", "matplotlib", "jinja2"),
    "onnx": ("onnxruntime",),
    "onnx graphs": ("onnxruntime", "onnx"),
    "report": ("matplotlib", "jinja2"),
}


def missing_extra(extra: str) -> str | None:
    absent = [name for name in _PACKAGES[extra] if importlib.util.find_spec(name) is None]
    if not absent:
        return None
    extra = "train" if extra == "train" else "onnx"
    return f'This needs {absent[0]}: pip install "tonearm[{extra}]" (in a clone, ".[{extra}]")'


def require_extra(extra: str) -> None:
    if advice := missing_extra(extra):
        raise UsageError(advice)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
