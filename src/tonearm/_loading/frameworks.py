"""What a framework must do to be given batches, and how NumPy, JAX and PyTorch do it."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._errors import UsageError


class Framework(Protocol):
    def array(self, array: npt.NDArray[Any]) -> Any:
        """The framework's own form of an array, on its device."""

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        """`planar` says that the array is N×C×H×W. `tone` is a normalisation still to apply."""

    def typed(self, images: Any, dtype: str) -> Any:
        """The images as `dtype`. The native core gives bfloat16 as its bits."""

    def require_dtype(self, dtype: str) -> None:
        """Raise if `typed` will not be able to give this type."""

    @property
    def is_sharded(self) -> bool:
        """If so, every array that it is given must have a row for each record."""
        return False

    @property
    def batch_multiple(self) -> int:
        """Each batch is divided among this many of the process's devices."""
        return 1

    def require_world_size(self, world_size: int) -> None:
        """Raise if the batches of this many ranks do not fit the devices."""
        return None

    # The rest matters only where the device has memory of its own.

    @property
    def is_remote_device(self) -> bool:
        """If so, batches are sent a step early, and as bytes where the device can finish them."""
        return False

    def begin(self) -> None:
        """Called by the user's thread as an epoch begins."""
        return None

    def sending(self) -> AbstractContextManager[Any]:
        """Surrounds the making of one batch, in any thread."""
        return nullcontext()

    def receive(self, values: Sequence[Any], sent: Any) -> None:
        """Called by the user's thread with a batch, and what `sending` gave for it."""
        return None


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


class ShardedJax(Jax):
    """Images take the user's sharding. Other fields take only what it does to the batch axis."""

    def __init__(self, sharding: Any) -> None:
        import jax

        super().__init__(sharding)
        self._sharding = sharding
        batch_axis = jax.sharding.PartitionSpec(*sharding.spec[:1])
        self._by_rows = jax.sharding.NamedSharding(
            sharding.mesh, batch_axis, memory_kind=sharding.memory_kind
        )
        rows = self._by_rows.devices_indices_map((sharding.mesh.size,))
        self._shards = len({index[0].start for index in rows.values()})
        self._own_shards = len({rows[one][0].start for one in sharding.addressable_devices})

    @property
    def is_sharded(self) -> bool:
        return True

    @property
    def batch_multiple(self) -> int:
        return self._own_shards

    def require_world_size(self, world_size: int) -> None:
        # Processes that hold copies of the same rows would otherwise fill them differently.
        needed = self._shards // self._own_shards
        if not self._sharding.is_fully_addressable and world_size != needed:
            raise UsageError(
                f"This sharding takes each batch from {needed} processes' records, but the loader "
                f"has {world_size} ranks. Pass world_size={needed}, and give one rank to the "
                "processes that hold the same rows."
            )

    def array(self, array: npt.NDArray[Any]) -> Any:
        return self._placed(self._narrowed(array), self._by_rows)

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        return self._placed(array, self._sharding)

    def _placed(self, array: npt.NDArray[Any], sharding: Any) -> Any:
        if len(array) % self._own_shards:
            raise UsageError(
                f"A batch of {len(array)} records, after some were skipped, cannot be divided "
                f"among {self._own_shards} devices. Pass even=True to fill it with repeats."
            )
        if sharding.is_fully_addressable:
            return self._put(array, sharding)
        return sys.modules["jax"].make_array_from_process_local_data(sharding, array)


def _torch() -> Any:
    """It is imported only once a loader asks for it, or is unpickled."""
    return sys.modules.get("torch") or importlib.import_module("torch")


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
        wanted = getattr(_torch(), dtype)
        return images.view(wanted) if images.dtype == _torch().int16 else images.to(wanted)

    def _tensor(self, array: npt.NDArray[Any]) -> Any:
        return _torch().from_numpy(array.view(np.int16) if array.dtype == np.uint16 else array)


class Cuda(Torch):
    """It copies through pinned memory, on a stream of its own.

    PyTorch's allocators know which streams use a block, and reuse it only once they are done.
    """

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        if not _torch().cuda.is_available():
            raise UsageError(f"device={str(device)!r} needs a GPU, and PyTorch finds none.")
        self._stream: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_stream": None}

    @property
    def is_remote_device(self) -> bool:
        return True

    def begin(self) -> None:
        # Here, since the current device is the calling thread's, and may be set after __init__.
        self._stream = self._stream or _torch().cuda.Stream(self._device)

    @contextmanager
    def sending(self) -> Iterator[Any]:
        done = _torch().cuda.Event()
        with _torch().cuda.device(self._stream.device), _torch().cuda.stream(self._stream):
            yield done
            done.record()

    def array(self, array: npt.NDArray[Any]) -> Any:
        return self._tensor(array).pin_memory().to(self._stream.device, non_blocking=True)

    def receive(self, values: Sequence[Any], sent: Any) -> None:
        users = _torch().cuda.current_stream(self._stream.device)
        users.wait_event(sent)
        for tensor in _tensors_in(values):
            tensor.record_stream(users)


def _tensors_in(value: Any) -> Iterator[Any]:
    """A batch is a tree: objects are lists of dicts of tensors."""
    if isinstance(value, _torch().Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(part)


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
    return ShardedJax(device)


def _choose_torch(device: Any) -> Framework:
    try:
        import torch

        device = None if device is None else torch.device(device)
    except ImportError:
        raise UsageError('framework="torch" needs PyTorch: pip install torch') from None
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={device!r} is not one of PyTorch's: {error}") from None
    return Cuda(device) if device is not None and device.type == "cuda" else Torch(device)
