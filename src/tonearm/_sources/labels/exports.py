"""The annotation tools' own formats: Pascal VOC, CVAT, labelme, Label Studio and Create ML."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from tonearm._errors import TonearmError, printable
from tonearm._image_formats import has_image_suffix
from tonearm._schema.class_map import tidy
from tonearm._sources.labels.masks import BadAnnotation, pack_polygons, polygons_in
from tonearm._sources.labels.matching import Images, Sidecar, split_of_file
from tonearm._sources.labels.objects import (
    ImageObjects,
    SourceObject,
    box_around,
    box_of_centre,
    box_of_size,
    parse_flag,
    parse_number,
    parse_numbers,
    parse_size,
    require_unturned,
)
from tonearm._sources.labels.tables import Sheet, parse_json, sheet_of
from tonearm._sources.splits import exact_split
from tonearm._sources.tree import File


class Entry(NamedTuple):
    """One image's annotations, and the name that the file has for the image."""

    name: str
    image: ImageObjects
    subset: str = ""


@contextmanager
def _reading(image: ImageObjects, where: object) -> Iterator[None]:
    try:
        yield
    except BadAnnotation as error:
        image.fail(where, error)
    except KeyError as error:
        image.fail(where, f"it lacks {printable(error):.40}")
    # These formats have no schema, and any value may be of any type.
    except (TypeError, AttributeError, IndexError, ValueError):
        image.fail(where, "it is not in the form that its tool writes")


def _label(name: Any) -> str:
    if type(name) not in (str, int) or not (label := tidy(str(name))):
        raise BadAnnotation("it has no class")
    return label


def _not_read(shape: object, advice: str) -> BadAnnotation:
    return BadAnnotation(f"shapes of the kind {shape!r:.40} are not read. {advice}")


def _polygon(file: File, place: str, label: str, points: np.ndarray, unit: int = 0) -> SourceObject:
    """With a `unit`, the points are in that many parts of the image's sides."""
    points = points.reshape(-1, 2) / (unit or 1)
    mask = pack_polygons([points.ravel()], in_fractions=bool(unit))
    return SourceObject(file, place, label, box_around(points), mask)


def read_sidecars(
    sidecars: Sequence[Sidecar], images: Images, read: Callable[[File], Entry]
) -> dict[int, ImageObjects]:
    """For a file for each image. Its own name comes first, since what it says may be outdated."""
    entries = [read(sidecar.file) for sidecar in sidecars]
    named, found = images.matcher.column([entry.name for entry in entries]), {}
    for number, namesakes in enumerate(images.namesakes(sidecars)):
        sidecar, (name, image, _) = sidecars[number], entries[number]
        position = images.only(namesakes, sidecar.name, sidecar.file)
        if position is None:
            position = images.choose(named[number], name, images.split_of(sidecar), sidecar.file)
        elif len(named[number]) == 1 and named[number][0] != position:
            image.fail(sidecar.file, f"it is named after this image, but is about {name!r:.80}")
        if position is not None:
            images.claim_alone(position, sidecar)
            found[position] = image
        elif image.problem and not name:
            images.omitted.bad[str(sidecar.file)] = image.problem.removeprefix(f"{sidecar.file}: ")
        else:
            images.omitted.rows_without_image.append(sidecar.name)
    return found


def read_lists(
    files: Iterable[File], images: Images, read: Callable[[File], Iterable[Entry]]
) -> dict[int, ImageObjects]:
    """For a file about many images."""
    found: dict[int, ImageObjects] = {}
    for file in files:
        entries = list(read(file))
        matches = images.named_in(file, [e.name for e in entries], [e.subset for e in entries])
        for (name, image, subset), own in zip(entries, matches, strict=True):
            split = exact_split(subset) or split_of_file(file)
            if (position := images.choose(own, name, split, file)) is None:
                images.omitted.rows_without_image.append(name or str(image.where))
                continue
            images.claim(position, split, image.where)
            if (earlier := found.setdefault(position, image)) is not image:
                earlier.fail(image.where, f"the image is listed already, at {earlier.where}")
    return found


# Pascal VOC, and CVAT for images.


