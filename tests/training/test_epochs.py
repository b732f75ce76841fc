"""Choosing the best epoch, stopping early, weighing classes, and the order of a step's work."""

import re

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import tonearm
from support.records import image_row, write_records
from support.training import CLASSES, tinted, write_folders, write_labelled, write_tinted
from tonearm import ops
from tonearm._training import stepper
from tonearm._training.process_group import ProcessGroup


def write_misleading(folder, split):
    """Its labels in `split` are all wrong, so that each epoch scores worse than the one before."""
    wrong = [(tinted(n % 3, n), f"{split}/{CLASSES[(n + 1) % 3]}") for n in range(6)]
    return write_folders(write_tinted(folder, train=24), wrong)


def test_the_metric_chooses_the_best_weights(tmp_path, out):
    data = write_misleading(tmp_path / "set", "val")
    result = tonearm.train(data, "softmax", out, metric="loss", epochs=3)
    losses = [epoch.loss for epoch in result.history]
    assert result.best_epoch == np.argmin(losses) + 1 == 1
    scored = [tonearm.evaluate(data, out, weights=which).loss for which in (None, "last")]
    assert scored == pytest.approx([losses[0], losses[2]], rel=1e-4)


def test_patience_ends_a_run_that_more_patience_takes_up_again(tints, out):
    seen = []
    result = tonearm.train(tints, "softmax", out, epochs=30, patience=2, on_epoch=seen.append)
    first_best = np.argmax([epoch.top1 for epoch in result.history]) + 1
    assert (result.epochs, result.stopped_early) == (first_best + 2, True)
    assert seen == result.history
    # A warning that the run is unfinished would be an error here.
    assert tonearm.evaluate(tints, out).top1 == result.best_metrics["top1"]
    assert tonearm.train(tints, "softmax", out, resume=True).epochs == result.epochs
    assert tonearm.train(tints, "softmax", out, resume=True, patience=3).epochs == result.epochs + 1


def test_patience_holds_records_out_unless_it_is_told_not_to(tints, out):
    data = tonearm.Dataset(tints, "train")
    with pytest.raises(tonearm.UsageError, match="patience= needs records to validate on"):
        tonearm.train(data, "softmax", out, patience=2, val_fraction=0)
    assert tonearm.train(data, "softmax", out, patience=2).validation_split == "held-out"


def test_a_metric_that_the_validation_records_do_not_define_stops_before_training(tints, out):
    data = tonearm.Dataset(tints, "validation")
    with pytest.raises(tonearm.UsageError, match=r'do not define AUC.*metric="top1"'):
        tonearm.train(tints, "softmax", out, validation=data.subset(data.labels == 0), metric="auc")
    assert not out.exists()


def test_a_logger_that_fails_loses_no_epoch(tints, out):
    with pytest.raises(ZeroDivisionError):
        tonearm.train(tints, "softmax", out, epochs=2, on_epoch=lambda result: 1 / 0)
    seen = []
    tonearm.train(tints, "softmax", out, resume=True, on_epoch=seen.append)
    assert [result.epoch for result in seen] == [2]


def test_class_weights_are_scikit_learns(tmp_path, out):
    oracle = pytest.importorskip("sklearn.utils.class_weight")
    labels = np.array([0, 0, 0, 0, 0, 1, 1, 2])
    images = np.stack([tinted(label, n, 4) for n, label in enumerate(labels)])
    path = write_records(tmp_path / "a", map(image_row, images, labels))
    sgd = {"optimizer": "sgd", "lr": 0.5, "schedule": "constant", "batch_size": 8, "epochs": 1}
    tonearm.train(path, "softmax", out, recipe="unit", class_weights=True, **sgd)
    errors = (1 / 3 - np.eye(3)[labels]) * oracle.compute_sample_weight("balanced", labels)[:, None]
    weights = load_file(out / "last.safetensors")["linear.weight"]
    expected = -0.5 * errors.T @ images.reshape(8, -1) / 255 / 8
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_balanced_accuracy_shows_a_model_that_knows_one_class(tmp_path, out, capsys):
    rows = [image_row(tinted(0, 0, 4), label) for label in [0] * 14 + [1, 2]]
    path = write_records(tmp_path / "a", rows)
    trained = tonearm.train(path, "softmax", out, validation=path, epochs=1)
    assert "top-1 87.5%  balanced accuracy 33.3%" in capsys.readouterr().err
    for result in (trained, tonearm.evaluate(path, out)):
        assert "balanced accuracy 33.33%" in str(result)


def test_nothing_is_read_from_the_device_until_the_next_step_is_queued(tints, out, monkeypatch):
    events = []

    def note(owner, name, letter):
        original = getattr(owner, name)

        def noted(*arguments, **keywords):
            events.append(letter)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, noted)

    note(stepper.Stepper, "_forward", "f")
    note(torch.Tensor, "backward", "b")
    note(torch.Tensor, "tolist", "R")
    note(ProcessGroup, "sum", "s")
    tonearm.train(tonearm.Dataset(tints, "train"), "softmax", out, epochs=1, batch_size=30)
    # Two trial passes, then three steps, each of which is read after the next one's backward pass.
    assert "".join(events) == "ff" + "sfb" + "sfbRs" + "sfbRs" + "Rs"


