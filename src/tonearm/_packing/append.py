"""Adding to a packed set: fitting the new items to it, and finding those that it has already."""

import re
from collections.abc import Hashable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tonearm._conventions.targets import keypoint_names
from tonearm._dataset.hold_out import digest_of, group_name
from tonearm._dataset.opening import open_split
from tonearm._errors import (
    BadRecord,
    RecordError,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
)
from tonearm._image_formats import exact_pixels, format_of
from tonearm._packing.arrange import Placed
from tonearm._packing.collect import Collection, Part, SourceOptions, joined, part_of, task_of
from tonearm._packing.items import classes_of
from tonearm._packing.records import Framer, PackTally, Record
from tonearm._packing.shards import PackSettings
from tonearm._parallel import ordered_map
from tonearm._progress import progress_bar
from tonearm._records.features import (
    FILENAME_KEY,
    OBJECT_LABEL_KEY,
    Example,
    Numbers,
    failure_of,
    text_of,
)
from tonearm._records.index_file import OWN_FOLDER
from tonearm._schema.class_map import MISSING
from tonearm._schema.options import ReadOptions
from tonearm._sources.manifest import LAYOUTS, Manifest, read_manifest
from tonearm._sources.tfrecord import TFRecordContainer
from tonearm._storage.places import AnyPath, file_info
from tonearm._storage.remote_path import RemotePath
from tonearm.targets import Text

# What the values of a file with no header are called.
_UNNAMED_VALUE = re.compile(r"value\d*")
_ITEMS_A_TASK = 8


class ExistingSet:
    def __init__(self, folder: AnyPath) -> None:
        manifest = read_manifest(folder / OWN_FOLDER)
        if manifest is None:
            raise UsageError(
                f"{printable(folder)} holds no set that tonearm packed, so there is nothing to add "
                f"to. Pack the first images without {option('append')}."
            )
        self.manifest: Manifest = manifest
        paths = [folder / shard.name for shard in manifest.shards]
        for path, shard in zip(paths, manifest.shards, strict=True):
            if not path.is_file() or file_info(path).size != shard.bytes:
                raise TonearmError(
                    f"{printable(path)} is missing, or has changed since it was packed. Restore "
                    "it, or pack what is left into a new folder and add to that."
                )
        container = TFRecordContainer([p if isinstance(p, RemotePath) else str(p) for p in paths])
        filled = {shard.split for shard in manifest.shards if shard.records}
        self.splits = {name: open_split(container, name, ReadOptions()) for name in sorted(filled)}
        self.collection = joined(list(map(part_of, self.splits.values())), None, None)
        self.image = next(iter(self.splits.values())).image

    def settings(self, given: PackSettings) -> PackSettings:
        """The set's own apply without being given again."""
        manifest = self.manifest
        gzip = manifest.shards[0].name.endswith(".gz")
        # slim is also what a caller has who says nothing.
        if given.layout not in ("slim", manifest.layout):
            raise UsageError(
                f"The set has the {manifest.layout} layout, so the new records must have it too."
            )
        if given.gzip and not gzip:
            raise UsageError(f"The set is not compressed, so leave out {option('gzip')}.")
        if (given.index and gzip) or (given.quality and manifest.layout != "slim"):
            raise UsageError(
                f"{option('index' if given.index else 'quality')} does not fit the set."
            )
        return replace(
            given,
            layout=manifest.layout,
            gzip=gzip,
            index=given.index or any(name.endswith(".idx") for name in manifest.side_files),
            max_side=given.max_side or manifest.max_side,
            quality=given.quality or manifest.quality,
        )

    def options(self, given: SourceOptions) -> SourceOptions:
        """A label file is read as the set's own was."""
        own, reading, folder = self.collection, given.reading, given.folder
        task, keys = task_of(own.targets, own.classes is not None)
        if task and reading.labels:
            reading = replace(reading, task=reading.task or task)
            if keys and reading.label_column is None and not _UNNAMED_VALUE.fullmatch(keys[0]):
                reading = replace(reading, label_column=",".join(keys))
            tags = (
                name
                for target in own.targets.values()
                for name in classes_of(target).names.values()
            )
            folder = replace(folder, known_tags=tuple(tags))
        if reading.labels and self.manifest.group and folder.group is None:
            folder = replace(folder, group=self.manifest.group)
        # A label file types and spells each column by its own cells, which may be few.
        forms = {k: f for split in self.splits.values() for k, f in split.features.items()}
        folder = replace(folder, known_columns={key: form.dtype for key, form in forms.items()})
        return replace(given, reading=reading, folder=folder, usual_group=self.manifest.group)

    def fitted(
        self, parts: list[Part], val_fraction: float | None, *, no_label: bool
    ) -> list[Part]:
        """With their splits. A reader takes all of a split's records to hold the same things."""
        if len(parts) == len(self.splits) == 1 and not (parts[0].name or val_fraction):
            parts = [replace(parts[0], name=next(iter(self.splits)))]
        old = {part.name: part for part in self.collection.parts}
        for part in parts:
            name = part.name or "train"
            theirs = old.get(name) or next(iter(old.values()))
            ours, held = (_contents(one) for one in (part, theirs))
            if held == {"labels"} and not ours and name in old and not no_label:
                raise UsageError(
                    f"The set's {name} split has labels, but the new images have none. Put them in "
                    f"class folders and give the folder above, or pass {option('label', False)}."
                )
            # A new split may be a test set, with nothing but images.
            is_bare = (not ours and name not in old) or ours | held == {"labels"}
            if ours != held and not is_bare:
                raise UsageError(
                    f"The set's {name} split would mix two kinds of record: its records have "
                    f"{listing(sorted(held)) or 'no labels'}, and the new ones "
                    f"{listing(sorted(ours)) or 'no labels'}."
                )
        return parts

    def require_same_groups(self, group: str | None, parts: list[Part]) -> None:
        usual = self.manifest.group
        if usual and not group and any(part.name in ("", "train", "validation") for part in parts):
            raise UsageError(
                f"The set keeps each {usual!r} in one split, but the new images have none. Give "
                f"them a label file with that column, as {option('labels')}."
            )
        if group and usual not in (None, group):
            raise UsageError(f"The set is grouped by {usual!r}, not by {group!r}.")
        if group and not any(group in split.features for split in self.splits.values()):
            raise UsageError(f"The set's records have no feature {group!r} to group by.")


