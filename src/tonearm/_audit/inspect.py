"""What a record set holds, from its index and a sample."""

import io
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._audit.annotations.statistics import TargetSummary, summarise_targets
from tonearm._audit.decoding import for_each_record
from tonearm._audit.opening import Opened, noting, open_splits, spread
from tonearm._dataset.locate.sources import Located
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import target_advice, targets_of
from tonearm._errors import RecordError, TonearmError, spelling, target_option
from tonearm._failures import BadRecord
from tonearm._image_formats import format_of
from tonearm._records.foreign import other_payload
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import file_info

_SAMPLE = 64
_MAX_BYTES_SAMPLED = 16 << 20
# Beyond this the histogram comes from a sample, to keep inspect quick.
_MAX_BYTES_FOR_LABELS = 256 << 20
_MAX_RECORDS_FOR_LABELS = 200_000


@dataclass
class SplitSummary:
    records: int
    shards: int
    bytes: int
    damaged: int
    # Features, formats and sizes describe this many records.
    sampled: int = 0
    features: dict[str, str] = field(default_factory=dict)
    image: str | None = None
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
    splits: dict[str, int]
    classes: list[str] | None
    details: dict[str, SplitSummary]


def inspect(source: Located, split: str | None, options: ReadOptions, stats: bool) -> Inspection:
    # The notes stand beside a line of Python.
    with spelling(flags=False):
        splits = open_splits(source, split, options)
    result = Inspection({}, None, {})
    for opened in splits:
        table = opened.table
        if len(table) and len(table.damage) == len(table) and opened.refusal:
            raise opened.refusal
        size = sum(file_info(shard.path).size for shard in table.shards)
        summary = SplitSummary(
            len(table), len(table.shards), size, len(table.damage), notes=opened.notes
        )
        chosen = spread(
            len(table),
            max(min(_SAMPLE, _MAX_BYTES_SAMPLED * len(table) // max(table.bytes, 1)), 3),
        )
        with table.prefetched(chosen):
            _describe_features(opened, chosen, summary)
        arguments = [repr(str(source[0]) if len(source) == 1 else list(map(str, source)))]
        if len(splits) > 1 or split:
            arguments.append(f"split={opened.split_name!r}")
        if opened.split is None:
            summary.notes.insert(0, str(opened.refusal))
            summary.python = f"tonearm.read_examples({', '.join(arguments)})"
        else:
            with noting(summary.notes), spelling(flags=False):
                with table.prefetched(chosen):
                    _describe_images(opened.split, chosen, summary)
                classes = _count_labels(opened.split, summary)
                result.classes = result.classes or classes
                if not (summary.label or targets_of(opened.split)):
                    summary.notes += filter(None, [target_advice(opened.split)])
                if stats:
                    summary.mean, summary.std = _channel_statistics(opened.split)
            # Advice on a target is for this command, since it must be settled to be measured.
            with noting(summary.notes):
                summary.targets = summarise_targets(opened.split, everything=stats)
            given = opened.split.schema.image.arguments() | options.stated()
            given |= {"on_error": "skip"} if table.damage else {}
            arguments += [f"{name}={value!r}" for name, value in given.items()]
            if options.targets:
                with spelling(flags=False):
                    arguments.append(target_option(options.targets, "tonearm.targets"))
            summary.python = f"tonearm.Dataset({', '.join(arguments)})"
        result.splits[opened.name], result.details[opened.name] = len(table), summary
    return result


def _describe_features(opened: Opened, records: list[int], summary: SplitSummary) -> None:
    seen: defaultdict[str, list[Any]] = defaultdict(list)
    for record in records:
        with suppress(BadRecord):
            payload = opened.table.read(record)
            summary.sampled += 1
            if other_payload(payload):
                seen["payload"].append([payload])
                continue
            for key, values in _native.parse_example(payload).items():
                seen[key].append(values)
            for key, steps in _native.parse_feature_lists(payload).items():
                seen[f"{key} (a sequence; first step)"] += steps[:1]
    summary.features = {key: _describe_values(seen[key], summary.sampled) for key in sorted(seen)}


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
    from PIL import Image

    pixels, label = split.schema.image, split.schema.label
    summary.image = f"{pixels.key}: {pixels.describe()}"
    if label and label.key in split.features:
        summary.label = f"{label.key}: {label.describe()}"
    formats: Counter[str] = Counter()
    sizes: Counter[tuple[int, ...]] = Counter()
    reader = SampleReader(split)
    for record in records:
        try:
            file = pixels.file_in(split.source.example(record))
            if file is None:
                sizes[reader.image(record).shape[:2]] += 1
            else:
                # Only the header is read.
                with Image.open(io.BytesIO(file), formats=[format_of(file) or "JPEG"]) as image:
                    sizes[image.height, image.width] += 1
            formats["raw" if file is None else str(format_of(file))] += 1
        except (RecordError, OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            formats["unreadable"] += 1
    summary.formats = dict(formats.most_common())
    summary.sizes = {f"{height}x{width}": count for (height, width), count in sizes.most_common()}


def _count_labels(split: Split, summary: SplitSummary) -> list[str] | None:
    table = split.source
    max_bytes = _MAX_BYTES_FOR_LABELS if table.is_local else _MAX_BYTES_SAMPLED
    affordable = min(max_bytes * len(table) // max(table.bytes, 1), _MAX_RECORDS_FOR_LABELS)
    try:
        if summary.label:
            counted = split
            if affordable < len(table):
                counted = split.subset(spread(len(table), affordable // 4 + 1))
            labels, counts = np.unique(counted.read_labels(), return_counts=True)
            summary.histogram = dict(zip(labels.tolist(), counts.tolist(), strict=True))
            summary.labels_counted = len(counted)
        return split.classes.names_at_hand(whole=affordable >= len(table))
    except TonearmError as error:
        summary.notes.append(str(error))
        return None


def _channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """Over every pixel. For bytes, as fractions of 255, which is what `normalize` takes."""
    reader = SampleReader(split)

    def sums(record: int) -> np.ndarray:
        image = reader.image(record)
        planes = np.ascontiguousarray(image.reshape(-1, image.shape[2]).T, np.float64)
        planes /= 255 if image.dtype == np.uint8 else 1
        return np.stack(
            [
                np.full(len(planes), planes.shape[1]),
                planes.sum(axis=1),
                np.einsum("ij,ij->i", planes, planes),
            ]
        )

    results = (result for _, result in for_each_record("Measuring", split.source, sums))
    count, total, squares = sum(
        (r for r in results if not isinstance(r, RecordError)), np.zeros((3, 1))
    )
    mean = total / np.maximum(count, 1)
    return mean.tolist(), np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0)).tolist()
