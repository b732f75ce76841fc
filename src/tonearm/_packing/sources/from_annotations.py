"""Images whose boxes, masks or keypoints are in files of their own."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tonearm._errors import (
    LeftOutWarning,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
    warn,
)
from tonearm._packing.annotations.annotated_items import AnnotatedItems, Annotation, ObjectsWithMask
from tonearm._packing.annotations.doubts import review
from tonearm._packing.annotations.formats.box_table import read_box_tables
from tonearm._packing.annotations.formats.class_files import (
    find_yolo_yamls,
    names_in_folders,
    read_yaml,
)
from tonearm._packing.annotations.formats.coco import read_coco
from tonearm._packing.annotations.formats.mask_files import MASK_KEY, read_mask
from tonearm._packing.annotations.formats.split_lists import (
    SplitLists,
    read_image_sets,
    read_yolo_splits,
)
from tonearm._packing.annotations.formats.voc import read_voc
from tonearm._packing.annotations.formats.yolo import read_yolo
from tonearm._packing.annotations.images import Images, Sidecar
from tonearm._packing.annotations.listed_order import read_order
from tonearm._packing.annotations.object_features import ObjectAnnotation, ObjectSchema
from tonearm._packing.annotations.objects import ObjectSet
from tonearm._packing.annotations.recognise import AnnotationFiles, AnnotationKind, without_masks
from tonearm._packing.files import FileItems, Listing
from tonearm._packing.items import Collection, Part
from tonearm._packing.names_file import feature_names_file
from tonearm._packing.sources.folders import unused


def from_annotations(
    files: Listing,
    given: AnnotationFiles,
    classes: Mapping[int, str] | None,
    file_column: str | int | None,
    skip_bad: bool,
    order: Path | None,
) -> Collection:
    files = without_masks(files, given.masks) if given.masks else files
    images = Images(files, skip_bad)
    annotations: dict[int, Callable[[], Annotation]] = {}
    problems: dict[int, str] = {}
    mask_folders = {mask.root for mask in given.masks}
    names_files = {}
    if given.kind is AnnotationKind.MASKS:
        names = dict(classes or names_in_folders(mask_folders) or {})
        for position, sidecar in images.paired(given.masks).items():
            annotations[position] = partial(read_mask, sidecar.path, names)
    else:
        found = _read_objects(given, images, classes, file_column)
        schema, names = ObjectSchema.of(found), found.classes.names
        for position, image in found.images.items():
            image.source_id = image.source_id or files.images[position]
            annotations[position] = partial(ObjectAnnotation, image, schema)
            if image.problem:
                problems[position] = image.problem
        if given.masks:
            mask_names = names_in_folders(mask_folders) or {}
            _add_masks(given.masks, mask_names, images, annotations, problems)
            if mask_names:
                names_files = feature_names_file(MASK_KEY, mask_names)
    if not annotations:
        raise TonearmError(
            f"Nothing in {listing(given.paths(), 2)} is about an image in {printable(files.root)}, "
            f"such as {listing(files.images, 2)}."
        )
    if strays := images.skipped_strays:
        warn(
            f"Left out {len(strays):,} annotations whose image was not found: "
            f"{listing(strays, 3)}.",
            LeftOutWarning,
        )

    is_yolo = given.kind is AnnotationKind.YOLO
    items = AnnotatedItems(FileItems(files), annotations, problems, always_upright=is_yolo)
    members = defaultdict(list)
    listed = read_order(order, files) if order else {}
    splits = {position: split for position, (split, _) in sorted(images.claims.items())}
    if not any(listed.values()):
        splits = _split_lists(given, images).applied(splits, files)
    for position in dict.fromkeys([*listed, *splits]):
        if position in splits:
            members[listed.get(position) or splits[position]].append(position)
    # These images have no class of their own, so they are held out as if all were of one.
    parts = {
        split: Part(items, np.array(positions, np.int64), np.zeros(len(positions), np.int64))
        for split, positions in members.items()
    }
    read = set(map(os.path.realpath, [*given.paths(), *([order] if order else [])]))
    return Collection(
        f"images and {given.kind.value}",
        parts,
        names,
        rows_without_image=[*dict.fromkeys(images.without_image), *strays],
        images_without_label=unused(files, parts),
        other_files=[
            name for name in files.others if os.path.realpath(files.root / name) not in read
        ],
        review=review,
        names_files=names_files,
        has_objects=given.kind is not AnnotationKind.MASKS,
    )


def _split_lists(given: AnnotationFiles, images: Images) -> SplitLists:
    match given.kind:
        case AnnotationKind.VOC:
            return read_image_sets({one.root for one in given.sidecars}, "Main", images)
        case AnnotationKind.MASKS:
            return read_image_sets({one.root for one in given.masks}, "Segmentation", images)
        case AnnotationKind.YOLO:
            folders = {one.path.parent for one in given.sidecars}
            yamls = [*map(read_yaml, given.yamls)] or find_yolo_yamls(folders)
            return read_yolo_splits(yamls, images.files)
        case _:
            return SplitLists()


def _add_masks(
    masks: Sequence[Sidecar],
    names: Mapping[int, str],
    images: Images,
    annotations: dict[int, Callable[[], Annotation]],
    problems: dict[int, str],
) -> None:
    """Gives each image that has objects its class mask too."""
    masked = Images(images.files, skip_bad=False)
    pairs = masked.paired(masks)
    images.without_image += masked.without_image
    for position, objects in annotations.items():
        if position in pairs:
            mask = partial(read_mask, pairs[position].path, names)
            annotations[position] = partial(ObjectsWithMask, objects, mask)
        else:
            problems.setdefault(position, "it has no mask")


def _read_objects(
    given: AnnotationFiles,
    images: Images,
    classes: Mapping[int, str] | None,
    file_column: str | int | None,
) -> ObjectSet:
    match given.kind:
        case AnnotationKind.COCO:
            if classes:
                raise UsageError(
                    f"{option('classes')} does not apply to COCO's JSON, whose categories give "
                    "the ids and the names."
                )
            return read_coco(given.coco, images)
        case AnnotationKind.VOC:
            return read_voc(given.sidecars, images, classes)
        case AnnotationKind.YOLO:
            return read_yolo(given.sidecars, images, classes)
        case _:
            return read_box_tables(given.tables, images, classes, file_column)
