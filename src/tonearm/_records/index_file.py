"""A shard's index: as bytes, kept beside the shard, and in the cache with the way to its records.

docs/formats.md describes the stored forms.
"""

import base64
import functools
import hashlib
import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._errors import Failure
from tonearm._files import replacing
from tonearm._records.compression import Compression, read_inflated
from tonearm._records.features import Numbers, key_bytes
from tonearm._storage.cache import CacheBudget, Lease
from tonearm._storage.places import AnyPath, file_info, publishing, read_range
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import FileInfo

_MAGIC = b"tonearm index 1\n"
# The number of records, and the length of the notes.
_HEADER = struct.Struct("<16sQQ")
_TRAILER = struct.Struct("<I")


class Index(NamedTuple):
    offsets: npt.NDArray[np.uint64]
    checksums: npt.NDArray[np.uint32]
    damage: dict[int, str]
    # As `encode_labels` gives them.
    labels: Any = None

    def equals(self, other: "Index") -> bool:
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(
            self.checksums, other.checksums
        )


def encode_index(index: Index, notes: Mapping[str, Any]) -> bytes:
    notes = {**notes, "labels": index.labels} if index.labels else notes
    text = json.dumps(notes, sort_keys=True).encode()
    text += b" " * (-len(text) % 8)
    header = _HEADER.pack(_MAGIC, len(index.checksums), len(text))
    body = b"".join((header, text, index.offsets.data, index.checksums.data))
    return body + _TRAILER.pack(zlib.crc32(body))


def decode_index(stored: bytes) -> tuple[Index, dict[str, Any]] | None:
    """None if it fails any check, or has a later version. The shard can always be read again."""
    try:
        magic, count, note_bytes = _HEADER.unpack_from(stored)
        start = _HEADER.size + note_bytes
        if (
            magic != _MAGIC
            or len(stored) != start + 12 * count + 8 + _TRAILER.size
            or not stored.endswith(_TRAILER.pack(zlib.crc32(memoryview(stored)[: -_TRAILER.size])))
        ):
            return None
        notes = dict(json.loads(stored[_HEADER.size : start].decode()))
    except (struct.error, ValueError, TypeError, RecursionError):
        return None
    offsets = np.frombuffer(stored, np.uint64, count + 1, start)
    checksums = np.frombuffer(stored, np.uint32, count, start + offsets.nbytes)
    return Index(offsets, checksums, {}, notes.pop("labels", None)), notes


_LABELS_VERSION = 1
# An index is made before the schema is known, so it keeps whatever is named like a label.
_LABEL_WORDS = (b"label", b"class", b"categor", b"target", b"species", b"breed", b"tags/")
_LABEL_KEYS = ("y", "Y")
# Twice what the native core gathers, so that a forged index cannot fill the memory.
_MAX_BYTES = 16 << 20
_MAX_BYTES_A_RECORD = 256


class ShardLabels(NamedTuple):
    keys: frozenset[str]
    # Each is a serialised Example that has only those keys.
    rows: list[bytes]
    # The row of each record.
    row_numbers: npt.NDArray[np.uint32]

    @classmethod
    def joined(cls, parts: Iterable["ShardLabels | None"]) -> "ShardLabels | None":
        """None unless every shard has them."""
        keys: frozenset[str] | None = None
        rows: dict[bytes, int] = {}
        numbers = []
        for labels in parts:
            if labels is None:
                return None
            keys = labels.keys if keys is None else keys & labels.keys
            places = np.array([rows.setdefault(row, len(rows)) for row in labels.rows], np.uint32)
            numbers.append(places[labels.row_numbers])
        return cls(keys, list(rows), np.concatenate(numbers)) if keys else None

    def batch(self, job: _native.Job, records: Numbers) -> _native.Batch:
        """The batch that `job` would make by reading these records. It may have only columns."""
        used, numbers = np.unique(self.row_numbers[records], return_inverse=True)
        return _native.batch_of_rows(job, records, [self.rows[n] for n in used.tolist()], numbers)


def new_label_rows(more_keys: Iterable[str] = ()) -> _native.LabelRows:
    return _native.LabelRows(_LABEL_WORDS, [key_bytes(key) for key in (*_LABEL_KEYS, *more_keys)])


def encode_labels(gathered: _native.LabelRows, records: int) -> dict[str, Any] | None:
    """None unless there are labels, and every record has given its row."""
    keys, rows, numbers = gathered.keys(), gathered.distinct_rows(), gathered.row_numbers()
    if not keys or len(numbers) != records:
        return None
    lengths = np.array([len(row) for row in rows], np.uint32)
    data = zlib.compress(b"".join((numbers.tobytes(), lengths.tobytes(), *rows)))
    return {
        "version": _LABELS_VERSION,
        "keys": [key.decode(errors="surrogateescape") for key in keys],
        "rows": len(rows),
        "data": base64.b64encode(data).decode(),
    }


