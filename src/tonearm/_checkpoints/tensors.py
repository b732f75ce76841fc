"""Variables in TensorFlow's two formats: V1, and V2, which is called a tensor bundle."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm._checkpoints.table import (
    CheckpointFile,
    Cursor,
    Malformed,
    SortedTable,
    WireMessage,
    masked_crc32c,
    require_few_entries,
    require_within_limit,
)
from tonearm._errors import TonearmError, printable

Tensor: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
# A start and a length on each axis.
Extents: TypeAlias = tuple[tuple[int, int], ...]

STRING, BFLOAT16 = 7, 14
# By TensorFlow's DataType. The quantised types are read as their integers.
DTYPES = {
    1: "<f4",
    2: "<f8",
    3: "<i4",
    4: "u1",
    5: "<i2",
    6: "i1",
    STRING: "O",
    8: "<c8",
    9: "<i8",
    10: "?",
    11: "i1",
    12: "u1",
    13: "<i4",
    BFLOAT16: "<u2",
    15: "<i2",
    16: "<u2",
    17: "<u2",
    18: "<c16",
    19: "<f2",
    22: "<u4",
    23: "<u8",
}

# The length of a slice that takes a whole axis.
_WHOLE = -1
# NumPy 1's limit.
_MAX_AXES = 32


class Piece(NamedTuple):
    """One stored slice of a variable."""

    extents: Extents
    file: CheckpointFile
    # From the number of values that are expected to those values, flat.
    read: Callable[[int], Tensor]


@dataclass(frozen=True)
class Variable:
    name: str
    data_type: int
    shape: Shape
    pieces: list[Piece]

    def read(self) -> Tensor:
        if self.data_type not in DTYPES:
            raise TonearmError(
                f"{printable(self.name)} has TensorFlow's data type {self.data_type}, such as a "
                "variant or an 8-bit float, for which NumPy has no equal."
            )
        dtype = np.dtype(DTYPES[self.data_type])
        # NumPy refuses a huge axis even beside an empty one.
        size = math.prod(max(side, 1) for side in self.shape) * dtype.itemsize
        require_within_limit(printable(self.name), size)
        # Slices are read first, so that a shape alone cannot make this allocate.
        parts = []
        for piece, region in zip(self.pieces, self._regions(), strict=True):
            with piece.file.parsing():
                parts.append((region, self._values(piece, region)))
        whole = np.empty(self.shape, dtype)
        for region, values in parts:
            # An empty region would store a scalar string as an array inside the array.
            whole[region or ...] = values
        if len(parts) > 1:
            self._require_covered([region for region, _ in parts])
        if self.data_type == BFLOAT16:
            return np.asarray(whole.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return whole

    def _regions(self) -> list[tuple[slice, ...]]:
        regions = []
        for piece in self.pieces:
            if len(piece.extents) != len(self.shape):
                raise self._incomplete()
            region = tuple(
                slice(0, side) if length == _WHOLE else slice(start, start + length)
                for (start, length), side in zip(piece.extents, self.shape, strict=True)
            )
            if any(span.stop > side for span, side in zip(region, self.shape, strict=True)):
                raise self._incomplete()
            regions.append(region)
        if sum(math.prod(_shape_of(region)) for region in regions) != math.prod(self.shape):
            raise self._incomplete()
        return regions

    def _values(self, piece: Piece, region: tuple[slice, ...]) -> Tensor:
        shape = _shape_of(region)
        values = piece.read(math.prod(shape))
        if len(values) != math.prod(shape):
            raise Malformed(f"{self.name} has {len(values):,} values for the shape {shape}")
        return values.reshape(shape)

    def _require_covered(self, regions: list[tuple[slice, ...]]) -> None:
        covered = np.zeros(self.shape, bool)
        for region in regions:
            covered[region] = True
        if not covered.all():
            raise self._incomplete()

    def _incomplete(self) -> TonearmError:
        return TonearmError(
            f"The checkpoint is incomplete or damaged: the slices of {printable(self.name)} do "
            f"not make up its shape, {self.shape}."
        )


def _shape_of(region: tuple[slice, ...]) -> Shape:
    return tuple(span.stop - span.start for span in region)


def parse_name(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise Malformed("a name is not UTF-8") from None


def parse_shape(message: WireMessage) -> Shape:
    """From a TensorShapeProto."""
    shape = tuple(axis.number(1) for axis in message.messages(2))
    if len(shape) > _MAX_AXES or any(side >= 1 << 63 for side in shape):
        raise Malformed("a tensor has an impossible shape")
    return shape


def parse_extents(message: WireMessage) -> Extents:
    """From a TensorSliceProto."""
    return tuple(
        (axis.number(1), axis.number(2) if axis.has(2) else _WHOLE) for axis in message.messages(1)
    )


def whole_extents(shape: Shape) -> Extents:
    return ((0, _WHOLE),) * len(shape)


def from_bytes(content: bytes, data_type: int) -> Tensor:
    dtype = np.dtype(DTYPES[data_type])
    if len(content) % dtype.itemsize:
        raise Malformed("a tensor ends within a value")
    return np.frombuffer(content, dtype)


def slice_key(name: str, extents: Extents) -> bytes:
    """The key under which a table holds a slice, in TensorFlow's "ordered code"."""
    escaped = name.encode().replace(b"\x00", b"\x00\xff")
    rank = bytes([1, len(extents) & 0xFF]) if extents else b"\x00"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\x00" + escaped + b"\x00\x01" + rank + numbers


