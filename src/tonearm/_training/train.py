"""`tonearm.train`: its arguments, the run's folder and the splits."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Unpack

from tonearm import _checks
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.sources import Located, PathLike, shards_by_split
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._extras import require_extra
from tonearm._files import exclusive
from tonearm._loading.spec import checked_cache_bytes
from tonearm._recipes.text import Recipe, to_ops, to_text
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import local_path
from tonearm._training.data import (
    HELD_OUT,
    Data,
    DataOptions,
    LabelledSplit,
    located,
    open_data,
    read_options_of,
    with_labels,
)
from tonearm._training.process_group import ProcessGroup, joined_group
from tonearm._training.results import EpochResult, TrainResult, hiding
from tonearm._training.runs import DESCRIPTION, Run
from tonearm._training.settings import checked
from tonearm._training.truth import (
    SplitWithTruth,
    TargetArgument,
    TargetSplit,
    TaskChoice,
    TaskName,
    holds_target,
    task_of,
    with_target,
)


def train(
    data: Data,
    model: str,
    out: PathLike,
    *,
    split: str | None = None,
    validation: Data | None = None,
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
    shuffle: Literal[True, "full", "blocks"] | None = None,
    cache: Literal["memory", "disk"] | None = None,
    cache_bytes: int | str | None = None,
    label_offset: int | None = None,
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
        data: A `Dataset`, or the path or URL of records.
        model: "softmax", "convnet", a timm model's name, a TF-Slim checkpoint, or an earlier run's
            folder to start from.
        out: The run folder. It must be new or empty, unless you resume.
        split: The split to train on. By default it is "train".
        validation: The records to validate on after each epoch. By default they are the validation
            split of `data`, or else its test split.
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
        shuffle: "full" shuffles all records. "blocks" makes long reads, and is the default for
            remote records.
        cache: "memory" keeps decoded images, and "disk" keeps fetched records, as for `Loader`.
        cache_bytes: The most that the cache may hold for each split, such as "4 GB".
        label_offset: A number to subtract from each stored label.
        device: "cpu", "cuda" or "cuda:N". By default a PyTorch model uses CUDA if there is a GPU.
        threads: The number of loader threads. By default it is this process's share of the CPUs.
        distributed: Whether to share the work with the other ranks under `torchrun`. Pass False to
            call this from one rank alone.
        checkpoint_seconds: The time between checkpoints. One is also written after each epoch.
        resume: Whether to continue the run in `out`.
        on_epoch: A function that rank 0 calls with each epoch's `EpochResult`, for your own logger.
        image: The key of the feature that holds the image, as for `Dataset`.
        label: The key of the feature that holds the label, as for `Dataset`.
        shape: The shape of raw pixels, as for `Dataset`.
        dtype: The type of raw pixels, as for `Dataset`.
        pixel_order: The order of raw pixels, as for `Dataset`.
        skip_bad: Whether to leave out damaged records with a warning, instead of stopping.
        storage_options: Options for a bucket's fsspec client, as for `Dataset`.
    """
    given = checked(
        {
            "model": str(model),
            "recipe": None if recipe is None else to_text(to_ops(recipe)),
            "eval_recipe": None
            if eval_recipe is None
            else to_text(to_ops(to_text(to_ops(eval_recipe)))),
            "pretrained": pretrained,
            "freeze": freeze,
            "epochs": epochs,
            "batch_size": batch_size,
            "optimizer": optimizer,
            "lr": lr,
            "momentum": momentum,
            "weight_decay": weight_decay,
            "schedule": schedule,
            "decay_rate": decay_rate,
            "decay_epochs": decay_epochs,
            "label_smoothing": label_smoothing,
            "balanced": balanced,
            "class_weights": class_weights,
            "metric": metric,
            "patience": patience,
            "seed": seed,
            "shuffle": "full" if shuffle is True else shuffle,
        }
    )
    if size is not None and recipe is not None:
        raise UsageError(
            f"{option('size')} is for the default recipe. A recipe of your own sets the size "
            "itself."
        )
    if on_epoch is not None and not callable(on_epoch):
        raise UsageError(f"on_epoch must be a function of an EpochResult, not {on_epoch!r:.80}.")
    choice = TaskChoice.checked(task, target)
    interval = _checks.real_number("checkpoint_seconds", checkpoint_seconds, 0)
    budget = checked_cache_bytes(cache_bytes)
    require_extra("train")
    from tonearm._training.start import Request, run_training

    folder = local_path(out, option("out"))
    options, source = read_options_of(data_options), located(data, split, data_options)
    with joined_group(distributed, device) as group, ExitStack() as stack:
        earlier = group.from_leader(lambda: stack.enter_context(_run_folder(folder, resume)))
        offset = (
            label_offset if label_offset is not None else earlier.label_offset if earlier else 0
        )
        if label_offset and isinstance(data, Dataset):
            raise UsageError("label_offset applies to a path. Give it to the Dataset instead.")
        if earlier and not isinstance(data, Dataset):
            options = options.updated(**_same_reading(earlier) | options.stated())
        options = options.updated(label_offset=offset)
        if earlier:
            choice = choice.for_model(earlier.task.name, earlier.target)
        choice, options = choice.with_options(options)

        opener = SplitOpener(choice, options, group, cache == "disk", budget)
        training = opener.training(source, split, earlier)
        if validation is None:
            held_out = opener.found_validation(source, training)
        elif isinstance(validation, Dataset):
            held_out = opener.validation(validation, training)
        else:
            held_out = opener.validation(located(validation, None, data_options), training)
        request = Request(
            given,
            None if recipe is None else to_ops(recipe),
            None if size is None else _checks.whole_number("size", size, 1, 4096),
            None if weights is None else local_path(weights, option("weights")),
            group.device(device),
            threads,
            interval,
            cache,
            budget,
            group,
            bool(options.image),
            on_epoch,
        )
        run = run_training(folder, earlier, training, held_out, request)
    settings, last = run.settings, run.history[-1]
    result = TrainResult(
        str(folder),
        settings.model,
        settings.recipe,
        settings.eval_recipe,
        len(run.history),
        run.validation_split,
        last.top1,
        last.top3,
        last.loss,
        run.best.epoch,
        run.best.top1,
        run.history,
        run.task.name,
        settings.metric,
        last.metrics,
        run.best.metrics,
        len(run.history) < settings.epochs,
    )
    return hiding(run.irrelevant_metrics, result)


