"""`tonearm pack`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import tonearm
from tonearm._cli import options
from tonearm._errors import LeftOutWarning


@options.reading_data()
def pack(
    source: Annotated[str, typer.Argument(help="The data, in any container that tonearm opens.")],
    out: Annotated[str, typer.Argument(help="The folder to write, or a URL in a bucket.")],
    split: Annotated[
        str | None,
        typer.Option(
            help="The split to pack from a source that has several, or the name to give a source "
            "that has none."
        ),
    ] = None,
    val_fraction: Annotated[
        float | None,
        typer.Option(
            help="The fraction of each class in the training split to hold out for validation."
        ),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            help="A column or feature, such as a patient id. Images with the same value stay in "
            "the same split.",
            metavar="COLUMN",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(help="The random seed for the record order and the validation split.")
    ] = 0,
    order: Annotated[
        Path | None,
        typer.Option(
            help="With annotations, a CSV file whose file and split columns give the record "
            "order, in place of shuffling."
        ),
    ] = None,
    keep_orientation: Annotated[
        bool,
        typer.Option(
            "--keep-orientation", help="Ignore EXIF orientations instead of storing photos upright."
        ),
    ] = False,
    binary_masks: Annotated[
        bool | None,
        typer.Option(
            help="Whether 0 and 255 in masks are the classes 0 and 1. By default they are if the "
            "masks hold nothing else."
        ),
    ] = None,
    layout: Annotated[
        str,
        typer.Option(
            help="The features to write: slim stores image files, and raw and scene store pixels."
        ),
    ] = "slim",
    max_side: Annotated[
        int | None,
        typer.Option(help="Shrink larger images so that their longer side has this length."),
    ] = None,
    quality: Annotated[
        int | None, typer.Option(help="Store images as JPEG of this quality, from 1 to 100.")
    ] = None,
    shards: Annotated[
        int | None,
        typer.Option(
            help="The number of shards in each split. By default, each holds about 128 MB."
        ),
    ] = None,
    gzip: Annotated[bool, typer.Option("--gzip", help="Compress the shards.")] = False,
    index: Annotated[bool, typer.Option("--index", help="Write index files for DALI.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a dataset that tonearm packed in OUT.")
    ] = False,
    append: Annotated[
        bool,
        typer.Option(
            "--append", help="Add to the dataset in OUT, leaving its records as they are."
        ),
    ] = False,
    ray: Annotated[
        bool, typer.Option("--ray", help="Write the shards in parallel Ray tasks.")
    ] = False,
    threads: options.Threads = None,
    json: options.Json = False,
    *,
    flags: options.DataFlags,
) -> None:
    """Write labelled images as shuffled TFRecord shards that any reader accepts."""
    # The summary says it in full.
    warnings.simplefilter("ignore", LeftOutWarning)
    options.call(tonearm.pack, locals())
