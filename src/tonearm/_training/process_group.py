"""The processes that torchrun started, or this one alone."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, option, printable

T = TypeVar("T")


class ProcessGroup:
    """`group` carries small messages on the CPU, whatever the model runs on."""

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank: int = group.rank() if group else 0
        self.size: int = group.size() if group else 1
        # The leader alone writes and reports.
        self.leads = self.rank == 0

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If one rank meets bad data, all of them raise its error."""
        if self.size == 1:
            return [work()]
        import torch.distributed

        outcome: T | TonearmError
        try:
            outcome = work()
        except TonearmError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(outcomes, outcome, self._group)
        for failure in outcomes:
            if isinstance(failure, TonearmError):
                raise failure
        return outcomes

    def from_leader(self, work: Callable[[], T]) -> T:
        result: Any = self.gather(work if self.leads else lambda: None)[0]
        return result  # type: ignore[no-any-return]

    def sum(self, numbers: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(numbers)
        import torch.distributed

        totals = torch.tensor(numbers, dtype=torch.float64)
        torch.distributed.all_reduce(totals, group=self._group)
        return totals.tolist()

    def share(self, data: Split, batch_size: int) -> Split:
        """Whole batches, the same that one process would form, so that results round the same."""
        if self.size == 1:
            return data
        batches = -(-len(data) // batch_size)
        start, stop = (batches * n // self.size * batch_size for n in (self.rank, self.rank + 1))
        return data.subset(range(min(start, len(data)), min(stop, len(data))))

    def device(self, name: str | None) -> str | None:
        """Each rank takes the GPU that has its number on this machine."""
        if self.size == 1 or name not in (None, "cuda"):
            return name
        import torch

        if not torch.cuda.is_available():
            return name
        local_rank = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        return f"cuda:{local_rank % torch.cuda.device_count()}"


def follows_a_leader() -> bool:
    """Whether torchrun has another process to speak for this one."""
    return _launched_size() > 1 and os.environ.get("RANK", "0") != "0"


@contextmanager
def joined_group(distributed: bool, device: str | None) -> Iterator[ProcessGroup]:
    """Uses the caller's process group if there is one, and leaves it as it was."""
    imported = sys.modules.get("torch.distributed")
    has_group = bool(imported and imported.is_available() and imported.is_initialized())
    if not distributed or not (has_group or _launched_size() > 1):
        yield ProcessGroup()
        return
    import torch.distributed

    on_gpu = torch.cuda.is_available() and str(device or "cuda").startswith("cuda")
    with _naming_the_cause():
        if not has_group:
            _meet("nccl" if on_gpu else "gloo")
        group: Any = torch.distributed.new_group(backend="gloo")
        try:
            yield ProcessGroup(group)
            # Older PyTorch can deadlock if a group ends while it is still dropping a message.
            torch.distributed.barrier(group)
        except BaseException:
            # Destroying an NCCL group waits for ranks that may be in a collective, waiting for this
            # one. So after a failure that group stays until the process ends.
            torch.distributed.destroy_process_group(group if has_group or on_gpu else None)
            raise
        torch.distributed.destroy_process_group(group if has_group else None)


def _meet(backend: str) -> None:
    import torch.distributed

    try:
        torch.distributed.init_process_group(backend)
    except (ValueError, torch.distributed.DistError) as error:
        raise UsageError(
            f"WORLD_SIZE is above 1, but the ranks cannot meet ({error}). Start them with "
            f"torchrun, or pass {option('distributed', False)}."
        ) from None


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_from_a_collective(error):
            raise
        # NCCL puts what went wrong on a later line.
        cause = printable(" ".join(str(error).split()))
        raise TonearmError(
            f"Communication with the other ranks failed: {cause}\nIf another rank has stopped, "
            "its own error says why. A run goes on from its last checkpoint with "
            f"{option('resume', True)}, on any number of ranks."
        ) from error


def is_from_a_collective(error: RuntimeError) -> bool:
    """Gloo raises a plain RuntimeError when a peer has gone, so only the words can tell."""
    import torch.distributed

    return isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower()


def _launched_size() -> int:
    size = os.environ.get("WORLD_SIZE", "")
    return int(size) if size.isdecimal() else 1
