"""Class names in the files that lie beside shards."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tonearm._dataset.classes.names_file import is_per_record, read_names
from tonearm._dataset.classes.tfds_features import (
    comparable,
    described_box_format,
    described_classes,
    feature_of_labels_file,
    read_labels_file,
)
from tonearm._dataset.locate.tfds import SHARD_NAME
from tonearm._errors import TonearmError, unreadable
from tonearm._schema.label_map import label_map_names
from tonearm._storage.places import AnyPath, file_info
from tonearm._storage.remote_path import RemotePath

_NAMES_FILE = re.compile(
    r"(.*labels?|classes|class_names|label_names)\.txt|.*\.names", re.IGNORECASE
)
_LABEL_MAP = re.compile(r".*label_?map.*\.(pbtxt|txt)", re.IGNORECASE)
_MAX_BYTES_TO_COMPARE = 1 << 20
_TFDS_DESCRIPTIONS = ("features.json", "dataset_info.json")
_DESCRIBES_CLASSES = re.compile(
    rf"{_NAMES_FILE.pattern}|{_LABEL_MAP.pattern}|(features|dataset_info)\.json", re.IGNORECASE
)


class Declared(NamedTuple):
    path: AnyPath
    # A list is of bare names, which may count from 0 or from 1.
    names: dict[int, str] | list[str]
    total: int | None = None

    def is_for(self, key: str) -> bool:
        """Whether the file is about this very feature, rather than about labels in general."""
        name = self.path.name
        return name.lower() in _TFDS_DESCRIPTIONS or comparable(key) in comparable(name)


def describing_files(folder: AnyPath) -> list[AnyPath]:
    return _describing(_listed(folder))


def declared_classes(
    folders: Sequence[AnyPath], key: str, features: Collection[str] = ()
) -> Declared | None:
    """`key` is the label's feature. A file that is named for another of `features` is not its."""
    for folder in folders:
        if declared := _declared_in(_listed(folder), key, features):
            return declared
    return None


def declared_box_format(folders: Sequence[AnyPath], key: str) -> str | None:
    paths = (path for folder in folders for path in describing_files(folder))
    descriptions = (path for path in paths if path.name.lower() in _TFDS_DESCRIPTIONS)
    return next(filter(None, (described_box_format(path, key) for path in descriptions)), None)


def _listed(folder: AnyPath) -> list[AnyPath]:
    try:
        files: list[AnyPath] = [*folder.glob("[!.]*")]
        # A web server may list nothing, and still have the usual one.
        if not files and isinstance(folder, RemotePath):
            with suppress(PermissionError):
                files = [path for path in [folder / "labels.txt"] if path.is_file()]
    except OSError as error:
        raise unreadable(folder, error) from None
    return files


def _describing(files: list[AnyPath]) -> list[AnyPath]:
    named = (path for path in files if _DESCRIBES_CLASSES.fullmatch(path.name))
    # Reading a pipe would wait for ever.
    return sorted(path for path in named if not (isinstance(path, Path) and path.is_fifo()))


def _declared_in(listed: list[AnyPath], key: str, features: Collection[str]) -> Declared | None:
    files = _describing(listed)
    by_name = {path.name.lower(): path for path in files}
    by_feature = {feature_of_labels_file(path.name): path for path in files}
    own = by_feature.get(comparable(key))
    has_several_features = len(by_feature.keys() - {None}) > 1
    if (path := by_name.get("labels.txt")) and not (own and has_several_features):
        return Declared(path, read_names(path))
    if own:
        return Declared(own, read_labels_file(own))
    descriptions = [by_name[name] for name in _TFDS_DESCRIPTIONS if name in by_name]
    for path in descriptions:
        described = described_classes(path, key)
        if isinstance(described, list):
            return Declared(path, dict(enumerate(described)))
        if described:
            return Declared(path, {}, described)
    maps = [path for path in files if _LABEL_MAP.fullmatch(path.name)]
    if len(maps) == 1 and (names := label_map_names(maps[0])):
        return Declared(maps[0], names)
    lists = _lists_in(listed, key, features)
    return Declared(lists[0], read_names(lists[0])) if len(lists) == 1 else None


def rival_lists(folder: AnyPath, key: str, features: Collection[str]) -> list[AnyPath]:
    """Lists of class names that differ, of which none is more the label's than another."""
    found = {}
    for path in _lists_in(_listed(folder), key, features):
        with suppress(TonearmError, OSError):
            if file_info(path).size > _MAX_BYTES_TO_COMPARE:
                continue
            stored = read_names(path)
            numbered = stored if isinstance(stored, dict) else dict(enumerate(stored))
            names = [numbered[label] for label in sorted(numbered)]
            if not is_per_record(names) and not all(map(str.isdigit, names)):
                found[path] = tuple(names)
    return list(found) if len(set(found.values())) > 1 else []


def _lists_in(listed: list[AnyPath], key: str, features: Collection[str]) -> list[AnyPath]:
    files = _describing(listed)
    is_described = any(path.name.lower() in _TFDS_DESCRIPTIONS for path in files)
    is_tfds = is_described or any(SHARD_NAME.fullmatch(path.name) for path in listed)
    return [
        path
        for path in files
        if _NAMES_FILE.fullmatch(path.name)
        and not _is_for_another_feature(path.name, key, features, is_tfds)
    ]


def _is_for_another_feature(name: str, key: str, features: Collection[str], is_tfds: bool) -> bool:
    """Outside TFDS, the first part of flowers.labels.txt may be the set's own name."""
    feature = feature_of_labels_file(name)
    if feature is None:
        return False
    if is_tfds or feature in map(comparable, features):
        return True
    return feature.endswith("label") and not comparable(key).endswith(f"/{feature}")
