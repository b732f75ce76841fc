"""A loader's default number of threads: this process's share of the machine's CPUs."""

import os
import re
import sys

from tonearm._loading.ranks import torch_ranks
from tonearm._parallel import usable_cpus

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
    if stated := next(filter(None, map(_number, _LOCAL_SIZE_VARIABLES)), 0):
        return _divided_unless_pinned(cpus, stated)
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
