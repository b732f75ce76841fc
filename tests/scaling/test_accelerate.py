"""`Loader(even=True)` under Hugging Face's accelerate, in two processes."""

import importlib.util
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import run_python
from support.ranks import free_port

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("accelerate") is None, reason="needs accelerate"
)

SCRIPT = """
    import json, sys
    import accelerate, torch, tonearm

    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4)
    data = tonearm.Dataset(sys.argv[1])

    def loader_of(data, **options):
        fields = ("image", "label", "position")
        return tonearm.Loader(
            data, 4, "resize(4) | unit | flatten", fields=fields, framework="torch", even=True,
            device=accelerator.device, **options,
        )

    def evaluate(loader):
        return [n for *_, rows in loader for n in accelerator.gather_for_metrics(rows).tolist()]

    model = torch.nn.Linear(48, 5)
    model, optimizer, training, validation = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), loader_of(data, shuffle=True),
        loader_of(data.subset(range(9))),
    )
    seen, stepped, validated = [], [], []
    for images, labels, positions in training:
        with accelerator.accumulate(model):
            accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            optimizer.zero_grad()
        stepped.append(accelerator.sync_gradients)
        validated.append(evaluate(validation))
        seen += accelerator.gather_for_metrics(positions).tolist()
    next(iter(loader_of(data.subset([0]))))
    print(json.dumps({
        "seen": seen, "stepped": stepped, "validated": validated,
        "one": evaluate(loader_of(data.subset([3]))),
        "blocks": evaluate(loader_of(data, shuffle="blocks")),
        "outside a loop": accelerator.gather_for_metrics(torch.arange(2)).tolist(),
        "weights": accelerator.unwrap_model(model).weight.tolist(),
    }))
    accelerator.end_training()
"""


def test_every_record_is_gathered_once_and_the_last_batch_takes_a_step(photo_folder):
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def run(rank):
        variables = os.environ | group | {"RANK": rank, "LOCAL_RANK": rank}
        return run_python(SCRIPT, photo_folder, env=variables)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, "01"))
    assert [result.returncode for result in results] == [0, 0], results[0].stderr
    first, second = (json.loads(result.stdout.splitlines()[-1]) for result in results)
    assert first == second
    assert sorted(first["seen"]) == sorted(first["blocks"]) == list(range(45))
    assert first["stepped"] == [False, False, False, True, False, True]
    assert first["validated"] == [list(range(9))] * 6
    assert first["one"] == [0]
    assert first["outside a loop"] == [0, 1, 0, 1]