def _contents(part: Part) -> set[str]:
    targets = {repr(n) for n, t in part.targets[0].items() if not isinstance(t, Text)}
    return targets | ({"labels"} if (part.labels != MISSING).any() else set())


class Comparison:
    """One pass over the set, and one over the new items as they would be stored."""

    def __init__(self, existing: ExistingSet, collection: Collection, framer: Framer) -> None:
        self._existing, self._framer = existing, framer
        self._image_key, *_, self._label_key = LAYOUTS[existing.manifest.layout]
        # The first record with each digest, and with each of some combinations with it.
        self._first: dict[Hashable, tuple[str, int]] = {}
        self._keypoints: dict[int, list[bytes]] = {}
        self._groups: dict[Hashable, str] = {}
        count = sum(map(len, existing.splits.values()))
        with progress_bar("Reading the set", count) as advance:
            for name, split in existing.splits.items():
                for record, example in enumerate(split.source.examples(range(len(split)))):
                    if isinstance(example, RecordError):
                        advice = "Nothing was added. Run `tonearm verify` to list all the damage."
                        raise split.source.error(record, failure_of(example), advice)
                    self._learn(example, (name, record), collection.group)
                    advance(1)

    def _identity(self, record: Mapping[str, Any]) -> tuple[bytes, bytes, int]:
        image, name = (_single(record.get(key, b"")) for key in (self._image_key, FILENAME_KEY))
        is_label = self._label_key not in self._framer.maker.target_keys
        label = _single(record.get(self._label_key, MISSING)) if is_label else MISSING
        return digest_of(image), name, int(label)

    def _learn(self, example: Example, place: tuple[str, int], group: str | None) -> None:
        digest, name, label = self._identity(example)
        for key in (
            digest,
            (digest, label),
            *([(digest, name, label), (digest, name), (name, label)] if name else []),
        ):
            self._first.setdefault(key, place)
        if group in example:
            self._groups.setdefault(group_name(example[group]), place[0])
        labels = map(int, example.get(OBJECT_LABEL_KEY, []))
        self._keypoints.update(zip(labels, keypoint_names(example), strict=False))

    def placed(self) -> Placed:
        """It adds what cannot be appended to the items' problems."""
        framer, placed = self._framer, Placed(groups=self._groups)
        numbers = np.arange(len(framer.items.records))
        shares = (numbers[n : n + _ITEMS_A_TASK] for n in numbers[::_ITEMS_A_TASK])
        ahead = 3 * framer.threads
        tasks = ordered_map(self._verdicts, shares, framer.threads, "tonearm-pack", ahead=ahead)
        with closing(tasks), progress_bar("Comparing", len(numbers)) as advance:
            for verdicts in tasks:
                for number, home, problem in verdicts:
                    if problem:
                        framer.items.problems[number] = problem
                    elif home:
                        placed.twins[number] = home
                    elif home is not None:
                        placed.repeats.append(number)
                advance(len(verdicts))
        return placed

    def _verdicts(self, numbers: Numbers) -> list[tuple[int, str | None, str]]:
        """A bad item is listed when it is packed."""
        records = self._framer.records(numbers, PackTally())
        return [
            (n, *((None, "") if isinstance(r, str) else self._verdict(r))) for n, _, r in records
        ]

    def _verdict(self, record: Record) -> tuple[str | None, str]:
        """The split that must have it, or "" for a repeat, and why it cannot be added, if so."""
        digest, name, label = self._identity(record)
        first, correction = self._first, "To correct it, pack the set again"
        if name and (digest, name) in first:
            if (digest, name, label) not in first:
                return None, f"the set has it under another label. {correction}"
            if not self._has_targets_of(record, first[digest, name, label]):
                return None, f"the set has it with other tags, values or annotations. {correction}"
            return "", ""
        if (digest, label) in first and self._has_targets_of(record, first[digest, label]):
            return "", ""
        if name and (place := first.get((name, label))) and digest not in first:
            if _are_same(self._stored(place)[self._image_key], [record[self._image_key]]):
                return "", ""
            manifest, converter = self._existing.manifest, self._framer.converter
            if (manifest.max_side, manifest.quality) != (converter.max_side, converter.quality):
                return (
                    None,
                    "the set has an image of this name and class, at another size or quality",
                )
        return first[digest][0] if digest in first else None, self._other_keypoints(record)

    def _stored(self, place: tuple[str, int]) -> Example:
        return self._existing.splits[place[0]].source.example(place[1])

    def _has_targets_of(self, record: Record, place: tuple[str, int]) -> bool:
        keys = self._framer.maker.target_keys
        stored = self._stored(place) if keys else {}
        return all(_are_same(stored.get(key, []), record.get(key, [])) for key in keys)

    def _other_keypoints(self, record: Any) -> str:
        labels = map(int, record.get(OBJECT_LABEL_KEY, []))
        for label, names in zip(labels, keypoint_names(record), strict=False):
            if (usual := self._keypoints.get(label, names)) != names:
                ours, theirs = (listing(map(text_of, one), len(one)) for one in (names, usual))
                return f"its keypoints are {ours}, but the set's are {theirs}"
        return ""


def _single(values: Any) -> Any:
    return values if isinstance(values, bytes | int) else values[0] if len(values) else b""


def _are_same(first: Any, second: Any) -> bool:
    """Image files may hold the same pixels in other bytes."""

    def are_same_files(one: bytes, other: bytes) -> bool:
        with suppress(BadRecord):
            if one != other and format_of(one) and format_of(other):
                return np.array_equal(exact_pixels(one, False), exact_pixels(other, False))
        return one == other

    if isinstance(first, list) != isinstance(second, list) or len(first) != len(second):
        return not (len(first) or len(second))
    if isinstance(first, list):
        return all(map(are_same_files, first, second))
    return bool(np.allclose(first, second, 1e-6, 1e-7, equal_nan=True))
