"""Walking a local folder, through links."""

import os
from collections.abc import Callable, Collection, Hashable, Iterator
from pathlib import Path

from tonearm._errors import unreadable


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
        below = sorted(e.name for e in entries if not e.name.startswith(".") and leads_to_folder(e))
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
