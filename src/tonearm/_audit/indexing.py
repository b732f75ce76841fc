"""Making indexes and seek points ahead of time, and listing and clearing the cache folder."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from rich.filesize import decimal

from tonearm._audit.opening import Request
from tonearm._audit.records import for_each_record
from tonearm._checks import FAST_JPEG, SEEK_POINTS
from tonearm._dataset.split import Split
from tonearm._errors import BadRecord, FailureKind, TonearmError, UsageError, counted, printable
from tonearm._image_formats import Decoder
from tonearm._progress import progress_bar
from tonearm._recipes.plan import Plan
from tonearm._records.compression import compression_of, read_head
from tonearm._records.index_file import keep_index, read_entry
from tonearm._records.indexing import index_shards
from tonearm._sources.source import Source
from tonearm._sources.tfrecord import TFRecordContainer, TFRecordShard
from tonearm._storage.cache import (
    CachedFiles,
    cache_folder,
    cache_limit,
    cached_files,
    eviction_lock,
    leased_names,
    shown_cache_folder,
)
from tonearm._storage.places import AnyPath
from tonearm._storage.remote_path import RemotePath


@dataclass(frozen=True)
class Indexing:
    # Those that have an index beside them.
    shards: int
    records: int
    # Shards that have no use for one, since their first opening must inflate them anyway.
    compressed: int = 0
    # The records whose seek points were found, if that was asked for.
    seek_points: int | None = None
    # The container in words, unless it is TFRecords.
    kind: str | None = None

    def __str__(self) -> str:
        left = f" {self.compressed:,} compressed shards cannot have one." if self.compressed else ""
        kept = f"Kept an index of {self.records:,} records for {self.shards:,} shards.{left}"
        if self.kind:
            kept = (
                f"Opened {self.records:,} records in {self.kind}. Nothing is written beside them: "
                "any index that they need is in the cache folder."
            )
        if self.seek_points is None:
            return kept
        if self.seek_points == 0:
            return f"{kept} The records hold no JPEGs that are large enough for seek points."
        return f"{kept} The cache folder has the seek points of {self.seek_points:,} records."


def index(request: Request, seek_points: bool = False) -> Indexing:
    container = request.container()
    names = request.split_names(container)
    found = None
    if seek_points:
        found = sum(map(_find_seek_points, request.given(label=False).splits()))
    if isinstance(container, TFRecordContainer):
        paths = [path for name in names for path in container.shards_of(name)]
        return replace(_keep_indexes(paths), seek_points=found)
    records = sum(len(container.open(name, request.options.on_error)) for name in names)
    return Indexing(0, records, 0, found, container.kind)


def _keep_indexes(paths: list[AnyPath]) -> Indexing:
    if any(isinstance(path, RemotePath) and path.store.is_web for path in paths):
        raise UsageError(
            "A web server can only be read, so no index can be written to it. Index the folder "
            "that it serves."
        )
    plain = [path for path in paths if not compression_of(read_head(path))]
    records, damaged = 0, None
    with progress_bar("Indexing", len(plain)) as advance:
        for shard, found in index_shards(plain, afresh=True):
            advance(1)
            if found.damage:
                damaged = damaged or Source([TFRecordShard(shard, found)])
                continue
            try:
                keep_index(shard.path, found, stamped=True)
            except OSError as error:
                raise TonearmError(
                    f"An index cannot be written beside {printable(shard.path)}: {error.strerror}."
                ) from None
            records += len(found.checksums)
    if damaged:
        record, problem = min(damaged.damage.items())
        advice = "Damaged shards got no index. `tonearm repair` writes a clean copy."
        raise damaged.error(record, BadRecord(FailureKind.FRAMING, problem), advice)
    return Indexing(len(plain), records, len(paths) - len(plain))


def _find_seek_points(split: Split) -> int:
    """Decodes each image whole, and returns how many records that was done for."""
    if not split.has_jpegs:
        return 0
    source = split.source
    job = split.job([(Plan(None).native(split.image.channels), 0, False)], [])
    if not source.keep_seek_points(job):
        raise TonearmError(
            f"The seek points cannot all be kept in {shown_cache_folder()}. It must be writable, "
            f"TONEARM_CACHE_LIMIT must leave room for 2% of the data's size, and neither "
            f"{FAST_JPEG} nor {SEEK_POINTS} may be 0."
        )

    def decode(record: int) -> bool:
        records = np.array([record], np.int64)
        return not job.run(records, Decoder(), source.fetched(records)).failed_slots()

    return sum(done is True for _, done in for_each_record("Finding seek points", source, decode))


# The cache folder.


@dataclass(frozen=True)
class CachedSet:
    # The folder that the shards lie in.
    source: str
    shards: int
    bytes: int
    last_used: str


@dataclass(frozen=True)
class CacheListing:
    folder: str
    bytes: int
    limit: int
    sets: list[CachedSet]

    def __str__(self) -> str:
        rows = [
            f"{decimal(one.bytes):>10}  {one.last_used[:10]}  {printable(one.source)} "
            f"({counted(one.shards, 'shard')})"
            for one in self.sets
        ]
        total = f"{decimal(self.bytes)} of at most {decimal(self.limit)}"
        return "\n".join([*rows, f"{total}, in {printable(self.folder)}"])


@dataclass(frozen=True)
class Clearing:
    freed: int
    in_use: int

    def __str__(self) -> str:
        kept = (
            f" Running programs are reading another {decimal(self.in_use)}." if self.in_use else ""
        )
        return f"Freed {decimal(self.freed)}.{kept}"


def list_cache() -> CacheListing:
    by_source: dict[str, list[CachedFiles]] = {}
    for name, entry in cached_files().items():
        held = read_entry(cache_folder() / name)
        source = str(held[1].get("shard", "")).rpartition("/")[0] if held else ""
        unnamed = "blocks of the Hub's files" if entry.is_block else "unfinished or damaged"
        by_source.setdefault(source or unnamed, []).append(entry)
    sets = [
        CachedSet(
            source,
            len(group),
            sum(entry.bytes for entry in group),
            datetime.fromtimestamp(max(h.last_used for h in group)).isoformat(timespec="seconds"),
        )
        for source, group in sorted(by_source.items())
    ]
    return CacheListing(shown_cache_folder(), sum(one.bytes for one in sets), cache_limit(), sets)


def clear_cache() -> Clearing:
    freed = in_use = 0
    with eviction_lock():
        leased = leased_names()
        for name, entry in cached_files().items():
            if name in leased:
                in_use += entry.bytes
            else:
                entry.delete()
                freed += entry.bytes
    return Clearing(freed, in_use)
