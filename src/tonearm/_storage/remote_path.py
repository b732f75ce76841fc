"""An object in a store, with the part of pathlib's interface that tonearm uses."""

import errno
import fnmatch
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, BinaryIO, Self, cast
from urllib.parse import unquote

from tonearm._parallel import ordered_map
from tonearm._storage.store import ATTEMPTS, REQUESTS_AT_ONCE, FileInfo, RemoteObject, Store
from tonearm._storage.store_errors import gunzipped, unsigned_query


@dataclass(frozen=True)
class RemotePath:
    catalogue: "Catalogue" = field(compare=False, repr=False)
    root: str
    key: PurePosixPath
    # Of a web address. It may hold a signature, and so is never shown.
    query: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.root}{self.key}".rstrip("/")

    def __lt__(self, other: Any) -> bool:
        return self.parts < tuple(other.parts)

    def __truediv__(self, name: str | os.PathLike[str]) -> Self:
        return self._at(self.key / name)

    @property
    def store(self) -> Store:
        return self.catalogue.store

    @property
    def identity(self) -> str:
        """The same for one object, however its address is signed."""
        return f"{self}{unsigned_query(self.name, self.query)}"

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self.root, *self.key.parts[1:]

    @property
    def parent(self) -> Self:
        return self._at(self.key.parent)

    @property
    def parents(self) -> list[Self]:
        return list(map(self._at, self.key.parents))

    def with_suffix(self, suffix: str) -> Self:
        return self._at(self.key.with_suffix(suffix))

    def resolve(self) -> Self:
        return self

    def is_file(self) -> bool:
        return bool(self.name) and self.catalogue.info(self._address) is not None

    def is_dir(self) -> bool:
        return not self.is_file() and bool(self.names())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def names(self) -> list[str]:
        """Of what is in this folder. Those of folders end in a slash."""
        return self.catalogue.names(str(self.key))

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in self.names())

    def glob(
        self, pattern: str, unlisted: Callable[[Self], list[str]] | None = None
    ) -> Iterator[Self]:
        """Wildcards pass over hidden names. `unlisted` gives those of a folder with no listing."""
        first, _, rest = pattern.strip("/").partition("/")
        plain = unquote if self.store.is_web else str
        if first == "**":
            yield from self.glob(rest or "*", unlisted)
        with suppress(PermissionError):
            for name in self.names() or (unlisted(self) if unlisted else []):
                if name.startswith(".") and not first.startswith("."):
                    continue
                if first == "**":
                    yield from (self / name).glob(pattern, unlisted) if name.endswith("/") else ()
                elif fnmatch.fnmatchcase(plain(name.rstrip("/")), plain(first)):
                    if not rest:
                        yield self / name
                    elif name.endswith("/"):
                        yield from (self / name).glob(rest, unlisted)

    @property
    def info(self) -> FileInfo:
        """As they were when first asked for."""
        info = self.catalogue.info(self._address)
        if info is None:
            raise FileNotFoundError(errno.ENOENT, "there is no such object")
        return info

    def has_changed(self) -> bool:
        try:
            return self.store.info(self._address) != self.info
        except FileNotFoundError:
            return True

    def stored(self, *, any_version: bool = False) -> RemoteObject:
        return RemoteObject(self._address, self.info, any_version)

    def read_range(self, start: int, stop: int, *, any_version: bool = False) -> bytes:
        """It is an error if the object has changed, unless `any_version` will do."""
        stored = self.stored(any_version=any_version)
        return self.store.read(stored, start, min(stop, stored.info.size))

    def agreed_range(self, start: int, stop: int) -> bytes:
        """For a few bytes that have no checksum: the reply that comes twice."""
        known = self.catalogue.agreed
        if (request := (self._address, start, stop)) not in known:
            replies: list[bytes] = []
            while (reply := self.read_range(start, stop, any_version=True)) not in replies:
                if len(replies) == ATTEMPTS:
                    raise OSError(errno.EIO, "every reply differs from the others")
                replies.append(reply)
            known[request] = reply
        return known[request]

    def read_bytes(self) -> bytes:
        content = self.agreed_range(0, self.info.size)
        return gunzipped(content) if self._address in self.store.gzip_encoded else content

    def read_text(self, encoding: str) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding).read()

    def open(self, mode: str, buffering: int = 8 << 20) -> BinaryIO:
        """Only for reading."""
        whole = max(self.info.size, 1)
        size = whole if self.store.ignores_ranges else min(buffering, whole)
        return cast(BinaryIO, io.BufferedReader(_Reader(self), size))

    def upload(self, local: os.PathLike[str]) -> None:
        self.store.upload(os.fspath(local), str(self.key))
        self.catalogue.forget()

    def replace(self, target: Any) -> None:
        """Not atomic: for a moment, both are there."""
        self.store.copy(str(self.key), str(target.key))
        self.unlink(missing_ok=True)

    def unlink(self, missing_ok: bool) -> None:
        try:
            self.store.delete(str(self.key))
        except FileNotFoundError:
            if not missing_ok:
                raise
        self.catalogue.forget()

    @property
    def _address(self) -> str:
        return f"{self.key}{self.query}"

    def _at(self, key: PurePosixPath) -> Self:
        return replace(self, key=key, query="")


class _Reader(io.RawIOBase):
    def __init__(self, path: RemotePath) -> None:
        self._path = path
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._path.info.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        reply = self._path.read_range(self._position, self._position + len(buffer))
        buffer[: len(reply)] = reply
        self._position += len(reply)
        return len(reply)


class Catalogue:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Short stretches, by key, start and stop.
        self.agreed: dict[tuple[str, int, int], bytes] = {}
        self._files: dict[str, FileInfo | None] = {}
        self._folders: dict[str, dict[str, FileInfo | None]] = {}

    def info(self, key: str) -> FileInfo | None:
        """None unless it is a file."""
        if key not in self._files:
            path = PurePosixPath(key)
            if self.store.finds_by_listing:
                self.names(str(path.parent))
            siblings = None if self.store.is_web else self._folders.get(str(path.parent))
            try:
                self._files[key] = (
                    self.store.info(key) if siblings is None else siblings.get(path.name)
                )
            except FileNotFoundError:
                self._files[key] = None
        return self._files[key]

    def learn(self, keys: Iterable[str]) -> None:
        """Asks about many at once. A failure is met again when that one is needed."""
        if self.store.is_web:
            with suppress(OSError):
                list(ordered_map(self.info, keys, REQUESTS_AT_ONCE, "tonearm-ask", wait=False))

    def names(self, key: str) -> list[str]:
        """Those of folders end in a slash."""
        if key not in self._folders:
            try:
                self._folders[key] = self.store.listing(key)
            except FileNotFoundError:
                self._folders[key] = {}
            except PermissionError:
                # Web servers refuse to list folders whose files they serve.
                if not self.store.is_web:
                    raise
                self._folders[key] = {}
        return sorted(self._folders[key])

    def forget(self) -> None:
        self.agreed, self._files, self._folders = {}, {}, {}
