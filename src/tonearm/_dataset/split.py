"""The value under a Dataset, which loading, auditing, packing and training all take."""

import bisect
import hashlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tonearm import _native, targets
from tonearm._dataset.labels import JoinedLabels, Labels
from tonearm._errors import OnError, UsageError, counted, listing, suggestion
from tonearm._records.features import Numbers, key_bytes
from tonearm._schema.class_map import MISSING, ClassMap
from tonearm._schema.image import ImageSpec
from tonearm._schema.label import LabelSpec
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import ColumnForm, Sample, scattered
from tonearm._sources.series import MIXED
from tonearm._sources.source import Container, Source
from tonearm._sources.splits import UNNAMED
from tonearm._storage.places import AnyPath
from tonearm._suggest.targets import TargetSample
from tonearm.targets import Target

# Only to tell a rare feature from a mistyped one.
_RECORDS_FOR_A_KEY = 2000


@dataclass
class FoundTargets:
    """What has been found out about a split's targets so far. Its subsets share it."""

    source: Source
    image: ImageSpec
    features: Collection[str]
    folders: Sequence[AnyPath]
    box_format: str | None
    # As the container or a schema declares them.
    declared: Mapping[str, Target] | None = None
    targets: Mapping[str, Target] | None = None
    readers: dict[str, Any] = field(default_factory=dict)

    def cleared(self) -> "FoundTargets":
        """For the same records with other targets."""
        return replace(self, declared=None, targets=None, readers={})

    @cached_property
    def sample(self) -> TargetSample:
        return TargetSample(self.source, self.image, self.features, self.folders, self.box_format)


