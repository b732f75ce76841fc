"""What a framework must do to be given batches."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy.typing as npt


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
