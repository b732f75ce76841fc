"""The file that names a packed set's classes: labels.txt, or for objects, a label map."""

from collections.abc import Mapping

from tonearm._dataset.classes.names_file import is_per_record
from tonearm._errors import TonearmError, listing, option

NAMES_FILE = "labels.txt"
LABEL_MAP_FILE = "label_map.pbtxt"
BACKGROUND = "background"


def name_problem(name: str) -> str | None:
    """Why a line of UTF-8 text could not hold this name."""
    if "\0" in name:
        return "it holds a zero byte"
    if any("\ud800" <= character <= "\udfff" for character in name):
        return "it is not valid UTF-8"
    if not name or name != name.strip() or "\n" in name or "\r" in name:
        return "it is blank, or has a line break or outer spaces"
    return None


def names_text(classes: Mapping[int, str], *, only_copy: bool) -> bytes:
    """`only_copy` says that the records themselves will hold no names."""
    if only_copy and classes and is_per_record(list(classes.values())):
        raise TonearmError(
            f"The classes ({listing(classes.values(), 3)}) look like file names, or repeat, so a "
            f"reader would ignore {NAMES_FILE}. Rename them, or pass {option('layout', 'slim')}, "
            "which keeps each record's class with it."
        )
    _check_names(classes, NAMES_FILE)
    return "".join(f"{number}:{name}\n" for number, name in sorted(classes.items())).encode()


def feature_names_file(key: str, classes: Mapping[int, str]) -> dict[str, bytes]:
    """As TensorFlow Datasets names one feature's classes, for a set that has several kinds."""
    file = f"{key.replace('/', '.')}.{NAMES_FILE}"
    _check_names(classes, file)
    names = (classes.get(number, str(number)) for number in range(max(classes) + 1))
    return {file: "".join(f"{name}\n" for name in names).encode()}


def label_map_text(classes: Mapping[int, str]) -> bytes:
    """In the form that TensorFlow's Object Detection API reads."""
    _check_names(classes, LABEL_MAP_FILE)
    items = []
    for number, name in sorted(classes.items()):
        fields = [f"id: {number}", f"name: {_quoted(name)}"]
        if number == 0 and name != BACKGROUND:
            # The API refuses a map in which 0 has any other name.
            fields[1:] = [f"name: {_quoted(BACKGROUND)}", f"display_name: {_quoted(name)}"]
        items.append("item {\n" + "".join(f"  {field}\n" for field in fields) + "}\n")
    return "".join(items).encode()


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _check_names(classes: Mapping[int, str], file: str) -> None:
    for number, name in classes.items():
        if problem := name_problem(name):
            raise TonearmError(
                f"Class {number} is called {name!r:.60}, which {file} cannot hold: {problem}."
            )
