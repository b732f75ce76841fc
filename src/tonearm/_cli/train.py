"""`tonearm train`."""

from pathlib import Path
from typing import Annotated

import typer

import tonearm
from tonearm._cli import options
from tonearm._storage.places import local_path


@options.reading_data(learns=True)
def train(
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The run folder to write.")],
    model: Annotated[
        str | None,
        typer.Option(help="softmax, convnet, a timm name, a Slim checkpoint or an earlier run."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    metric: Annotated[
        str | None,
        typer.Option(help="The metric that chooses the best epoch, such as auc, f1 or mae."),
    ] = None,
    patience: Annotated[
        int | None, typer.Option(help="Stop after this many epochs with no better --metric.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="The number of passes over the data.")] = None,
    recipe: Annotated[
        str | None, typer.Option(help="The training recipe. `tonearm recipes` lists the ops.")
    ] = None,
    eval_recipe: Annotated[
        str | None,
        typer.Option(help="The eval transform. By default, --recipe without its randomness."),
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="The side of the default recipe's images.")
    ] = None,
    pretrained: Annotated[
        bool | None,
        typer.Option(help="Start from the model's weights. This is the default if it has any."),
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option(help="A safetensors file; best or last for a run; plain or ema for Slim."),
    ] = None,
    freeze: Annotated[
        bool | None, typer.Option("--freeze", help="Train only the new head.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="The number of images in a step, over all ranks together.")
    ] = None,
    optimizer: Annotated[
        str | None, typer.Option(help="The optimizer: sgd, adam or adamw.")
    ] = None,
    lr: Annotated[float | None, typer.Option(help="The peak learning rate.")] = None,
    momentum: Annotated[float | None, typer.Option(help="SGD's momentum. By default, 0.9.")] = None,
    weight_decay: Annotated[
        float | None, typer.Option(help="The weight decay, which is not applied to biases.")
    ] = None,
    schedule: Annotated[
        str | None, typer.Option(help="The learning rate schedule: cosine, constant or staircase.")
    ] = None,
    decay_rate: Annotated[
        float | None,
        typer.Option(help="The factor at each step of a staircase schedule. By default, 0.7."),
    ] = None,
    decay_epochs: Annotated[
        float | None, typer.Option(help="The number of epochs between those steps. By default, 2.")
    ] = None,
    label_smoothing: Annotated[
        float | None, typer.Option(help="The label smoothing, such as 0.1.")
    ] = None,
    balanced: Annotated[
        bool | None, typer.Option("--balanced", help="Sample every class equally often.")
    ] = None,
    class_weights: Annotated[
        bool | None, typer.Option("--class-weights", help="Weigh rare classes more in the loss.")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(help="The random seed for the weights, the order and the augmentation."),
    ] = None,
    shuffle: Annotated[
        str | None,
        typer.Option(help="full, or blocks for long reads from a bucket or a slow disk."),
    ] = None,
    cache: options.Cache = None,
    cache_bytes: options.CacheBytes = None,
    checkpoint_seconds: Annotated[
        float, typer.Option(help="Write a checkpoint this often, and after each epoch.")
    ] = 60,
    validation: Annotated[
        str | None,
        typer.Option(help="Data to validate on, if not DATA's validation or test split."),
    ] = None,
    val_fraction: Annotated[
        float | None,
        typer.Option(help="The share to hold out. By default 0.1, if 200+ images name no split."),
    ] = None,
    device: options.Device = None,
    threads: options.Threads = None,
    distributed: options.Distributed = True,
    json: options.Json = False,
    *,
    flags: options.DataFlags,
) -> None:
    """Train a model. What you leave out is chosen for the data and the model, and printed."""
    if model is None:
        if not resume:
            raise tonearm.UsageError(
                "Choose a --model: softmax, convnet, a timm name or a checkpoint."
            )
        model = _model_of_run(out)
    given = dict(locals())
    options.call(tonearm.train, given | {"shuffle": True if shuffle == "full" else shuffle})


def _model_of_run(folder: Path) -> str:
    from tonearm._training.runs import Run

    return Run.load(local_path(folder, "--out")).settings.model
