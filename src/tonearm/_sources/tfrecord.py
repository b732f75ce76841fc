"""TFRecord files: one of them as a shard, and a set of them as a container."""

import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tonearm import _native
from tonearm._errors import (
    BadRecord,
    Failure,
    FailureKind,
    OnError,
    TonearmError,
    listing,
    option,
    printable,
    unreadable,
    warn,
)
from tonearm._records.compression import (
    HEADER_BYTES,
    WINDOW_BITS,
    compression_of,
    read_head,
    starts_with_record,
)
from tonearm._records.examples import LFS_ADVICE, is_lfs_pointer, other_payload, stream_examples
from tonearm._records.features import (
    DESCRIPTOR_ADVICE,
    Example,
    RecordLocation,
    lacks_descriptors,
    stored_filename,
)
from tonearm._records.index_file import (
    Index,
    ShardFile,
    ShardLabels,
    decode_labels,
    invalidate_index,
    read_entry,
    read_kept_index,
    save_entry,
)
from tonearm._records.indexing import index_shards
from tonearm._schema.schema import Declared
from tonearm._sources.finding import find_shards, is_file, is_folder, refuse_other_format
from tonearm._sources.manifest import final_place, manifests_of, packed_splits
from tonearm._sources.series import (
    MIXED,
    Found,
    Located,
    Paths,
    Series,
    check_series,
    locate,
    plain_file_identity,
    warn_of_empty,
    without_repeats,
)
from tonearm._sources.source import Shard, Source
from tonearm._sources.splits import UNNAMED, checked_split_name, group_by_split
from tonearm._storage.cache import CacheBudget
from tonearm._storage.places import (
    AnyPath,
    StorageOptions,
    by_folder,
    file_info,
    read_range,
)
from tonearm._storage.remote_path import RemotePath

_FOOTER_BYTES = 4
# A damaged stretch can be any size, and is not worth reading for a file name.
_MAX_BYTES_FOR_A_NAME = 64 << 20
_PEEK_BYTES, _PEEK_RECORDS = 1 << 20, 32


class TFRecordShard(Shard):
    file: ShardFile
    path: AnyPath

    def __init__(self, file: ShardFile, index: Index) -> None:
        self.file, self.path, self.damage = file, file.path, index.damage
        self.nbytes = int(index.offsets[-1])
        self._count = len(index.checksums)
        self._native = _native.Shard.tfrecord(
            os.fsencode(file.local_path), file.is_local, *index[:3]
        )

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return TFRecordShard, (self.file, self.index)

    @property
    def native(self) -> _native.Shard:
        return self._native

    @property
    def index(self) -> Index:
        return Index(*self._native.index())

    def identity(self) -> Iterable[memoryview]:
        return [self.index.checksums.data]

    def location(self, position: int) -> RecordLocation:
        start, stop = self._native.range(position)
        name = None
        # Damage usually lands in the pixels, and leaves the name readable.
        if 0 < stop - start - HEADER_BYTES - _FOOTER_BYTES <= _MAX_BYTES_FOR_A_NAME:
            with suppress(OSError, BadRecord):
                payload = self.file.read(start + HEADER_BYTES, stop - _FOOTER_BYTES)
                name = stored_filename(_native.parse_example(payload))
        return RecordLocation(self.path, position, start, self.file.compression is not None, name)

    def frame(self, position: int) -> bytes | None:
        """The record as it is stored, or None unless it is intact."""
        with suppress(OSError, Failure):
            frame = self.file.read(*self._native.range(position))
            _native.unframe(frame)
            return None if position in self.damage else frame
        return None

    def explain(self, position: int, failure: Failure, advice: str) -> tuple[Failure, str]:
        file = self.file
        if failure.kind is FailureKind.FILE_ACCESS and lacks_descriptors(_opening_error(file)):
            return failure, DESCRIPTOR_ADVICE
        if file.access == "copy" and position not in self.damage and not self.frame(position):
            invalidate_index(file, self.index)
            return (
                failure,
                "The fault is in the cache's own copy. Open the dataset again to renew it.",
            )
        if failure.kind is FailureKind.SHARD_CHANGED:
            invalidate_index(file, self.index)
            if file.access == "remote":
                failure = BadRecord(failure.kind, "the shard has changed since its index was made")
                return (
                    failure,
                    "Open the dataset again. `tonearm index` renews the index for others.",
                )
        return super().explain(position, failure, advice)

    def kept_labels(self) -> ShardLabels | None:
        """They count only in an index that has the offset and the checksum of every record."""
        index, held = self.index, read_entry(self.file.entry)
        # The cache's copy may be older than the last `tonearm index`.
        if not (held and held[0].labels and held[0].equals(index)) and not self.file.compression:
            held = read_kept_index(self.path)
        if held is None or index.damage or not held[0].equals(index):
            return None
        return decode_labels(held[0].labels, len(self))

    def seek_file(self, budget: CacheBudget) -> Path | None:
        path, file = super().seek_file(budget), self.file
        # The index names an entry and shows its last use, but a kept one is read in place.
        is_unnamed = file.access == "file" and not os.path.exists(f"{file.entry}.index")
        if path and is_unnamed and not self.damage:
            with suppress(OSError):
                save_entry(file, self.index, budget)
        return path


