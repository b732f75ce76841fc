"""A shard's index and labels as bytes, and the copy that is kept beside the shard.

docs/formats.md describes both.
"""

import base64
import hashlib
import json
import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._failures import Failure
from tonearm._records.features import Numbers, key_bytes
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
