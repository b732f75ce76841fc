"""Files that name classes: lists of names, label maps, and what TensorFlow Datasets writes."""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tonearm._errors import TonearmError, option, printable, unreadable
from tonearm._image_formats import has_image_suffix
from tonearm._schema.class_map import MAX_CLASSES, ClassMap, tidy
from tonearm._storage.places import AnyPath, file_info, read_text

NAMES_FILE = "labels.txt"
LABEL_MAP_FILE = "label_map.pbtxt"
BACKGROUND = "background"
_MAX_BYTES = 256 << 20
_MAX_LABEL_MAP_BYTES = 8 << 20
_TFDS_SUFFIX = ".labels.txt"
_TFDS_DESCRIPTIONS = ("features.json", "dataset_info.json")
_LABEL_MAP = re.compile(r".*label_?map.*\.(pbtxt|txt)", re.IGNORECASE)
_OTHER_LIST = re.compile(
    r"(.*labels?|classes|class_names|label_names)\.txt|.*\.names", re.IGNORECASE
)


class ClassFile(NamedTuple):
    path: AnyPath
    classes: ClassMap
    # False for a bare list, in which line N is class N.
    has_ids: bool = True

    def is_for(self, key: str) -> bool:
        """Whether the file is about this very feature, rather than about labels in general."""
        name = self.path.name
        return name.lower() in _TFDS_DESCRIPTIONS or _comparable(key) in _comparable(name)


# Finding the file.


def is_tfds_file(path: AnyPath) -> bool:
    return path.name.lower() in _TFDS_DESCRIPTIONS or path.name.lower().endswith(_TFDS_SUFFIX)


def class_files(folders: Sequence[AnyPath], key: str, features: Collection[str]) -> list[ClassFile]:
    """The files that may name the classes of the feature `key`, in the nearest folder with any.

    A file that is named for another of `features` is passed over.
    """
    found = (_files_in(folder, key, features) for folder in folders)
    return next(filter(None, found), [])


def describing_files(folder: AnyPath) -> list[AnyPath]:
    """The files in `folder` that may name classes, or describe features."""
    try:
        paths: list[AnyPath] = [*folder.glob("[!.]*")]
        # A web server may list nothing, and still have the usual file.
        if not paths and not isinstance(folder, Path):
            with suppress(PermissionError):
                paths = [path for path in [folder / NAMES_FILE] if path.is_file()]
    except OSError as error:
        raise unreadable(folder, error) from None
    return sorted(
        path
        for path in paths
        if path.name.lower() in _TFDS_DESCRIPTIONS
        or _LABEL_MAP.fullmatch(path.name)
        or _OTHER_LIST.fullmatch(path.name)
        # Reading a pipe would wait for ever.
        if not (isinstance(path, Path) and path.is_fifo())
    )


def _files_in(folder: AnyPath, key: str, features: Collection[str]) -> list[ClassFile]:
    paths = describing_files(folder)
    by_name = {path.name.lower(): path for path in paths}
    by_feature = {
        _comparable(name.removesuffix(_TFDS_SUFFIX)): path
        for name, path in by_name.items()
        if name.endswith(_TFDS_SUFFIX)
    }
    own = by_feature.get(_comparable(key))
    if (path := by_name.get(NAMES_FILE)) and not (own and len(by_feature) > 1):
        return _class_lists([path])
    if own:
        # As TFDS reads it: every line that is not blank is a name.
        return [ClassFile(own, ClassMap(filter(None, map(str.strip, read_text(own).split("\n")))))]
    descriptions = [by_name[name] for name in _TFDS_DESCRIPTIONS if name in by_name]
    for path in descriptions:
        if classes := _described_classes(path, key):
            return [ClassFile(path, classes)]
    maps = (read_class_file(path) for path in paths if _LABEL_MAP.fullmatch(path.name))
    if files := [file for file in maps if file.classes.names]:
        return files
    # Outside TFDS, the first part of flowers.labels.txt may be the set's own name.
    keys = set(map(_comparable, features))
    others = {
        p for name, p in by_feature.items() if descriptions or name in keys or "label" in name
    }
    return _class_lists(p for p in paths if _OTHER_LIST.fullmatch(p.name) and p not in others)


def _class_lists(paths: Iterable[AnyPath]) -> list[ClassFile]:
    """Files of each record's label go by the same names as lists of classes."""
    files = []
    for file in map(read_class_file, paths):
        names = list(file.classes.names.values())
        lists_records = 2 * len(set(names)) <= len(names) or any(
            has_image_suffix(word) for name in names[:8] for word in re.split(r"[\s,;]", name)
        )
        if not lists_records and (file.has_ids or not all(map(str.isdecimal, names))):
            files.append(file)
    return files


