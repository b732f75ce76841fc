"""The manifest that marks a packed set as complete. docs/formats.md describes it."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from tonearm import targets
from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._records.features import IMAGE_KEY, LABEL_KEY, TAG_IDS_KEY
from tonearm._records.index_file import OWN_FOLDER
from tonearm._schema.class_files import NAMES_FILE, read_class_file
from tonearm._schema.class_map import ClassMap
from tonearm._schema.schema import Declared, Schema
from tonearm._storage.places import AnyPath, by_folder
from tonearm._storage.remote_path import RemotePath

VERSIONS = (1, 2, 3)
# The keys of the image, its height, width and channels, and its label.
LAYOUTS = {
    "slim": (IMAGE_KEY, "image/height", "image/width", "image/channels", LABEL_KEY),
    "raw": ("image_raw", "height", "width", "depth", "label"),
    "scene": ("image", "h", "w", "c", "label"),
}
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
class Manifest:
    layout: str
    shards: list[ShardEntry]
    # Paths from the set's folder of the other files that belong to it.
    side_files: list[str]
    # Version 3 has a schema. Version 2 has only a task, with its "kind" and its "names".
    schema: Schema | None = None
    task: Mapping[str, Any] | None = None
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
        assert self.schema is not None
        stored = vars(self) | {
            "shards": list(map(asdict, self.shards)),
            "schema": self.schema.to_dict(),
        }
        present = {key: value for key, value in stored.items() if value is not None}
        return json.dumps({"version": VERSIONS[-1], **present}, indent=1) + "\n"

    def declared(self, folder: AnyPath) -> Declared:
        if self.schema:
            classes = self.schema.classes
            if NAMES_FILE in self.side_files and self.schema.label:
                classes = _renamed(classes, folder / NAMES_FILE)
            return replace(Declared.of(self.schema), classes=classes)
        declared = Declared(image_key=LAYOUTS[self.layout][0], pixel_order="HWC")
        if self.task is None:
            return declared
        names = self.task["names"]
        if self.task["kind"] == "regression":
            return replace(declared, label=False, targets={"values": targets.Values(tuple(names))})
        tags = targets.MultiLabel(TAG_IDS_KEY, classes=names, form="ids")
        return replace(declared, label=False, targets={"labels": tags})


def _renamed(classes: ClassMap, path: AnyPath) -> ClassMap:
    """Classes may be renamed by editing the file, so long as no name moves to another number."""
    with suppress(TonearmError):
        edited = read_class_file(path).classes
        moved = any(old != new for old, new in classes.matches(edited).items())
        if edited.names.keys() == classes.names.keys() and not moved:
            return ClassMap(edited.names, classes.count)
    return classes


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
        task = _checked_task(stored["task"]) if stored["version"] == 2 else None
        schema = Schema.from_dict(stored["schema"]) if stored["version"] > 2 else None
        if stored["layout"] not in LAYOUTS:
            raise ValueError("its layout is not known")
        shards = [from_stored(ShardEntry, shard) for shard in stored["shards"]]
        manifest = from_stored(
            Manifest, stored | {"shards": shards, "task": task, "schema": schema}
        )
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


def _checked_task(stored: dict[str, Any]) -> dict[str, Any]:
    names = stored["names"]
    if stored["kind"] not in ("multilabel", "regression"):
        raise ValueError("its task is not known")
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise ValueError("its task has no list of names")
    return stored


def manifests_of(shards: Iterable[AnyPath]) -> dict[AnyPath, Manifest]:
    """Of those of these shards' folders that hold a packed set."""
    folders = by_folder(map(final_place, shards))
    return {folder: found for folder in folders if (found := current_manifest(folder))}


def packed_splits(shards: Iterable[AnyPath]) -> dict[AnyPath, str]:
    """The split of every shard that should be in these shards' folders, by its final path."""
    manifests = manifests_of(shards).items()
    return {folder / e.name: e.split for folder, found in manifests for e in found.shards}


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
