"""The index that is kept beside a plain shard, so that opening the shard need not read it all."""

import hashlib
import os
from contextlib import suppress
from typing import Any

from tonearm._records.index.index_file import Index, decode_index, encode_index
from tonearm._records.manifest import OWN_FOLDER
from tonearm._storage.places import AnyPath, file_info, publishing, read_range
from tonearm._storage.remote_path import RemotePath
from tonearm._storage.store import FileInfo

_FRAMING_BYTES = 16
# A spoilt reply must not cost a download of the whole shard.
_ATTEMPTS = 4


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
