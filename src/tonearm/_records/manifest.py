"""The manifest that marks a packed set as complete. docs/formats.md describes it."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._storage.places import AnyPath
from tonearm._storage.remote_path import RemotePath

# A set with a task has version 2, since a reader of version 1 would see no labels in it.
VERSIONS = (1, 2)
TASKS = ("multilabel", "regression")
# The features of a multi-label set.
TAG_IDS_KEY = "image/tags/id"
TAG_NAMES_KEY = "image/tags/name"
# Hidden, and so out of reach of other readers' globs.
OWN_FOLDER = ".tonearm"
MANIFEST = "manifest.json"
# A finished set waits here while its files move into place.
READY = PurePosixPath(OWN_FOLDER, "ready")


@dataclass(frozen=True)
class ShardEntry:
    name: str
    split: str
    records: int
    bytes: int


@dataclass(frozen=True)
class PackedTask:
    """What a set holds in place of one class an image."""

    # One of TASKS.
    kind: str
    # The name of each tag by its id, or the key of each value.
    names: tuple[str, ...]

    @property
    def value_keys(self) -> tuple[str, ...]:
        return self.names if self.kind == "regression" else ()


@dataclass(frozen=True)
class Manifest:
    layout: str
    shards: list[ShardEntry]
    # Paths from the set's folder of the other files that belong to it.
    side_files: list[str]
    task: PackedTask | None = None
    # The feature whose equal values share a split.
    group: str | None = None
    # What is added to the set is stored in the same way.
    max_side: int | None = None
    quality: int | None = None
    # How often it was added to, and the last of those times' files, in the order that they move in.
    appends: int | None = None
    added: list[str] | None = None

    @property
    def files(self) -> list[str]:
        return self.side_files + [shard.name for shard in self.shards]

    def to_json(self) -> str:
        stated = {key: value for key, value in asdict(self).items() if value is not None}
        return json.dumps({"version": 2 if self.task else 1, **stated}, indent=1) + "\n"


def read_manifest(holder: AnyPath) -> Manifest | None:
    """`holder` is the folder that the file itself lies in."""
    path = holder / MANIFEST
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] not in VERSIONS:
            raise TonearmError(
                f"{printable(path)} has version {stored['version']!r}, and this tonearm reads "
                f"up to {VERSIONS[-1]}. Upgrade tonearm."
            )
        task = _task(stored.get("task", {}), path) if stored["version"] > 1 else None
        shards = [from_stored(ShardEntry, shard) for shard in stored["shards"]]
        manifest = from_stored(Manifest, stored | {"shards": shards, "task": task})
        # Overwriting deletes these, so none may lead out of the set.
        if not all(map(_stays_inside, [*manifest.files, *(manifest.added or [])])):
            raise ValueError("it names a file outside its folder")
        numbers = manifest.max_side, manifest.quality, manifest.appends
        if not all(n is None or (isinstance(n, int) and n > 0) for n in numbers):
            raise ValueError("a count in it is not a whole number")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        # A store that may not be listed says this of whatever is absent.
        if isinstance(error, PermissionError) and isinstance(path, RemotePath):
            return None
        raise unreadable(path, error) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TonearmError(
            f"{printable(path)} is damaged ({printable(error)}). "
            "Delete it to read the shards as they are."
        ) from None
    return manifest


def _task(stored: dict[str, Any], path: AnyPath) -> PackedTask:
    if stored.get("kind") not in TASKS:
        raise TonearmError(f"{printable(path)} is for a task that is not known. Upgrade tonearm.")
    names = stored["names"]
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise ValueError("its task has no list of names")
    return PackedTask(stored["kind"], tuple(names))


def _stays_inside(name: str) -> bool:
    base = name.removeprefix(f"{OWN_FOLDER}/")
    return bool(base) and "/" not in base and not base.startswith(".")


def is_unfinished_append(folder: AnyPath, arriving: Manifest) -> bool:
    return any((folder / READY / last).is_file() for last in (arriving.added or [])[-1:])


def current_manifest(folder: AnyPath) -> Manifest | None:
    """That of the set which readers of the folder are to see."""
    arriving = read_manifest(folder / READY)
    if arriving and not is_unfinished_append(folder, arriving):
        return arriving
    return read_manifest(folder / OWN_FOLDER)


def files_in_transit(folder: AnyPath, listed: Collection[str]) -> tuple[list[AnyPath], set[str]]:
    """For a pack that is moving in, or stopped then: the set's shards, and names to pass over."""
    arriving = read_manifest(folder / READY)
    if arriving is None:
        return _missed_by_listing(folder, listed), set()
    if arriving.added:
        hidden = arriving.added if is_unfinished_append(folder, arriving) else []
        whole = [folder / shard.name for shard in arriving.shards if shard.name not in hidden]
        return whole, set(arriving.files)
    leaving = read_manifest(folder / OWN_FOLDER)
    waiting = (folder / READY / shard.name for shard in arriving.shards)
    shards = [path if path.is_file() else folder / path.name for path in waiting]
    return shards, {*arriving.files, *(leaving.files if leaving else [])}


def _missed_by_listing(folder: AnyPath, listed: Collection[str]) -> list[AnyPath]:
    """The folder may have been listed while an append, which has finished since, was moving in."""
    current = read_manifest(folder / OWN_FOLDER)
    if current is None or not current.added:
        return []
    missed = [folder / shard.name for shard in current.shards if shard.name not in listed]
    if missed and isinstance(folder, RemotePath):
        folder.catalogue.forget()
    return [shard for shard in missed if shard.is_file()]


def final_place(shard: AnyPath) -> AnyPath:
    in_transit = shard.parts[-3:-1] == READY.parts
    return shard.parents[2] / shard.name if in_transit else shard
