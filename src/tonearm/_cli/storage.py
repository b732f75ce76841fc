"""`tonearm index` and `tonearm cache`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from tonearm._cli import options
from tonearm._cli.terminal import print_result


@options.sharing("split", "image")
def index(
    data: options.Data,
    seek_points: Annotated[
        bool,
        typer.Option(
            "--seek-points",
            help="Also put JPEG seek points in the cache folder, for a faster first epoch.",
        ),
    ] = False,
    **flags: Any,
) -> None:
    """Write an index in .tonearm/ beside the shards, so that they open without a scan."""
    from tonearm._audit.index import index
    from tonearm._audit.seek_points import build_seek_points

    source = options.source(data, flags)
    found = None
    if seek_points:
        reading = options.read_options(dict.fromkeys(options.PIXELS) | flags | {"no_label": True})
        found = build_seek_points(source, flags["split"], reading)
    print_result(replace(index(source, flags["split"]), seek_points=found), flags["json"])


def list_cache(json: options.Json = False) -> None:
    """Show what the cache holds, and its size limit."""
    from tonearm._audit.cache import list_cache

    print_result(list_cache(), json)


def clear_cache(json: options.Json = False) -> None:
    """Delete everything in the cache, except what a running program is reading."""
    from tonearm._audit.cache import clear_cache

    print_result(clear_cache(), json)
