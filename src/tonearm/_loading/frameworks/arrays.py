"""Batches as NumPy's or JAX's arrays."""

import importlib
import importlib.util
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import UsageError
from tonearm._loading.frameworks.framework import Framework


class NumPy(Framework):
    def array(self, array: npt.NDArray[Any]) -> Any:
        return array

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        return array

    def typed(self, images: Any, dtype: str) -> Any:
        return _viewed_as(images, dtype)

    def require_dtype(self, dtype: str) -> None:
        if dtype == "bfloat16" and importlib.util.find_spec("ml_dtypes") is None:
            raise UsageError("NumPy's bfloat16 needs another package: pip install ml_dtypes")


class Jax(Framework):
    def __init__(self, device: Any) -> None:
        try:
            import jax
        except ImportError:
            raise UsageError('framework="jax" needs JAX: pip install jax') from None
        self._put = jax.device_put
        self._device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device

    def array(self, array: npt.NDArray[Any]) -> Any:
        return self._put(self._narrowed(array), self._device)

    def _narrowed(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        if array.dtype != np.int64:
            return array
        # JAX would drop the high bits without a word.
        narrow = array.astype(np.int32)
        if (lost := array[narrow != array]).size:
            raise UsageError(f'{lost[0]:,} does not fit JAX\'s int32. Use framework="numpy".')
        return narrow

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        return self.array(array)

    def typed(self, images: Any, dtype: str) -> Any:
        return _viewed_as(images, dtype)

    def require_dtype(self, dtype: str) -> None:
        """JAX brings bfloat16 with it."""


def _viewed_as(images: Any, dtype: str) -> Any:
    if dtype != "bfloat16":
        return images
    return images.view(importlib.import_module("ml_dtypes").bfloat16)
