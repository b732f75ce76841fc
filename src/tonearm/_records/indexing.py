"""Getting the index of each shard, from the cache or by reading the shard."""

import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tonearm import _native
from tonearm._cpus import usable_cpus
from tonearm._errors import TonearmError, printable, warn
from tonearm._files import replacing
from tonearm._records.cache import Entry, Index, cache_folder
from tonearm._records.compression import (
    BrokenStream,
    Compression,
    compression_of,
    read_head,
    salvaged_chunks,
)
from tonearm._records.faults import unreadable


@dataclass(frozen=True)
class Shard:
    """`plain_path` is where the records are read: the file itself, or its inflated copy."""

    path: Path
    plain_path: Path

    @property
    def inflated(self) -> bool:
        return self.plain_path != self.path


def index_shards(paths: Sequence[Path]) -> Iterator[tuple[Shard, Index]]:
    """In order. Those that are not in the cache are read in parallel."""
    abandoned = threading.Event()
    cache_errors: list[OSError] = []

    def checkpoint() -> None:
        if abandoned.is_set():
            raise CancelledError

    def obtain(path: Path) -> tuple[Shard, Index]:
        try:
            entry = Entry(path)
            index, inflated = entry.load() or _build(path, entry, checkpoint, cache_errors)
        except OSError as error:
            raise unreadable(path, error) from None
        except (_native.BadRecord, _native.Refusal) as error:
            raise TonearmError(f"{printable(path)}: {error}.") from None
        return Shard(path, entry.inflated_path if inflated else path), index

    # More threads than CPUs, since on a cold disk they mostly wait.
    pool = ThreadPoolExecutor(min(2 * usable_cpus(), 16), "tonearm-index")
    try:
        yield from pool.map(obtain, paths)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
    if cache_errors:
        warn(
            f"The index cannot be saved in {cache_folder()} ({cache_errors[0].strerror}), so it "
            "will be rebuilt each time. Set TONEARM_CACHE_DIR to a writable folder."
        )


def _build(
    path: Path, entry: Entry, checkpoint: Callable[[], None], cache_errors: list[OSError]
) -> tuple[Index, bool]:
    compression = compression_of(read_head(path))
    if compression:
        broken = _inflate_into_cache(path, compression, entry.inflated_path, checkpoint)
        # With every payload checked now, a later failure can only be the copy's fault.
        index = Index(*_native.scan(os.fsencode(entry.inflated_path), True, checkpoint))
        index = _with_break(index, broken) if broken else index
    else:
        index = Index(*_native.scan(os.fsencode(path), False, checkpoint))
    # Damage is not remembered, in case the storage was only having a bad moment.
    if not index.damage:
        try:
            entry.save(index, compression is not None)
        except OSError as error:
            cache_errors.append(error)
    return index, compression is not None


def _inflate_into_cache(
    path: Path, compression: Compression, target: Path, checkpoint: Callable[[], None]
) -> BrokenStream | None:
    breaks: list[BrokenStream] = []
    with path.open("rb") as source:
        size = needed = path.stat().st_size
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(target.parent).free
            with replacing(target, durable=False) as copy:
                for chunk in salvaged_chunks(source, compression, breaks):
                    checkpoint()
                    written = copy.tell() + len(chunk)
                    needed = written * size // source.tell()
                    # Stop short of filling a disk that other programs share.
                    if max(written, size) > free * 0.95:
                        raise OSError(errno.ENOSPC, f"only {free / 1e6:,.0f} MB are free")
                    copy.write(chunk)
        except OSError as error:
            raise TonearmError(
                f"{printable(path)} is compressed, and random access needs an inflated copy of "
                f"about {needed / 1e6:,.1f} MB, which cannot be written in {target.parent}: "
                f"{error.strerror}.\nSet TONEARM_CACHE_DIR to a writable folder with room, "
                "or read the file in order with read_examples."
            ) from None
    return breaks[-1] if breaks else None


def _with_break(index: Index, broken: BrokenStream) -> Index:
    """Account for a broken stream as one damaged record, unless a record already shows it."""
    count = len(index.checksums)
    if count - 1 in index.damage:
        return index._replace(damage=index.damage | {count - 1: str(broken)})
    if (broken.complete or not broken.is_last) and index.damage:
        return index
    return Index(
        np.append(index.offsets, index.offsets[-1]),
        np.append(index.checksums, np.uint32(0)),
        index.damage | {count: str(broken)},
    )
