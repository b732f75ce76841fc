"""`tonearm.predict`, with ensembles and test-time augmentation."""

import glob
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, Unpack

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._dataset.opening import open_container, open_files
from tonearm._errors import TonearmError, UsageError, listing, option, printable
from tonearm._image_formats import format_of, has_image_suffix
from tonearm._loading.epochs import EpochRunner
from tonearm._progress import progress_bar
from tonearm._recipes.text import Recipe
from tonearm._records.compression import read_head
from tonearm._records.features import Numbers
from tonearm._schema.class_map import ClassMap
from tonearm._schema.options import DataOptions, ReadOptions, checked_options
from tonearm._sources.columns import FileShard
from tonearm._sources.finding import shards_among
from tonearm._sources.series import PathLike, locate
from tonearm._sources.source import Source
from tonearm._sources.tree import Folder
from tonearm._storage.places import StorageOptions
from tonearm._training.data import Data, Input
from tonearm._training.matching import same_outputs
from tonearm._training.metrics import Floats
from tonearm._training.models.opening import device_of_rank, open_model
from tonearm._training.models.scorer import Scorer, require_finite, require_finite_pixels
from tonearm._training.output_files import (
    THRESHOLD,
    ColumnChoices,
    Columns,
    RecordNames,
    Row,
    csv_file,
    npy_file,
    output_path,
)
from tonearm._training.process_group import joined_group
from tonearm._training.results import Prediction, PredictResult
from tonearm._training.runs import Outputs
from tonearm._training.tasks import TASKS, MultiLabelTask, RegressionTask
from tonearm._training.truth import TargetArgument, TaskChoice, TaskName

Augmentation: TypeAlias = Literal["flip", "flips", "dihedral"]

# The axes of N×H×W×C that each copy reverses.
_FLIPS: dict[str, list[tuple[int, ...]]] = {
    "flip": [(), (2,)],
    "flips": [(), (2,), (1,), (1, 2)],
    "dihedral": [(), (2,), (1,), (1, 2)],
}
AUGMENTATIONS = tuple(_FLIPS)


