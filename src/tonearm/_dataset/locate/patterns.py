"""Expanding a glob, in which a name that exists as it is written is no pattern."""

import glob
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tonearm._dataset.locate.splits import splits_of_folders
from tonearm._storage.places import AnyPath, walk
from tonearm._storage.remote_path import RemotePath


def local_matches(pattern: str) -> tuple[Path, list[AnyPath]]:
    """The folder that the wildcards start from, and what they match."""
    top, parts = Path(), Path(pattern).parts
    while parts and _is_literal(top, parts[0]):
        top, parts = top / parts[0], parts[1:]
    found = (path for path in _expand(top, parts) if not pattern.endswith("/") or path.is_dir())
    return _absolute(top), list(dict.fromkeys(map(_absolute, found)))


def remote_matches(
    pattern: RemotePath, unlisted: Callable[[RemotePath], list[str]]
) -> tuple[RemotePath, list[AnyPath]]:
    if not glob.has_magic(str(pattern.key)):
        return pattern, []
    top = next(folder for folder in pattern.parents if not glob.has_magic(str(folder.key)))
    parts = pattern.key.relative_to(top.key).parts
    while len(parts) > 1 and "[" in parts[0] and f"{parts[0]}/" in top.names():
        top, parts = top / parts[0], parts[1:]
    return top, list(top.glob("/".join(parts), unlisted))


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _is_literal(folder: Path, part: str) -> bool:
    return not glob.has_magic(part) or ("[" in part and os.path.lexists(folder / part))


def _expand(path: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    if not parts:
        if os.path.lexists(path):
            yield path
        return
    first, rest = parts[0], parts[1:]
    if not os.path.isdir(path):
        return
    if _is_literal(path, first):
        yield from _expand(path / first, rest)
    elif first == "**" and not rest:
        yield path
    elif first == "**":
        # The standard glob would follow a link to its own folder until the system refuses.
        for folder, _ in walk(path, repeats=splits_of_folders, skip_unreadable=True):
            yield from _expand(folder, rest)
    else:
        for match in (path / name for name in sorted(glob.glob(first, root_dir=path))):
            if rest:
                yield from _expand(match, rest)
            elif not _leads_back(match):
                yield match


def _leads_back(path: Path) -> bool:
    return os.path.islink(path) and Path(os.path.realpath(path.parent)).is_relative_to(
        os.path.realpath(path)
    )
