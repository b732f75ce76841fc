"""What TensorFlow Datasets records about each feature of classes or boxes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tonearm._errors import TonearmError, printable
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._storage.places import AnyPath, read_text

LABELS_SUFFIX = ".labels.txt"
# The levels that lie between features in the JSON. They differ between versions.
_WRAPPERS = {"featuresDict", "features", "feature", "content", "sequence", "optional", "classLabel"}


def feature_of_labels_file(name: str) -> str | None:
    """The key that a FEATURE.labels.txt is for, as `comparable` gives it."""
    is_labels_file = name.lower().endswith(LABELS_SUFFIX)
    return comparable(name[: -len(LABELS_SUFFIX)]) if is_labels_file else None


def comparable(key: str) -> str:
    """A file's name has a dot for a slash in a key, and a hyphen for a level of nesting."""
    return re.sub(r"[.-]", "/", key.lower())


def read_labels_file(path: AnyPath) -> dict[int, str]:
    """As TFDS reads it: every line that is not blank is a name, counting from 0."""
    return dict(enumerate(filter(None, map(str.strip, read_text(path).split("\n")))))


def described_classes(path: AnyPath, key: str) -> list[str] | int | None:
    """The names, or else the number of classes, that a JSON file gives for a feature."""
    nodes, wanted = _read_nodes(path, "classes="), _unwrapped(key)
    matching = [node for place, node in nodes if place == wanted]
    # Records that were written again may have the feature under a longer or shorter key.
    matching = matching or [node for place, node in nodes if place[-1:] == wanted[-1:]]
    found = list(filter(None, map(_classes_in, matching)))
    return found[0] if found and all(one == found[0] for one in found) else None


def described_box_format(path: AnyPath, key: str) -> str | None:
    """Such as "yxyx", which is what TFDS writes unless the description names another."""
    for place, node in _read_nodes(path, "targets="):
        kind = str(node.get("pythonClassName", node.get("type")))
        if place == _unwrapped(key) and kind.endswith(".BBoxFeature"):
            box = node.get("boundingBox")
            stated = box.get("bboxFormat") if isinstance(box, dict) else None
            return str(stated or "yxyx").lower().removeprefix("rel_")
    return None


def _read_nodes(path: AnyPath, argument: str) -> list[tuple[tuple[str, ...], dict[str, Any]]]:
    try:
        return list(_nodes(json.loads(read_text(path), object_pairs_hook=_without_repeats), ()))
    except (ValueError, RecursionError) as error:
        raise TonearmError(
            f"{printable(path)} is not valid JSON: {printable(error)}. "
            f"Correct it, or pass {argument}."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if members.setdefault(name, value) is not value and members[name] != value:
            raise ValueError(f"the key {name!r:.60} is given twice, with different values")
    return members


def _unwrapped(key: str) -> tuple[str, ...]:
    return tuple(part for part in key.split("/") if part not in _WRAPPERS)


def _nodes(tree: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    if isinstance(tree, dict):
        yield place, tree
        for name, value in tree.items():
            yield from _nodes(value, place + _unwrapped(name))


def _classes_in(node: dict[str, Any]) -> list[str] | int | None:
    names = node.get("names")
    if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
        return names
    count = str(node.get("numClasses", node.get("num_classes")))
    is_count = count.isdecimal() and len(count) < 10 and int(count) <= MAX_CLASSES
    return int(count) if is_count else None