def predict(
    data: Data,
    model: PathLike | Sequence[PathLike],
    *,
    split: str | None = None,
    task: TaskName | None = None,
    target: TargetArgument | None = None,
    weights: PathLike | None = None,
    recipe: Recipe = None,
    test_size: bool = False,
    tta: Augmentation | None = None,
    top: int = 3,
    predictions: PathLike | None = None,
    id: str | None = None,
    probabilities: bool = False,
    columns: Columns | None = None,
    trace: bool = False,
    embeddings: PathLike | None = None,
    batch_size: int = 64,
    device: str | None = None,
    threads: int | None = None,
    distributed: bool = True,
    **data_options: Unpack[DataOptions],
) -> PredictResult:
    """Run a model, or an ensemble of models, on image files or on records.

    Args:
        data: Image files, folders or globs of them, a `Dataset`, or any source of one.
        model: A run folder, a timm model's name, an ONNX file or a TF-Slim checkpoint. The
            predictions of a list of models are averaged.
        split: The split to predict. By default it is the test split, or every image in a folder.
        task: What the model predicts. A packed set and a run both record their task, so this is
            only for other people's records and models.
        target: For multi-label or regression, the key or keys of the features that hold the truth,
            or a `MultiLabel` or `Values`.
        weights: For a run, "best" (the default) or "last". For a Slim checkpoint, "plain" (the
            default) or "ema" for its moving averages. For a run or a timm model, it can also be a
            safetensors file.
        recipe: The eval transform. By default it is the model's own. An ONNX file from another
            program needs one.
        test_size: Whether to use the image size at which a timm model's accuracy is published,
            instead of the size that it was trained at.
        tta: Test-time augmentation. It averages the predictions for 2, 4 or 8 flipped and turned
            copies.
        top: The number of classes to return for each image.
        predictions: A CSV file to write, with a row for each image.
        id: The key of the feature that identifies each row. By default the file name does.
        probabilities: Whether the CSV file gets a column for each class.
        columns: The CSV file's own header, such as "id,label", or a dict from each column's name to
            its content.
        trace: Whether the CSV file also gets each row's record number, shard and place in the
            shard.
        embeddings: A .npy file to write, with a row of features for each image.
        batch_size: The number of images in a batch.
        device: "cpu", "cuda" or "cuda:N". By default a PyTorch model uses CUDA if there is a GPU.
        threads: The number of loader threads. By default it is this process's share of the CPUs.
        distributed: Whether to share the work with the other ranks under `torchrun`. Pass False to
            call this from one rank alone.
        data_options: `Dataset`'s arguments, such as `schema` or `on_error`. No label is read.
    """
    options = replace(checked_options(data_options), label=False)
    _checks.whole_number("top", top, 1)
    _checks.whole_number("batch_size", batch_size, 1)
    if tta is not None:
        _checks.one_of("tta", tta, AUGMENTATIONS)
    choice = TaskChoice.checked(task, target)
    models = _listed(model, embeddings is not None)
    csv_path = output_path(predictions, "predictions")
    npy_path = output_path(embeddings, "embeddings")
    _check_csv_options(csv_path is not None, probabilities, columns is not None, trace)
    storage = data_options.get("storage_options")
    files = [] if split or id or options.labels else _image_files(data, options, storage)
    source = None if files else Input.of(data, split, options, storage)
    with joined_group(distributed, device) as group, ExitStack() as cleanup:
        scorers = [
            _for_task(
                open_model(one, weights, recipe, device_of_rank(one, device, group), test_size),
                choice,
            )
            for one in models
        ]
        first = scorers[0]
        if not npy_path or tta:
            first.require_head()
        ensemble = Ensemble(scorers, tta, npy_path is not None)
        choices = ColumnChoices(first.task, first.outputs.captions())
        chosen = None if columns is None else choices.named(columns, id is not None)

        if source:
            splits = [scorer.open(source, split, ["test"]) for scorer in scorers]
        else:
            loose = open_files(list(map(Path, files)), options)
            splits = [scorer.reading(loose) for scorer in scorers]
        names = RecordNames(splits[0], id, files)
        loaders = [
            scorer.loader(
                group.share(own, batch_size), int(batch_size), ["index", *names.fields], threads
            )
            for scorer, own in zip(scorers, splits, strict=True)
        ]
        batches: Iterable[PredictedBatch] = ensemble.batches(loaders, names, group.leads)
        if group.size > 1:
            batches = chain.from_iterable(group.gather(partial(list, batches)))

        chosen = chosen or choices.usual(
            id or ("filename" if names.exist else "index"), probabilities
        )
        chosen = choices.traced(chosen) if trace else chosen
        write_row = write_features = None
        if csv_path and group.leads:
            write_row = cleanup.enter_context(csv_file(csv_path, [name for name, _ in chosen]))
        if npy_path and group.leads:
            write_features = cleanup.enter_context(npy_file(npy_path))
        describe = _describer(first, top, splits[0].source)
        results = []
        for batch in batches:
            if write_features and batch.features is not None:
                write_features(batch.features)
            rows = zip(batch.indices.tolist(), batch.ids, batch.predictions, strict=True)
            for index, key, outputs in rows:
                results.append(describe(index, key or str(index), outputs))
                if write_row:
                    row = Row(key, results[-1], outputs)
                    write_row([cell(row) for _, cell in chosen])
        if not results:
            raise TonearmError("No record could be scored.")
        shares = group.gather(lambda: [record for loader in loaders for record in loader.skipped])
    return PredictResult(
        len(results),
        _description(scorers, tta),
        "\n".join(dict.fromkeys(loader.spec.recipe for loader in loaders)),
        results,
        list(dict.fromkeys(chain.from_iterable(shares))),
        first.task.name,
    )


def _listed(model: PathLike | Sequence[PathLike], with_embeddings: bool) -> list[PathLike]:
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models or not all(isinstance(one, str | os.PathLike) for one in models):
        raise UsageError(
            f"model must be a path or a name, or a list of them, not {model!r:.80}. What "
            "load_model gives has a predict method of its own."
        )
    if with_embeddings and len(models) > 1:
        raise UsageError(
            f"{option('embeddings')} takes one model, since features cannot be averaged."
        )
    return models


