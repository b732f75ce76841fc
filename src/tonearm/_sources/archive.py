"""A folder of images inside a zip or a tar."""

import bisect
import hashlib
import os
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tonearm import _native
from tonearm._errors import (
    BadRecord,
    FailureKind,
    OnError,
    TonearmError,
    UnsupportedRecord,
    listing,
    option,
    printable,
    warn,
)
from tonearm._image_formats import ImageForm, form_of, format_of, has_image_suffix
from tonearm._records.compression import require_sane_inflation
from tonearm._records.features import FILENAME_KEY, IMAGE_KEY, key_bytes, text_of
from tonearm._records.index_file import ShardFile, name_entry
from tonearm._sources.columns import Features, path_columns
from tonearm._sources.index import (
    FileIndex,
    FileIndexer,
    IndexedShard,
    PlainBytes,
    RangeReader,
    Ranges,
    refuse_lfs_pointer,
)
from tonearm._sources.source import Shard
from tonearm._sources.tree import LITTER, Tree, folder_order
from tonearm._storage.places import AnyPath

_MAX_LINKS_FOLLOWED = 8
_HEAD_BYTES = 16 << 10
_MEMBERS_AHEAD, _MAX_BYTES_AHEAD = 1024, 16 << 10
# A local header, with the longest name and extra field.
_MAX_ZIP_HEADER_BYTES = 30 + 2 * 0xFFFF
_DIRECTORY_ENTRY = b"PK\1\2"
_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800


def index_of_members(
    names: Sequence[str], ranges: Ranges, problems: Mapping[int, str], links: Mapping[int, str]
) -> FileIndex:
    """The members that a folder would show, in `_order`. Names are never used as paths."""
    stored: dict[str, int] = {}
    bad: dict[str, str] = {}
    for number, written in enumerate(names):
        parts = [part for part in written.partition("\0")[0].split("/") if part not in ("", ".")]
        inside = [part for part in parts if part != ".."]
        if not inside or any(part[0] == "." or part.lower() in LITTER for part in inside):
            continue
        name = "/".join(inside)
        if len(inside) < len(parts):
            bad[name] = f"its name, {written}, leads out of the archive"
        elif name in stored:
            bad[name] = "it is in the archive twice"
        elif number in problems:
            bad[name] = problems[number]
        stored[name] = number
    places = dict(stored)
    for name in [name for name, number in stored.items() if number in links]:
        target = name
        for _ in range(_MAX_LINKS_FOLLOWED):
            if (link := links.get(stored.get(target, -1))) is not None:
                target = posixpath.join(posixpath.dirname(target), link)
                target = posixpath.normpath(target).lstrip("/")
        if target in stored and stored[target] not in links and target not in bad:
            places[name] = stored[target]
        else:
            bad[name] = "it is a link to something that is not in the archive"
    ordered = sorted(places, key=_order)
    return FileIndex(
        len(ordered),
        {IMAGE_KEY: ranges.at(np.array([places[name] for name in ordered], np.int64))},
        {"names": path_columns(ordered, key_bytes)[0]},
        notes={"bad": bad},
    )


def _order(name: str) -> tuple[bool, tuple[str, str, str]]:
    """Images come first."""
    return not has_image_suffix(name), folder_order(name)


