"""A broken run ends with the weights of an unbroken one, bit for bit."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import tonearm
from support.batches import run_python
from support.cli import run_command
from support.images import encode
from support.records import write_records
from support.training import tinted, write_folders, write_tinted
from tonearm._training import stepper
from tonearm._training.models import own_models
from tonearm._training.stepper import Stepper
from tonearm._training.trainer import Trainer

FIXTURES = Path(__file__).parents[1] / "fixtures"


def outcome(folder):
    history = json.loads((folder / "run.json").read_text())["history"]
    metrics = [(epoch["train_loss"], epoch["loss"]) for epoch in history]
    return metrics, *((folder / f"{name}.safetensors").read_bytes() for name in ("last", "best"))


def break_at(monkeypatch, owner, name, call, action):
    original, calls = getattr(owner, name), iter(range(10**6))

    def wrapper(*arguments):
        if next(calls) == call:
            action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, wrapper)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("convnet", {}),
        ("convnet", {"optimizer": "sgd", "balanced": True, "label_smoothing": 0.1}),
        # It has dropout.
        (
            "tiny_dropout_net",
            {"optimizer": "adam", "schedule": "staircase", "size": 16, "pretrained": False},
        ),
    ],
)
@pytest.mark.parametrize(("method", "call"), [("step", 10), ("step", 7), ("_validate", 0)])
def test_after_ctrl_c(tints, tmp_path, monkeypatch, model, options, method, call):
    tonearm.train(tints, model, tmp_path / "whole", epochs=2, **options)
    break_at(monkeypatch, Stepper if method == "step" else Trainer, method, call, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        tonearm.train(tints, model, tmp_path / "broken", epochs=2, **options)
    tonearm.train(tints, model, tmp_path / "broken", resume=True, threads=3)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.fixture(scope="module", autouse=True)
def _register_a_timm_model_with_dropout():
    import timm
    from torch import nn

    @timm.models.register_model
    def tiny_dropout_net(pretrained=False, num_classes=3, **_):
        return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(768, num_classes))


@pytest.mark.parametrize("call", range(0, 24, 3))
def test_after_a_failure_between_any_two_files(tints, tmp_path, monkeypatch, call):
    def fail():
        raise OSError(28, "No space left on device")

    options = {"epochs": 2, "batch_size": 20, "checkpoint_seconds": 0}
    tonearm.train(tints, "softmax", tmp_path / "whole", **options)
    break_at(monkeypatch, stepper, "replacing", call, fail)
    with pytest.raises(tonearm.TonearmError, match="No space"):
        tonearm.train(tints, "softmax", tmp_path / "broken", **options)
    tonearm.train(tints, "softmax", tmp_path / "broken", resume=True)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_after_kill_9_in_the_middle_of_a_checkpoint(tints, run, out):
    code = """
        import os, signal, sys, tonearm
        saves = []
        def kill(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("checkpoint.safetensors"):
                saves.append(1)
                if len(saves) == 14:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        tonearm.train(sys.argv[1], "convnet", sys.argv[2], epochs=3, checkpoint_seconds=0)
    """
    assert run_python(code, tints, out).returncode == -signal.SIGKILL
    tonearm.train(tints, "convnet", out, resume=True)
    assert outcome(out) == outcome(run)
    assert not list(out.glob(".*"))


def test_a_finished_run_stays_as_it_is_or_goes_on_for_more_epochs(tints, run, out):
    shutil.copytree(run, out)
    assert tonearm.train(tints, "convnet", out, resume=True).epochs == 3
    assert outcome(out) == outcome(run)
    assert tonearm.train(tints, "convnet", out, resume=True, epochs=4).epochs == 4


def test_other_settings_or_data_are_refused(tints, run, out, tmp_path):
    shutil.copytree(run, out)
    with pytest.raises(tonearm.UsageError, match=r"lr=.* cannot resume with 0\.5"):
        tonearm.train(tints, "convnet", out, resume=True, lr=0.5)
    with pytest.raises(tonearm.UsageError, match="another channels="):
        tonearm.train(tints, "convnet", out, resume=True, channels=1)
    grown = write_folders(shutil.copytree(tints, tmp_path / "grown"), [(tinted(0, 0), "train/ash")])
    with pytest.raises(tonearm.UsageError, match=r"started on other data.*as model="):
        tonearm.train(grown, "convnet", out, resume=True)
    assert tonearm.train(grown, out, tmp_path / "advised", epochs=1).epochs == 1
    assert outcome(out) == outcome(run)


def test_a_version_1_run_evaluates_and_resumes(out):
    """Users' runs depend on this fixture, which stopped in mid-epoch. Never regenerate it."""
    data = FIXTURES / "run-v1-data"
    shutil.copytree(FIXTURES / "run-v1", out)
    (first,) = json.loads((out / "run.json").read_text())["history"]
    with pytest.warns(tonearm.TonearmWarning, match="unfinished"):
        assert tonearm.evaluate(data, out).loss == pytest.approx(first["loss"], rel=1e-4)
    result = tonearm.train(data, "softmax", out, resume=True)
    unbroken = tonearm.train(data, "softmax", out.with_name("whole"), **vars_of(out))
    assert result.loss == pytest.approx(unbroken.loss, rel=1e-4)


def vars_of(folder):
    settings = json.loads((folder / "run.json").read_text())["settings"]
    return {
        name: settings[name] for name in ("recipe", "epochs", "batch_size", "lr", "weight_decay")
    }


def test_a_run_is_never_restarted_or_revalidated_by_resuming(tints, run, out, tmp_path):
    shutil.copytree(run, out)
    with pytest.raises(tonearm.UsageError, match="validated on other data"):
        tonearm.train(
            tints, "convnet", out, resume=True, validation=write_tinted(tmp_path / "v", val=9)
        )
    (out / "checkpoint.safetensors").unlink()
    with pytest.raises(tonearm.UsageError, match="cannot go on"):
        tonearm.train(tints, "convnet", out, resume=True, epochs=4)
    assert outcome(out) == outcome(run)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tints, tmp_path):
    data, run = tints, tmp_path / "run"
    settings = {"epochs": 2, "schedule": "constant"}
    tonearm.train(data, "softmax", tmp_path / "whole", **settings)
    tonearm.train(data, "softmax", run, **settings | {"epochs": 1})
    result = run_python(
        """
        import resource, sys, tonearm
        from tonearm._training import start
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            tonearm.train(sys.argv[1], "softmax", sys.argv[2], epochs=2, resume=True)
        except tonearm.TonearmError as error:
            print(error)
        """,
        data,
        run,
    )
    assert "cannot be written: File too large" in result.stdout, result.stderr
    assert "Traceback" not in result.stderr
    assert not list(run.glob(".*.tmp"))
    tonearm.train(data, "softmax", run, epochs=2, resume=True)
    assert outcome(run) == outcome(tmp_path / "whole")


