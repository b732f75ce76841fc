"""The V2 format, or tensor bundle: an index table, and data files of plain bytes."""

import functools
from collections.abc import Callable

import numpy as np

from tonearm._checkpoints import tensors
from tonearm._checkpoints.files import CheckpointFile
from tonearm._checkpoints.table import SortedTable
from tonearm._checkpoints.tensors import Extents, Piece, Tensor, Variable
from tonearm._checkpoints.wire import Cursor, Malformed, WireMessage, masked_crc32c
from tonearm._errors import TonearmError

# The fields of BundleHeaderProto, and then those of BundleEntryProto.
_SHARD_COUNT, _IS_BIG_ENDIAN = 1, 2
_DATA_TYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CHECKSUM, _SLICES = range(1, 8)


def open_version2(
    index: CheckpointFile, data_file: Callable[[str], CheckpointFile]
) -> dict[str, Variable]:
    """`data_file` opens the file that has a given suffix, such as ".data-00000-of-00001"."""
    with index.parsing():
        entries = {key: WireMessage(value) for key, value in SortedTable(index).items()}
        header = entries.pop(b"", None)
        if header is None or not header.number(_SHARD_COUNT):
            raise Malformed("it has no header")
        if header.number(_IS_BIG_ENDIAN):
            raise TonearmError(f"{index.name} is big-endian, which cannot be read.")

        @functools.cache
        def shard(number: int) -> CheckpointFile:
            return data_file(f".data-{number:05}-of-{header.number(_SHARD_COUNT):05}")

        def piece(name: str, extents: Extents, entry: WireMessage, data_type: int) -> Piece:
            file = shard(entry.number(_SHARD))
            file.require_size(entry.number(_OFFSET) + entry.number(_SIZE))
            return Piece(extents, file, functools.partial(_read, name, file, entry, data_type))

        variables = {}
        for key, entry in entries.items():
            # The keys of slices begin with a zero.
            if key.startswith(b"\x00"):
                continue
            name, data_type = tensors.parse_name(key), entry.number(_DATA_TYPE)
            shape = tensors.parse_shape(entry.message(_SHAPE))
            pieces = []
            for extents in map(tensors.parse_extents, entry.messages(_SLICES)):
                stored = entries.get(tensors.slice_key(name, extents))
                if stored is None:
                    raise Malformed(f"a slice of {name} is missing")
                pieces.append(piece(name, extents, stored, data_type))
            if not pieces:
                pieces.append(piece(name, tensors.whole_extents(shape), entry, data_type))
            variables[name] = Variable(name, data_type, shape, pieces)
    return variables


def _read(
    name: str, file: CheckpointFile, entry: WireMessage, data_type: int, count: int
) -> Tensor:
    content = file.read(entry.number(_OFFSET), entry.number(_SIZE))
    if data_type == tensors.STRING:
        values, checked = _strings(content, count)
    else:
        values, checked = tensors.from_bytes(content, data_type), content
    if masked_crc32c(checked) != int.from_bytes(entry.content(_CHECKSUM), "little"):
        raise Malformed(f"the checksum of {name} does not match")
    return values


def _strings(content: bytes, count: int) -> tuple[Tensor, bytes]:
    """The strings, and what their checksum covers, in which each length takes four bytes."""
    cursor = Cursor(content)
    lengths = [cursor.varint() for _ in range(count)]
    after_lengths = content[cursor.position :]
    cursor.take(4)
    strings = np.array([bytes(cursor.take(length)) for length in lengths], object)
    return strings, np.array(lengths, "<u4").tobytes() + after_lengths
