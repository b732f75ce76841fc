"""Class names in the files that lie beside shards."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tonearm._dataset.classes.names_file import read_names
from tonearm._dataset.labels import MOST_CLASSES
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._records.text import read_text
from tonearm._storage.places import AnyPath
from tonearm._storage.remote_path import RemotePath

_NAMES_FILE = re.compile(
    r"(.*labels?|classes|class_names|label_names)\.txt|.*\.names", re.IGNORECASE
)
_LABEL_MAP = re.compile(r".*label_?map.*\.(pbtxt|txt)", re.IGNORECASE)
_DESCRIBES_CLASSES = re.compile(
    rf"{_NAMES_FILE.pattern}|{_LABEL_MAP.pattern}|(features|dataset_info)\.json", re.IGNORECASE
)
_ITEM = re.compile(r"""item\s*\{((?:"[^"]*"|'[^']*'|[^}"'])*)\}""")
_FIELD = re.compile(r"""(\w+)\s*:\s*(?:"([^"]*)"|'([^']*)'|(\d{1,7}))""")


class Declared(NamedTuple):
    path: AnyPath
    # A list is of bare names, which may count from 0 or from 1.
    names: dict[int, str] | list[str]
    total: int | None = None


def describing_files(folder: AnyPath) -> list[AnyPath]:
    try:
        files: list[AnyPath] = [*folder.glob("[!.]*")]
        # A web server may list nothing, and still have the usual one.
        if not files and isinstance(folder, RemotePath):
            with suppress(PermissionError):
                files = [path for path in [folder / "labels.txt"] if path.is_file()]
    except OSError as error:
        raise unreadable(folder, error) from None
    return sorted(path for path in files if _DESCRIBES_CLASSES.fullmatch(path.name))


def declared_classes(folders: Sequence[AnyPath], key: str) -> Declared | None:
    """`key` is the label's feature."""
    for folder in folders:
        files = describing_files(folder)
        by_name = {path.name.lower(): path for path in files}
        if path := by_name.get("labels.txt"):
            return Declared(path, read_names(path))
        # TensorFlow Datasets always counts from 0.
        if path := by_name.get(f"{key.replace('/', '-').lower()}.labels.txt"):
            return Declared(path, dict(enumerate(read_text(path).strip().split("\n"))))
        if described := _from_tfds(by_name, key):
            return described
        maps = [path for path in files if _LABEL_MAP.fullmatch(path.name)]
        if len(maps) == 1 and (names := _from_label_map(maps[0])):
            return Declared(maps[0], names)
        lists = [path for path in files if _NAMES_FILE.fullmatch(path.name)]
        if len(lists) == 1:
            return Declared(lists[0], read_names(lists[0]))
    return None


def _from_label_map(path: AnyPath) -> dict[int, str]:
    names = {}
    for item in _ITEM.findall(read_text(path)):
        fields = {name: "".join(values) for name, *values in _FIELD.findall(item)}
        if fields.get("id", "").isdecimal() and (
            name := fields.get("display_name", fields.get("name"))
        ):
            names[int(fields["id"])] = name
    return names


def _from_tfds(files: dict[str, AnyPath], key: str) -> Declared | None:
    for path in filter(None, map(files.get, ("features.json", "dataset_info.json"))):
        try:
            for feature in _under(json.loads(read_text(path)), key.rpartition("/")[2]):
                names = next(_under(feature, "names"), None)
                if isinstance(names, list) and names and all(isinstance(n, str) for n in names):
                    return Declared(path, dict(enumerate(names)))
                for count in (*_under(feature, "numClasses"), *_under(feature, "num_classes")):
                    if str(count).isdecimal() and int(count) <= MOST_CLASSES:
                        return Declared(path, {}, int(count))
        except (ValueError, RecursionError) as error:
            raise TonearmError(
                f"{printable(path)} is not valid JSON: {error}. Mend it, or pass classes=."
            ) from None
    return None


def _under(tree: Any, name: str) -> Iterator[Any]:
    """Every value with that name, at any depth. The nesting differs between versions."""
    if isinstance(tree, dict):
        if name in tree:
            yield tree[name]
        for value in tree.values():
            yield from _under(value, name)
