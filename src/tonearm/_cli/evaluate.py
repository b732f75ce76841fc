"""`tonearm eval`, `tonearm predict` and `tonearm export`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import tonearm
from tonearm._cli import options
from tonearm._cli.terminal import print_result
from tonearm._errors import printable, writing

_MODEL = "A run folder, a timm name, an ONNX file or a Slim checkpoint."

Weights = Annotated[
    str | None,
    typer.Option(help="A safetensors file; best or last for a run; plain or ema for Slim."),
]
Recipe = Annotated[
    str | None, typer.Option(help="The eval transform. By default, the model's own.")
]
TestSize = Annotated[
    bool,
    typer.Option("--test-size", help="Use the size that a timm model's accuracy is quoted at."),
]
Predictions = Annotated[
    Path | None, typer.Option(help="Write a CSV file with a row for each image.")
]
BatchSize = Annotated[int, typer.Option(min=1, help="The number of images in a batch.")]


def _naming(*outputs: Path | None) -> AbstractContextManager[None]:
    given = [str(path) for path in outputs if path]
    return writing(" or ".join(given)) if given else nullcontext()


def _written(result: Any, **outputs: Path | None) -> list[str]:
    return [
        f"Wrote {result.count:,} {name} to {printable(path)}"
        for name, path in outputs.items()
        if path
    ]


@options.reading_data(learns=True)
def evaluate(
    data: options.Data,
    model: Annotated[str, typer.Option(help=_MODEL)],
    weights: Weights = None,
    recipe: Recipe = None,
    test_size: TestSize = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only this many records.")] = None,
    predictions: Predictions = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None,
    batch_size: BatchSize = 64,
    device: options.Device = None,
    threads: options.Threads = None,
    distributed: options.Distributed = True,
    json: options.Json = False,
    *,
    flags: options.DataFlags,
) -> None:
    """Score each record once: by default the validation split, or else the test split."""
    given = dict(locals())

    def summary(result: Any) -> str:
        page = [f"Wrote the report to {printable(report)}"] if report else []
        return "\n".join([str(result), *_written(result, predictions=predictions), *page])

    with _naming(predictions, report):
        options.call(tonearm.evaluate, given, summary)


@options.reading_data(learns=True, without=["label", "no_label", "label_offset", "num_classes"])
def predict(
    model: Annotated[str, typer.Argument(help=f"{_MODEL} Leave it out if you give --model.")],
    data: Annotated[
        list[str] | None, typer.Argument(help="Image files, folders of them, or any dataset.")
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="MODEL", help="Repeat it to average several models."),
    ] = None,
    tta: Annotated[
        str | None,
        typer.Option(help="Average over mirrored copies: flip (2), flips (4) or dihedral (8)."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 3,
    predictions: Predictions = None,
    id: Annotated[
        str | None, typer.Option(metavar="KEY", help="The feature that identifies each row.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Give the CSV file a column for each class.")
    ] = False,
    columns: Annotated[
        str | None,
        typer.Option(help="The CSV file's own header, such as id,label or id=stem,label=dog."),
    ] = None,
    trace: Annotated[
        bool,
        typer.Option("--trace", help="Add each row's index, shard and record to the CSV file."),
    ] = False,
    embeddings: Annotated[
        Path | None, typer.Option(help="Write a .npy file with an embedding for each image.")
    ] = None,
    weights: Weights = None,
    recipe: Recipe = None,
    test_size: TestSize = False,
    batch_size: BatchSize = 64,
    device: options.Device = None,
    threads: options.Threads = None,
    distributed: options.Distributed = True,
    json: options.Json = False,
    *,
    flags: options.DataFlags,
) -> None:
    """Predict the likeliest classes of each image, or a regression's values."""
    given = dict(locals())
    from tonearm._training.runs import DESCRIPTION

    del given["models"]
    if models:
        if Path(model).suffix.lower() == ".onnx" or Path(model, DESCRIPTION).exists():
            raise tonearm.UsageError(f"Put --model before {printable(model)} too.")
        given |= {"model": models, "data": [model, *(data or [])]}
    elif not data:
        raise tonearm.UsageError("Give the model first, and then the images or the records.")

    def summary(result: Any) -> str:
        written = _written(result, predictions=predictions, embeddings=embeddings)
        return "\n".join(written) or str(result)

    with _naming(predictions, embeddings):
        options.call(tonearm.predict, given, summary)


def export(
    model: Annotated[str, typer.Argument(help="A run's folder, a timm name or a Slim checkpoint.")],
    out: Annotated[Path, typer.Argument(help="The file to write, such as model.onnx.")],
    weights: Weights = None,
    recipe: Annotated[
        str | None, typer.Option(help="The eval transform to store. By default, the model's own.")
    ] = None,
    test_size: TestSize = False,
    json: options.Json = False,
) -> None:
    """Write a model as an ONNX file, with its recipe and classes inside."""
    result = tonearm.export(model, out, weights=weights, recipe=recipe, test_size=test_size)
    print_result(result, json)
