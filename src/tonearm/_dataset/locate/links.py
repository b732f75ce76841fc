"""Links, pipes and other things that have a shard's name but are not simply a file."""

import errno
import os
import re
import stat
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from tonearm._dataset.locate.splits import UNNAMED
from tonearm._errors import TonearmError, printable, unreadable, warn
from tonearm._storage.places import AnyPath


def require_plain_files(paths: Iterable[AnyPath]) -> None:
    """Opening a pipe would wait for ever, so this comes before any read."""
    for path in paths:
        plain_file_identity(path)


def plain_file_identity(path: AnyPath) -> Hashable:
    """The same for every name of one file. What is not a plain file is refused."""
    if not isinstance(path, Path):
        return path
    try:
        status = path.stat()
    except OSError as error:
        if os.path.islink(path):
            raise TonearmError(f"{_broken_link(path, error)}.") from None
        raise unreadable(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        kind = "a pipe" if stat.S_ISFIFO(status.st_mode) else "not a regular file"
        raise TonearmError(
            f"{printable(path)} is {kind}, and records are read only from files. Save them "
            "to a file, and give that. GZIP and ZLIB files are read as they are."
        )
    # Some file systems give every file the inode 0.
    if not status.st_ino or not status.st_size:
        return path
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def warn_of_broken_links(others: Iterable[AnyPath]) -> None:
    """A link with no extension may have led to a split's folder, on a disk that is not mounted."""
    for path in others:
        if isinstance(path, Path) and not path.suffix[1:2].isalpha() and path.is_symlink():
            try:
                path.stat()
            except OSError as error:
                warn(f"{_broken_link(path, error)}. If it pointed to shards, they are missing.")
                return


def _broken_link(path: Path, error: OSError) -> str:
    causes = {errno.ELOOP: "leads in a circle", errno.ENOENT: "does not exist"}
    cause = causes.get(error.errno or 0, f"cannot be read ({error.strerror})")
    return f"{printable(path)} is a link to {printable(os.readlink(path))}, which {cause}"


def without_repeats(groups: dict[str, list[AnyPath]]) -> dict[str, list[AnyPath]]:
    """Each file once in a split. A name that shows no split yields to one that does."""
    identity = {shard: _identity(shard) for group in groups.values() for shard in group}
    if len(set(identity.values())) == len(identity):
        return groups
    _warn_of_overlap(groups, identity)
    named = {identity[shard] for name in groups.keys() - {UNNAMED} for shard in groups[name]}
    kept = {}
    for name, group in groups.items():
        best: dict[Hashable, AnyPath] = {}
        for shard in sorted(group, key=_preference):
            if name != UNNAMED or identity[shard] not in named:
                best.setdefault(identity[shard], shard)
        if best:
            kept[name] = [
                shard
                for shard in group
                if (first := best.get(identity[shard])) and _is_counted(shard, first)
            ]
    return kept


def _warn_of_overlap(groups: dict[str, list[AnyPath]], identity: dict[AnyPath, Hashable]) -> None:
    training = {identity[shard]: shard for shard in groups.get("train", [])}
    for name in ("validation", "dev", "eval", "test"):
        for shard in groups.get(name, []):
            if identity[shard] in training:
                warn(
                    f"{printable(shard)} and {printable(training[identity[shard]])} are one file, "
                    f"so the {name} split holds training records. Remove the link."
                )
                return


def warn_of_repeats(shards: Sequence[AnyPath], identities: Sequence[Hashable]) -> None:
    """For repeats that may be meant: those in a list, and those that are numbered as shards."""
    first: dict[Hashable, AnyPath] = {}
    for shard, identity in zip(shards, identities, strict=True):
        if (earlier := first.setdefault(identity, shard)) != shard:
            warn(
                f"{printable(shard)} and {printable(earlier)} are one file, so its records are "
                "read more than once. Leave one of them out."
            )
            return


def _is_counted(shard: AnyPath, first: AnyPath) -> bool:
    """Numbering links of one kind as the shards of a set is a way to repeat a file on purpose."""
    return (
        shard.parent == first.parent
        and re.sub(r"\d+", "0", shard.name) == re.sub(r"\d+", "0", first.name)
        and _preference(shard) == _preference(first)
    )


def _preference(shard: AnyPath) -> tuple[bool, bool]:
    """A member of a numbered series comes first, then a file's own name."""
    return "-of-" not in shard.name, isinstance(shard, Path) and shard.is_symlink()


def _identity(path: AnyPath) -> Hashable:
    """A file is refused only if its split is opened."""
    try:
        return plain_file_identity(path)
    except TonearmError:
        return path
