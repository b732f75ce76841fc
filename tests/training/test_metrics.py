"""scikit-learn is the oracle, and PyTorch for the losses."""

import numpy as np
import pytest
import torch

from tonearm._training.metrics import Ranking
from tonearm._training.tasks import ClassificationTask, MultiLabelTask, RegressionTask

sk = pytest.importorskip("sklearn.metrics")
pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


def measured(task, outputs, truth):
    outputs = np.float32(outputs)
    metrics, per_class = task.measure(task.scores(outputs, truth, np.arange(len(truth))), str)
    loss = task.loss(0, None, "cpu")(torch.from_numpy(outputs), torch.from_numpy(truth))
    assert metrics.pop("loss") == pytest.approx(loss.item(), rel=1e-4)
    return metrics, per_class


@pytest.mark.parametrize("classes", [2, 7])
def test_classification(classes):
    rng = np.random.default_rng(classes)
    labels = rng.choice(classes, 300, p=(p := 0.6 ** np.arange(classes)) / p.sum())
    logits = rng.normal(size=(300, classes)) + np.eye(classes)[labels]
    task = ClassificationTask()
    metrics, _ = measured(task, logits, labels)
    chances, predicted = task.predictions(np.float32(logits)), logits.argmax(1)
    ranked = chances if classes > 2 else chances[:, 1]
    expected = {
        "top1": sk.accuracy_score(labels, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "f1": sk.f1_score(labels, predicted, average="macro"),
        "kappa": sk.cohen_kappa_score(labels, predicted, weights="quadratic"),
        "auc": sk.roc_auc_score(labels, ranked, multi_class="ovr"),
        "map": sk.average_precision_score(np.eye(classes)[labels], chances),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_classes_that_are_absent_or_only_predicted():
    labels, predicted = np.array([0, 0, 1, 5, 5, 5]), np.array([0, 3, 1, 5, 0, 5])
    metrics, per_class = measured(ClassificationTask(), np.eye(7)[predicted], labels)
    assert [result.label for result in per_class] == [0, 1, 5]
    assert [metrics[name] for name in ("f1", "balanced_accuracy", "kappa")] == pytest.approx(
        [
            sk.f1_score(labels, predicted, average="macro"),
            sk.balanced_accuracy_score(labels, predicted),
            sk.cohen_kappa_score(labels, predicted, weights="quadratic"),
        ]
    )


def test_undefined_metrics_are_left_out():
    metrics, _ = measured(ClassificationTask(), np.eye(2)[[0, 0]], np.array([0, 0]))
    assert not {"auc", "kappa"} & metrics.keys()
    metrics, _ = measured(ClassificationTask(), np.eye(501)[:2], np.array([0, 1]))
    assert not {"auc", "map"} & metrics.keys()
    metrics, _ = measured(RegressionTask(), [[1], [3]], np.float32([[2.5], [2.5]]))
    assert metrics.keys() == {"rmse", "mae"}


@pytest.mark.parametrize("scale", [1, 1000])
def test_multi_label_with_ties_large_logits_and_an_absent_class(scale):
    rng = np.random.default_rng(0)
    truth = np.float32(rng.random((200, 5)) < (0.5, 0.2, 0.05, 0.9, 0))
    logits = (np.round(rng.normal(size=truth.shape) + 2 * truth) - 0.5) * scale
    metrics, per_class = measured(MultiLabelTask(), logits, truth)
    chosen = logits > 0
    assert metrics == pytest.approx(
        {
            "auc": sk.roc_auc_score(truth[:, :4], logits[:, :4]),
            "map": sk.average_precision_score(truth[:, :4], logits[:, :4]),
            "f1": sk.f1_score(truth, chosen, average="macro", zero_division=np.nan),
            "micro_f1": sk.f1_score(truth, chosen, average="micro"),
            "balanced_accuracy": np.mean(
                [sk.balanced_accuracy_score(truth[:, n], chosen[:, n]) for n in range(4)]
            ),
        },
        abs=1e-12,
    )
    assert (per_class[4].count, per_class[4].metrics) == (0, {"f1": 0})


def test_the_curves():
    rng = np.random.default_rng(1)
    truth, scores = rng.random(80) < 0.3, np.round(rng.normal(size=80), 1)
    ranking = Ranking.of(truth, scores)
    roc = sk.roc_curve(truth, scores, drop_intermediate=False)[:2]
    precision, recall, _ = sk.precision_recall_curve(truth, scores)
    np.testing.assert_allclose(ranking.roc_curve(), roc)
    np.testing.assert_allclose(ranking.precision_curve(), (recall[::-1], precision[::-1]))


def test_regression_is_in_the_targets_own_units():
    rng = np.random.default_rng(2)
    mean, std = [5e5, -0.01], [1e5, 0.003]
    standard = rng.normal(size=(150, 2))
    truth = np.float32(standard * std + mean)
    outputs = np.float32(standard + rng.normal(size=standard.shape) / 3)
    metrics, _ = measured(RegressionTask(mean, std), outputs, truth)
    predicted, truth = np.float64(outputs) * std + mean, np.float64(truth)
    assert metrics == pytest.approx(
        {
            "rmse": sk.root_mean_squared_error(truth, predicted),
            "mae": sk.mean_absolute_error(truth, predicted),
            "r2": sk.r2_score(truth, predicted),
        }
    )


def test_regression_on_grades_has_the_kappa_of_its_rounded_predictions():
    rng = np.random.default_rng(3)
    grades = np.float32(rng.integers(0, 5, (100, 1)))
    outputs = grades + rng.normal(size=grades.shape)
    metrics, _ = measured(RegressionTask(), outputs, grades)
    rounded = np.clip(np.round(outputs), 0, 4)
    expected = sk.cohen_kappa_score(grades.ravel(), rounded.ravel(), weights="quadratic")
    assert metrics["kappa"] == pytest.approx(expected)
