"""Multi-label and regression, from records to a report."""

import csv
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import tonearm
from support.records import write_records
from support.tasks import TAGS, lit_row, write_lit
from support.training import onnx_classifier, tinted, write_folders
from tonearm import targets
from tonearm._cli import app
from tonearm._training import evaluate as evaluate_module
from tonearm._training import truth
from tonearm._training.process_group import ProcessGroup

sk = pytest.importorskip("sklearn.metrics")

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = {"epochs": 4, "lr": 0.01}


@pytest.fixture(scope="module")
def lit(tmp_path_factory):
    return write_lit(tmp_path_factory.mktemp("lit"))


@pytest.fixture(scope="module")
def tagger(tmp_path_factory, lit):
    folder = tmp_path_factory.mktemp("tagger")
    return tonearm.train(lit, "softmax", folder, task="multilabel", target="tags", **QUICK)


@pytest.fixture(scope="module")
def regressor(tmp_path_factory, lit):
    target = targets.Values(("price", "depth"))
    settings = {"recipe": "normalize(0.25, 0.2)", "epochs": 4}
    return tonearm.train(
        lit, "softmax", tmp_path_factory.mktemp("values"), target=target, **settings
    )


def columns_of(path):
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_tags_are_learned_and_scored_as_scikit_learn_scores_the_csv(lit, tagger, tmp_path):
    table, report = tmp_path / "p.csv", tmp_path / "r.html"
    result = tonearm.evaluate(lit, tagger.out, predictions=table, report=report)
    assert (result.task, result.top1, tagger.metric) == ("multilabel", None, "map")
    assert result.metrics["map"] > 0.95
    assert result.metrics == pytest.approx(tagger.best_metrics, rel=1e-4)
    columns = columns_of(table)
    tags = [lit_row(1000 + n)["tags"] for n in range(40)]
    assert [cell.split() for cell in columns["label"]] == tags
    truth = [[tag in own for tag in TAGS] for own in tags]
    chances = np.float64([columns[tag] for tag in TAGS]).T
    assert result.metrics["auc"] == pytest.approx(sk.roc_auc_score(truth, chances))
    assert result.metrics["f1"] == pytest.approx(sk.f1_score(truth, chances > 0.5, average="macro"))
    assert "ROC and precision curves" in report.read_text()
    assert re.search(r"mAP [01]\.\d+ +AUC", str(result))


def test_values_of_any_scale_are_learned_and_reported_in_their_units(lit, regressor, tmp_path):
    table, report = tmp_path / "p.csv", tmp_path / "r.html"
    result = tonearm.evaluate(lit, regressor.out, predictions=table, report=report)
    columns = columns_of(table)
    for column, name in zip(result.per_class, ("price", "depth"), strict=True):
        truth = np.float32([lit_row(1000 + n)[name] for n in range(40)])
        assert np.array_equal(np.float32(columns[f"label:{name}"]), truth)
        rmse = sk.root_mean_squared_error(truth, np.float64(columns[f"prediction:{name}"]))
        assert (column.name, column.metrics["rmse"]) == (name, pytest.approx(rmse, rel=1e-4))
        assert column.metrics["r2"] > 0.8
    assert regressor.best_metrics["rmse"] == min(e.metrics["rmse"] for e in regressor.history)
    page = report.read_text()
    assert (page.count('alt="Predicted against true'), page.count("image/jpeg")) == (2, 24)


