"""`tonearm inspect`."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from tonearm._audit.inspect import Inspection, SplitSummary
from tonearm._audit.inspect import inspect as inspect_records
from tonearm._cli import options
from tonearm._cli.terminal import print_json, working
from tonearm._errors import counted, listing, printable

_MOST_CLASSES_SHOWN = 20


@options.sharing("split", "target", *options.PIXELS, *options.LABELS)
def inspect(
    data: options.Data,
    stats: Annotated[
        bool, typer.Option("--stats", help="Measure each channel's mean and deviation.")
    ] = False,
    **flags: Any,
) -> None:
    """Show what the records hold, and the line of Python that loads them."""
    arguments = options.read_options(flags)
    with nullcontext() if stats else working("Reading"):
        result = inspect_records(options.source(data, flags), flags["split"], arguments, stats)
    if flags["json"]:
        print_json(result)
        return
    sections = (
        "\n".join(map(printable, _lines(name, summary, result)))
        for name, summary in result.details.items()
    )
    print("\n\n".join(sections))


def _lines(name: str, summary: SplitSummary, whole: Inspection) -> Iterator[str]:
    shards = counted(summary.shards, "shard")
    yield f"{name}: {summary.records:,} records in {shards}, {decimal(summary.bytes)}"
    rows = {
        "damaged": summary.damaged and f"{summary.damaged:,} records. `tonearm verify` lists them.",
        "image": summary.image,
        "label": summary.label,
        "formats": listing(f"{format} ({count})" for format, count in summary.formats.items()),
        "sizes": listing((f"{size} ({count})" for size, count in summary.sizes.items()), 4),
        "mean": summary.mean and ", ".join(f"{value:.4f}" for value in summary.mean),
        "std": summary.std and ", ".join(f"{value:.4f}" for value in summary.std),
    }
    yield from (f"  {heading:<9}{text}" for heading, text in rows.items() if text)
    yield f"  features, in {summary.sampled:,} sampled records"
    width = min(max(map(len, summary.features), default=0), 40)
    yield from (f"    {key:<{width}}  {text}" for key, text in summary.features.items())
    yield from _histogram(summary, whole.classes or [])
    for note in summary.notes:
        first, *rest = note.split("\n")
        yield from (f"  note: {first}", *(f"    {line}" for line in rest))
    yield f"  load with: {summary.python}"


def _histogram(summary: SplitSummary, classes: list[str]) -> Iterator[str]:
    counts = summary.histogram
    if not counts:
        return
    sampled = ""
    if summary.labels_counted < summary.records:
        sampled = f", in {summary.labels_counted:,} sampled records"
    yield f"  labels: {len(counts):,} different, from {min(counts)} to {max(counts)}{sampled}"
    shown = list(counts)
    if len(shown) > _MOST_CLASSES_SHOWN:
        by_count = sorted(shown, key=lambda label: -counts[label])
        shown = by_count[:5] + by_count[-5:]
        yield "    the five commonest and the five rarest:"
    for label in shown:
        name = "none" if label == -1 else ""
        if 0 <= label < len(classes):
            name = classes[label]
        bar = "#" * round(24 * counts[label] / max(counts.values()))
        yield f"    {label:>5} {name:<22.22} {counts[label]:>8,} {bar}"
