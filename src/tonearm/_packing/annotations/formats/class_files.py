"""The files that name the classes of YOLO's labels and of masks."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tonearm._dataset.classes.names_file import read_names
from tonearm._dataset.locate.splits import exact_split
from tonearm._errors import TonearmError, option, printable
from tonearm._packing.numbering import tidy
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._storage.places import read_text

CLASS_FILE = re.compile(r"(classes|labels|class_names)\.txt|.*\.names|_darknet\.labels", re.I)
_YAML_SUFFIXES = (".yaml", ".yml")
# From labels/train or train/labels, a set's own folder is this far up.
_LEVELS_UP = 2


class YoloSettings(NamedTuple):
    # By the index in the text files.
    names: dict[int, str] | None = None
    source: str = ""
    keypoint_shape: tuple[int, int] | None = None
    # Pairs of a split and a path, as they are written.
    split_paths: tuple[tuple[str, str], ...] = ()
    flip_pairs: tuple[tuple[int, int], ...] = ()


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in _YAML_SUFFIXES


def find_yolo_settings(folders: Iterable[Path], given: Mapping[int, str] | None) -> YoloSettings:
    nearest = [_nearest_settings(folder, want_names=not given) for folder in sorted(folders)]
    shape = next(
        (found.keypoint_shape for near in nearest for found in near if found.keypoint_shape), None
    )
    pairs = next((found.flip_pairs for near in nearest for found in near if found.flip_pairs), ())
    if given:
        # Names that are numbered from 1 are of the labels as they will be stored.
        first = 0 if 0 in given else 1
        return YoloSettings(
            {n - first: name for n, name in given.items()},
            "the classes given",
            shape,
            flip_pairs=pairs,
        )
    named = [found for near in nearest for found in near if found.names]
    for other in named[1:]:
        if other.names != named[0].names:
            raise TonearmError(
                f"{printable(named[0].source)} and {printable(other.source)} name the classes "
                f"differently. Choose one with {option('classes')}."
            )
    return (named[0] if named else YoloSettings())._replace(keypoint_shape=shape, flip_pairs=pairs)


def find_yolo_yamls(folders: Iterable[Path]) -> list[YoloSettings]:
    return [one for folder in sorted(folders) for one in _nearest_settings(folder, False)]


def names_in_folders(folders: Iterable[Path]) -> dict[int, str] | None:
    paths = (path for folder in sorted(folders) for path in _files(folder))
    path = next((path for path in paths if CLASS_FILE.fullmatch(path.name)), None)
    return _read_class_file(path) if path else None


def _nearest_settings(folder: Path, want_names: bool) -> list[YoloSettings]:
    """Those of the nearest folder that has a data.yaml, and of any class files on the way."""
    found: list[YoloSettings] = []
    folder = Path(os.path.abspath(folder))
    for level, above in enumerate([folder, *folder.parents[:_LEVELS_UP]]):
        files = list(_files(above))
        yamls = [read_yaml(path) for path in files if is_yaml(path) and _is_settings(path)]
        # Only beside the labels is a labels.txt sure to be about them.
        lists = [
            YoloSettings(_read_class_file(path), str(path))
            for path in files
            if want_names and CLASS_FILE.fullmatch(path.name)
            if level == 0 or path.name.lower() != "labels.txt"
        ]
        if any(earlier.names for earlier in found):
            found += [settings._replace(names=None) for settings in yamls]
        else:
            found += yamls + lists
        if yamls:
            break
    return found


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*")):
        if (is_yaml(path) or CLASS_FILE.fullmatch(path.name)) and path.is_file():
            yield path


def _is_settings(path: Path) -> bool:
    """Other YAML files are left unparsed, so that a fault in one does no harm."""
    try:
        return (
            re.search(rb"""(?m)(^(\xef\xbb\xbf)?|[{,] *)["']?names["']? *:""", path.read_bytes())
            is not None
        )
    except OSError:
        return False


def _read_class_file(path: Path) -> dict[int, str]:
    read = read_names(path)
    pairs = read.items() if isinstance(read, dict) else enumerate(read)
    return {number: tidy(name) for number, name in pairs}


def read_yaml(path: Path) -> YoloSettings:
    import yaml

    try:
        # This loader builds only text, lists and dicts, so a class called "no" keeps its name.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = printable(" ".join(str(error).split()))
        raise TonearmError(f"{printable(path)} is not valid YAML: {cause}.") from None
    content = content if isinstance(content, dict) else {}
    names = content.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        _is_count(index) and isinstance(name, str) and name.strip() for index, name in names.items()
    ):
        raise TonearmError(
            f"{printable(path)}: names must be a list of names, or give a name for each number."
        )
    shape = content.get("kpt_shape")
    if shape is not None:
        is_pair = isinstance(shape, list) and len(shape) == 2
        if not is_pair or not _is_count(shape[0]) or shape[1] not in ("2", "3"):
            raise TonearmError(f"{printable(path)}: kpt_shape must be [points, 2] or [points, 3].")
        shape = int(shape[0]), int(shape[1])
    names = {int(index): tidy(name) for index, name in names.items()}
    return YoloSettings(names, str(path), shape, tuple(_split_paths(content)), _flip_pairs(content))


def _flip_pairs(content: Mapping[str, Any]) -> tuple[tuple[int, int], ...]:
    listed = content.get("flip_idx")
    mirrored = enumerate(listed if isinstance(listed, list) else [])
    return tuple((n, int(other)) for n, other in mirrored if _is_count(other) and n < int(other))


def _split_paths(content: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    root = content["path"] if isinstance(content.get("path"), str) else ""
    for key, value in content.items():
        for entry in value if isinstance(value, list) else [value]:
            if exact_split(key) and isinstance(entry, str) and entry not in ("", "null", "~"):
                yield exact_split(key), os.path.join(root, entry).replace("\\", "/")


def _is_count(text: Any) -> bool:
    is_number = isinstance(text, str) and re.fullmatch("[0-9]{1,9}", text)
    return bool(is_number) and int(text) < MAX_CLASSES - 1