def test_a_step_follows_the_formula_for_weighted_tags(lit, out):
    data = tonearm.Dataset(lit, "train", targets={"t": targets.MultiLabel("ids")}).subset(range(16))
    sgd = {"optimizer": "sgd", "lr": 0.5, "schedule": "constant", "batch_size": 16, "epochs": 1}
    tonearm.train(data, "softmax", out, recipe="unit", class_weights=[1, 2, 5], **sgd)
    ((images, truth),) = tonearm.Loader(data, 16, "unit", fields=("image", "t"))
    positives = truth * [1, 2, 5]
    # The head starts at each class's weighted prior.
    chances = positives.mean(0) / (positives + 1 - truth).mean(0)
    errors = chances * (1 - truth) - (1 - chances) * positives
    expected = -0.5 * errors.T @ images.reshape(16, -1) / truth.size
    weights = load_file(out / "last.safetensors")["linear.weight"]
    np.testing.assert_allclose(weights, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "task", "names"),
    [
        (["--target", 'x=MultiLabel("ids", classes=["b", "g", "r"])'], "multilabel", "b g r"),
        (["--target", "MultiLabel('ids')", "--class-weights"], "multilabel", "0 1 2"),
        (["--task", "regression", "--target", "price,depth"], "regression", "price depth"),
        (["--task", "regression", "--label", "grade", "--metric", "QWK"], "regression", "grade"),
    ],
)
def test_the_commands(lit, out, flags, task, names):
    trained = command("train", lit, "--model", "softmax", "--out", out, "--epochs", 1, *flags)
    scored = command("eval", lit, "--model", out)
    assert (trained["task"], scored["task"]) == (task, task)
    assert scored["metrics"] == pytest.approx(trained["metrics"], rel=1e-4)
    assert [result["name"] for result in scored["per_class"]] == names.split()


@pytest.mark.parametrize(("task", "target"), [("multilabel", "tags"), ("regression", "price")])
def test_the_default_recipe_cannot_falsify_the_truth(tmp_path, out, task, target):
    data = write_records(tmp_path / "a.tfrecord", (lit_row(n, side=72) for n in range(16)))
    recipe = tonearm.train(data, "convnet", out, task=task, target=target, epochs=1, size=8).recipe
    assert "crop" not in recipe
    assert ("flip" in recipe) == (task == "multilabel")


def test_columns_are_matched_by_name(lit, tagger, regressor, tmp_path):
    expected = tonearm.evaluate(lit, regressor.out).metrics
    assert tonearm.evaluate(lit, regressor.out, target=["depth", "price"]).metrics == expected
    with pytest.raises(tonearm.UsageError, match="predicts depth"):
        tonearm.evaluate(lit, regressor.out, target="price")

    # Without the first tag, these records number the others from 0.
    rows = [row for row in map(lit_row, range(60)) if "blue" not in row["tags"]]
    result = tonearm.evaluate(write_records(tmp_path / "a", rows), tagger.out)
    assert (result.per_class[0].count, result.metrics["map"] > 0.95) == (0, True)
    assert "1 of 3 classes have no record" in str(result)
    with pytest.raises(tonearm.UsageError, match=r"no output for .*: pink"):
        tonearm.evaluate(write_records(tmp_path / "b", [rows[0] | {"tags": ["pink"]}]), tagger.out)


def test_values_under_other_names_are_compared_only_when_asked(lit, regressor):
    target = targets.Values(("grade", "grade2"))
    rows = (row | {"grade2": 1.0} for row in map(lit_row, range(4)))
    data = tonearm.Dataset(write_records(lit.with_name("renamed"), rows), targets={"v": target})
    with pytest.raises(tonearm.UsageError, match=r'pass target=\["grade", "grade2"\]'):
        tonearm.evaluate(data, regressor.out)
    assert tonearm.evaluate(data, regressor.out, target=["grade", "grade2"]).count == 4


def test_joined_sets_number_their_tags_by_name(lit, tmp_path, out):
    rows = [row for row in map(lit_row, range(200, 240)) if "blue" not in row["tags"]]
    sources = (lit / "train.tfrecord", write_records(tmp_path / "a", rows))
    parts = [tonearm.Dataset(s, targets={"t": targets.MultiLabel("tags")}) for s in sources]
    tonearm.train(tonearm.concat(parts), "softmax", out, **QUICK)
    assert tonearm.evaluate(lit, out).metrics["map"] > 0.95


