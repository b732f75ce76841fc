"""A run folder as a model: to score with, or to start another run from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import TonearmError, UsageError, counted, option, printable, warn
from tonearm._recipes.op import Op
from tonearm._recipes.text import to_ops
from tonearm._storage.places import local_path
from tonearm._training.models.networks import load_weights, read_weights
from tonearm._training.models.source import Architecture, Images, NetworkSource, TrainedNetwork
from tonearm._training.run_folder import BEST, LAST, Run
from tonearm._training.tasks.regression import RegressionTask
from tonearm._training.tasks.task import Task


class RunSource(NetworkSource):
    has_weights = True

    def __init__(
        self, folder: Path, run: Run, architecture: Architecture, weights: PathLike | None
    ) -> None:
        self.architecture = architecture
        self._folder = folder
        self._run = run
        which = weights or ("best" if (folder / BEST).exists() else "last")
        self._path = {"best": folder / BEST, "last": folder / LAST}.get(
            str(which), local_path(which, "--weights")
        )
        if self._path.parent == folder and not run.is_finished:
            _report_unfinished(run, self._path)

    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        run = self._run
        network = self.architecture.build(run.input_shape, run.num_classes)
        load_weights(network, read_weights(self._path)[0], self._path)
        return TrainedNetwork(
            network,
            f"{run.settings.model}, from {self._path}",
            to_ops(run.settings.eval_recipe) if recipe is None else recipe,
            run.input_shape,
            run.channels,
            run.num_classes,
            run.classes,
            run=run,
        )

    def to_fine_tune(self, shape: Sequence[int], outputs: int) -> nn.Module:
        network = self.architecture.build(shape, outputs)
        head_fits = outputs == self._run.num_classes
        load_weights(network, read_weights(self._path)[0], self._path, head=head_fits)
        return network

    def has_head_for(self, run: Run) -> bool:
        earlier = self._run
        if run.task.name != earlier.task.name or not _has_similar_values(run.task, earlier.task):
            return False
        if (run.num_classes, run.classes) != (earlier.num_classes, earlier.classes):
            return False
        # With no names, a class is known only by its stored label.
        return bool(run.classes) or run.label_offset == earlier.label_offset

    def task_for(self, run: Run) -> Task:
        """A regression's head gives values that are standardised by the earlier run's figures."""
        return self._run.task if self.has_head_for(run) else run.task

    def recipes_to_train(
        self, images: Images, size: int | None
    ) -> tuple[list[Op], list[Op] | None]:
        """The run's own, which its weights expect, unless the size or the pixels' type differs."""
        run = self._run
        has_floats = images[0].dtype != np.uint8
        if size not in (None, run.input_shape[0]) or has_floats != run.float_pixels:
            return super().recipes_to_train(images, size)
        try:
            return to_ops(run.settings.recipe), to_ops(run.settings.eval_recipe)
        except UsageError:
            raise UsageError(
                f"The run in {printable(self._folder)} was trained with a recipe that its text "
                f"cannot restore: {printable(run.settings.recipe)}. Give {option('recipe')}."
            ) from None


def _has_similar_values(task: Task, earlier: Task) -> bool:
    """A column may keep its name and change its unit, and then the earlier head is far off."""
    if not isinstance(task, RegressionTask) or not isinstance(earlier, RegressionTask):
        return True
    return len(task.mean) == len(earlier.mean) and all(
        abs(mean - old_mean) <= 3 * old_std and old_std / 5 <= std <= 5 * old_std
        for mean, std, old_mean, old_std in zip(
            task.mean, task.std, earlier.mean, earlier.std, strict=True
        )
    )


def _report_unfinished(run: Run, weights: Path) -> None:
    state = (
        f"The run in {printable(weights.parent)} is unfinished: it has done {len(run.history):,} "
        f"of {counted(run.settings.epochs, 'epoch')}"
    )
    advice = "If it has stopped, `tonearm train` with --resume finishes it."
    if not weights.exists():
        raise TonearmError(f"{state}, and has no {printable(weights.name)} yet. {advice}")
    if not run.history:
        state += ", so its weights may be untrained"
    warn(f"{state}. {advice}")
