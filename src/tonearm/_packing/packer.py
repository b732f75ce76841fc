"""From a collection of items to a published set."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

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
from tonearm._packing.write.convert import REDUCED, Converter
from tonearm._packing.write.layouts import RecordMaker
from tonearm._packing.write.on_ray import write_on_ray
from tonearm._packing.write.records import Framer, PackTally
from tonearm._packing.write.shards import ShardWriter, estimate_count
from tonearm._progress import progress_bar
from tonearm._records.manifest import TAG_NAMES_KEY, Manifest, PackedTask, ShardEntry
from tonearm._storage.places import publishing

_Advance: TypeAlias = Callable[[int], None]


@dataclass(frozen=True)
class PackSettings:
    layout: str
    max_side: int | None
    quality: int | None
    shards: int | None
    gzip: bool
    index: bool
    skip_bad: bool
    threads: int
    ray: bool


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


class Packer:
    def __init__(self, collection: Collection, settings: PackSettings, output: Output) -> None:
        self._collection = collection
        self._settings = settings
        self._output = output
        raw = settings.layout != "slim"
        self._class_files = _class_files(collection, raw)
        converter = Converter(raw, settings.max_side, settings.quality, collection.turn_upright)
        maker = RecordMaker(settings.layout, collection)
        self._framer = Framer(converter, maker, settings.threads, settings.skip_bad)
        self._writer = ShardWriter(output.staging, settings.gzip, settings.index)
        self._tally = PackTally()

    def run(self, parts: Mapping[str, Part]) -> PackResult:
        settings = self._settings
        side_files = list(self._class_files)
        self._output.require_free(side_files)
        with progress_bar("Packing", sum(map(len, parts.values()))) as advance:
            shards = (self._write_on_ray if settings.ray else self._write_here)(parts, advance)
        self._tally.bad = dict(sorted(self._tally.bad.items()))
        self._require_good(shards)
        if self._collection.review:
            self._collection.review(self._tally.signs, sum(shard.records for shard in shards))

        for name, content in self._class_files.items():
            with publishing(self._output.staging / name) as file:
                file.write(content)
        side_files += [name for shard in shards for name in self._writer.side_files(shard.name)]
        task, group = _task_of(self._collection), self._collection.group
        self._output.publish(Manifest(settings.layout, shards, side_files, task, group))
        if reduced := self._tally.counts.pop(REDUCED, 0):
            warn(
                f"16-bit values were cut to 8, or a fourth band was dropped, in "
                f"{counted(reduced, 'image')}. The slim layout keeps both, when it does not shrink."
            )
        return self._result(shards)

    def _write_here(self, parts: Mapping[str, Part], advance: _Advance) -> list[ShardEntry]:
        shards = []
        for split, part in parts.items():
            with closing(self._framer.frames(part, self._tally, advance)) as made:
                count, frames = self._shard_count(made, len(part))
                for name, share in self._writer.divide(split, len(part), count).items():
                    shards.append(self._writer.write(split, name, islice(frames, len(share))))
        return shards

    def _write_on_ray(self, parts: Mapping[str, Part], advance: _Advance) -> list[ShardEntry]:
        counts = {}
        for split, part in parts.items():
            with closing(self._framer.frames(part, PackTally())) as made:
                counts[split] = self._shard_count(made, len(part))[0]
        return write_on_ray(parts, counts, self._framer, self._writer, self._tally, advance)

    def _shard_count(self, frames: Iterator[bytes], total: int) -> tuple[int, Iterator[bytes]]:
        given = self._settings.shards
        return (given, frames) if given else estimate_count(frames, total)

    def _require_good(self, shards: list[ShardEntry]) -> None:
        if not self._tally.bad or (
            self._settings.skip_bad and any(shard.records for shard in shards)
        ):
            return
        count = len(self._tally.bad)
        advice = "" if self._settings.skip_bad else "\nMend or remove these, or pass --skip-bad."
        listed = "".join(f"\n  {line}" for line in describe_bad(self._tally.bad))
        raise TonearmError(
            f"Nothing was written, since {counted(count, 'image')} cannot be used:{listed}{advice}"
        )

    def _result(self, shards: list[ShardEntry]) -> PackResult:
        collection = self._collection
        splits: Counter[str] = Counter()
        for shard in shards:
            splits[shard.split] += shard.records
        return PackResult(
            str(self._output.folder),
            collection.kind,
            self._settings.layout,
            dict(splits),
            collection.class_names or None,
            [shard.name for shard in shards],
            sum(shard.bytes for shard in shards),
            **self._tally.counts,
            bad=self._tally.bad,
            images_without_label=collection.images_without_label,
            rows_without_image=collection.rows_without_image,
            other_files=collection.other_files,
            task=collection.task,
            values=list(collection.value_keys),
            kept_columns=collection.kept_columns,
        )
