"""What a dataset holds, from its index and a sample, and how that is printed."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from tonearm import _native
from tonearm._audit.opening import Opened, Opener, Request, affordable, spread
from tonearm._audit.records import image_file
from tonearm._audit.statistics import TargetSummary, channel_statistics, summarise_targets
from tonearm._dataset.dataset import schema_of
from tonearm._dataset.opening import report_omissions
from tonearm._dataset.reader import ReadableTargets, SampleReader
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import target_advice, targets_of
from tonearm._errors import (
    Failure,
    OnError,
    RecordError,
    TonearmError,
    UsageError,
    counted,
    listing,
    printable,
    writing,
)
from tonearm._files import replacing
from tonearm._image_formats import form_of, format_of
from tonearm._records.examples import other_payload
from tonearm._schema.image import ImageSpec
from tonearm._sources.source import Source
from tonearm._sources.tfrecord import TFRecordContainer, payload_of
from tonearm._storage.places import local_path

_MAX_RECORDS_SAMPLED = 64
_MAX_BYTES_SAMPLED = 16 << 20
# Beyond this the histogram comes from a sample, to keep inspect quick.
_MAX_BYTES_FOR_LABELS = 256 << 20
_MAX_RECORDS_FOR_LABELS = 200_000


@dataclass
class SplitSummary:
    records: int
    # None are counted where each record is a file.
    shards: int
    bytes: int
    damaged: int
    # Features, formats and sizes describe this many records.
    sampled: int = 0
    features: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    pixels: str | None = None
    label: str | None = None
    formats: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    # Records of each label, out of `labels_counted`.
    histogram: dict[int, int] = field(default_factory=dict)
    labels_counted: int = 0
    mean: list[float] | None = None
    std: list[float] | None = None
    notes: list[str] = field(default_factory=list)
    python: str = ""
    targets: dict[str, TargetSummary] = field(default_factory=dict)


@dataclass
class Inspection:
    # The container, in words.
    kind: str
    splits: dict[str, int] = field(default_factory=dict)
    classes: list[str] | None = None
    details: dict[str, SplitSummary] = field(default_factory=dict)
    schema_file: str | None = None

    def __str__(self) -> str:
        sections = [list(_lines(name, one, self)) for name, one in self.details.items()]
        if self.schema_file:
            sections.append([f"Wrote the schema to {self.schema_file}"])
        return "\n\n".join("\n".join(map(printable, lines)) for lines in sections)


def inspect(request: Request, stats: bool = False, schema_file: Path | None = None) -> Inspection:
    opener = Opener(request, thorough=schema_file is not None)
    splits, main = opener.splits(), opener.main_split()
    if main.refusal and not any(len(opened.source) for opened in splits):
        raise main.refusal
    report_omissions(main.container, OnError.SKIP)
    result = Inspection(main.container.kind)
    for opened in splits:
        result.splits[opened.name] = len(opened.source)
        result.details[opened.name] = _summary(opened, stats, len(main.container.splits) > 1)
        if opened.split and opened.split.labels.exist:
            result.classes = result.classes or opened.split.quick_classes.listed()
    if schema_file:
        _save_schema(main, local_path(schema_file, "--save-schema"))
        result.schema_file = str(schema_file)
    return result


def _save_schema(opened: Opened, path: Path) -> None:
    if opened.split is None or opened.label_error:
        raise opened.refusal or opened.label_error or AssertionError
    text = json.dumps(schema_of(opened.split).to_dict(), indent=1) + "\n"
    if path.is_file() and path.stat().st_size and not _holds_schema(path):
        raise UsageError(f"{printable(path)} exists, and is not a schema. Give another name.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())


def _holds_schema(path: Path) -> bool:
    """The flag is easily taken for one that names the data, which must never be overwritten."""
    with suppress(OSError), path.open("rb") as file:
        start = b"".join(file.read(200).split())
        return start.startswith(b'{"version":') and b',"image":{' in start
    return False


def _summary(opened: Opened, stats: bool, has_splits: bool) -> SplitSummary:
    source, split = opened.source, opened.split
    files = {shard.file.path: shard.file.info.size for shard in source.shards if shard.file}
    size = sum(files.values()) + sum(shard.nbytes for shard in source.shards if not shard.file)
    summary = SplitSummary(len(source), len(files), size, len(source.damage), notes=opened.notes)
    chosen = spread(len(source), affordable(source, _MAX_BYTES_SAMPLED, _MAX_RECORDS_SAMPLED))
    request = opened.request.given(split=opened.key) if has_splits else opened.request
    if split is None:
        _describe_features(source, chosen, summary, are_examples=False)
        summary.notes.append(str(opened.refusal))
        if isinstance(opened.container, TFRecordContainer):
            others = request.arguments.keys() - {"split"}
            summary.python = request.without(*others).as_python("read_examples")
        return summary
    with source.prefetched(chosen):
        _describe_features(source, chosen, summary, are_examples=True)
        _describe_images(split, chosen, summary)
    summary.notes += map(str, filter(None, [opened.loss, opened.label_error]))
    if split.label and split.labels.exist:
        summary.label = f"{split.label.key}: {split.label.describe()}"
        _count_labels(split, summary)
    elif not targets_of(split):
        summary.notes += filter(None, [target_advice(split)])
    if stats:
        summary.mean, summary.std = channel_statistics(split)
    readable = ReadableTargets(split.without_label())
    summary.notes += [f"{name!r} cannot be read. {why}" for name, why in readable.problems.items()]
    summary.targets = summarise_targets(source, readable, everything=stats)
    is_damaged = source.damage or opened.loss or opened.container.omitted.bad
    summary.python = (request.given(on_error="skip") if is_damaged else request).as_python(
        "Dataset"
    )
    return summary


def _describe_features(
    source: Source, records: list[int], summary: SplitSummary, *, are_examples: bool
) -> None:
    seen: defaultdict[str, list[Any]] = defaultdict(list)
    for record in records:
        with suppress(RecordError, Failure):
            payload = None if are_examples else payload_of(source, record)
            if payload is not None and other_payload(payload):
                features: dict[str, Any] = {"payload": [payload]}
            else:
                features = dict(source.example(record, without=source.lazy_keys))
                sequences = _native.parse_feature_lists(payload) if payload else {}
                for key, steps in sequences.items():
                    features[f"{key} (a sequence; first step)"] = steps[0] if steps else []
            summary.sampled += 1
            for key, values in features.items():
                seen[key].append(values)
    described = {key: _describe_values(values, summary.sampled) for key, values in seen.items()}
    summary.features = dict(
        sorted((dict.fromkeys(source.lazy_keys, "made on demand") | described).items())
    )


def _span(numbers: list[Any], form: str) -> str:
    low, high = min(numbers), max(numbers)
    return f"{low:{form}}" if low == high else f"{low:{form}} to {high:{form}}"


def _describe_values(seen: list[Any], sampled: int) -> str:
    filled = [values for values in seen if len(values)]
    if not filled:
        return "empty"
    counts = [len(values) for values in filled]
    count = f" × {_span(counts, ',')}" if max(counts) > 1 else ""
    if isinstance(filled[0], list):
        first = filled[0][0]
        text = first[:60].decode(errors="replace")
        sizes = _span(
            [len(item) for values in filled if isinstance(values, list) for item in values], ","
        )
        is_text = "\ufffd" not in text and text.isprintable()
        description = f"text{count}, such as {text!r}" if is_text else f"bytes{count}, {sizes} long"
    else:
        numbers = np.concatenate([values for values in filled if not isinstance(values, list)])
        form = "d" if numbers.dtype == np.int64 else ".4g"
        description = f"{numbers.dtype}{count}, {_span([numbers.min(), numbers.max()], form)}"
    if len(filled) < sampled:
        description += f"; in {len(filled)} of {sampled}"
    return description


def _describe_images(split: Split, records: list[int], summary: SplitSummary) -> None:
    summary.image = f"{split.image.key}: {split.image.describe()}"
    summary.pixels = _describe_pixels(split.image)
    formats: Counter[str] = Counter()
    sizes: Counter[tuple[int, ...]] = Counter()
    reader = SampleReader(split.without_label())
    for record in records:
        name = "unreadable"
        with suppress(RecordError, UsageError):
            if (file := image_file(split, record)) is None:
                sizes[reader.image(record).shape[:2]] += 1
                name = "raw"
            elif form := form_of(file):
                sizes[form.upright_size if split.image.upright else form[:2]] += 1
                name = str(format_of(file))
        formats[name] += 1
    if formats["unreadable"] and not summary.damaged:
        summary.notes.append("Some images cannot be read. `tonearm verify` lists them.")
    summary.formats = dict(formats.most_common())
    summary.sizes = {f"{height}x{width}": count for (height, width), count in sizes.most_common()}


def _describe_pixels(image: ImageSpec) -> str:
    """As a Dataset gives them."""
    known = image.output_range
    span = "black {:g} and white {:g}".format(*known) if known else "no known black and white"
    kind = "float32" if image.gives_floats else "uint8"
    return f"{counted(image.channels, 'channel')} of {kind}, with {span}"


def _count_labels(split: Split, summary: SplitSummary) -> None:
    source = split.source
    max_bytes = _MAX_BYTES_FOR_LABELS if source.is_local else _MAX_BYTES_SAMPLED
    most = affordable(source, max_bytes, _MAX_RECORDS_FOR_LABELS)
    if most < len(source) and not source.holds(split.labels.keys):
        split = split.subset(spread(len(source), most // 4 + 1))
    try:
        labels, counts = np.unique(split.read_labels(), return_counts=True)
    except TonearmError as error:
        summary.notes.append(str(error))
        return
    summary.histogram = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    summary.labels_counted = len(split)


# Printing.

_MAX_CLASSES_SHOWN = 20
_SIZES = {"small": "under 32×32", "medium": "under 96×96", "large": "the rest"}
# What a class's count is a count of.
_COUNTED = {"Objects": "objects", "Mask": "pixels", "MultiLabel": "images"}


def _lines(name: str, summary: SplitSummary, whole: Inspection) -> Iterator[str]:
    size = decimal(summary.bytes)
    size = f"{size} in {counted(summary.shards, 'shard')}" if summary.shards else f"about {size}"
    yield f"{name}: {counted(summary.records, 'record')} from {whole.kind}, {size}"
    rows = {
        "damaged": summary.damaged
        and f"{counted(summary.damaged, 'record')}. See `tonearm verify`.",
        "image": summary.image,
        "pixels": summary.pixels,
        "label": summary.label,
        "formats": listing(f"{format} ({count})" for format, count in summary.formats.items()),
        "H x W": listing((f"{size} ({count})" for size, count in summary.sizes.items()), 4),
        "mean": summary.mean and ", ".join(f"{value:.4f}" for value in summary.mean),
        "std": summary.std and ", ".join(f"{value:.4f}" for value in summary.std),
    }
    yield from (f"  {heading:<9}{text}" for heading, text in rows.items() if text)
    yield f"  features, in {summary.sampled:,} sampled records"
    width = min(max(map(len, summary.features), default=0), 40)
    yield from (f"    {key:<{width}}  {text}" for key, text in summary.features.items())
    yield from _histogram(summary, whole.classes or [])
    for target_name, target in summary.targets.items():
        yield from _target_lines(target_name, target)
    for note in summary.notes:
        first, *rest = note.split("\n")
        yield from (f"  note: {first}", *(f"    {line}" for line in rest))
    if summary.python:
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


def _target_lines(target_name: str, summary: TargetSummary) -> Iterator[str]:
    yield f"  target {target_name}: {summary.target}"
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