class Archive(Tree):
    """A member is an image if its name says so."""

    def __init__(self, file: ShardFile, index: FileIndex, on_error: OnError) -> None:
        self.root, self._file = file.path, file
        self._ranges, self._names = index.ranges[IMAGE_KEY], index.columns["names"]
        self._bad: dict[str, str] = index.notes["bad"]
        self._reader = RangeReader(file, self._ranges)
        self._ahead: dict[int, bytes | None] = {}
        names = list(map(text_of, self._names.strings()))
        count = bisect.bisect_left(names, True, key=lambda name: not has_image_suffix(name))
        self.images, self.others = names[:count], names[count:]
        if not self.images:
            refuse_lfs_pointer(self.root)
            held = f"It holds {listing(self.others, 5)}." if self.others else "It is empty."
            problem = f"{self.place('')}: no images were found. {held}"
            raise TonearmError(" ".join([problem, *index.damage.values()]))
        self._require_whole(index, on_error)

    def _ranges_of(self, images: Sequence[str]) -> Ranges:
        positions, rest = np.empty(len(images), np.int64), enumerate(self.images)
        for n, name in enumerate(images):
            # They are nearly always in order, and a dict would take more memory than all the rest.
            found = next((position for position, other in rest if other == name), None)
            if found is None:
                places = {other: position for position, other in enumerate(self.images)}
                positions[n:] = [places[other] for other in images[n:]]
                break
            positions[n] = found
        return self._ranges.at(positions)

    def _require_whole(self, index: FileIndex, on_error: OnError) -> None:
        lost = [f"{self.place('')}: {printable(problem)}." for problem in index.damage.values()]
        bad = [
            f"{self.place(n)}: {printable(p)}." for n, p in self._bad.items() if has_image_suffix(n)
        ]
        if (lost or bad) and not on_error.skips:
            advice = f"Pass {option('on_error', 'skip')} to read the other images."
            raise TonearmError(f"{[*lost, *bad][0]} {advice}")
        if lost and on_error is OnError.SKIP:
            warn(f"{lost[0]} What it has lost is left out.")

    def _position(self, name: str) -> int:
        count, stored = len(self._ranges.starts), self._names.string
        position = bisect.bisect_left(
            range(count), _order(name), key=lambda n: _order(text_of(stored(n)))
        )
        if position == count or stored(position) != key_bytes(name):
            raise BadRecord(FailureKind.FILE_ACCESS, "there is no such member")
        if name in self._bad:
            raise BadRecord(FailureKind.FRAMING, self._bad[name])
        return position

    def read(self, name: str) -> bytes:
        try:
            position = self._position(name)
            if not (self._file.is_local or has_image_suffix(name)):
                return self._fetched(position) or b"".join(self._reader.read(position))
            return b"".join(self._reader.read(position))
        except (BadRecord, UnsupportedRecord) as failure:
            raise TonearmError(
                f"{self.place(name)} cannot be read: {printable(failure)}."
            ) from None

    def _fetched(self, position: int) -> bytes | None:
        """Captions and annotations are read in order, and one request after another is slow."""
        ahead = self._ahead
        if position not in ahead:
            sizes = self._ranges.sizes
            near = range(position, min(position + _MEMBERS_AHEAD, len(sizes)))
            small = [n for n in near if 0 < sizes[n] <= _MAX_BYTES_AHEAD]
            ahead = self._ahead = dict(zip(small, self._reader.files(small), strict=True))
        return ahead.get(position)

    def forms(self, names: Sequence[str]) -> list[ImageForm | None]:
        """A JPEG's start is nearly always enough. Any other file is read whole."""
        own = self._ranges_of(names)
        stops = np.minimum(own.stops, own.starts + np.uint64(_HEAD_BYTES))
        heads = RangeReader(self._file, Ranges(own.starts, stops, own.sizes))
        forms: list[ImageForm | None] = []
        for head in heads.files(range(len(names))):
            start = _unzipped_start(head) if head and own.encoding == "zip" else head
            header = start and format_of(start) == "JPEG" and _native.header(start)
            forms.append(ImageForm.of_header(header) if header else None)
        others = [n for n, form in enumerate(forms) if form is None]
        for n, file in zip(others, RangeReader(self._file, own).files(others), strict=True):
            forms[n] = form_of(file) if file else None
        return forms

    def shard(self, names: Sequence[str], features: Features) -> Shard:
        ranges, (named, bases) = self._ranges_of(names), path_columns(names, key_bytes)
        damage = dict.fromkeys(np.flatnonzero(ranges.sizes == 0).tolist(), "the file is empty")
        damage |= {n: self._bad[name] for n, name in enumerate(names) if name in self._bad}
        columns = {FILENAME_KEY: bases, **features.columns}
        features = replace(features, columns=columns, damage={**features.damage, **damage})
        return MemberShard(self._file, ranges, IMAGE_KEY, features, "image", named)


class MemberShard(IndexedShard):
    """An archive's splits share its file, and each has its own seek points."""

    @cached_property
    def cache_entry(self) -> Path:
        digest = hashlib.blake2b(os.fsencode(self.file.entry.name), digest_size=16)
        digest.update(self.starts.data)
        return self.file.entry.with_name(digest.hexdigest())

    def name_cache_entry(self) -> None:
        name_entry(self.cache_entry, str(self.path))


def open_zip(path: AnyPath, on_error: OnError) -> Archive:
    (indexed,) = _ZipIndexer([path]).all()
    return Archive(*indexed, on_error)


