"""An ONNX classifier as a scorer. It needs no PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime

from tonearm._errors import TonearmError, UsageError, listing, printable
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._training.metrics import Floats
from tonearm._training.models.imagenet import imagenet_classes
from tonearm._training.models.scorer import Scorer

_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}


def open_onnx(path: Path, recipe: list[Op] | None, device: str | None) -> Scorer:
    if not path.is_file():
        raise TonearmError(f"{printable(path)}: no file has that name.")
    if recipe is None:
        raise UsageError(
            "An ONNX file does not say how its images are prepared. Pass --recipe, such as "
            "imagenet_eval for a PyTorch model, or inception_eval or vgg_eval for TF-Slim's."
        )
    model = _Session(path, device)
    size = Plan(recipe).size or [side or 224 for side in model.size]
    outputs = model.logits(np.zeros((1, *size, model.channels), np.uint8)).shape[1]
    synsets, names = imagenet_classes(outputs) or (None, None)
    layout = "NCHW" if model.planar else "NHWC"
    return Scorer(
        f"{path} ({layout})", recipe, model.channels, outputs, model.logits, names, synsets
    )


class _Session:
    def __init__(self, path: Path, device: str | None) -> None:
        self._name = printable(path)
        onnxruntime.disable_telemetry_events()
        provider = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}.get(
            device or "cpu"
        )
        if provider not in onnxruntime.get_available_providers():
            raise UsageError(f"This build of ONNX Runtime cannot use the device {device!r}.")
        try:
            self._session = onnxruntime.InferenceSession(path, providers=[provider])
        # Its errors have no common base.
        except Exception as error:
            raise TonearmError(f"{self._name} cannot be loaded: {printable(error)}") from None

        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        dimensions = (
            [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] if inputs else []
        )
        self._type = (
            _TYPES.get(inputs[0].type.removeprefix("tensor(").rstrip(")")) if inputs else None
        )
        if len(inputs) != 1 or len(dimensions) != 4 or self._type is None:
            found = listing(f"{i.name} {i.type} {i.shape}" for i in inputs)
            raise TonearmError(f"{self._name} must take one batch of images, but takes: {found}.")
        self._batch, first, middle, last = dimensions
        if (first in (1, 3)) == (last in (1, 3)):
            raise TonearmError(
                f"{self._name} takes {inputs[0].shape}, which does not show where the channels "
                "are. Export it with a fixed number of channels."
            )
        self.planar = first in (1, 3)
        self.channels = (first if self.planar else last) or 3
        self.size = [middle, last] if self.planar else [first, middle]
        self._input = inputs[0].name
        named = [o for o in outputs if "logit" in o.name.lower() and "aux" not in o.name.lower()]
        self._output = (named or [o for o in outputs if "int" not in o.type] or outputs)[0].name

    def logits(self, images: npt.NDArray[Any]) -> Floats:
        given = images.shape[1:3]
        if images.ndim != 4 or any(
            n not in (None, m) for n, m in zip(self.size, given, strict=True)
        ):
            raise UsageError(
                f"{self._name} takes images of {self.size[0]}x{self.size[1]}, but the recipe gives "
                f"{'x'.join(map(str, given))}."
            )
        if self._type == np.uint8 and images.dtype != np.uint8:
            raise UsageError(f"{self._name} takes uint8, but the recipe gives floats.")
        batch = np.ascontiguousarray(
            images.transpose(0, 3, 1, 2) if self.planar else images, self._type
        )
        size = self._batch or len(batch)
        # A model with a fixed batch gets zeros after the last images, and those rows are dropped.
        if spare := -len(batch) % size:
            batch = np.concatenate([batch, np.zeros((spare, *batch.shape[1:]), batch.dtype)])
        rows = np.concatenate([self._run(batch[i : i + size]) for i in range(0, len(batch), size)])
        rows = rows[: len(images)].astype(np.float32)
        ends_in_softmax = rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=2e-3)
        return np.log(np.maximum(rows, np.float32(1e-38))) if ends_in_softmax else rows

    def _run(self, batch: npt.NDArray[Any]) -> npt.NDArray[Any]:
        try:
            output = np.asarray(self._session.run([self._output], {self._input: batch})[0])
        except Exception as error:
            raise TonearmError(
                f"{self._name} failed on a batch of {batch.shape}: {printable(error)}"
            ) from None
        if output.shape[:1] != batch.shape[:1] or sum(n > 1 for n in output.shape[1:]) != 1:
            raise TonearmError(
                f"{self._name} gives {output.shape}, not a row of scores for each image."
            )
        return output.reshape(len(batch), -1)
