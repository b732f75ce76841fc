"""Writing a split's records into shards."""

import array
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tonearm._records.compression import WINDOW_BITS
from tonearm._records.index.index_file import Index
from tonearm._records.index.kept_index import keep_index, kept_name
from tonearm._records.index.label_rows import encode_labels, new_label_rows
from tonearm._records.manifest import OWN_FOLDER, ShardEntry
from tonearm._storage.places import AnyPath, publishing

SHARD_BYTES = 128_000_000
_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 32 << 20


@dataclass(frozen=True)
class ShardWriter:
    """An empty frame stands for an item that was left out."""

    folder: AnyPath
    gzip: bool
    dali_index: bool
    # Counts from 1 for shards that are added to a set, whose names sort after its own.
    append: int = 0
    # Features that the index keeps as it does the labels.
    target_keys: tuple[str, ...] = ()

    def divide(self, split: str, total: int, count: int) -> dict[str, range]:
        """Each shard's name, and its items."""
        count = min(count, total)
        share, extra = divmod(total, count)
        starts = [number * share + min(number, extra) for number in range(count + 1)]
        suffix = "tfrecord.gz" if self.gzip else "tfrecord"
        series = f"{split}-added{self.append:05d}" if self.append else split
        return {
            f"{series}-{number:05d}-of-{count:05d}.{suffix}": range(start, stop)
            for number, (start, stop) in enumerate(itertools.pairwise(starts))
        }

    def side_files(self, name: str) -> list[str]:
        names = [] if self.gzip else [kept_name(name)]
        if self.dali_index:
            names.append(_dali_name(name))
        return names

    def write(self, split: str, name: str, frames: Iterable[bytes]) -> ShardEntry:
        deflater = zlib.compressobj(wbits=WINDOW_BITS["gzip"]) if self.gzip else None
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
        if not self.gzip:
            labels = encode_labels(rows, len(offsets) - 1)
            index = Index(
                np.asarray(offsets, np.uint64), np.frombuffer(checksums, np.uint32), {}, labels
            )
            keep_index(self.folder / name, index, stamped=False)
        if self.dali_index:
            with publishing(self.folder / _dali_name(name)) as file:
                file.writelines(b"%d %d\n" % (a, b - a) for a, b in itertools.pairwise(offsets))
        return ShardEntry(name, split, len(offsets) - 1, size)


def _dali_name(shard: str) -> str:
    return f"{OWN_FOLDER}/{shard}.idx"


def estimate_count(frames: Iterator[bytes], total: int) -> tuple[int, Iterator[bytes]]:
    """The records are already shuffled, so the first few are a fair sample of their size."""
    sample, size = [], 0
    for frame in frames:
        sample.append(frame)
        size += len(frame)
        if len(sample) >= _SAMPLE_RECORDS or size >= _SAMPLE_BYTES:
            break
    count = max(1, round(size / len(sample) * total / SHARD_BYTES))
    return count, itertools.chain(sample, frames)
