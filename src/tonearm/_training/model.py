"""`tonearm.load_model` and `tonearm.export`."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
from PIL import Image

from tonearm import _checks, ops
from tonearm._dataset.dataset import Dataset, split_of
from tonearm._errors import TonearmError, UsageError, option, printable, writing
from tonearm._extras import require_extra
from tonearm._files import replacing
from tonearm._loading.transform import ImageTransform
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe, to_text
from tonearm._records.features import Numbers
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Schema
from tonearm._sources.series import PathLike
from tonearm._storage.places import local_path
from tonearm._training.data import FILL_GAPS, for_any_source
from tonearm._training.metrics import Floats
from tonearm._training.models.opening import is_onnx, open_model
from tonearm._training.models.scorer import Scorer, have_gaps
from tonearm._training.results import ExportResult

if TYPE_CHECKING:
    from torch import nn

# N×H×W×C, after the recipe.
Batch: TypeAlias = npt.NDArray[Any]


def load_model(
    source: PathLike,
    *,
    weights: PathLike | None = None,
    recipe: Recipe = None,
    test_size: bool = False,
    device: str = "cpu",
) -> "Model":
    """Open a trained model, with its preprocessing and its classes.

    Args:
        source: A run folder, a timm model's name, an ONNX file or a TF-Slim checkpoint.
        weights: For a run, "best" (the default) or "last". For a Slim checkpoint, "plain" (the
            default) or "ema" for its moving averages. For a run or a timm model, it can also be a
            safetensors file.
        recipe: The eval transform. By default it is the model's own. An ONNX file from another
            program needs one.
        test_size: Whether to use the image size at which a timm model's accuracy is published,
            instead of the size that it was trained at.
        device: "cpu", "cuda" or "cuda:N".
    """
    return Model(open_model(source, weights, recipe, str(device), test_size))


class Model:
    """A trained model with its preprocessing and its classes, as `load_model` gives it."""

    __module__ = "tonearm"

    def __init__(self, scorer: Scorer, /) -> None:
        self._scorer = scorer

    def __repr__(self) -> str:
        return f"<tonearm.Model {self._scorer.description!r}>"

    @property
    def module(self) -> "nn.Module | None":
        """The PyTorch module, from preprocessed N×C×H×W images to logits. None for ONNX.

        A regression's module gives values in the target's own units.
        """
        return self._module

    @property
    def recipe(self) -> str:
        """The eval recipe, for a Loader or for `transform`."""
        return to_text(self._scorer.recipe)

    @property
    def classes(self) -> list[str] | None:
        """The name of each output, or None if the model has no names."""
        outputs = self._scorer.outputs
        return outputs.captions() if outputs.classes.names or outputs.codes else None

    @property
    def task(self) -> str:
        """What the outputs mean: "classification", "multilabel" or "regression"."""
        return self._scorer.task.name

    def predict(self, images: Any, *, batch_size: int = 64) -> npt.NDArray[np.float32]:
        """Return a row for each image: every class's probability, or a regression's values.

        Args:
            images: One image, an iterable of images, or a `Dataset`. An image is a path, a file's
                bytes, a Pillow image or an H×W×C array, before preprocessing. A record that the
                `Dataset` skips gets a row of NaN.
            batch_size: The number of images that the network is given at once.
        """
        scorer = self._scorer
        scorer.require_head()
        return self._rows(
            lambda batch: scorer.task.predictions(scorer.logits(batch)), images, batch_size
        )

    def embed(self, images: Any, *, batch_size: int = 64) -> npt.NDArray[np.float32]:
        """Return a row for each image: the features that the model's head is given.

        Args:
            images: One image, an iterable of images, or a `Dataset`. An image is a path, a file's
                bytes, a Pillow image or an H×W×C array, before preprocessing. A record that the
                `Dataset` skips gets a row of NaN.
            batch_size: The number of images that the network is given at once.
        """
        scorer = self._scorer
        return self._rows(lambda batch: scorer.logits_and_features(batch)[1], images, batch_size)

    @cached_property
    def _module(self) -> "nn.Module | None":
        if self._scorer.network is None:
            return None
        from tonearm._training.models.networks import module_of

        return module_of(self._scorer.network, self._scorer.task)

    def _rows(
        self, compute: Callable[[Batch], Floats], images: Any, batch_size: int
    ) -> npt.NDArray[np.float32]:
        batch_size = _checks.whole_number("batch_size", batch_size, 1)
        is_dataset = isinstance(images, Dataset)
        batches = (
            self._records(images, batch_size) if is_dataset else self._loose(images, batch_size)
        )
        parts = []
        for batch, positions in batches:
            for position in positions[have_gaps(batch)]:
                raise TonearmError(f"Image {position}'s pixels are not all finite. {FILL_GAPS}")
            parts.append((positions, compute(batch)))
        # With no image, only a blank one can show how wide a row is.
        some = parts[0][1] if parts else compute(np.zeros((1, *self._scorer.input_shape), np.uint8))
        count = len(images) if is_dataset else sum(len(positions) for positions, _ in parts)
        # A skipped record keeps its row, so that row i is always image i's.
        rows = np.full((count, some.shape[1]), np.nan, np.float32)
        for positions, part in parts:
            if not (is_finite := np.isfinite(part).all(axis=1)).all():
                raise TonearmError(
                    f"The model's output for image {positions[is_finite.argmin()]} is not finite. "
                    "Check the weights and the recipe."
                )
            rows[positions] = part
        return rows

    def _records(self, data: Dataset, batch_size: int) -> Iterator[tuple[Batch, Numbers]]:
        split = self._scorer.reading(split_of(data).without_label())
        loader = self._scorer.loader(split, batch_size, ["position"])
        return ((batch, positions) for batch, positions in loader if len(batch))

    def _loose(self, images: Any, batch_size: int) -> Iterator[tuple[Batch, Numbers]]:
        prepared = map(self._prepare, [images] if _is_one_image(images) else images)
        done = 0
        # A recipe need not give every image the same size.
        for _, alike in groupby(prepared, lambda image: image.shape):
            while batch := list(islice(alike, batch_size)):
                yield np.stack(batch), np.arange(done, done + len(batch))
                done += len(batch)

    @cached_property
    def _prepare(self) -> ImageTransform:
        """It reads an image as the model's own were read, and turns a photo upright."""
        scorer = self._scorer
        others = [op for op in scorer.recipe if not isinstance(op, ops.Decode)]
        recipe = [replace(Plan(scorer.recipe).decode, exif=True), *others]
        options = ReadOptions(channels=scorer.channels if scorer.channels in (1, 3) else "stored")
        if scorer.schema:
            options = ReadOptions(Schema(for_any_source(scorer.schema.image)))
        return ImageTransform(recipe, 0, "numpy", True, options)


