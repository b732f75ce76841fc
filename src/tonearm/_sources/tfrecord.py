"""The records of several shards under one running number."""

import hashlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._errors import RecordError
from tonearm._failures import BadRecord, Failure, FailureKind, UnsupportedRecord
from tonearm._limits import limits
from tonearm._records.compression import HEADER_BYTES
from tonearm._records.faults import (
    DESCRIPTOR_ADVICE,
    RecordLocation,
    lacks_descriptors,
    skip_advice,
)
from tonearm._records.features import Example, Numbers, stored_filename
from tonearm._records.fetch.fetcher import Fetched, Fetcher, whole_batch
from tonearm._records.fetch.mirrors import reserve_mirrors
from tonearm._records.index.cache_entry import distrust
from tonearm._records.index.index_file import Index
from tonearm._records.index.kept_labels import KeptLabels, kept_labels
from tonearm._records.index.seek_files import reserve_seek_files
from tonearm._records.resident import resident_records
from tonearm._records.shard import Shard
from tonearm._schema.sample import Sample
from tonearm._sources.source import Source

_FOOTER_BYTES = 4
# A damaged stretch can be any size, and is not worth reading for a file name.
_MAX_BYTES_FOR_A_NAME = 64 << 20
_MAX_BYTES_TO_FETCH_UNASKED = 1 << 20
_CHUNKS_AHEAD = 8


