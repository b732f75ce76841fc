"""The features of each layout, and making records in an order that threads do not change."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tonearm import _native
from tonearm._checks import limits
from tonearm._conventions.pixels import PixelTally
from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._packing.collect import Collection
from tonearm._packing.convert import Converter, StoredImage
from tonearm._packing.items import Item, Items, class_key, classes_of
from tonearm._packing.resizing import CannotResize, Shrinking, geometry_of, resize_annotations
from tonearm._parallel import ordered_map
from tonearm._records.features import (
    FILENAME_KEY,
    IMAGE_KEY,
    LABEL_KEY,
    LABEL_TEXT_KEY,
    OBJECT_LABEL_KEY,
    TAG_IDS_KEY,
    TAG_NAMES_KEY,
    Example,
    Numbers,
    Values,
    key_bytes,
    set_aside,
)
from tonearm._schema.class_map import MISSING, ClassMap
from tonearm._schema.image import Extent, ImageSpec
from tonearm._schema.numbers import keys_in, keys_of
from tonearm._sources.labels.tables import stored_text
from tonearm._sources.manifest import LAYOUTS
from tonearm.targets import Keypoints, Mask, Objects, Paired, Target, Text

Record: TypeAlias = dict[str, Values | bytes | int]

FORMAT_KEY = "image/format"
_SYNSET = re.compile(r"n[0-9]{8}")
# Keys that a reader with no manifest could take for the size of raw pixels, or prefer to their own.
_EXTENT_KEY = re.compile(
    r"((image|img|im|input|train|val|test)[/_])?(?:(?P<height>height|h|(num_|n_?)?rows)"
    r"|(?P<width>width|w|(num_|n_?)?col(umn)?s)|(?P<bands>(num_|n_?)?channels?|depth|c|bands))",
    re.IGNORECASE,
)
_PREFERRED_KEYS = (IMAGE_KEY, "image", FORMAT_KEY, LABEL_KEY, "dtype")
_CLASS_TEXT_KEYS = (LABEL_TEXT_KEY, "class_name", "label_name", "label_text")
_stored_key = lru_cache(maxsize=1024)(key_bytes)
_TASK_BYTES = 1 << 20
_MAX_IN_A_TASK = 256


def image_layout(layout: str, *, has_raw: bool) -> ImageSpec:
    """Where the layout keeps an image. In slim's, each record says whether it is raw."""
    key, *sides, _ = LAYOUTS[layout]
    extents = tuple(map(Extent, sides))
    if layout != "slim":
        return ImageSpec(key, raw=True, dtype_key="dtype", extents=extents)
    return ImageSpec(key, False, FORMAT_KEY, "image/dtype", extents) if has_raw else ImageSpec(key)


def _fixed_keys(target: Target) -> Iterator[str]:
    """Those of its features that do not change with the image's size."""
    if isinstance(target, Objects):
        if isinstance(target.keypoints, Keypoints):
            yield from _fixed_keys(target.keypoints)
        yield from keys_of(target.boxes) if target.normalized else ()
    elif not isinstance(target, Mask | Paired) and getattr(target, "normalized", True):
        yield from keys_in(target)