# Lists of names.

# Spreadsheets may quote an id, and pandas may write it as 3.0.
_ID = r"""(?P<quote>")?(?P<id>\d{1,9})(?:\.0(?=[",;\t]))?(?(quote)")"""
_ID_FIRST = re.compile(rf"{_ID}(?P<gap>\s*[:,;\t=|]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>.*)")
_ID_LAST = re.compile(rf"(?P<name>.*?)(?P<gap>\s*[:,;\t=|]\s*|\s+){_ID}")
_ID_COLUMN = re.compile(r"((class|label|category)[ _]?)?(id|index|idx)|pixel value")
_NAME_COLUMN = re.compile(r"((class|label|category|display)[ _]?)?name|class|label|category")
_MAX_TITLE_LINES = 4
_MARKED_HEADING = re.compile(r"#.+|.+:")
_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_SCALAR = rf"{_QUOTED}|[0-9]{{1,9}}"
_ENTRY = re.compile(rf"\s*+(?:({_SCALAR})\s*+:\s*+)?({_SCALAR})\s*+(?:,|\Z)")
# A list of symbols may begin with a bracket, and "[UNK]" is a name.
_BRACKETED = re.compile(rf"[\[{{]\s*+(?:{_QUOTED}|[0-9]+\s*[:,]).*[\]}}]", re.DOTALL)


def read_class_file(path: AnyPath) -> ClassFile:
    """A label map, or names that are bare, numbered, in columns, or in YAML, JSON or Python."""
    return parse_class_file(_bounded_text(path), path)


def parse_class_file(text: str, path: AnyPath) -> ClassFile:
    if path.suffix.lower() in (".yaml", ".yml"):
        return ClassFile(path, yaml_classes(parse_yaml(text, path), path))
    if re.search(r"\bitem(?:\s|#.*|:)*+[{<\[]", text):
        return ClassFile(path, _from_label_map(text, path))
    if colours := colour_map(text):
        return ClassFile(path, ClassMap(name for name, _ in colours))
    if path.suffix.lower() == ".json" or _BRACKETED.fullmatch(text.strip()):
        return _from_brackets(text.strip(), path)
    stripped = enumerate((line.strip() for line in text.split("\n")), 1)
    lines = {number: line for number, line in stripped if line.strip(",;\t ")}
    lines = _id_and_name_columns(lines)
    for pattern in (_ID_FIRST, _ID_LAST):
        matches = {number: pattern.fullmatch(line) for number, line in lines.items()}
        if _are_numbered(list(matches.values())):
            return ClassFile(path, _numbered_names(lines, matches, path))
    return ClassFile(path, ClassMap(_bare_names(lines)), has_ids=False)


def _are_numbered(matches: list[re.Match[str] | None]) -> bool:
    found = [match for match in matches if match]
    if not found:
        return False
    ids, names = sorted(int(one["id"]) for one in found), {one["name"] for one in found}
    if all(one["gap"] == " " for one in found):
        # In "2 bedrooms" and in "class 2", the number is part of the name.
        counts_up = ids[0] <= 1 and ids == list(range(ids[0], ids[0] + len(ids)))
        if 4 * len(names) < 3 * len(found) or (found[0].re is _ID_LAST and not counts_up):
            return False
    if found[0].re is _ID_LAST:
        return all(matches[1:]) and (len(found) > 1 or found[0]["gap"] != " ")
    # Slim's form is plain, however many lines of heading lie above it.
    return 2 * len(found) >= len(matches) or (ids[0] <= 1 and found[0]["gap"] == ":")


def _numbered_names(
    lines: dict[int, str], matches: dict[int, re.Match[str] | None], path: AnyPath
) -> ClassMap:
    pairs: list[tuple[int, str]] = []
    has_mark = [match["gap"].strip() for match in matches.values() if match][-1]
    for number, line in lines.items():
        match = matches[number]
        # Whatever stands above the first numbered line is a heading, even "3 classes".
        is_numbered = match and (match["gap"].strip() or not has_mark)
        if not (is_numbered or pairs) or line.startswith("#"):
            continue
        if not match or not match["name"]:
            raise _invalid(path, f"line {number}, {line[:80]!r}, is not of the form id:name")
        pairs.append((int(match["id"]), _unquoted(match["name"])))
    return _from_pairs(pairs, path)