def _parse_xml(file: File, root_tag: str) -> Element:
    def refuse_dtd(name: str, system: str | None, public: str | None, has_subset: bool) -> None:
        if system or public or has_subset:
            raise BadAnnotation("it has a DTD, and DTDs and their entities are never read")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse_dtd
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(file.read().lstrip(), True)
    # The last two are for an encoding that expat lacks.
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise BadAnnotation(f"it is not well-formed XML in UTF-8 ({error})") from None
    if (root := builder.close()).tag != root_tag:
        raise BadAnnotation(
            f"its root is <{printable(root.tag):.40}>, so it is in neither Pascal VOC's format nor "
            "CVAT's. Export one of those, or COCO"
        )
    return root


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def voc_entry(file: File) -> Entry:
    image, name = ImageObjects(file), ""
    with _reading(image, file):
        root = _parse_xml(file, "annotation")
        name = _text(root, "filename")
        image.size = parse_size(_text(root, "size/height"), _text(root, "size/width"))
        if len(elements := root.findall("object")) < len(root.findall(".//object")):
            raise BadAnnotation("it has an <object> that is not directly under <annotation>")
        for number, element in enumerate(elements, 1):
            with _reading(image, f"{file}, object {number}"):
                image.objects.append(_voc_object(element, file, f"object {number}"))
    return Entry(name, image)


