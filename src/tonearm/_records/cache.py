"""Indexes and inflated shards, kept in the user's cache folder.

Entries are published by rename, so processes need no locks. One that fails any check is a miss.
"""

import hashlib
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import platformdirs

from tonearm._files import replacing

_MAGIC = b"tonearm index 1\n"
# The shard's size, modification and change times, the inflated copy's size and modification
# time (or zeros), and the number of records. The arrays follow, then a CRC-32 of it all.
_HEADER = struct.Struct("<16sQqqQqQ")
_TRAILER = struct.Struct("<I")


class Index(NamedTuple):
    offsets: npt.NDArray[np.uint64]
    checksums: npt.NDArray[np.uint32]
    damage: dict[int, str]


def cache_folder() -> Path:
    if chosen := os.environ.get("TONEARM_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("tonearm")


class Entry:
    """The cache's files for one shard, as that shard is now."""

    def __init__(self, shard: Path) -> None:
        status = shard.stat()
        # The change time also catches a rewrite that restores the modification time.
        self._stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        name = hashlib.blake2b(os.fsencode(shard.resolve()), digest_size=16).hexdigest()
        self._index_path = cache_folder() / f"{name}.index"
        self.inflated_path = self._index_path.with_suffix(".records")

    def load(self) -> tuple[Index, bool] | None:
        """The index, and whether it describes the inflated copy."""
        try:
            stored = self._index_path.read_bytes()
            magic, *stamps, count = _HEADER.unpack_from(stored)
            inflated = any(stamps[3:])
            sound = (
                magic == _MAGIC
                and len(stored) == _HEADER.size + 12 * count + 8 + _TRAILER.size
                and stored.endswith(_TRAILER.pack(zlib.crc32(memoryview(stored)[: -_TRAILER.size])))
                and tuple(stamps) == self._stamps(inflated)
            )
        except (OSError, struct.error):
            return None
        if not sound:
            return None
        offsets = np.frombuffer(stored, np.uint64, count + 1, _HEADER.size)
        checksums = np.frombuffer(stored, np.uint32, count, _HEADER.size + offsets.nbytes)
        return Index(offsets, checksums, {}), inflated

    def save(self, index: Index, inflated: bool) -> None:
        header = _HEADER.pack(_MAGIC, *self._stamps(inflated), len(index.checksums))
        self._index_path.parent.mkdir(parents=True, exist_ok=True)
        checksum = 0
        with replacing(self._index_path, durable=False) as file:
            for part in (memoryview(header), index.offsets.data, index.checksums.data):
                checksum = zlib.crc32(part, checksum)
                file.write(part)
            file.write(_TRAILER.pack(checksum))

    def discard(self) -> None:
        with suppress(OSError):
            self._index_path.unlink()

    def _stamps(self, inflated: bool) -> tuple[int, ...]:
        if not inflated:
            return (*self._stamp, 0, 0)
        copy = self.inflated_path.stat()
        return (*self._stamp, copy.st_size, copy.st_mtime_ns)
