"""Figures about a split's pixels and targets, as `inspect` shows them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm._audit.opening import affordable, spread
from tonearm._audit.records import for_each_record
from tonearm._dataset.reader import ReadableTargets, SampleReader, class_of
from tonearm._dataset.split import Split
from tonearm._errors import RecordError
from tonearm._sources.source import Source
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Target, Text, Values

# Each of these records is decoded, so beyond this the figures come from a sample.
_MAX_BYTES = 48 << 20
_MAX_BYTES_FETCHED = 16 << 20
_MAX_RECORDS = 2000
# COCO's bounds on the area of a small and of a medium object.
_SMALL, _MEDIUM = 32**2, 96**2
_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}


@dataclass
class ClassFigures:
    label: int
    name: str
    images: int
    # Its objects, its pixels, or for a MultiLabel its images, and their share of all.
    count: int
    share: float


@dataclass
class TargetSummary:
    kind: str
    # The call that makes it, with every argument filled in.
    target: str
    # The figures describe `records`. Another `unreadable` were tried.
    records: int
    unreadable: int
    is_sample: bool
    # Totals, such as "objects", and quantiles, such as those of "objects_per_image".
    counts: dict[str, int] = field(default_factory=dict)
    quantiles: dict[str, dict[str, float]] = field(default_factory=dict)
    classes: list[ClassFigures] = field(default_factory=list)


class _Measured(NamedTuple):
    """The little that is kept of one record's target."""

    counts: Counter[str]
    by_class: Counter[int]
    series: dict[str, Any]


def channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """The mean and the standard deviation of every finite value, as `normalize` takes them.

    That is as fractions of the way from black to white, or as stored where those are not known.
    """
    reader = SampleReader(split.without_label())
    black, white = split.image.output_range or (0, 1)

    def sums(record: int) -> np.ndarray:
        image = reader.image(record)
        planes = np.ascontiguousarray(image.reshape(-1, image.shape[2]).T, np.float64)
        is_finite = np.isfinite(planes)
        planes = np.where(is_finite, (planes - black) / (white - black), 0)
        squares = np.einsum("ij,ij->i", planes, planes)
        return np.stack([is_finite.sum(axis=1), planes.sum(axis=1), squares])

    totals = np.zeros((3, split.image.channels))
    for _, result in for_each_record("Measuring", split.source, sums):
        if not isinstance(result, RecordError) and result.shape == totals.shape:
            totals += result
    mean, mean_square = totals[1:] / np.maximum(totals[0], 1)
    return mean.tolist(), np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist()


def summarise_targets(
    source: Source, readable: ReadableTargets, everything: bool
) -> dict[str, TargetSummary]:
    max_bytes = _MAX_BYTES if source.is_local else _MAX_BYTES_FETCHED
    most = len(source) if everything else affordable(source, max_bytes, _MAX_RECORDS)
    records = spread(len(source), most)
    if not (targets := readable.described):
        return {}

    def measure(record: int) -> dict[str, _Measured]:
        values = readable.read(record).values
        return {name: _measure(targets[name], value) for name, value in values.items()}

    totals = {name: _Totals() for name in targets}
    what = "Measuring targets" if everything else None
    for _, outcome in for_each_record(what, source, measure, records):
        if not isinstance(outcome, RecordError):
            for name, measured in outcome.items():
                totals[name].add(measured)
    return {
        n: totals[n].summary(target, len(records), len(source)) for n, target in targets.items()
    }


def _measure(target: Target, value: Any) -> _Measured:
    measured = _Measured(Counter(), Counter(), {})
    counts, by_class, series = measured
    match target:
        case Objects():
            widths, heights = (value["boxes"][:, 2:] - value["boxes"][:, :2]).round(3).T
            areas = widths * heights
            counts["objects"] = len(areas)
            counts["images_without_objects"] = int(len(areas) == 0)
            sizes = np.bincount(np.digitize(areas, (_SMALL, _MEDIUM)), minlength=3).tolist()
            counts.update(dict(zip(("small", "medium", "large"), sizes, strict=True)))
            series |= {"objects_per_image": [len(areas)], "width": widths, "height": heights}
            by_class.update(value["labels"].tolist() if target.labels else [])
        case Mask():
            by_class.update(_pixels_by_id(value))
            counts["pixels"] = value.size
            counts["ignored_pixels"] = by_class.pop(target.ignore, 0)
        case Keypoints():
            counts["points"] = len(value)
            counts["unlabelled_points"] = int(np.isnan(value[:, 0]).sum())
        case Paired():
            series |= {"width": [value.shape[1]], "height": [value.shape[0]]}
        case MultiLabel():
            by_class.update(np.flatnonzero(value >= 0.5).tolist())
            series["labels_per_image"] = [len(by_class)]
        case Values():
            series["values"] = value[np.isfinite(value)]
        case Text():
            series["characters"] = [len(value)]
    return measured


def _pixels_by_id(mask: npt.NDArray[Any]) -> dict[int, int]:
    """Counted by runs, of which a mask has far fewer than pixels."""
    flat = mask.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    ids, of_run = np.unique(flat[starts], return_inverse=True)
    pixels = np.bincount(of_run, np.diff(starts, append=flat.size)).astype(np.int64)
    return dict(zip(ids.tolist(), pixels.tolist(), strict=True))


class _Totals:
    def __init__(self) -> None:
        self._records = 0
        self._counts: Counter[str] = Counter()
        self._by_class: Counter[int] = Counter()
        self._images: Counter[int] = Counter()
        self._series: dict[str, list[Any]] = {}

    def add(self, measured: _Measured) -> None:
        self._records += 1
        self._counts.update(measured.counts)
        self._by_class.update(measured.by_class)
        self._images.update(measured.by_class.keys())
        for name, numbers in measured.series.items():
            self._series.setdefault(name, []).append(numbers)

    def summary(self, target: Target, tried: int, present: int) -> TargetSummary:
        whole = self._counts["pixels"] or self._counts["objects"] or self._records
        joined = {name: np.concatenate(parts) for name, parts in self._series.items()}
        return TargetSummary(
            type(target).__name__,
            repr(target),
            self._records,
            unreadable=tried - self._records,
            is_sample=tried < present,
            counts=dict(self._counts),
            quantiles={name: _quantiles(values) for name, values in joined.items() if len(values)},
            classes=[
                ClassFigures(n, class_of(target, n), self._images[n], count, count / whole)
                for n, count in sorted(self._by_class.items())
            ],
        )


def _quantiles(values: npt.NDArray[Any]) -> dict[str, float]:
    found = np.quantile(values.astype(float), list(_QUANTILES.values()))
    return {name: float(f"{value:.6g}") for name, value in zip(_QUANTILES, found, strict=True)}
