"""From a collection of items to a published set."""

from collections import Counter
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass

from tonearm._dataset.labels import MISSING
from tonearm._errors import TonearmError
from tonearm._files import replacing
from tonearm._packing.convert import Converter
from tonearm._packing.items import Collection, Part
from tonearm._packing.layouts import RecordMaker
from tonearm._packing.output import Output
from tonearm._packing.records import make_records
from tonearm._packing.result import PackResult, describe_bad
from tonearm._packing.shards import ShardWriter, index_name
from tonearm._progress import progress_bar
from tonearm._records.features import key_bytes
from tonearm._records.manifest import Manifest, ShardEntry

_NAMES_FILE = "labels.txt"


@dataclass(frozen=True)
class Settings:
    layout: str
    max_side: int | None
    quality: int | None
    shards: int | None
    gzip: bool
    index: bool
    skip_bad: bool
    threads: int


class Packer:
    def __init__(self, collection: Collection, settings: Settings, output: Output) -> None:
        self._collection = collection
        self._settings = settings
        self._output = output
        raw = settings.layout != "slim"
        self._converter = Converter(
            raw, settings.max_side, settings.quality, collection.turn_upright
        )
        self._maker = RecordMaker(settings.layout, collection.classes)
        self._counts: Counter[str] = Counter()
        self._bad: dict[str, str] = {}

    def run(self, parts: Mapping[str, Part]) -> PackResult:
        settings, classes = self._settings, self._collection.classes
        side_files = [_NAMES_FILE] if classes else []
        self._output.require_free(side_files)
        writer = ShardWriter(self._output.staging, settings.shards, settings.gzip, settings.index)
        shards: list[ShardEntry] = []
        with progress_bar("Packing", sum(map(len, parts.values()))) as advance:
            for split, part in parts.items():
                with closing(self._frames(part, advance)) as frames:
                    shards += writer.write_split(split, frames, len(part))
        self._bad = dict(sorted(self._bad.items()))
        self._require_good(shards)

        if classes:
            with replacing(self._output.staging / _NAMES_FILE) as file:
                file.writelines(key_bytes(f"{n}:{name}\n") for n, name in sorted(classes.items()))
        side_files += [index_name(shard.name) for shard in shards if settings.index]
        self._output.publish(Manifest(settings.layout, shards, side_files))
        return self._result(shards)

    def _frames(self, part: Part, advance: Callable[[int], None]) -> Generator[bytes, None, None]:
        self._counts["unlabelled"] += int((part.labels == MISSING).sum())
        made = make_records(part, self._converter, self._maker, self._settings.threads)
        with closing(made):
            for index, (frame, changes, problem) in enumerate(made):
                if problem:
                    self._bad[part.describe(index)] = problem
                    self._counts["unlabelled"] -= int(part.labels[index] == MISSING)
                if changes:
                    self._counts.update(changes)
                advance(1)
                # Once the pack is bound to fail, the rest is only checked, to list all that is bad.
                yield b"" if self._bad and not self._settings.skip_bad else frame

    def _require_good(self, shards: list[ShardEntry]) -> None:
        if not self._bad or (self._settings.skip_bad and any(shard.records for shard in shards)):
            return
        count = len(self._bad)
        advice = "" if self._settings.skip_bad else "\nMend or remove these, or pass --skip-bad."
        listed = "".join(f"\n  {line}" for line in describe_bad(self._bad))
        raise TonearmError(
            f"Nothing was written, since {count:,} image{'s' * (count > 1)} cannot be used:"
            f"{listed}{advice}"
        )

    def _result(self, shards: list[ShardEntry]) -> PackResult:
        collection = self._collection
        splits: Counter[str] = Counter()
        for shard in shards:
            splits[shard.split] += shard.records
        names = collection.classes
        return PackResult(
            str(self._output.folder),
            collection.kind,
            self._settings.layout,
            dict(splits),
            [names.get(label, str(label)) for label in range(max(names) + 1)] if names else None,
            [shard.name for shard in shards],
            sum(shard.bytes for shard in shards),
            **self._counts,
            bad=self._bad,
            images_without_label=collection.images_without_label,
            rows_without_image=collection.rows_without_image,
            other_files=collection.other_files,
        )
