"""The default number of threads, on a machine with 32 CPUs, under each launcher's variables."""

import os
import sys
import types

import pytest

import tonearm
from support.batches import assert_same_batches
from tonearm._loading import ranks
from tonearm._loading.assembly import Assembler
from tonearm._loading.loader import runner_of
from tonearm._loading.order import EpochOrder

SRUN = "SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_STEP_ID=0 ENVIRONMENT=BATCH"
SBATCH = "SLURM_PROCID=0 SLURM_LOCALID=0 ENVIRONMENT=BATCH SLURM_TASKS_PER_NODE=8 SLURM_NTASKS=8"


@pytest.fixture
def launch(monkeypatch):
    def launch(variables, cpus=32, pinned=False, group=None, gpus=0):
        environment = dict(pair.split("=") for pair in variables.split())
        machine = types.SimpleNamespace(
            environ=environment,
            getppid=os.getppid,
            sched_getaffinity=lambda process: set(
                range(cpus if process == 0 or not pinned else 32)
            ),
        )
        monkeypatch.setattr(ranks, "os", machine)
        monkeypatch.setattr(ranks, "usable_cpus", lambda: cpus)
        monkeypatch.setattr(ranks, "torch_ranks", lambda: group)
        cuda = types.SimpleNamespace(device_count=lambda: gpus)
        monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))

    return launch


@pytest.mark.parametrize(
    ("variables", "machine", "expected"),
    [
        ("", {}, 32),
        ("LOCAL_WORLD_SIZE=4 LOCAL_RANK=1 WORLD_SIZE=16", {}, 8),
        ("LOCAL_WORLD_SIZE=1 LOCAL_RANK=0 WORLD_SIZE=16", {}, 32),
        ("LOCAL_WORLD_SIZE=64", {}, 1),
        ("LOCAL_WORLD_SIZE=many", {}, 32),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=4", {"cpus": 8, "pinned": True}, 8),
        # Lightning on one node, also under taskset, and then on two.
        ("LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=4 MASTER_ADDR=127.0.0.1", {}, 8),
        ("LOCAL_RANK=0 WORLD_SIZE=4", {"cpus": 8, "pinned": True}, 2),
        ("LOCAL_RANK=1 NODE_RANK=1 MASTER_ADDR=first", {"group": (5, 8)}, 8),
        ("LOCAL_RANK=1 NODE_RANK=0 MASTER_ADDR=first", {"group": (1, 8), "gpus": 4}, 8),
        # torch.multiprocessing, and then one process a machine.
        ("MASTER_ADDR=localhost", {"group": (1, 2)}, 16),
        ("MASTER_ADDR=first WORLD_SIZE=4", {"group": (1, 4)}, 32),
        (f"{SRUN} SLURM_STEP_TASKS_PER_NODE=4 SLURM_TASKS_PER_NODE=16", {}, 8),
        (f"{SRUN} SLURM_TASKS_PER_NODE=4(x2),2,8 SLURM_NODEID=1", {}, 8),
        (f"{SRUN} SLURM_TASKS_PER_NODE=4(x2),2,8 SLURM_NODEID=2", {}, 16),
        (f"{SRUN} SLURM_NTASKS=8 SLURM_NNODES=2", {}, 8),
        (f"{SRUN} SLURM_TASKS_PER_NODE=4 SLURM_CPUS_PER_TASK=6 LOCAL_WORLD_SIZE=4", {}, 6),
        # Each task is bound to its own CPUs, and then all to the job's.
        (f"{SRUN} SLURM_TASKS_PER_NODE=4 SLURM_CPUS_ON_NODE=24", {"cpus": 6, "pinned": True}, 6),
        (f"{SRUN} SLURM_TASKS_PER_NODE=4 SLURM_CPUS_ON_NODE=24", {"cpus": 24, "pinned": True}, 6),
        # torchrun in a node's only task.
        (f"{SRUN} SLURM_TASKS_PER_NODE=1(x6) SLURM_CPUS_PER_TASK=16 LOCAL_WORLD_SIZE=4", {}, 4),
        (SBATCH, {}, 32),
        (f"{SBATCH} LOCAL_WORLD_SIZE=8", {}, 4),
    ],
)
def test_ranks_divide_the_cpus(launch, variables, machine, expected):
    launch(variables, **machine)
    assert ranks.share_of_cpus() == expected


def test_a_loader_that_is_made_before_the_ranks_start_takes_its_share(launch, photos):
    launch("")
    pipeline = runner_of(tonearm.Loader(photos, 2)).pipeline
    assert pipeline.threads == 32
    launch("LOCAL_RANK=0 WORLD_SIZE=2")
    assert pipeline.threads == 16


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("more", [{}, {"one_hot": True}, {"mix": [9, 1], "epoch_length": 80}])
def test_plain_batches_take_the_shortcuts_and_are_the_same(photos, monkeypatch, shuffle, more):
    data = photos.subset(range(3, 45))
    if "mix" in more:
        data = tonearm.concat([photos, photos])

    def batches():
        options = {"shuffle": shuffle, "fields": ("image", "label", "index"), **more}
        return list(tonearm.Loader(data, 2, "cifar_train", **options))

    with monkeypatch.context() as patch:
        patch.setattr(Assembler, "shortcuts", lambda _: [])
        patch.setattr(EpochOrder, "joint_shares", lambda *_: None)
        expected = batches()
    alone, share = [], EpochOrder.share
    monkeypatch.setattr(Assembler, "assemble", None)
    monkeypatch.setattr(EpochOrder, "share", lambda *given: alone.append(1) or share(*given))
    assert_same_batches(batches(), expected)
    assert len(alone) < len(expected) / 2
