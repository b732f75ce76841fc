"""Training and scoring say what happened, where a result could otherwise mislead."""

import io
import json
import os
import shutil
import signal
import threading

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tonearm
from support.cli import run_command
from support.images import encode
from support.records import write_records
from support.scenes import scene_row
from support.training import CLASSES, tinted, write_folders
from tonearm import ops
from tonearm._training.models import timm_models
from tonearm._training.monitor import TensorBoardLog


def test_an_unfinished_run_is_called_so(tints, run, out):
    shutil.copytree(run, out)
    stored = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(stored | {"history": []}))
    (out / "best.safetensors").unlink()
    with pytest.warns(tonearm.TonearmWarning, match="unfinished: it has done 0 of 3 epochs"):
        tonearm.evaluate(tints, out)
    with pytest.raises(tonearm.TonearmError, match=r"unfinished.*no best\.safetensors.*resume="):
        tonearm.evaluate(tints, out, weights="best")
    (out / "last.safetensors").unlink()
    with pytest.raises(tonearm.TonearmError, match=r"unfinished.*no last\.safetensors"):
        tonearm.predict(tints, out)


def test_images_in_memory_are_told_from_paths(run, tmp_path):
    pixels = tinted(0, 1)
    content = encode(pixels)
    forms = [content, bytearray(content), io.BytesIO(content), pixels, Image.fromarray(pixels)]
    for image in [*forms, torch.from_numpy(pixels)]:
        for data in (image, [image]):
            with pytest.raises(tonearm.UsageError, match="not an image in memory"):
                tonearm.predict(data, run)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    for data in (os.fsencode(path), np.array([str(path)])):
        assert tonearm.predict(data, run).count == 1


def test_a_score_on_the_training_records_says_so(tints, run):
    assert "which the model was trained on" in str(tonearm.evaluate(tints, run, split="train"))
    assert not tonearm.evaluate(tints, run).is_training_data


def test_a_failed_write_of_events_names_the_file(tmp_path):
    log = TensorBoardLog(tmp_path, 0)
    (events,) = (tmp_path / "tensorboard").iterdir()
    events.unlink()
    events.mkdir()
    with pytest.raises(tonearm.TonearmError, match=f"{events.name} cannot be written: Is a dir"):
        log.scalars(1, {"loss": 1})


def test_a_resumed_log_hides_what_came_after_the_checkpoint(tmp_path):
    killed = TensorBoardLog(tmp_path, 0)
    for step in (1, 2, 3):
        killed.scalars(step, {"loss": step})
    TensorBoardLog(tmp_path, 1).scalars(2, {"loss": 20})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [(1, 1), (2, 20)]


@pytest.mark.parametrize("resume", [False, True])
def test_a_kill_during_the_first_write_leaves_a_folder_that_can_be_used(tints, out, resume):
    out.mkdir()
    for name in ("run.json", "last.safetensors"):
        (out / f".{name}.0123456789ab.tmp").write_bytes(b"{")
    tonearm.train(tints, "softmax", out, epochs=1, resume=resume)
    assert not list(out.glob(".*"))


def test_one_ctrl_c_saves_a_run_whose_function_is_blocked(tints, tmp_path):
    calls, release = iter(range(10**6)), threading.Event()

    def block_once(image, rng):
        if next(calls) == 70:
            os.kill(os.getpid(), signal.SIGINT)
            release.wait()
        return image

    def train(name, **options):
        recipes = {"recipe": [ops.Apply(block_once), "unit"], "eval_recipe": "unit"}
        tonearm.train(tints, "softmax", tmp_path / name, batch_size=5, **recipes, **options)
        return (tmp_path / name / "last.safetensors").read_bytes()

    try:
        with pytest.raises(KeyboardInterrupt):
            train("broken")
    finally:
        release.set()
    assert train("broken", resume=True) == train("whole")


@pytest.mark.filterwarnings("ignore:Mapping deprecated model name")
@pytest.mark.parametrize("name", ["tf_efficientnet_b0_ns", "tf_efficientnet_b0_ns.ap_in1k"])
def test_an_older_name_has_the_weights_that_timm_gives_it(name):
    expected, config = timm.create_model(name).pretrained_cfg, timm_models.timm_config(name)
    assert config["has_weights"]
    for key in ("hf_hub_id", "mean", "input_size", "crop_pct"):
        assert config[key] == expected[key]
    assert (
        timm_models.TimmArchitecture(name).build((32, 32, 3), 2).pretrained_cfg["tag"]
        == expected["tag"]
    )


def test_every_older_name_has_the_current_names_config():
    for older, current in timm.models.get_deprecated_models().items():
        if current and timm.models.is_model_pretrained(current):
            assert timm_models.timm_config(older) == timm_models.timm_config(current)


def test_a_run_under_an_older_name_scores_and_resumes_under_either(tints, out):
    data = tonearm.Dataset(tints, split="train").subset(range(4))
    tonearm.train(data, "ssl_resnet18", out, pretrained=False, epochs=1, size=32)
    assert tonearm.evaluate(data, out).count == 4
    assert (
        tonearm.train(data, timm_models.current_name("ssl_resnet18"), out, resume=True).epochs == 1
    )


def test_a_timm_model_without_weights_is_not_trained_from_scratch_in_silence(tints, out):
    @timm.models.register_model
    def net_without_weights(pretrained=False, num_classes=3, **_):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, num_classes))

    with pytest.warns(tonearm.TonearmWarning, match="trained from scratch.*pretrained=False"):
        tonearm.train(tints, "net_without_weights", out, epochs=1, size=16)


@pytest.mark.parametrize(("seconds", "more"), [(60, []), (0, ["--resume"])])
def test_the_advice_for_a_bad_image_works_in_the_same_folder(tmp_path, out, seconds, more):
    pairs = [(tinted(n % 3, n, 4), CLASSES[n % 3]) for n in range(24)]
    data = tmp_path / "data"
    write_folders(data / "train", pairs)
    (write_folders(data / "val", pairs) / CLASSES[0] / "bad.png").touch()
    command = ["train", data, "--model", "softmax", "--epochs", 1, "--out", out]
    failed = run_command(*command, "--checkpoint-seconds", seconds, status=1)
    assert "--skip-bad" in failed.stderr
    # Steps that were saved are kept.
    assert (out / "run.json").exists() == bool(more)
    assert "Trained softmax" in run_command(*command, "--skip-bad", *more).stdout


def test_boxes_are_not_mistaken_for_missing_labels(tmp_path, out):
    write_records(tmp_path / "data" / "train.tfrecord", map(scene_row, range(8)))
    with pytest.raises(tonearm.TonearmError, match="detector or a segmenter trains in your own"):
        tonearm.train(tmp_path / "data", "softmax", out)


def test_eval_names_the_files_that_it_wrote(tints, run, tmp_path):
    rows, page = tmp_path / "rows.csv", tmp_path / "page.html"
    flags = ["--limit", 2, "--predictions", rows, "--report", page]
    printed = run_command("eval", tints, "--model", run, *flags).stdout
    assert printed.endswith(f"Wrote 2 predictions to {rows}\nWrote the report to {page}\n")