class _ZipIndexer(FileIndexer):
    """It reads the directory at the end. The core finds each member's data from its own header."""

    _download_advice = ""

    def _index(self, content: PlainBytes) -> FileIndex:
        place = printable(content.file.path)
        try:
            with zipfile.ZipFile(content) as archive:
                entries = archive.infolist()
            if any(_DIRECTORY_ENTRY in _stored_name(one) + one.comment for one in entries):
                raise ValueError("one entry runs into the next")
        # zipfile raises all of these for a damaged directory.
        except (
            zipfile.BadZipFile,
            OSError,
            ValueError,
            NotImplementedError,
            struct.error,
        ) as error:
            refuse_lfs_pointer(content.file.path)
            cause = f"{printable(error):.200}"
            raise TonearmError(
                f"{place} is cut short or damaged: the zip's directory cannot be read ({cause})."
            ) from None
        files = [entry for entry in entries if not entry.filename.endswith(("/", "\\"))]
        require_sane_inflation(sum(entry.file_size for entry in files), content.size)
        # A member ends where the next begins, so none can hide inside another.
        offsets = sorted(entry.header_offset for entry in entries)
        names, rows, problems = list(map(_name_of, files)), [], {}
        for number, entry in enumerate(files):
            start = entry.header_offset
            after = bisect.bisect_right(offsets, start)
            limit = min(offsets[after], content.size) if after < len(offsets) else content.size
            stop = min(limit, start + _MAX_ZIP_HEADER_BYTES + entry.compress_size)
            is_shared = after > 1 and offsets[after - 2] == start
            if problem := _problem_of(entry, content.file.path, is_shared or not 0 <= start < stop):
                problems[number], start, stop = problem, 0, 0
            elif other := _other_name(entry, content):
                problems[number] = f"the zip calls it both {names[number]} and {other}"
                names[number] = max(names[number], other, key=has_image_suffix)
            rows.append((start, stop, min(entry.file_size, 2**32 - 1), entry.CRC))
        starts, stops, sizes, checksums = np.array(rows, np.uint64).reshape(-1, 4).T
        words = sizes.astype(np.uint32), checksums.astype(np.uint32)
        ranges = Ranges(starts, stops, *words, encoding="zip")
        return index_of_members(names, ranges, problems, {})


def _stored_name(entry: zipfile.ZipInfo) -> bytes:
    encoding = "utf-8" if entry.flag_bits & _NAMED_IN_UTF8 else "cp437"
    return entry.orig_filename.encode(encoding).replace(b"\\", b"/")


def _other_name(entry: zipfile.ZipInfo, content: PlainBytes) -> str | None:
    """The directory has no checksum, and damage to a name would drop a member or change its class.

    From afar, each member's own header would cost a request.
    """
    name = _stored_name(entry)
    header = content.read_at(entry.header_offset, 30 + len(name)) if content.file.is_local else b""
    is_whole = header[:4] == b"PK\3\4" and header[26:28] == struct.pack("<H", len(name))
    own = header[30:].replace(b"\\", b"/")
    return text_of(own) if is_whole and own != name else None


def _unzipped_start(stored: bytes) -> bytes:
    """Of a member's content, unchecked, from its header and what follows."""
    with suppress(struct.error, zlib.error):
        method, name_bytes, extra_bytes = struct.unpack_from("<8xH16xHH", stored)
        content = stored[30 + name_bytes + extra_bytes :]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return inflater.decompress(content, _HEAD_BYTES) if method else content
    return b""


def _problem_of(entry: zipfile.ZipInfo, path: AnyPath, is_misplaced: bool) -> str | None:
    is_known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if entry.flag_bits & _ENCRYPTED or not is_known:
        how = "encrypted" if entry.flag_bits & _ENCRYPTED else "neither stored nor deflated"
        raise TonearmError(
            f"{printable(path)}: the member {printable(entry.filename)} is {how}, and cannot be "
            "read in place. Unpack the zip, and give its folder."
        )
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "it is only a link. Make the zip without --symlinks"
    return "the zip's directory gives it no bytes of its own" if is_misplaced else None


def _name_of(entry: zipfile.ZipInfo) -> str:
    """Its bytes are kept, as a folder's would be: many tools write UTF-8 without saying so."""
    name = entry.filename.replace("\\", "/")
    is_text = entry.flag_bits & _NAMED_IN_UTF8 or entry.filename != entry.orig_filename
    return name if is_text else text_of(name.encode("cp437"))
