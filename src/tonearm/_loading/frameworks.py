"""Handing NumPy arrays over to the user's framework."""

import importlib
import importlib.util
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._errors import UsageError


class NumPy:
    # If so, batches are sent a step early, and as bytes where the device can finish them.
    is_remote_device = False

    def begin(self) -> None:
        """Called by the user's thread as an epoch begins."""

    def sending(self) -> AbstractContextManager[Any]:
        """Surrounds the making of one batch, in any thread."""
        return nullcontext()

    def receive(self, values: Sequence[Any], sent: Any) -> None:
        """Called by the user's thread with a batch, and what `sending` gave for it."""

    def array(self, array: npt.NDArray[Any]) -> Any:
        return array

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        """`planar` says that the array is N×C×H×W. `tone` is a normalisation still to apply."""
        return self.array(array)

    def require_bfloat16(self) -> None:
        if importlib.util.find_spec("ml_dtypes") is None:
            raise UsageError("NumPy's bfloat16 needs another package: pip install ml_dtypes")

    def typed(self, images: Any, dtype: str) -> Any:
        """The native core gives bfloat16 as its bits."""
        if dtype != "bfloat16":
            return images
        return images.view(importlib.import_module("ml_dtypes").bfloat16)


class Torch(NumPy):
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

    def require_bfloat16(self) -> None:
        pass

    def typed(self, images: Any, dtype: str) -> Any:
        import torch

        wanted = getattr(torch, dtype)
        return images.view(wanted) if images.dtype == torch.int16 else images.to(wanted)

    def _tensor(self, array: npt.NDArray[Any]) -> Any:
        import torch

        return torch.from_numpy(array.view(np.int16) if array.dtype == np.uint16 else array)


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


def choose_framework(name: str, device: Any) -> NumPy:
    if _checks.one_of("framework", name, ("numpy", "torch", "jax")) != "numpy":
        return _choose_torch(device) if name == "torch" else Jax(device)
    if device not in (None, "cpu"):
        raise UsageError(f'device={device!r} needs framework="torch" or "jax".')
    return NumPy()


def _choose_torch(device: Any) -> Torch:
    try:
        import torch

        device = None if device is None else torch.device(device)
    except ImportError:
        raise UsageError('framework="torch" needs PyTorch: pip install torch') from None
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not one of PyTorch's: {error}") from None
    if device is None or device.type != "cuda":
        return Torch(device)
    from tonearm._loading.cuda import Cuda

    return Cuda(device)
