"""The Python work that the native core asks for while it fills a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import ops
from tonearm._errors import UsageError
from tonearm._image_formats import Decoder


class Hooks(Decoder):
    def __init__(self, functions: Sequence[ops.Apply]) -> None:
        self._functions = functions

    def apply(self, number: int, image: npt.NDArray[Any], seed: int) -> npt.NDArray[Any]:
        op = self._functions[number]
        returned = op.fn(image, np.random.default_rng(seed))
        array = np.asarray(returned)
        if array.dtype.kind not in "biuf":
            hint = (
                ' For albumentations, return its ["image"].' if isinstance(returned, dict) else ""
            )
            raise UsageError(f"{op} must return an image, not {type(returned).__name__}.{hint}")
        if array.ndim == 2:
            array = array[:, :, None]
        if array.ndim != 3 or array.size == 0 or array.shape[2] > 4:
            raise UsageError(
                f"{op} must return height × width × channels with 1 to 4 channels, not "
                f"{array.shape}. The loader moves the channels for PyTorch itself."
            )
        return np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else np.float32)