def decode_labels(stored: Any, records: int) -> ShardLabels | None:
    """None if they fail any check, or have a later version. The records can always be read."""
    try:
        if stored["version"] != _LABELS_VERSION or not 0 <= stored["rows"] <= records:
            return None
        most = _MAX_BYTES + _MAX_BYTES_A_RECORD * records
        data = zlib.decompressobj().decompress(base64.b64decode(stored["data"]), most)
        numbers = np.frombuffer(data, np.uint32, records)
        lengths = np.frombuffer(data, np.uint32, stored["rows"], numbers.nbytes).tolist()
        rows, start = [], numbers.nbytes + 4 * len(lengths)
        for length in lengths:
            rows.append(data[start : start + length])
            _native.parse_example(rows[-1])
            start += length
        if start != len(data) or (numbers >= len(rows)).any():
            return None
        return ShardLabels(frozenset(stored["keys"]), rows, numbers)
    except (KeyError, TypeError, ValueError, zlib.error, Failure):
        return None


_FRAMING_BYTES = 16
# A spoilt reply must not cost a download of the whole shard.
_ATTEMPTS = 4


# Hidden, and so out of reach of other readers' globs.
OWN_FOLDER = ".tonearm"


def kept_name(shard_name: str) -> str:
    return f"{OWN_FOLDER}/{shard_name}.index"


def keep_index(shard: AnyPath, index: Index, *, stamped: bool) -> None:
    """`stamped` ties it to this very file, at the price of bytes that differ between copies."""
    notes = {"place": _place(shard), "version": file_info(shard).version} if stamped else {}
    with publishing(shard.parent / kept_name(shard.name)) as file:
        file.write(encode_index(index, notes))


def kept_index(shard: AnyPath, info: FileInfo, outdated: Index | None) -> Index | None:
    """None if there is none that can be trusted. Each record is checked against it when read."""
    held = read_kept_index(shard)
    if held is None or not _tiles(held[0], info.size) or (outdated and outdated.equals(held[0])):
        return None
    index, notes = held
    if info.version and notes.get("version") == info.version:
        return index
    # A local file is cheap to scan. A remote one has a new version if it is only a copy.
    if isinstance(shard, RemotePath) and notes.get("place") != _place(shard):
        return index if _ends_match(shard, index) else None
    return None


def read_kept_index(shard: AnyPath) -> tuple[Index, dict[str, Any]] | None:
    """Whether or not it fits the shard."""
    path = shard.parent / kept_name(shard.name)
    with suppress(OSError):
        for _ in range(_ATTEMPTS if isinstance(path, RemotePath) else 1):
            if held := decode_index(read_range(path, 0, file_info(path).size)):
                return held
    return None


def _place(shard: AnyPath) -> str:
    return hashlib.blake2b(os.fsencode(str(shard)), digest_size=8).hexdigest()


def _tiles(index: Index, size: int) -> bool:
    offsets = index.offsets
    if offsets[0] != 0 or offsets[-1] != size or offsets.max() > size:
        return False
    return bool((offsets[1:] >= offsets[:-1] + _FRAMING_BYTES).all())


def _ends_match(shard: RemotePath, index: Index) -> bool:
    def matches(record: int) -> bool:
        end, checksum = int(index.offsets[record + 1]), index.checksums[record].tobytes()
        return any(shard.read_range(end - len(checksum), end) == checksum for _ in range(_ATTEMPTS))

    count = len(index.checksums)
    return all(map(matches, {0, count - 1} if count else ()))


# Entries in the cache are published by rename. One that fails any check is a miss.

Access: TypeAlias = Literal["file", "copy", "remote", "stream"]