@pytest.fixture
def _float16(monkeypatch):
    monkeypatch.setattr(stepper, "mixed_precision", lambda device: torch.float16)


@pytest.mark.usefixtures("_float16")
def test_one_overflow_of_float16_costs_one_step(tints, out, monkeypatch, capsys):
    step = stepper.Stepper.step

    def overflowing_once(self, images, truth, count, number, rate):
        return step(self, images * (1e6 if number == 1 else 1), truth, count, number, rate)

    monkeypatch.setattr(stepper.Stepper, "step", overflowing_once)
    data = tonearm.Dataset(tints, "train").subset(range(12))
    recipe = "resize(4) | unit"
    result = tonearm.train(data, "convnet", out, recipe=recipe, epochs=1, batch_size=4)
    assert "Step 2 overflowed float16" in capsys.readouterr().err
    assert np.isfinite(result.history[0].train_loss)
    assert all(np.isfinite(values).all() for values in load_file(out / "last.safetensors").values())


@pytest.mark.usefixtures("_float16")
def test_float16_validates_in_float32_where_it_must_and_gives_up_on_overflows(tints, tmp_path):
    huge = [ops.ValueRange(0, 1e6)]
    result = tonearm.train(tints, "softmax", tmp_path / "a", eval_recipe=huge, epochs=1)
    assert np.isfinite(result.loss)
    with pytest.raises(tonearm.TonearmError, match="not finite at step 10"):
        tonearm.train(tints, "softmax", tmp_path / "b", recipe=huge)


@pytest.mark.parametrize(("name", "best"), [("seg_test", 3), ("test1", 3), ("contest", 1)])
def test_a_test_folder_that_is_given_by_itself_chooses_no_epoch(tmp_path, out, name, best):
    data = write_misleading(tmp_path / "set", name)
    result = tonearm.train(
        data / "train", "softmax", out, validation=data / name, metric="loss", epochs=3
    )
    assert result.best_epoch == best


def test_a_hugging_face_test_split_chooses_no_epoch(tmp_path, out):
    datasets = pytest.importorskip("datasets")
    data = write_misleading(tmp_path / "set", "test")
    stored = tonearm.Dataset(data, "test")
    images, labels = zip(*(stored[n] for n in range(len(stored))), strict=True)
    features = datasets.Features(
        {"image": datasets.Image(), "label": datasets.ClassLabel(names=stored.classes)}
    )
    test = datasets.Dataset.from_dict({"image": images, "label": labels}, features, split="test")
    result = tonearm.train(data / "train", "softmax", out, validation=test, metric="loss", epochs=3)
    assert result.best_epoch == 3


def test_a_test_split_chooses_no_epoch(tmp_path, out):
    data = write_misleading(tmp_path / "set", "test")
    with pytest.raises(tonearm.UsageError, match=r"on the test split.*val_fraction=0\.1"):
        tonearm.train(data, "softmax", out, patience=1)
    advised = tonearm.train(data, "softmax", tmp_path / "b", patience=1, val_fraction=0.1)
    assert advised.validation_split == "held-out"
    result = tonearm.train(data, "softmax", out, metric="loss", epochs=5)
    assert min(epoch.loss for epoch in result.history) < result.loss
    assert (result.best_epoch, "best" in str(result).split(str(out))[1]) == (5, False)
    for weights in (None, "best"):
        assert tonearm.evaluate(data, out, weights=weights).loss == pytest.approx(result.loss, 1e-4)


@pytest.mark.parametrize(
    ("classes", "metric", "shown"),
    [(3, None, set()), (4, None, {"top-3"}), (6, "kappa", {"top-3", "top-5", "kappa"})],
)
def test_reports_show_only_what_means_something(tmp_path, out, capsys, classes, metric, shown):
    data = write_labelled(tmp_path / "a", np.arange(24) % classes)
    trained = tonearm.train(data, "softmax", out, validation=data, epochs=1, metric=metric)
    scored = tonearm.evaluate(data, out, report=(page := tmp_path / "r.html"))

    def found(text):
        return set(re.findall("top-[35]|kappa", text))

    assert found(str(scored)) == found(page.read_text()) == shown
    assert found(f"{trained}") == found(capsys.readouterr().err) == shown - {"top-5"}


def test_numbers_that_no_folder_has_are_not_counted_as_classes(tmp_path, out):
    pairs = [(tinted(n % 3, n), ("1", "2", "10")[n % 3]) for n in range(12)]
    data = write_folders(tmp_path / "set", pairs)
    trained = tonearm.train(data, "softmax", out, validation=data, epochs=1)
    assert not re.findall("top-[35]", f"{trained} {tonearm.evaluate(data, out)}")
