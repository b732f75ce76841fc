"""`torchrun -m tonearm`, with gloo."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import tonearm
from support.ranks import torchrun, torchrun_command
from support.training import pack_tinted

torch = pytest.importorskip("torch")
load_file = pytest.importorskip("safetensors.torch").load_file

IMPORTED = "timm, tonearm._training.train"
SOFTMAX = {"batch_size": 15, "optimizer": "sgd", "lr": 0.001}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_tinted(tmp_path_factory.mktemp("ranks") / "set", count=140)


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def assert_same_weights(run, other):
    weights = (load_file(folder / "last.safetensors") for folder in (run, other))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-6)


def test_ranks_train_a_convnet_and_evaluate_it_as_one_process_does(data, tmp_path):
    run = tmp_path / "run"
    train = ["-m", "tonearm", "train", data, "--model=convnet", "--out", run, "--epochs=4"]
    trained = torchrun(2, *train, "--json", imported=IMPORTED)
    assert json.loads(trained.stdout)["top1"] > 0.9
    assert trained.stderr.count("epoch 4/4") == 1

    alone = tonearm.evaluate(data, run, batch_size=8, predictions=tmp_path / "alone.csv")
    assert alone.top1 == json.loads(trained.stdout)["best_metrics"]["top1"]
    arguments = ["--model", run, "--batch-size=8", "--predictions", tmp_path / "ranks.csv"]
    scored = torchrun(3, "-m", "tonearm", "eval", data, *arguments, "--json", imported=IMPORTED)
    shared = json.loads(scored.stdout)
    assert (shared["count"], shared["metrics"]) == (35, alone.metrics)
    assert (tmp_path / "ranks.csv").read_text() == (tmp_path / "alone.csv").read_text()


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the ranks through /proc")
def test_a_run_with_a_killed_rank_resumes_on_other_ranks_to_the_same_weights(data, tmp_path):
    run, settings = tmp_path / "run", SOFTMAX | {"epochs": 20}
    train = ["-m", "tonearm", "train", data, "--model=softmax", "--out", run, *flags(settings)]
    command = torchrun_command(2, *train, "--checkpoint-seconds=0", imported=IMPORTED)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        assert any("epoch 2/20" in line for line in launcher.stderr)
        time.sleep(0.02)
        ranks = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        assert "epoch 20/20" not in launcher.stderr.read()
    assert launcher.returncode != 0

    assert "Resuming at step" in torchrun(3, *train, "--resume", imported=IMPORTED).stderr
    tonearm.train(data, "softmax", tmp_path / "alone", **settings)
    assert_same_weights(run, tmp_path / "alone")


def test_a_mistake_stops_every_rank_with_its_message(data, tmp_path):
    (tmp_path / "other").touch()
    train = ["-m", "tonearm", "train", data, "--model=softmax", "--out", tmp_path]
    failed = torchrun(2, *train, succeeds=False)
    assert "holds other files" in failed.stderr
    assert "tonearm/_training" not in failed.stderr