class RecordMaker:
    def __init__(self, layout: str, collection: Collection) -> None:
        self._keys, self._is_slim = LAYOUTS[layout], layout == "slim"
        self._spec = image_layout(layout, has_raw=True)
        targets = collection.targets.values()
        self.target_keys = {key for target in targets for key in keys_in(target)}
        self._annotated_by = {k for t in targets if not isinstance(t, Text) for k in keys_in(t)}
        self._geometry = dict(pair for target in targets for pair in geometry_of(target))
        columns = {key for key in collection.kept_columns if not key.startswith("objects/")}
        self._fixed = columns - self._geometry.keys() | {k for t in targets for k in _fixed_keys(t)}
        may_be_labelled = any(p.split and p.split.labels.candidates for p in collection.parts)
        self._has_label = collection.classes is not None or not (targets or may_be_labelled)
        self._names = {
            n: stored_text(s) for n, s in (collection.classes or ClassMap()).names.items()
        }
        self._all_names = set(self._names.values())
        self._has_synsets = bool(self._names) and all(
            _SYNSET.fullmatch(name.decode(errors="replace")) for name in self._all_names
        )
        tags = next((classes_of(t) for t in targets if class_key(t) == TAG_IDS_KEY), None)
        self._tags = [stored_text(name) for name in tags.captions()] if tags else None
        for key in (*self.target_keys, *filter(None, [collection.group])):
            if key in (*self._keys[:4], FILENAME_KEY) or (
                not self._is_slim and self._misleads(key)
            ):
                raise UsageError(
                    f"The {layout} layout already uses the key {key!r}. Rename that column."
                )

    def is_annotated(self, item: Item) -> bool:
        return not self._annotated_by.isdisjoint(item.features)

    def record(self, item: Item, stored: StoredImage, label: int) -> Record:
        (image, height, width, bands, label_key), form = self._keys, stored.form
        own: Record = {image: stored.data, height: form.height, width: form.width}
        if self._is_slim:
            own[FORMAT_KEY] = stored.format.encode()
        if stored.format == "raw":
            own[bands] = form.bands
            if self._is_slim or form.dtype != "uint8":
                own[self._spec.dtype_key] = form.dtype.encode()
        usual: Record = {FILENAME_KEY: item.filename} if self._is_slim else {}
        if self._has_label and label_key not in self.target_keys:
            own[label_key] = label
            if self._is_slim:
                usual[LABEL_TEXT_KEY] = self._names.get(label, b"")
            if self._is_slim and self._has_synsets:
                usual["image/class/synset"] = usual[LABEL_TEXT_KEY]
        # What a source's records already say about themselves is kept.
        return usual | self._kept(item.features, own, stored, label) | own

    def _kept(self, features: Example, own: Record, stored: StoredImage, label: int) -> Example:
        if stored.resized_from:
            shrinking = Shrinking(stored.resized_from, stored.form[:2])
            tied = {key: values for key, values in features.items() if key not in self._fixed}
            features = features | resize_annotations(tied, shrinking, self._geometry)
        kept, in_the_way = {}, set()
        for key, values in features.items():
            extent = None if self._is_slim else _EXTENT_KEY.fullmatch(key)
            restated = getattr(stored.form, str(extent.lastgroup)) if extent else own.get(key)
            if restated is not None and len(values) == 1 and values[0] == restated:
                continue
            # These give the size of an image file, which may have been turned or shrunk.
            if key in LAYOUTS["slim"][1:3] and stored.changes and not self._is_slim:
                continue
            if key == "image/channels" and stored.format == "raw":
                continue
            kept[key] = values
            is_taken = key in own or (not self._is_slim and self._misleads(key))
            if is_taken or (key in _CLASS_TEXT_KEYS and self._names_another(values, label)):
                in_the_way.add(key)
        if self._tags is not None and isinstance(ids := kept.get(TAG_IDS_KEY), np.ndarray):
            kept[TAG_IDS_KEY] = np.array(numbers := sorted(ids.tolist()), np.int64)
            kept[TAG_NAMES_KEY] = [self._tags[number] for number in numbers]
        return set_aside(kept, in_the_way) if in_the_way else kept

    def _misleads(self, key: str) -> bool:
        return key.lower() in _PREFERRED_KEYS or _EXTENT_KEY.fullmatch(key) is not None

    def _names_another(self, values: Values, label: int) -> bool:
        """Class text that the set's names contradict is an error to a reader with no manifest."""
        is_name = len(values) == 1 and values[0] in self._all_names
        return is_name and label in self._names and values[0] != self._names[label]


@dataclass
class PackTally:
    counts: Counter[str] = field(default_factory=Counter)
    # The problem with each image that was left out.
    bad: dict[str, str] = field(default_factory=dict)
    pixels: PixelTally = field(default_factory=PixelTally)
    has_raw: bool = False
    has_raw_alpha: bool = False

    def add(self, other: "PackTally") -> None:
        self.counts.update(other.counts)
        self.bad |= other.bad
        self.pixels.add(other.pixels)
        self.has_raw |= other.has_raw
        self.has_raw_alpha |= other.has_raw_alpha


