"""Local and remote paths: locating them, walking folders and reading text files."""

import errno
import io
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias
from urllib.parse import unquote

from tonearm._errors import TonearmError, UsageError, printable, unreadable
from tonearm._files import replacing
from tonearm._storage.protocols import open_store
from tonearm._storage.remote_path import Catalogue, RemotePath
from tonearm._storage.store import FileInfo
from tonearm._storage.store_errors import without_secrets

AnyPath: TypeAlias = Path | RemotePath
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"([A-Za-z][\w+.-]*)://([^/?]*)(.*)", re.DOTALL)


def is_url(text: object) -> bool:
    return isinstance(text, str) and bool(_URL.match(text))


class Locator:
    """Turns URLs into paths, which share one client for each bucket or host."""

    def __init__(self, options: StorageOptions) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError("storage_options must be a dict of options for fsspec.")
        self._options = options or {}
        self._catalogues: dict[str, Catalogue] = {}

    def __call__(self, text: str) -> str | RemotePath:
        url = _URL.fullmatch(text)
        if url is None:
            return _expand_home(text)
        protocol, host, key = url[1].lower(), url[2], url[3]
        if protocol == "file":
            return _expand_home(unquote(key))
        root = f"{protocol}://{host}"
        catalogue = self._catalogues.setdefault(root, Catalogue(open_store(root, self._options)))
        key, mark, query = key.partition("?") if catalogue.store.is_web else (key, "", "")
        place = PurePosixPath("/" + key.lstrip("/"))
        return RemotePath(catalogue, catalogue.store.shown, place, mark + query)


def local_path(path: str | os.PathLike[str], what: str) -> Path:
    """For what is only ever on a local disk. pathlib would take a URL for a folder's name."""
    text = os.fspath(path)
    if re.match(r"(s3a?|gc?s|https?|hf):/", text) or is_url(text):
        raise UsageError(f"{what} must be a local path, not {printable(without_secrets(text))}.")
    expanded = Path(_expand_home(text))
    try:
        expanded.stat()
    except OSError as error:
        # pathlib would raise for these at the first look, and not always an OSError.
        if error.errno == errno.ELOOP:
            raise UsageError(f"{printable(text)} leads through a loop of links.") from None
        if error.errno == errno.ENAMETOOLONG:
            raise UsageError(f"{printable(text)} is too long for a path.") from None
    return expanded


def _expand_home(text: str) -> str:
    """As in a shell, `~name` is an ordinary name unless there is such a user."""
    if "\0" in text:
        raise UsageError(f"{printable(text)} holds a zero byte, which no path can.")
    expanded = os.path.expanduser(text)
    if expanded.partition("/")[0] == "~":
        raise UsageError(f"{printable(text)} begins with ~, and this user has no home folder.")
    return expanded


def file_info(path: AnyPath) -> FileInfo:
    if isinstance(path, RemotePath):
        return path.info
    status = path.stat()
    # The change time also catches a rewrite that restores the modification time.
    return FileInfo(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


def read_range(path: AnyPath, start: int, stop: int) -> bytes:
    if isinstance(path, RemotePath):
        return path.read_range(start, stop)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(stop - start)


def parts_below(path: AnyPath, folder: AnyPath) -> tuple[str, ...] | None:
    """None if `path` is not in `folder`."""
    depth = len(folder.parts)
    return path.parts[depth:] if path.parts[:depth] == folder.parts else None


def by_folder(paths: Iterable[AnyPath]) -> dict[AnyPath, list[AnyPath]]:
    """Grouped by their parts, since making and hashing a parent for each is slow."""
    groups: defaultdict[tuple[str, ...], list[AnyPath]] = defaultdict(list)
    for path in paths:
        groups[path.parts[:-1]].append(path)
    return {members[0].parent: members for members in groups.values()}


def common_folder(folders: Iterable[AnyPath]) -> AnyPath:
    first, *others = folders
    candidates: list[AnyPath] = [first, *first.parents]
    for folder in candidates:
        if all(parts_below(other, folder) is not None for other in others):
            return folder
    raise UsageError("These lie in different stores. Give one at a time.")


@contextmanager
def publishing(path: AnyPath) -> Iterator[BinaryIO]:
    """The file appears whole if the block succeeds, and not at all if it fails."""
    if isinstance(path, Path):
        path.parent.mkdir(exist_ok=True)
        with replacing(path, buffering=1 << 20) as file:
            yield file
        return
    # Through a file, since a failed upload must be able to start again.
    with tempfile.TemporaryDirectory(prefix="tonearm-") as folder:
        with (spool := Path(folder, "upload")).open("wb") as file:
            yield file
        path.upload(spool)


def move(path: AnyPath, target: AnyPath) -> None:
    if isinstance(path, RemotePath):
        path.replace(target)
    else:
        assert isinstance(target, Path)
        path.replace(target)


def remove_tree(folder: AnyPath) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for name in folder.names():
        if name.endswith("/"):
            remove_tree(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def walk(
    top: Path,
    *,
    repeats: bool | Callable[[tuple[str, ...]], Hashable],
    ignored: Collection[str] = (),
    leave_out: Path | None = None,
    skip_unreadable: bool = False,
) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Yield `top` and each folder below it that is not hidden, with its entries, depth first.

    A link back to a folder above is never followed. With `repeats`, a folder that several links
    lead to is given once for each. If `repeats` is a function of the names below `top`, the folder
    is given once for each of its values. `ignored` holds names in lower case.
    """
    barred = set(map(str, Path(os.path.realpath(top)).parents))
    if leave_out is not None:
        barred.add(os.path.realpath(leave_out))
    visited: set[Hashable] = set()
    pending: list[tuple[Path, tuple[str, ...], set[str]]] = [(top, (), barred)]
    while pending:
        folder, names, barred = pending.pop()
        real = os.path.realpath(folder)
        if names and real in barred:
            continue
        if repeats is not True:
            visit = (real, repeats(names) if repeats else None)
            if visit in visited:
                continue
            visited.add(visit)
        entries = [e for e in _entries(folder, skip_unreadable) if e.name.lower() not in ignored]
        yield folder, entries
        special = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        below = sorted(e.name for e in special if not e.name.startswith(".") and leads_to_folder(e))
        barred = barred | {real}
        pending += [(folder / name, (*names, name), barred) for name in reversed(below)]


def leads_to_folder(entry: os.DirEntry[str]) -> bool:
    """False for a link that leads in a circle, where `is_dir` raises."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def _entries(folder: Path, skip_unreadable: bool) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scanned:
            return list(scanned)
    except OSError as error:
        # Only root may read this one, at the top of a disk.
        if skip_unreadable or folder.name == "lost+found":
            return []
        raise unreadable(folder, error) from None


def read_text(path: AnyPath) -> str:
    try:
        return decoded_text(path.read_bytes(), path)
    except OSError as error:
        raise unreadable(path, error) from None


def decoded_text(data: bytes, place: object) -> str:
    """UTF-8, with any line ending read as a newline."""
    with suppress(UnicodeDecodeError):
        # UTF-16 with no mark is valid UTF-8, but for these.
        if b"\0" not in data:
            return io.IncrementalNewlineDecoder(None, True).decode(data.decode("utf-8-sig"), True)
    raise TonearmError(
        f"{printable(place)} is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
    )
