"""The records of one split under one running number, whatever their container."""

import bisect
import hashlib
import itertools
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tonearm import _checks, _native
from tonearm._checks import FAST_JPEG, SEEK_POINTS, is_on, limits
from tonearm._errors import (
    BadRecord,
    Failure,
    FailureKind,
    OnError,
    RecordError,
    SchemaError,
    UnsupportedRecord,
    listing,
    option,
    warn,
)
from tonearm._parallel import WorkerPool, ordered_map, usable_cpus
from tonearm._records.features import (
    Example,
    Numbers,
    RecordLocation,
    Values,
    failure_of,
    key_bytes,
    skip_advice,
)
from tonearm._records.fetching import Fetched, Fetcher, reserve_mirrors, whole_batch
from tonearm._records.index_file import ShardFile, ShardLabels
from tonearm._schema.sample import Sample, scattered
from tonearm._schema.schema import Declared
from tonearm._sources.splits import canonical, in_usual_order
from tonearm._storage.cache import CacheBudget
from tonearm._storage.places import AnyPath

_CHUNKS_AHEAD = 8
_CHUNK_RECORDS = 4096
_RECORDS_A_READ = 32
_CHUNK_BYTES_FETCHED = 8 << 20
_MAX_BYTES_TO_FETCH_UNASKED = 1 << 20
# Labels are read from local records up to this size, which also checks those records.
MAX_BYTES_TO_READ_FOR_LABELS = 1 << 30
# Within these limits, a pass over one feature takes tens of milliseconds.
_MAX_BYTES_TO_SURVEY = 64 << 20
_MAX_RECORDS_TO_SURVEY = 20_000
_SAMPLE_RECORDS = 48
_MAX_SAMPLE_BYTES = 32 << 20
_MAX_SHARDS_SAMPLED_LOCALLY, _MAX_SHARDS_SAMPLED_REMOTELY = 128, 24


class Shard(ABC):
    """Some records of one container. Each record is a set of named features.

    A container is read by implementing this. The core reads the bytes that `native` points it to.
    """

    # How the user knows it.
    path: AnyPath | str
    nbytes: int
    # The one file that holds its records, if there is one.
    file: ShardFile | None = None
    # What is wrong with each record that is known to be bad.
    damage: Mapping[int, str] = {}
    # The features that are read without touching the stored bytes.
    held_keys: frozenset[str] = frozenset()
    # The features that are costly to make, and so are left out of samples.
    lazy_keys: frozenset[str] = frozenset()

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def native(self) -> _native.Shard: ...

    @abstractmethod
    def identity(self) -> Iterable[bytes | memoryview]:
        """The same for the same records in the same order, on any machine."""

    @abstractmethod
    def location(self, position: int) -> RecordLocation: ...

    def explain(self, position: int, failure: Failure, advice: str) -> tuple[Failure, str]:
        """For a container that can find a truer cause, or give better advice."""
        if failure.kind is FailureKind.SHARD_CHANGED:
            return failure, advice and "Open the dataset again."
        return failure, advice

    def kept_labels(self) -> ShardLabels | None:
        return None

    def seek_file(self, budget: CacheBudget) -> Path | None:
        """Makes room in the cache for its JPEGs' seek points. The core fills and checks it."""
        if self.cache_entry is None:
            return None
        path, size = self.cache_entry.with_suffix(".seek"), self.nbytes // _native.SEEK_FILE_SCALE
        with suppress(OSError):
            held = path.stat().st_size if path.exists() else 0
            if held <= size and budget.claim(size + 1 - held):
                with path.open("ab") as file:
                    os.ftruncate(file.fileno(), size + 1)
            if path.stat().st_size > size:
                self.name_cache_entry()
                return path
        return None

    def name_cache_entry(self) -> None:
        """For an entry that has no index to say whose it is, once something is kept in it."""
        return None

    @property
    def cache_entry(self) -> Path | None:
        return self.file.entry if self.file else None


