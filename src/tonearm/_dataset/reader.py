"""Reading single records in the calling thread, with their pixels as they are stored."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._conventions.pixels import PixelTally
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._dataset.targets.reader import TargetReader, read_target
from tonearm._errors import Failure, OnError, RecordError, SchemaError, TonearmError
from tonearm._image_formats import Decoder
from tonearm._recipes.plan import Plan
from tonearm._records.features import failure_of
from tonearm.targets import Objects, Target

_ADVICE = "Run `tonearm verify` to list all the damage."


def some_images(split: Split, count: int = 16) -> list[npt.NDArray[Any]]:
    """From all over the split. Bad records are passed over, unless there are no others."""
    few = split.evenly_spaced(count)
    records, reader = few.records_at(range(len(few))).tolist(), SampleReader(split.without_label())
    images, failure = [], None
    with split.source.prefetched(records):
        for record in records:
            try:
                images.append(reader.image(record))
            except TonearmError as error:
                failure = failure or error
    if failure and not images:
        raise failure
    return images


def unknown_range(split: Split, needed_by: object) -> SchemaError:
    """For what needs black and white, where no convention gives them."""
    tally = PixelTally()
    for image in some_images(split):
        tally.add_array(image)
    low, high = (float(f"{end:.3g}") for end in (tally.low, tally.high))
    low, high = (int(end) if end.is_integer() else end for end in (low, high))
    return SchemaError(
        f"{needed_by} needs the values of black and white, and nothing gives them. The sampled "
        f"pixels run from {tally.low:g} to {tally.high:g}.",
        [{"value_range": (min(low, 0), high)}] if min(low, 0) < high < math.inf else [],
    )


class MaskRuns(NamedTuple):
    """An object's mask as COCO has it: runs of 0 and 1 in turn, from 0, down each column."""

    height: int
    width: int
    ends: npt.NDArray[np.int32]

    @classmethod
    def listed(cls, ends: npt.NDArray[np.int32], height: int, width: int) -> list["MaskRuns"]:
        """From the ends of several masks' runs, one mask after another."""
        parts = np.split(ends, np.flatnonzero(ends == height * width) + 1)[:-1]
        return [cls(height, width, part) for part in parts]

    @property
    def lengths(self) -> npt.NDArray[np.int32]:
        return np.diff(self.ends, prepend=0)

    def at(self, rows: npt.NDArray[Any], columns: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return np.asarray(np.searchsorted(self.ends, columns * self.height + rows, "right") % 2)


class SampleReader:
    """Reads single records, with any of their targets. Safe to use from several threads."""

    def __init__(self, split: Split, names: Sequence[str] | None = (), runs: bool = False) -> None:
        """`names` are the targets to read, or None for all. `runs` gives objects' MaskRuns."""
        self._split = split
        self._names = names
        self._runs = runs

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleReader, (self._split, self._names, self._runs)

    @cached_property
    def _readers(self) -> dict[str, TargetReader]:
        names = targets_of(self._split) if self._names is None else self._names
        return {name: reader_of(self._split, name) for name in names}

    @cached_property
    def _layouts(self) -> dict[str, list[Any]]:
        layouts = {name: reader.layouts() for name, reader in self._readers.items()}
        for layout in (layout for by_part in layouts.values() for layout in by_part):
            if isinstance(layout, _native.ObjectsLayout):
                layout.masks_as_runs = self._runs
        return {name: by_part for name, by_part in layouts.items() if by_part[0] is not None}

    @cached_property
    def _columns(self) -> dict[str, int]:
        keys = list(self._split.labels.keys)
        keys += [key for reader in self._readers.values() for key in reader.features]
        return {key: column for column, key in enumerate(dict.fromkeys(keys))}

    @cached_property
    def _job(self) -> _native.Job:
        plan = Plan(None).native(self._split.image.channels)
        job = self._split.job([(plan, 0, False)], list(self._columns))
        if self._layouts:
            job.add_targets(list(self._layouts.values()), [list(range(len(self._layouts)))])
        return job

    def read(self, record: int) -> dict[str, Any]:
        """A bad record raises, whatever `on_error` is."""
        source, records = self._split.source, np.array([record], np.int64)
        batch = self._job.run(records, Decoder(), source.fetched(records))
        if self._split.label:
            self._split.require_label()
        labels, rejected = self._split.labels.in_batch(batch, self._columns, records)
        # A record's several objects are no fault of its own.
        label = self._split.label
        if label and any(label.key in reader.features for reader in self._readers.values()):
            rejected = {}
        values, images = {}, batch.images(0, False)
        for name, reader in self._readers.items():
            moved = (
                batch.moved(0, list(self._layouts).index(name)) if name in self._layouts else None
            )
            if moved and moved[0] and getattr(self._layouts[name][0], "masks_as_runs", False):
                assert images is not None
                *rest, ends = moved[0]
                if isinstance(ends, np.ndarray):
                    moved = [(*rest, MaskRuns.listed(ends, *images.shape[1:3]))]
            (values[name],), problems = read_target(reader, batch, self._columns, moved, records)
            rejected = {**problems, **rejected}
        source.bad_slots(batch, records, rejected, OnError.RAISE, _ADVICE)
        assert images is not None
        return {"image": images[0], "label": int(labels[0]), **values}

    def image(self, record: int) -> npt.NDArray[Any]:
        image: npt.NDArray[Any] = self.read(record)["image"]
        return image


class PartialSample(NamedTuple):
    image: Any
    label: int
    # Each target is in one of these two.
    values: dict[str, Any]
    failures: dict[str, Failure]


def label_is_an_objects(split: Split) -> bool:
    """Whether the label was found only because the sampled images had one object each."""
    label = split.label
    if label is None or split.options.label:
        return False
    return any(isinstance(t, Objects) and t.labels == label.key for t in targets_of(split).values())


class ReadableTargets:
    """Safe to use from several threads. Objects' masks come as MaskRuns.

    A given target that does not fit the records is an error. One that was only found is left out,
    since nobody asked for it, and `problems` says why.
    """

    def __init__(self, split: Split) -> None:
        self.problems: dict[str, TonearmError] = {}
        self.described: dict[str, Target] = {}
        for name in targets_of(split):
            try:
                self.described[name] = reader_of(split, name).described()
            except TonearmError as error:
                if split.options.targets:
                    raise
                self.problems[name] = error
        split = split.without_label() if label_is_an_objects(split) else split
        self._images = SampleReader(split)
        self._together = SampleReader(split, list(self.described), runs=True)
        self._apart = {name: SampleReader(split, [name], runs=True) for name in self.described}

    def read(self, record: int) -> PartialSample:
        """Raises only if the image or its label is bad. An intact record is decoded once."""
        if self.described:
            try:
                values = self._together.read(record)
                return PartialSample(values.pop("image"), values.pop("label"), values, {})
            except RecordError:
                pass
        plain = self._images.read(record)
        sample = PartialSample(plain["image"], plain["label"], {}, {})
        for name, reader in self._apart.items():
            try:
                sample.values[name] = reader.read(record)[name]
            except RecordError as error:
                sample.failures[name] = failure_of(error)
        return sample


def class_of(target: Target, label: int) -> str:
    """The class's name, or else its number."""
    classes = getattr(target, "classes", None) or ()
    return classes[label] if 0 <= label < len(classes) else str(label)
