"""`tonearm inspect`."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from tonearm._audit.inspect import Inspection, SplitFacts
from tonearm._audit.inspect import inspect as inspect_records
from tonearm._cli import options
from tonearm._cli.terminal import print_json, working
from tonearm._errors import listing, printable

_MOST_CLASSES_SHOWN = 20


@options.sharing("split", *options.PIXELS, *options.LABELS)
def inspect(
    data: options.Data,
    stats: Annotated[
        bool, typer.Option("--stats", help="Measure each channel's mean and deviation.")
    ] = False,
    **flags: Any,
) -> None:
    """Show what the records hold, and the line of Python that loads them."""
    arguments = options.dataset_arguments(flags)
    with nullcontext() if stats else working("Reading"):
        result = inspect_records(options.source(data, flags), flags["split"], arguments, stats)
    if flags["json"]:
        print_json(result)
        return
    sections = (
        "\n".join(map(printable, _lines(name, facts, result)))
        for name, facts in result.details.items()
    )
    print("\n\n".join(sections))


def _lines(name: str, facts: SplitFacts, whole: Inspection) -> Iterator[str]:
    shards = f"{facts.shards:,} shard{'s' * (facts.shards != 1)}"
    yield f"{name}: {facts.records:,} records in {shards}, {decimal(facts.bytes)}"
    rows = {
        "damaged": facts.damaged and f"{facts.damaged:,} records. `tonearm verify` lists them.",
        "image": facts.image,
        "label": facts.label,
        "formats": listing(f"{format} ({count})" for format, count in facts.formats.items()),
        "sizes": listing((f"{size} ({count})" for size, count in facts.sizes.items()), 4),
        "mean": facts.mean and ", ".join(f"{value:.4f}" for value in facts.mean),
        "std": facts.std and ", ".join(f"{value:.4f}" for value in facts.std),
    }
    yield from (f"  {heading:<9}{text}" for heading, text in rows.items() if text)
    yield f"  features, in {facts.sampled:,} sampled records"
    width = min(max(map(len, facts.features), default=0), 40)
    yield from (f"    {key:<{width}}  {text}" for key, text in facts.features.items())
    yield from _histogram(facts, whole.classes or [])
    for note in facts.notes:
        first, *rest = note.split("\n")
        yield from (f"  note: {first}", *(f"    {line}" for line in rest))
    yield f"  load with: {facts.python}"


def _histogram(facts: SplitFacts, classes: list[str]) -> Iterator[str]:
    counts = facts.histogram
    if not counts:
        return
    sampled = f", in {facts.labels_counted:,} sampled records" * (
        facts.labels_counted < facts.records
    )
    yield f"  labels: {len(counts):,} different, from {min(counts)} to {max(counts)}{sampled}"
    shown = list(counts)
    if len(shown) > _MOST_CLASSES_SHOWN:
        by_count = sorted(shown, key=lambda label: -counts[label])
        shown = by_count[:5] + by_count[-5:]
        yield "    the five commonest and the five rarest:"
    for label in shown:
        name = classes[label] if 0 <= label < len(classes) else "none" * (label == -1)
        bar = "#" * round(24 * counts[label] / max(counts.values()))
        yield f"    {label:>5} {name:<22.22} {counts[label]:>8,} {bar}"
