import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import run_python
from support.ranks import free_port

pytest.importorskip("jax")

SCRIPT = """
    import sys, jax, tonearm
    source, address, rank = sys.argv[1:]
    jax.distributed.initialize(
        address, 2, int(rank), cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    loader = tonearm.Loader(tonearm.Dataset(source), 4, fields=("index",), framework="jax")
    print([batch.tolist() for (batch,) in loader])
    """


def test_a_loader_finds_jaxs_process_index(photo_folder):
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
