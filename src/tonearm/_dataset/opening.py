"""From what the user names to a Split: each part is declared, or a convention, or an error."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tonearm import _native
from tonearm._conventions.classes import ClassFinder, Row
from tonearm._conventions.image import image_spec
from tonearm._conventions.label import label_spec
from tonearm._dataset.labels import FoundLabels, Labels, StoredLabels
from tonearm._dataset.split import FoundTargets, Split, require_key
from tonearm._errors import (
    LeftOutWarning,
    OnError,
    SchemaError,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
    warn,
)
from tonearm._image_formats import format_of
from tonearm._records.features import text_of
from tonearm._records.index_file import OWN_FOLDER
from tonearm._schema.class_map import ClassMap
from tonearm._schema.image import ImageSpec
from tonearm._schema.label import LabelSpec, NegativeLabel, is_whole
from tonearm._schema.numbers import keys_in
from tonearm._schema.options import FolderOptions, ReadOptions
from tonearm._schema.sample import ColumnForm, Sample
from tonearm._schema.schema import Declared, require_same_classes
from tonearm._sources.finding import as_path
from tonearm._sources.manifest import MANIFEST
from tonearm._sources.series import locate
from tonearm._sources.source import Container, Source
from tonearm._sources.splits import UNNAMED, checked_split_name
from tonearm._sources.tfrecord import TFRecordContainer, why_no_examples
from tonearm._storage.places import StorageOptions
from tonearm._suggest.labels import holds_one_hot

# For a smaller JPEG, reading its seek points takes about as long as they save.
_MIN_BYTES_FOR_SEEK_POINTS = 8 << 10
# Listing this many takes more memory than keeping them does.
_MANY_RECORDS = 100_000
_FOR_FOLDERS = ("labels", "file_column", "label_column", "task")


def open_dataset(
    source: Any, split: str | None, options: ReadOptions, storage_options: StorageOptions = None
) -> Split:
    while True:
        container = open_container(source, options, storage_options)
        opened = open_split(container, container.choose(checked_split_name(split)), options)
        # An append may have finished meanwhile, and then the classes are those of more records.
        if container.is_current():
            break
    report_omissions(container, options.on_error)
    if len(opened) >= _MANY_RECORDS:
        _native.return_freed_memory()
    return opened


def open_container(
    source: Any,
    options: ReadOptions,
    storage_options: StorageOptions = None,
    folder_options: FolderOptions | None = None,
) -> Container:
    """It is recognised by its content."""
    if options.schema and options.schema.classes.names and not options.classes:
        # A folder may lack some of the classes, and must still give the others their numbers.
        options = replace(options, classes=options.schema.classes)
    packing = folder_options or FolderOptions()
    container = None
    # The other containers take many modules, which a packed set has no use for.
    if not isinstance(source, str | os.PathLike):
        from tonearm._sources.user_object import as_objects

        container = as_objects(source)
    if container is None:
        items = locate(source, storage_options)
        path = as_path(items[0]) if len(items) == 1 else None
        is_packed = isinstance(path, Path) and os.path.exists(path / OWN_FOLDER / MANIFEST)
        if options.labels or not is_packed:
            from tonearm._sources.folder import open_local, open_tree
            from tonearm._sources.recognition import recognise
            from tonearm._sources.tree import Tree

            is_local = isinstance(path, Path) and os.path.exists(path)
            if is_local and (folder := open_local(Path(str(items[0])), options, packing)):
                return folder
            found = None if is_packed else recognise(items, options)
            if isinstance(found, Tree):
                return open_tree(found, options, packing)
            container = found
        container = container or TFRecordContainer(items)
    for name in _FOR_FOLDERS & options.given().keys():
        raise UsageError(f"{option(name)} is for a folder of images, and this is not one.")
    return container


def open_files(paths: Sequence[Path], options: ReadOptions) -> Split:
    """Loose image files, in this order and with no labels."""
    from tonearm._sources.folder import loose_files

    return open_split(loose_files(paths), UNNAMED, replace(options, label=False))


def report_omissions(container: Container, on_error: OnError) -> None:
    omitted = container.omitted
    if omitted.bad and not on_error.skips:
        where, problem = next(iter(omitted.bad.items()))
        raise TonearmError(
            f"{where}: {printable(problem)}. Correct it, or pass {option('on_error', 'skip')}."
        )
    if on_error is OnError.SKIP_QUIETLY:
        return
    kinds = {
        "images have no label": omitted.images_without_label,
        "rows or annotations have no image": [*omitted.rows_without_image, *omitted.bad],
    }
    if told := [f"{len(n):,} {what} ({listing(n, 3)})" for what, n in kinds.items() if n]:
        warn(f"In {container.name}, {' and '.join(told)}. They are left out.", LeftOutWarning)


def open_split(container: Container, name: str, options: ReadOptions) -> Split:
    source = container.open(name, options.on_error)
    declared = Declared.of(options.schema) if options.schema else container.declared(name)
    if options.schema and options.targets is None:
        require_same_classes(options.schema, container.declared(name), container.name)
    folders = next(iter(container.folders(name)), [])
    try:
        sample = source.sample()
        options = _with_listed_keys(options, sample.keys)
        taken = {key for target in (options.targets or {}).values() for key in keys_in(target)}
        needed = [
            *options.image_keys,
            *taken,
            *(side for side in options.shape or () if isinstance(side, str)),
        ]
        if options.schema and not options.image:
            needed += options.schema.image.keys
        features = {key: ColumnForm.of(sample, key) for key in sample.keys}
        for key in (*needed, *filter(None, [options.label])):
            require_key(source, key, features)
        if declared.image and options.keeps(declared.image):
            image = options.applied(declared.image)
        else:
            image = image_spec(sample, options, declared, folders[0] if folders else None)
    except TonearmError:
        if problem := why_no_examples(source):
            raise TonearmError(problem) from None
        raise
    _require_throughout(image, sample)
    # A record's only object may give it its label.
    taken -= {getattr(target, "labels", None) for target in (options.targets or {}).values()}
    leftover = sample.without({*taken, *image.keys, *image.described_by} - {options.label})
    return Split(
        name,
        container,
        source,
        image,
        _labels(container, name, source, leftover, image, options, declared),
        options,
        features,
        FoundTargets(source, image, features, folders, declared.box_format, declared.targets),
        any(map(_is_worth_seek_points, sample.strings(image.key))),
    )


def _with_listed_keys(options: ReadOptions, known: list[str]) -> ReadOptions:
    """Keys may be joined by commas, as on the command line, unless the whole is itself a key."""
    if not isinstance(options.image, str) or "," not in options.image or options.image in known:
        return options
    return options.updated(image=options.image.split(","))


def _require_throughout(image: ImageSpec, sample: Sample) -> None:
    """Or the intact records of another kind of shard would be called damaged."""
    for example in sample.examples:
        others = (values for values in example.values() if isinstance(values, list) and values)
        if image.key not in example and any(len(values[0]) > 64 for values in others):
            raise UsageError(
                f"The records disagree: some have no {image.key!r}, as others do, but "
                f"{listing(example)}. Use a glob to open only shards of one kind."
            )


def _is_worth_seek_points(stored: bytes) -> bool:
    return len(stored) >= _MIN_BYTES_FOR_SEEK_POINTS and format_of(stored) in ("JPEG", "WEBP")


def _labels(
    container: Container,
    name: str,
    source: Source,
    sample: Sample,
    image: ImageSpec,
    options: ReadOptions,
    declared: Declared,
) -> Labels:
    if options.label is False:
        return Labels()
    spec, classes, candidates = declared.label, declared.classes, declared.label_candidates
    if options.label and not (spec and spec.key == options.label):
        spec = classes = None
    elif declared.label_error:
        return Labels(error=declared.label_error)
    elif spec is None and declared.label_key:
        options = replace(options, label=declared.label_key in sample.keys and declared.label_key)
        spec = False if options.label is False else None
    if spec is None:
        folders = next(iter(container.folders(name)), [])
        spec, candidates = label_spec(sample, options, source, image.key, folders)
    if not spec:
        return Labels(candidates, _choice_among(candidates, sample) if candidates else None)
    if options.label_offset is not None and options.label_offset != spec.offset:
        if spec.form == "name":
            raise UsageError(f"label_offset is for numbers, but {spec.key!r} holds class names.")
        classes = classes and classes.shifted(spec.offset - options.label_offset)
        spec = replace(spec, offset=options.label_offset)
    if options.classes:
        spec, classes = _fitted(spec, options.classes, classes, sample), options.classes
    elif options.schema and classes and (error := _other_numbering(spec, classes, container, name)):
        return Labels(error=error)
    if classes and (options.num_classes or classes.count) < max(classes.names, default=-1) + 1:
        raise UsageError(
            f"num_classes is {options.num_classes}, but there are {classes.count} classes."
        )
    _require_fit(spec, options, sample)
    if classes and (options.schema or declared.classes) and spec.key == _key_of(declared):
        return StoredLabels(spec, classes, spec.key in sample.keys)
    places = zip(sample.examples, sample.shards, strict=True)
    rows = [Row.of(example, spec.key, spec.text_key, shard) for example, shard in places]
    finder = ClassFinder(
        *(container, name, source, options.on_error, spec.key, spec.text_key, sample.keys),
        [row for row in rows if len(row.values)],
        spec.usable_numbers,
        spec.offset,
        needs_own_file=not spec.is_main,
    )
    are_digits = spec.form == "number" and not spec.packing and sample.holds_text(spec.key)
    if are_digits and not (classes or spec.offset) and finder.finds_a_name():
        spec = replace(spec, form="name", text_key=None)
    allows_minus_one = bool(classes or declared.label) or options.label_offset is not None
    return FoundLabels(spec, classes, finder, allows_minus_one)


def _key_of(declared: Declared) -> str | None:
    return declared.label.key if declared.label else declared.label_key


def _other_numbering(
    spec: LabelSpec, classes: ClassMap, container: Container, split: str
) -> SchemaError | None:
    """A schema that was made for other data cannot rename the numbers that this data declares."""
    own = container.declared(split)
    if spec.form == "name" or not own.classes or spec.key != _key_of(own):
        return None
    offset = own.label.offset if own.label else 0
    theirs = own.classes.shifted(offset - spec.offset)
    matches = classes.matches(theirs)
    for old, new in matches.items():
        if old != new:
            return SchemaError(
                f"{container.name} gives the class {classes.caption(new)!r:.40} the number {old}, "
                f"but the schema gives it {new}. Open it without the schema, and renumber it by "
                "name with tonearm.concat([data], classes=...)."
            )
    lacking = theirs.names.keys() - matches.keys()
    if lacking and classes.names and not theirs.is_only_numbers:
        return SchemaError(
            f"{container.name} has the class {theirs.caption(min(lacking))!r:.40}, which the "
            "schema lacks. Open it without the schema."
        )
    return None


def _choice_among(candidates: Sequence[str], sample: Sample) -> SchemaError:
    usable = [key for key in candidates if _holds_one_class(sample, key)]
    if len(candidates) == 1 and not usable:
        problem = (
            f"Feature {candidates[0]!r} is not one class for each record. Read it as a target, or "
            f'with fields=("image", "feature:{candidates[0]}").'
        )
    else:
        problem = (
            f"No convention says which feature is the label. It could be {listing(candidates)}."
        )
    return SchemaError(problem, [*({"label": key} for key in usable), {"label": False}])


def _holds_one_class(sample: Sample, key: str) -> bool:
    if not sample.is_single(key):
        return holds_one_hot(sample, key)
    return sample.holds_text(key) or all(is_whole(values[0]) for values in sample.values(key))


def _fitted(spec: LabelSpec, given: ClassMap, known: ClassMap | None, sample: Sample) -> LabelSpec:
    """Where the records name their classes too, a list of those names decides the numbers."""
    if spec.form == "name":
        return spec
    rows = (
        (spec.usable_numbers(e.get(spec.key, [])), e.get(spec.text_key or ""))
        for e in sample.examples
    )
    pairs = {
        (ids[0], text_of(texts[0]))
        for ids, texts in rows
        if ids and isinstance(texts, list) and texts
    }
    listed = set(given.names.values())
    moved = [
        (n, name)
        for n, name in pairs | {*(known.names.items() if known else ())}
        if given.caption(n) != name and name in listed
    ]
    are_named = len(sample.values(spec.text_key or "")) >= len(sample.values(spec.key))
    if moved and spec.text_key and pairs and are_named and {name for _, name in pairs} <= listed:
        return LabelSpec(spec.text_key, "name")
    if moved:
        number, name = min(moved)
        raise UsageError(
            f"The data calls label {number} {name!r:.40}, but {option('classes')} gives that name "
            "another number. To renumber by name, use tonearm.concat([data], classes=...)."
        )
    return spec


def _require_fit(spec: LabelSpec, options: ReadOptions, sample: Sample) -> None:
    if spec.form == "name":
        return
    for values in sample.values(spec.key):
        try:
            label = spec.number(values, lambda _: None)
        except NegativeLabel as error:
            raise UsageError(f"A label under {spec.key!r} {error}.") from None
        except ValueError:
            continue
        if options.classes and label >= options.classes.count:
            raise SchemaError(
                f"There is a label {label}, but {option('classes')} has names only for 0 to "
                f"{options.classes.count - 1}.",
                [{"label_offset": spec.offset + 1}] if label == options.classes.count else [],
            )