def _bare_names(lines: dict[int, str]) -> list[str]:
    """Only a line that is marked as a heading is one: by `#`, a colon, or a blank line below."""
    numbers = list(lines)
    is_set_apart = len(numbers) > 2 and numbers[1] - numbers[0] > numbers[2] - numbers[1]
    names = [line for line in list(lines.values())[is_set_apart:] if not line.startswith("# ")]
    while names and _MARKED_HEADING.fullmatch(names[0]):
        del names[0]
    # YAML and Markdown mark each item of a list.
    if all(name.startswith(("- ", "* ")) for name in names):
        names = [name[2:].strip() for name in names]
    return [_unquoted(name) for name in names]


def _id_and_name_columns(lines: dict[int, str]) -> dict[int, str]:
    """Of a table such as id,name,count, this keeps the two columns that its header names."""
    tops = itertools.islice(lines.items(), _MAX_TITLE_LINES + 1)
    for (top, header), separator in itertools.product(tops, ",;\t"):
        headings = [cell.strip('" ').lower() for cell in header.split(separator)]
        ids = [n for n, cell in enumerate(headings) if _ID_COLUMN.fullmatch(cell)]
        names = [n for n, cell in enumerate(headings) if _NAME_COLUMN.fullmatch(cell)]
        if len(headings) > 2 and len(ids) == len(names) == 1:
            rows = {n: row for n, row in lines.items() if n > top}
            with suppress(csv.Error, IndexError):
                cells = {n: next(csv.reader([r], delimiter=separator)) for n, r in rows.items()}
                return {n: f"{row[ids[0]].strip()},{row[names[0]]}" for n, row in cells.items()}
    return lines


def _from_brackets(text: str, path: AnyPath) -> ClassFile:
    inner, position, entries = text[1:-1].rstrip(), 0, []
    while entry := _ENTRY.match(inner, position):
        entries.append((_unquoted(entry[1] or ""), _unquoted(entry[2])))
        position = entry.end()
    if position == len(inner):
        if not any(key for key, _ in entries):
            return ClassFile(path, ClassMap(name for _, name in entries), has_ids=False)
        for pairs in (entries, [(value, key) for key, value in entries]):
            if all(re.fullmatch(r"[0-9]{1,9}", number) and name for number, name in pairs):
                return ClassFile(path, _from_pairs([(int(n), name) for n, name in pairs], path))
    raise _invalid(path, "it is neither a list of names nor a dict of ids and names")


def _from_pairs(pairs: list[tuple[int, str]], path: AnyPath) -> ClassMap:
    names: dict[int, str] = {}
    for number, name in pairs:
        if number >= MAX_CLASSES:
            raise _invalid(path, f"the id {number} is over the limit of {MAX_CLASSES:,}")
        if names.setdefault(number, name) != name:
            raise _invalid(path, f"id {number} already has another name than {name[:60]!r}")
    return ClassMap(names)


def _unquoted(text: str) -> str:
    if len(text) < 3 or not re.fullmatch(_QUOTED, text):
        return text
    try:
        return str(json.loads(text))
    except ValueError:
        return re.sub(r"""\\(['"\\])""", r"\1", text[1:-1])


def _invalid(path: AnyPath, problem: str) -> TonearmError:
    return TonearmError(
        f"{printable(path)}: {problem}. Correct the file, or pass {option('classes')}."
    )


def _bounded_text(path: AnyPath) -> str:
    most = _MAX_LABEL_MAP_BYTES if path.suffix == ".pbtxt" else _MAX_BYTES
    with suppress(OSError):
        if file_info(path).size > most:
            raise _invalid(path, f"it is over the limit of {most:,} bytes")
    return read_text(path)


def is_background(name: str) -> bool:
    return name.strip("_").lower() == BACKGROUND


def colour_map(text: str) -> list[tuple[str, tuple[int, int, int]]]:
    """CVAT's labelmap.txt, with lines such as road:128,64,128::. Empty for any other text."""
    lines = [line.strip() for line in text.split("\n") if line.strip() and line[0] != "#"]
    pattern = re.compile(r"(.+?):(\d{1,3}),(\d{1,3}),(\d{1,3})(:.*)?")
    found = list(itertools.takewhile(bool, map(pattern.fullmatch, lines)))
    colours = [(tidy(m[1]), (int(m[2]), int(m[3]), int(m[4]))) for m in found if m]
    return colours if len(colours) == len(lines) else []


# Label maps of the Object Detection API.