def _check_csv_options(has_file: bool, probabilities: bool, has_columns: bool, trace: bool) -> None:
    given = {"probabilities": probabilities, "columns": has_columns, "trace": trace}
    for name, is_given in given.items():
        if is_given and not has_file:
            raise UsageError(
                f"{option(name)} adds columns to a CSV file. Name it with {option('predictions')}."
            )
    if probabilities and has_columns:
        raise UsageError(
            f"{option('columns')} names every column, so leave {option('probabilities')} out. A "
            "column that is named like a class holds its probability."
        )


def _for_task(scorer: Scorer, choice: TaskChoice) -> Scorer:
    """A run knows its task. Any other model's outputs mean what the user says that they do."""
    if scorer.run:
        choice.for_model(scorer.task.name, None)
        return scorer
    if choice.task is not None:
        scorer = scorer.for_task(TASKS[choice.task]())
    if isinstance(choice.target, tuple) and len(choice.target) == len(scorer.outputs):
        scorer = replace(scorer, outputs=Outputs(ClassMap(choice.target)))
    return scorer


def _image_files(data: Any, options: ReadOptions, storage: StorageOptions) -> list[str]:
    """Empty unless `data` is loose image files, or folders or globs of them."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "US":
        data = data.tolist()
    items = data if isinstance(data, list | tuple) else [data]
    for item in filter(_is_image_in_memory, items):
        raise UsageError(
            f"predict takes the paths of image files, or a dataset, not an image in memory "
            f"({type(item).__name__}). For those, use tonearm.load_model(model).predict(images)."
        )
    if not all(isinstance(item, str | bytes | os.PathLike) for item in items):
        return []
    located = locate(items, storage)
    found = [_images_in(item, options) if isinstance(item, str) else [] for item in located]
    if any(found) and not all(found):
        other = located[[bool(files) for files in found].index(False)]
        raise UsageError(f"{printable(other)} is not an image, as the other inputs are.")
    return [file for files in found for file in files]


def _is_image_in_memory(item: object) -> bool:
    """Whether this is a file's content, an open file, an array, a tensor or a Pillow image."""
    if isinstance(item, bytes):
        # A path can be bytes too.
        return b"\0" in item or (format_of(item) is not None and not os.path.exists(item))
    return isinstance(item, bytearray | memoryview | io.IOBase) or any(
        hasattr(item, name) for name in ("__dlpack__", "getpixel")
    )


def _images_in(item: str, options: ReadOptions) -> list[str]:
    if os.path.isdir(item):
        tree = Folder.listed(Path(item))
        if tree.images and tree.others and _holds_other_containers(tree, options):
            return []
        return [os.path.join(item, name) for name in tree.images]
    if os.path.isfile(item):
        is_image = has_image_suffix(item) or format_of(read_head(Path(item))) is not None
        return [item] if is_image else []
    matches = sorted(glob.glob(item, recursive=True)) or [item]
    return [match for match in matches if has_image_suffix(match)]


def _holds_other_containers(tree: Folder, options: ReadOptions) -> bool:
    """If so, the images beside them are not the data."""
    if shards_among([tree.root / name for name in tree.others]):
        return True
    # What keeps a folder from opening is its labels or its splits, and neither is needed.
    with suppress(TonearmError):
        container = open_container(tree.root, options)
        source = container.open(container.splits[0], options.on_error)
        return not all(isinstance(shard, FileShard) for shard in source.shards)
    return False


def _describer(
    scorer: Scorer, top: int, source: Source
) -> Callable[[int, str, Floats], Prediction]:
    names = scorer.outputs.captions()

    def describe(index: int, key: str, outputs: Floats) -> Prediction:
        record = (location := source.location(index)).record
        shard = None if record is None else str(location.shard)
        if isinstance(scorer.task, RegressionTask):
            labels = list(range(len(names)))
            return Prediction(index, key, labels, names, [], outputs.tolist(), shard, record)
        count = top
        if isinstance(scorer.task, MultiLabelTask):
            count = max(top, int(np.count_nonzero(outputs >= THRESHOLD)))
        best = np.argsort(-outputs, kind="stable")[:count].tolist()
        classes = [names[label] for label in best]
        return Prediction(index, key, best, classes, outputs[best].tolist(), [], shard, record)

    return describe