class TFRecordSource(Source):
    def __init__(self, indexed: Iterable[tuple[Shard, Index]], mirrored: bool = False) -> None:
        limits()
        self.native = _native.Table()
        self.shards: list[Shard] = []
        self.starts: list[int] = []
        # The problem with each record whose framing is broken.
        self.damage: dict[int, str] = {}
        self._sizes: list[int] = []
        for shard, index in indexed:
            start = len(self)
            self.native.add(os.fsencode(shard.local_path), shard.is_local, *index[:3])
            self.shards.append(shard)
            self.starts.append(start)
            self._sizes.append(int(index.offsets[-1]))
            self.damage |= {start + position: text for position, text in index.damage.items()}
        self.bytes = sum(self._sizes)
        self.is_local = all(shard.is_local for shard in self.shards)
        self.is_streamed = any(shard.access == "stream" for shard in self.shards)
        self.is_mirrored = mirrored
        self._held = threading.local()
        self._has_had_an_epoch = False
        self._resident: _native.ResidentRecords | None = None

    def __len__(self) -> int:
        return len(self.native)

    def sample(self) -> Sample:
        from tonearm._dataset.sample import Sample

        return Sample(self)

    def records_of(self, shard: int) -> range:
        is_last = shard + 1 == len(self.starts)
        return range(self.starts[shard], len(self) if is_last else self.starts[shard + 1])

    # The index travels too, so that another process numbers the records as this one does.
    def __reduce__(self) -> tuple[Any, ...]:
        return TFRecordSource, (list(self.indexed()), self.is_mirrored)

    def indexed(self) -> Iterator[tuple[Shard, Index]]:
        for number, shard in enumerate(self.shards):
            yield shard, self._index_of(number)

    def _index_of(self, shard: int) -> Index:
        return Index(*self.native.index(shard))

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same records in the same order, however they are filed."""
        digest = hashlib.blake2b(digest_size=8)
        for _, index in self.indexed():
            digest.update(index.checksums.data)
        return digest.hexdigest()

    @cached_property
    def kept_labels(self) -> KeptLabels | None:
        return kept_labels(self.indexed())

    def begin_epoch(self) -> _native.ResidentRecords | None:
        """The memory in which a small set stays. Only a second epoch shows that it is of use."""
        if self._has_had_an_epoch and self.is_local and self._resident is None:
            self._resident = resident_records(self.native, self.bytes)
        self._has_had_an_epoch = True
        return self._resident

    def is_quick_to_read(self, max_local_bytes: int) -> bool:
        return self.bytes <= (max_local_bytes if self.is_local else _MAX_BYTES_TO_FETCH_UNASKED)

    def mirror(self, budget: int | None) -> None:
        """From now on, keep what is fetched in the disk cache."""
        sizes = zip(self.shards, self._sizes, strict=True)
        if wanted := {shard.local_path: size for shard, size in sizes if not shard.is_local}:
            reserve_mirrors(wanted, budget)
            self.is_mirrored = True

    def keep_seek_points(self, job: _native.Job) -> bool:
        """Has the job share JPEG seek points through the cache. Whether every shard has room."""
        paths = reserve_seek_files(self.shards, self._sizes, self._index_of)
        if any(paths):
            job.keep_seek_points([os.fsencode(path or "") for path in paths])
        return all(paths)

    def fetcher(self, *, in_bulk: bool = False) -> Fetcher:
        return Fetcher(self.native, self.shards, self.is_mirrored, in_bulk)

    def fetched(self, records: Numbers) -> Fetched | None:
        """None where the native core can read them itself."""
        if self.is_local:
            return None
        held, frames = getattr(self._held, "records", ((), None))
        if frames is None or not all(record in held for record in records.tolist()):
            frames = self.fetcher().fetch_here(records)
        return whole_batch(frames, len(records))

    @contextmanager
    def prefetched(self, records: Sequence[int]) -> Iterator[None]:
        """Fetches these together, for a thread that will then read them one by one."""
        if not self.is_local:
            with closing(self.fetcher()) as fetcher:
                frames = fetcher.request(np.array(records, np.int64), scattered=True).wait()
            self._held.records = set(records), frames
        try:
            yield
        finally:
            vars(self._held).clear()

    def fetching(self, chunks: Iterable[Numbers]) -> Iterator[tuple[Numbers, Fetched | None]]:
        """Each chunk once it is here, with the next few on their way."""
        if self.is_local:
            yield from ((chunk, None) for chunk in chunks)
            return
        with closing(self.fetcher()) as fetcher:
            sent = ((c, fetcher.request(c, scattered=bool(np.ptp(c) > 4 * len(c)))) for c in chunks)
            coming = deque(itertools.islice(sent, _CHUNKS_AHEAD))
            while coming:
                chunk, read = coming.popleft()
                yield chunk, whole_batch(read.wait(), len(chunk))
                coming.extend(itertools.islice(sent, 1))

    def read(self, record: int) -> bytes:
        """The checked payload. Raises the native core's BadRecord or UnsupportedRecord."""
        fetched = self.fetched(np.array([record]))
        return fetched[0][0].payload(record) if fetched else self.native.read(record)

    def payloads(self, records: Sequence[int], max_bytes: int = 8 << 20) -> Iterator[bytes | None]:
        """None for a bad record. Remote ones are fetched `max_bytes` or so at a time."""
        step = max(max_bytes * len(self) // max(self.bytes, 1), 1)
        with closing(self.fetcher()) as fetcher:
            for start in range(0, len(records), step):
                some = records[start : start + step]
                frames = (
                    None
                    if self.is_local
                    else fetcher.request(np.array(some), scattered=True).wait()
                )
                for record in some:
                    payload = None
                    with suppress(Failure):
                        payload = frames.payload(record) if frames else self.native.read(record)
                    yield payload

    def example(
        self, record: int, advice: str | None = None, payload: bytes | None = None
    ) -> Example:
        """`payload` is the record's own, if it has been read already."""
        try:
            return _native.parse_example(self.read(record) if payload is None else payload)
        except BadRecord as failure:
            raise self.error(record, failure, advice) from None
        except UnsupportedRecord as failure:
            raise self.error(record, failure) from None

    def location(self, record: int) -> RecordLocation:
        number, position, start, end = self.native.locate(record)
        shard = self.shards[number]
        name, inflated = _unchecked_filename(shard, start, end), shard.compression is not None
        return RecordLocation(shard.path, position, start, inflated, name, record)

    def error(self, record: int, failure: Failure, advice: str | None = None) -> RecordError:
        """By default, the advice for a bad record is how to skip it, and a refusal has none."""
        if advice is None:
            advice = skip_advice() if isinstance(failure, BadRecord) else ""
        shard = self.shards[number := self.native.locate(record)[0]]
        if failure.kind is FailureKind.FILE_ACCESS and lacks_descriptors(_opening_error(shard)):
            advice = DESCRIPTOR_ADVICE
        elif shard.access == "copy" and self._is_spoilt_in_copy(record, shard):
            distrust(shard, self._index_of(number))
            advice = "The fault is in the cache's own copy. Open the dataset again to renew it."
        elif failure.kind is FailureKind.SHARD_CHANGED:
            distrust(shard, self._index_of(number))
            advice = advice and "Open the dataset again."
            if shard.access == "remote":
                failure = BadRecord(failure.kind, "the shard has changed since its index was made")
                advice = "Open the dataset again. `tonearm index` renews the index for others."
        return self.location(record).error(failure, advice)

    def _is_spoilt_in_copy(self, record: int, shard: Shard) -> bool:
        if record in self.damage:
            return False
        try:
            self.read(record)
        except BadRecord:
            return True
        except UnsupportedRecord:
            return not os.access(shard.local_path, os.R_OK)
        return False

    def damage_error(self, advice: str) -> RecordError:
        """For the first record whose framing is broken."""
        record = min(self.damage)
        return self.error(record, BadRecord(FailureKind.FRAMING, self.damage[record]), advice)

    def require_unchanged(self, record: int, failure: Failure) -> None:
        """Or the sound records of a new shard would be skipped as damage."""
        shard = self.shards[self.native.locate(record)[0]]
        if failure.kind is FailureKind.SHARD_CHANGED:
            raise self.error(record, failure)
        # A frame that is where the index says, with a wrong payload, is only damaged.
        is_in_place = failure.kind is FailureKind.CHECKSUM
        if shard.access == "file" and not is_in_place and shard.has_changed():
            problem = "the file has changed since it was opened"
            raise self.error(record, BadRecord(FailureKind.SHARD_CHANGED, problem))

    def is_intact(self, record: int) -> bool:
        with suppress(Failure):
            self.read(record)
            return True
        return False


def _opening_error(shard: Shard) -> OSError | None:
    """The native core gives the cause only in words."""
    try:
        os.close(os.open(shard.local_path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return error
    return None


def _unchecked_filename(shard: Shard, start: int, end: int) -> str | None:
    """Damage usually lands in the pixels, and leaves the name readable."""
    if 0 < end - start - HEADER_BYTES - _FOOTER_BYTES <= _MAX_BYTES_FOR_A_NAME:
        with suppress(OSError, BadRecord):
            payload = shard.read(start + HEADER_BYTES, end - _FOOTER_BYTES)
            return stored_filename(_native.parse_example(payload))
    return None