class Source:
    """It pickles with its index, so that another process numbers the records as this one does."""

    def __init__(self, shards: Iterable[Shard], mirrored: bool = False) -> None:
        limits()
        self.shards = list(shards)
        self.native = _native.Table([shard.native for shard in self.shards])
        *self.starts, self._count = itertools.accumulate(map(len, self.shards), initial=0)
        self.nbytes = sum(shard.nbytes for shard in self.shards)
        self._files = {n: shard.file for n, shard in enumerate(self.shards) if shard.file}
        self.is_local = all(file.is_local for file in self._files.values())
        self.is_streamed = any(file.access == "stream" for file in self._files.values())
        self.is_mirrored = mirrored
        self.lazy_keys = frozenset(key for shard in self.shards for key in shard.lazy_keys)
        self._held = threading.local()
        self._has_had_an_epoch = False
        self._resident: _native.ResidentRecords | None = None

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.shards, self.is_mirrored)

    def shard_of(self, record: int) -> tuple[Shard, int]:
        """With the record's position in it."""
        number = bisect.bisect_right(self.starts, record) - 1
        return self.shards[number], record - self.starts[number]

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same records in the same order, on any machine."""
        digest = hashlib.blake2b(digest_size=8)
        for shard in self.shards:
            for part in shard.identity():
                digest.update(part)
        return digest.hexdigest()

    @cached_property
    def damage(self) -> dict[int, str]:
        """What is wrong with each record that was found to be bad when it was opened."""
        shards = zip(self.starts, self.shards, strict=True)
        return {start + n: text for start, shard in shards for n, text in shard.damage.items()}

    # Reading whole records.

    def example(
        self, record: int, advice: str | None = None, *, without: Iterable[str] = ()
    ) -> Example:
        """Its features. Those in `without` need not be made. A bad record raises a RecordError."""
        fetched = self.fetched(np.array([record]))
        return self._examples([record], fetched[0][0] if fetched else None, without, advice)[0]

    def examples(
        self, records: Sequence[int], also: Collection[str] = ()
    ) -> Iterator[Example | RecordError]:
        """Without the features that are costly to make, but for those in `also`."""
        step = max(_CHUNK_BYTES_FETCHED * len(self) // max(self.nbytes, 1), 1)
        omitted = self.lazy_keys - {*also}
        with closing(self.fetcher()) as fetcher:
            for start in range(0, len(records), step):
                some, frames = records[start : start + step], None
                if not self.is_local:
                    frames = fetcher.request(np.array(some), scattered=True).wait()
                done = 0
                while done < len(some):
                    read: Sequence[Example | RecordError]
                    try:
                        read = self._examples(some[done : done + _RECORDS_A_READ], frames, omitted)
                    except RecordError as error:
                        self.require_unchanged(some[done], failure_of(error))
                        read = [error]
                    done += len(read)
                    yield from read

    def _examples(
        self,
        records: Sequence[int],
        frames: _native.Frames | None,
        omitted: Iterable[str],
        advice: str | None = None,
    ) -> list[Example]:
        """Of one or more of the first records. Only the very first can raise an error."""
        try:
            return self.native.examples([*map(int, records)], frames, [*map(key_bytes, omitted)])
        except BadRecord as failure:
            raise self.error(records[0], failure, advice) from None
        except UnsupportedRecord as failure:
            raise self.error(records[0], failure) from None

    def sample(self) -> Sample:
        """An even spread, and then one record of each small shard that has other features."""
        most = max(_MAX_SAMPLE_BYTES * len(self) // max(self.nbytes, 1), 3)
        spread = scattered(len(self), min(_SAMPLE_RECORDS, most))
        seen = {id(self.shard_of(record)[0]) for record in spread}
        shards = zip(self.starts, self.shards, strict=True)
        missed = [start for start, shard in shards if len(shard) and id(shard) not in seen]
        limit = _MAX_SHARDS_SAMPLED_LOCALLY if self.is_local else _MAX_SHARDS_SAMPLED_REMOTELY
        # From the end, since a shard that was added later is usually the last.
        firsts = [missed[-1 - n] for n in scattered(len(missed), min(limit, most))]
        read = dict(zip(records := [*spread, *firsts], self.examples(records), strict=True))
        intact = {record: one for record, one in read.items() if isinstance(one, dict)}
        if not intact and isinstance(error := read.get(next(iter(spread), 0)), RecordError):
            raise self.error(spread[0], failure_of(error), "No readable record was found.")
        chosen = {record: intact[record] for record in spread if record in intact}
        kinds = {frozenset(example) for example in chosen.values()}
        for record in firsts:
            if record in intact and (kind := frozenset(intact[record])) not in kinds:
                chosen[record] = intact[record]
                kinds.add(kind)
        origins = (bisect.bisect_right(self.starts, record) for record in chosen)
        extras = (example for record, example in intact.items() if record not in chosen)
        return Sample(chosen.values(), self.lazy_keys, origins, extras)

    # Reading some features of many records.

    def holds(self, keys: Iterable[str]) -> bool:
        """Whether these features are in memory."""
        wanted = set(keys)
        return all(wanted <= shard.held_keys for shard in self.shards)

    def is_quick_to_read(self, keys: Iterable[str], max_local_bytes: int) -> bool:
        most = max_local_bytes if self.is_local else _MAX_BYTES_TO_FETCH_UNASKED
        return self.nbytes <= most or self.holds(keys)

    def is_cheap_to_survey(self, key: str) -> bool:
        is_small = self.nbytes <= _MAX_BYTES_TO_SURVEY and self.is_local and not self.is_streamed
        return len(self) <= _MAX_RECORDS_TO_SURVEY and (is_small or self.holds([key]))

    def scan(
        self, keys: Sequence[str], records: Numbers | None = None, *, from_index: bool = False
    ) -> Iterator[tuple[Numbers, _native.Batch]]:
        """Batches whose columns are `keys`, over `records` or else all. No image is decoded.

        `from_index` takes them from the indexes where that saves a long pass. Only reading a
        record shows that it is bad, so that is not for those who skip bad records.
        """
        job = _native.Job(self.native, [], [], list(map(key_bytes, keys)))
        is_long = not self.is_local or self.nbytes > MAX_BYTES_TO_READ_FOR_LABELS
        is_sparse = records is not None and len(records) < len(self.shards)
        kept = self._kept_labels if from_index and is_long and not is_sparse else None
        if kept is None or not kept.keys.issuperset(keys):
            return self._scan(job, records, self.is_local or self.holds(keys))
        return ((chunk, kept.batch(job, chunk)) for chunk in self._chunks(records, _CHUNK_RECORDS))

    def _scan(
        self, job: _native.Job, records: Numbers | None, is_at_hand: bool
    ) -> Iterator[tuple[Numbers, _native.Batch]]:
        chunks: Iterable[tuple[Numbers, Fetched | None]]
        if is_at_hand:
            chunks = ((chunk, None) for chunk in self._chunks(records, _CHUNK_RECORDS))
        else:
            step = min(_CHUNK_RECORDS, _CHUNK_BYTES_FETCHED * len(self) // max(self.nbytes, 1) + 1)
            chunks = self.fetching(self._chunks(records, step))
        pending: deque[Numbers] = deque()
        with closing(WorkerPool(job, usable_cpus())) as pool:
            for chunk, fetched in chunks:
                pending.append(chunk)
                pool.submit(chunk, fetched=fetched)
                if len(pending) > 2:
                    yield pending.popleft(), pool.take()
            while pending:
                yield pending.popleft(), pool.take()

    def _chunks(self, records: Numbers | None, step: int) -> Iterator[Numbers]:
        count = len(self) if records is None else len(records)
        for start in range(0, count, step):
            stop = min(start + step, count)
            yield np.arange(start, stop) if records is None else records[start:stop]

    def rows(self, *keys: str, records: Numbers | None = None) -> Iterator[tuple[Values, ...]]:
        """These features of each record. Those of a bad record are empty."""
        for _, batch in self.scan(keys, records):
            yield from zip(*map(batch.feature_values, range(len(keys))), strict=True)

    @cached_property
    def _kept_labels(self) -> ShardLabels | None:
        filled = [shard for shard in self.shards if len(shard)]
        found = ordered_map(
            lambda shard: shard.kept_labels(), filled, 8, "tonearm-index", ahead=8, wait=False
        )
        with closing(found):
            return ShardLabels.joined(found)

    # Fetching, and what is kept from one epoch to the next.

    def fetcher(self, *, in_bulk: bool = False) -> Fetcher:
        return Fetcher(self.native, self._files, self.is_mirrored, in_bulk)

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

    def begin_epoch(self) -> _native.ResidentRecords | None:
        """The memory in which a small set stays. Only a second epoch shows that it is of use."""
        if self._has_had_an_epoch and self.is_local and self._resident is None:
            self._resident = _resident_records(self.native, len(self), self.nbytes)
        self._has_had_an_epoch = True
        return self._resident

    def mirror(self, budget: int | None) -> None:
        """From now on, keep what is fetched in the disk cache."""
        remote = {n: file for n, file in self._files.items() if not file.is_local}
        if remote:
            sizes = {file.local_path: self.shards[n].nbytes for n, file in remote.items()}
            reserve_mirrors(sizes, budget)
            self.is_mirrored = True

    def keep_seek_points(self, job: _native.Job) -> bool:
        """Has the job share JPEG seek points through the cache. Whether every shard has room."""
        if not (is_on(FAST_JPEG) and is_on(SEEK_POINTS)):
            return False
        budget = CacheBudget(entry.name for s in self.shards if (entry := s.cache_entry))
        paths = [shard.seek_file(budget) for shard in self.shards]
        if any(paths):
            job.keep_seek_points([os.fsencode(path or "") for path in paths])
        return all(paths)

    # Errors.

    def location(self, record: int) -> RecordLocation:
        shard, position = self.shard_of(record)
        return replace(shard.location(position), index=record)

    def error(self, record: int, failure: Failure, advice: str | None = None) -> RecordError:
        """By default, the advice for a bad record is how to skip it, and any other has none."""
        if advice is None:
            advice = skip_advice() if isinstance(failure, BadRecord) else ""
        if failure.kind is FailureKind.BANDS:
            advice = (
                f"Pass {option('channels', 3)} to read only the first three, or "
                f"{option('channels', 'stored')} to keep them all."
            )
        shard, position = self.shard_of(record)
        return self.location(record).error(*shard.explain(position, failure, advice))

    def require_unchanged(self, record: int, failure: Failure) -> None:
        """Or the intact records of a new shard would be skipped as damage."""
        file = self.shard_of(record)[0].file
        is_gone = isinstance(failure, UnsupportedRecord) and failure.kind is FailureKind.FILE_ACCESS
        if file and (is_gone or failure.kind is FailureKind.SHARD_CHANGED):
            raise self.error(record, failure)
        # A frame that is where the index says, with a wrong payload, is only damaged.
        is_in_place = failure.kind is FailureKind.CHECKSUM
        if file and file.access == "file" and not is_in_place and file.has_changed():
            problem = "the file has changed since it was opened"
            raise self.error(record, BadRecord(FailureKind.SHARD_CHANGED, problem))

    def bad_slots(
        self,
        batch: _native.Batch,
        records: Numbers,
        rejected: Mapping[int, BadRecord],
        on_error: OnError,
        advice: str | None = None,
    ) -> list[int]:
        """The slots that the native core failed, or that Python `rejected` afterwards.

        Raises for the first of them unless `on_error` skips. Only a bad record is ever skipped.
        """
        failed = set(batch.failed_slots())
        bad = sorted(failed | rejected.keys())
        for slot in bad:
            record = int(records[slot])
            failure = self._failure(batch, slot, record) if slot in failed else rejected[slot]
            if on_error is OnError.RAISE:
                raise self.error(record, failure, _advice_for(failure.kind) or advice)
            if on_error is OnError.SKIP:
                warn(f"Skipped {self.error(record, failure, '')}")
        return bad

    def _failure(self, batch: _native.Batch, slot: int, record: int) -> BadRecord:
        try:
            batch.raise_failure(slot)
        except BadRecord as failure:
            self.require_unchanged(record, failure)
            return failure.with_traceback(None)
        except MemoryError:
            problem = "there is not enough memory to load it"
            advice = "Use a smaller batch or size, or fewer threads."
            no_memory = UnsupportedRecord(FailureKind.OUT_OF_MEMORY, problem)
            raise self.error(record, no_memory, advice) from None
        except UnsupportedRecord as unsupported:
            raise self.error(record, unsupported) from None
        except Exception as error:
            error.add_note(f"While loading {self.location(record)}")
            raise
        raise AssertionError("a failed slot holds an error")


_RESIDENT_VARIABLE = "TONEARM_RESIDENT_BYTES"
_MAX_RESIDENT_BYTES = 256 << 20
_SHARE_OF_MEMORY = 1 / 16
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Beside the work on a larger record, a read costs little.
_MAX_RESIDENT_RECORD = 16 << 10


def _resident_records(
    table: _native.Table, count: int, size: int
) -> _native.ResidentRecords | None:
    """Room for a table of `size` bytes, if its records are small and the bound allows."""
    if size > _MAX_RESIDENT_RECORD * count:
        return None
    if text := os.environ.get(_RESIDENT_VARIABLE):
        bound = min(_checks.byte_count(_RESIDENT_VARIABLE, text), 1 << 62)
    else:
        bound = min(_MAX_RESIDENT_BYTES, int(_usable_memory() * _SHARE_OF_MEMORY))
    return _native.ResidentRecords.within(table, bound)


def _usable_memory() -> int:
    """The machine's, or a container's limit if that is smaller."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in _CONTAINER_LIMITS:
        # "max" means that there is no limit.
        with suppress(OSError, ValueError):
            sizes.append(int(Path(name).read_text()))
    return min(sizes)


