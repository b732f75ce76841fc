"""`tonearm inspect`."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from tonearm._audit.annotations.statistics import TargetSummary
from tonearm._audit.inspect import Inspection, SplitSummary
from tonearm._audit.inspect import inspect as inspect_records
from tonearm._cli import options
from tonearm._cli.terminal import print_json, working
from tonearm._errors import counted, listing, printable

_MAX_CLASSES_SHOWN = 20
_SIZES = {"small": "under 32×32", "medium": "under 96×96", "large": "the rest"}
# What a class's count is a count of.
_COUNTED = {"Objects": "objects", "Mask": "pixels", "MultiLabel": "images"}


@options.sharing("split", "target", "channels", *options.PIXELS, *options.LABELS)
def inspect(
    data: options.Data,
    stats: Annotated[
        bool,
        typer.Option(
            "--stats",
            help="Read every record, to measure each channel's mean and standard deviation and "
            "to count all the targets.",
        ),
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
    for field, target in summary.targets.items():
        yield from _target_lines(field, target)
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
    if len(shown) > _MAX_CLASSES_SHOWN:
        by_count = sorted(shown, key=lambda label: -counts[label])
        shown = by_count[:5] + by_count[-5:]
        yield "    the five commonest and the five rarest:"
    for label in shown:
        name = "none" if label == -1 else ""
        if 0 <= label < len(classes):
            name = classes[label]
        bar = "#" * round(24 * counts[label] / max(counts.values()))
        yield f"    {label:>5} {name:<22.22} {counts[label]:>8,} {bar}"


def _target_lines(field: str, summary: TargetSummary) -> Iterator[str]:
    yield f"  target {field}: {summary.target}"
    records = counted(summary.records, "sampled record" if summary.is_sample else "record")
    counts = {name.replace("_", " "): count for name, count in summary.counts.items()}
    totals = ", ".join(f"{name} {n:,}" for name, n in counts.items() if name not in _SIZES)
    yield f"    in {records}: {totals}" if totals else f"    in {records}"
    if summary.unreadable:
        yield f"    Another {summary.unreadable:,} cannot be read. `tonearm verify` says why."
    if counts.get("objects"):
        sizes = (f"{counts[name]:,} {name} ({bound})" for name, bound in _SIZES.items())
        yield f"    {'box areas':<21}{', '.join(sizes)}"
    for name, quantiles in summary.quantiles.items():
        listed = ", ".join(f"{quantile} {value:.4g}" for quantile, value in quantiles.items())
        yield f"    {name.replace('_', ' '):<21}{listed}"
    shown = summary.classes
    if len(shown) > _MAX_CLASSES_SHOWN:
        by_count = sorted(shown, key=lambda figures: -figures.count)
        yield f"    the five commonest and the five rarest of {len(shown):,} (--json has all):"
        shown = by_count[:5] + by_count[-5:]
    if shown:
        yield f"    {'label':>5} {'class':<22} {_COUNTED[summary.kind]:>13}   share  in images"
    for figures in shown:
        name = "" if figures.name == str(figures.label) else figures.name
        yield (
            f"    {figures.label:>5} {name:<22.22} {figures.count:>13,} {figures.share:>7.1%} "
            f"{figures.images:>12,}"
        )