def _ordered(number: int) -> bytes:
    """Two's complement, big-endian, with as many leading bits inverted as there are bytes."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    header = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ header).to_bytes(size, "big")


# The fields of SavedTensorSlices, SavedTensorSliceMeta, SavedSliceMeta and SavedSlice in turn.
_META, _DATA = 1, 2
_TENSORS = 1
_NAME, _LISTED_SHAPE, _LISTED_TYPE, _LISTED_SLICES = 1, 2, 3, 4
_VALUES = 3

# The fields of TensorProto, by data type. The smaller integers share one.
_FIXED_WIDTH_FIELDS = {1: 5, 2: 6, 8: 9, 18: 12}
_BIT_PATTERN_TYPES = (BFLOAT16, 19)
_VARINT_FIELDS = {9: 10, 10: 11, 22: 16, 23: 17} | dict.fromkeys(_BIT_PATTERN_TYPES, 13)
_INTEGERS, _STRINGS = 7, 8


def open_version1(shards: Iterable[CheckpointFile]) -> dict[str, Variable]:
    """Each shard is one table, which holds its slices as TensorProto messages."""
    variables: dict[str, Variable] = {}
    count = 0
    for file in shards:
        with file.parsing():
            table = SortedTable(file)
            for listed in _contents(file, table):
                name = parse_name(listed.content(_NAME))
                data_type = listed.number(_LISTED_TYPE)
                shape = parse_shape(listed.message(_LISTED_SHAPE))
                variable = variables.setdefault(name, Variable(name, data_type, shape, []))
                if (variable.data_type, variable.shape) != (data_type, shape):
                    raise Malformed(f"the slices of {name} disagree about its type or shape")
                for extents in map(parse_extents, listed.messages(_LISTED_SLICES)):
                    key = slice_key(name, extents)
                    read = functools.partial(_read_version1, name, table, key, data_type)
                    variable.pieces.append(Piece(extents, file, read))
                    count += 1
        require_few_entries(file, count)
    return variables


def _contents(file: CheckpointFile, table: SortedTable) -> list[WireMessage]:
    first = WireMessage(table.get(b"") or b"")
    if not first.chunks(_META):
        raise TonearmError(
            f"{file.name} is damaged, or is not a whole checkpoint: it has no list of tensors. If "
            "it is the index of one, its name must end in .index."
        )
    return first.message(_META).messages(_TENSORS)


def _read_version1(name: str, table: SortedTable, key: bytes, data_type: int, count: int) -> Tensor:
    stored = table.get(key)
    if stored is None:
        raise Malformed(f"the values of {name} are missing")
    values = WireMessage(stored).message(_DATA).message(_VALUES)
    if data_type == STRING:
        return np.array([bytes(chunk) for chunk in values.chunks(_STRINGS)], object)
    if data_type in _FIXED_WIDTH_FIELDS:
        return from_bytes(values.content(_FIXED_WIDTH_FIELDS[data_type]), data_type)
    cursor = Cursor(values.content(_VARINT_FIELDS.get(data_type, _INTEGERS)))
    numbers: list[int] = []
    while cursor.remaining and len(numbers) <= count:
        numbers.append(cursor.varint())
    unsigned, dtype = np.array(numbers, np.uint64), DTYPES[data_type]
    if data_type in _BIT_PATTERN_TYPES:
        return unsigned.astype("<u2").view(dtype)
    return unsigned.astype(dtype)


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
            return Piece(
                extents, file, functools.partial(_read_version2, name, file, entry, data_type)
            )

        variables = {}
        for key, entry in entries.items():
            # The keys of slices begin with a zero.
            if key.startswith(b"\x00"):
                continue
            name, data_type = parse_name(key), entry.number(_DATA_TYPE)
            shape = parse_shape(entry.message(_SHAPE))
            pieces = []
            for extents in map(parse_extents, entry.messages(_SLICES)):
                stored = entries.get(slice_key(name, extents))
                if stored is None:
                    raise Malformed(f"a slice of {name} is missing")
                pieces.append(piece(name, extents, stored, data_type))
            if not pieces:
                pieces.append(piece(name, whole_extents(shape), entry, data_type))
            variables[name] = Variable(name, data_type, shape, pieces)
    return variables


def _read_version2(
    name: str, file: CheckpointFile, entry: WireMessage, data_type: int, count: int
) -> Tensor:
    content = file.read(entry.number(_OFFSET), entry.number(_SIZE))
    if data_type == STRING:
        values, checked = _strings(content, count)
    else:
        values, checked = from_bytes(content, data_type), content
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
