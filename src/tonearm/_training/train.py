"""`tonearm.train`: its arguments, and the run's folder."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Unpack

from tonearm._dataset.dataset import Dataset
from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._extras import require_extra
from tonearm._files import exclusive
from tonearm._recipes.text import Recipe
from tonearm._schema.options import DataOptions, ReadOptions, checked_options
from tonearm._sources.series import PathLike
from tonearm._storage.places import local_path
from tonearm._training.data import Data, Input
from tonearm._training.process_group import joined_group
from tonearm._training.results import EpochResult, TrainResult, hiding
from tonearm._training.runs import DESCRIPTION, Run
from tonearm._training.settings import Request
from tonearm._training.splits import SplitOpener
from tonearm._training.truth import TargetArgument, TaskChoice, TaskName


def train(
    data: Data,
    model: str,
    out: PathLike,
    *,
    split: str | None = None,
    validation: Data | None = None,
    val_fraction: float | None = None,
    task: TaskName | None = None,
    target: TargetArgument | None = None,
    metric: str | None = None,
    recipe: Recipe = None,
    eval_recipe: Recipe = None,
    size: int | None = None,
    pretrained: bool | None = None,
    weights: PathLike | None = None,
    freeze: bool | None = None,
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    optimizer: Literal["sgd", "adam", "adamw"] | None = None,
    lr: float | None = None,
    momentum: float | None = None,
    weight_decay: float | None = None,
    schedule: Literal["constant", "cosine", "staircase"] | None = None,
    decay_rate: float | None = None,
    decay_epochs: float | None = None,
    label_smoothing: float | None = None,
    balanced: bool | None = None,
    class_weights: bool | Sequence[float] | Mapping[str, float] | None = None,
    seed: int | None = None,
    shuffle: Literal[True, "blocks"] | None = None,
    cache: Literal["memory", "disk"] | None = None,
    cache_bytes: int | str | None = None,
    device: str | None = None,
    threads: int | None = None,
    checkpoint_seconds: float = 60,
    resume: bool = False,
    distributed: bool = True,
    on_epoch: Callable[[EpochResult], object] | None = None,
    **data_options: Unpack[DataOptions],
) -> TrainResult:
    """Train or fine-tune a model, and write its weights and history to a run folder.

    An argument that is left as None is chosen for the data and the model, and is printed. When a
    run is resumed, it is taken from the run.

    Args:
        data: A `Dataset`, or any source that `Dataset` opens.
        model: "softmax", "convnet", a timm model's name, a TF-Slim checkpoint, or an earlier run's
            folder to start from.
        out: The run folder. It must be new or empty, unless you resume.
        split: The split to train on. By default it is "train".
        validation: The records to validate on after each epoch. By default they are the validation
            split of `data`, or else its test split.
        val_fraction: The share of the training split to hold out for validation. By default it is
            0.1 for 200 or more local images that name no split, and otherwise 0.
        task: What the model predicts. A packed set and a run both record their task, so this is
            only for other people's records and models.
        target: For multi-label or regression, the key or keys of the features that hold the truth,
            or a `MultiLabel` or `Values`.
        metric: The validation metric that chooses the best epoch, such as "auc" or "mae". By
            default it is "top1", "map" or "rmse", according to the task.
        recipe: The training augmentation and preprocessing. By default it is the model's own.
        eval_recipe: The eval transform. By default it is the model's own, or `recipe` without its
            randomness.
        size: The side of the images that the default recipe gives.
        pretrained: Whether to start from the model's weights. By default it does if there are any.
        weights: For a timm model, a safetensors file to start from. For a run, "best" or "last".
            For a Slim checkpoint, "plain" or "ema".
        freeze: Whether to train only the head.
        epochs: The number of passes over the data.
        patience: Stop early once this many epochs have passed without improving `metric`.
        batch_size: The number of images in a step, over all ranks together.
        optimizer: The optimizer. By default it is AdamW, or SGD if you give `momentum`.
        lr: The peak learning rate.
        momentum: SGD's momentum. By default it is 0.9.
        weight_decay: The weight decay, which is not applied to biases.
        schedule: The learning rate schedule. The default, "cosine", begins with a short warm-up.
        decay_rate: The factor at each step of a staircase schedule. By default it is 0.7.
        decay_epochs: The number of epochs between those steps. By default it is 2.
        label_smoothing: The amount of label smoothing, such as 0.1.
        balanced: Whether to sample every class equally often.
        class_weights: Weights in the loss. True weighs each class by its rarity. You can also give
            a weight for each class, as a list or as a dict by name.
        seed: The random seed for the first weights, the order and the augmentation.
        shuffle: True shuffles all records. "blocks" makes long reads, and is the default for
            remote records.
        cache: "memory" keeps decoded images, and "disk" keeps fetched records, as for `Loader`.
        cache_bytes: The most that the cache may hold for each split, such as "4 GB".
        device: "cpu", "cuda" or "cuda:N". By default a PyTorch model uses CUDA if there is a GPU.
        threads: The number of loader threads. By default it is this process's share of the CPUs.
        distributed: Whether to share the work with the other ranks under `torchrun`. Pass False to
            call this from one rank alone.
        checkpoint_seconds: The time between checkpoints. One is also written after each epoch.
        resume: Whether to continue the run in `out`.
        on_epoch: A function that rank 0 calls with each epoch's `EpochResult`, for your own logger.
        data_options: `Dataset`'s arguments, such as `labels`, `schema` or `on_error`.
    """
    request = Request.checked(locals())
    choice, options = TaskChoice.checked(task, target), checked_options(data_options)
    require_extra("train")
    from tonearm._training.start import run_training

    folder, storage = local_path(out, option("out")), data_options.get("storage_options")
    with joined_group(distributed, device) as group, ExitStack() as stack:
        earlier = group.from_leader(lambda: stack.enter_context(_run_folder(folder, resume)))
        if earlier:
            choice = choice.for_model(earlier.task.name, earlier.schema)
        choice, options = choice.with_options(options)
        source, other = Input.of(data, split, options, storage), None
        if validation is not None:
            own = ReadOptions() if isinstance(validation, Dataset) else options
            other = Input.of(validation, None, own, storage)
        run = run_training(
            folder, earlier, SplitOpener(source, split, other, choice, request, group)
        )
    settings = run.settings
    result = TrainResult(
        out=str(folder),
        model=settings.model,
        recipe=settings.recipe,
        eval_recipe=settings.eval_recipe,
        epochs=len(run.history),
        validation_split=run.validation_split,
        best_epoch=run.best.epoch,
        history=run.history,
        task=run.task.name,
        metric=settings.metric,
        metrics=run.history[-1].metrics,
        best_metrics=run.best.metrics,
        stopped_early=len(run.history) < settings.epochs,
    )
    return hiding(run.irrelevant_metrics, result)


@contextmanager
def _run_folder(folder: Path, resume: bool) -> Iterator[Run | None]:
    """Gives the run that is to be resumed, if there is one."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{printable(folder)} is a file. A run needs a folder.")
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder, f"Another run is writing to {printable(folder)}."):
            has_run = (folder / DESCRIPTION).exists()
            if has_run and not resume:
                raise UsageError(
                    f"{printable(folder)} holds a run. Add {option('resume', True)}, or choose "
                    f"another {option('out')}."
                )
            if not has_run and any(not name.startswith(".") for name in os.listdir(folder)):
                raise UsageError(
                    f"{printable(folder)} holds other files. Choose a new or empty folder."
                )
            for name in ("*.safetensors", DESCRIPTION):
                for abandoned in folder.glob(f".{name}.*.tmp"):
                    abandoned.unlink()
            yield Run.load(folder) if has_run else None
    except OSError as error:
        raise TonearmError(
            f"The run in {printable(folder)} cannot be written: {error.strerror or error}. "
            "Its last checkpoint, if it has one, is whole."
        ) from error
    finally:
        if is_new and folder.is_dir() and not os.listdir(folder):
            folder.rmdir()