def _voc_object(element: Element, file: File, place: str) -> SourceObject:
    """The boxes of its <part>s, such as a person's head, are not objects."""
    if not (name := tidy(_text(element, "name"))):
        raise BadAnnotation("it has no <name>")
    if len(element.findall("bndbox")) != 1:
        raise BadAnnotation("it must have exactly one <bndbox>")
    left, top, right, bottom = (
        parse_number(_text(element, f"bndbox/{edge}"), f"<{edge}>")
        for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    require_unturned(_text(element, "attributes/attribute[name='rotation']/value"))
    attributes: dict[str, float | str] = {}
    for flag in ("difficult", "truncated"):
        if (text := _text(element, flag)).lower() not in ("", "unspecified"):
            attributes[flag] = parse_flag(text, f"<{flag}>")
    if pose := _text(element, "pose"):
        attributes["view"] = pose
    # Roboflow writes an outline as <x1>, <y1>, <x2> and so on.
    points = (e for e in element.iterfind("polygon//") if re.fullmatch(r"[xy]\d*", e.tag))
    if len(outline := parse_numbers([point.text for point in points], "<polygon>")) % 2:
        raise BadAnnotation("its <polygon> has an odd count of numbers")
    mask = pack_polygons([outline]) if len(outline) else b""
    return SourceObject(file, place, name, (left, top, right, bottom), mask, attributes=attributes)


def cvat_entries(file: File) -> Iterator[Entry]:
    try:
        root = _parse_xml(file, "annotations")
    except BadAnnotation as error:
        raise TonearmError(f"{file}: {error}.") from None
    if root.find("track") is not None:
        raise TonearmError(f"{file} is CVAT for video, which is not read. Export COCO instead.")
    for number, element in enumerate(root.iter("image"), 1):
        image = ImageObjects(f"{file}, image {number}")
        with _reading(image, image.where):
            image.size = parse_size(element.get("height"), element.get("width"))
        for count, shape in enumerate(element, 1):
            place = f"image {number}, shape {count}"
            with _reading(image, f"{file}, {place}"):
                image.objects.append(_cvat_object(shape, file, place))
        yield Entry(element.get("name", ""), image, element.get("subset", ""))


def _cvat_object(shape: Element, file: File, place: str) -> SourceObject:
    label = _label(shape.get("label"))
    if shape.tag == "polygon":
        points = parse_numbers(re.split("[,;]", shape.attrib["points"]), "points")
        return _polygon(file, place, label, points)
    if shape.tag != "box":
        raise _not_read(
            shape.tag, f"In CVAT, export {'ImageNet' if shape.tag == 'tag' else 'COCO'}"
        )
    require_unturned(shape.get("rotation"))
    left, top, right, bottom = (parse_number(shape.get(k), k) for k in ("xtl", "ytl", "xbr", "ybr"))
    return SourceObject(file, place, label, (left, top, right, bottom))


# labelme, and Create ML.


def labelme_entry(file: File) -> Entry:
    image, name = ImageObjects(file), ""
    groups: dict[tuple[str, object], SourceObject] = {}
    with _reading(image, file):
        content = parse_json(file, file.text())
        name = str(content["imagePath"])
        image.size = parse_size(content.get("imageHeight"), content.get("imageWidth"))
        if not content["shapes"] and any((content.get("flags") or {}).values()):
            raise BadAnnotation("labelme's flags are not read. Put them in a CSV of labels")
        for number, shape in enumerate(content["shapes"], 1):
            with _reading(image, f"{file}, shape {number}"):
                one = _labelme_object(shape, file, f"shape {number}")
                # The polygons of one group are the visible parts of one object.
                is_part = one.mask and shape.get("group_id") is not None
                whole = groups.setdefault((one.label, shape["group_id"]), one) if is_part else one
                if whole is one:
                    image.objects.append(one)
                else:
                    parts = [*polygons_in(whole.mask), *polygons_in(one.mask)]
                    whole.mask = pack_polygons([part.ravel() for part in parts])
                    whole.box = box_around(np.concatenate(parts))
    return Entry(name, image)


def _labelme_object(shape: Mapping[str, Any], file: File, place: str) -> SourceObject:
    label, kind = _label(shape["label"]), shape.get("shape_type") or "polygon"
    points = parse_numbers([value for x, y in shape["points"] for value in (x, y)], "points")
    if kind == "rectangle":
        # It may have been drawn from any corner.
        return SourceObject(file, place, label, box_around(points.reshape(-1, 2)))
    if kind != "polygon":
        raise _not_read(kind, "Convert labelme's files to COCO")
    return _polygon(file, place, label, points)


def _listed(file: File) -> Iterator[tuple[int, dict[str, Any]]]:
    content = parse_json(file, file.text())
    if not isinstance(content, list) or not all(isinstance(entry, dict) for entry in content):
        raise TonearmError(f"{file} must hold a list of objects.")
    return enumerate(content, 1)


def create_ml_entries(file: File) -> Iterator[Entry]:
    for number, entry in _listed(file):
        image = ImageObjects(f"{file}, image {number}")
        with _reading(image, image.where):
            for count, one in enumerate(entry["annotations"], 1):
                numbers = (
                    parse_number(one["coordinates"][k], k) for k in ("x", "y", "width", "height")
                )
                place = f"image {number}, object {count}"
                box = box_of_centre(*numbers)
                image.objects.append(SourceObject(file, place, _label(one["label"]), box))
        yield Entry(str(entry.get("image") or entry.get("imagefilename") or ""), image)


# Label Studio, in its full JSON and in JSON-MIN.


def _task_image(task: Mapping[str, Any]) -> str:
    data = task["data"] if isinstance(task.get("data"), dict) else task
    texts = (unquote(value) for value in data.values() if isinstance(value, str))
    # A local file's path is the value of "?d=", and a bucket's may be followed by a signature.
    paths = (text.partition("?d=")[2] or text.partition("?")[0] for text in texts)
    return next(filter(has_image_suffix, paths), "")


def _task_results(task: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """The value of each region, with the image's size. None if nobody has annotated the task."""
    if "data" not in task:
        lists = (value for value in task.values() if isinstance(value, list))
        return [one for values in lists for one in values if isinstance(one, dict)]
    done = [one for one in task.get("annotations", []) if not one.get("was_cancelled")]
    if len(done) > 1:
        raise BadAnnotation(f"it has been annotated {len(done)} times. Keep one annotation")
    results = done[0]["result"] if done else None
    return results and [one | one["value"] for one in results if one.get("type") != "relation"]


def label_studio_entries(file: File) -> Iterator[Entry]:
    for number, task in _listed(file):
        image = ImageObjects(f"{file}, task {number}", in_fractions=True)
        results: list[dict[str, Any]] | None = []
        with _reading(image, image.where):
            for count, result in enumerate((results := _task_results(task)) or [], 1):
                image.size = parse_size(result.get("original_height"), result.get("original_width"))
                image.objects.append(_region(result, file, f"task {number}, region {count}"))
        if results is not None:
            yield Entry(_task_image(task), image)


def _region(value: Mapping[str, Any], file: File, place: str) -> SourceObject:
    """Its coordinates are percentages."""
    if "polygonlabels" in value:
        points = parse_numbers([number for x, y in value["points"] for number in (x, y)], "points")
        (label,) = value["polygonlabels"]
        return _polygon(file, place, _label(label), points, 100)
    if "rectanglelabels" not in value:
        kind = next((key for key in value if key.endswith("labels")), value.get("type"))
        advice = "COCO, or brush labels as PNG" if "original_width" in value else "CSV"
        raise _not_read(kind, f"In Label Studio, export {advice}")
    require_unturned(value.get("rotation"))
    (label,) = value["rectanglelabels"]
    numbers = (parse_number(value[key], key) / 100 for key in ("x", "y", "width", "height"))
    return SourceObject(file, place, _label(label), box_of_size(*numbers))


def label_studio_choices(file: File) -> Sheet:
    """For a project that classifies whole images."""
    rows = []
    for number, task in _listed(file):
        chosen, image = [], ImageObjects(file)
        with _reading(image, f"{file}, task {number}"):
            chosen = [name for result in _task_results(task) or [] for name in result["choices"]]
        if image.problem:
            raise TonearmError(f"{image.problem}.")
        rows.append({"file": _task_image(task), "label": chosen})
    return sheet_of(file, rows)
