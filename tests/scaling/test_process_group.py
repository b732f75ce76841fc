"""Real processes under torchrun, on the loopback interface."""

import json

import pytest

import tonearm
from support.ranks import torchrun

pytest.importorskip("torch")

SCRIPT = """
import json, sys, threading, torch, torch.distributed as dist, tonearm
from tonearm._loading import ranks
# With the two CPUs of a small machine, a wrong share could come out the same as the right one.
ranks.usable_cpus = lambda: 6
# Made before the group exists, as frameworks do.
data = tonearm.Dataset(sys.argv[1])
loader = tonearm.Loader(data, 4, shuffle=True, fields=("index",), framework="torch")
dist.init_process_group("gloo")
seen, states, threads = [], [], []
for (indices,) in loader:
    # This would hang if one rank had a batch more than the other.
    dist.all_reduce(torch.ones(1))
    seen.append(indices.tolist())
    states.append(loader.state_dict())
    threads.append(sum(thread.name == "tonearm" for thread in threading.enumerate()))
with open(f"{sys.argv[2]}/{dist.get_rank()}.json", "w") as file:
    json.dump([seen, states, threads[0]], file)
dist.barrier()
dist.destroy_process_group()
"""


def test_ranks_share_the_epoch_the_state_and_the_cpus(photos, photo_folder, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    torchrun(2, script, photo_folder, tmp_path, imported="tonearm")

    (first, states, threads), (second, same_states, other_threads) = (
        json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)
    )
    assert sorted(index for batch in first + second for index in batch) == list(range(45))
    assert states == same_states
    assert (threads, other_threads) == (3, 3)
    alone = tonearm.Loader(photos, 45, shuffle=True, fields=("index",))
    alone.load_state_dict(states[1])
    ((rest,),) = alone
    assert sorted(rest) == sorted(index for batch in first[2:] + second[2:] for index in batch)
