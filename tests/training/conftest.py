import pytest

import tonearm
from support.tasks import write_lit
from support.training import write_tinted

pytest.importorskip("timm", reason="needs the train extra")


@pytest.fixture(scope="session")
def tints(tmp_path_factory):
    return write_tinted(tmp_path_factory.mktemp("tints"), train=90, validation=30)


@pytest.fixture(scope="session")
def run(tmp_path_factory, tints):
    folder = tmp_path_factory.mktemp("run")
    tonearm.train(tints, "convnet", folder, epochs=3)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def task_runs(tmp_path_factory, tints, run):
    """For each task, its records and a run."""
    folder = tmp_path_factory.mktemp("tasks")
    data = write_lit(folder / "lit", train=64, validation=20)
    runs = {"classification": (tints, run)}
    for task, target in (("multilabel", "tags"), ("regression", ["price", "depth"])):
        tonearm.train(data, "softmax", folder / task, task=task, target=target, epochs=4)
        runs[task] = data, folder / task
    return runs
