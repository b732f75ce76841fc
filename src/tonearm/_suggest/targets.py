"""What sampled records show of their targets. It suggests arguments, and may veto a reading."""

import io
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import Failure
from tonearm._image_formats import form_of, format_of
from tonearm._records.features import OBJECT_PREFIX, Example
from tonearm._schema.image import ImageSpec
from tonearm._schema.numbers import NumberForm, are_fractions, corners, is_tensor, keys_of
from tonearm._schema.sample import scattered, words_of
from tonearm._storage.places import AnyPath
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Target, Values

if TYPE_CHECKING:
    from tonearm._sources.source import Source

BOX_FORMATS = ("xyxy", "yxyx", "xywh", "cxcywh")
OBJECT_LABELS = ("labels", "label", "category_id", "classes", "class", "category")
_RECORDS = 24
_RECORDS_SEARCHED = 2000
_LOCAL_BYTES_SEARCHED, _REMOTE_BYTES_SEARCHED = 256 << 20, 16 << 20
# A box may reach outside its image, or a mask outside its box, by this share of a side.
_SLACK = 0.05
_WELL_OUTSIDE = 0.2
# A longer list is more likely a band or a map than a row of targets.
_MAX_SUGGESTED_VALUES = 4096


class TargetSample:
    """The records on which a target's form is checked. The core checks it on every other."""

    def __init__(
        self,
        source: "Source",
        image: ImageSpec,
        features: Collection[str],
        folders: Sequence[AnyPath],
        box_format: str | None = None,
    ) -> None:
        self.box_format = box_format
        self.source, self.image, self.features, self.folders = source, image, features, folders
        self._by_key: dict[str, dict[int, Example]] = {}
        self._first: dict[int, Example] | None = None
        self._sizes: dict[int, tuple[int, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TargetSample, (self.source, self.image, self.features, self.folders, self.box_format)

    def with_key(self, key: str) -> dict[int, Example]:
        """A few records from all over the split that have values under `key`."""
        if key in self._by_key:
            return self._by_key[key]
        found: dict[int, Example] = {}
        source = self.source
        max_bytes = _LOCAL_BYTES_SEARCHED if source.is_local else _REMOTE_BYTES_SEARCHED
        affordable = max_bytes * len(source) // max(source.nbytes, 1)
        records = scattered(len(source), min(max(affordable, _RECORDS), _RECORDS_SEARCHED))
        for start in range(0, len(records), _RECORDS):
            some = records[start : start + _RECORDS]
            if start or key in source.lazy_keys or key in self.image.keys:
                read = self._read(some, key)
            else:
                # All the keys share these, or a feature for each of many tags would be quadratic.
                read = self._first = self._first or self._read(some, None)
            found |= {record: one for record, one in read.items() if len(one.get(key, ()))}
            if len(found) >= _RECORDS // 2:
                break
        return self._by_key.setdefault(key, found)

    def _read(self, records: Sequence[int], key: str | None) -> dict[int, Example]:
        """Those that have `key`, or with None all. The images would stay in memory, so they go."""
        read, dropped = {}, {*self.image.keys} - {key}
        examples = self.source.examples(records, [key] if key else [])
        for record, example in zip(records, examples, strict=True):
            if isinstance(example, dict) and (key is None or len(example.get(key, ()))):
                self._note_size(record, example)
                read[record] = {k: v for k, v in example.items() if k not in dropped}
        return read

    def _note_size(self, record: int, example: Example) -> None:
        with suppress(Failure):
            image = (self.image.stack or [self.image])[0].stored(example)
            if not isinstance(image, bytes):
                self._sizes[record] = image.shape[0], image.shape[1]
            elif form := form_of(image):
                self._sizes[record] = form.upright_size if self.image.upright else form[:2]

    def image_sizes(self, records: Iterable[int]) -> dict[int, tuple[int, int]]:
        """The height and width of those, among the records that were given, that have them."""
        return {record: self._sizes[record] for record in records if record in self._sizes}


def misfits_by_format(rows: Mapping[int, npt.NDArray[Any]], sample: TargetSample) -> dict[str, int]:
    """For each format, the records in which some box is inverted or outside the image."""
    fractions = are_fractions(list(rows.values()))
    sizes = dict.fromkeys(rows, (1, 1)) if fractions else sample.image_sizes(rows)
    misfits = dict.fromkeys(BOX_FORMATS, 0)
    for name, (record, (height, width)) in itertools.product(BOX_FORMATS, sizes.items()):
        low, high = corners(rows[record], name)
        sides = np.array([width, height])
        fits = (low <= high) & (low >= -_SLACK * sides) & (high <= (1 + _SLACK) * sides)
        misfits[name] += not fits.all()
    return misfits


def objection_to_units(
    sample: TargetSample, key: str, points: Mapping[int, npt.NDArray[Any]], normalized: bool
) -> str | None:
    """`points` has each record's, x then y."""
    sizes = dict.fromkeys(points, (1, 1)) if normalized else sample.image_sizes(points)
    for record, size in {} if normalized else sizes.items():
        stored = _stored_size(sample.with_key(key).get(record, {}))
        if stored and sorted(stored) != sorted(size):
            return (
                f"Record {record} says that its image is {stored[0]}x{stored[1]}, but it is "
                f"{size[0]}x{size[1]}. If it was resized, the pixel coordinates under {key!r} "
                "are wrong."
            )
    outside = sum(
        bool((np.abs(points[record] / size[::-1] - 0.5) > 0.5 + _WELL_OUTSIDE).any())
        for record, size in sizes.items()
    )
    if outside >= 3 and 2 * outside > len(sizes):
        return (
            f"The coordinates under {key!r}, read as {'fractions' if normalized else 'pixels'}, "
            f"reach well outside {outside} of {len(sizes)} sampled images. They may be in other "
            "units or another order."
        )
    return None


def _stored_size(example: Example) -> tuple[int, int] | None:
    for prefix in ("image/", ""):
        sides = [example.get(prefix + name, []) for name in ("height", "width")]
        if all(not isinstance(side, list) and len(side) == 1 for side in sides):
            height, width = (float(side[0]) for side in sides)
            return (int(height), int(width)) if 1 < height < 1e9 and 1 < width < 1e9 else None
    return None


def is_text(data: bytes) -> bool:
    is_printable = data.isascii() and "".join(data[:200].decode().split()).isprintable()
    return is_printable and data[:5] != b"iVBOR"


def suggested_targets(sample: TargetSample) -> dict[str, Target]:
    """What the other features might be, for an error to offer."""
    keys = sorted({*sample.features} - {*sample.image.keys, *sample.image.described_by})
    keys = [key for key in keys if not key.startswith(OBJECT_PREFIX)]
    objects, of_objects = _suggested_objects(sample, keys)
    suggested: dict[str, Target] = {"objects": objects} if objects else {}
    for key in keys:
        words = set(words_of(key))
        if key in of_objects or words & {"shape", "size", "sha"}:
            continue
        if not (sampled := [example[key] for example in sample.with_key(key).values()]):
            continue
        first = sampled[0]
        if isinstance(first, list) and len(first[0]) >= 64 and not is_text(first[0]):
            is_mask = bool(words & {"mask", "masks", "seg", "segmentation", "annotation", "gt"})
            suggested.setdefault(*(("mask", Mask(key)) if is_mask else ("pair", Paired(key))))
        elif words & {"marks", "landmarks", "keypoints", "points", "joints"}:
            suggested.setdefault("keypoints", Keypoints(key))
        elif len(first) > _MAX_SUGGESTED_VALUES:
            continue
        elif getattr(first, "dtype", None) == "float32":
            suggested.setdefault("values", Values(key))
        elif max(map(len, sampled)) > 1:
            suggested.setdefault("labels", MultiLabel(key))
    return suggested


def _suggested_objects(sample: TargetSample, keys: list[str]) -> tuple[Objects | None, list[str]]:
    """With the keys that describe the objects, and so are no targets of the whole image."""
    for boxes in (key for key in keys if {*words_of(key)} & {"box", "boxes", "bbox", "bboxes"}):
        examples = list(sample.with_key(boxes).values())
        if any(isinstance(e[boxes], list) and not is_tensor(e[boxes][0]) for e in examples):
            continue
        counts = [len(NumberForm(is_tensor=True).rows(e, [boxes], 4)) for e in examples]
        if not any(counts):
            continue
        per_box = [key for key in keys if [len(e.get(key, ())) for e in examples] == counts]
        labels = next((key for key in OBJECT_LABELS if key in per_box), None)
        others = per_box if max(counts) > 1 else []
        return Objects(boxes, labels), [boxes, *others]
    return None, []


def other_mask_scale(spec: Objects, form: NumberForm, sample: TargetSample) -> float | None:
    """None unless every sampled mask has one other scale, and at that scale lies on its box."""
    key = str(spec.masks)
    examples = sample.with_key(key)
    scales = set()
    for record in list(examples)[:6]:
        size = sample.image_sizes([record]).get(record)
        boxes = form.rows(examples[record], keys_of(spec.boxes), 4)
        mask = _first_mask(examples[record][key])
        if size is None or mask is None or not len(boxes):
            continue
        (width, height), extent = mask
        sides = np.array(size[::-1])
        scale = width / size[1]
        if scale == 1 or abs(height - size[0] * scale) >= 1:
            return None
        box = np.hstack(corners(boxes[:1], str(spec.format))).reshape(2, 2)
        fractions = box if spec.normalized else box / sides
        if extent is not None:
            if np.abs(np.reshape(extent, (2, 2)) / (width, height) - fractions).max() > _SLACK:
                return None
            scales.add(round(scale, 2))
    return scales.pop() if len(scales) == 1 else None


def _first_mask(stored: Any) -> tuple[tuple[int, int], tuple[int, int, int, int] | None] | None:
    """Its width and height, and the box around what is set."""
    from PIL import Image

    if not isinstance(stored, list) or not (format := format_of(stored[0])):
        return None
    try:
        with Image.open(io.BytesIO(stored[0]), formats=[format]) as image:
            return image.size, image.getbbox()
    # A damaged mask is reported with its record, when it is read.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
