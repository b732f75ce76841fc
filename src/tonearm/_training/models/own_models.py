"""tonearm's own models: the two small networks, and any run folder."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from torch import Tensor, nn

from tonearm import ops
from tonearm._errors import TonearmError, UsageError, counted, option, printable, warn
from tonearm._recipes.op import Op, Size
from tonearm._recipes.text import to_ops
from tonearm._sources.series import PathLike
from tonearm._storage.places import local_path
from tonearm._training.image_sample import ImageSample
from tonearm._training.matching import same_outputs
from tonearm._training.models.networks import (
    CROP_SCALE,
    Architecture,
    NetworkSource,
    TrainedNetwork,
    as_size,
    head_of,
    load_weights,
    read_weights,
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

    def training_recipe(self, images: ImageSample, size: int | None) -> list[Op]:
        return [ops.Resize(size or _small_size(images) or 32), *images.tone()]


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

    def training_recipe(self, images: ImageSample, size: int | None) -> list[Op]:
        if stored := _small_size(images):
            crop = [ops.Resize(size or stored), ops.PadCrop(padding=2)]
        else:
            crop = [ops.RandomResizedCrop(size or _SMALL_SIDE, CROP_SCALE)]
        return [*crop, *images.flip(), *images.tone()]


def _small_size(images: ImageSample) -> Size | None:
    """The images' size, if they all have the same small one."""
    size, *others = images.sizes
    return as_size(*size) if not others and max(size) <= _SMALL_SIDE else None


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

    def to_fine_tune(self, run: Run) -> NoReturn:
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
        self.channels = run.schema.image.channels
        has_best = (folder / BEST).exists() and not run.is_watching_a_test_split
        which = weights or ("best" if has_best else "last")
        self._path = {"best": folder / BEST, "last": folder / LAST}.get(
            str(which), local_path(which, option("weights"))
        )
        if self._path.parent == folder and not run.is_finished:
            _report_unfinished(run, self._path)

    def open(self, recipe: list[Op] | None) -> TrainedNetwork:
        run = self._run
        network = self.architecture.build(run.input_shape, len(run.outputs))
        load_weights(network, read_weights(self._path)[0], self._path)
        return TrainedNetwork(
            network,
            f"{run.settings.model}, from {self._path}",
            to_ops(run.settings.eval_recipe) if recipe is None else recipe,
            run.input_shape,
            run.schema.image.channels,
            run.outputs,
            run,
        )

    def to_fine_tune(self, run: Run) -> nn.Module:
        network = self.architecture.build(run.input_shape, len(run.outputs))
        weights, rows = read_weights(self._path)[0], self._head_rows(run)
        for name, parameter in network.named_parameters() if rows else ():
            is_in_head = any(parameter is own for own in head_of(network).parameters())
            if is_in_head and name in weights and len(weights[name]) == len(self._run.outputs):
                weights[name] = weights[name][rows]
        load_weights(network, weights, self._path, head=bool(rows))
        return network

    def _head_rows(self, run: Run) -> list[int] | None:
        """The earlier head's output for each of `run`'s, if it has learned them all."""
        earlier = self._run
        rows = same_outputs(earlier.outputs, run.outputs)
        if not rows or run.task.name != earlier.task.name:
            return None
        return rows if _has_similar_values(run.task, _for_rows(earlier.task, rows)) else None

    def has_head_for(self, run: Run) -> bool:
        return self._head_rows(run) is not None

    def task_for(self, run: Run) -> Task:
        """A regression's head gives values that are standardised by the earlier run's figures."""
        return _for_rows(self._run.task, rows) if (rows := self._head_rows(run)) else run.task

    def recipes_to_train(
        self, images: ImageSample, size: int | None
    ) -> tuple[list[Op], list[Op] | None]:
        """The run's own, which its weights expect, unless the size or the pixels' scale differs."""
        run = self._run
        scales = {(one.gives_floats, one.output_range) for one in (images.image, run.schema.image)}
        if size not in (None, run.input_shape[0]) or len(scales) > 1:
            return super().recipes_to_train(images, size)
        try:
            return to_ops(run.settings.recipe), to_ops(run.settings.eval_recipe)
        except UsageError:
            raise UsageError(
                f"The run in {printable(self._folder)} was trained with a recipe that its text "
                f"cannot restore: {printable(run.settings.recipe)}. Give {option('recipe')}."
            ) from None


def _for_rows(task: Task, rows: list[int]) -> Task:
    if not isinstance(task, RegressionTask):
        return task
    return RegressionTask([task.mean[row] for row in rows], [task.std[row] for row in rows])


def _has_similar_values(task: Task, earlier: Task) -> bool:
    """A column may keep its name and change its unit, and then the earlier head is far off."""
    if not isinstance(task, RegressionTask) or not isinstance(earlier, RegressionTask):
        return True
    return all(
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
    warn(f"{state}. {advice}")
