"""The optional packages, and one line on how to get them."""

import importlib.util

from tonearm._errors import UsageError

# For each kind of work: the extra to install, and the packages that the work imports.
_NEEDS = {
    "train": ("train", ("torch", "timm", "safetensors", "tensorboard", "matplotlib", "jinja2")),
    "onnx": ("onnx", ("onnxruntime",)),
    "onnx graphs": ("onnx", ("onnxruntime", "onnx")),
    "report": ("onnx", ("matplotlib", "jinja2")),
    "coco": ("coco", ("pycocotools",)),
    "tiff": ("tiff", ("tifffile", "imagecodecs")),
    "parquet": ("parquet", ("pyarrow",)),
    "ray": ("ray", ("ray",)),
}


def missing_extra(work: str) -> str | None:
    extra, packages = _NEEDS[work]
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    if not absent:
        return None
    return f'This needs {absent[0]}: pip install "tonearm[{extra}]" (in a clone, ".[{extra}]")'


def require_extra(work: str) -> None:
    if advice := missing_extra(work):
        raise UsageError(advice)
