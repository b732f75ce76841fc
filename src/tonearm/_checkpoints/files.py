"""One file of a checkpoint, on disk or in an archive."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tonearm._checkpoints.wire import Malformed
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._limits import limits


@dataclass(frozen=True)
class CheckpointFile:
    # As messages show it.
    name: str
    size: int
    # From an offset and a length to at most that many bytes.
    pread: Callable[[int, int], bytes]

    def read(self, offset: int, length: int) -> bytes:
        self.require_size(offset + length)
        require_within_limit(f"A part of {self.name}", length)
        try:
            content = self.pread(offset, length)
        except OSError as error:
            raise unreadable(self.name, error) from error
        if len(content) != length:
            raise TonearmError(f"{self.name} has been cut short since it was opened.")
        return content

    def head(self, most: int) -> bytes:
        return self.read(0, min(most, self.size))

    def require_size(self, size: int) -> None:
        if size > self.size:
            raise TonearmError(
                f"{self.name} is cut short or damaged: it has {self.size:,} bytes, and should "
                f"have at least {size:,}."
            )

    @contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            yield
        except Malformed as problem:
            raise TonearmError(f"{self.name} is damaged: {printable(problem)}.") from None


def require_within_limit(what: str, size: int) -> None:
    if size > (most := limits()).tensor_bytes:
        raise TonearmError(f"{what} takes {size:,} bytes, {most.over('tensor_bytes', 'bytes')}.")


def local_file(path: Path) -> CheckpointFile:
    """Opened for each read, so that a checkpoint holds no descriptors."""
    absolute = path.absolute()

    def pread(offset: int, length: int) -> bytes:
        with absolute.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise TonearmError(f"{printable(path)} is not a regular file.")
    return CheckpointFile(printable(path), status.st_size, pread)
