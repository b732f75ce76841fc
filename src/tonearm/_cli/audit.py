"""The commands that look into data, recipes and the cache. Each imports its work when it is run."""

from contextlib import nullcontext
from inspect import getdoc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tonearm import _checks
from tonearm._cli import options
from tonearm._cli.options import Data, DataFlags, Json, reading_data
from tonearm._cli.terminal import print_json, print_result, show_warning, working
from tonearm._errors import TonearmError

if TYPE_CHECKING:
    from tonearm._audit.opening import Request


def _request(data: list[str], flags: DataFlags) -> "Request":
    from tonearm._audit.opening import Request

    return Request(data, flags.arguments)


@reading_data()
def inspect(
    data: Data,
    stats: Annotated[
        bool,
        typer.Option(
            "--stats",
            help="Read every record, to measure each channel's mean and standard deviation and "
            "to count all the targets.",
        ),
    ] = False,
    save_schema: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write how the data was read as JSON, for --schema."),
    ] = None,
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Show what the data holds, and the line of Python that loads it."""
    from tonearm._audit.inspect import inspect

    with nullcontext() if stats else working("Reading"):
        result = inspect(_request(data, flags), stats, save_schema)
    print_result(result, json)


@reading_data()
def preview(
    data: Data,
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
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Draw a contact sheet of the images, with their labels and annotations.

    If the images can be read in several ways, the sheet compares them.
    """
    from tonearm._audit.preview import Sheet, preview

    sheet = Sheet(out, recipe, count, tuple(index or ()), epoch, seed)
    print_result(preview(_request(data, flags), sheet), json)


@reading_data()
def verify(
    data: Data,
    checksums_only: Annotated[
        bool,
        typer.Option("--checksums-only", help="Read every record without decoding any image."),
    ] = False,
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Read and decode every record, and list all problems. Exits with 1 if there are any."""
    from tonearm._audit.verify import verify

    result = verify(_request(data, flags), checksums_only)
    for warning in result.warnings:
        show_warning(warning)
    print_result(result, json)
    if not (result.problems or result.decoded or checksums_only):
        raise TonearmError("There is no record to decode.")
    raise typer.Exit(1 if result.problems else 0)


@reading_data()
def repair(
    data: Data,
    out: Annotated[
        Path, typer.Argument(help="The new folder to write, or a new file if there is one shard.")
    ],
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Copy TFRecords, leaving out the damaged records. The input is not changed."""
    from tonearm._audit.repair import repair

    print_result(repair(_request(data, flags), out), json)


@reading_data()
def extract(
    data: Data,
    out: Annotated[Path, typer.Argument(help="The folder to write, which must be new or empty.")],
    images_only: Annotated[
        bool, typer.Option("--images-only", help="Write no annotations and no other features.")
    ] = False,
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Write the images to files, with their original bytes, classes and annotations."""
    from tonearm._audit.extract import extract

    print_result(extract(_request(data, flags), out, images_only), json)


@reading_data()
def bench(
    data: Data,
    recipe: Annotated[
        str | None,
        typer.Option(
            help="The recipe to measure. By default, cifar_train for small images and "
            "imagenet_train for others."
        ),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="The number of images in a batch.")] = 64,
    seconds: Annotated[float, typer.Option(min=0, help="How many seconds to measure for.")] = 5,
    shuffle: Annotated[
        str | None,
        typer.Option(
            help="How to shuffle: full, blocks or none. By default, what train would choose."
        ),
    ] = None,
    cache: options.Cache = None,
    cache_bytes: options.CacheBytes = None,
    threads: options.Threads = None,
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Measure how fast your data loads, where the time goes, and what would help."""
    from tonearm._audit.bench import bench

    loading: dict[str, Any] = {"threads": threads, "cache": cache, "cache_bytes": cache_bytes}
    if shuffle is not None:
        orders = {"full": True, "blocks": "blocks", "none": False}
        loading["shuffle"] = orders[_checks.one_of("--shuffle", shuffle, orders)]
    with working("Loading"):
        result = bench(_request(data, flags), recipe, batch_size, seconds, loading)
    print_result(result, json)


@reading_data()
def index(
    data: Data,
    seek_points: Annotated[
        bool,
        typer.Option(
            "--seek-points",
            help="Also put JPEG seek points in the cache folder, for a faster first epoch.",
        ),
    ] = False,
    json: Json = False,
    *,
    flags: DataFlags,
) -> None:
    """Index the data, so that it opens without a scan.

    TFRecords keep their index in .tonearm/ beside the shards. Any other goes to the cache folder.
    """
    from tonearm._audit.indexing import index

    print_result(index(_request(data, flags), seek_points), json)


def list_cache(json: Json = False) -> None:
    """Show what the cache holds, and its size limit."""
    from tonearm._audit.indexing import list_cache

    print_result(list_cache(), json)


def clear_cache(json: Json = False) -> None:
    """Delete everything in the cache, except what a running program is reading."""
    from tonearm._audit.indexing import clear_cache

    print_result(clear_cache(), json)


def recipes(
    recipe: Annotated[
        str | None, typer.Argument(help="A recipe to check and print with its presets expanded.")
    ] = None,
    json: Json = False,
) -> None:
    """List the presets and the ops that recipes are made of."""
    from tonearm._recipes.plan import Plan
    from tonearm._recipes.presets import PRESETS
    from tonearm._recipes.text import OPS, signature_of

    def described(name: str) -> dict[str, str]:
        summary = (getdoc((OPS | PRESETS)[name]) or "").partition("\n")[0]
        return {"signature": signature_of(name), "summary": summary}

    if recipe is not None:
        text = str(Plan(recipe))
        print_json({"recipe": text}) if json else print(text)
        return
    presets = {name: {**described(name), "recipe": str(Plan(name))} for name in PRESETS}
    ops = {name: described(name) for name in OPS}
    if json:
        print_json({"presets": presets, "ops": ops})
        return
    for title, entries in (("Presets", presets), ("Ops", ops)):
        print(title)
        for entry in entries.values():
            print(f"\n  {entry['signature']}\n      {entry['summary']}")
            if "recipe" in entry:
                print(f"      = {entry['recipe']}")
        print()
