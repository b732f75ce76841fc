"""An ONNX graph as a function of batches of images, whatever layout and batch size it wants."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import TonearmError, UsageError, listing, printable
from tonearm._training.metrics import Floats

_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}


class OnnxNetwork:
    """`is_exported` says that `export` wrote it, so that it takes N×C×H×W or N×values."""

    def __init__(self, session: Any, name: str, is_exported: bool) -> None:
        self._session = session
        self._name = name
        inputs, outputs = session.get_inputs(), session.get_outputs()
        dimensions = (
            [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] if inputs else []
        )
        self._type = (
            _TYPES.get(inputs[0].type.removeprefix("tensor(").rstrip(")")) if inputs else None
        )
        ranks = (2, 4) if is_exported else (4,)
        if len(inputs) != 1 or len(dimensions) not in ranks or self._type is None:
            found = listing(f"{i.name} {i.type} {i.shape}" for i in inputs)
            raise TonearmError(f"{name} must take one batch of images, but takes: {found}.")
        self._batch, *image = dimensions
        if not is_exported and (image[0] in (1, 3)) == (image[-1] in (1, 3)):
            raise TonearmError(
                f"{name} takes {inputs[0].shape}, which does not show where the channels "
                "are. Export it with a fixed number of channels."
            )
        self.planar = len(image) == 3 and (is_exported or image[0] in (1, 3))
        # (H, W, C) or (values,), with None where any size will do.
        self.shape = [*image[1:], image[0]] if self.planar else image
        self._input = inputs[0].name
        named = [o for o in outputs if "logit" in o.name.lower() and "aux" not in o.name.lower()]
        self.output: str = (named or [o for o in outputs if "int" not in o.type] or outputs)[0].name

    def rows(self, images: npt.NDArray[Any], outputs: list[str]) -> list[Floats]:
        """For each of `outputs`, a row an image."""
        self._require_fit(images)
        batch = np.ascontiguousarray(
            images.transpose(0, 3, 1, 2) if self.planar else images, self._type
        )
        size = self._batch or len(batch)
        # A model with a fixed batch gets zeros after the last images, and those rows are dropped.
        if spare := -len(batch) % size:
            batch = np.concatenate([batch, np.zeros((spare, *batch.shape[1:]), batch.dtype)])
        parts = [self._run(batch[i : i + size], outputs) for i in range(0, len(batch), size)]
        return [
            np.concatenate(column)[: len(images)].astype(np.float32)
            for column in zip(*parts, strict=True)
        ]

    def _require_fit(self, images: npt.NDArray[Any]) -> None:
        wanted, given = self.shape[:2], images.shape[1:3]
        if images.ndim != 1 + len(self.shape) or any(
            n not in (None, m) for n, m in zip(wanted, given, strict=True)
        ):
            raise UsageError(
                f"{self._name} takes images of {'x'.join(map(str, wanted))}, but the recipe gives "
                f"{'x'.join(map(str, given))}."
            )
        if self._type == np.uint8 and images.dtype != np.uint8:
            raise UsageError(f"{self._name} takes uint8, but the recipe gives floats.")

    def _run(self, batch: npt.NDArray[Any], outputs: list[str]) -> list[npt.NDArray[Any]]:
        try:
            results = list(map(np.asarray, self._session.run(outputs, {self._input: batch})))
        except Exception as error:
            raise TonearmError(
                f"{self._name} failed on a batch of {batch.shape}: {printable(error)}"
            ) from None
        for output, result in zip(outputs, results, strict=True):
            is_a_map = output == self.output and sum(n > 1 for n in result.shape[1:]) > 1
            if result.shape[:1] != batch.shape[:1] or is_a_map or result.dtype.kind in "OUS":
                raise TonearmError(
                    f"{self._name} gives {result.shape}, not a row of scores for each image."
                )
        return [result.reshape(len(batch), -1) for result in results]
