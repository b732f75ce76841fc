"""A shard's index as bytes, for the cache and for `.tonearm/`. docs/formats.md describes it."""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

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