def _opening_error(file: ShardFile) -> OSError | None:
    """The native core gives the cause only in words."""
    try:
        os.close(os.open(file.local_path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return error
    return None


def open_records(paths: Sequence[AnyPath], on_error: OnError) -> Source:
    for path in paths:
        plain_file_identity(path)
    source = Source(itertools.starmap(TFRecordShard, index_shards(paths)))
    if source.damage and (not on_error.skips or len(source.damage) == len(source)):
        record = min(source.damage)
        shard, position = source.shard_of(record)
        assert isinstance(shard, TFRecordShard)
        advice = (
            f"Run `tonearm repair` for a clean copy, or open it with {option('on_error', 'skip')} "
            "to read past it."
        )
        if is_lfs_pointer(head := read_head(shard.path)):
            raise TonearmError(f"{printable(shard.path)}: {LFS_ADVICE}")
        if position == 0 and not starts_with_record(head):
            refuse_other_format(shard.path)
            advice = f"If this is a TFRecord file at all, its start is damaged. {advice}"
        raise source.error(record, BadRecord(FailureKind.FRAMING, source.damage[record]), advice)
    warn_of_empty(paths, list(map(len, source.shards)))
    return source


def payload_of(source: Source, record: int) -> bytes | None:
    """None for a bad record, and for one of another container."""
    shard, position = source.shard_of(record)
    frame = shard.frame(position) if isinstance(shard, TFRecordShard) else None
    return None if frame is None else frame[HEADER_BYTES:-_FOOTER_BYTES]


def why_no_examples(source: Source) -> str | None:
    """For records in which no image was found: what they are, if they are no plain Examples."""
    records = sorted({0, len(source) // 2, len(source) - 1})
    payloads = [p for record in records if (p := payload_of(source, record)) is not None]
    kinds = set(map(other_payload, payloads))
    if kinds and None not in kinds:
        return (
            f"The records of {printable(source.shards[0].path)} are {min(map(str, kinds))}, not "
            "tf.train.Example. `tonearm inspect` and read_examples show them."
        )
    with suppress(Failure):
        if payloads and _native.parse_feature_lists(payloads[0]):
            return (
                "These records are tf.train.SequenceExample, not single images. "
                "`tonearm inspect` and read_examples show them."
            )
    return None


def _expand(item: str | RemotePath) -> Found:
    try:
        shards, root = find_shards(item)
    except OSError as error:
        raise unreadable(item, error) from None
    groups = without_repeats(group_by_split(shards, root, packed_splits(shards)))
    # An empty file of discards, say, is no split.
    if len(groups) > 1 and all(map(_is_empty, groups.get(UNNAMED, []))):
        groups.pop(UNNAMED, None)
    return Found(groups, root)


def _is_empty(shard: AnyPath) -> bool:
    plain_file_identity(shard)
    return not read_head(shard)


class TFRecordContainer(Series):
    kind = "TFRecords"

    def __init__(self, items: Located) -> None:
        super().__init__(items, list(map(_expand, items)))
        self._manifests = manifests_of(self.shards_of(MIXED))
        groups = {manifest.group for manifest in self._manifests.values()}
        self.group = groups.pop() if len(groups) == 1 else None

    def checked_shards(self, split: str, on_error: OnError) -> list[AnyPath]:
        """Raises if their records would be read twice, or if a packed set has lost some."""
        shards = self.distinct_shards(split)
        if isinstance(shards[0], Path) and not self._is_packed(split):
            refuse_other_format(shards[0])
        whole_folder = any(map(is_folder, self._items))
        self._require_as_packed(split, shards, whole_folder, on_error)
        if not all(map(is_file, self._items)) and not self._is_packed(split):
            check_series([final_place(shard) for shard in shards], whole_folder)
        return shards

    def _require_as_packed(
        self, split: str, shards: list[AnyPath], whole_folder: bool, on_error: OnError
    ) -> None:
        """A shard that was cut between two records, or was lost, shows nowhere else."""
        entries = {f / e.name: e for f, found in self._manifests.items() for e in found.shards}
        problems = []
        for shard in shards if entries else []:
            entry = entries.get(final_place(shard))
            with suppress(OSError):
                if entry and (size := file_info(shard).size) != entry.bytes:
                    packed = f"has {size:,} bytes, but was packed with {entry.bytes:,}."
                    problems.append((f"{printable(shard)} {packed}", True))
        present = set(map(final_place, self.shards_of(MIXED)))
        # An append may have finished since the folder was listed.
        absent = [s for s in entries if whole_folder and s not in present and not s.is_file()]
        for shard in absent:
            lost = f"{printable(shard)} was packed with this set and is missing."
            problems.append((lost, entries[shard].split == split))
        if not on_error.skips and (own := [text for text, is_own in problems if is_own]):
            raise TonearmError(
                f"{own[0]} Restore it, or read what is left with {option('on_error', 'skip')}."
            )
        if problems:
            warn(problems[0][0])

    def open(self, split: str, on_error: OnError) -> Source:
        source = open_records(shards := self.checked_shards(split, on_error), on_error)
        if not len(source):
            raise TonearmError(f"There are no records in {listing(shards)}.")
        return source

    def _is_packed(self, split: str) -> bool:
        packed = {f / e.name for f, found in self._manifests.items() for e in found.shards}
        return bool(packed) and all(final_place(s) in packed for s in self.shards_of(split))

    def declared(self, split: str) -> Declared:
        """What the packed sets that hold the split agree on."""
        if not self._is_packed(split):
            return Declared()
        folders = by_folder(map(final_place, self.shards_of(split)))
        return Declared.agreed([self._manifests[folder].declared(folder) for folder in folders])

    def peek(self, split: str) -> list[Example]:
        """Damage ends the list quietly, since indexing reports it."""
        examples: list[Example] = []
        with suppress(OSError, zlib.error, Failure, TonearmError):
            plain_file_identity(shard := self.shards_of(split)[0])
            data, start = read_range(shard, 0, _PEEK_BYTES), 0
            if compression := compression_of(data):
                data = zlib.decompressobj(WINDOW_BITS[compression]).decompress(data, _PEEK_BYTES)
            while len(examples) < _PEEK_RECORDS:
                length = _native.record_length(data[start : start + HEADER_BYTES])
                stop = start + HEADER_BYTES + (length or 0) + _FOOTER_BYTES
                if length is None or stop > len(data):
                    break
                examples.append(_native.parse_example(_native.unframe(data[start:stop])))
                start = stop
        return examples

    def is_current(self) -> bool:
        listed = set(self.shards_of(MIXED))
        added = {f / e.name for f, m in self._manifests.items() if m.added for e in m.shards}
        # A glob or a list of files may leave some out on purpose.
        unlisted = added - listed
        return not unlisted or unlisted.isdisjoint(TFRecordContainer(self._items).shards_of(MIXED))


def read_examples(
    source: Paths, split: str | None = None, *, storage_options: StorageOptions = None
) -> Iterator[dict[str, Any]]:
    """Stream any TFRecords in order, yielding a dict of features for each record.

    A feature of numbers is an array, and a feature of bytes is a list. A record that is not an
    Example comes whole, under the key "payload". Checksums are verified. No index is built, and
    nothing is written to the cache.

    Args:
        source: A TFRecord file, a folder, a glob, a URL, or a list of them.
        split: The split to read. A folder or glob with several splits needs it.
        storage_options: For a URL, the options to pass to its fsspec file system, such as
            credentials.
    """
    container = TFRecordContainer(locate(source, storage_options))
    shards = container.checked_shards(container.choose(checked_split_name(split)), OnError.RAISE)
    return (example for shard in shards for example in stream_examples(shard))
