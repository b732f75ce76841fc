"""A checkpoint's files, and LevelDB's sorted table, which is the container of both formats."""

import bisect
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tonearm import _native
from tonearm._checks import limits
from tonearm._errors import TonearmError, printable, unreadable

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class Malformed(Exception):
    """Bytes that no intact checkpoint holds. `CheckpointFile.parsing` adds the file's name."""


def masked_crc32c(data: bytes) -> int:
    crc = _native.crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor:
    """Reads from the front of some bytes, and never past their end."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self.position

    def take(self, count: int) -> memoryview:
        if count > self.remaining:
            raise Malformed("a length reaches past the end of its data")
        self.position += count
        return self._data[self.position - count : self.position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value & 0xFFFFFFFFFFFFFFFF
        raise Malformed("a number is longer than 10 bytes")


class WireMessage:
    """A message's fields by number. One that is absent has its default value."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._varints: dict[int, int] = {}
        self._chunks: dict[int, list[memoryview]] = defaultdict(list)
        cursor = Cursor(data)
        while cursor.remaining:
            field, wire_type = divmod(cursor.varint(), 8)
            if wire_type == _VARINT:
                self._varints[field] = cursor.varint()
            elif wire_type == _BYTES:
                self._chunks[field].append(cursor.take(cursor.varint()))
            elif wire_type in (_FIXED32, _FIXED64):
                self._chunks[field].append(cursor.take(4 if wire_type == _FIXED32 else 8))
            else:
                raise Malformed(f"a field has the unknown wire type {wire_type}")

    def has(self, field: int) -> bool:
        return field in self._varints or field in self._chunks

    def number(self, field: int) -> int:
        """A varint, unsigned."""
        return self._varints.get(field, 0)

    def chunks(self, field: int) -> list[memoryview]:
        return self._chunks.get(field, [])

    def content(self, field: int) -> bytes:
        """A string, a fixed-width number, or the values of a packed field."""
        return b"".join(self.chunks(field))

    def messages(self, field: int) -> list["WireMessage"]:
        return [WireMessage(chunk) for chunk in self.chunks(field)]

    def message(self, field: int) -> "WireMessage":
        chunks = self.chunks(field)
        return WireMessage(chunks[-1] if chunks else b"")


@dataclass(frozen=True)
class CheckpointFile:
    # As messages show it.
    name: str
    size: int
    # From an offset and a length to at most that many bytes.
    pread: Callable[[int, int], bytes]

    def read(self, offset: int, length: int) -> bytes:
        self.require_size(offset + length)
        require_within_limit(f"A part of {self.name}", length)
        try:
            content = self.pread(offset, length)
        except OSError as error:
            raise unreadable(self.name, error) from error
        if len(content) != length:
            raise TonearmError(f"{self.name} has been cut short since it was opened.")
        return content

    def head(self, most: int) -> bytes:
        return self.read(0, min(most, self.size))

    def require_size(self, size: int) -> None:
        if size > self.size:
            raise TonearmError(
                f"{self.name} is cut short or damaged: it has {self.size:,} bytes, and should "
                f"have at least {size:,}."
            )

    @contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            yield
        except Malformed as problem:
            raise TonearmError(f"{self.name} is damaged: {printable(problem)}.") from None


def require_within_limit(what: str, size: int) -> None:
    if size > (most := limits()).tensor_bytes:
        raise TonearmError(f"{what} takes {size:,} bytes, {most.over('tensor_bytes', 'bytes')}.")


def local_file(path: Path) -> CheckpointFile:
    """Opened for each read, so that a checkpoint holds no descriptors."""
    absolute = path.absolute()

    def pread(offset: int, length: int) -> bytes:
        with absolute.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise TonearmError(f"{printable(path)} is not a regular file.")
    return CheckpointFile(printable(path), status.st_size, pread)


_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
# After each block come its compression and its checksum.
_TRAILER_BYTES = 5
_PLAIN, _SNAPPY = 0, 1
# Three bytes of Snappy copy at most 64.
_MAX_SNAPPY_RATIO = 22
_LONGEST_KEY = 4096


