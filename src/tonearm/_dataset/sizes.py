"""Every image's height and width, from metadata or headers. Nothing is decoded."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._errors import Failure
from tonearm._files import replacing
from tonearm._image_formats import form_of, format_of
from tonearm._parallel import ordered_map, usable_cpus
from tonearm._records.features import Example, Numbers
from tonearm._schema.image import ImageSpec
from tonearm._sources.columns import ColumnShard, FileShard, RangeShard
from tonearm._sources.source import Shard, Source
from tonearm._storage.cache import CacheBudget, entry_lock, make_cache_folder

# For each record, its stored height and width and its EXIF orientation. Zeros are unknown.
_Rows: TypeAlias = npt.NDArray[np.int32]

_VERSION = 1
_DIGEST_BYTES = 16
_CHUNK_RECORDS = 512
# Most headers end within the first of these, and nearly all within the second.
_HEADER_BYTES = (4 << 10, 64 << 10)
_SIZE_KEYS = ("image/height", "image/width")

_in_memory: WeakKeyDictionary[Shard, dict[bytes, _Rows]] = WeakKeyDictionary()


def image_sizes(split: Split, exif: bool = False) -> Numbers:
    """The height and width at each position, as a recipe gets the image, or zeros for a bad one.

    `exif` turns photos upright even where the dataset does not.
    """
    sizes = np.zeros((len(split.source), 2), np.int64)
    wanted = None if split.records is None else np.sort(split.records)
    for start, part in zip(split.starts, split.parts, strict=False):
        image = part.image.stack[0] if part.image.stack else part.image
        for number, shard in enumerate(part.source.shards):
            first = start + part.source.starts[number]
            ends = first, first + len(shard)
            if len(shard) and (wanted is None or np.ptp(np.searchsorted(wanted, ends))):
                rows = _rows_of(part.source, number, image)
                is_turned = (rows[:, 2:] > 4) & (exif or part.image.upright)
                sizes[slice(*ends)] = np.where(is_turned, rows[:, 1::-1], rows[:, :2])
    return sizes if split.records is None else sizes[split.records]


def _rows_of(source: Source, number: int, image: ImageSpec) -> _Rows:
    shard = source.shards[number]
    if (declared := _declared(shard, image)) is not None:
        return declared
    key = _key_of(shard, image)
    known = _in_memory.setdefault(shard, {})
    if key not in known:
        entry = shard.cache_entry
        # Ranks that start together then read the headers once between them.
        with entry_lock(f"{entry.name}.sizes", lambda: None) if entry else nullcontext():
            rows = _load(shard, key)
            # A record that could not be read before may have been unlucky.
            missing = np.flatnonzero(rows[:, 0] == 0)
            rows[missing] = _read(source, number, image, missing)
            if rows[missing].any():
                _save(shard, key, rows)
        known[key] = rows
    return known[key]


def _declared(shard: Shard, image: ImageSpec) -> _Rows | None:
    """A schema has the one shape of raw pixels, and a folder's annotations have every size."""
    rows = np.ones((len(shard), 3), np.int32)
    if image.raw and all(extent.fixed and not extent.key for extent in image.extents[:2]):
        rows[:, :2] = [extent.fixed for extent in image.extents[:2]]
        return rows
    if not isinstance(shard, FileShard) or not shard.held_keys.issuperset(_SIZE_KEYS):
        return None
    for side, key in enumerate(_SIZE_KEYS):
        values, text_ends, row_ends = shard.features.columns[key]
        if text_ends is not None or row_ends is not None or values.min() < 1:
            return None
        rows[:, side] = values
    return rows


def _read(source: Source, number: int, image: ImageSpec, positions: Numbers) -> _Rows:
    chunks = np.split(positions, range(_CHUNK_RECORDS, len(positions), _CHUNK_RECORDS))
    read = partial(_read_chunk, source, number, image)
    with closing(ordered_map(read, chunks, usable_cpus(), "tonearm-sizes")) as parts:
        return np.concatenate(list(parts))


