"""Loading existing records, with the bytes and the features that they have."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._dataset.target_keys import NAMED_ID_KEYS
from tonearm._dataset.targets.binding import targets_of
from tonearm._errors import RecordError, TonearmError
from tonearm._failures import UnsupportedRecord
from tonearm._packing.items import Item, set_aside
from tonearm._records.faults import failure_of
from tonearm._records.features import Example, stored_filename
from tonearm._records.manifest import TAG_IDS_KEY, TAG_NAMES_KEY
from tonearm._schema.image import ImageSpec

_NUMBER_KEYS = ("label", "image/class/label")
_LABEL_KEYS = (*_NUMBER_KEYS, "image/class/text", "image/class/synset")


class RecordItems:
    """`relabelled` says that the stored labels are not those that will be written."""

    def __init__(self, split: Split, relabelled: bool) -> None:
        self._split = split
        self._reader = SampleReader(
            (split.without_label() if relabelled else split).without_loss_warnings()
        )
        self._table = split.source
        self._pixels = pixels = split.schema.image
        self._label = None if relabelled else split.schema.label
        # The new layout states these afresh.
        self._replaced = set(pixels.keys)
        if pixels.key == "image/encoded" or "image/encoded" not in split.features:
            self._replaced.add(pixels.format_key)
        for layout in (pixels, *(own for _, own in pixels.exceptions)):
            if layout.raw:
                self._replaced |= {extent.key for extent in layout.extents}
        # Under any other key the label may mean more, as the class of a record's one object does.
        if self._label and self._label.key in _NUMBER_KEYS:
            self._replaced.add(self._label.key)
        # These describe another label than the one chosen, so they are kept under other keys.
        self._moved: set[str] = set() if self._label and self._label.is_main else {*_LABEL_KEYS}
        if relabelled and (label := split.schema.label) and label.key not in NAMED_ID_KEYS:
            self._moved |= {label.key, label.text_key or label.key}
        self._has_targets = bool(targets_of(split)) and not relabelled
        if task := split.task:
            # These go by another way, so that shrinking the image cannot change them.
            is_tagged = task.kind == "multilabel"
            self._replaced |= {TAG_IDS_KEY, TAG_NAMES_KEY} if is_tagged else set(task.names)

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        with self._table.prefetched(positions):
            return [self._item(position) for position in positions]

    def describe(self, position: int) -> str:
        return str(self._table.location(position))

    def _item(self, record: int) -> Item | str:
        try:
            example = self._table.example(record)
            image = self._image(record, example)
            if self._label:
                self._label.number(example.get(self._label.key, []), self._split.classes.numbering)
        except RecordError as error:
            if isinstance(failure_of(error), UnsupportedRecord):
                raise
            return failure_of(error).problem
        except ValueError as error:
            return f"its label {error}"
        keys = self._split.features.keys() | example.keys()
        has_label = self._label is not None and self._label.key in keys
        others = {key: values for key, values in example.items() if key not in self._replaced}
        others = set_aside(others, self._moved)
        return Item(
            image,
            (stored_filename(example) or "").encode(),
            others,
            None,
            self._has_targets and not has_label,
        )

    def _image(self, record: int, example: Example) -> Any:
        layout = self._pixels.at(record)
        if (file := layout.file_in(example)) is not None:
            return file
        image = _with_stored_bands(self._reader.image(record), layout, example)
        with np.errstate(invalid="ignore"):
            levels = image.astype(np.uint8, copy=False)
        if levels is not image and not np.array_equal(levels, image):
            raise TonearmError(
                f"{self.describe(record)} holds values other than whole numbers from 0 to 255, "
                "which no layout stores."
            )
        return levels


def _with_stored_bands(rgb: np.ndarray, layout: ImageSpec, example: Example) -> np.ndarray:
    """A reader gives three bands, whether one, three or four are stored."""
    if layout.every_band and rgb.shape[2] not in (1, 3, 4):
        raise TonearmError(
            f"The images have {rgb.shape[2]} bands, and pack writes 1, 3 or 4. "
            "tonearm.Writer writes any records."
        )
    if layout.every_band:
        return rgb
    values, area = _raw_values(layout, example), rgb[:, :, 0].size
    if len(values) == 4 * area:
        fourth = values[3 * area :] if layout.order == "CHW" else values[3::4]
        return np.dstack([rgb, fourth.reshape(rgb.shape[:2])])
    return rgb[:, :, :1] if len(values) < 2 * area else rgb


def _raw_values(layout: ImageSpec, example: Example) -> np.ndarray:
    held = example[layout.key]
    if not isinstance(held, list):
        return held
    data = held[0]
    if layout.wrapping == "tensor":
        data = _native.parse_tensor(data)[2]
    elif layout.wrapping == "base64":
        data = base64.b64decode(data + b"==", b"-_")
    dtype = np.dtype(layout.dtype)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)
