import json
import shutil

import pytest
import safetensors.torch
import torch

import tonearm
from support.records import write_records
from support.tasks import lit_row
from support.training import CLASSES, onnx_classifier, tinted, write_folders, write_tinted

# So small a rate that the weights stay as they began.
STILL = {"epochs": 1, "lr": 1e-20, "freeze": True}
HEAD = ("20.weight", "20.bias")


def weights_of(folder, which="last"):
    return safetensors.torch.load_file(folder / f"{which}.safetensors")


def test_the_same_classes_keep_the_head_and_the_recipes(tints, run, out):
    result = tonearm.train(tints, run, out, **STILL)
    torch.testing.assert_close(weights_of(out), weights_of(run, "best"))
    earlier = json.loads((run / "run.json").read_text())["settings"]
    assert (result.model, result.recipe) == ("convnet", earlier["recipe"])
    assert result.top1 == tonearm.evaluate(tints, run).top1


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_other_classes_get_a_new_head(run, out, tmp_path, names):
    pairs = [(tinted(n % len(names), n), names[n % len(names)]) for n in range(18)]
    tonearm.train(write_folders(tmp_path / "other", pairs), run, out, **STILL)
    before, after = weights_of(run, "best"), weights_of(out)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == set(HEAD)
    assert len(after[HEAD[1]]) == len(names)


def test_some_of_the_classes_in_another_order_keep_their_rows_of_the_head(run, out, tmp_path):
    pairs = [(tinted(2 * (n % 2), n), CLASSES[2 * (n % 2)]) for n in range(8)]
    data = write_folders(tmp_path / "two", pairs)
    tonearm.train(data, run, out, classes=["red", "blue"], **STILL)
    for name in HEAD:
        torch.testing.assert_close(weights_of(out)[name], weights_of(run, "best")[name][[2, 0]])


def test_the_new_run_stands_alone(run, out, tmp_path):
    data = write_tinted(tmp_path / "few", train=18, val=6)
    earlier = shutil.copytree(run, tmp_path / "earlier")
    tonearm.train(data, earlier, out, epochs=1)
    shutil.rmtree(earlier)
    assert tonearm.train(data, earlier, out, epochs=2, resume=True).epochs == 2
    assert tonearm.evaluate(data, out).count == 6


def test_a_models_name_comes_before_a_folders(tints, run, tmp_path, monkeypatch):
    shutil.copytree(run, tmp_path / "softmax")
    monkeypatch.chdir(tmp_path)
    assert tonearm.train(tints, "softmax", "a", epochs=1).model == "softmax"
    assert tonearm.train(tints, "./softmax", "b", **STILL).model == "convnet"


def test_an_onnx_file_cannot_be_trained(tints, out, tmp_path):
    path = onnx_classifier(tmp_path / "m.onnx", torch.zeros(48, 3).numpy())
    with pytest.raises(tonearm.UsageError, match="is an ONNX file"):
        tonearm.train(tints, path, out)


def test_a_regression_starts_with_the_same_predictions_on_other_records(task_runs, out):
    data, earlier = task_runs["regression"]
    records, target = tonearm.Dataset(data, "train", label=False), ["price", "depth"]
    tonearm.train(
        records.subset(range(20)), earlier, out, task="regression", target=target, **STILL
    )
    before, after = (tonearm.load_model(one).predict(records) for one in (earlier, out))
    torch.testing.assert_close(after, before)


def test_values_in_another_unit_get_a_new_head(task_runs, out, tmp_path):
    rows = [row | {"price": row["price"] / 1e6} for row in map(lit_row, range(20))]
    data, target = write_records(tmp_path / "millions.tfrecord", rows), ["price", "depth"]
    tonearm.train(data, task_runs["regression"][1], out, task="regression", target=target, **STILL)
    prices = tonearm.load_model(out).predict(tonearm.Dataset(data, label=False))[:, 0]
    assert prices.mean() == pytest.approx(sum(row["price"] for row in rows) / 20, rel=0.1)


def test_another_task_gets_a_new_head_though_the_names_are_the_same(task_runs, run, out):
    tonearm.train(task_runs["multilabel"][0], run, out, task="multilabel", target="tags", **STILL)
    before, after = weights_of(run, "best"), weights_of(out)
    assert {name for name in before if not torch.equal(before[name], after[name])} == set(HEAD)


def test_an_earlier_run_is_scored_on_the_old_classes_once_the_set_has_more(tints, run, tmp_path):
    grown = shutil.copytree(tints, tmp_path / "grown")
    write_folders(grown, [(tinted(0, 1000), f"{split}/white") for split in ("train", "validation")])
    for offset in (None, 0):
        with pytest.raises(tonearm.UsageError, match="evaluate a subset"):
            tonearm.evaluate(grown, run, label_offset=offset)
    data = tonearm.Dataset(grown, "validation")
    old = tonearm.evaluate(data.subset(data.labels < 3), run)
    assert old.loss == pytest.approx(tonearm.evaluate(tints, run).loss)
