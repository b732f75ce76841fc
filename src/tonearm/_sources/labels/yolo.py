"""YOLO's labels: a text file for each image, a line for each object, and Ultralytics' data.yaml."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from tonearm._errors import SchemaError, TonearmError
from tonearm._image_formats import has_image_suffix
from tonearm._schema.class_files import parse_class_file, parse_yaml, yaml_classes
from tonearm._schema.class_map import MAX_CLASSES, ClassMap, whole_number
from tonearm._sources.labels.masks import BadAnnotation, pack_polygons
from tonearm._sources.labels.matching import Images, Sidecar
from tonearm._sources.labels.objects import (
    ImageObjects,
    ObjectSet,
    SourceObject,
    box_around,
    box_of_centre,
    checked_keypoints,
    parse_number,
)
from tonearm._sources.splits import exact_split
from tonearm._sources.tree import File, Tree, folders_above

CLASS_FILE = re.compile(
    r"_?(classes|labels|class_names)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE
)
_FIRST_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.,\deE]+){4,}[ \t]*(\n|$)")
# From labels/train or train/labels, a set's own folder is this far up.
_LEVELS_UP = 2
# An oriented box is a polygon of four corners.
_ORIENTED_BOX = 8
_TELLING_LINES = 5


class YoloSettings(NamedTuple):
    file: File
    # By the index in the text files.
    classes: ClassMap
    keypoint_shape: tuple[int, int] | None = None
    flip_pairs: tuple[tuple[int, int], ...] = ()
    # Pairs of a split and a path, as they are written.
    split_paths: tuple[tuple[str, str], ...] = ()


class _Line(NamedTuple):
    image: ImageObjects
    file: File
    place: str
    label: int
    numbers: list[float]


def looks_like_yolo(text: str) -> bool:
    return _FIRST_LINE.match(text) is not None


def read_data_yaml(file: File) -> YoloSettings | None:
    """None for any other file. Only one that seems to be about the data must be valid."""
    if file.suffix not in ("yaml", "yml"):
        return None
    try:
        content = parse_yaml(file.text(), file.path)
    except TonearmError:
        if file.stem.lower() in ("data", "dataset") or b"names" in file.read().replace(b"\0", b""):
            raise
        return None
    paths = tuple(_split_paths(content))
    if not ("names" in content or ("nc" in content and paths)):
        return None
    classes = yaml_classes(content, file.path)
    shape = [whole_number(str(n)) or 0 for n in _listed(content.get("kpt_shape", []))]
    if shape and not (len(shape) == 2 and 0 < shape[0] < 10_000 and shape[1] in (2, 3)):
        raise TonearmError(f"{file}: kpt_shape must be [points, 2] or [points, 3].")
    mirrored = [whole_number(str(n)) or 0 for n in _listed(content.get("flip_idx", []))]
    pairs = tuple((n, other) for n, other in enumerate(mirrored) if n < other)
    is_whole = sorted(mirrored) == list(range(shape[0])) if shape and mirrored else True
    if shape and not (is_whole and all(mirrored[other] == n for n, other in pairs)):
        raise TonearmError(f"{file}: flip_idx must give the mirror image of each keypoint.")
    return YoloSettings(
        file,
        classes if classes.names else ClassMap(map(str, range(classes.count))),
        (shape[0], shape[1]) if shape else None,
        pairs if shape else (),
        paths,
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _split_paths(content: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    root = content["path"] if isinstance(content.get("path"), str) else ""
    for key, value in content.items():
        for entry in _listed(value):
            if exact_split(key) and isinstance(entry, str) and entry not in ("", "null", "~"):
                yield exact_split(key), os.path.join(root, entry).replace("\\", "/")


def settings_near(sidecars: Sequence[Sidecar], *, wants_names: bool) -> list[YoloSettings]:
    """Those of each nearest folder that has a data.yaml, and of any lists of names on the way."""
    read: dict[tuple[Tree, str, bool], tuple[list[YoloSettings], list[YoloSettings]]] = {}
    found: dict[File, YoloSettings] = {}
    for tree, folder, top in dict.fromkeys((f.tree, f.folder, top) for f, top in sidecars):
        has_names = False
        levels = max(_LEVELS_UP, folder.count("/") - top.count("/"))
        for level, above in enumerate(folders_above(folder, levels)):
            if (key := (tree, above, level == 0)) not in read:
                files = [File(tree, name) for name in tree.files_in(above)]
                # Only beside the labels is a labels.txt sure to be about them.
                names = [f for f in files if level == 0 or f.base.lower() != "labels.txt"]
                lists = [f for f in names if wants_names and CLASS_FILE.fullmatch(f.base)]
                read[key] = (
                    list(filter(None, map(read_data_yaml, files))),
                    [YoloSettings(f, parse_class_file(f.text(), f.path).classes) for f in lists],
                )
            yamls, named = read[key]
            for one in yamls if has_names else [*yamls, *named]:
                found.setdefault(one.file, one._replace(classes=ClassMap()) if has_names else one)
            has_names = has_names or bool(named)
            if yamls:
                break
    if not any(file.suffix in ("yaml", "yml") for file in found):
        for tree, top in dict.fromkeys((file.tree, top) for file, top in sidecars):
            inner = (n for n in tree.others if n.startswith(top) and n[len(top) :].count("/") == 1)
            apart = filter(None, (read_data_yaml(File(tree, name)) for name in inner))
            found |= {one.file: one for one in apart if one.split_paths}
    if not any(one.split_paths for one in found.values()):
        near = (_darknet_lists(tree, above) for tree, above, _ in read)
        return [*found.values(), *itertools.islice(filter(None, near), 1)]
    return list(found.values())


def _darknet_lists(tree: Tree, folder: str) -> YoloSettings | None:
    """Such as train.txt and valid.txt, which name an image on each line."""
    files = (File(tree, name) for name in tree.files_in(folder))
    named = (file for file in files if file.suffix == "txt" and exact_split(file.stem))
    lists = [file for file in named if any(map(has_image_suffix, listed_lines(file)[:1]))]
    paths = tuple((exact_split(file.stem), file.base) for file in lists)
    return YoloSettings(lists[0], ClassMap(), split_paths=paths) if len(lists) > 1 else None


def _classes(settings: Sequence[YoloSettings], given: ClassMap | None) -> ClassMap:
    if given:
        # Names that are numbered from 1 are of the labels as they will be stored.
        return given if 0 in given.names else given.shifted(-1)
    named = [one for one in settings if one.classes.names]
    named = [one for one in named if not one.classes.is_only_numbers] or named
    for other in named:
        if other.classes != named[0].classes:
            raise SchemaError(
                f"{named[0].file} and {other.file} name the classes differently.",
                [{"classes": str(one.file)} for one in (named[0], other)],
            )
    return named[0].classes if named else ClassMap()


def read_yolo(
    sidecars: Sequence[Sidecar],
    images: Images,
    settings: Sequence[YoloSettings],
    given: ClassMap | None,
) -> ObjectSet:
    classes, found, lines = _classes(settings, given), {}, []
    for position, sidecar in images.paired(sidecars).items():
        found[position] = ImageObjects(sidecar.file, in_fractions=True)
        lines += _read_lines(sidecar.file, found[position])
    posed = next((one for one in settings if one.keypoint_shape), None)
    has_yaml = any(one.file.suffix in ("yaml", "yml") for one in settings)
    shape = posed.keypoint_shape if posed else _usual_keypoint_shape(lines, has_yaml)
    names = dict(classes.names)
    for line in lines:
        try:
            if classes.names and line.label not in names:
                raise BadAnnotation(f"its class, {line.label}, has no name. YOLO counts from 0")
            line.image.objects.append(_read_object(line, shape))
            names.setdefault(line.label, str(line.label))
        except BadAnnotation as error:
            line.image.fail(f"{line.file}, {line.place}", error)
    # By YOLO's rule, an image with no file has no objects, if others in its folder have files.
    folders = [name.rpartition("/")[0] for name in images.names]
    splits = {folders[position]: images.claims[position][0] for position in found}
    for position, folder in enumerate(folders):
        if folder in splits and position not in found:
            found[position] = ImageObjects(images.tree.place(images.names[position]))
            images.claim(position, splits[folder], found[position].where)
    numbers = {str(index): index + 1 for index in names}
    pairs = posed.flip_pairs if posed else ()
    return ObjectSet(found, ClassMap(names).shifted(1), numbers, flip_pairs=pairs)


def _read_lines(file: File, image: ImageObjects) -> list[_Line]:
    try:
        text = file.text()
    except TonearmError as error:
        image.problem = str(error)
        return []
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            if format := _other_format(words):
                raise BadAnnotation(f"it is in {format}'s format, which is not read. Export COCO")
            index = int(words[0]) if len(words[0]) < 8 and words[0].isdecimal() else None
            index = whole_number(words[0]) if index is None else index
            if index is None or not 0 <= index < MAX_CLASSES - 1:
                raise BadAnnotation(f"its class is {words[0]!r:.40}, not a whole number from 0")
            numbers = [parse_number(word, "coordinate") for word in words[1:]]
            lines.append(_Line(image, file, f"line {number}", index, numbers))
        except BadAnnotation as error:
            image.fail(f"{file}, line {number}", error)
    return lines


def _other_format(words: Sequence[str]) -> str | None:
    if len(words) in (15, 16) and words[0].isalpha():
        return "KITTI"
    is_oriented = len(words) == 10 and words[8][0].isalpha()
    return "DOTA" if is_oriented or words[0].startswith(("imagesource:", "gsd:")) else None


def _usual_keypoint_shape(lines: Sequence[_Line], has_yaml: bool) -> tuple[int, int] | None:
    """Polygons differ in length, and their numbers are not visibilities at every third place."""
    lengths = {len(line.numbers) for line in lines}
    if len(lengths) != 1 or (length := lengths.pop()) < 6:
        return None
    visibilities = {value for line in lines for value in line.numbers[6::3]}
    if (length - 4) % 3 == 0 and visibilities <= {0, 1, 2} and (2 in visibilities or length % 2):
        return (length - 4) // 3, 3
    is_telling = len(lines) >= _TELLING_LINES or all(line.numbers[-1] >= 1 for line in lines)
    if length % 2 == 0 and length != _ORIENTED_BOX and is_telling and not has_yaml:
        raise TonearmError(
            f"{lines[0].file}: every line has {length} coordinates. If they are polygons, put a "
            "data.yaml with the classes' names beside the labels. If they are a box and keypoints, "
            "give it kpt_shape too. If they are a box, a score and a track, remove the last two."
        )
    return None


def _read_object(line: _Line, keypoint_shape: tuple[int, int] | None) -> SourceObject:
    numbers, start = line.numbers, (line.file, line.place, str(line.label))
    if len(numbers) == 4:
        return SourceObject(*start, box_of_centre(*numbers))
    if keypoint_shape:
        count, depth = keypoint_shape
        if len(numbers) != 4 + count * depth:
            raise BadAnnotation(
                f"it has {len(numbers)} numbers after its class, but a box and {count} keypoints "
                f"are {4 + count * depth}"
            )
        points = np.reshape(numbers[4:], keypoint_shape)
        if depth == 2:
            is_labelled = points.any(axis=1) & (points >= 0).all(axis=1)
            points = np.column_stack([points, np.where(is_labelled, 2, 0)])
        return SourceObject(*start, box_of_centre(*numbers[:4]), b"", checked_keypoints(points))
    if len(numbers) < 6 or len(numbers) % 2:
        raise BadAnnotation(
            f"it has {len(numbers)} numbers after its class. A box is x_center, y_center, width "
            "and height, and a polygon is three or more pairs of x and y"
        )
    polygon = np.array(numbers)
    mask = pack_polygons([polygon], in_fractions=True)
    return SourceObject(*start, box_around(polygon.reshape(-1, 2)), mask)


def listed_lines(file: File) -> list[str]:
    return [line.strip() for line in file.text().replace("\\", "/").split("\n") if line.strip()]


def yolo_splits(settings: Sequence[YoloSettings], images: Images) -> dict[int, set[str]]:
    """The splits that list each image. A path is a folder of images, or a file that lists them."""
    listed: defaultdict[int, set[str]] = defaultdict(set)
    if not (settings := [one for one in settings if one.split_paths]):
        return listed
    first = settings[0].file
    for other in settings:
        if other.split_paths != settings[0].split_paths:
            choices = [{"labels": str(file)} for file in (first, other.file)]
            raise SchemaError(f"{first} and {other.file} give different splits.", choices)
    index = defaultdict(list)
    for position, name in enumerate(images.names):
        path = unicodedata.normalize("NFC", images.tree.address(name))
        while path != (parent := os.path.dirname(path)):
            index[path].append(position)
            path = parent

    def images_at(written: str, *folders: str) -> list[int]:
        for name in _places(written, folders):
            place = first.tree.address(name)
            found = index.get(unicodedata.normalize("NFC", place))
            found = found or index.get(unicodedata.normalize("NFC", os.path.realpath(place)))
            # A place that exists is the one that was meant, even if it is outside the source.
            if found or os.path.exists(place):
                return found or []
        return []

    for split, written in settings[0].split_paths:
        paths, folders = [written], [first.folder, images.tree.address("")]
        if written.lower().endswith(".txt"):
            paths, file = _first_list(first, written, split)
            folders.insert(0, file.folder)
        for path in paths:
            for position in images_at(path, *folders):
                listed[position].add(split)
    return listed


def _first_list(yaml: File, written: str, split: str) -> tuple[list[str], File]:
    for name in _places(written, [yaml.folder]):
        file = File(yaml.tree, name)
        with suppress(OSError):
            if name in yaml.tree.files_in(file.folder):
                return listed_lines(file), file
    if split == "test":
        return [], yaml
    raise TonearmError(f"{yaml} lists its {split} split in {written!r:.80}, which is missing.")


def _places(written: str, folders: Sequence[str]) -> Iterator[str]:
    """A set has often moved since its paths were written, so their ends are tried too."""
    parts = PurePosixPath(written.replace("\0", "")).parts or (".",)
    for start in range(len(parts)):
        for folder in folders:
            yield os.path.normpath(os.path.join(folder, *parts[start:]))