def _description(scorers: Sequence[Scorer], tta: str | None) -> str:
    text = "; ".join(scorer.description for scorer in scorers)
    if len(scorers) > 1:
        text = f"the mean of {text}"
    return f"{text}, with test-time augmentation ({tta})" if tta else text


class PredictedBatch(NamedTuple):
    indices: Numbers
    ids: list[str]
    # A row of probabilities or values for each record, in the first model's order.
    predictions: Floats
    features: Floats | None


class Ensemble:
    def __init__(self, scorers: Sequence[Scorer], tta: str | None, with_features: bool) -> None:
        self._scorers = scorers
        self._orders = [_output_order(scorer, scorers[0]) for scorer in scorers]
        self._tta = tta
        self._with_features = with_features

    def batches(
        self, loaders: Sequence[EpochRunner], names: RecordNames, shown: bool
    ) -> Iterator[PredictedBatch]:
        """Each model has a loader of its own, whose fields are the image, the index and any id."""
        with progress_bar("Scoring", len(loaders[0]), shown) as advance:
            for batches in zip(*loaders, strict=True):
                advance(1)
                # One model may skip an image that another, which reads it otherwise, takes.
                shared = reduce(np.intersect1d, [batch[1] for batch in batches])
                if len(shared):
                    yield self._predict(batches, shared, loaders, names)

    def _predict(
        self,
        batches: Sequence[tuple[Any, ...]],
        shared: Numbers,
        loaders: Sequence[EpochRunner],
        names: RecordNames,
    ) -> PredictedBatch:
        _, indices, *ids = batches[0]
        kept = np.flatnonzero(np.isin(indices, shared))
        keys = names.of(indices, ids) if names.exist else list(map(str, indices))
        predictions, features = [], None
        members = zip(self._scorers, self._orders, batches, loaders, strict=True)
        for scorer, order, (images, own_indices, *_), loader in members:
            require_finite_pixels(images, own_indices, loader.spec.split)
            for copy in copies_of(images[np.isin(own_indices, shared)], self._tta):
                if self._with_features and features is None:
                    logits, features = scorer.logits_and_features(copy)
                    require_finite(features, indices[kept], loader.spec.split)
                else:
                    logits = scorer.logits(copy)
                require_finite(logits, indices[kept], loader.spec.split)
                own = scorer.task.predictions(logits) if scorer.outputs else logits
                predictions.append(own[:, order])
        mean = np.mean(predictions, axis=0)
        return PredictedBatch(indices[kept], [keys[slot] for slot in kept], mean, features)


def _output_order(scorer: Scorer, first: Scorer) -> list[int]:
    """Which of `scorer`'s outputs stands for each of `first`'s."""
    pair = f"{printable(first.description)} and {printable(scorer.description)}"
    if scorer.task.name != first.task.name:
        raise UsageError(
            f"{pair} cannot be averaged: one is for the {first.task.name} task, and the other for "
            f"{scorer.task.name}."
        )
    order = same_outputs(scorer.outputs, first.outputs)
    if order is None or len(order) != len(scorer.outputs):
        differing = sorted(set(scorer.outputs.captions()) ^ set(first.outputs.captions()))
        raise UsageError(
            f"{pair} cannot be averaged, since their classes differ: {listing(differing, 5)}."
        )
    return order


def copies_of(images: npt.NDArray[Any], kind: str | None) -> Iterator[npt.NDArray[Any]]:
    """The batch itself comes first."""
    if kind is None:
        yield images
        return
    if images.ndim != 4:
        raise UsageError(f"{option('tta')} mirrors images, and this recipe flattens them.")
    if kind == "dihedral" and images.shape[1] != images.shape[2]:
        raise UsageError(
            f"{option('tta', kind)} turns images, so they must be square, and these are "
            f"{images.shape[1]}x{images.shape[2]}. Use {option('tta', 'flips')}."
        )
    for base in [images, images.swapaxes(1, 2)] if kind == "dihedral" else [images]:
        for axes in _FLIPS[kind]:
            yield np.ascontiguousarray(np.flip(base, axes))
