"""`tonearm bench`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

import tonearm
from tonearm._cli import options
from tonearm._cli.terminal import print_result, working
from tonearm._loading.timing import Timing, time_loader

_SMALL_SIDE = 64


@options.sharing("threads", "split", "skip_bad", *options.PIXELS, *options.LABELS)
def bench(
    data: options.Data,
    recipe: Annotated[
        str | None,
        typer.Option(
            help="By default, cifar_train for small images and imagenet_train for others."
        ),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in a batch.")] = 64,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for.")] = 5,
    shuffle: Annotated[bool, typer.Option(help="Read in random order, as training does.")] = True,
    **flags: Any,
) -> None:
    """Measure how many images a second your records load at."""
    arguments = options.dataset_arguments(flags)
    with working("Opening the records"):
        dataset = tonearm.Dataset(
            options.source(data, flags),
            flags["split"],
            on_error="skip" if flags["skip_bad"] else "raise",
            **arguments,
        )
    chosen = _usual_recipe(dataset) if recipe is None else recipe
    loader = tonearm.Loader(
        dataset, batch_size, chosen, shuffle=shuffle, threads=flags["threads"], world_size=1
    )
    with working("Loading"):
        timing = time_loader(loader, seconds)
    print_result(timing, flags["json"], describe_timing)


def describe_timing(timing: Timing) -> str:
    shape = " × ".join(map(str, timing.batch_shape))
    return (
        f"{timing.images_per_second:,.0f} images a second\n"
        f"  recipe       {timing.recipe or 'none'}\n"
        f"  batches      {shape}, {timing.batch_dtype}\n"
        f"  threads      {timing.threads}\n"
        f"  first batch  {timing.first_batch_seconds * 1000:,.0f} ms\n"
        f"  measured     {timing.images:,} images in {timing.seconds:.1f} s, "
        f"from {timing.records:,} records"
    )


def _usual_recipe(dataset: tonearm.Dataset) -> str:
    sizes = set()
    for position in range(0, len(dataset), len(dataset) // 16 + 1):
        with suppress(tonearm.RecordError):
            sizes.add(dataset[position][0].shape[:2])
    if len(sizes) == 1 and max(size := sizes.pop()) <= _SMALL_SIDE:
        return f"cifar_train({size})"
    return "imagenet_train"
