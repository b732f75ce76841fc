"""An output folder that appears whole or not at all, never over anything, and its files' names."""

import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tonearm._errors import UsageError, listing, printable, writing
from tonearm._files import exclusive
from tonearm._records.index_file import OWN_FOLDER
from tonearm._storage.places import local_path

# The names that `new_folder` and `replacing` write under, which a kill leaves behind.
_TEMPORARY = re.compile(r"\..*\.[0-9a-f]{12}\.tmp", re.DOTALL)


def is_unused(path: Path) -> bool:
    return not os.path.lexists(path) or (path.is_dir() and not _contents(path))


def _contents(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir() if not _is_temporary(entry))


def _is_temporary(entry: Path) -> bool:
    if entry.name == OWN_FOLDER and entry.is_dir():
        # All that a killed pack leaves, until its set is finished.
        return set(os.listdir(entry)) <= {"staging", "scratch"}
    return _TEMPORARY.fullmatch(entry.name) is not None


def require_unused(path: Path) -> None:
    local_path(path, "The output")
    if not is_unused(path):
        # They are named, since they may all be hidden.
        held = f", and holds {listing(_contents(path), 3)}" if path.is_dir() else ""
        raise UsageError(
            f"{printable(path)} already exists{held}. Give a new name, or an empty folder."
        )


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    require_unused(path)
    # An empty folder may be a mount point or someone's working directory, so it is filled in place.
    holder = path if path.exists() else path.absolute().parent
    staging = holder / f".{path.absolute().name[:100]}.{os.urandom(6).hex()}.tmp"
    with ExitStack() as stack:
        with writing(path):
            if holder == path:
                refusal = f"Another command is writing to {printable(path)}."
                stack.enter_context(exclusive(path, refusal))
                require_unused(path)
                _remove_abandoned(path)
            staging.mkdir(parents=True)
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        yield staging
        with writing(path):
            if holder == path:
                for entry in staging.iterdir():
                    entry.rename(path / entry.name)
            else:
                staging.rename(path)


def _remove_abandoned(folder: Path) -> None:
    """Only this folder's own staging: the lock says nothing of another output's."""
    own = f".{folder.absolute().name[:100]}."
    for entry in folder.iterdir():
        if entry.name.startswith(own) and _TEMPORARY.fullmatch(entry.name):
            shutil.rmtree(entry, ignore_errors=True)


class UniqueNames:
    """Gives each name once, even on a file system that ignores case and accents' encoding."""

    def __init__(self, *, distinct_stems: bool = False) -> None:
        """`distinct_stems` also keeps a.jpg from a.png, which would share the name of a mask."""
        self._uses: Counter[tuple[Path, str]] = Counter()
        self._distinct_stems = distinct_stems

    def claim(self, folder: Path, wanted: str, suffix: str = "") -> Path:
        plain = "".join(c if c.isprintable() and c not in '/\\:*?"<>|' else "_" for c in wanted)
        stem = plain.encode()[:180].decode(errors="ignore").strip(". ") or "_"
        compared = f"{stem}.png" if suffix and self._distinct_stems else stem + suffix
        key = folder, unicodedata.normalize("NFC", compared).casefold()
        self._uses[key] += 1
        if self._uses[key] > 1:
            return self.claim(folder, f"{stem[:40]}_{len(self._uses)}_{self._uses[key]}", suffix)
        return folder / (stem + suffix)


@dataclass(frozen=True)
class OutputFolder:
    """Files go to `staging`, which becomes `out` once all of them are written."""

    staging: Path
    out: Path

    def write(self, name: Path, content: bytes, mode: str = "xb") -> None:
        """`name` is relative to the folder."""
        path = self.staging / name
        with writing(self.out):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode) as file:
                file.write(content)