def _is_one_image(images: Any) -> bool:
    if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        return True
    return getattr(images, "ndim", None) in (2, 3) or not isinstance(images, Iterable)


def scorer_of_model(model: Model) -> Scorer:
    return model._scorer  # noqa: SLF001 (the one way in, kept off Model's public face)


def export(
    model: Model | PathLike,
    out: PathLike,
    *,
    weights: PathLike | None = None,
    recipe: Recipe = None,
    test_size: bool = False,
) -> ExportResult:
    """Write a model as an ONNX file that takes any batch size, and holds its recipe and classes.

    The file is written only if ONNX Runtime's outputs agree with PyTorch's.

    Args:
        model: A run folder, a timm model's name, a TF-Slim checkpoint, or what `load_model`
            returned.
        out: The file to write, whose name ends in `.onnx`.
        weights: For a run, "best" (the default) or "last". For a Slim checkpoint, "plain" (the
            default) or "ema" for its moving averages. For a run or a timm model, it can also be a
            safetensors file.
        recipe: The eval transform. By default it is the model's own.
        test_size: Whether to use the image size at which a timm model's accuracy is published,
            instead of the size that it was trained at.
    """
    path = local_path(out, "The ONNX file")
    if not is_onnx(path):
        raise UsageError(
            f"{printable(path)} cannot be the ONNX file: name a file that ends in .onnx."
        )
    if isinstance(model, Model) and (weights is not None or recipe is not None or test_size):
        raise UsageError("weights, recipe and test_size apply to a path. Give them to load_model.")
    if model.module is None if isinstance(model, Model) else is_onnx(model):
        raise UsageError(
            "The model is an ONNX file already. Give a run, a timm name or a checkpoint."
        )
    require_extra("train")
    require_extra("onnx graphs")
    from tonearm._training.models.conversion import convert

    if isinstance(model, Model):
        scorer = scorer_of_model(model)
    else:
        scorer = open_model(model, weights, recipe, "cpu", test_size)
    scorer.require_head()
    if any(isinstance(op, ops.Apply) for op in scorer.recipe):
        raise UsageError(f"A file cannot hold a function. Give a {option('recipe')} with no Apply.")
    converted = convert(scorer)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(converted.content)
    return ExportResult(
        str(path),
        scorer.description,
        scorer.task.name,
        to_text(scorer.recipe),
        converted.input_shape,
        len(scorer.outputs),
        len(converted.content),
        converted.difference,
    )
