"""Putting a new set in place, so that at every moment the folder holds one whole set or none.

The set is built in a hidden folder. One step makes it the current set: a rename, or in a bucket,
the upload of its manifest. Readers follow it from then on while its files move into place.

An append replaces no shard, so readers follow the earlier set until its last file has moved.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tonearm._errors import TonearmError, UsageError, listing, option, printable
from tonearm._files import exclusive
from tonearm._parallel import ordered_map
from tonearm._records.index_file import OWN_FOLDER
from tonearm._sources.manifest import MANIFEST, READY, Manifest, is_unfinished_append, read_manifest
from tonearm._storage.places import AnyPath, move, publishing, remove_tree
from tonearm._storage.remote_path import RemotePath

_LITTER = {OWN_FOLDER, ".DS_Store", "lost+found"}
# What `replacing` leaves when its process is killed.
_TEMPORARY = re.compile(r"\..+\.[0-9a-f]{12}\.tmp", re.DOTALL)
_COPIES_AT_ONCE = 16


class Output:
    """`scratch` is for a source's temporary files."""

    def __init__(self, folder: AnyPath, staging: AnyPath, scratch: Path) -> None:
        self.folder = folder
        self.staging = staging
        self.scratch = scratch
        self._own = folder / OWN_FOLDER
        self._ready = folder / READY

    def require_free(self, names: list[str]) -> None:
        earlier = read_manifest(self._own)
        ours = set(earlier.files if earlier else [])
        present = {path.name for path in self.folder.iterdir()}
        if theirs := [name for name in names if name in present - ours]:
            raise UsageError(
                f"{printable(self.folder)} holds {listing(theirs, 3)}, which tonearm did not write "
                "and will not replace. Move that away, or choose another folder."
            )

    def publish(self, manifest: Manifest) -> None:
        if isinstance(self.folder, RemotePath):
            self.folder.catalogue.forget()
        self.require_free(manifest.files)
        with publishing(self.staging / MANIFEST) as file:
            file.write(manifest.to_json().encode())
        if isinstance(self.staging, Path):
            _sync_folder(self.staging)
            move(self.staging, self._ready)
            _sync_folder(self._own)
        self._move_in()

    def recover(self) -> None:
        """Leaves the set that readers have seen since a pack stopped. Safe to stop and repeat."""
        arriving = read_manifest(self._ready)
        if arriving and is_unfinished_append(self.folder, arriving):
            current = read_manifest(self._own)
            for name in set(arriving.added or []) - set(current.files if current else []):
                (self.folder / name).unlink(missing_ok=True)
            _sync_folder(self.folder)
            (self._ready / MANIFEST).unlink(missing_ok=True)
        self._move_in()

    def _move_in(self) -> None:
        if arriving := read_manifest(self._ready):
            leaving = read_manifest(self._own)
            for name in set(leaving.files if leaving else []) - set(arriving.files):
                (self.folder / name).unlink(missing_ok=True)
            threads = 1 if isinstance(self.folder, Path) else _COPIES_AT_ONCE
            *names, last = arriving.added or arriving.files
            list(ordered_map(self._move_one, names, threads, "tonearm-move"))
            _sync_folder(self.folder)
            self._move_one(last)
            _sync_folder(self.folder)
            move(self._ready / MANIFEST, self._own / MANIFEST)
        remove_tree(self._ready)

    def _move_one(self, name: str) -> None:
        if (self._ready / name).is_file():
            move(self._ready / name, self.folder / name)

    def tidy(self) -> None:
        # In a bucket, the set is staged where it will wait, and may be the current one by now.
        if self.staging != self._ready or not read_manifest(self._ready):
            remove_tree(self.staging)

    def require_unused(self) -> None:
        names = {path.name for path in self.folder.iterdir()} - _LITTER
        present = sorted(name for name in names if not _TEMPORARY.fullmatch(name))
        if present or (self._ready / MANIFEST).is_file():
            held = listing(present, 3) or "a packed set"
            raise UsageError(
                f"{printable(self.folder)} already exists, and holds {held}. "
                f"Choose another folder, or pass {option('overwrite', True)} to replace a set that "
                f"tonearm packed, or {option('append', True)} to add to it."
            )


@contextmanager
def open_output(folder: AnyPath, overwrite: bool) -> Iterator[Output]:
    if isinstance(folder, RemotePath) and folder.store.is_web:
        raise UsageError(f"{printable(folder)} is on a web server, which can only be read.")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{printable(folder)} is a file. The output must be a folder.")
    opened = _local(folder, overwrite) if isinstance(folder, Path) else _remote(folder, overwrite)
    with opened as output:
        output.recover()
        output.tidy()
        try:
            if isinstance(output.staging, Path):
                (output.staging / OWN_FOLDER).mkdir(parents=True)
            yield output
        finally:
            with suppress(OSError, TonearmError):
                output.tidy()


@contextmanager
def _local(folder: Path, overwrite: bool) -> Iterator[Output]:
    # Scratch is on the disk that was chosen for having room.
    own = folder.absolute() / OWN_FOLDER
    output = Output(folder, own / "staging", own / "scratch")
    if folder.exists() and not overwrite:
        output.require_unused()
    for path in (own, own / "staging", output.scratch, folder / READY):
        if path.is_symlink():
            raise UsageError(f"{printable(path)} is a link, which tonearm never makes. Remove it.")
    created = [path for path in (own, folder, *folder.parents) if not path.exists()]
    try:
        own.mkdir(parents=True, exist_ok=True)
        with exclusive(own, f"Another pack is writing to {printable(folder)}."):
            remove_tree(output.scratch)
            output.scratch.mkdir()
            try:
                yield output
            finally:
                remove_tree(output.scratch)
    finally:
        # Only what is still empty goes.
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _remote(folder: RemotePath, overwrite: bool) -> Iterator[Output]:
    with tempfile.TemporaryDirectory(prefix="tonearm-") as scratch:
        output = Output(folder, folder / READY, Path(scratch))
        if not overwrite:
            output.require_unused()
        yield output


def _sync_folder(folder: AnyPath) -> None:
    if isinstance(folder, Path):
        descriptor = os.open(folder, os.O_RDONLY)
        # Some network file systems refuse, and order their renames anyway.
        with suppress(OSError):
            os.fsync(descriptor)
        os.close(descriptor)
