"""This process's place among those that share an epoch."""

import os
import sys

from tonearm import _checks
from tonearm._cpus import usable_cpus
from tonearm._errors import UsageError


def check_ranks(rank: int | None, world_size: int | None) -> None:
    if world_size is not None:
        _checks.whole_number("world_size", world_size, 1)
    if rank is not None:
        _checks.whole_number("rank", rank, 0, None if world_size is None else world_size - 1)


def resolve_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fills in what was not given from PyTorch's process group."""
    if world_size == 1:
        return 0, 1
    if rank is not None and world_size is not None:
        return int(rank), int(world_size)
    # If nobody has imported it, there is no group.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        rank = distributed.get_rank() if rank is None else rank
        world_size = distributed.get_world_size() if world_size is None else world_size
        check_ranks(rank, world_size)
        return rank, world_size
    if rank or world_size:
        raise UsageError("With no process group, give both rank and world_size.")
    if os.environ.get("WORLD_SIZE", "1").strip() not in ("", "0", "1"):
        raise UsageError(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']} but there is no process group, so every "
            "process would read the same records. Call init_process_group before using the "
            "loader, or pass rank and world_size. world_size=1 reads everything here."
        )
    return 0, 1


def share_of_cpus() -> int:
    """Ranks on one machine divide its CPUs, unless a launcher has already given each its own."""
    local_ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    if not local_ranks.isdecimal() or int(local_ranks) < 2:
        return usable_cpus()
    is_pinned = hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) != _parents_cpus()
    return usable_cpus() if is_pinned else max(usable_cpus() // int(local_ranks), 1)


def _parents_cpus() -> set[int]:
    try:
        return os.sched_getaffinity(os.getppid())
    except OSError:
        return os.sched_getaffinity(0)
