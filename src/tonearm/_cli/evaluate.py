"""`tonearm eval` and `tonearm predict`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import tonearm
from tonearm._cli import options
from tonearm._errors import writing

_MODEL = "A run's folder, a timm name, or an ONNX file."

Weights = Annotated[
    str | None, typer.Option(help="A safetensors file, or for a run, best or last.")
]
Recipe = Annotated[str | None, typer.Option(help="By default, the model's own. ONNX needs one.")]
Predictions = Annotated[Path | None, typer.Option(help="Write a CSV file with a row an image.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Images in a batch.")]


def _naming(*outputs: Path | None) -> AbstractContextManager[None]:
    given = [str(path) for path in outputs if path]
    return writing(" or ".join(given)) if given else nullcontext()


@options.sharing(
    "split",
    "task",
    "label_offset",
    "device",
    "threads",
    "label",
    "skip_bad",
    "distributed",
    *options.PIXELS,
)
def evaluate(
    data: options.Data,
    model: Annotated[str, typer.Option(help=_MODEL)],
    weights: Weights = None,
    recipe: Recipe = None,
    target: options.Target = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only this many records.")] = None,
    predictions: Predictions = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page.")] = None,
    batch_size: BatchSize = 64,
    **flags: Any,
) -> None:
    """Score each record once: by default the validation split, or else the test split."""
    with _naming(predictions, report):
        options.call(tonearm.evaluate, locals())


@options.sharing("split", "device", "threads", "skip_bad", "distributed", *options.PIXELS)
def predict(
    model: Annotated[str, typer.Argument(help=_MODEL)],
    data: Annotated[list[str], typer.Argument(help="Image files, folders of them, or TFRecords.")],
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 3,
    predictions: Predictions = None,
    id: Annotated[
        str | None, typer.Option(metavar="KEY", help="The feature that keys each row.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Give the CSV file a column for each class.")
    ] = False,
    weights: Weights = None,
    recipe: Recipe = None,
    batch_size: BatchSize = 64,
    **flags: Any,
) -> None:
    """Name the likeliest classes of each image."""
    summary = (lambda result: f"Wrote {result.count:,} predictions.") if predictions else str
    with _naming(predictions):
        options.call(
            tonearm.predict, {n: v for n, v in locals().items() if n != "summary"}, summary
        )
