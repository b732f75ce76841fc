"""A model that is ready to score batches, wherever it came from."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._dataset.split import Split
from tonearm._errors import FailureKind, UnsupportedRecord, UsageError, option, printable
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._progress import progress_bar
from tonearm._recipes.op import Op
from tonearm._recipes.plan import rescaled
from tonearm._records.features import Numbers
from tonearm._schema.class_map import ClassMap
from tonearm._schema.schema import Schema
from tonearm._training.data import FILL_GAPS, Input, read_as, with_channels
from tonearm._training.metrics import Flags, Floats
from tonearm._training.runs import Outputs, Run
from tonearm._training.tasks import ClassificationTask, MultiLabelTask, Task


@dataclass(frozen=True)
class Scorer:
    description: str
    recipe: list[Op]
    channels: int
    # Empty for a model that has no head, and gives only features.
    outputs: Outputs
    # One image after the recipe: (H, W, C), or (values,) after `flatten`.
    input_shape: Sequence[int]
    # From N×H×W×C images to N rows of logits.
    logits: Callable[[npt.NDArray[Any]], Floats]
    # The same, with a row of the head's inputs for each image.
    logits_and_features: Callable[[npt.NDArray[Any]], tuple[Floats, Floats]]
    run: Run | None = None
    # How its training data was read, if that is known.
    schema: Schema | None = None
    # What the logits mean. `task.predictions` turns them into probabilities or values.
    task: Task = field(default_factory=ClassificationTask)
    # The PyTorch module and its Architecture, unless the model is an ONNX file.
    network: Any = None
    architecture: Any = None
    # Whether `logits` gives probabilities already, as another program's ONNX file may.
    ends_in_sigmoid: Callable[[], bool] = lambda: False

    def open(self, data: Input, name: str | None, preferred: Sequence[str]) -> Split:
        split = data.open(name, preferred, self.schema)
        return split if self.schema else with_channels(split, self.channels)

    def reading(self, split: Split) -> Split:
        """The same records, with their pixels as the model takes them."""
        if self.schema:
            return read_as(self.schema.image, split)
        return with_channels(split, self.channels)

    def loader(
        self, split: Split, batch_size: int, fields: Sequence[str], threads: int | None = None
    ) -> EpochRunner:
        """Its first field is the image."""
        wanted = self.schema.image.output_range if self.schema else None
        recipe = rescaled(self.recipe, wanted, split.image.output_range)
        plans = plans_of(recipe, split.image)
        return EpochRunner(
            LoaderSpec(split, batch_size, plans, ("image", *fields), threads=threads)
        )

    def for_task(self, task: Task) -> "Scorer":
        """For a model that does not say what it was trained for."""
        scorer = replace(self, task=task)
        if not (isinstance(task, MultiLabelTask) and self.ends_in_sigmoid()):
            return scorer

        def logits_and_features(images: npt.NDArray[Any]) -> tuple[Floats, Floats]:
            chances, features = self.logits_and_features(images)
            return _log_odds(chances), features

        return replace(
            scorer,
            logits=lambda images: _log_odds(self.logits(images)),
            logits_and_features=logits_and_features,
        )

    def require_head(self) -> None:
        if not self.outputs:
            raise UsageError(
                f"{printable(self.description)}: the model has no classifier, so it gives only "
                f"embeddings. Give one with {option('weights')}, or train one with `tonearm train`."
            )

    def score(self, loader: EpochRunner, shown: bool) -> Iterator[tuple[Any, ...]]:
        """Each batch, with logits in place of its images. Its second field is the index."""
        with progress_bar("Scoring", len(loader), shown) as advance:
            for images, indices, *others in loader:
                advance(1)
                if len(indices) == 0:
                    continue
                require_finite_pixels(images, indices, loader.spec.split)
                logits = self.logits(images)
                require_finite(logits, indices, loader.spec.split)
                yield logits, indices, *others


def _log_odds(chances: Floats) -> Floats:
    # The nearest that float32 comes to 0 and to 1.
    clipped = np.clip(chances.astype(np.float64), 1e-38, 1 - 2.0**-24)
    return np.log(clipped / (1 - clipped)).astype(np.float32)


def have_gaps(images: npt.NDArray[Any]) -> Flags:
    """Pixels that are not finite need not show in the outputs, since a maximum may skip NaN."""
    return np.asarray(~np.isfinite(images).all(axis=tuple(range(1, images.ndim))))


def require_finite_pixels(images: npt.NDArray[Any], indices: Numbers, split: Split) -> None:
    if len(bad := indices[have_gaps(images)]):
        problem = UnsupportedRecord(FailureKind.MISFIT, "its pixels are not all finite")
        raise split.source.error(int(bad[0]), problem, FILL_GAPS)


def require_finite(rows: Floats, indices: Numbers, split: Split) -> None:
    if not (is_finite := np.isfinite(rows).all(axis=1)).all():
        problem = UnsupportedRecord(FailureKind.MISFIT, "the model's output for it is not finite")
        record = int(indices[is_finite.argmin()])
        raise split.source.error(record, problem, "Check the weights and the recipe.")


def outputs_of_head(width: int) -> Outputs:
    """For a model that does not name its outputs. Some widths are ImageNet's."""
    synsets, names = imagenet_classes(width) or (None, ())
    return Outputs(ClassMap(names, width), synsets=synsets)


def imagenet_classes(outputs: int) -> tuple[list[str], list[str]] | None:
    """Synsets and names for a head of 1,000, or of 1,001 with a background class first."""
    # Found without importing timm, which an ONNX model has no other use for.
    spec = importlib.util.find_spec("timm")
    if outputs not in (1000, 1001) or spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent / "data" / "_info"
    try:
        synsets = (folder / "imagenet_synsets.txt").read_text("utf-8").split()
        lines = (folder / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    except FileNotFoundError:
        return None
    lemmas = dict(line.split("\t") for line in lines)
    background = ["background"] if outputs == 1001 else []
    return background + synsets, background + [lemmas[synset] for synset in synsets]
