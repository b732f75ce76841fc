"""Handing NumPy arrays over to the user's framework."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._errors import UsageError


class NumPy:
    def array(self, array: npt.NDArray[Any]) -> Any:
        return array

    def images(self, array: npt.NDArray[Any], planar: bool) -> Any:
        """`planar` says that the array is N×C×H×W rather than N×H×W×C."""
        return array


class Torch(NumPy):
    def __init__(self, device: Any) -> None:
        try:
            import torch
        except ImportError:
            raise UsageError('framework="torch" needs PyTorch: pip install torch') from None
        self._from_numpy = torch.from_numpy
        self._device = None if device is None else torch.device(device)

    def array(self, array: npt.NDArray[Any]) -> Any:
        tensor = self._from_numpy(array)
        return tensor if self._device is None else tensor.to(self._device)

    def images(self, array: npt.NDArray[Any], planar: bool) -> Any:
        return self.array(array if planar else array.transpose(0, 3, 1, 2))


class Jax(NumPy):
    def __init__(self, device: Any) -> None:
        try:
            import jax
        except ImportError:
            raise UsageError('framework="jax" needs JAX: pip install jax') from None
        self._put = jax.device_put
        self._device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device

    def array(self, array: npt.NDArray[Any]) -> Any:
        if array.dtype == np.int64:
            # JAX would drop the high bits without a word.
            narrow = array.astype(np.int32)
            if (lost := array[narrow != array]).size:
                raise UsageError(f'{lost[0]:,} does not fit JAX\'s int32. Use framework="numpy".')
            array = narrow
        return self._put(array, self._device)

    def images(self, array: npt.NDArray[Any], planar: bool) -> Any:
        return self.array(array)


def choose_framework(name: str, device: Any) -> NumPy:
    if _checks.one_of("framework", name, ("numpy", "torch", "jax")) != "numpy":
        return Torch(device) if name == "torch" else Jax(device)
    if device not in (None, "cpu"):
        raise UsageError(f'device={device!r} needs framework="torch" or "jax".')
    return NumPy()
