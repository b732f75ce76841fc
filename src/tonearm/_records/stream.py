"""Reading one shard from start to end, with no index and no cache."""

from collections.abc import Iterator
from typing import Any

from tonearm import _native
from tonearm._errors import TonearmError, printable, unreadable, warn
from tonearm._failures import BadRecord, Failure, FailureKind
from tonearm._limits import limits
from tonearm._records.compression import (
    HEADER_BYTES,
    compression_of,
    plain_chunks,
    read_head,
)
from tonearm._records.faults import RecordLocation
from tonearm._records.foreign import LFS_ADVICE, is_lfs_pointer, other_payload
from tonearm._storage.places import AnyPath

_FRAMING_BYTES = 16


def stream_examples(path: AnyPath) -> Iterator[dict[str, Any]]:
    head = read_head(path)
    if is_lfs_pointer(head):
        raise TonearmError(f"{printable(path)}: {LFS_ADVICE}")
    compression, other = compression_of(head), None
    record = offset = 0
    try:
        with path.open("rb") as file:
            for frame in _frames(plain_chunks(file, compression)):
                payload = _native.unframe(frame)
                if record == 0 and (other := other_payload(payload)):
                    warn(f"{printable(path)} holds {other}. Each record is under 'payload'.")
                if other:
                    yield {"payload": [payload]}
                else:
                    yield _native.parse_example(payload) | _native.parse_feature_lists(payload)
                record, offset = record + 1, offset + len(frame)
    except Failure as failure:
        location = RecordLocation(path, record, offset, inflated=compression is not None)
        raise location.error(failure, "The records before this one are sound.") from None
    except OSError as error:
        raise unreadable(path, error) from None


def _frames(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held, most = bytearray(), limits()
    for chunk in chunks:
        held += chunk
        while len(held) >= HEADER_BYTES:
            length = _native.stated_length(bytes(held[:HEADER_BYTES]))
            if length is None:
                raise BadRecord(
                    FailureKind.FRAMING, "the checksum of the record's length does not match"
                )
            if length > most.record_bytes:
                problem = f"the record is {most.over('record_bytes', 'bytes')}"
                raise BadRecord(FailureKind.OVER_LIMIT, problem)
            if len(held) < length + _FRAMING_BYTES:
                break
            yield bytes(held[: length + _FRAMING_BYTES])
            del held[: length + _FRAMING_BYTES]
    if held:
        part = "record's header" if len(held) < HEADER_BYTES else "record"
        raise BadRecord(FailureKind.FRAMING, f"the file ends inside the {part}")
