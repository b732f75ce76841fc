"""Writing files so that each appears whole or not at all, and from one writer."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tonearm._errors import TonearmError


@contextmanager
def replacing(path: Path, *, durable: bool = True, buffering: int = -1) -> Iterator[BinaryIO]:
    """Write under a hidden name, and rename to `path` if the block succeeds.

    `durable` waits for the disk, so that a power cut cannot leave an empty file in place.
    """
    temporary = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb", buffering) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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
