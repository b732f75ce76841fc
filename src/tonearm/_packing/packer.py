"""From a collection of items to a published set."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

from tonearm._errors import TonearmError, counted, warn
from tonearm._packing.items import Collection, Part
from tonearm._packing.names_file import (
    LABEL_MAP_FILE,
    NAMES_FILE,
    feature_names_file,
    label_map_text,
    names_text,
)
from tonearm._packing.output import Output
from tonearm._packing.result import PackResult, describe_bad
from tonearm._packing.write.convert import REDUCED
from tonearm._packing.write.layouts import RecordMaker
from tonearm._packing.write.on_ray import write_on_ray
from tonearm._packing.write.records import Framer, PackTally
from tonearm._packing.write.settings import PackSettings
from tonearm._packing.write.shards import ShardWriter, estimate_count
from tonearm._progress import progress_bar
from tonearm._records.manifest import TAG_NAMES_KEY, Manifest, PackedTask, ShardEntry
from tonearm._storage.places import publishing

_Advance: TypeAlias = Callable[[int], None]


def _class_files(collection: Collection, raw: bool) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    if collection.task == "multilabel":
        files = feature_names_file(TAG_NAMES_KEY, collection.classes)
    elif collection.classes and collection.has_objects:
        files[LABEL_MAP_FILE] = label_map_text(collection.classes)
    elif collection.classes:
        files[NAMES_FILE] = names_text(collection.classes, only_copy=raw)
    return files | collection.names_files


def _task_of(collection: Collection) -> PackedTask | None:
    if collection.task is None:
        return None
    return PackedTask(collection.task, collection.value_keys or tuple(collection.class_names))


def _records_by_split(shards: list[ShardEntry]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for shard in shards:
        counts[shard.split] += shard.records
    return dict(counts)


class Packer:
    """`earlier` and `earlier_classes` are those of the set that is added to."""

    def __init__(
        self,
        collection: Collection,
        settings: PackSettings,
        output: Output,
        earlier: Manifest | None = None,
        earlier_classes: Mapping[int, str] | None = None,
    ) -> None:
        self._collection = collection
        self._settings = settings
        self._output = output
        self._earlier = earlier
        self._class_files: dict[str, bytes] = {}
        if collection.classes != earlier_classes:
            self._class_files = _class_files(collection, settings.layout != "slim")
        maker = RecordMaker(settings.layout, collection)
        converter = settings.converter(collection)
        self.framer = Framer(converter, maker, settings.threads, settings.skip_bad)
        append = (earlier.appends or 0) + 1 if earlier else 0
        self._writer = ShardWriter(
            output.staging, settings.gzip, settings.index, append, collection.target_keys
        )
        self._tally = PackTally()

    def run(self, parts: Mapping[str, Part]) -> PackResult:
        settings = self._settings
        if self._earlier and not parts:
            return self._result(self._earlier.shards, [])
        self._output.require_free(list(self._class_files))
        with progress_bar("Packing", sum(map(len, parts.values()))) as advance:
            shards = (self._write_on_ray if settings.ray else self._write_here)(parts, advance)
        self._tally.bad = dict(sorted(self._tally.bad.items()))
        self._require_good(shards)
        if self._collection.review:
            self._collection.review(self._tally.signs, sum(shard.records for shard in shards))

        for name, content in self._class_files.items():
            with publishing(self._output.staging / name) as file:
                file.write(content)
        manifest = self._manifest(shards)
        self._output.publish(manifest)
        if reduced := self._tally.counts.pop(REDUCED, 0):
            warn(
                "16-bit values were cut to 8, or a fourth band was dropped, in "
                f"{counted(reduced, 'image')}. The slim layout keeps both, unless it shrinks the "
                "image."
            )
        return self._result(manifest.shards, shards if self._earlier else None)

    def _manifest(self, shards: list[ShardEntry]) -> Manifest:
        settings, collection = self._settings, self._collection
        indexes = [name for shard in shards for name in self._writer.side_files(shard.name)]
        side_files, task = [*self._class_files, *indexes], _task_of(collection)
        if (earlier := self._earlier) is None:
            return Manifest(
                settings.layout,
                shards,
                side_files,
                task,
                collection.group,
                settings.max_side,
                settings.quality,
            )
        return replace(
            earlier,
            shards=earlier.shards + shards,
            side_files=list(dict.fromkeys(earlier.side_files + side_files)),
            task=task,
            appends=self._writer.append,
            added=[*indexes, *(shard.name for shard in shards), *self._class_files],
        )

    def _write_here(self, parts: Mapping[str, Part], advance: _Advance) -> list[ShardEntry]:
        shards = []
        for split, part in parts.items():
            with closing(self.framer.frames(part, self._tally, advance)) as made:
                count, frames = self._shard_count(made, len(part))
                for name, share in self._writer.divide(split, len(part), count).items():
                    shards.append(self._writer.write(split, name, islice(frames, len(share))))
        return shards

    def _write_on_ray(self, parts: Mapping[str, Part], advance: _Advance) -> list[ShardEntry]:
        counts = {}
        for split, part in parts.items():
            with closing(self.framer.frames(part, PackTally())) as made:
                counts[split] = self._shard_count(made, len(part))[0]
        return write_on_ray(parts, counts, self.framer, self._writer, self._tally, advance)

    def _shard_count(self, frames: Iterator[bytes], total: int) -> tuple[int, Iterator[bytes]]:
        given = self._settings.shards
        return (given, frames) if given else estimate_count(frames, total)

    def _require_good(self, shards: list[ShardEntry]) -> None:
        if not self._tally.bad or (
            self._settings.skip_bad and any(shard.records for shard in shards)
        ):
            return
        count = len(self._tally.bad)
        advice = "" if self._settings.skip_bad else "\nFix or remove these, or pass --skip-bad."
        listed = "".join(f"\n  {line}" for line in describe_bad(self._tally.bad))
        raise TonearmError(
            f"Nothing was written, since {counted(count, 'image')} cannot be used:{listed}{advice}"
        )

    def _result(self, shards: list[ShardEntry], added: list[ShardEntry] | None) -> PackResult:
        collection = self._collection
        counts: Mapping[str, Any] = self._tally.counts
        return PackResult(
            str(self._output.folder),
            collection.kind,
            self._settings.layout,
            _records_by_split(shards),
            collection.class_names or None,
            [shard.name for shard in shards],
            sum(shard.bytes for shard in shards),
            **counts,
            bad=self._tally.bad,
            images_without_label=collection.images_without_label,
            rows_without_image=collection.rows_without_image,
            other_files=collection.other_files,
            task=collection.task,
            values=list(collection.value_keys),
            kept_columns=collection.kept_columns,
            added=None if added is None else _records_by_split(added),
        )
