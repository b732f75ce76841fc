"""Writing tf.train.Example records, and reading a file of them in order, with no index."""

import numbers
import os
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

import numpy as np

from tonearm import _checks, _native
from tonearm._checks import limits
from tonearm._errors import (
    BadRecord,
    Failure,
    FailureKind,
    TonearmError,
    UsageError,
    printable,
    unreadable,
    warn,
)
from tonearm._files import replacing
from tonearm._records.compression import (
    HEADER_BYTES,
    WINDOW_BITS,
    compression_of,
    plain_chunks,
    read_head,
)
from tonearm._records.features import RecordLocation, Values, key_bytes
from tonearm._storage.places import AnyPath, local_path

_BY_SUFFIX = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}
# Looking the limit up would slow the writing of small records.
_SURELY_WITHIN_LIMIT = 1 << 20
_STRINGS = (bytes, bytearray, memoryview, str)


class Writer:
    """Writes `tf.train.Example` records to one TFRecord file. Use it as a context manager.

    Args:
        path: The file to write. It appears only when the writer closes without an error.
        compression: How to compress the file. By default a name that ends in `.gz` or `.zlib` is
            compressed, and any other is not.
    """

    __module__ = "tonearm"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        compression: Literal["gzip", "zlib", "none"] | None = None,
    ) -> None:
        self._path = local_path(path, "A Writer's file")
        chosen = compression or _BY_SUFFIX.get(Path(path).suffix.lower(), "none")
        _checks.one_of("compression", chosen, [*WINDOW_BITS, "none"])
        if os.path.isdir(self._path):
            raise UsageError(f"{printable(self._path)} is a folder. Give the name of a file.")
        self._deflater = None if chosen == "none" else zlib.compressobj(wbits=WINDOW_BITS[chosen])
        self._lock = threading.Lock()
        self._closing = ExitStack()
        try:
            self._path = Path(os.path.realpath(self._path))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._closing.enter_context(replacing(self._path))
        except OSError as error:
            raise self._unwritable(error) from None

    def write(self, features: Mapping[str, Any]) -> None:
        """Add one record.

        Args:
            features: A dict from key to value. A value is bytes, text, a number, or a list or array
                of one of those. Arrays are flattened, and floats are stored as float32.
        """
        frame = encode_record(features)
        with self._lock:
            if self._file.closed:
                raise UsageError("The writer is closed.")
            try:
                self._file.write(self._deflater.compress(frame) if self._deflater else frame)
            except OSError as error:
                raise self._abandon(error) from None

    def close(self) -> None:
        """Finish the file and move it into place."""
        with self._lock:
            try:
                if self._deflater and not self._file.closed:
                    self._file.write(self._deflater.flush())
                self._closing.close()
            except OSError as error:
                raise self._abandon(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self._closing.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        if hasattr(self, "_file") and not self._file.closed:
            warn(f"The writer was never closed, so {printable(self._path)} was not written.")

    def _abandon(self, error: OSError) -> TonearmError:
        """Part of a record may be on the disk, so the file must never be published."""
        # Closing flushes, which can fail in the same way. The file is removed all the same.
        with suppress(OSError):
            self._closing.__exit__(type(error), error, None)
        return self._unwritable(error)

    def _unwritable(self, error: OSError) -> TonearmError:
        return TonearmError(f"{printable(self._path)} cannot be written: {error.strerror}.")


def encode_record(features: Mapping[str, Any]) -> bytes:
    """One framed Example. Keys are sorted, so equal features give equal bytes."""
    if not isinstance(features, Mapping) or not all(isinstance(key, str) for key in features):
        raise UsageError("A record must be a dict whose keys are text.")
    payload = _native.build_example(
        [(key_bytes(key), to_values(key, features[key])) for key in sorted(features)]
    )
    if len(payload) > _SURELY_WITHIN_LIMIT and len(payload) > (most := limits()).record_bytes:
        raise UsageError(f"The record is {most.over('record_bytes', 'bytes')}.")
    return _native.frame(payload)


def to_values(key: str, value: Any) -> Values:
    if isinstance(value, _STRINGS):
        value = [value]
    if isinstance(value, list | tuple) and all(isinstance(item, _STRINGS) for item in value):
        return [item.encode() if isinstance(item, str) else bytes(item) for item in value]

    # As objects, a list keeps each item's type: NumPy would turn [1, "a"] into text.
    listed = isinstance(value, list | tuple | int)
    try:
        array = np.asarray(value, dtype=object if listed else None).ravel()
    except ValueError:
        raise UsageError(f"Feature {key!r} holds arrays of different shapes.") from None
    kind = array.dtype.kind
    if kind in "OSUT":
        items = array.tolist()
        if all(isinstance(item, _STRINGS) for item in items):
            return to_values(key, items)
        if all(isinstance(item, numbers.Integral | np.bool_) for item in items):
            kind = "i"
        elif all(isinstance(item, numbers.Real | np.bool_) for item in items):
            kind = "f"
    if kind not in "biuf":
        raise UsageError(
            f"Feature {key!r} cannot hold this {type(value).__name__}. It takes bytes, text, "
            "numbers, or a list or array of one of those."
        )
    try:
        if kind == "f":
            with np.errstate(over="raise"):
                return np.ascontiguousarray(array, np.float32)
        if kind == "u" and array.size and int(array.max()) >= 2**63:
            raise OverflowError
        return np.ascontiguousarray(array, np.int64)
    except (OverflowError, FloatingPointError):
        stored = "float32" if kind == "f" else "int64"
        raise UsageError(f"Feature {key!r} has a number too large for {stored}.") from None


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
                if record == 0:
                    other = other_payload(payload)
                if other:
                    yield {"payload": [payload]}
                else:
                    yield _native.parse_example(payload) | _native.parse_feature_lists(payload)
                record, offset = record + 1, offset + len(frame)
    except Failure as failure:
        location = RecordLocation(path, record, offset, inflated=compression is not None)
        raise location.error(failure, "The records before this one are intact.") from None
    except OSError as error:
        raise unreadable(path, error) from None


def _frames(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held, most = bytearray(), limits()
    for chunk in chunks:
        held += chunk
        while len(held) >= HEADER_BYTES:
            length = _native.record_length(bytes(held[:HEADER_BYTES]))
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


# What is not a file of Examples.

LFS_ADVICE = "It is a Git LFS pointer, not the data. Run `git lfs pull` to fetch the real file."


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def other_payload(payload: bytes) -> str | None:
    """What a record holds, unless it is an Example or a SequenceExample."""
    try:
        if (
            _native.parse_example(payload)
            or _native.parse_feature_lists(payload)
            or len(payload) <= 4
        ):
            return None
    except BadRecord:
        # It begins as an Example does, so it is a broken one.
        if payload.startswith(b"\x0a"):
            return None
    if payload.startswith(b"\x09") and payload[9:10] in b"\x10\x1a\x22\x2a":
        return "TensorBoard events"
    text = payload[:1000].decode(errors="replace")[:-3]
    return (
        "plain text"
        if "".join(text.split()).isprintable() and "\ufffd" not in text
        else "data of some other kind"
    )
