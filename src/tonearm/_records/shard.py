"""A shard, and the way to its plain bytes."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from tonearm._records.access_points import read_inflated
from tonearm._records.compression import Compression
from tonearm._storage.cache import Lease
from tonearm._storage.places import AnyPath, file_info, read_range
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import FileInfo

Access: TypeAlias = Literal["file", "copy", "remote", "stream"]


@dataclass(frozen=True)
class Shard:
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

    def has_changed(self) -> bool:
        """Not so for one that is read from a copy, or that cannot be asked."""
        with suppress(OSError):
            if isinstance(self.path, RemotePath):
                return self.access != "copy" and self.path.has_changed()
            return self.access != "copy" and file_info(self.path) != self.info
        return False

    def read(self, start: int, stop: int) -> bytes:
        """Plain bytes, unchecked."""
        if self.access == "stream":
            assert self.compression
            points = self.entry.with_suffix(".points")
            return read_inflated(self.path, self.compression, points, start, stop)
        return read_range(self.local_path if self.is_local else self.path, start, stop)
