"""`tonearm.train`."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Unpack

from tonearm import _checks
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.sources import Located, PathLike, shards_by_split
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, printable
from tonearm._files import exclusive
from tonearm._loading.spec import checked_cache_bytes
from tonearm._recipes.text import Recipe, to_ops, to_text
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
from tonearm._training.extras import require_extra
from tonearm._training.process_group import joined_group
from tonearm._training.results import TrainResult
from tonearm._training.run_folder import DESCRIPTION, Run
from tonearm._training.settings import checked


def train(
    data: Data,
    model: str,
    out: PathLike,
    *,
    split: str | None = None,
    validation: Data | None = None,
    recipe: Recipe = None,
    eval_recipe: Recipe = None,
    size: int | None = None,
    pretrained: bool | None = None,
    weights: PathLike | None = None,
    freeze: bool | None = None,
    epochs: int | None = None,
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
    **data_options: Unpack[DataOptions],
) -> TrainResult:
    """Train "softmax", "convnet" or a timm model on `data`, into the run folder `out`.

    `data` is a Dataset or what a Dataset opens. What is left as None is chosen for the data and the
    model, or on resuming is taken from the run. docs/training.md describes each keyword.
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
            "seed": seed,
            "shuffle": "full" if shuffle is True else shuffle,
        }
    )
    if size is not None and recipe is not None:
        raise UsageError(
            "--size is for the default recipe. A recipe of your own sets the size itself."
        )
    interval = _checks.real_number("checkpoint_seconds", checkpoint_seconds, 0)
    budget = checked_cache_bytes(cache_bytes)
    require_extra("train")
    from tonearm._training.fit.start import Request, run_training

    folder = local_path(out, "--out")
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

        def open_labelled(
            data: Dataset | Located, name: str | None, preferred: list[str], options: ReadOptions
        ) -> LabelledSplit:
            opened = open_data(data, name, preferred, options)
            # Reading the labels takes a pass over the records, which may as well fill the cache.
            if cache == "disk":
                opened.table.mirror(budget)
            return with_labels(data, opened, group)

        training = open_labelled(source, split, ["train"], options)
        if earlier and not isinstance(data, Dataset) and _is_renumbered(training.split, earlier):
            options = options.updated(classes=earlier.classes)
            training = open_labelled(source, split, ["train"], options)
        alike = _read_alike(training.split, options)
        if validation is None:
            held_out = _find_validation(source, training.split, alike, open_labelled)
        elif isinstance(validation, Dataset):
            held_out = open_labelled(validation, None, [], alike)
        else:
            held_out = open_labelled(located(validation, None, data_options), None, HELD_OUT, alike)
        request = Request(
            given,
            None if recipe is None else to_ops(recipe),
            None if size is None else _checks.whole_number("size", size, 1, 4096),
            None if weights is None else local_path(weights, "--weights"),
            group.device(device),
            threads,
            interval,
            cache,
            budget,
            group,
            bool(options.image),
        )
        run = run_training(folder, earlier, training, held_out, request)
    settings, last = run.settings, run.history[-1]
    return TrainResult(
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
    )


def _is_renumbered(training: Split, run: Run) -> bool:
    """Whether records that name their classes now number them otherwise than the run did."""
    label = training.schema.label
    is_named = label is not None and (label.form == "name" or label.text_key is not None)
    return is_named and bool(run.classes) and training.classes.names != run.classes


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
                    f"{printable(folder)} holds a run. Add --resume, or choose another --out."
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


def _read_alike(training: Split, options: ReadOptions) -> ReadOptions:
    """Options under which validation records get the training records' channels and numbering."""
    label = training.schema.label
    has_text_labels = label is not None and label.form == "name" and not label.offset
    return options.updated(
        label_offset=label.offset if label else 0,
        channels=training.options.channels,
        classes=training.classes.names if has_text_labels else None,
    )


def _find_validation(
    source: Dataset | Located,
    training: Split,
    options: ReadOptions,
    open_labelled: Callable[[Located, str, list[str], ReadOptions], LabelledSplit],
) -> LabelledSplit | None:
    """The validation split, or else the test split, if it has labels."""
    if isinstance(source, Dataset):
        return None
    present = shards_by_split(source)
    for name in HELD_OUT:
        if name in present and name != training.name:
            candidate = open_labelled(source, name, [], options)
            if (candidate.labels >= 0).any():
                return candidate
    return None
