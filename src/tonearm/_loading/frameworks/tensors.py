"""Batches as PyTorch's tensors."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from tonearm._loading.frameworks.framework import Framework


class Torch(Framework):
    def __init__(self, device: Any) -> None:
        self._device = device

    def array(self, array: npt.NDArray[Any]) -> Any:
        tensor = self._tensor(array)
        return tensor if self._device is None else tensor.to(self._device)

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        images = self.array(array) if planar else self.array(array).permute(0, 3, 1, 2)
        if tone is None:
            return images
        centre, scale, shift = self.array(tone)[:, :, None, None]
        # Step by step, since a fused multiply-add would round otherwise than the CPU does.
        return images.float().sub_(centre).mul_(scale).add_(shift)

    def require_dtype(self, dtype: str) -> None:
        """PyTorch has them all."""

    def typed(self, images: Any, dtype: str) -> Any:
        wanted = getattr(torch, dtype)
        return images.view(wanted) if images.dtype == torch.int16 else images.to(wanted)

    def _tensor(self, array: npt.NDArray[Any]) -> Any:
        return torch.from_numpy(array.view(np.int16) if array.dtype == np.uint16 else array)
