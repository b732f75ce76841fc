"""Recognising what kind of source the user gave."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tonearm._dataset.dataset import Dataset, split_of
from tonearm._dataset.locate.finding import as_path, shards_among
from tonearm._dataset.locate.packed import packed_entries
from tonearm._dataset.locate.sources import locate
from tonearm._dataset.locate.splits import canonical
from tonearm._errors import TonearmError, UsageError, listing, option, printable
from tonearm._image_formats import has_image_suffix
from tonearm._packing.annotations.recognise import AnnotationKind, recognise
from tonearm._packing.files import Listing, list_files
from tonearm._packing.items import Collection
from tonearm._packing.label_files.columns import ColumnChoices
from tonearm._packing.output import Output
from tonearm._packing.sources.binary import from_binary_files
from tonearm._packing.sources.by_split import join_splits
from tonearm._packing.sources.folders import from_folders
from tonearm._packing.sources.from_annotations import from_annotations
from tonearm._packing.sources.from_label_files import from_label_files
from tonearm._packing.sources.from_python import from_pairs
from tonearm._packing.sources.from_records import from_records, from_split
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import AnyPath, StorageOptions

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z")


@dataclass(frozen=True)
class SourceOptions:
    label_files: list[Path]
    file_column: str | int | None
    label_column: str | int | None
    no_label: bool
    classes: Mapping[int, str] | None
    split: str | None
    # For a source that is records.
    reading: ReadOptions
    storage_options: StorageOptions
    layout: str
    skip_bad: bool
    order: Path | None
    keep_orientation: bool
    task: str | None
    group: str | int | None
    # Of the set that is added to.
    usual_group: str | None = None
    known_tags: Sequence[str] = ()


def collect(source: Any, options: SourceOptions, output: Output) -> Collection:
    if isinstance(source, Mapping):
        collection = join_splits(_by_split(source, options, output))
    else:
        collection = _collect_one(source, options, output.folder, output.scratch)
    if options.task not in (None, collection.task):
        raise UsageError(f"{option('task')} needs images and a label file, as {option('labels')}.")
    return collection


def checked_split(split: object, what: str) -> str:
    if not isinstance(split, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", split):
        raise UsageError(
            f"{what} must be a word of letters, digits and underscores, not {split!r}."
        )
    return canonical(split)


def _by_split(
    sources: Mapping[Any, Any], options: SourceOptions, output: Output
) -> dict[str, Collection]:
    if not sources:
        raise UsageError('source is empty. Give a source for each split, as in {"train": data}.')
    if options.label_files:
        raise UsageError(f"{option('labels')} does not apply when each split has its own source.")
    collections = {}
    for key, source in sources.items():
        split = checked_split(key, "Each key of the source, as the name of a split,")
        if split in collections:
            raise UsageError(f"The source gives the {split} split twice: {listing(sources)}.")
        (scratch := output.scratch / split).mkdir()
        collections[split] = _collect_one(
            source, replace(options, split=split), output.folder, scratch
        )
    return collections


def _collect_one(source: Any, options: SourceOptions, folder: AnyPath, scratch: Path) -> Collection:
    feature = options.usual_group if options.group is None else str(options.group)
    is_path = isinstance(source, str | os.PathLike)
    is_paths = isinstance(source, list | tuple) and all(
        isinstance(s, str | os.PathLike) for s in source
    )
    if isinstance(source, Dataset) and _yields_its_records(source):
        _refuse_unused(replace(options, no_label=False, group=None), "a Dataset")
        split = split_of(source).without_label() if options.no_label else split_of(source)
        return from_split(split, options.classes, feature, folder)
    if not is_path and not (is_paths and source):
        if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
            raise UsageError(
                f"source must be a path or an iterable of (image, label), not {source!r}."
            )
        _refuse_unused(options, "an iterable")
        classes = options.classes
        if isinstance(source, Dataset) and source.classes and not classes:
            classes = dict(enumerate(source.classes))
        return from_pairs(source, classes, scratch)

    items = locate(source, options.storage_options)
    path = as_path(items[0]) if is_path else None
    path = path if isinstance(path, Path) else None
    # A bucket holds none of a local source.
    out = folder if isinstance(folder, Path) else scratch
    files = None
    if path and path.is_dir():
        if os.path.realpath(path) == os.path.realpath(out):
            raise UsageError("The output must be a different folder from the source.")
        files = list_files(path, out)
        is_inside = out.resolve().is_relative_to(path.resolve())
        if is_inside and list_files(out, out).images:
            raise UsageError("The output folder holds some of the source's images. Choose another.")
        others = [path / name for name in files.others]
    else:
        others = [path] if path and path.is_file() else []
        if others and others[0].name.lower().endswith(_ARCHIVES):
            raise TonearmError(
                f"{printable(source)} is an archive. Unpack it, and give the folder."
            )

    if is_paths and any(has_image_suffix(str(item)) for item in source):
        raise UsageError("Give each image with its label, as a pair of (path, label).")
    records = shards_among(others)
    if files and files.images and (options.label_files or not _are_the_data(records, files)):
        return _from_images(files, options, out)
    if not records and (binary := from_binary_files(others, scratch)):
        _refuse_unused(options, binary.kind)
        binary.classes = dict(options.classes or binary.classes)
        return binary
    if files and not records:
        seen = f"It holds {listing(files.others, 5)}." if files.others else "It is empty."
        raise TonearmError(
            f"{printable(source)} has no images, TFRecords, MNIST files or CIFAR batches. {seen}"
        )
    _refuse_unused(options, "TFRecords", records=True)
    reading = replace(options.reading, label=False) if options.no_label else options.reading
    collection = from_records(items, options.split, options.classes, reading, feature, folder)
    collection.images_without_label = files.images if files else []
    return collection


def _yields_its_records(dataset: Dataset) -> bool:
    """A subclass may change the images or the labels, and is then packed as what it yields."""
    kind = type(dataset)
    return kind.__getitem__ is Dataset.__getitem__ and kind.__iter__ is Dataset.__iter__


def _are_the_data(records: list[Path], files: Listing) -> bool:
    """Not if they are an earlier pack in a subfolder, or lie beside folders of images."""
    packed = packed_entries(records)
    unpacked = [path for path in records if path not in packed or path.parent == files.root]
    return bool(unpacked) and len({name.rpartition("/")[0] for name in files.images} - {""}) <= 1


def _from_images(files: Listing, options: SourceOptions, out: Path) -> Collection:
    if options.reading.stated():
        flag = next(iter(options.reading.stated())).replace("_", "-")
        hint = " A file of labels is given as --labels." if flag == "label" else ""
        raise UsageError(f"--{flag} describes existing TFRecords, but the source is images.{hint}")
    if not options.label_files:
        if options.group is not None:
            raise UsageError(f"{option('group')} needs a label file, given as {option('labels')}.")
        return from_folders(files, options.classes, labelled=not options.no_label)
    may_hold_boxes = not (options.label_column or options.task)
    given = recognise(options.label_files, files, out, tables_hold_boxes=may_hold_boxes)
    if given.kind is AnnotationKind.WHOLE_IMAGE:
        if options.order:
            raise UsageError(f"{option('order')} does not apply to {given.kind.value}.")
        choices = ColumnChoices(
            options.file_column,
            options.label_column,
            options.usual_group if options.group is None else options.group,
        )
        return from_label_files(
            files, options.label_files, choices, options.task, options.classes, options.known_tags
        )
    for is_given, name in (
        (options.layout != "slim", option("layout", options.layout)),
        (options.label_column, option("label_column")),
        (options.task, option("task", options.task)),
        (options.group, option("group")),
        (options.file_column and not given.tables, option("file_column")),
        # These are always of the upright image.
        (
            options.keep_orientation and given.kind is AnnotationKind.YOLO,
            option("keep_orientation"),
        ),
    ):
        if is_given:
            raise UsageError(f"{name} does not apply to {given.kind.value}.")
    return from_annotations(
        files, given, options.classes, options.file_column, options.skip_bad, options.order
    )


def _refuse_unused(options: SourceOptions, kind: str, *, records: bool = False) -> None:
    given: dict[str, object] = {"labels": options.label_files}
    if not records:
        given |= {"no_label": options.no_label, "group": options.group}
        given |= dict.fromkeys(options.reading.stated(), True)
    for name in (name for name, value in given.items() if value):
        raise UsageError(f"--{name.replace('_', '-')} does not apply when the source is {kind}.")