def test_the_convnets_weights_keep_their_names():
    """Every saved run depends on them."""
    network = own_models.ConvnetArchitecture().build((8, 8, 3), 7)
    shapes = {n: tuple(p.shape) for n, p in network.named_parameters() if p.ndim > 1}
    assert shapes == {
        "0.weight": (32, 3, 3, 3),
        "4.weight": (64, 32, 3, 3),
        "8.weight": (128, 64, 3, 3),
        "11.weight": (128, 128, 3, 3),
        "15.weight": (256, 128, 3, 3),
        "20.weight": (7, 256),
    }


def test_keys_that_a_later_release_adds_are_passed_over(out):
    shutil.copytree(FIXTURES / "run-v1", out)
    stored = json.loads((out / "run.json").read_text())
    for part in (stored, stored["settings"], stored["history"][0]):
        part["later"] = 1
    (out / "run.json").write_text(json.dumps(stored))
    with pytest.warns(tonearm.TonearmWarning, match="unfinished"):
        assert tonearm.evaluate(FIXTURES / "run-v1-data", out).top1 == stored["history"][0]["top1"]


def test_the_command_resumes_without_being_told_the_model(out):
    shutil.copytree(FIXTURES / "run-v1", out)
    arguments = ["train", FIXTURES / "run-v1-data", "--out", out]
    assert "--model" in run_command(*arguments, status=2).stderr
    assert json.loads(run_command(*arguments, "--resume", "--json").stdout)["epochs"] == 2


def test_a_run_writes_nothing_through_a_link(tints, run, out, tmp_path):
    shutil.copytree(run, out, ignore=lambda *_: ["tensorboard"])
    (outside := tmp_path / "outside").mkdir()
    (out / "tensorboard").symlink_to(outside)
    with pytest.raises(tonearm.TonearmError, match="is a link"):
        tonearm.train(tints, "convnet", out, resume=True, epochs=4)
    (out / "tensorboard").unlink()
    kept = (out / "last.safetensors").rename(outside / "weights")
    (out / "last.safetensors").symlink_to(kept)
    tonearm.train(tints, "convnet", out, resume=True, epochs=4)
    assert list(outside.iterdir()) == [kept]
    assert kept.read_bytes() == (run / "last.safetensors").read_bytes()


def test_a_names_file_does_not_renumber_a_resumed_run(tmp_path):
    data, names = tmp_path / "data", ["zebra", "ant"]
    rows = ({"image": encode(tinted(n % 2, n)), "label": names[n % 2]} for n in range(32))
    write_records(data / "train.tfrecord", rows)
    settings = {"model": "softmax", "validation": data, "schedule": "constant"}
    tonearm.train(data, out=tmp_path / "whole", epochs=2, **settings)
    tonearm.train(data, out=tmp_path / "broken", epochs=1, **settings)
    (data / "labels.txt").write_text("0:zebra\n1:ant")
    tonearm.train(data, out=tmp_path / "broken", epochs=2, resume=True, **settings)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
