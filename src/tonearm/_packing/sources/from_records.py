"""Existing TFRecords as a source."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tonearm._dataset.bad_records import OnError
from tonearm._dataset.labels import MISSING
from tonearm._dataset.locate.sources import Source, shards_by_split
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split, open_split
from tonearm._errors import RecordError, TonearmError, UsageError, printable
from tonearm._packing.items import Collection, Item, Part
from tonearm._packing.numbering import number_labels
from tonearm._records.faults import failure_of
from tonearm._records.features import Example, stored_filename
from tonearm._storage.places import AnyPath

_LABEL_KEYS = ("label", "image/class/label", "image/class/text", "image/class/synset")


class _RecordItems:
    def __init__(self, split: Split) -> None:
        self._split = split
        self._reader = SampleReader(split)
        self._table = split.table
        self._pixels = pixels = split.schema.pixels
        self._label = split.schema.label
        # The new layout states these afresh.
        self._replaced = {pixels.key, pixels.format_key, *(extent.key for extent in pixels.extents)}
        self._replaced -= set() if pixels.raw else {"image/channels"}
        self._replaced |= {self._label.key} if self._label else set()
        # These describe another label than the one chosen, so they are kept under other keys.
        self._moved = () if self._label and self._label.is_main else _LABEL_KEYS

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        with self._table.prefetched(positions):
            return [self._item(position) for position in positions]

    def describe(self, position: int) -> str:
        return str(self._table.location(position))

    def _item(self, record: int) -> Item | str:
        try:
            example = self._table.example(record)
            picture = self._picture(record, example)
            if self._label:
                self._label.number(example.get(self._label.key, []), self._split.classes.numbering)
        except RecordError as error:
            return failure_of(error).problem
        except ValueError as error:
            return f"its label {error}"
        others = {
            f"original/{key}" if key in self._moved else key: values
            for key, values in example.items()
            if key not in self._replaced
        }
        return Item(picture, (stored_filename(example) or "").encode(), others)

    def _picture(self, record: int, example: Example) -> Any:
        if (file := self._pixels.file_in(example)) is not None:
            return file
        image = self._reader.picture(record)
        with np.errstate(invalid="ignore"):
            levels = image.astype(np.uint8, copy=False)
        if levels is not image and not np.array_equal(levels, image):
            raise TonearmError(
                f"{self.describe(record)} holds values other than whole levels from 0 to 255, "
                "which no layout stores."
            )
        held = example[self._pixels.key]
        value_count = (
            len(held[0]) // np.dtype(self._pixels.dtype).itemsize
            if isinstance(held, list)
            else len(held)
        )
        return levels[:, :, :1] if value_count < 2 * levels[:, :, 0].size else levels


def from_records(
    source: Source,
    chosen: str | None,
    classes: Mapping[int, str] | None,
    options: ReadOptions,
    out: AnyPath,
) -> Collection:
    present = shards_by_split(source)
    for shard in (shard for shards in present.values() for shard in shards):
        if shard.resolve().parent == out.resolve():
            raise UsageError(
                f"The output folder holds {printable(shard)}, which is part of the source."
            )
    parts = {}
    known: dict[int, str] = {}
    for name in [chosen] if chosen in present else present:
        # Damage is not passed over: each bad record is met again, and listed, when it is loaded.
        split = open_split(source, name, replace(options, on_error=OnError.SKIP_QUIETLY))
        known |= dict(enumerate(split.classes.names or []))
        parts[name] = Part.whole(_RecordItems(split), split.read_labels())
    if classes:
        parts = {name: _renumbered(part, known, classes) for name, part in parts.items()}
    return Collection("TFRecords", parts, dict(classes or known), turn_upright=False)


def _renumbered(part: Part, known: Mapping[int, str], classes: Mapping[int, str]) -> Part:
    """Labels that have names follow them to their new numbers. Bare numbers stay."""
    labels, inverse = np.unique(part.labels, return_inverse=True)
    names = [known.get(label, str(label)) for label in labels.tolist()]
    numbers, _ = number_labels(
        Counter(n for n in names if n != "-1"), classes, lambda _: "The records"
    )
    return replace(
        part, labels=np.array([numbers.get(n, MISSING) for n in names], np.int64)[inverse]
    )
