"""`tonearm bench`."""

from typing import Annotated, Any

import typer

from tonearm import _checks
from tonearm._cli import options
from tonearm._cli.terminal import print_result, working
from tonearm._dataset.locate.sources import shards_by_split
from tonearm._dataset.split import open_split
from tonearm._loading.spec import checked_cache_bytes


@options.sharing(
    "threads", "split", "skip_bad", "target", "channels", *options.PIXELS, *options.LABELS
)
def bench(
    data: options.Data,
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
    **flags: Any,
) -> None:
    """Measure how fast your records load, where the time goes, and what would help."""
    from tonearm._audit.bench import bench

    choices: dict[str, Any] = {
        "threads": flags["threads"],
        "cache": cache,
        "cache_bytes": checked_cache_bytes(cache_bytes),
    }
    if shuffle is not None:
        orders = {"full": True, "blocks": "blocks", "none": False}
        choices["shuffle"] = orders[_checks.one_of("--shuffle", shuffle, orders)]
    with working("Opening the records"):
        source = options.source(data, flags)
        name = flags["split"] or ("train" if "train" in shards_by_split(source) else None)
        split = open_split(source, name, options.read_options(flags))
    with working("Loading"):
        result = bench(split, recipe, batch_size, seconds, **choices)
    print_result(result, flags["json"])
