"""Writing a split's records into shards."""

import itertools
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tonearm._records.compression import WINDOW_BITS
from tonearm._records.manifest import OWN_FOLDER, ShardEntry

SHARD_BYTES = 128_000_000
_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 32 << 20


def index_name(shard: str) -> str:
    return f"{OWN_FOLDER}/{shard}.idx"


@dataclass(frozen=True)
class ShardWriter:
    folder: Path
    count: int | None
    gzip: bool
    index: bool

    def write_split(self, split: str, frames: Iterator[bytes], total: int) -> list[ShardEntry]:
        """There are `total` frames. An empty one stands for an item that was left out."""
        count = self.count
        if count is None:
            count, frames = _estimate_count(frames, total)
        count = min(count, total)
        entries = []
        for number in range(count):
            name = f"{split}-{number:05d}-of-{count:05d}.tfrecord{'.gz' * self.gzip}"
            share = total // count + (number < total % count)
            records = self._write_shard(name, filter(None, itertools.islice(frames, share)))
            entries.append(ShardEntry(name, split, records, (self.folder / name).stat().st_size))
        return entries

    def _write_shard(self, name: str, frames: Iterable[bytes]) -> int:
        deflater = zlib.compressobj(wbits=WINDOW_BITS["gzip"]) if self.gzip else None
        records = offset = 0
        with ExitStack() as files:
            shard = files.enter_context((self.folder / name).open("wb", buffering=1 << 20))
            index = None
            if self.index:
                index = files.enter_context((self.folder / index_name(name)).open("wb"))
            for frame in frames:
                shard.write(deflater.compress(frame) if deflater else frame)
                if index:
                    index.write(b"%d %d\n" % (offset, len(frame)))
                records, offset = records + 1, offset + len(frame)
            if deflater:
                shard.write(deflater.flush())
            for file in filter(None, (shard, index)):
                file.flush()
                os.fsync(file.fileno())
        return records


def _estimate_count(frames: Iterator[bytes], total: int) -> tuple[int, Iterator[bytes]]:
    """The records are already shuffled, so the first few are a fair sample of their size."""
    sample, size = [], 0
    for frame in frames:
        sample.append(frame)
        size += len(frame)
        if len(sample) >= _SAMPLE_RECORDS or size >= _SAMPLE_BYTES:
            break
    count = max(1, round(size / len(sample) * total / SHARD_BYTES))
    return count, itertools.chain(sample, frames)
