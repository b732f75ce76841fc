"""`tonearm verify`, `repair`, `preview` and `extract`. Each imports its work only when run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tonearm._cli import options
from tonearm._cli.terminal import print_result, show_warning
from tonearm._errors import TonearmError

Out = Annotated[Path, typer.Argument(help="The folder to write, which must be new or empty.")]


@options.sharing("split", "target", "channels", *options.PIXELS, *options.LABELS)
def verify(
    data: options.Data,
    checksums_only: Annotated[
        bool,
        typer.Option("--checksums-only", help="Check the checksums without decoding any image."),
    ] = False,
    num_classes: Annotated[
        int | None, typer.Option(min=1, help="Report labels that are not below this number.")
    ] = None,
    **flags: Any,
) -> None:
    """Read and decode every record, and list all problems. Exits with 1 if there are any."""
    from tonearm._audit import verify

    result = verify.verify(
        options.source(data, flags),
        flags["split"],
        options.read_options(flags),
        num_classes,
        checksums_only,
    )
    for warning in result.warnings:
        show_warning(warning)
    print_result(result, flags["json"])
    if not (result.problems or result.decoded or checksums_only):
        raise TonearmError("There is no record to decode.")
    raise typer.Exit(bool(result.problems))


@options.sharing("split", "channels", *options.PIXELS)
def repair(
    data: options.Data,
    out: Annotated[
        Path, typer.Argument(help="The new folder to write, or a new file if there is one shard.")
    ],
    **flags: Any,
) -> None:
    """Copy the records, leaving out the damaged ones. The input is not changed."""
    from tonearm._audit import repair

    print_result(
        repair.repair(
            options.source(data, flags), out, flags["split"], options.read_options(flags)
        ),
        flags["json"],
    )


@options.sharing("split", "target", "channels", *options.PIXELS, *options.LABELS)
def preview(
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("preview.png"),
    recipe: Annotated[
        str | None, typer.Option(help="Show each image before and after this recipe.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=1000, help="The number of images to show.")] = 24,
    index: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            help='Show the record with this number, as in the "index" field. May be repeated.',
        ),
    ] = None,
    epoch: Annotated[
        int,
        typer.Option(
            min=0, max=2**63 - 2, help="Replay the augmentation of this epoch, counted from 0."
        ),
    ] = 0,
    seed: Annotated[
        int, typer.Option(help="The seed of the loader or training run to replay.")
    ] = 0,
    **flags: Any,
) -> None:
    """Draw a contact sheet of the images, with their labels and annotations.

    If the shape of raw pixels is unknown, the sheet compares the possible shapes.
    """
    from tonearm._audit import preview

    arguments = options.read_options(flags)
    source, replay = options.source(data, flags), preview.Replay(tuple(index or ()), epoch, seed)
    print_result(
        preview.preview(source, out, flags["split"], arguments, recipe, count, replay),
        flags["json"],
    )


@options.sharing("split", "skip_bad", "target", "channels", *options.PIXELS, *options.LABELS)
def extract(
    data: options.Data,
    out: Out,
    **flags: Any,
) -> None:
    """Write the images back to files, with their original bytes, classes and annotations."""
    from tonearm._audit.extract import extract

    arguments = options.read_options(flags)
    print_result(
        extract.extract(options.source(data, flags), out, flags["split"], arguments),
        flags["json"],
    )
