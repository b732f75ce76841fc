"""A shard's labels in the form in which its index keeps them. docs/formats.md describes it."""

import base64
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._failures import Failure
from tonearm._records.features import key_bytes

_VERSION = 1
# An index is made before the schema is inferred, so it keeps whatever is named like a label.
_WORDS = (b"label", b"class", b"categor", b"target", b"species", b"breed", b"tags/")
_KEYS = ("y", "Y")
# Twice what the native core gathers, so that a forged index cannot fill the memory.
_MAX_BYTES = 16 << 20
_MAX_BYTES_A_RECORD = 256


class ShardLabels(NamedTuple):
    keys: frozenset[str]
    # Each is a serialised Example that has only those keys.
    rows: list[bytes]
    # The row of each record.
    row_numbers: npt.NDArray[np.uint32]


def new_label_rows(more_keys: Iterable[str] = ()) -> _native.LabelRows:
    return _native.LabelRows(_WORDS, [key_bytes(key) for key in (*_KEYS, *more_keys)])


def encode_labels(gathered: _native.LabelRows, records: int) -> dict[str, Any] | None:
    """None unless there are labels, and every record has given its row."""
    keys, rows, numbers = gathered.keys(), gathered.distinct_rows(), gathered.row_numbers()
    if not keys or len(numbers) != records:
        return None
    lengths = np.array([len(row) for row in rows], np.uint32)
    data = zlib.compress(b"".join((numbers.tobytes(), lengths.tobytes(), *rows)))
    return {
        "version": _VERSION,
        "keys": [key.decode(errors="surrogateescape") for key in keys],
        "rows": len(rows),
        "data": base64.b64encode(data).decode(),
    }


def decode_labels(stored: Any, records: int) -> ShardLabels | None:
    """None if they fail any check, or have a later version. The records can always be read."""
    try:
        if stored["version"] != _VERSION or not 0 <= stored["rows"] <= records:
            return None
        most = _MAX_BYTES + _MAX_BYTES_A_RECORD * records
        data = zlib.decompressobj().decompress(base64.b64decode(stored["data"]), most)
        numbers = np.frombuffer(data, np.uint32, records)
        lengths = np.frombuffer(data, np.uint32, stored["rows"], numbers.nbytes).tolist()
        rows, start = [], numbers.nbytes + 4 * len(lengths)
        for length in lengths:
            rows.append(data[start : start + length])
            _native.parse_example(rows[-1])
            start += length
        if start != len(data) or (numbers >= len(rows)).any():
            return None
        return ShardLabels(frozenset(stored["keys"]), rows, numbers)
    except (KeyError, TypeError, ValueError, zlib.error, Failure):
        return None