@dataclass(frozen=True)
class ShardFile:
    """`access` is one of these.

    file: a plain local file.
    copy: read from a plain copy in the cache.
    remote: read by range requests, or from a mirror in the cache.
    stream: compressed and too large for the cache, so inflated from the nearest access point.
    """

    path: AnyPath
    access: Access
    compression: Compression | None
    # Its entry in the cache, with no suffix.
    entry: Path
    # As it was when it was indexed.
    info: FileInfo
    # Keeps the entry in the cache. A plain local file needs none.
    lease: Lease | None = field(default=None, compare=False, repr=False)

    @property
    def is_local(self) -> bool:
        """Whether the native core can read it unaided."""
        return self.access in ("file", "copy")

    @property
    def local_path(self) -> Path:
        if self.access == "file":
            assert isinstance(self.path, Path)
            return self.path
        return self.entry.with_suffix(".records" if self.access == "copy" else ".mirror")

    @property
    def status(self) -> tuple[int, int] | None:
        """A plain local file's size and time of writing, as the native core compares them."""
        written_at = int(self.info.version.partition(" ")[0]) if self.access == "file" else -1
        return (self.info.size, written_at) if 0 <= written_at < 10**9 << 33 else None

    def has_changed(self) -> bool:
        """Not so for one that is read from a copy, or that cannot be asked."""
        with suppress(OSError):
            if isinstance(self.path, RemotePath):
                return self.access != "copy" and self.path.has_changed()
            return self.access != "copy" and file_info(self.path) != self.info
        return False

    def read(self, start: int, stop: int, *, any_version: bool = False) -> bytes:
        """Plain bytes, unchecked. `any_version` is for those who will check them."""
        if self.access == "remote":
            assert isinstance(self.path, RemotePath)
            return self.path.read_range(start, stop, any_version=any_version)
        if self.access == "stream":
            assert self.compression
            points = self.entry.with_suffix(".points")
            return read_inflated(self.path, self.compression, points, start, stop)
        return read_range(self.local_path if self.is_local else self.path, start, stop)


_COMPANIONS = {"copy": ".records", "stream": ".points"}


def entry_names(shards: Iterable[AnyPath]) -> list[str]:
    """A hash of each shard's real path or address."""
    real_folder = functools.cache(os.path.realpath)

    def address(shard: AnyPath) -> str:
        if isinstance(shard, RemotePath):
            return shard.identity
        if os.path.islink(shard):
            return os.path.realpath(shard)
        folder, name = os.path.split(shard)
        return os.path.join(real_folder(folder), name)

    return [hashlib.blake2b(os.fsencode(address(s)), digest_size=16).hexdigest() for s in shards]


def read_entry(entry: Path) -> tuple[Index, dict[str, Any]] | None:
    try:
        with open(f"{entry}.index", "rb", buffering=0) as file:
            return decode_index(file.read())
    except OSError:
        return None


def save_entry(shard: ShardFile, index: Index, budget: CacheBudget) -> None:
    encoded = encode_index(index, _notes(shard) | {"companion": _companion_stamp(shard)})
    # Other entries make way if they can. An index is small, and is kept even if they cannot.
    budget.claim(len(encoded))
    with replacing(shard.entry.with_suffix(".index"), durable=False) as file:
        file.write(encoded)


def name_entry(entry: Path, name: str) -> None:
    """For an entry that needs no index: an empty one says whose it is, and when it was used."""
    empty = Index(np.zeros(1, np.uint64), np.zeros(0, np.uint32), {})
    with suppress(OSError), replacing(entry.with_suffix(".index"), durable=False) as file:
        file.write(encode_index(empty, {"shard": name, "facts": None}))


def invalidate_index(shard: ShardFile, index: Index) -> None:
    """The index is kept as one that proved wrong, so the same one in `.tonearm/` is not used."""
    notes = _notes(shard) | {"facts": None}
    with suppress(OSError), replacing(shard.entry.with_suffix(".index"), durable=False) as file:
        file.write(encode_index(index, notes))


def _notes(shard: ShardFile) -> dict[str, Any]:
    return {
        "shard": str(shard.path),
        "facts": shard.info,
        "access": shard.access,
        "compression": shard.compression,
    }


def _companion_stamp(shard: ShardFile) -> list[int] | None:
    if shard.access not in _COMPANIONS:
        return None
    status = shard.entry.with_suffix(_COMPANIONS[shard.access]).stat()
    return [status.st_size, status.st_mtime_ns]


class Entry:
    """For the shard as it is now."""

    def __init__(self, path: AnyPath, base: Path, take_lease: Callable[[], Lease]) -> None:
        self.path = path
        self._take_lease = take_lease
        self.info = file_info(path)
        self.base = base
        # What the index was before the shard changed, if the cache knows.
        self.outdated: Index | None = None

    def shard(self, access: Access, compression: Compression | None = None) -> ShardFile:
        """Call this before making or checking the entry's other files, since it leases them."""
        lease = None if access == "file" else self._take_lease()
        return ShardFile(self.path, access, compression, self.base, self.info, lease)

    def load(self) -> tuple[ShardFile, Index] | None:
        held = read_entry(self.base)
        if held is None:
            return None
        index, notes = held
        if notes.get("facts") != list(self.info):
            self.outdated = index
            return None
        shard = self.shard(notes["access"], notes["compression"])
        # With no version, only checksums can show a change, and a copy is never asked for them.
        if shard.access == "copy" and not self.info.version:
            return None
        try:
            if notes["companion"] != _companion_stamp(shard):
                return None
        except OSError:
            return None
        with suppress(OSError):
            os.utime(f"{self.base}.index")
        return shard, index
