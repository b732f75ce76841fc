"""The manifest that marks a packed set as complete. docs/formats.md describes it."""

import json
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath

from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._storage.places import AnyPath
from tonearm._storage.remote_path import RemotePath

VERSION = 1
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
class Manifest:
    layout: str
    shards: list[ShardEntry]
    # Paths from the set's folder of the other files that belong to it.
    side_files: list[str]

    @property
    def files(self) -> list[str]:
        return self.side_files + [shard.name for shard in self.shards]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"


def read_manifest(holder: AnyPath) -> Manifest | None:
    """`holder` is the folder that the file itself lies in."""
    path = holder / MANIFEST
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != VERSION:
            raise TonearmError(
                f"{printable(path)} has version {stored['version']!r}, and this tonearm reads "
                f"{VERSION}. Upgrade tonearm."
            )
        shards = [from_stored(ShardEntry, shard) for shard in stored["shards"]]
        manifest = Manifest(stored["layout"], shards, stored["side_files"])
        # Overwriting deletes these, so none may lead out of the set.
        if not all(map(_stays_inside, manifest.files)):
            raise ValueError("it names a file outside its folder")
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


def _stays_inside(name: str) -> bool:
    base = name.removeprefix(f"{OWN_FOLDER}/")
    return bool(base) and "/" not in base and not base.startswith(".")


def files_in_transit(folder: AnyPath) -> tuple[list[AnyPath], set[str]]:
    """For a pack that stopped while moving in: where its files are, and the names to pass over."""
    arriving = read_manifest(folder / READY)
    if arriving is None:
        return [], set()
    leaving = read_manifest(folder / OWN_FOLDER)
    waiting = (folder / READY / shard.name for shard in arriving.shards)
    shards = [path if path.is_file() else folder / path.name for path in waiting]
    return shards, {*arriving.files, *(leaving.files if leaving else [])}


def final_place(shard: AnyPath) -> AnyPath:
    in_transit = shard.parts[-3:-1] == READY.parts
    return shard.parents[2] / shard.name if in_transit else shard
