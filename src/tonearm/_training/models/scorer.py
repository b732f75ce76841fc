"""A model that is ready to score batches, wherever it came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._failures import FailureKind, Refusal
from tonearm._loading.epochs import EpochRunner
from tonearm._progress import progress_bar
from tonearm._recipes.op import Op
from tonearm._training.metrics import Floats
from tonearm._training.run_folder import Run
from tonearm._training.tasks.classification import ClassificationTask
from tonearm._training.tasks.task import Task


@dataclass(frozen=True)
class Scorer:
    description: str
    recipe: list[Op]
    channels: int
    outputs: int
    # From N×H×W×C images to N rows of logits.
    logits: Callable[[npt.NDArray[Any]], Floats]
    names: list[str] | None = None
    synsets: list[str] | None = None
    run: Run | None = None
    # What the logits mean. `task.predictions` turns them into probabilities or values.
    task: Task = field(default_factory=ClassificationTask)

    def name_of(self, label: int) -> str:
        if not self.names or label >= len(self.names):
            # With no names, a class is known by its stored label.
            return str(label + (self.run.label_offset if self.run else 0))
        return self.names[label].partition(",")[0] if self.synsets else self.names[label]

    def score(self, loader: EpochRunner, shown: bool) -> Iterator[tuple[Any, ...]]:
        """Each batch, with logits in place of its images. Its second field is the index."""
        with progress_bar("Scoring", len(loader), shown) as advance:
            for images, indices, *others in loader:
                advance(1)
                if len(indices) == 0:
                    continue
                logits = self.logits(images)
                if not (sound := np.isfinite(logits).all(axis=1)).all():
                    problem = Refusal(FailureKind.MISFIT, "the model's output for it is not finite")
                    table = loader.spec.split.table
                    raise table.error(
                        int(indices[sound.argmin()]), problem, "Check the weights and the recipe."
                    )
                yield logits, indices, *others
