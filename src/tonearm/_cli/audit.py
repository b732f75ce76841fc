"""`tonearm verify`, `repair`, `preview` and `extract`. Each imports its work only when run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tonearm._cli import options
from tonearm._cli.terminal import print_result, show_warning
from tonearm._errors import TonearmError

Out = Annotated[Path, typer.Argument(help="A new or empty folder.")]


@options.sharing("split", "target", "channels", *options.PIXELS, *options.LABELS)
def verify(
    data: options.Data,
    checksums_only: Annotated[
        bool, typer.Option("--checksums-only", help="Decode nothing.")
    ] = False,
    num_classes: Annotated[
        int | None, typer.Option(min=1, help="Labels must be below this.")
    ] = None,
    **flags: Any,
) -> None:
    """Read and decode everything, and list every problem. Exits with 1 if there is one."""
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
    out: Annotated[Path, typer.Argument(help="A new folder, or for one shard, a new file.")],
    **flags: Any,
) -> None:
    """Write a copy without the damaged records. The input is left alone."""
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
        str | None, typer.Option(help="Show each picture before and after this.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many pictures.")] = 24,
    index: Annotated[
        list[int] | None,
        typer.Option(
            min=0, help='Show this record, as the "index" field numbers it. May be repeated.'
        ),
    ] = None,
    epoch: Annotated[
        int,
        typer.Option(
            min=0, max=2**63 - 2, help="Replay this epoch's random draws. The first is 0."
        ),
    ] = 0,
    seed: Annotated[int, typer.Option(help="The seed of the loader or the run.")] = 0,
    **flags: Any,
) -> None:
    """Draw a contact sheet, or the ways in which unclear raw pixels could be read."""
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
    """Write the images back into class folders, with their original bytes and annotations."""
    from tonearm._audit.extract import extract

    arguments = options.read_options(flags)
    print_result(
        extract.extract(options.source(data, flags), out, flags["split"], arguments),
        flags["json"],
    )