def is_table(file: CheckpointFile) -> bool:
    return file.size >= _FOOTER_BYTES and file.read(file.size - len(_MAGIC), len(_MAGIC)) == _MAGIC


class SortedTable:
    """Only the index is read at first. Methods raise `Malformed`, so call them in `parsing`."""

    def __init__(self, file: CheckpointFile) -> None:
        self._file = file
        if not is_table(file):
            raise TonearmError(
                f"{file.name} is cut short or damaged, or is not a TensorFlow checkpoint: it "
                "does not end as one does."
            )
        footer = Cursor(file.read(file.size - _FOOTER_BYTES, _FOOTER_BYTES - len(_MAGIC)))
        meta_block, index_block = _handle(footer), _handle(footer)
        # The footer has no checksum, so each of its parts is checked, even those with no use here.
        if any(footer.take(footer.remaining)):
            raise Malformed("its footer's padding is not zero")
        self._block(*meta_block)
        index = self._block(*index_block)
        self._last_keys = list(index)
        self._handles = [_handle(Cursor(value)) for value in index.values()]
        end = 0
        for offset, size in self._handles:
            if offset < end:
                raise Malformed("its blocks overlap")
            end = offset + size + _TRAILER_BYTES

    def get(self, key: bytes) -> memoryview | None:
        number = bisect.bisect_left(self._last_keys, key)
        if number == len(self._handles):
            return None
        return self._block(*self._handles[number]).get(key)

    def items(self) -> Iterator[tuple[bytes, memoryview]]:
        count = 0
        for handle in self._handles:
            block = self._block(*handle)
            require_few_entries(self._file, count := count + len(block))
            yield from block.items()

    def _block(self, offset: int, size: int) -> dict[bytes, memoryview]:
        self._file.require_size(offset + size + _TRAILER_BYTES)
        stored = self._file.read(offset, size + 1)
        checksum = int.from_bytes(self._file.read(offset + size + 1, 4), "little")
        if masked_crc32c(stored) != checksum:
            raise Malformed(f"the checksum of the block at byte {offset:,} does not match")
        content, compression = memoryview(stored)[:-1], stored[-1]
        if compression == _SNAPPY:
            content = self._decompressed(content)
        elif compression != _PLAIN:
            raise Malformed(f"a block has the unknown compression {compression}")
        return self._entries(content)

    def _decompressed(self, content: memoryview) -> memoryview:
        import cramjam

        size = Cursor(content).varint()
        if size > _MAX_SNAPPY_RATIO * len(content):
            raise Malformed("a compressed block claims more than it can hold")
        require_within_limit(f"A part of {self._file.name}", size)
        try:
            return memoryview(bytes(cramjam.snappy.decompress_raw(content)))
        except cramjam.DecompressionError:
            raise Malformed("a block cannot be decompressed") from None

    def _entries(self, block: memoryview) -> dict[bytes, memoryview]:
        # A block ends with the offsets at which keys are stored whole, and then their count.
        end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
        if end < 0:
            raise Malformed("a block is shorter than its list of offsets")
        most = limits().checkpoint_entries
        cursor, key, entries = Cursor(block[:end]), b"", dict[bytes, memoryview]()
        while cursor.remaining and len(entries) <= most:
            shared, unshared, value_size = cursor.varint(), cursor.varint(), cursor.varint()
            if shared > len(key) or shared + unshared > _LONGEST_KEY:
                raise Malformed("a name has an impossible length")
            previous, key = key, key[:shared] + cursor.take(unshared)
            if entries and key <= previous:
                raise Malformed("its names are out of order")
            entries[key] = cursor.take(value_size)
        require_few_entries(self._file, len(entries))
        return entries


def require_few_entries(file: CheckpointFile, count: int) -> None:
    if count > (most := limits()).checkpoint_entries:
        raise TonearmError(
            f"{file.name} is {most.over('checkpoint_entries', 'tensors and slices')}."
        )


def _handle(cursor: Cursor) -> tuple[int, int]:
    """A block's offset and size."""
    return cursor.varint(), cursor.varint()