def _same_reading(run: Run) -> dict[str, object]:
    """A key that was not given is found afresh, since it may differ between splits."""
    return {n: value for n, value in run.reading.items() if n != "image" or run.image_was_given}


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


@dataclass(frozen=True)
class SplitOpener:
    choice: TaskChoice
    options: ReadOptions
    group: ProcessGroup
    fills_disk_cache: bool
    cache_bytes: int | None

    def training(
        self, source: Dataset | Located, name: str | None, earlier: Run | None
    ) -> SplitWithTruth:
        split = self._open(source, name, ["train"], self.options)
        if target := self.choice.target_in(split):
            return with_target(split, target, self.group)
        if earlier and not isinstance(source, Dataset) and _is_renumbered(split, earlier):
            options = self.options.updated(classes=earlier.classes)
            split = self._open(source, name, ["train"], options)
        return with_labels(source, split, self.group)

    def validation(self, source: Dataset | Located, training: SplitWithTruth) -> SplitWithTruth:
        split = self._open(source, None, HELD_OUT, self._read_alike(training))
        return self._with_truth(source, split, training)

    def found_validation(
        self, source: Dataset | Located, training: SplitWithTruth
    ) -> SplitWithTruth | None:
        """The validation split, or else the test split, if it has labels."""
        if isinstance(source, Dataset):
            return None
        present = shards_by_split(source)
        for name in HELD_OUT:
            if name not in present or name == training.split.name:
                continue
            split = self._open(source, name, [], self._read_alike(training))
            if isinstance(training, TargetSplit) and not holds_target(split, training.target):
                continue
            candidate = self._with_truth(source, split, training)
            if candidate.has_truth:
                return candidate
        return None

    def _open(
        self, data: Dataset | Located, name: str | None, preferred: list[str], options: ReadOptions
    ) -> Split:
        split = open_data(data, name, preferred, options)
        # Reading the truth takes a pass over the records, which may as well fill the cache.
        if self.fills_disk_cache:
            split.source.mirror(self.cache_bytes)
        return split

    def _with_truth(
        self, source: Dataset | Located, split: Split, training: SplitWithTruth
    ) -> SplitWithTruth:
        if isinstance(training, LabelledSplit):
            return with_labels(source, split, self.group)
        choice = TaskChoice(task_of(training.target), learned=training.target)
        target = choice.target_in(split)
        assert target is not None
        return with_target(split, target, self.group)

    def _read_alike(self, training: SplitWithTruth) -> ReadOptions:
        """Options under which other records get the training records' channels and numbering."""
        split = training.split
        options = self.options.updated(channels=split.schema.image.channels)
        if isinstance(training, TargetSplit):
            return replace(options, label=False)
        label = split.schema.label
        has_text_labels = label is not None and label.form == "name" and not label.offset
        return options.updated(
            label_offset=label.offset if label else 0,
            classes=split.classes.names if has_text_labels else None,
        )


def _is_renumbered(training: Split, run: Run) -> bool:
    """Whether records that name their classes now number them otherwise than the run did."""
    label = training.schema.label
    is_named = label is not None and (label.form == "name" or label.text_key is not None)
    return is_named and bool(run.classes) and training.classes.names != run.classes
