"""What is packed: datasets' records, and pairs from Python, each as an image with features."""

import array
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.hold_out import digest_of, image_digests
from tonearm._dataset.labels import checked_label, unmatched
from tonearm._dataset.reader import ReadableTargets
from tonearm._dataset.split import Split
from tonearm._errors import (
    BadRecord,
    FailureKind,
    RecordError,
    TonearmError,
    UnsupportedRecord,
    UsageError,
    printable,
)
from tonearm._image_formats import exact_pixels, pixels_of
from tonearm._progress import progress_bar
from tonearm._records.examples import encode_record
from tonearm._records.features import (
    FILENAME_KEY,
    IMAGE_KEY,
    LABEL_KEY,
    LABEL_TEXT_KEY,
    Example,
    Numbers,
    failure_of,
    key_bytes,
    set_aside,
    stored_filename,
)
from tonearm._schema.class_map import UNMATCHED, ClassMap, renumber
from tonearm._schema.image import BYTE_RANGE
from tonearm._schema.numbers import keys_in
from tonearm._sources.columns import FileShard
from tonearm.targets import MultiLabel, Objects, Target

_NUMBER_KEYS = ("label", LABEL_KEY)
_LABEL_KEYS = (*_NUMBER_KEYS, LABEL_TEXT_KEY, "image/class/synset")


class Item(NamedTuple):
    # An image file's bytes, or H×W×C pixels.
    image: bytes | npt.NDArray[Any]
    # Of pixels: whether the last band is transparency.
    has_alpha: bool = False
    filename: bytes = b""
    features: Example = {}  # noqa: RUF012 (never changed)
    # Whether a photo is to be turned by its EXIF orientation.
    upright: bool = True


class Origin(ABC):
    """Numbered items. It pickles, and is safe to use from several threads."""

    @abstractmethod
    def load(self, records: Sequence[int]) -> list[Item | str]:
        """An item, or else what is wrong with it, for each."""

    @abstractmethod
    def describe(self, record: int) -> str:
        """How the user would find that item."""

    @abstractmethod
    def digests(self, records: Numbers) -> list[Hashable]:
        """Each is the same for identical images."""

    def use_targets(self, targets: Mapping[str, Target]) -> None:  # noqa: B027 (most have none)
        """From now on, the classes of objects and of tags have the numbers that these give."""


def classes_of(target: Target) -> ClassMap:
    return ClassMap(getattr(target, "classes", None) or ())


def class_key(target: Target) -> str | None:
    """The feature that holds class numbers which can be changed."""
    if isinstance(target, Objects):
        return target.labels
    return str(target.key) if isinstance(target, MultiLabel) and target.form != "row" else None


class _Part:
    """How the records of one of some joined datasets are read."""

    def __init__(self, split: Split, whole: Split, keep_orientation: bool) -> None:
        image, label = split.image, split.label
        self.image, self.upright = image, image.upright and not keep_orientation
        self.targets = ReadableTargets(split).described
        self.numbers: dict[str, dict[int, int]] = {}
        is_declared = bool(split.options.schema or split.container.declared(split.key).image)
        # Other writers keep bytes as floats or as long integers.
        self.may_be_bytes = image.value_range == BYTE_RANGE and not is_declared
        # The new layout gives these afresh.
        self.replaced = {*image.keys, *(image.described_by if image.raw or is_declared else ())}
        if image.key == IMAGE_KEY or IMAGE_KEY not in split.features:
            self.replaced.add(image.format_key)
        # It is only the name of a file, which the raw layouts do not have.
        if all(isinstance(shard, FileShard) for shard in split.source.shards):
            self.replaced.add(FILENAME_KEY)
        is_kept = whole.label and whole.labels.given is None and split.labels.given is None
        # Under any other key the label may mean more, as the class of a record's one object does.
        if label and is_kept and label.key in _NUMBER_KEYS:
            self.replaced |= {label.key, *([LABEL_TEXT_KEY] if is_declared else [])}
        # These describe another label than the one chosen, so they are kept under other keys.
        self.moved = set() if label and is_kept and label.is_main else {*_LABEL_KEYS}
        if label and not is_kept:
            self.moved |= {label.key, label.text_key or label.key}
        of_targets = {key for target in self.targets.values() for key in keys_in(target)}
        self.moved -= of_targets
        self.replaced -= of_targets - {*image.keys}

    def item(self, example: Example) -> Item:
        features = {key: values for key, values in example.items() if key not in self.replaced}
        for key, numbers in self.numbers.items():
            if isinstance(own := features.get(key), np.ndarray):
                features[key] = new = renumber(own.astype(np.int64), numbers)
                if (new == UNMATCHED).any():
                    raise BadRecord(FailureKind.ANNOTATION, unmatched(own[new.argmin()]))
        own_name = example.get(FILENAME_KEY)
        name = own_name[0] if isinstance(own_name, list) and own_name else b""
        name = name or key_bytes(stored_filename(example) or "")
        features = set_aside(features, self.moved) if self.moved else features
        return Item(self._stored(example), self.image.has_alpha, name, features, self.upright)

    def _stored(self, example: Example) -> bytes | npt.NDArray[Any]:
        if self.image.stack:
            bands = (band.stored(example) for band in self.image.stack)
            return np.dstack([exact_pixels(b, False) if isinstance(b, bytes) else b for b in bands])
        stored = self.image.stored(example)
        if isinstance(stored, np.ndarray) and self.may_be_bytes:
            with np.errstate(invalid="ignore"):
                levels = stored.astype(np.uint8, copy=False)
            return levels if levels is stored or np.array_equal(levels, stored) else stored
        return stored


