"""The user's cache folder and its entries. An entry is the files that share one name."""

import errno
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from tonearm import _checks
from tonearm._errors import printable

DEFAULT_LIMIT = "100 GB"
# Nothing else is counted or deleted, since the folder may be one that the user also uses.
_OURS = re.compile(r"\.?([0-9a-f]{32})\.(index|records|points|mirror|seek)(\.[0-9a-f]+\.tmp)?")
# For a user with no home folder. Every look into it is a miss, and not even root can write there.
_NOWHERE = Path(os.devnull, "tonearm")


def cache_folder() -> Path:
    chosen = os.environ.get("TONEARM_CACHE_DIR")
    try:
        folder = Path(os.path.expanduser(chosen or platformdirs.user_cache_dir("tonearm")))
    except RuntimeError:
        return _NOWHERE
    return _NOWHERE if folder.parts[:1] == ("~",) else folder.absolute()


def shown_cache_folder() -> str:
    folder = cache_folder()
    return "the cache folder" if folder == _NOWHERE else printable(folder)


def make_cache_folder() -> Path:
    folder = cache_folder()
    if folder == _NOWHERE:
        raise FileNotFoundError(errno.ENOENT, "this user has no home folder", "~")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_limit() -> int:
    limit = os.environ.get("TONEARM_CACHE_LIMIT") or DEFAULT_LIMIT
    return _checks.byte_count("TONEARM_CACHE_LIMIT", limit)


@dataclass
class CachedFiles:
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    last_used: float = 0

    def delete(self) -> None:
        for path in self.files:
            with suppress(FileNotFoundError):
                os.unlink(path)


def cached_files() -> dict[str, CachedFiles]:
    found: defaultdict[str, CachedFiles] = defaultdict(CachedFiles)
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(cache_folder()) as entries:
        for entry in entries:
            if ours := _OURS.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    status, cached = entry.stat(), found[ours[1]]
                    cached.files.append(entry.path)
                    cached.bytes += status.st_size
                    cached.last_used = max(cached.last_used, status.st_mtime)
    return dict(found)