def _read_chunk(source: Source, number: int, image: ImageSpec, positions: Numbers) -> _Rows:
    rows = np.zeros((len(positions), 3), np.int32)
    shard = source.shards[number]
    if isinstance(shard, ColumnShard) and shard.content_key == image.key and not image.raw:
        for row, header in zip(rows, _headers(shard, positions.tolist()), strict=False):
            if isinstance(header, tuple):
                row[:] = header[:3]
    rest = np.flatnonzero(rows[:, 0] == 0)
    records = (positions[rest] + source.starts[number]).tolist()
    for place, example in zip(rest, source.examples(records, [image.key]), strict=True):
        if isinstance(example, dict):
            rows[place] = _row_of(example, image)
    return rows


def _headers(shard: ColumnShard, positions: list[int]) -> Iterator[object]:
    """From the first bytes of each image, where those can be read alone."""
    if isinstance(shard, FileShard):
        yield from _native.headers_of_files([shard.path_of(position) for position in positions])
    elif isinstance(shard, RangeShard) and shard.file.is_local:
        with suppress(OSError), open(shard.file.local_path, "rb", buffering=0) as file:
            for position in positions:
                start, stop = int(shard.starts[position]), int(shard.stops[position])
                for length in _HEADER_BYTES:
                    head = os.pread(file.fileno(), min(length, stop - start), start)
                    if (header := _native.header(head)) or not format_of(head):
                        break
                yield header


def _row_of(example: Example, image: ImageSpec) -> tuple[int, int, int]:
    with suppress(Failure):
        stored = image.stored(example)
        if not isinstance(stored, bytes):
            return stored.shape[0], stored.shape[1], 1
        if form := form_of(stored):
            return form.height, form.width, form.orientation
    return 0, 0, 0


def _key_of(shard: Shard, image: ImageSpec) -> bytes:
    where = [_VERSION, image.key, image.raw, image.extents, image.order, image.wrapping]
    digest = hashlib.blake2b(json.dumps(where).encode(), digest_size=_DIGEST_BYTES)
    for part in _versions(shard):
        digest.update(part)
    return digest.digest()


def _versions(shard: Shard) -> Iterator[bytes | memoryview]:
    """Without checksums, only the times show an image that was turned and kept its length."""
    if isinstance(shard, FileShard):
        for position in range(len(shard)):
            with suppress(OSError):
                status = os.stat(shard.path_of(position))
                yield b"%d %d %d," % (position, status.st_size, status.st_mtime_ns)
        return
    yield from shard.identity()
    if isinstance(shard, RangeShard):
        yield repr(shard.file.info).encode()


def _checksum(key: bytes, content: bytes) -> bytes:
    """It also shows whose the rows are, so a stale file, or one of another version, fails it."""
    return hashlib.blake2b(key + content, digest_size=_DIGEST_BYTES).digest()


def _load(shard: Shard, key: bytes) -> _Rows:
    with suppress(OSError):
        stored = shard.cache_entry.with_suffix(".sizes").read_bytes() if shard.cache_entry else b""
        content = stored[_DIGEST_BYTES:]
        if len(content) == 12 * len(shard) and stored[:_DIGEST_BYTES] == _checksum(key, content):
            return np.frombuffer(content, "<i4").astype(np.int32).reshape(-1, 3)
    return np.zeros((len(shard), 3), np.int32)


def _save(shard: Shard, key: bytes, rows: _Rows) -> None:
    """A failure only means reading the headers again."""
    content, entry = rows.astype("<i4").tobytes(), shard.cache_entry
    with suppress(OSError):
        make_cache_folder()
        if entry and CacheBudget([entry.name]).claim(len(content)):
            with replacing(entry.with_suffix(".sizes"), durable=False) as file:
                file.write(_checksum(key, content) + content)
            shard.name_cache_entry()