@cache
def _label_map_type() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    described = """
        name: "label_map.proto"
        message_type {
            name: "Item"
            field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
            field { name: "id" number: 2 type: TYPE_INT64 label: LABEL_OPTIONAL }
            field { name: "display_name" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL }
        }
        message_type {
            name: "LabelMap"
            field { name: "item" number: 1 type_name: "Item" label: LABEL_REPEATED }
        }
    """
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(described, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("LabelMap"))


def _from_label_map(text: str, path: AnyPath) -> ClassMap:
    from google.protobuf import text_format

    # Maps that are written by hand sometimes quote the id.
    text = re.sub(r"""(?m)(^|[{ \t])id: ?(['"])(\d+)\2""", r"\1id: \3", text)
    try:
        parsed = text_format.Parse(text, _label_map_type()(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, ValueError) as error:
        raise _invalid(path, f"it is not a valid label map ({printable(error):.200})") from None
    if not all(item.HasField("id") and item.id >= 0 for item in parsed.item):
        raise _invalid(path, "every item needs an id that is not negative")
    return _from_pairs([(item.id, item.display_name or item.name) for item in parsed.item], path)


# The data.yaml of Ultralytics.


def parse_yaml(text: str, path: AnyPath) -> dict[str, Any]:
    import yaml

    try:
        # This loader builds only text, lists and dicts, so a class called "no" keeps its name.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = printable(" ".join(str(error).split()))
        raise TonearmError(f"{printable(path)} is not valid YAML: {cause}.") from None
    return content if isinstance(content, dict) else {}


def yaml_classes(content: Mapping[str, Any], path: AnyPath) -> ClassMap:
    """From `names`, or with no names from `nc`."""

    def is_id(text: Any) -> bool:
        return isinstance(text, str) and bool(re.fullmatch("[0-9]{1,7}", text))

    names = content.get("names")
    if names in (None, "") and is_id(count := content.get("nc", "0")):
        return ClassMap(count=int(count))
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        is_id(number) and isinstance(name, str) and name.strip() for number, name in names.items()
    ):
        raise _invalid(path, "names must be a list of names, or give a name for each number")
    return ClassMap({int(number): tidy(name) for number, name in names.items()})


# What TensorFlow Datasets describes.

# The levels that lie between features in the JSON. They differ between versions.
_WRAPPERS = {"featuresDict", "features", "feature", "content", "sequence", "optional", "classLabel"}


def declared_box_format(folders: Sequence[AnyPath], key: str) -> str | None:
    """Such as "yxyx", which is what TFDS writes unless the description names another."""
    paths = (path for folder in folders for path in describing_files(folder))
    for path in (path for path in paths if path.name.lower() in _TFDS_DESCRIPTIONS):
        for node in _nodes_of(path, key):
            if str(node.get("pythonClassName", node.get("type"))).endswith(".BBoxFeature"):
                box = node.get("boundingBox")
                given = box.get("bboxFormat") if isinstance(box, dict) else None
                return str(given or "yxyx").lower().removeprefix("rel_")
    return None


def _described_classes(path: AnyPath, key: str) -> ClassMap | None:
    for node in _nodes_of(path, key):
        names = node.get("names")
        if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
            return ClassMap(names)
        count = str(node.get("numClasses", node.get("num_classes")))
        if count.isdecimal() and len(count) < 10 and 0 < int(count) <= MAX_CLASSES:
            return ClassMap(count=int(count))
    return None


def _nodes_of(path: AnyPath, key: str) -> list[dict[str, Any]]:
    """The JSON objects that describe one feature."""
    return [node for place, node in _nodes(read_json(path)) if place == _unwrapped(key)]


def read_json(path: AnyPath) -> Any:
    try:
        return json.loads(_bounded_text(path), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise TonearmError(f"{printable(path)} is not valid JSON: {printable(error)}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if members.setdefault(name, value) is not value and members[name] != value:
            raise ValueError(f"the key {name!r:.60} is given twice, with different values")
    return members


def _nodes(tree: Any) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    pending: list[tuple[tuple[str, ...], Any]] = [((), tree)]
    while pending:
        place, node = pending.pop()
        if isinstance(node, dict):
            yield place, node
            pending += [(place + _unwrapped(name), node[name]) for name in reversed(node)]


def _unwrapped(key: str) -> tuple[str, ...]:
    return tuple(part for part in key.split("/") if part not in _WRAPPERS)


def _comparable(key: str) -> str:
    """A file's name has a dot for a slash in a key, and a hyphen for a level of nesting."""
    return re.sub(r"[.-]", "/", key.lower())
