"""LevelDB's sorted table, which is the container of both checkpoint formats."""

import bisect
from collections.abc import Iterator

from tonearm._checkpoints.files import CheckpointFile, require_within_limit
from tonearm._checkpoints.wire import Cursor, Malformed, masked_crc32c
from tonearm._errors import TonearmError
from tonearm._limits import limits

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
