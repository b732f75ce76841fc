"""Batches as PyTorch's tensors, copied to a CUDA device through pinned memory on a stream of their own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from tonearm._errors import UsageError
from tonearm._loading.frameworks import Framework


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


class Cuda(Torch):
    """PyTorch's allocators know which streams use a block, and reuse it only once they are done."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        if not torch.cuda.is_available():
            raise UsageError(f"device={str(device)!r} needs a GPU, and PyTorch finds none.")
        self._stream: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_stream": None}

    @property
    def is_remote_device(self) -> bool:
        return True

    def begin(self) -> None:
        # Here, since the current device is the calling thread's, and may be set after __init__.
        self._stream = self._stream or torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    @contextmanager
    def sending(self) -> Iterator[Any]:
        done = torch.cuda.Event()  # type: ignore[no-untyped-call]
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            yield done
            done.record()

    def array(self, array: npt.NDArray[Any]) -> Any:
        return self._tensor(array).pin_memory().to(self._stream.device, non_blocking=True)

    def receive(self, values: Sequence[Any], sent: Any) -> None:
        users = torch.cuda.current_stream(self._stream.device)
        users.wait_event(sent)
        for tensor in _tensors_in(values):
            tensor.record_stream(users)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """A batch is a tree: objects are lists of dicts of tensors."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(part)
