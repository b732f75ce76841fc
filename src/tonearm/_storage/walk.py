"""Walking a local folder, through links."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from tonearm._errors import unreadable


def walk(
    top: Path, *, repeats: bool, ignored: Collection[str] = (), leave_out: Path | None = None
) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Yield `top` and each folder below it that is not hidden, with its entries, depth first.

    A link back to a folder above is never followed. With `repeats`, a folder that several links
    lead to is given once for each. `ignored` holds names in lower case.
    """
    barred = set() if leave_out is None else {os.path.realpath(leave_out)}
    pending = [(top, barred)]
    while pending:
        folder, barred = pending.pop()
        real = os.path.realpath(folder)
        if folder is not top and real in barred:
            continue
        if repeats:
            barred = barred | {real}
        else:
            barred.add(real)
        entries = [entry for entry in _entries(folder) if entry.name.lower() not in ignored]
        yield folder, entries
        below = sorted(e.name for e in entries if not e.name.startswith(".") and leads_to_folder(e))
        pending += [(folder / name, barred) for name in reversed(below)]


def leads_to_folder(entry: os.DirEntry[str]) -> bool:
    """False for a link that leads in a circle, where `is_dir` raises."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scanned:
            return list(scanned)
    except OSError as error:
        # Only root may read this one, at the top of a disk.
        if folder.name == "lost+found":
            return []
        raise unreadable(folder, error) from None