def test_the_statistics_of_many_tags_take_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(truth, "_MAX_VALUES_AT_A_TIME", 20)
    data = tonearm.Dataset(write_records(tmp_path / "a", map(lit_row, range(40))))
    sizes, of = [], truth.Moments.of
    monkeypatch.setattr(truth.Moments, "of", lambda rows: sizes.append(rows.size) or of(rows))
    found = truth.with_truth(data._split, targets.MultiLabel("tags"), ProcessGroup())
    rows = np.array([[tag in lit_row(n)["tags"] for tag in TAGS] for n in range(40)])
    np.testing.assert_allclose([found.mean, found.std], [rows.mean(0), rows.std(0)])
    assert max(sizes) <= 20


def test_scores_that_cannot_fit_in_memory_are_refused_before_training(lit, out, monkeypatch):
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda n: 0 if n == "SC_PHYS_PAGES" else sysconf(n))
    with pytest.raises(tonearm.UsageError, match="Scoring 40 records on 3 outputs needs"):
        tonearm.train(lit, "softmax", out, task="multilabel", target="tags")
    assert not out.exists()


def test_a_model_from_elsewhere_is_told_its_task(lit, tmp_path):
    pytest.importorskip("onnxruntime")
    # Output 0 is the mean of the red channel, scaled as `price` is, less the constant.
    weights = np.tile([[10_000 / 64], [0], [0]], (64, 3)) * [1, 0, 0]
    model = onnx_classifier(tmp_path / "m.onnx", weights, ("N", 8, 8, 3))
    target = ["price", "depth", "grade"]
    result = tonearm.evaluate(lit, model, recipe="resize(8)", task="regression", target=target)
    assert result.per_class[0].metrics["mae"] == pytest.approx(2_000_000, rel=0.01)


def test_an_unlabelled_test_split_is_not_validated_on(tmp_path, tagger):
    write_records(tmp_path / "data" / "train.tfrecord", map(lit_row, range(16)))
    for number, changes in enumerate([{"tags": [], "price": 0.0}, {"tags": None, "price": None}]):
        rows = [lit_row(n) | changes for n in range(4)]
        rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
        write_records(tmp_path / "data" / "test.tfrecord", rows)
        for target in (targets.MultiLabel("tags"), targets.Values("price")):
            folder = tmp_path / f"{target.key}{number}"
            result = tonearm.train(tmp_path / "data", "softmax", folder, target=target, epochs=1)
            assert result.validation_split is None
        for target in (None, "tags"):
            with pytest.raises(tonearm.TonearmError, match=r"a label under|needs a target|'tags'"):
                tonearm.evaluate(tmp_path / "data", tagger.out, target=target)