@dataclass(frozen=True, eq=False)
class Split:
    """Some or all of the records of one split.

    A record's number counts through `source`. A position counts through this split's own records.
    """

    # As the container knows it.
    key: str
    container: Container
    source: Source
    image: ImageSpec
    labels: Labels
    options: ReadOptions
    # The form of each feature that the sample had.
    features: Mapping[str, ColumnForm]
    found: FoundTargets
    # Whether the sample had a JPEG that is worth seek points. Only speed depends on it.
    has_jpegs: bool = False
    # The record number at each position, unless the two are the same.
    records: Numbers | None = None
    # The datasets that were joined, none of which is itself joined. `source` has their shards in
    # turn. Their images come out as `image` says, but each is stored in its own way.
    joined: tuple["Split", ...] = ()
    # The number of the first record of each dataset that `concat` was given.
    concatenated: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.source) if self.records is None else len(self.records)

    @property
    def name(self) -> str | None:
        return None if self.key in (UNNAMED, MIXED) else self.key

    @property
    def parts(self) -> tuple["Split", ...]:
        return self.joined or (self,)

    @cached_property
    def starts(self) -> list[int]:
        """The number here of each part's record 0, and then the number of all the records."""
        return list(itertools.accumulate((len(part.source) for part in self.parts), initial=0))

    def part_of(self, record: int) -> tuple[int, int]:
        """Which of `parts` holds the record, and the number that it has there."""
        number = bisect.bisect_right(self.starts, record) - 1
        return number, record - self.starts[number]

    def records_at(self, positions: npt.ArrayLike) -> Numbers:
        listed = np.asarray(positions, np.int64)
        return listed if self.records is None else self.records[listed]

    def subset(self, positions: npt.ArrayLike) -> "Split":
        return replace(self, records=self.records_at(positions))

    def evenly_spaced(self, most: int) -> "Split":
        return self.subset(range(0, len(self), len(self) // most + 1))

    def without_label(self) -> "Split":
        """The same images, none of which a bad label can then hide."""
        return replace(self, labels=Labels())

    def with_image(self, change: Callable[[ImageSpec], ImageSpec]) -> "Split":
        joined = tuple(part.with_image(change) for part in self.joined)
        return replace(self, image=change(self.image), joined=joined)

    @property
    def label(self) -> LabelSpec | None:
        return self.labels.spec

    @property
    def classes(self) -> ClassMap:
        """Finding them may take a pass over every split."""
        return self.labels.classes

    @property
    def quick_classes(self) -> ClassMap:
        return self.labels.quick_classes

    @property
    def num_classes(self) -> int:
        return self.options.num_classes or self.classes.count

    def require_label(self) -> None:
        """For whoever asks for labels. It raises if a feature that could be them is unread."""
        self.labels.require()

    @property
    def task(self) -> Literal["multilabel", "regression"] | None:
        """What the data declares in place of one class for each image."""
        if self.joined:
            first, *others = (part.task for part in self.joined)
            return first if all(other == first for other in others) else None
        kinds = [type(target) for target in (self.found.declared or {}).values()]
        rows = [kind for kind in kinds if kind in (targets.MultiLabel, targets.Values)]
        if self.label or len(rows) != 1:
            return None
        return "multilabel" if rows[0] is targets.MultiLabel else "regression"

    @property
    def fingerprint(self) -> str:
        """Saved loader state and run folders hold this."""
        digest = hashlib.blake2b(self.source.fingerprint.encode(), digest_size=8)
        for numbers in (self.records, self.labels.given):
            if numbers is not None:
                digest.update(numbers.data)
        return digest.hexdigest()

    def form_of(self, key: str) -> ColumnForm:
        """Raises if the records have no such feature."""
        if isinstance(key, str) and key in self.source.lazy_keys:
            return ColumnForm.of(Sample(self.found.sample.with_key(key).values()), key)
        return self.features.get(require_key(self.source, key, self.features), ColumnForm())

    def checked_form(self, key: str) -> ColumnForm:
        """Ragged if any record differs from the sample, as far as a cheap pass can show."""
        form = self.form_of(key)
        if form.ragged or not self.source.is_cheap_to_survey(key):
            return form
        for _, batch in self.source.scan([key], self.records):
            if form == ColumnForm("int64") and batch.single_ints(0) is not None:
                continue
            failed, rows = set(batch.failed_slots()), enumerate(batch.feature_values(0))
            if not all(form.fits(values) for slot, values in rows if slot not in failed):
                return replace(form, ragged=True)
        return form

    def _scan(self, keys: Sequence[str]) -> Iterator[tuple[Numbers, _native.Batch]]:
        return self.source.scan(keys, self.records, from_index=not self.options.on_error.skips)

    def read_column(self, key: str) -> np.ndarray | list[Any]:
        form, parts = self.form_of(key), []
        for chunk, batch in self._scan([key]):
            self.source.bad_slots(batch, chunk, {}, self.options.on_error)
            parts.append(form.read(batch, 0))
        return form.join(parts)

    def read_labels(self) -> Numbers:
        """A record that is skipped has the label of one that has none."""
        if self.labels.given is not None:
            return self.labels.given[self.records_at(np.arange(len(self)))]
        labels, done = np.full(len(self), MISSING, np.int64), 0
        columns = {key: column for column, key in enumerate(self.labels.keys)}
        for chunk, batch in self._scan(self.labels.keys) if self.label else ():
            labels[done : done + len(chunk)], problems = self.labels.in_batch(batch, columns, chunk)
            bad = self.source.bad_slots(batch, chunk, problems, self.options.on_error)
            labels[done + np.array(bad, np.int64)] = MISSING
            done += len(chunk)
        return labels

    def job(
        self,
        views: Sequence[tuple[_native.RenderPlan, int, bool]],
        columns: Sequence[str],
        planar_display: bool | None = None,
        cache_bytes: int | None = None,
        timed: bool = False,
    ) -> _native.Job:
        """Each view is a plan, its number, and whether its images are planar."""
        ends = zip(self.starts[1:], self.parts, strict=True)
        layouts = [(end, part.image.native) for end, part in ends if views]
        keys = [key_bytes(key) for key in columns]
        return _native.Job(
            self.source.native, layouts, views, keys, planar_display, cache_bytes, timed
        )


def require_key(source: Source, key: object, known: Collection[str]) -> str:
    if not isinstance(key, str):
        raise UsageError(f"A feature's key must be text, not {key!r}.")
    if key not in known:
        examples = source.examples(scattered(len(source), _RECORDS_FOR_A_KEY))
        if not any(isinstance(example, dict) and key in example for example in examples):
            raise UsageError(f"The records have no feature {key!r}. {suggestion(key, known)}")
    return key


def concat_splits(splits: Sequence[Split], classes: ClassMap | None) -> Split:
    """Images may be stored in any way, but must come out alike to share a batch."""
    first = splits[0]
    for number, split in enumerate(splits):
        if _output_of(split.image) != _output_of(first.image):
            raise UsageError(
                f"These datasets cannot share a batch: dataset 0 gives {_output_of(first.image)}, "
                f"but dataset {number} gives {_output_of(split.image)}. Open them with the same "
                "channels=, dtype= and value_range=."
            )
    sources = [split.source for split in splits]
    source = Source((s for one in sources for s in one.shards), any(s.is_mirrored for s in sources))
    starts = list(itertools.accumulate(map(len, sources[:-1]), initial=0))
    labels = JoinedLabels([split.labels for split in splits], starts, classes)
    for number, (split, numbers) in enumerate(zip(splits, labels.numbers, strict=True)):
        # The caller's classes may leave out a name only if no record has it.
        if numbers is not None and len(numbers) < len(split.classes.names):
            used = set(split.read_labels().tolist()) & (split.classes.names.keys() - numbers.keys())
            if used:
                raise UsageError(
                    f"classes lacks {listing(repr(split.classes.names[n]) for n in sorted(used))}, "
                    f"which dataset {number} has. Add the names, or leave those records out with "
                    "subset()."
                )
    records = None
    if any(split.records is not None for split in splits):
        own = (split.records_at(np.arange(len(split))) for split in splits)
        records = np.concatenate([start + some for start, some in zip(starts, own, strict=True)])
    skips = any(split.options.on_error.skips for split in splits)
    counts = [split.options.num_classes or 0 for split in splits]
    features = _joined_features(splits)
    return replace(
        first,
        key=first.key if all(split.key == first.key for split in splits) else MIXED,
        source=source,
        labels=labels,
        options=replace(
            first.options,
            on_error=OnError.SKIP if skips else OnError.RAISE,
            num_classes=max(labels.classes.count, *counts) if any(counts) else None,
        ),
        features=features,
        found=first.found.cleared(),
        has_jpegs=any(split.has_jpegs for split in splits),
        records=records,
        joined=tuple(part for split in splits for part in split.parts),
        concatenated=tuple(starts),
    )


def _output_of(image: ImageSpec) -> str:
    span = "from {:g} to {:g}".format(*image.output_range) if image.output_range else "of no range"
    kind = "float32" if image.gives_floats else "uint8"
    return f"{counted(image.channels, 'channel')} of {kind} {span}"


def _joined_features(splits: Sequence[Split]) -> dict[str, ColumnForm]:
    """A feature is ragged where the sets disagree. Only bytes can be absent without that."""
    joined = {}
    for key in dict.fromkeys(key for split in splits for key in split.features):
        first = next(split.features[key] for split in splits if key in split.features)
        agree = all(split.features.get(key, ColumnForm()) == first for split in splits)
        joined[key] = first if agree else replace(first, ragged=True)
    return joined
