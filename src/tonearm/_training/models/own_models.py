"""tonearm's own models: the two small networks, and any run folder."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from torch import Tensor, nn

from tonearm import ops
from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import TonearmError, UsageError, counted, option, printable, warn
from tonearm._recipes.op import Op, Size
from tonearm._recipes.text import to_ops
from tonearm._storage.places import local_path
from tonearm._training.models.networks import (
    CROP_SCALE,
    Architecture,
    Images,
    NetworkSource,
    TrainedNetwork,
    as_size,
    flip_for,
    load_weights,
    read_weights,
    tone_for,
)
from tonearm._training.runs import BEST, LAST, Run
from tonearm._training.tasks import RegressionTask, Task

_SMALL_SIDE = 64


class Softmax(nn.Module):
    """One linear layer. The loss is convex, so zeros are as good a start as any."""

    def __init__(self, values: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(values, classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.linear(_as_vectors(images))  # type: ignore[no-any-return]

    def get_classifier(self) -> nn.Module:
        return self.linear


def _as_vectors(images: Tensor) -> Tensor:
    """In H, W, C order, as the `flatten` op has it."""
    return images.permute(0, 2, 3, 1).flatten(1) if images.ndim == 4 else images


class SoftmaxArchitecture(Architecture):
    name = "softmax"

    def build(self, shape: Sequence[int], outputs: int) -> nn.Module:
        return Softmax(math.prod(shape), outputs)

    def features(self, network: Any, images: Tensor) -> Tensor:
        return _as_vectors(images)

    def training_recipe(self, images: Images, size: int | None) -> list[Op]:
        return [ops.Resize(size or _small_size(images) or 32), *tone_for(images)]


class Convnet(nn.Sequential):
    def get_classifier(self) -> nn.Module:
        return self[-1]


class ConvnetArchitecture(Architecture):
    """Five convolutions, narrow where the image is large, so that a CPU can train it."""

    name = "convnet"

    def build(self, shape: Sequence[int], outputs: int) -> nn.Module:
        self.require_images(shape)
        layers: list[nn.Module] = []
        widths, pools = (shape[2], 32, 64, 128, 128, 256), (True, True, False, True, False)
        for (before, after), pool in zip(itertools.pairwise(widths), pools, strict=True):
            layers.append(nn.Conv2d(before, after, 3, padding=1, bias=False))
            if pool:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
            layers += [nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        head = nn.Linear(widths[-1], outputs)
        return Convnet(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)

    def features(self, network: Any, images: Tensor) -> Tensor:
        return network[:-1](images)  # type: ignore[no-any-return]

    def training_recipe(self, images: Images, size: int | None) -> list[Op]:
        if stored := _small_size(images):
            crop = [ops.Resize(size or stored), ops.PadCrop(padding=2)]
        else:
            crop = [ops.RandomResizedCrop(size or _SMALL_SIDE, CROP_SCALE)]
        return [*crop, *flip_for(images), *tone_for(images)]


def _small_size(images: Images) -> Size | None:
    """The images' size, if they all have the same small one."""
    shapes = {image.shape[:2] for image in images}
    is_small = len(shapes) == 1 and max(images[0].shape[:2]) <= _SMALL_SIDE
    return as_size(*shapes.pop()) if is_small else None


OWN_MODELS: dict[str, Architecture] = {
    "softmax": SoftmaxArchitecture(),
    "convnet": ConvnetArchitecture(),
}


class UntrainedSource(NetworkSource):
    has_weights = False

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    def open(self, recipe: list[Op] | None) -> NoReturn:
        self._refuse()

    def to_fine_tune(self, shape: Sequence[int], outputs: int) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise UsageError(
            f"{self.architecture.name} must be trained first. Then give its run's folder as the "
            "model."
        )


class RunSource(NetworkSource):
    has_weights = True

    def __init__(
        self, folder: Path, run: Run, architecture: Architecture, weights: PathLike | None
    ) -> None:
        self.architecture = architecture
        self._folder = folder
        self._run = run
        has_best = (folder / BEST).exists() and not run.is_watching_a_test_split
        which = weights or ("best" if has_best else "last")
        self._path = {"best": folder / BEST, "last": folder / LAST}.get(
            str(which), local_path(which, option("weights"))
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
    advice = f"If it has stopped, `tonearm train` with {option('resume', True)} finishes it."
    if not weights.exists():
        raise TonearmError(f"{state}, and has no {printable(weights.name)} yet. {advice}")
    if not run.history:
        state += ", so its weights may be untrained"
    warn(f"{state}. {advice}")
