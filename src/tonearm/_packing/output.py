"""Putting a new set in place, so that at every moment the folder holds one whole set or none.

The set is built in a hidden folder. One rename makes it the current set, and readers follow it
from then on while its files move into place, the manifest last.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tonearm._errors import UsageError, listing, printable
from tonearm._files import exclusive, replacing
from tonearm._records.manifest import MANIFEST, OWN_FOLDER, READY, Manifest, read_manifest

_LITTER = {OWN_FOLDER, ".DS_Store", "lost+found"}


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own = folder / OWN_FOLDER
        self.staging = self._own / "staging"
        # For a source's temporary files, which are on the disk that was chosen for having room.
        self.scratch = self._own / "scratch"

    def require_free(self, names: list[str]) -> None:
        earlier = read_manifest(self._own)
        ours = set(earlier.files if earlier else [])
        if theirs := [n for n in names if n not in ours and os.path.lexists(self.folder / n)]:
            raise UsageError(
                f"{printable(self.folder)} holds {listing(theirs, 3)}, which tonearm did not write "
                "and will not replace. Move that away, or choose another folder."
            )

    def publish(self, manifest: Manifest) -> None:
        self.require_free(manifest.files)
        with replacing(self.staging / MANIFEST) as file:
            file.write(manifest.to_json().encode())
        _sync_folder(self.staging)
        self.staging.rename(self.folder / READY)
        _sync_folder(self._own)
        self._move_in()

    def _move_in(self) -> None:
        """Safe to repeat after stopping at any point."""
        ready = self.folder / READY
        if arriving := read_manifest(ready):
            leaving = read_manifest(self._own)
            for name in set(leaving.files if leaving else []) - set(arriving.files):
                (self.folder / name).unlink(missing_ok=True)
            for name in arriving.files:
                if (ready / name).exists():
                    (ready / name).replace(self.folder / name)
            _sync_folder(self.folder)
            (ready / MANIFEST).replace(self._own / MANIFEST)
        shutil.rmtree(ready, ignore_errors=True)

    def _tidy(self) -> None:
        for folder in (self.staging, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)

    def _require_unused(self) -> None:
        present = sorted({path.name for path in self.folder.iterdir()} - _LITTER)
        if present or (self.folder / READY / MANIFEST).exists():
            held = listing(present, 3) or "a packed set"
            raise UsageError(
                f"{printable(self.folder)} already exists, and holds {held}. "
                "Choose another folder, or pass --overwrite to replace a set that tonearm packed."
            )


@contextmanager
def open_output(folder: Path, overwrite: bool) -> Iterator[Output]:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{printable(folder)} is a file. The output must be a folder.")
    output = Output(folder)
    if folder.exists() and not overwrite:
        output._require_unused()
    created = [path for path in (output._own, folder, *folder.parents) if not path.exists()]
    try:
        output._own.mkdir(parents=True, exist_ok=True)
        with exclusive(output._own, f"Another pack is writing to {printable(folder)}."):
            output._move_in()
            output._tidy()
            try:
                (output.staging / OWN_FOLDER).mkdir(parents=True)
                output.scratch.mkdir()
                yield output
            finally:
                output._tidy()
    finally:
        # Only what is still empty goes.
        for path in created:
            with suppress(OSError):
                path.rmdir()


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    # Some network file systems refuse, and order their renames anyway.
    with suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)
