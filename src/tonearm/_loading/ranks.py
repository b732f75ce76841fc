"""This process's place among those that share an epoch."""

import os
import sys

from tonearm import _checks
from tonearm._errors import UsageError


def check_ranks(rank: int | None, world_size: int | None) -> None:
    if world_size is not None:
        _checks.whole_number("world_size", world_size, 1)
    if rank is not None:
        _checks.whole_number("rank", rank, 0, None if world_size is None else world_size - 1)


def resolve_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fills in what was not given from PyTorch's process group, or from JAX's."""
    if world_size == 1:
        return 0, 1
    if rank is not None and world_size is not None:
        return int(rank), int(world_size)
    if found := torch_ranks() or _from_jax():
        rank = found[0] if rank is None else rank
        world_size = found[1] if world_size is None else world_size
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


def torch_ranks() -> tuple[int, int] | None:
    # If nobody has imported it, there is no group.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _from_jax() -> tuple[int, int] | None:
    # Asking for the index outside a group would start JAX's devices, and claim their memory.
    jax = sys.modules.get("jax")
    is_initialized = getattr(jax and jax.distributed, "is_initialized", None)
    if jax and is_initialized and is_initialized():
        return jax.process_index(), jax.process_count()
    return None
