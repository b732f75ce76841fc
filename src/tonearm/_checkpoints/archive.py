"""The files of a tar archive.

The whole archive is inflated into one temporary file that has no name, and its members are read
from there as ranges. No name in an archive ever becomes a path, so none can lead anywhere.
"""

import functools
import gzip
import os
import posixpath
import tarfile
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import IO

from tonearm._checkpoints.files import CheckpointFile
from tonearm._errors import TonearmError, printable
from tonearm._failures import UnsupportedRecord
from tonearm._records.compression import require_sane_inflation

_GZIP_MAGIC = b"\x1f\x8b\x08"
_TAR_MAGIC = b"ustar"
_TAR_MAGIC_AT = 257
_CHUNK_BYTES = 1 << 20
_MAX_MEMBERS = 10_000


def is_archive(file: CheckpointFile) -> bool:
    head = file.head(_TAR_MAGIC_AT + len(_TAR_MAGIC))
    return head.startswith(_GZIP_MAGIC) or head[_TAR_MAGIC_AT:] == _TAR_MAGIC


def archive_members(path: Path) -> dict[str, CheckpointFile]:
    """Its regular files, by their paths within it. Links are passed over."""
    name = printable(path)
    try:
        archive = _OpenArchive(path)
        members = archive.members()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TonearmError(f"{name} is cut short or damaged: {printable(error)}.") from None
    # tarfile lets the last four through for headers whose numbers are absurd.
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise TonearmError(
            f"{name} is cut short or damaged, or is not a tar archive: {printable(error)}."
        ) from None
    except UnsupportedRecord as refusal:
        raise TonearmError(f"{name} cannot be unpacked: {refusal}.") from None
    except OSError as error:
        raise TonearmError(
            f"{name} cannot be unpacked in {printable(tempfile.gettempdir())}: "
            f"{error.strerror or error}. TMPDIR chooses another folder."
        ) from error
    if len(members) > _MAX_MEMBERS:
        raise TonearmError(f"{name} has over {_MAX_MEMBERS:,} members. Unpack it first.")
    return {
        posixpath.normpath(member.name): CheckpointFile(
            f"{printable(member.name)} in {name}",
            member.size,
            functools.partial(archive.pread, member.offset_data),
        )
        for member in members
        if member.isreg() and not member.issparse()
    }


class _OpenArchive:
    """The plain tar. It stays open for as long as any of its members is in use."""

    def __init__(self, path: Path) -> None:
        self._file: IO[bytes]
        with path.open("rb") as stored:
            is_compressed = stored.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            self._file = tempfile.TemporaryFile() if is_compressed else path.open("rb")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            if is_compressed:
                stored.seek(0)
                # Reading to the end verifies gzip's checksum.
                with gzip.open(stored) as inflated:
                    while chunk := inflated.read(_CHUNK_BYTES):
                        self._file.write(chunk)
                        require_sane_inflation(self._file.tell(), stored.tell())
                self._file.seek(0)

    def members(self) -> list[tarfile.TarInfo]:
        members: list[tarfile.TarInfo] = []
        with tarfile.open(fileobj=self._file, mode="r:") as tar:
            while len(members) <= _MAX_MEMBERS and (member := tar.next()):
                members.append(member)
            # tarfile takes a damaged header, or a cut, for the end.
            has_ended = self.pread(tar.offset, 0, tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
        if len(members) <= _MAX_MEMBERS and not has_ended:
            raise tarfile.ReadError("it has no end marker after its last sound member")
        return members

    def pread(self, start: int, offset: int, length: int) -> bytes:
        chunks = []
        # One call gives at most 2 GiB.
        while length and (chunk := os.pread(self._file.fileno(), length, start + offset)):
            chunks.append(chunk)
            offset, length = offset + len(chunk), length - len(chunk)
        return b"".join(chunks)
