"""What both formats share: element types, shapes, and the slices of a partitioned variable."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm._checkpoints.files import CheckpointFile, require_within_limit
from tonearm._checkpoints.wire import Malformed, WireMessage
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
