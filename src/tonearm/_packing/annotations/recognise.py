"""Telling from their content which kind of annotations the given files and folders hold."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from tonearm._errors import TonearmError, UsageError, listing, printable, unreadable
from tonearm._image_formats import format_of, suffix_of
from tonearm._packing.annotations.formats.box_table import BoxTable, open_box_table
from tonearm._packing.annotations.formats.class_files import CLASS_FILE, is_yaml
from tonearm._packing.annotations.formats.coco import CocoFile, open_coco
from tonearm._packing.annotations.formats.yolo import looks_like_yolo
from tonearm._packing.annotations.images import Images, Sidecar
from tonearm._packing.files import Listing, list_files
from tonearm._storage.places import read_text

_HEAD_BYTES = 256


class AnnotationKind(Enum):
    COCO = "COCO's JSON"
    VOC = "Pascal VOC's XML"
    YOLO = "YOLO's text files"
    BOX_TABLE = "a table of boxes"
    MASKS = "masks"
    WHOLE_IMAGE = "labels of whole images"


@dataclass
class AnnotationFiles:
    kind: AnnotationKind
    sidecars: list[Sidecar] = field(default_factory=list)
    coco: list[CocoFile] = field(default_factory=list)
    tables: list[BoxTable] = field(default_factory=list)
    # Class masks, which may come with any kind of objects.
    masks: list[Sidecar] = field(default_factory=list)
    # Each data.yaml that was given by name.
    yamls: list[Path] = field(default_factory=list)

    def paths(self) -> list[Path]:
        kinds = self.sidecars, self.coco, self.tables, self.masks
        return [one.path for files in kinds for one in files]


def recognise(
    paths: Sequence[Path], files: Listing, out: Path, tables_hold_boxes: bool
) -> AnnotationFiles:
    recogniser = _Recogniser(files, out, tables_hold_boxes)
    found = [(path, recogniser.recognise(path)) for path in paths]
    found.sort(key=lambda pair: pair[1].kind is AnnotationKind.MASKS)
    (first_path, first), *others = found
    takes_masks = first.kind is not AnnotationKind.WHOLE_IMAGE
    for path, other in others:
        if other.kind is not first.kind and not (takes_masks and other.masks):
            raise UsageError(
                f"{printable(first_path)} holds {first.kind.value}, but {printable(path)} holds "
                f"{other.kind.value}. A set is packed from one kind."
            )
        first.sidecars += other.sidecars
        first.coco += other.coco
        first.tables += other.tables
        first.masks += other.masks
        first.yamls += other.yamls
    return first


def without_masks(files: Listing, masks: Sequence[Sidecar]) -> Listing:
    """Masks may lie in a subfolder of the source, and are none of its images."""
    roots = {root: os.path.realpath(root) for root in {files.root, *(mask.root for mask in masks)}}
    paths = {os.path.join(roots[mask.root], mask.name) for mask in masks}
    images = [name for name in files.images if os.path.join(roots[files.root], name) not in paths]
    return replace(files, images=images)


class _Recogniser:
    def __init__(self, files: Listing, out: Path, tables_hold_boxes: bool) -> None:
        self._files = files
        self._out = out
        self._tables_hold_boxes = tables_hold_boxes
        self._images: Images | None = None

    def recognise(self, path: Path) -> AnnotationFiles:
        if path.is_dir():
            return self._folder(path)
        if not path.is_file():
            # A pipe can be read only once, and the reader of label files says what else is wrong.
            return AnnotationFiles(AnnotationKind.WHOLE_IMAGE)
        return self._file(path)

    def _names_an_image(self, sidecar: Sidecar) -> bool:
        self._images = self._images or Images(self._files, skip_bad=False)
        return self._images.has_namesake(sidecar)

    def _file(self, path: Path) -> AnnotationFiles:
        try:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        except OSError as error:
            raise unreadable(path, error) from None
        sidecar = Sidecar(path.parent, path.name)
        if format_of(head):
            return AnnotationFiles(AnnotationKind.MASKS, masks=[sidecar])
        if b"<annotation" in head or b"<?xml" in head or suffix_of(path.name) == "xml":
            return AnnotationFiles(AnnotationKind.VOC, [sidecar])
        text = read_text(path)
        if is_yaml(path) and "names" in text:
            return replace(self._folder(path.parent), yamls=[path])
        if coco := open_coco(path, text):
            return AnnotationFiles(AnnotationKind.COCO, coco=[coco])
        if (looks_like_yolo(text) or not text.strip()) and self._names_an_image(sidecar):
            return AnnotationFiles(AnnotationKind.YOLO, [sidecar])
        if self._tables_hold_boxes and (table := open_box_table(path, text)):
            return AnnotationFiles(AnnotationKind.BOX_TABLE, tables=[table])
        return AnnotationFiles(AnnotationKind.WHOLE_IMAGE)

    def _folder(self, folder: Path) -> AnnotationFiles:
        inside = list_files(folder, self._out)
        others = [name for name in inside.others if (folder / name).is_file()]
        texts = [name for name in others if not CLASS_FILE.fullmatch(os.path.basename(name))]
        holds_images = self._files.root.resolve().is_relative_to(folder.resolve())
        names = {
            AnnotationKind.VOC: [name for name in others if suffix_of(name) == "xml"],
            AnnotationKind.YOLO: [name for name in texts if suffix_of(name) == "txt"],
            AnnotationKind.MASKS: [] if holds_images else inside.images,
        }
        sidecars = {kind: [Sidecar(folder, name) for name in names[kind]] for kind in names}
        counts = {kind: sum(map(self._names_an_image, sidecars[kind])) for kind in sidecars}
        # Below the source, images that lie beside their own annotations match themselves.
        is_below = folder.resolve().is_relative_to(self._files.root.resolve())
        if is_below and (counts[AnnotationKind.VOC] or counts[AnnotationKind.YOLO]):
            counts[AnnotationKind.MASKS] = 0
        kinds = [kind for kind, count in counts.items() if 2 * count > max(counts.values())]
        if len(kinds) > 1:
            raise UsageError(
                f"{printable(folder)} holds both {kinds[0].value} and {kinds[1].value}. Give a "
                "folder that holds one kind."
            )
        jsons = [folder / name for name in others if suffix_of(name) == "json"]
        if kinds in ([], [AnnotationKind.MASKS]) and (coco := _coco_files(jsons)):
            return AnnotationFiles(AnnotationKind.COCO, coco=coco)
        if kinds == [AnnotationKind.MASKS]:
            return AnnotationFiles(AnnotationKind.MASKS, masks=sidecars[AnnotationKind.MASKS])
        if kinds or sidecars[AnnotationKind.VOC]:
            kind = kinds[0] if kinds else AnnotationKind.VOC
            return AnnotationFiles(kind, sidecars[kind])
        held = listing([*inside.others, *inside.images], 3) or "nothing"
        advice = " Masks need a folder of their own." if holds_images else ""
        raise TonearmError(
            f"{printable(folder)} has no COCO JSON, and no XML files, text files or masks that are "
            f"named after images such as {listing(self._files.images, 2)}. It holds {held}."
            f"{advice}"
        )


def _coco_files(paths: Sequence[Path]) -> list[CocoFile]:
    """COCO's own folder holds captions too."""
    opened = (open_coco(path, read_text(path)) for path in paths)
    return [file for file in opened if file and not file.holds_captions]
