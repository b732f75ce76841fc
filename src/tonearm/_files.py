"""Writing files so that each appears whole or not at all, and from one writer."""

import errno
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tonearm._errors import TonearmError, printable

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|\t")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


@contextmanager
def replacing(path: Path, *, durable: bool = True, buffering: int = -1) -> Iterator[BinaryIO]:
    """Write under a hidden name, and rename to `path` if the block succeeds.

    `durable` waits for the disk, so that a power cut cannot leave an empty file in place.
    An OSError from writing names `path`.
    """
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
        raise OSError(errno.EINVAL, "it is a pipe or a device, not a file", str(path))
    # In bytes, which is what a file system limits.
    start = os.fsencode(path.name)[:100].decode(errors="ignore")
    temporary = path.parent / f".{start}.{os.urandom(6).hex()}.tmp"
    in_block = False
    try:
        with temporary.open("xb", buffering) as file:
            in_block = True
            yield file
            in_block = False
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        # The block may also fail in reading something else.
        if in_block and (error.filename or error.errno not in _WRITE_ERRORS):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def exclusive(folder: Path, refusal: str) -> Iterator[None]:
    """The lock dies with the process, so a kill leaves nothing to clear."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Any other error means that this file system has no locks.
            if error.errno == errno.EWOULDBLOCK:
                raise TonearmError(refusal) from None
        yield
    finally:
        os.close(descriptor)


def csv_cell(value: object) -> str:
    """Text that stays text in a terminal and in a spreadsheet."""
    text = _CONTROLS.sub(lambda control: printable(control[0]), str(value))
    # A spreadsheet would run it. The apostrophe is its own mark for text.
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
