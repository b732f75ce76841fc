"""Writing each split's records into shards, in this process or in Ray's tasks."""

import array
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tonearm._errors import TonearmError, printable
from tonearm._packing.records import Framer, PackTally
from tonearm._ray import running_ray
from tonearm._records.compression import WINDOW_BITS
from tonearm._records.features import Numbers
from tonearm._records.index_file import (
    OWN_FOLDER,
    Index,
    encode_labels,
    keep_index,
    kept_name,
    new_label_rows,
)
from tonearm._sources.manifest import ShardEntry
from tonearm._storage.places import AnyPath, publishing
from tonearm._storage.remote_path import RemotePath

SHARD_BYTES = 128_000_000
_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 32 << 20


@dataclass(frozen=True)
class PackSettings:
    layout: str
    max_side: int | None
    quality: int | None
    shards: int | None
    gzip: bool
    index: bool
    threads: int
    ray: bool


@dataclass(frozen=True)
class ShardWriter:
    """An empty frame stands for an item that was left out."""

    folder: AnyPath
    settings: PackSettings
    # Counts from 1 for shards that are added to a set, whose names sort after its own.
    append: int = 0
    # Features that the index keeps as it does the labels.
    target_keys: tuple[str, ...] = ()

    def divide(self, split: str, total: int, count: int) -> dict[str, range]:
        """Each shard's name, and its items."""
        count = min(count, total)
        share, extra = divmod(total, count)
        starts = [number * share + min(number, extra) for number in range(count + 1)]
        suffix = "tfrecord.gz" if self.settings.gzip else "tfrecord"
        series = f"{split}-added{self.append:05d}" if self.append else split
        return {
            f"{series}-{number:05d}-of-{count:05d}.{suffix}": range(start, stop)
            for number, (start, stop) in enumerate(itertools.pairwise(starts))
        }

    def side_files(self, name: str) -> list[str]:
        names = [] if self.settings.gzip else [kept_name(name)]
        if self.settings.index:
            names.append(_dali_name(name))
        return names

    def write(self, split: str, name: str, frames: Iterable[bytes]) -> ShardEntry:
        deflater = zlib.compressobj(wbits=WINDOW_BITS["gzip"]) if self.settings.gzip else None
        offsets, checksums = array.array("Q", [0]), bytearray()
        rows = new_label_rows(self.target_keys)
        with publishing(self.folder / name) as shard:
            for frame in filter(None, frames):
                shard.write(deflater.compress(frame) if deflater else frame)
                offsets.append(offsets[-1] + len(frame))
                checksums += frame[-4:]
                rows.add_frame(frame)
            shard.write(deflater.flush() if deflater else b"")
            size = shard.tell()
        if not self.settings.gzip:
            labels = encode_labels(rows, len(offsets) - 1)
            index = Index(
                np.asarray(offsets, np.uint64), np.frombuffer(checksums, np.uint32), {}, labels
            )
            keep_index(self.folder / name, index, stamped=False)
        if self.settings.index:
            with publishing(self.folder / _dali_name(name)) as file:
                file.writelines(b"%d %d\n" % (a, b - a) for a, b in itertools.pairwise(offsets))
        return ShardEntry(name, split, len(offsets) - 1, size)


def _dali_name(shard: str) -> str:
    return f"{OWN_FOLDER}/{shard}.idx"


def _shard_count(
    frames: Iterator[bytes], total: int, given: int | None
) -> tuple[int, Iterator[bytes]]:
    """The records are already shuffled, so the first few are a fair sample of their size."""
    if given:
        return given, frames
    sample, size = [], 0
    for frame in frames:
        sample.append(frame)
        size += len(frame)
        if len(sample) >= _SAMPLE_RECORDS or size >= _SAMPLE_BYTES:
            break
    count = max(1, round(size / len(sample) * total / SHARD_BYTES))
    return count, itertools.chain(sample, frames)


def write_here(
    splits: Mapping[str, Numbers],
    framer: Framer,
    writer: ShardWriter,
    tally: PackTally,
    advance: Callable[[int], None],
) -> list[ShardEntry]:
    shards = []
    for split, numbers in splits.items():
        with closing(framer.frames(numbers, tally, advance)) as made:
            count, frames = _shard_count(made, len(numbers), writer.settings.shards)
            for name, share in writer.divide(split, len(numbers), count).items():
                shards.append(writer.write(split, name, itertools.islice(frames, len(share))))
    return shards


def write_on_ray(
    splits: Mapping[str, Numbers],
    framer: Framer,
    writer: ShardWriter,
    tally: PackTally,
    advance: Callable[[int], None],
) -> list[ShardEntry]:
    """A task for each shard. One that is run again writes the same bytes."""
    with running_ray() as ray:
        task, shared = ray.remote(_write_shard), ray.put((replace(framer, threads=1), writer))
        sizes: dict[Any, int] = {}
        for split, numbers in splits.items():
            with closing(framer.frames(numbers, PackTally())) as made:
                count, _ = _shard_count(made, len(numbers), writer.settings.shards)
            for name, share in writer.divide(split, len(numbers), count).items():
                own = numbers[share.start : share.stop]
                sizes[task.remote(shared, own, split, name)] = len(share)
        results, pending = {}, list(sizes)
        try:
            while pending:
                (done,), pending = ray.wait(pending)
                results[done] = ray.get(done)
                advance(sizes[done])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise TonearmError(f"Ray could not finish a shard: {error}") from error
        finally:
            # Or they would go on writing into a folder that is being cleared away.
            for reference in pending:
                ray.cancel(reference, force=True)
    entries = [results[reference][0] for reference in sizes]
    for reference in sizes:
        tally.add(results[reference][1])
    if isinstance(writer.folder, RemotePath):
        writer.folder.catalogue.forget()
    if absent := [entry.name for entry in entries if not (writer.folder / entry.name).is_file()]:
        raise TonearmError(
            f"{printable(absent[0])} was written on another machine, where this one cannot see it. "
            "On a cluster, the output must be a bucket or a shared folder."
        )
    return entries


def _write_shard(
    shared: tuple[Framer, ShardWriter], numbers: Numbers, split: str, name: str
) -> tuple[ShardEntry, PackTally]:
    (framer, writer), tally = shared, PackTally()
    return writer.write(split, name, framer.frames(numbers, tally)), tally
