"""The V1 format: each shard is one table, which holds its slices as TensorProto messages."""

import functools
from collections.abc import Iterable

import numpy as np

from tonearm._checkpoints import tensors
from tonearm._checkpoints.files import CheckpointFile
from tonearm._checkpoints.table import SortedTable, require_few_entries
from tonearm._checkpoints.tensors import Piece, Tensor, Variable
from tonearm._checkpoints.wire import Cursor, Malformed, WireMessage
from tonearm._errors import TonearmError

# The fields of SavedTensorSlices, SavedTensorSliceMeta, SavedSliceMeta and SavedSlice in turn.
_META, _DATA = 1, 2
_TENSORS = 1
_NAME, _SHAPE, _DATA_TYPE, _SLICES = 1, 2, 3, 4
_VALUES = 3

# The fields of TensorProto, by data type. The smaller integers share one.
_FIXED_WIDTH_FIELDS = {1: 5, 2: 6, 8: 9, 18: 12}
_BIT_PATTERN_TYPES = (tensors.BFLOAT16, 19)
_VARINT_FIELDS = {9: 10, 10: 11, 22: 16, 23: 17} | dict.fromkeys(_BIT_PATTERN_TYPES, 13)
_INTEGERS, _STRINGS = 7, 8


def open_version1(shards: Iterable[CheckpointFile]) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}
    count = 0
    for file in shards:
        with file.parsing():
            table = SortedTable(file)
            for listed in _contents(file, table):
                name = tensors.parse_name(listed.content(_NAME))
                data_type = listed.number(_DATA_TYPE)
                shape = tensors.parse_shape(listed.message(_SHAPE))
                variable = variables.setdefault(name, Variable(name, data_type, shape, []))
                if (variable.data_type, variable.shape) != (data_type, shape):
                    raise Malformed(f"the slices of {name} disagree about its type or shape")
                for extents in map(tensors.parse_extents, listed.messages(_SLICES)):
                    key = tensors.slice_key(name, extents)
                    read = functools.partial(_read, name, table, key, data_type)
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


def _read(name: str, table: SortedTable, key: bytes, data_type: int, count: int) -> Tensor:
    stored = table.get(key)
    if stored is None:
        raise Malformed(f"the values of {name} are missing")
    values = WireMessage(stored).message(_DATA).message(_VALUES)
    if data_type == tensors.STRING:
        return np.array([bytes(chunk) for chunk in values.chunks(_STRINGS)], object)
    if data_type in _FIXED_WIDTH_FIELDS:
        return tensors.from_bytes(values.content(_FIXED_WIDTH_FIELDS[data_type]), data_type)
    cursor = Cursor(values.content(_VARINT_FIELDS.get(data_type, _INTEGERS)))
    numbers: list[int] = []
    while cursor.remaining and len(numbers) <= count:
        numbers.append(cursor.varint())
    unsigned, dtype = np.array(numbers, np.uint64), tensors.DTYPES[data_type]
    if data_type in _BIT_PATTERN_TYPES:
        return unsigned.astype("<u2").view(dtype)
    return unsigned.astype(dtype)
