"""A run folder's description of itself. docs/formats.md gives the format."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._files import replacing
from tonearm._training.metrics import is_higher_better
from tonearm._training.results import EpochResult, epoch_from_json, is_test_split
from tonearm._training.settings import Settings
from tonearm._training.tasks import ClassificationTask, Task, task_as_json, task_from_json

VERSIONS = (1, 2)
DESCRIPTION = "run.json"
LAST, BEST, CHECKPOINT = "last.safetensors", "best.safetensors", "checkpoint.safetensors"


@dataclass
class Run:
    settings: Settings
    # One image after the recipe: [H, W, C], or [values] if it is flattened.
    input_shape: list[int]
    channels: int
    # The model's outputs, and their names: classes, or the columns of a regression.
    num_classes: int
    classes: list[str] | None
    # The model's output for a record is its stored label less this.
    label_offset: int
    validation_split: str | None
    history: list[EpochResult] = field(default_factory=list)
    # Dataset's arguments for the training records.
    reading: dict[str, Any] = field(default_factory=dict)
    image_was_given: bool = False
    float_pixels: bool = False
    # A hash of the validation records, so that a resumed run compares like with like.
    validation_data: str | None = None
    # The run or the file that gave the first weights, as the user named it.
    started_from: str | None = None
    task: Task = field(default_factory=ClassificationTask)
    # The arguments of the MultiLabel or Values that was learned.
    target: dict[str, Any] | None = None
    # For a Slim network, so that the run needs its checkpoint no longer.
    kernel_shapes: dict[str, str] = field(default_factory=dict)

    @property
    def version(self) -> int:
        """1 for as long as the first release would score and resume the run in the same way."""
        settings = self.settings
        is_classic = self.task == ClassificationTask() and settings.metric == "top1"
        has_later_parts = settings.patience or settings.class_weights or self.kernel_shapes
        return 1 if is_classic and not has_later_parts else 2

    @property
    def best(self) -> EpochResult:
        """The latest of the best. With no validation, that is the last."""
        if self.is_watching_a_test_split:
            return self.history[-1]
        return max(reversed(self.history), key=self._merit)

    @property
    def is_watching_a_test_split(self) -> bool:
        """Its scores choose nothing, or the chosen epoch's score on it would be too high."""
        return is_test_split(self.validation_split)

    @property
    def irrelevant_metrics(self) -> set[str]:
        return self.task.irrelevant_metrics(self.num_classes) - {self.settings.metric}

    @property
    def is_out_of_patience(self) -> bool:
        """Matching the best is no improvement."""
        if not self.settings.patience or not self.history:
            return False
        first_best = max(self.history, key=self._merit)
        if self.settings.metric not in first_best.metrics:
            return False
        return len(self.history) - first_best.epoch >= self.settings.patience

    @property
    def is_finished(self) -> bool:
        return len(self.history) >= self.settings.epochs or self.is_out_of_patience

    def _merit(self, epoch: EpochResult) -> float:
        metric = self.settings.metric
        if metric not in epoch.metrics:
            return -math.inf
        return epoch.metrics[metric] if is_higher_better(metric) else -epoch.metrics[metric]

    def as_json(self) -> dict[str, Any]:
        return {"version": self.version, **asdict(self), "task": task_as_json(self.task)}

    def save(self, folder: Path) -> None:
        with replacing(folder / DESCRIPTION) as file:
            file.write(json.dumps(self.as_json(), indent=1).encode() + b"\n")

    @classmethod
    def from_json(cls, stored: dict[str, Any], path: Path) -> "Run":
        """`path` is the file that held it."""
        if (version := stored.pop("version")) not in VERSIONS:
            raise TonearmError(
                f"{printable(path)} has version {version!r}, and this tonearm reads up to "
                f"{VERSIONS[-1]}. Upgrade tonearm."
            )
        stored["settings"] = from_stored(Settings, stored["settings"])
        stored["history"] = [epoch_from_json(epoch) for epoch in stored["history"]]
        stored["task"] = task_from_json(stored["task"]) if version > 1 else ClassificationTask()
        return from_stored(cls, stored)

    @classmethod
    def load(cls, folder: Path) -> "Run":
        path = folder / DESCRIPTION
        try:
            return cls.from_json(json.loads(path.read_bytes()), path)
        except FileNotFoundError:
            raise TonearmError(
                f"{printable(folder)} is not a run: it has no {DESCRIPTION}. Give the folder "
                "that `train` wrote. In `tonearm predict`, it comes before the images."
            ) from None
        except OSError as error:
            raise unreadable(path, error) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TonearmError(f"{printable(path)} is damaged ({printable(error)}).") from None
