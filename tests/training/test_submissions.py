"""`predict` for a competition: augmentation, ensembles, columns, tracing and embeddings."""

import csv
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.tasks import TAGS, lit_row
from tonearm._cli import app

TASKS = ["classification", "multilabel", "regression"]


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """Seven records in two shards."""
    folder = tmp_path_factory.mktemp("unlabelled")
    for shard, seeds in enumerate([range(4), range(4, 7)]):
        rows = (
            {"image/encoded": lit_row(n)["image/encoded"], "image/filename": f"test/{n}.png"}
            for n in seeds
        )
        write_records(folder / f"test-{shard:05d}-of-00002", rows)
    return folder


@pytest.fixture
def table(tmp_path):
    """Predicts, and gives the CSV file's columns."""

    def predict(data, model, **options):
        tonearm.predict(data, model, predictions=tmp_path / "out.csv", **options)
        header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    return predict


def numbers(columns):
    return np.array(list(columns.values())[1:], float).T


@pytest.mark.parametrize(
    ("task", "tta"),
    [("classification", "flip"), ("multilabel", "flips"), ("regression", "dihedral")],
)
def test_augmentation_is_the_mean_over_flipped_images(task_runs, table, tmp_path, task, tta):
    model = tonearm.load_model(folder := task_runs[task][1])
    image = textured(*[16 if task == "classification" else 8] * 2)
    copies = {
        "flip": [image, image[:, ::-1]],
        "flips": [image, image[:, ::-1], image[::-1], image[::-1, ::-1]],
        "dihedral": [np.rot90(p, turns) for p in (image, image[::-1]) for turns in range(4)],
    }[tta]
    (path := tmp_path / "a.png").write_bytes(encode(image, "PNG"))
    actual = numbers(table(path, folder, tta=tta, probabilities=True))
    np.testing.assert_allclose(actual[0], model.predict(copies).mean(axis=0), rtol=1e-4)
    assert not np.allclose(actual, model.predict(image), rtol=1e-4, atol=0)


@pytest.mark.parametrize("task", TASKS)
def test_an_ensemble_is_the_mean_of_its_models(task_runs, unlabelled, table, out, task):
    data, first = task_runs[task]
    target = {"multilabel": "tags", "regression": ["price", "depth"]}.get(task)
    tonearm.train(data, "softmax", out, task=task, target=target, size=4, epochs=1)
    each = [tonearm.load_model(one).predict(tonearm.Dataset(unlabelled)) for one in (first, out)]
    actual = numbers(table(unlabelled, [first, out], probabilities=True, batch_size=3))
    np.testing.assert_allclose(actual, np.mean(each, axis=0), rtol=1e-4)


def test_an_ensemble_matches_classes_by_name(task_runs, unlabelled, table, tmp_path):
    tagger = task_runs["multilabel"][1]
    other = shutil.copytree(tagger, tmp_path / "reversed")
    weights = safetensors.numpy.load_file(other / "best.safetensors")
    reversed_weights = {name: values[::-1].copy() for name, values in weights.items()}
    safetensors.numpy.save_file(reversed_weights, other / "best.safetensors")
    described = json.loads((other / "run.json").read_text())

    def rename(names):
        described["outputs"]["names"] = dict(enumerate(names))
        (other / "run.json").write_text(json.dumps(described))

    rename(TAGS[::-1])
    alone, both = (table(unlabelled, m, probabilities=True) for m in (tagger, [tagger, other]))
    np.testing.assert_allclose(numbers(both), numbers(alone), rtol=1e-4)

    rename(["blue", "green", "pink"])
    with pytest.raises(tonearm.UsageError, match="classes differ: pink, red"):
        tonearm.predict(unlabelled, [tagger, other])
    with pytest.raises(tonearm.UsageError, match="the multilabel task"):
        tonearm.predict(unlabelled, [tagger, task_runs["classification"][1]])


def test_files_of_one_name_need_their_paths_as_ids(run, tmp_path, table):
    for folder in "ab":
        (tmp_path / "loose" / folder).mkdir(parents=True)
        (tmp_path / "loose" / folder / "0.png").write_bytes(lit_row(0)["image/encoded"])
    with pytest.raises(tonearm.UsageError, match="have the same name"):
        table(tmp_path / "loose", run, columns="id,label")
    assert len(set(table(tmp_path / "loose", run, columns="id=id,label")["id"])) == 2


def test_a_submission_has_the_columns_that_are_asked_for(run, unlabelled, table):
    model = tonearm.load_model(run)
    chances = model.predict(tonearm.Dataset(unlabelled))
    best = chances.argmax(axis=1)
    # As a spreadsheet saves a sample submission's first line.
    assert table(unlabelled, run, columns='\ufeff"Image Id", label\r\n') == {
        "Image Id": [f"{n}.png" for n in range(7)],
        "label": [model.classes[label] for label in best],
    }
    columns = table(unlabelled, run, columns="id=stem,n=prediction,target=red,blue")
    assert list(columns) == ["id", "n", "target", "blue"]
    assert columns["id"] == list("0123456")
    np.testing.assert_allclose(numbers(columns), np.c_[best, chances[:, [2, 0]]], rtol=1e-4)
    with pytest.raises(tonearm.UsageError, match="nothing called 'pink'"):
        table(unlabelled, run, columns="id,red,pink")


def test_tags_and_values_in_a_submission(task_runs, unlabelled, table):
    tagger, regressor = (task_runs[task][1] for task in TASKS[1:])
    chances, values = (
        tonearm.load_model(one).predict(tonearm.Dataset(unlabelled)) for one in (tagger, regressor)
    )
    expected = [" ".join(np.array(TAGS)[row >= 0.5]) for row in chances]
    assert any(" " in tags for tags in expected)
    assert table(unlabelled, tagger, columns="image,tags")["tags"] == expected
    columns = table(unlabelled, regressor, columns={"id": "name", "y": "depth", "x": "price"})
    np.testing.assert_allclose(numbers(columns), values[:, ::-1], rtol=1e-6)
    first = tonearm.predict(unlabelled, regressor).predictions[0]
    assert (first.classes, first.values) == (["price", "depth"], pytest.approx(values[0]))


def test_rows_lead_to_their_records_even_from_a_subset(run, unlabelled, table):
    columns = table(tonearm.Dataset(unlabelled).subset([6, 1, 4]), run, trace=True)
    assert columns["index"] == ["6", "1", "4"]
    places = zip(columns["filename"], columns["shard"], columns["record"], strict=True)
    for filename, shard, record in places:
        example = list(tonearm.read_examples(shard))[int(record)]
        assert example["image/filename"] == [filename.encode()]


def test_the_command_writes_embeddings_in_the_order_of_its_rows(run, unlabelled, tmp_path):
    path = tmp_path / "features.npy"
    flags = ["--embeddings", path, "--batch-size", 3, "--tta", "flip"]
    result = CliRunner().invoke(
        app, list(map(str, ["predict", "--model", run, unlabelled, *flags]))
    )
    assert result.stdout.startswith("Wrote 7 embeddings to ")
    expected = tonearm.load_model(run).embed(tonearm.Dataset(unlabelled))
    np.testing.assert_allclose(np.load(path), expected, atol=1e-5)
    with pytest.raises(tonearm.UsageError, match="takes one model"):
        tonearm.predict(unlabelled, [run, run], embeddings=path)
