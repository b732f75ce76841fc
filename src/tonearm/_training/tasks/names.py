"""Tasks by name, and as a run stores them."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tonearm._checks import from_stored
from tonearm._training.tasks.classification import ClassificationTask
from tonearm._training.tasks.multi_label import MultiLabelTask
from tonearm._training.tasks.regression import RegressionTask
from tonearm._training.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (ClassificationTask, MultiLabelTask, RegressionTask)
}


def task_as_json(task: Task) -> dict[str, Any]:
    return {"name": task.name, **asdict(task)}


def task_from_json(stored: Mapping[str, Any]) -> Task:
    return from_stored(TASKS[stored["name"]], stored)
