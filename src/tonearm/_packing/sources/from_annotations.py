"""Images whose boxes, masks or keypoints are in files of their own."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from tonearm._errors import LeftOutWarning, TonearmError, UsageError, listing, printable, warn
from tonearm._options import option
from tonearm._packing.annotations.annotated_items import AnnotatedItems, Annotation
from tonearm._packing.annotations.doubts import review
from tonearm._packing.annotations.formats.box_table import read_box_tables
from tonearm._packing.annotations.formats.class_files import names_in_folders
from tonearm._packing.annotations.formats.coco import read_coco
from tonearm._packing.annotations.formats.mask_files import read_mask
from tonearm._packing.annotations.formats.voc import read_voc
from tonearm._packing.annotations.formats.yolo import read_yolo
from tonearm._packing.annotations.object_features import ObjectAnnotation, ObjectSchema
from tonearm._packing.annotations.objects import ObjectSet
from tonearm._packing.annotations.pictures import Pictures
from tonearm._packing.annotations.recognise import AnnotationFiles, AnnotationKind, without_masks
from tonearm._packing.files import FileItems, Listing
from tonearm._packing.items import Collection, Part
from tonearm._packing.sources.folders import unused


def from_annotations(
    files: Listing,
    given: AnnotationFiles,
    classes: Mapping[int, str] | None,
    file_column: str | int | None,
    skip_bad: bool,
) -> Collection:
    if given.kind is AnnotationKind.MASKS:
        files = without_masks(files, given.sidecars)
    pictures = Pictures(files, skip_bad)
    annotations: dict[int, Callable[[], Annotation]] = {}
    problems: dict[int, str] = {}
    if given.kind is AnnotationKind.MASKS:
        for position, sidecar in pictures.paired(given.sidecars).items():
            annotations[position] = partial(read_mask, sidecar.path)
        names = dict(classes or names_in_folders({mask.root for mask in given.sidecars}) or {})
    else:
        found = _read_objects(given, pictures, classes, file_column)
        schema, names = ObjectSchema.of(found), found.classes.names
        for position, picture in found.pictures.items():
            picture.source_id = picture.source_id or files.images[position]
            annotations[position] = partial(ObjectAnnotation, picture, schema)
            if picture.problem:
                problems[position] = picture.problem
    if not annotations:
        raise TonearmError(
            f"Nothing in {listing(given.paths(), 2)} is about an image in {printable(files.root)}, "
            f"such as {listing(files.images, 2)}."
        )
    if strays := pictures.skipped_strays:
        warn(
            f"Left out {len(strays):,} annotations of no known picture: {listing(strays, 3)}.",
            LeftOutWarning,
        )

    is_yolo = given.kind is AnnotationKind.YOLO
    items = AnnotatedItems(FileItems(files), annotations, problems, always_upright=is_yolo)
    members = defaultdict(list)
    for position, (split, _) in sorted(pictures.claims.items()):
        members[split].append(position)
    # These pictures have no class of their own, so they are held out as if all were of one.
    parts = {
        split: Part(items, np.array(positions, np.int64), np.zeros(len(positions), np.int64))
        for split, positions in members.items()
    }
    read = set(map(os.path.realpath, given.paths()))
    return Collection(
        f"images and {given.kind.value}",
        parts,
        names,
        rows_without_image=[*dict.fromkeys(pictures.without_image), *strays],
        images_without_label=unused(files, parts),
        other_files=[
            name for name in files.others if os.path.realpath(files.root / name) not in read
        ],
        review=review,
        has_objects=given.kind is not AnnotationKind.MASKS,
    )


def _read_objects(
    given: AnnotationFiles,
    pictures: Pictures,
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
            return read_coco(given.coco, pictures)
        case AnnotationKind.VOC:
            return read_voc(given.sidecars, pictures, classes)
        case AnnotationKind.YOLO:
            return read_yolo(given.sidecars, pictures, classes)
        case _:
            return read_box_tables(given.tables, pictures, classes, file_column)