def _advice_for(kind: FailureKind) -> str | None:
    if kind is FailureKind.ANNOTATION:
        return (
            f"If the target is described wrongly, correct it in {option('targets')}. "
            "`tonearm verify` lists every bad annotation, and "
            f"{option('on_error', 'skip')} leaves those records out."
        )
    if kind is not FailureKind.LABEL:
        return None
    return (
        f"Correct {option('classes')}, {option('label')} or {option('label_offset')}, or pass "
        f"{option('on_error', 'skip')} to leave such records out. For several labels or a "
        f'fraction, pass {option("label", False)} and read the field "feature:KEY".'
    )


@dataclass
class Omissions:
    """What lies in a container, and is in none of its splits."""

    images_without_label: list[str] = field(default_factory=list)
    rows_without_image: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    # Annotations that are too damaged to say which image they are of, with their problems.
    bad: dict[str, str] = field(default_factory=dict)


class Container(ABC):
    """What lies at the user's path: its splits, and what it declares about them."""

    # Both in words.
    kind: str
    name: str
    # Their canonical names.
    splits: Sequence[str]
    omitted = Omissions()
    # The feature whose equal values belong in one split.
    group: str | None = None
    # The features that come from a label file's other columns.
    kept_columns: Sequence[str] = ()
    # Whether labels that are written in digits may be the numbers of another set's classes.
    has_bare_numbers = False

    def choose(self, split: str | None) -> str:
        """The name to open for the user's `split`."""
        if split is None and len(self.splits) == 1:
            return self.splits[0]
        if split is not None and canonical(split) in self.splits:
            return canonical(split)
        named = [{"split": name} for name in in_usual_order(self.splits) if name]
        if split is None:
            raise SchemaError(f"{self.name} holds several splits: {self.describe()}.", named)
        raise SchemaError(f"There is no split {split!r} in {self.name}, only: {self.describe()}.")

    def describe(self) -> str:
        return listing(name or "images that name no split" for name in self.splits)

    def others(self, split: str) -> list[str]:
        return [name for name in self.splits if name != split] if split in self.splits else []

    @abstractmethod
    def open(self, split: str, on_error: OnError) -> Source: ...

    def declared(self, split: str) -> Declared:
        return Declared()

    def folders(self, split: str) -> Sequence[Sequence[AnyPath]]:
        """For each folder that holds some of the split: where files that describe it may lie."""
        return []

    def peek(self, split: str) -> list[Example]:
        """Its first few records, where they are at hand without opening it."""
        return []

    def is_current(self) -> bool:
        """False if records were added while it was being opened."""
        return True
