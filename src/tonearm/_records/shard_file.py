"""The way to a shard's plain bytes, and its entry in the cache folder.

Entries are published by rename. One that fails any check is a miss.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from tonearm._files import replacing
from tonearm._records.compression import Compression, read_inflated
from tonearm._records.index_file import Index, decode_index, encode_index
from tonearm._storage.cache import CacheBudget, Lease
from tonearm._storage.places import AnyPath, file_info, read_range
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import FileInfo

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
