"""A model that is ready to score batches, wherever it came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import UsageError, printable
from tonearm._failures import FailureKind, Refusal
from tonearm._loading.loader import Loader
from tonearm._progress import progress_bar
from tonearm._recipes.op import Op
from tonearm._recipes.text import Recipe, to_ops
from tonearm._training.extras import require_extra
from tonearm._training.metrics import Floats
from tonearm._training.run_folder import Run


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

    def name_of(self, label: int) -> str:
        if not self.names or label >= len(self.names):
            # With no names, a class is known by its stored label.
            return str(label + (self.run.label_offset if self.run else 0))
        return self.names[label].partition(",")[0] if self.synsets else self.names[label]

    def score(self, loader: Loader, shown: bool) -> Iterator[tuple[Any, ...]]:
        """Each batch, with logits in place of its images. Its second field is the index."""
        with progress_bar("Scoring", len(loader), shown) as advance:
            for images, indices, *others in loader:
                advance(1)
                if len(indices) == 0:
                    continue
                logits = self.logits(images)
                if not (sound := np.isfinite(logits).all(axis=1)).all():
                    problem = Refusal(FailureKind.MISFIT, "the model's output for it is not finite")
                    table = loader.dataset._records.table
                    raise table.error(
                        int(indices[sound.argmin()]), problem, "Check the weights and the recipe."
                    )
                yield logits, indices, *others


def open_model(
    model: PathLike, weights: PathLike | None, recipe: Recipe, device: str | None
) -> Scorer:
    path = Path(model).expanduser()
    given = None if recipe is None else to_ops(recipe)
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        require_extra("onnx")
        from tonearm._training.models.onnx_model import open_onnx

        if weights is not None:
            raise UsageError("An ONNX file holds its own weights, so --weights does not apply.")
        return open_onnx(path, given, device)
    if path.is_file():
        raise UsageError(
            f"{printable(path)} is not an ONNX file. Give a run's folder, or a timm model's name "
            "with the file as --weights."
        )
    require_extra("train")
    from tonearm._training.models import torch_model

    if path.is_dir():
        scorer = torch_model.open_run(path, weights, device)
        return scorer if given is None else replace(scorer, recipe=given)
    return torch_model.open_timm(str(model), weights, given, device)
