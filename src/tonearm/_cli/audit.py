"""`tonearm verify`, `repair`, `preview` and `extract`. Each imports its work only when run."""

from pathlib import Path
from typing import Annotated

import typer

from tonearm._cli import options
from tonearm._cli.terminal import print_result, show_warning

Out = Annotated[Path, typer.Argument(help="A new or empty folder.")]


def verify(
    data: options.Data,
    checksums_only: Annotated[
        bool, typer.Option("--checksums-only", help="Decode nothing.")
    ] = False,
    num_classes: Annotated[
        int | None, typer.Option(min=1, help="Labels must be below this.")
    ] = None,
    split: options.Split = None,
    image: options.Image = None,
    label: options.Label = None,
    no_label: options.NoLabel = False,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    pixel_order: options.PixelOrder = None,
    json: options.Json = False,
) -> None:
    """Read and decode everything, and list every problem. Exits with 1 if there is one."""
    from tonearm._audit import verify

    result = verify.verify(
        data, split, options.dataset_arguments(locals()), num_classes, checksums_only
    )
    for warning in result.warnings:
        show_warning(warning)
    print_result(result, json)
    raise typer.Exit(bool(result.problems))


def repair(
    data: options.Data,
    out: Annotated[Path, typer.Argument(help="A new folder, or for one shard, a new file.")],
    split: options.Split = None,
    image: options.Image = None,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    pixel_order: options.PixelOrder = None,
    json: options.Json = False,
) -> None:
    """Write a copy without the damaged records. The input is left alone."""
    from tonearm._audit import repair

    print_result(repair.repair(data, out, split, options.dataset_arguments(locals())), json)


def preview(
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("preview.png"),
    recipe: Annotated[
        str | None, typer.Option(help="Show each picture before and after this.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many pictures.")] = 24,
    split: options.Split = None,
    image: options.Image = None,
    label: options.Label = None,
    no_label: options.NoLabel = False,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    pixel_order: options.PixelOrder = None,
    json: options.Json = False,
) -> None:
    """Draw a contact sheet, or the ways in which unclear raw pixels could be read."""
    from tonearm._audit import preview

    arguments = options.dataset_arguments(locals())
    print_result(preview.preview(data, out, split, arguments, recipe, count), json)


def extract(
    data: options.Data,
    out: Out,
    split: options.Split = None,
    image: options.Image = None,
    label: options.Label = None,
    no_label: options.NoLabel = False,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    pixel_order: options.PixelOrder = None,
    skip_bad: options.SkipBad = False,
    json: options.Json = False,
) -> None:
    """Write the images back into class folders, with their original bytes."""
    from tonearm._audit import extract

    arguments = options.dataset_arguments(locals())
    print_result(extract.extract(data, out, split, arguments, skip_bad), json)