class DatasetItems(Origin):
    def __init__(self, split: Split, *, keep_orientation: bool) -> None:
        self._split = split
        self._parts = [_Part(part, split, keep_orientation) for part in split.parts]

    @property
    def own_targets(self) -> list[dict[str, Target]]:
        """For each of the datasets that were joined."""
        return [part.targets for part in self._parts]

    def use_targets(self, targets: Mapping[str, Target]) -> None:
        for part in self._parts:
            for name, own in part.targets.items():
                old, new = classes_of(own), classes_of(targets.get(name, own))
                if old.names and not new.agrees_with(old) and (key := class_key(own)):
                    part.numbers[key] = new.matches(old)

    def load(self, records: Sequence[int]) -> list[Item | str]:
        source, items = self._split.source, list[Item | str]()
        for record, example in zip(
            records, source.examples(records, source.lazy_keys), strict=True
        ):
            try:
                if isinstance(example, RecordError):
                    raise failure_of(example)
                items.append(self._parts[self._split.part_of(record)[0]].item(example))
            except BadRecord as failure:
                source.require_unchanged(record, failure)
                items.append(failure.problem)
            except UnsupportedRecord as failure:
                raise source.error(record, failure) from None
        return items

    def describe(self, record: int) -> str:
        return str(self._split.source.location(record))

    def digests(self, records: Numbers) -> list[Hashable]:
        return image_digests(replace(self._split, records=records))


class PairItems(Origin):
    """An iterable is read once, into a file, so that it can be shuffled."""

    def __init__(self, pairs: Iterable[Any], path: Path, *, keep_orientation: bool) -> None:
        self._path, self._upright = path, not keep_orientation
        self._offsets = array.array("q", [0])
        self.labels: list[int | str | None] = []
        with path.open("wb") as spool, progress_bar("Reading", None) as advance:
            for number, pair in enumerate(pairs):
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise UsageError(f"Item {number} must be (image, label), not {pair!r:.60}.")
                try:
                    frame = encode_record(self._spooled(pair[0]))
                except MemoryError:
                    raise TonearmError(
                        f"Item {number}: there is not enough memory to pack this image."
                    ) from None
                except UsageError as error:
                    raise UsageError(f"Item {number}: {error}") from None
                self._offsets.append(self._offsets[-1] + spool.write(frame))
                self.labels.append(checked_label(pair[1], f"Item {number}'s label"))
                advance(1)

    def _spooled(self, image: Any) -> dict[str, Any]:
        if isinstance(image, bytes | bytearray | memoryview):
            return {"file": image}
        if isinstance(image, str | os.PathLike):
            return {"path": os.fsencode(os.path.abspath(image))}
        try:
            pixels, has_alpha = pixels_of(image, self._upright)
        except BadRecord as failure:
            return {"problem": failure.problem}
        form = {"shape": pixels.shape, "dtype": pixels.dtype.name, "alpha": int(has_alpha)}
        return {"pixels": pixels.tobytes(), **form}

    def _examples(self, records: Iterable[int]) -> Iterator[dict[str, Any]]:
        with self._path.open("rb") as file:
            for record in records:
                file.seek(self._offsets[record])
                frame = file.read(self._offsets[record + 1] - self._offsets[record])
                yield _native.parse_example(_native.unframe(frame))

    def _item(self, example: Mapping[str, Any]) -> Item | str:
        if "problem" in example:
            return str(example["problem"][0].decode())
        if "shape" in example:
            pixels = np.frombuffer(example["pixels"][0], example["dtype"][0].decode())
            return Item(pixels.reshape(example["shape"]), bool(example["alpha"][0]))
        (content,) = example.get("file") or _native.read_files(example["path"])
        name = os.path.basename(example.get("path", [b""])[0])
        return (
            content if isinstance(content, str) else Item(content, False, name, {}, self._upright)
        )

    def load(self, records: Sequence[int]) -> list[Item | str]:
        return list(map(self._item, self._examples(records)))

    def describe(self, record: int) -> str:
        (example,) = self._examples([record])
        return os.fsdecode(example["path"][0]) if "path" in example else f"item {record}"

    def digests(self, records: Numbers) -> list[Hashable]:
        items = enumerate(map(self._item, self._examples(records.tolist())))
        return [n if isinstance(item, str) else digest_of(item.image) for n, item in items]


@dataclass(frozen=True)
class Items:
    """All that one pack writes, under one running number."""

    origins: Sequence[Origin]
    # For each item: which origin has it, its number there, and its label.
    owners: Numbers
    records: Numbers
    labels: Numbers
    # What is known to be wrong with some of them.
    problems: dict[int, str]

    def load(self, numbers: Numbers) -> list[Item | str]:
        loaded: dict[int, Item | str] = {}
        owners = self.owners[numbers]
        for owner in set(owners.tolist()):
            own = numbers[owners == owner]
            items = self.origins[owner].load(self.records[own].tolist())
            loaded.update(zip(own.tolist(), items, strict=True))
        return [self.problems.get(number) or loaded[number] for number in numbers.tolist()]

    def describe(self, number: int) -> str:
        return printable(self.origins[self.owners[number]].describe(int(self.records[number])))
