"""Pascal VOC's XML: a file for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tonearm._errors import printable
from tonearm._packing.annotations.classes import number_from_one
from tonearm._packing.annotations.images import Images, Sidecar
from tonearm._packing.annotations.objects import (
    ImageObjects,
    ObjectSet,
    SourceObject,
    parse_flag,
    parse_number,
    parse_size,
    require_upright,
)
from tonearm._packing.items import BadAnnotation
from tonearm._packing.numbering import tidy

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def read_voc(
    sidecars: Sequence[Sidecar], images: Images, classes: Mapping[int, str] | None
) -> ObjectSet:
    read = [_read_file(sidecar) for sidecar in sidecars]
    matches = images.matcher.column([filename for _, filename in read])
    found = {}
    for sidecar, (image, filename), named in zip(sidecars, read, matches, strict=True):
        # The file's own name comes first, since <filename> often outlives a renaming.
        position = images.beside(sidecar)
        if position is None:
            position = images.choose(named, filename, images.split_of(sidecar), sidecar.path)
        elif len(named) == 1 and named[0] != position:
            image.fail(
                sidecar.where,
                f"it is named after this image, but its <filename> is {filename!r:.80}",
            )
        if position is not None:
            images.claim_alone(position, sidecar)
            found[position] = image
        elif image.problem and not filename:
            images.refuse_stray(sidecar.where, image.problem.removeprefix(f"{sidecar.where}: "))
        else:
            images.without_image.append(sidecar.name)
    return ObjectSet(found, number_from_one(found.values(), classes))


def _read_file(sidecar: Sidecar) -> tuple[ImageObjects, str]:
    image, filename = ImageObjects(sidecar.where), ""
    where = image.where
    try:
        root = _parse(sidecar.path)
        filename = _text(root, "filename")
        image.size = parse_size(_text(root, "size/height"), _text(root, "size/width"))
        elements = root.findall("object")
        if len(elements) < len(root.findall(".//object")):
            raise BadAnnotation("it has an <object> that is not directly under <annotation>")
        for number, element in enumerate(elements, 1):
            where = f"{image.where}, object {number}"
            image.objects.append(_read_object(element, where))
    except BadAnnotation as error:
        image.fail(where, error)
    return image, filename


def _read_object(element: Element, where: str) -> SourceObject:
    """The boxes of its <part>s, such as a person's head, are not objects."""
    if not (name := tidy(_text(element, "name"))):
        raise BadAnnotation("it has no <name>")
    if len(element.findall("bndbox")) != 1:
        raise BadAnnotation("it must have exactly one <bndbox>")
    left, top, right, bottom = (
        parse_number(_text(element, f"bndbox/{edge}"), f"<{edge}>") for edge in _EDGES
    )
    one = SourceObject(where, name, (left, top, right, bottom))
    require_upright(_text(element, "attributes/attribute[name='rotation']/value"), one)
    for flag in ("difficult", "truncated"):
        if (text := _text(element, flag)).lower() not in ("", "unspecified"):
            one.attributes[flag] = parse_flag(text, f"<{flag}>")
    if pose := _text(element, "pose"):
        one.attributes["view"] = pose
    return one


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _parse(path: Path) -> Element:
    def refuse_dtd(name: str, system: str | None, public: str | None, has_subset: bool) -> None:
        if system or public or has_subset:
            raise BadAnnotation("it has a DTD, and DTDs and their entities are never read")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse_dtd
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes().lstrip(), True)
    except OSError as error:
        raise BadAnnotation(f"it cannot be read: {error.strerror}") from None
    # The last two are for an encoding that expat lacks.
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise BadAnnotation(f"it is not well-formed XML in UTF-8 ({error})") from None
    root = builder.close()
    if root.tag != "annotation":
        raise BadAnnotation(f"its root is <{printable(root.tag):.40}>, not VOC's <annotation>")
    return root
