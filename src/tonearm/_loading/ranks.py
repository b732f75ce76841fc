"""This process's place among those that share an epoch, and its share of the machine's CPUs."""

import os
import re
import sys

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._parallel import usable_cpus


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


# From torchrun, Open MPI and MPICH.
_LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_SLURM_TASK_VARIABLES = (
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_TASKS_PER_NODE",
    "SLURM_NTASKS_PER_NODE",
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def share_of_cpus() -> int:
    """Ranks on one machine divide its CPUs, unless a launcher has already given each its own."""
    cpus, tasks = usable_cpus(), _slurm_tasks_here()
    if tasks is not None:
        allotted = _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE") // tasks
        cpus = min(cpus, allotted or cpus)
        if tasks > 1:
            return cpus if allotted else _divided_unless_pinned(cpus, tasks)
    if given := next(filter(None, map(_number, _LOCAL_SIZE_VARIABLES)), 0):
        return _divided_unless_pinned(cpus, given)
    # The launchers that state no number do not pin their processes.
    return max(cpus // _unstated_local_ranks(), 1)


def _number(variable: str) -> int:
    """Zero if it is not set to a number."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def _slurm_tasks_here() -> int | None:
    """How many tasks srun has started on this node. None in a process that it did not start."""
    names = os.environ.keys()
    is_in_step = not names.isdisjoint(("SLURM_STEP_ID", "SLURM_STEPID"))
    # A batch script calls itself task 0 too, but has the node's whole allocation to itself.
    is_batch_script = not is_in_step and os.environ.get("ENVIRONMENT") == "BATCH"
    if is_batch_script or names.isdisjoint(("SLURM_PROCID", "SLURM_LOCALID")):
        return None
    listed = next(filter(None, map(os.environ.get, _SLURM_TASK_VARIABLES)), "")
    # "4(x2),3" is four tasks on each of two nodes, and three on a third.
    node = _number("SLURM_NODEID")
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
    for number, (tasks, nodes) in enumerate(counts, 1):
        node -= int(nodes or 1)
        if node < 0 or number == len(counts):
            return max(int(tasks), 1)
    nodes = _number("SLURM_NNODES") or _number("SLURM_JOB_NUM_NODES") or 1
    return max(-(-_number("SLURM_NTASKS") // nodes), 1)


def _unstated_local_ranks() -> int:
    """Lightning and torch.multiprocessing say only how many ranks there are in all."""
    address = os.environ.get("MASTER_ADDR")
    if "LOCAL_RANK" not in os.environ and address not in _LOOPBACK:
        return 1
    rank, world_size = torch_ranks() or (_number("RANK"), max(_number("WORLD_SIZE"), 1))
    if address is None or address in _LOOPBACK:
        return world_size
    # Every node has as many ranks, and they are numbered node by node.
    if node := _number("NODE_RANK"):
        return max((rank - _number("LOCAL_RANK")) // node, 1)
    torch = sys.modules.get("torch")
    gpus: int = torch.cuda.device_count() if torch else 0
    return min(world_size, gpus or world_size)


def _divided_unless_pinned(cpus: int, ranks: int) -> int:
    is_pinned = hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) != _parents_cpus()
    return cpus if is_pinned else max(cpus // ranks, 1)


def _parents_cpus() -> set[int]:
    try:
        return os.sched_getaffinity(os.getppid())
    except OSError:
        return os.sched_getaffinity(0)
