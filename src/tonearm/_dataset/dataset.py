"""The Dataset: pictures and labels by number."""

import copy
import hashlib
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, SupportsIndex

import numpy as np
import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._dataset.bad_records import OnError, bad_slots
from tonearm._dataset.classes.classes import Classes
from tonearm._dataset.classes.names_file import MOST_CLASSES
from tonearm._dataset.columns import plain_plan, scan_columns
from tonearm._dataset.infer.agreement import require_agreement
from tonearm._dataset.infer.picture import infer_pixels
from tonearm._dataset.labels import MISSING
from tonearm._dataset.locate.sources import Source, locate, select_shards
from tonearm._dataset.pixels import PixelHints
from tonearm._dataset.records import LabelHints, SplitRecords, open_table, require_records
from tonearm._dataset.sample import Sample, require_key
from tonearm._errors import RecordError, TonearmError, UsageError, listing
from tonearm._failures import BadRecord
from tonearm._image_formats import Decoder
from tonearm._records.features import Numbers, key_bytes

ON_ERROR = ("raise", "skip")


class Dataset:
    """Image TFRecords with a length and random access: `image, label = data[i]`.

    Args:
        source: A file, a folder, a glob, a URL, or a list of them.
        split: Which split of a folder or glob to read, such as "train" or "val".
        image: The key of the picture's feature.
        label: The key of the label's feature, or False to read none.
        shape: (height, width, channels) of raw pixels.
        dtype: The type of raw pixels.
        pixel_order: "HWC", "CHW" or "HWC-BGR", for raw pixels.
        channels: 3 for RGB or 1 for gray, whatever is stored.
        label_offset: Subtracted from each stored label.
        classes: The name of each label.
        num_classes: The width of one-hot labels.
        on_error: "skip" opens damaged files, and has loaders leave out bad records.
        storage_options: For a URL, the options of its fsspec file system.

    What is not given is worked out from the records.
    """

    __module__ = "tonearm"

    def __init__(
        self,
        source: Source,
        split: str | None = None,
        *,
        image: str | None = None,
        label: str | Literal[False] | None = None,
        shape: Sequence[int] | None = None,
        dtype: npt.DTypeLike | None = None,
        pixel_order: Literal["HWC", "CHW", "HWC-BGR"] | None = None,
        channels: Literal[1, 3] = 3,
        label_offset: int = 0,
        classes: Iterable[str] | None = None,
        num_classes: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if channels not in (1, 3):
            raise UsageError(f"channels must be 3 for RGB or 1 for gray, not {channels!r}.")
        if num_classes is not None:
            num_classes = _checks.whole_number("num_classes", num_classes, 1, MOST_CLASSES)
        skip = _checks.one_of("on_error", on_error, ON_ERROR) == "skip"
        pixel_hints = PixelHints.checked(image, shape, dtype, pixel_order)
        offset = _checks.whole_number("label_offset", label_offset, -(2**31), 2**31)
        label_hints = LabelHints(label, offset, checked_classes(classes))

        selection = select_shards(locate(source, storage_options), split)
        table = open_table(selection.shards, skip)
        require_records(table)
        sample = Sample(table)
        for key in (image, label):
            if key is not None and key is not False:
                require_key(table, key, sample.keys)

        self._split = selection.split
        self._channels = int(channels)
        self._pixels = infer_pixels(sample, pixel_hints, packed=selection.is_packed)
        require_agreement(table, self._pixels)
        self._records = SplitRecords(table, sample, label_hints, skip)
        self._classes = Classes(self._records, selection, label_hints, num_classes)
        # The record number at each position, unless the two are the same.
        self._numbers: Numbers | None = None
        self._labels: Numbers | None = None
        self._single: _native.Job | None = None

    def __len__(self) -> int:
        return len(self._records.table) if self._numbers is None else len(self._numbers)

    def __getitem__(self, position: SupportsIndex) -> tuple[npt.NDArray[Any], int]:
        """The H×W×C picture and the label. A bad record raises, whatever `on_error` is."""
        if not hasattr(position, "__index__") or np.ndim(position):  # type: ignore[arg-type]
            raise TypeError("A Dataset is indexed by one number. For several, use subset().")
        index = operator.index(position)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} in a dataset of {len(self):,}.")
        records = self._record_numbers(np.array([index % len(self)]))
        label = self._records.label
        if self._single is None:
            self._single = self._job(
                [(plain_plan(self._channels), 0, False)], [label.key] if label else []
            )
        batch = self._single.run(records, Decoder(), self._records.table.fetched(records))
        labels, problems = self._labels_of(batch, 1)
        advice = "Run `tonearm verify` to list all the damage."
        bad_slots(self._records.table, batch, records, problems, OnError.RAISE, advice)
        images = batch.images(0, False)
        assert images is not None
        return images[0], int(labels[0])

    def __iter__(self) -> Iterator[tuple[npt.NDArray[Any], int]]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        label, shards = self._records.label, len(self._records.table.shards)
        return (
            f"<Dataset of {len(self):,} records in {shards:,} shard{'s' * (shards != 1)}: "
            f"split={self._split!r}, image={self._pixels.key!r}, "
            f"label={label.key if label else False!r}>"
        )

    def _repr_html_(self) -> str:
        from tonearm._dataset.notebook import to_html

        few, pictures = self._some(8), []
        for position in range(len(few)):
            with suppress(RecordError):
                image, label = few[position]
                pictures.append((image, self._caption(label)))
        return to_html(f"{self!r} {listing(self._quick_names())}".strip(), pictures)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_single": None}

    @property
    def classes(self) -> list[str] | None:
        """`classes[label]` is that label's name. None where no names are known."""
        names = self._classes.names
        return None if names is None else list(names)

    @property
    def num_classes(self) -> int:
        """`len(classes)`, or else one more than the largest label in any split of the source."""
        return self._classes.count

    @property
    def labels(self) -> npt.NDArray[np.int64]:
        """Every record's label, read without decoding. A missing one is -1."""
        if self._labels is None:
            self._labels = self._records.read_labels(self._numbers, self._classes.numbering)
        self._labels.flags.writeable = False
        return self._labels

    def column(self, key: str) -> npt.NDArray[Any] | list[Any]:
        """One feature of every record: an N or N×K array, or a list for bytes and ragged values."""
        form, table = self._records.form(key), self._records.table
        parts = []
        for chunk, batch in scan_columns(table, [key], self._numbers):
            bad_slots(
                table, batch, chunk, {}, OnError.SKIP if self._records.skip else OnError.RAISE
            )
            parts.append(form.read(batch, 0))
        return form.join(parts)

    def subset(self, indices: Iterable[int] | npt.NDArray[Any]) -> "Dataset":
        """The records at these positions (or where a mask is true), in that order.

        It keeps this dataset's classes, and its record numbers for "index" and random draws.
        """
        if np.shape(indices) == (len(self),) and np.asarray(indices).dtype == bool:  # type: ignore[arg-type]
            indices = np.flatnonzero(np.asarray(indices))
        positions = _checks.positions("indices", indices, len(self))
        subset = copy.copy(self)
        subset._numbers = self._record_numbers(positions)
        subset._labels = None if self._labels is None else self._labels[positions]
        return subset

    # The rest serves the package's own loaders.

    def _some(self, count: int) -> "Dataset":
        """Up to `count` records, evenly spaced."""
        return self.subset(range(0, len(self), len(self) // count + 1))

    def _some_pictures(self, count: int = 16) -> list[npt.NDArray[Any]]:
        """Bad records are passed over, unless there are no others."""
        few, pictures, failure = self._some(count), [], None
        with self._records.table.prefetched(few._record_numbers(np.arange(len(few))).tolist()):
            for position in range(len(few)):
                try:
                    pictures.append(few[position][0])
                except TonearmError as error:
                    failure = failure or error
        if failure and not pictures:
            raise failure
        return pictures

    def _quick_names(self) -> list[str]:
        return (
            self._classes.names_at_hand(whole=self._records.table.is_quick_to_read(1 << 30)) or []
        )

    def _caption(self, label: int) -> str:
        names = self._quick_names()
        return (
            "no label"
            if label == MISSING
            else names[label]
            if 0 <= label < len(names)
            else str(label)
        )

    def _without_labels(self) -> "Dataset":
        """In which a bad label does not hide a good picture."""
        pictures = copy.copy(self)
        pictures._records, pictures._single = copy.copy(self._records), None
        pictures._records.label = None
        return pictures

    def _record_numbers(self, positions: Numbers) -> Numbers:
        return positions if self._numbers is None else self._numbers[positions]

    def _job(
        self,
        views: Sequence[tuple[_native.Plan, int, bool]],
        columns: Sequence[str],
        planar_display: bool | None = None,
        cache_bytes: int | None = None,
        timed: bool = False,
    ) -> _native.Job:
        """Each view is a plan, its number, and whether its images are planar."""
        layout = self._pixels.native() if views else None
        table, keys = self._records.table.native, [key_bytes(key) for key in columns]
        return _native.Job(table, layout, views, keys, planar_display, cache_bytes, timed)

    def _labels_of(self, batch: _native.Batch, count: int) -> tuple[Numbers, dict[int, BadRecord]]:
        """The label is the batch's first column."""
        if self._records.label is None:
            return np.full(count, MISSING, np.int64), {}
        return self._records.label.read(batch, 0, self._classes.numbering)

    def _fingerprint(self) -> str:
        digest = hashlib.blake2b(self._records.table.fingerprint.encode(), digest_size=8)
        if self._numbers is not None:
            digest.update(self._numbers.data)
        return digest.hexdigest()


def checked_classes(classes: Iterable[str] | None) -> list[str] | None:
    if classes is None:
        return None
    listed = isinstance(classes, Iterable) and not isinstance(classes, str | Mapping | set)
    names = list(classes) if listed else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"classes must be a list of names in label order, not {classes!r:.80}.")
    return [str(name) for name in names]
