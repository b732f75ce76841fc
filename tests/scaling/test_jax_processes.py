import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import run_python
from support.ranks import free_port

pytest.importorskip("jax")

SCRIPT = """
    import sys, jax, numpy as np, pytest, tonearm
    jax.config.update("jax_num_cpu_devices", 2)
    source, address, rank = sys.argv[1:]
    jax.distributed.initialize(
        address, 2, int(rank), cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    loader = tonearm.Loader(tonearm.Dataset(source), 4, fields=("index",), framework="jax")

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
    by_rows, copied = (jax.NamedSharding(mesh, jax.P(axis)) for axis in ("data", None))
    *_, (last,) = loader.replace(device=by_rows, even=True)
    assert last.shape == (8,)
    for shard in last.addressable_shards:
        assert shard.data.tolist() == [40, 41, 42, 43, 44, 0, 1, 2][shard.index[0]]
    with pytest.raises(tonearm.UsageError, match="Pass world_size=1"):
        next(iter(loader.replace(device=copied)))

    print([batch.tolist() for (batch,) in loader])
    """


def test_a_loader_finds_jaxs_process_index_and_fills_its_part_of_a_global_array(photo_folder):
    address = f"127.0.0.1:{free_port()}"
    with ThreadPoolExecutor(2) as pool:
        results = list(
            pool.map(lambda rank: run_python(SCRIPT, photo_folder, address, rank), (0, 1))
        )
    assert [result.returncode for result in results] == [0, 0], results[0].stderr
    ranks = [json.loads(result.stdout.splitlines()[-1]) for result in results]
    assert [i for first, second in zip(*ranks, strict=True) for i in first + second] == list(
        range(45)
    )
