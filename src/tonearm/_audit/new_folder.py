"""An output folder that appears whole or not at all, and never over anything."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tonearm._errors import UsageError, printable
from tonearm._storage.places import local_path


def require_unused(path: Path) -> None:
    local_path(path, "The output")
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{printable(path)} already exists. Give a new name, or an empty folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    require_unused(path)
    # An empty folder may be a mount point or someone's working directory, so it is filled in place.
    holder = path if path.exists() else path.absolute().parent
    staging = holder / f".{path.absolute().name[:100]}.{os.urandom(6).hex()}.tmp"
    staging.mkdir(parents=True)
    try:
        yield staging
        if holder == path:
            for entry in staging.iterdir():
                entry.rename(path / entry.name)
        else:
            staging.rename(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
