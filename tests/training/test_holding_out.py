"""Data with no validation split needs no other step, and is scored on unseen images."""

import csv

import pytest

import tonearm
from support.records import write_records
from support.tasks import lit_row
from support.training import CLASSES, tinted, write_folders


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """Class folders in which each image is there twice, as files 2n and 2n + 1."""
    pairs = [(tinted(n // 2 % 3, n // 2, 4), CLASSES[n // 2 % 3]) for n in range(240)]
    return write_folders(tmp_path_factory.mktemp("twice"), pairs)


def test_a_tenth_is_held_out_with_its_copies_and_is_what_eval_scores(twice, out, tmp_path, capsys):
    trained = tonearm.train(twice, "softmax", out, epochs=1)
    scored = tonearm.evaluate(twice, out, predictions=tmp_path / "rows.csv")
    assert (trained.validation_split, scored.split) == ("held-out", "held-out")
    assert (scored.loss, scored.is_training_data) == (pytest.approx(trained.loss, rel=1e-4), False)
    assert [entry.count for entry in scored.per_class] == [8, 8, 8]
    assert "216 records in 3 classes" in capsys.readouterr().err
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    numbers = {int(row["filename"][-7:-4]) for row in rows}
    assert numbers == {number ^ 1 for number in numbers}
    assert tonearm.evaluate(tonearm.Dataset(twice), out).count == 240


def test_a_resumed_run_holds_out_the_same_records(twice, tmp_path):
    settings = {"schedule": "constant", "val_fraction": 0.3, "seed": 5}
    whole = tonearm.train(twice, "softmax", tmp_path / "a", epochs=2, **settings)
    tonearm.train(twice, "softmax", tmp_path / "b", epochs=1, **settings)
    resumed = tonearm.train(twice, "softmax", tmp_path / "b", epochs=2, resume=True)
    assert resumed.metrics == whole.metrics


def test_nothing_is_held_out_of_what_the_user_chose_to_train_on(twice, tmp_path):
    (named := tmp_path / "train").symlink_to(twice)
    calls = [(tonearm.Dataset(twice), None), (named, None), (twice, 0)]
    for number, (data, fraction) in enumerate(calls):
        result = tonearm.train(
            data, "softmax", tmp_path / f"{number}", epochs=1, val_fraction=fraction
        )
        assert result.validation_split is None


@pytest.mark.parametrize(("task", "target"), [("multilabel", "tags"), ("regression", "price")])
def test_tags_and_values_are_held_out_too(tmp_path, out, task, target):
    data = write_records(tmp_path / "a", map(lit_row, range(40)))
    options = {"task": task, "target": target, "val_fraction": 0.25, "epochs": 1}
    trained, scored = tonearm.train(data, "softmax", out, **options), tonearm.evaluate(data, out)
    assert (scored.count, scored.metrics) == (10, pytest.approx(trained.metrics, rel=1e-4))