def test_a_value_that_is_not_finite_names_its_record_or_is_skipped(tmp_path, out):
    rows = [lit_row(n) | ({"price": np.nan} if n == 5 else {}) for n in range(20)]
    path, options = write_records(tmp_path / "a", rows), {"task": "regression", "target": "price"}
    with pytest.raises(tonearm.RecordError, match=r"record 5 .*holds nan"):
        tonearm.train(path, "softmax", out, **options)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        tonearm.train(path, "softmax", out, on_error="skip", epochs=1, **options)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        result = tonearm.evaluate(path, out, on_error="skip")
    assert (result.count, result.skipped) == (19, [5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "regresion"}, "Did you mean 'regression'"),
        ({"task": "regression"}, "needs a target.*price"),
        ({"target": "price"}, "Say what price holds"),
        ({"task": "regression", "target": "prise"}, "prise"),
        ({"task": "multilabel", "target": targets.Values("price")}, "for regression"),
        ({"target": targets.Mask("ids")}, "loop of your own"),
        ({"target": targets.Values("price"), "metric": "auc"}, "Choose from: rmse"),
        ({"target": targets.Values("price"), "class_weights": True}, "does not apply"),
        ({"target": targets.MultiLabel("tags"), "balanced": True}, "does not apply"),
        ({"target": targets.MultiLabel("tags"), "class_weights": {"pink": 2}}, "names pink"),
    ],
)
def test_a_wrong_call_leaves_no_folder(lit, out, options, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.train(lit, "softmax", out, **options)
    assert not out.exists()


def test_a_run_keeps_its_task_and_its_target(lit, regressor, out):
    shutil.copytree(regressor.out, out)
    with pytest.raises(tonearm.UsageError, match="trained for the regression task"):
        tonearm.evaluate(lit, out, task="multilabel", target="tags")
    with pytest.raises(tonearm.UsageError, match="another target: price, depth"):
        tonearm.train(lit, "softmax", out, resume=True, target=["depth", "price"])


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_a_version_2_run_evaluates_and_resumes(out, task):
    """Users' runs depend on these fixtures, which stopped in mid-epoch. Never regenerate them."""
    data = FIXTURES / "run-v2" / "data"
    shutil.copytree(FIXTURES / "run-v2" / task, out)
    stored = json.loads((out / "run.json").read_text())
    with pytest.warns(tonearm.TonearmWarning, match="unfinished"):
        scored = tonearm.evaluate(data, out)
    assert scored.metrics == pytest.approx(stored["history"][0]["metrics"], rel=1e-4)
    resumed = tonearm.train(data, "softmax", out, resume=True)
    names = ("recipe", "epochs", "batch_size", "lr", "weight_decay", "class_weights")
    settings = {name: stored["settings"][name] for name in names}
    key = stored["target"]["key"]
    whole = tonearm.train(data, "softmax", out.with_name("w"), task=task, target=key, **settings)
    assert resumed.metrics == pytest.approx(whole.metrics, rel=1e-4)


class ThreadRank(ProcessGroup):
    """A rank that is a thread of this process, which costs no new interpreter."""

    def __init__(self, rank, outcomes, barrier):
        self.rank, self.size, self.leads = rank, len(outcomes), rank == 0
        self._outcomes, self._barrier = outcomes, barrier

    def gather(self, work):
        self._outcomes[self.rank] = work()
        self._barrier.wait()
        gathered = list(self._outcomes)
        self._barrier.wait()
        return gathered


def test_ranks_give_exactly_the_metrics_of_one_process(lit, tagger, regressor, monkeypatch):
    def score():
        return [tonearm.evaluate(lit, run.out, batch_size=6) for run in (tagger, regressor)]

    alone, local = score(), threading.local()
    outcomes, barrier = [None] * 3, threading.Barrier(3, timeout=60)
    monkeypatch.setattr(evaluate_module, "joined_group", lambda *_: nullcontext(local.group))

    def score_as(rank):
        local.group = ThreadRank(rank, outcomes, barrier)
        return score()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(score_as, range(3))) == [alone] * 3


def test_a_few_named_tags_are_not_taken_for_a_models_first_outputs(tmp_path, out):
    data = write_records(tmp_path / "a", (lit_row(n) | {"ids": [n % 2 * 7]} for n in range(8)))
    tonearm.train(data, "softmax", out, task="multilabel", target="ids", epochs=1)
    named = write_records(tmp_path / "b", (lit_row(n) | {"ids": [n % 2]} for n in range(8)))
    assert tonearm.evaluate(named, out).count == 8
    with pytest.raises(tonearm.UsageError, match="2 columns, and the model has 8 outputs"):
        tonearm.evaluate(named, out, target=targets.MultiLabel("ids", classes=["0", "7"]))


def test_a_file_of_labels_that_was_left_out_is_asked_for(tmp_path, out):
    images = write_folders(tmp_path, [(tinted(0, n), "images") for n in range(4)]) / "images"
    rows = "".join(f"{n:03}.png,{n}.5\n" for n in range(4))
    (ages := tmp_path / "ages.csv").write_text(f"file,age\n{rows}")
    tonearm.train(images, "softmax", out, labels=ages, task="regression", epochs=1)
    with pytest.raises(tonearm.UsageError, match="labels="):
        tonearm.evaluate(images, out)
    with pytest.raises(tonearm.UsageError, match="labels="):
        tonearm.train(images, "softmax", out, resume=True)