class _Made(NamedTuple):
    # One for each item, and empty for a bad one.
    frames: list[bytes]
    tally: PackTally
    # In bytes.
    weight: int


@dataclass(frozen=True)
class Framer:
    items: Items
    converter: Converter
    maker: RecordMaker
    threads: int
    skips: bool

    def frames(
        self, numbers: Numbers, tally: PackTally, advance: Callable[[int], None] | None = None
    ) -> Generator[bytes, None, None]:
        """One for each item, and empty for one that is left out."""

        def shares() -> Iterator[Numbers]:
            start = 0
            while start < len(numbers):
                yield numbers[start : (start := start + length)]

        limits()
        length, ahead = 1, 3 * self.threads
        tasks = ordered_map(
            self._within_memory, shares(), self.threads, "tonearm-pack", ahead=ahead
        )
        with closing(tasks):
            for frames, own, weight in tasks:
                # Tasks grow gradually, so that a few small files do not invite hundreds of large.
                length = max(
                    1, min(_TASK_BYTES * len(frames) // weight, 2 * length, _MAX_IN_A_TASK)
                )
                tally.add(own)
                if advance:
                    advance(len(frames))
                # Once the pack is bound to fail, the rest is only checked, to list all that is bad.
                yield from [b""] * len(frames) if tally.bad and not self.skips else frames

    def _within_memory(self, numbers: Numbers) -> _Made:
        try:
            return self._make(numbers)
        except MemoryError:
            if len(numbers) == 1:
                raise TonearmError(
                    f"{self.items.describe(int(numbers[0]))}: there is not enough memory to pack "
                    f"this image. Free some, or pack fewer at once with {option('threads', 1)}."
                ) from None
        # One at a time, they either fit or show which does not.
        singles, tally = [self._within_memory(one) for one in numbers[:, None]], PackTally()
        for single in singles:
            tally.add(single.tally)
        return _Made([one.frames[0] for one in singles], tally, sum(one.weight for one in singles))

    def _make(self, numbers: Numbers) -> _Made:
        frames, tally, weight = [], PackTally(), 1
        for number, item, made in self.records(numbers, tally):
            if isinstance(made, str):
                tally.bad[self.items.describe(number)] = made
                frames.append(b"")
                continue
            assert isinstance(item, Item)
            pairs = sorted(zip(map(_stored_key, made), made.values(), strict=True))
            frames.append(_native.frame(_native.build_example(pairs)))
            weight += max(len(frames[-1]), len(item.image))
        return _Made(frames, tally, weight)

    def records(
        self, numbers: Numbers, tally: PackTally
    ) -> Iterator[tuple[int, Item | str, Record | str]]:
        """Each item with its record, or with what is wrong."""
        items, labels = self.items.load(numbers), self.items.labels[numbers].tolist()
        converted = self.converter.convert(items, tally.pixels)
        for number, item, stored, label in zip(
            numbers.tolist(), items, converted, labels, strict=True
        ):
            if isinstance(stored, str):
                yield number, item, stored
                continue
            assert isinstance(item, Item)
            try:
                record = self.maker.record(item, stored, label)
            except CannotResize as error:
                raise TonearmError(
                    f"{self.items.describe(number)}: {printable(error)}, so it cannot be shrunk "
                    f"with the image. Pack these records without {option('max_side')}."
                ) from None
            if stored.changes:
                tally.counts.update(stored.changes)
            if label == MISSING and not self.maker.is_annotated(item):
                tally.counts["unlabelled"] += 1
            if OBJECT_LABEL_KEY in item.features:
                tally.counts["objects"] += len(item.features[OBJECT_LABEL_KEY])
            if stored.format == "raw":
                tally.has_raw = True
                tally.has_raw_alpha |= stored.has_raw_alpha
            yield number, item, record
