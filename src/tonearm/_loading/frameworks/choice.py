"""From a Loader's `framework` and `device` to a Framework. PyTorch is imported only if chosen."""

import sys
from typing import Any

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._loading.frameworks.arrays import Jax, NumPy
from tonearm._loading.frameworks.framework import Framework


def choose_framework(name: str, device: Any) -> Framework:
    _checks.one_of("framework", name, ("numpy", "torch", "jax"))
    if name == "torch":
        return _choose_torch(device)
    if name == "jax":
        return _choose_jax(device)
    if device not in (None, "cpu"):
        raise UsageError(f'device={device!r} needs framework="torch" or "jax".')
    return NumPy()


def _choose_jax(device: Any) -> Framework:
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(device, jax.sharding.NamedSharding):
        return Jax(device)
    from tonearm._loading.frameworks.sharding import ShardedJax

    return ShardedJax(device)


def _choose_torch(device: Any) -> Framework:
    try:
        import torch

        device = None if device is None else torch.device(device)
    except ImportError:
        raise UsageError('framework="torch" needs PyTorch: pip install torch') from None
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not one of PyTorch's: {error}") from None
    from tonearm._loading.frameworks.tensors import Torch

    if device is None or device.type != "cuda":
        return Torch(device)
    from tonearm._loading.frameworks.cuda import Cuda

    return Cuda(device)
