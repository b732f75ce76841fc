"""Telling from their content which format the given label files and folders hold."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from tonearm._errors import SchemaError, TonearmError, UsageError, listing, printable
from tonearm._image_formats import format_of
from tonearm._sources.labels.box_table import open_box_table
from tonearm._sources.labels.matching import (
    IMAGE_FOLDER,
    MASK_ENDING,
    MASK_FOLDER,
    Images,
    Sidecar,
    split_of_folder,
)
from tonearm._sources.labels.tables import Sheet
from tonearm._sources.labels.yolo import CLASS_FILE, YoloSettings, looks_like_yolo, read_data_yaml
from tonearm._sources.splits import without_split_words
from tonearm._sources.tree import File, Folder, Tree

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".xml")
_NOT_LABELS = ("readme", "license", "licence", "sample", "labelmap", "order.csv", "features_")
# Roboflow's names of mask values, where its other exports have a table of labels.
PIXEL_VALUES = re.compile(r"\s*pixel value\s*,", re.IGNORECASE)


class Format(Enum):
    COCO = "COCO's JSON"
    VOC = "Pascal VOC's XML"
    YOLO = "YOLO's text files"
    CVAT = "CVAT's XML"
    LABELME = "labelme's JSON"
    LABEL_STUDIO = "Label Studio's JSON"
    CREATE_ML = "Create ML's JSON"
    BOX_TABLE = "a table of boxes"
    MASKS = "masks"
    CHOICES = "Label Studio's choices"
    TABLE = "labels of whole images"


# The first whose keys a file all has. A text is the name of a format that is not read.
_JSON_FORMATS: tuple[tuple[Format | str, tuple[bytes, ...]], ...] = (
    (Format.LABELME, (b"shapes", b"imagePath")),
    ("COCO's panoptic format", (b"segments_info",)),
    (Format.LABEL_STUDIO, (b"original_width",)),
    (Format.CHOICES, (b"from_name", b"choices")),
    (Format.LABEL_STUDIO, (b"from_name", b"to_name")),
    (Format.CREATE_ML, (b"annotations", b"coordinates")),
    ("VGG Image Annotator's format", (b"shape_attributes",)),
    ("Supervisely's format", (b"classTitle",)),
    ("Datumaro's format", (b"items", b"label_id", b"categories")),
    ("Scalabel's format", (b"box2d",)),
    ("Labelbox's format", (b"data_row",)),
)
_COCO = re.compile(rb'"images"\s*:\s*\[\s*\{')
# Annotations that are not read, and would pass for tables of labels.
_UNREAD_TABLES = {
    "Keras YOLO's format": re.compile(rb"^\S+( \d+,\d+,\d+,\d+,\d+)+ *\r?$", re.MULTILINE),
    "Florence-2's or PaliGemma's format": re.compile(rb'"suffix": ?"[^"]*(<loc_?\d+>){4}'),
    "VGG Image Annotator's format": re.compile(rb'region_shape_attributes(?s:.*)\{""name""'),
}

# No JPEG, and in a folder whose name, unlike "mask" or "ann", is unlikely for a class.
_PLAINLY_A_MASK = re.compile(
    r"(^|/)(masks|labels|(default)?annot(ations?)?|seg(mentations?)?|semantic|ground[_ -]?truths?)"
    r"/[^/]+\.(png|tiff?)$",
    re.IGNORECASE,
)


@dataclass
class LabelFiles:
    format: Format
    files: list[Sidecar] = field(default_factory=list)
    # Class masks, which may come with any format of objects.
    masks: list[Sidecar] = field(default_factory=list)
    # Masks that are used only if every annotated image has one.
    spare_masks: list[Sidecar] = field(default_factory=list)
    # Image files that are annotations of some kind, and so no records.
    not_images: list[File] = field(default_factory=list)
    box_tables: list[Sheet] = field(default_factory=list)
    # Each data.yaml that was given by name.
    yamls: list[YoloSettings] = field(default_factory=list)


def recognise(
    paths: Sequence[Path | str], tree: Tree, leave_out: Path | None, *, wants_boxes: bool
) -> LabelFiles:
    """A text among `paths` is a folder within the tree."""
    recogniser = _Recogniser(tree, leave_out, wants_boxes)
    found = [(path, recogniser.recognise(path)) for path in paths]
    found.sort(key=lambda pair: pair[1].format is Format.MASKS)
    (first_path, first), *others = found
    for path, other in others:
        takes_masks = first.format not in (Format.TABLE, Format.CHOICES)
        if other.format is not first.format and not (takes_masks and other.masks):
            raise UsageError(
                f"{printable(first_path)} holds {first.format.value}, but {printable(path)} holds "
                f"{other.format.value}. Give one format."
            )
        for name, value in vars(other).items():
            if isinstance(value, list):
                getattr(first, name).extend(value)
    if first.format is Format.COCO and len(first.files) > 1:
        # The instances come first and so give the order, whichever file was named first.
        first.files.sort(key=lambda one: b'"keypoints"' in one.file.read())
    return first


def is_named_as_mask(name: str) -> bool:
    """By its ending or its folder, within the folder that holds the images too."""
    *folders, base = name.lower().split("/")
    words = (re.sub(r"^[\d_ -]+|[\d_ -]+$", "", without_split_words(one)) for one in folders)
    kinds = (re.sub(r"^(train|val|test|default)", "", word) for word in words)
    return bool(
        MASK_ENDING.search(base.rpartition(".")[0]) or any(map(MASK_FOLDER.fullmatch, kinds))
    )


def has_masks_among_images(tree: Tree) -> bool:
    """Class folders called "mask" and "no_mask" are not such, though their files be numbered."""
    folders = {folder[:-1].lower() for folder in tree.image_folders}
    leaves = {folder.rpartition("/")[2] for folder in folders}
    has_holder = any(IMAGE_FOLDER.search(leaf) or split_of_folder(leaf) for leaf in leaves)
    if not all("mask" in leaf for leaf in leaves):
        firsts = (tree.images[place.start] for place in tree.image_folders.values())
        has_holder = has_holder or any(map(_PLAINLY_A_MASK.search, firsts))
    step = len(tree.images) // 512 + 1
    some = [n if has_holder else n.rpartition("/")[2] for n in tree.images[:: step | 1]]
    if 8 * sum(map(is_named_as_mask, some)) < len(some):
        return False
    masks = [name for name in tree.images if is_named_as_mask(name)]
    images = Images(tree, [name for name in tree.images if not is_named_as_mask(name)])
    paired = images.namesakes([Sidecar(File(tree, name), "") for name in masks])
    if not any(paired) and "images" in leaves and any(map(_PLAINLY_A_MASK.search, masks)):
        raise SchemaError(
            f"In {tree.place('')}, {listing(masks, 1)} may be masks, but no image has such a name. "
            "Give each mask its image's name.",
            [{"label": False}],
        )
    return 2 * sum(map(bool, paired)) > len(masks)


def label_files(names: Iterable[str], source: Tree) -> list[str]:
    """Those that may hold labels. sample_1.txt may, if there is an image of that name."""

    def stem(name: str) -> str:
        return name.rpartition("/")[2].partition(".")[0].lower()

    bases = {name: name.rpartition("/")[2].lower() for name in names}
    texts = [n for n, b in bases.items() if b.endswith(_SUFFIXES) and not CLASS_FILE.fullmatch(b)]
    others = {name for name in texts if bases[name].startswith(_NOT_LABELS)}
    stems = set(map(stem, source.images if others else ()))
    return [name for name in texts if name not in others or stem(name) in stems]


def _format_of(file: File, data: bytes) -> Format | str:
    head = data[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    if format_of(data):
        return Format.MASKS
    if re.search(rb"<annotations[\s>]", head) and re.search(rb"<(meta|version|track)\b", head):
        return Format.CVAT
    if head.startswith((b"<annotation", b"<?xml")) or file.suffix == "xml":
        return Format.VOC
    if head.startswith((b"{", b"[")) and file.suffix != "jsonl":
        is_coco = head.startswith(b"{") and _COCO.search(data) is not None
        for format, keys in _JSON_FORMATS[1:2] if is_coco else _JSON_FORMATS:
            if all(b'"%s"' % key in data for key in keys):
                return format
        if is_coco:
            return Format.COCO
    return next((name for name, form in _UNREAD_TABLES.items() if form.search(head)), Format.TABLE)


def _not_read(file: File, format: str) -> TonearmError:
    return TonearmError(
        f"{file} is in {format}, which is not read. Export COCO's instances, Pascal VOC, YOLO or "
        "mask images instead."
    )


class _Recogniser:
    def __init__(self, tree: Tree, leave_out: Path | None, wants_boxes: bool) -> None:
        self._tree, self._leave_out, self._wants_boxes = tree, leave_out, wants_boxes
        self._images = Images(tree, tree.images)
        self._folders: dict[Path, Folder] = {}

    def recognise(self, path: Path | str) -> LabelFiles:
        if isinstance(path, str):
            return self._folder(self._tree, path)
        root = self._tree.root
        inner = os.path.relpath(path, root) if isinstance(root, Path) else ".."
        if inner == ".":
            return self._folder(self._tree, "")
        if not inner.startswith(".."):
            if inner in self._tree.files_in(inner[: inner.rfind("/") + 1]):
                return self._file(File(self._tree, inner))
            names = itertools.chain(self._tree.others, self._tree.images)
            if any(name.startswith(f"{inner}/") for name in names):
                return self._folder(self._tree, f"{inner}/")
        if path.is_dir():
            return self._folder(Folder.listed(path, self._leave_out), "")
        if path.exists() and not path.is_file():
            raise UsageError(f"{printable(path)} is a pipe or a device. Save it as a file first.")
        return self._file(
            File(self._folders.setdefault(path.parent, Folder(path.parent)), path.name)
        )

    def _file(self, file: File) -> LabelFiles:
        sidecar = Sidecar(file, file.folder)
        if settings := read_data_yaml(file):
            is_listed = file.tree is self._tree
            tree = file.tree if is_listed else Folder.listed(file.path.parent, self._leave_out)
            # It is often kept apart from the set.
            texts = self._texts(tree, file.folder) or self._texts(self._tree, "")
            return LabelFiles(Format.YOLO, texts, yamls=[settings])
        if isinstance(format := _format_of(file, file.read()), str):
            raise _not_read(file, format)
        if format is Format.MASKS:
            return LabelFiles(format, masks=[sidecar])
        if format is not Format.TABLE:
            return LabelFiles(format, [sidecar])
        text = file.text()
        if (looks_like_yolo(text) or not text.strip()) and any(self._images.namesakes([sidecar])):
            return LabelFiles(Format.YOLO, [sidecar])
        if self._wants_boxes and (sheet := open_box_table(file, text)):
            return LabelFiles(Format.BOX_TABLE, [sidecar], box_tables=[sheet])
        return LabelFiles(format, [sidecar])

    def _files(self, tree: Tree, top: str) -> list[File]:
        names = label_files((name for name in tree.others if name.startswith(top)), self._tree)
        return [File(tree, name) for name in names]

    def _texts(self, tree: Tree, top: str) -> list[Sidecar]:
        """The text files that may be YOLO's, without any lists of images or of classes."""
        texts = [Sidecar(file, top) for file in self._files(tree, top) if file.suffix == "txt"]
        found = self._images.namesakes(texts)
        folders = {one.file.folder for one, own in zip(texts, found, strict=True) if own}
        return [
            one
            for one, own in zip(texts, found, strict=True)
            if own or (one.file.folder in folders or not folders or one.file.folder != top)
            if own or looks_like_yolo(one.file.read()[:4096].decode(errors="replace"))
        ]

    def _folder(self, tree: Tree, top: str) -> LabelFiles:
        by_format: defaultdict[Format | str, list[Sidecar]] = defaultdict(list)
        # A folder's many files of one suffix are all in the format of its first.
        known: dict[tuple[str, str], Format] = {}
        for file in self._files(tree, top):
            if file.suffix in ("json", "xml"):
                format = known.get((file.folder, file.suffix)) or _format_of(file, file.read())
                if format in (Format.VOC, Format.LABELME):
                    known[file.folder, file.suffix] = Format(format)
                by_format[format].append(Sidecar(file, top))
        by_format[Format.YOLO] = self._texts(tree, top)
        masks, not_images = self._masks(tree, top, by_format["COCO's panoptic format"])
        found = self._objects(by_format, tree.place(top))
        if found is None and masks and self._names_images(masks):
            return LabelFiles(Format.MASKS, masks=masks, not_images=not_images)
        found = found or self._tables(tree, top)
        if found:
            found.spare_masks, found.not_images = masks, not_images
            return found
        for format, files in by_format.items():
            if files and isinstance(format, str):
                raise _not_read(files[0].file, format)
        if by_format[Format.VOC]:
            return LabelFiles(Format.VOC, by_format[Format.VOC])
        held = (name for name in (*tree.others, *tree.images) if name.startswith(top))
        raise TonearmError(
            f"{tree.place(top)} has no label file, annotations or masks for images such as "
            f"{listing(self._tree.images[:2])}. It holds {listing(held, 3) or 'nothing'}."
        )

    def _names_images(self, sidecars: Sequence[Sidecar]) -> int:
        return sum(map(bool, self._images.namesakes(sidecars)))

    def _objects(
        self, by_format: dict[Format | str, list[Sidecar]], place: str
    ) -> LabelFiles | None:
        beside = (Format.VOC, Format.LABELME, Format.YOLO)
        counts = {format: self._names_images(by_format[format]) for format in beside}
        formats = [format for format, count in counts.items() if 2 * count > max(counts.values())]
        lists = (Format.COCO, Format.CVAT, Format.LABEL_STUDIO, Format.CHOICES, Format.CREATE_ML)
        formats = formats or [format for format in lists if by_format[format]]
        if len(formats) > 1:
            raise UsageError(
                f"{place} holds both {formats[0].value} and {formats[1].value}. Give the files or "
                "the folder of one format."
            )
        return LabelFiles(formats[0], by_format[formats[0]]) if formats else None

    def _masks(
        self, tree: Tree, top: str, panoptic: Sequence[Sidecar]
    ) -> tuple[list[Sidecar], list[File]]:
        """The class masks, and the images that are other annotations."""
        # A panoptic file's images lie in a folder of its own name.
        unread = {"segmentationobject", *(one.file.stem.lower() for one in panoptic)}
        masks: list[Sidecar] = []
        others: list[Sidecar] = []
        for name in (name for name in tree.images if name.startswith(top)):
            is_unread = not unread.isdisjoint(name[len(top) :].lower().split("/"))
            (others if is_unread else masks).append(Sidecar(File(tree, name), top))
        named = [one for one in masks if is_named_as_mask(one.name)]
        source, folder = self._tree.address("") + "/", tree.address(top) + "/"
        # Where the images lie too, a mask has to say that it is one.
        if source.startswith(folder) or (
            folder.startswith(source) and not _is_all_masks(masks, named, self._tree)
        ):
            masks = named
        return masks, [one.file for one in (*others, *masks)]

    def _tables(self, tree: Tree, top: str) -> LabelFiles | None:
        """The tables near the top that name any image."""
        found: dict[Format, LabelFiles] = {}
        near = (file for file in self._files(tree, top) if file.name[len(top) :].count("/") < 3)
        for one in map(self._file, filter(self._mentions_images, near)):
            whole = found.setdefault(one.format, LabelFiles(one.format))
            whole.files += one.files
            whole.box_tables += one.box_tables
        return found.get(Format.BOX_TABLE) or found.get(Format.TABLE)

    def _mentions_images(self, file: File) -> bool:
        """In rows that say more than a name, so that a list of a split's images is no table."""
        with suppress(TonearmError):
            if any(self._images.namesakes([Sidecar(file, file.folder)])):
                return False
            text = file.read().decode(errors="replace").replace("\0", "")
            rows = [re.split(r'[\t,;|:"]', line) for line in text.splitlines()[:2000]]
            rows = [[*row[0].split(), *row[1:], *row[: len(row) > 1]] for row in rows]
            cells = [cell.strip() for row in rows if len(row) > 1 for cell in row[:64]]
            return not PIXEL_VALUES.match(text) and any(self._images.matcher.column(cells))
        return False


def _is_all_masks(files: Sequence[Sidecar], named: Sequence[Sidecar], source: Tree) -> bool:
    """For a folder within the source. Its images are masks if as many others lie outside it."""
    own = {one.file.address for one in files}
    outside = [name for name in source.images if source.address(name) not in own]
    matched = Images(source, outside).namesakes(files) if outside else []
    count = sum(map(bool, matched))
    return count == len(files) or (2 * count > len(files) and len(named) in (0, len(files)))
