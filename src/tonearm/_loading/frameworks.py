"""Handing NumPy arrays over to the user's framework."""

from typing import Any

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


def choose_framework(name: str, device: Any) -> NumPy:
    if _checks.one_of("framework", name, ("numpy", "torch")) == "torch":
        return Torch(device)
    if device not in (None, "cpu"):
        raise UsageError(f'device={device!r} needs framework="torch".')
    return NumPy()
