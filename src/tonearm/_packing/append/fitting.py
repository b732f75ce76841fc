"""Making a pack's options and items fit the set that they are added to."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from tonearm import _native
from tonearm._dataset.target_keys import NAMED_ID_KEYS
from tonearm._errors import UsageError, listing, option, printable, warn
from tonearm._packing.append.classes import join_labels, join_mask_values, join_objects
from tonearm._packing.append.existing import Contents, ExistingSet
from tonearm._packing.items import Cells, Collection, Part, as_cells, describe_task
from tonearm._packing.sources.collect import SourceOptions
from tonearm._packing.sources.joining import used_labels
from tonearm._packing.write.layouts import label_key
from tonearm._packing.write.records import Framer, PackTally
from tonearm._packing.write.settings import PackSettings
from tonearm._records.features import Example, Values, key_bytes

# What the values of a file with no header are called.
_UNNAMED_VALUE = re.compile(r"value\d*")


def inherited_settings(settings: PackSettings, existing: ExistingSet) -> PackSettings:
    manifest = existing.manifest
    gzip = manifest.shards[0].name.endswith(".gz")
    # slim is also what a caller has who says nothing.
    if settings.layout not in ("slim", manifest.layout):
        raise UsageError(
            f"The set has the {manifest.layout} layout, so the new records must have it too."
        )
    if settings.gzip and not gzip:
        raise UsageError(f"The set is not compressed, so leave out {option('gzip')}.")
    if (settings.index and gzip) or (settings.quality and manifest.layout != "slim"):
        raise UsageError(
            f"{option('index' if settings.index else 'quality')} does not fit the set."
        )
    return replace(
        settings,
        layout=manifest.layout,
        gzip=gzip,
        index=settings.index or any(name.endswith(".idx") for name in manifest.side_files),
        max_side=settings.max_side or manifest.max_side,
        quality=settings.quality or manifest.quality,
    )


def inherited_options(options: SourceOptions, existing: ExistingSet) -> SourceOptions:
    manifest, task = existing.manifest, existing.manifest.task
    options = replace(options, layout=manifest.layout, usual_group=manifest.group)
    if task is None or not options.label_files:
        return options
    options = replace(options, task=options.task or task.kind)
    if task.kind == "multilabel":
        return replace(options, known_tags=task.names)
    if options.label_column is None and not _UNNAMED_VALUE.fullmatch(task.names[0]):
        return replace(options, label_column=",".join(task.names))
    return options


def with_same_task(collection: Collection, existing: ExistingSet) -> Collection:
    task = existing.manifest.task
    kind, keys = (task.kind, task.value_keys) if task else (None, ())
    if task and not (collection.task or collection.classes):
        # Images with no labels fit any task.
        return replace(collection, task=kind, value_keys=keys)
    spelling = {key.casefold(): key for key in keys}
    own = {key: spelling.get(key.casefold(), key) for key in collection.value_keys}
    if collection.task != kind or sorted(own.values()) != sorted(keys):
        raise UsageError(
            f"The set is for {describe_task(kind, keys)}, but what is added is for "
            f"{collection.purpose}."
        )
    return replace(_with_keys(collection, own), value_keys=keys)


def with_same_columns(collection: Collection, existing: ExistingSet) -> Collection:
    """A label file types each column by its own cells, which may be few."""
    stored = {
        k: v for record in existing.first_records.values() for k, v in record.items() if len(v)
    }
    spelling = {key.casefold(): key for key in stored}
    own = {k: spelling.get(k.casefold(), k) for k in collection.kept_columns if k not in stored}
    collection = _with_keys(collection, own)
    usual = existing.manifest.group
    if collection.group not in (None, usual or collection.group):
        raise UsageError(f"The set is grouped by {usual!r}, not by {collection.group!r}.")
    if collection.group is not None and collection.group not in stored:
        raise UsageError(f"The set's records have no feature {collection.group!r} to group by.")
    if usual is not None and collection.group is None:
        warn(
            f"The set keeps each {usual!r} in one split, but the new images have none. They may "
            "belong with images in another split."
        )
    parts = {}
    for split, part in collection.parts.items():
        keys = part.columns.keys() & stored.keys() - {*collection.target_keys}
        typed = {key: _typed_like(stored[key], key, part.columns[key]) for key in keys}
        parts[split] = replace(part, columns={**part.columns, **typed})
    return replace(collection, parts=parts)


def _with_keys(collection: Collection, keys: Mapping[str, str]) -> Collection:
    parts = {
        split: replace(part, columns={keys.get(k, k): cells for k, cells in part.columns.items()})
        for split, part in collection.parts.items()
    }
    group = collection.group and keys.get(collection.group, collection.group)
    kept = [keys.get(key, key) for key in collection.kept_columns]
    return replace(collection, parts=parts, group=group, kept_columns=kept)


def _typed_like(stored: Values, key: str, cells: Cells) -> Cells:
    first = next((cell for cell in cells if cell is not None), stored)
    if isinstance(stored, list) and not isinstance(first, list):
        return as_cells([cell if cell is None else [_as_text(cell)] for cell in cells])
    if isinstance(stored, list) or (not isinstance(first, list) and first.dtype == stored.dtype):
        return cells
    if not isinstance(first, list) and stored.dtype == np.float32:
        return as_cells([cell if cell is None else cell.astype(np.float32) for cell in cells])
    warn(
        f"The set's {key!r} holds {stored.dtype} numbers, but some of the new cells do not. Those "
        "are stored as a different type, so a reader with a fixed schema must leave that feature "
        "out."
    )
    return cells


def _as_text(cell: np.ndarray) -> bytes:
    return b"" if np.isnan(cell[0]) else key_bytes(str(cell[0]).removesuffix(".0"))


def with_same_classes(
    collection: Collection, existing: ExistingSet, contents: Contents, *, given: bool
) -> Collection:
    for name, content in collection.names_files.items():
        path = existing.folder / name
        if name not in existing.manifest.side_files or path.read_bytes() != content:
            raise UsageError(
                f"The new records' classes are not those of {printable(path)}. Give both the same "
                "classes, with the same numbers."
            )
    if collection.has_objects:
        return join_objects(collection, existing.classes, contents.keypoint_names)
    if collection.is_annotated:
        return join_mask_values(collection, existing.classes)
    stored = {label: str(label) for labels in contents.labels.values() for label in labels}
    return join_labels(collection, stored | existing.classes, given=given)


def require_same_annotations(
    parts: Mapping[str, Part],
    framer: Framer,
    collection: Collection,
    existing: ExistingSet,
    contents: Contents,
    no_label: bool,
) -> None:
    """A reader takes all of a split's records to hold the same kinds of thing."""
    keys = {label_key(existing.manifest.layout), *NAMED_ID_KEYS, *collection.target_keys}
    firsts = existing.first_records
    for split, part in parts.items():
        if (new := _first_record(part, framer)) is None:
            continue
        old = firsts.get(split) or next(iter(firsts.values()), new)
        ours, theirs = new.keys() & keys, old.keys() & keys
        # A new split may be a test set, with nothing but images.
        if ours != theirs and (split in firsts or not ours <= theirs):
            raise UsageError(
                f"The set's {split} split would mix two kinds of record: its records have "
                f"{listing(sorted(theirs)) or 'no labels'}, and the new ones "
                f"{listing(sorted(ours)) or 'no labels'}."
            )
        if contents.labels.get(split) and not used_labels(part) and not no_label:
            raise UsageError(
                f"The set's {split} split has labels, but the new images have none. Put them in "
                f"class folders and give the folder above those, or pass {option('no_label')}."
            )


def _first_record(part: Part, framer: Framer) -> Example | None:
    with closing(replace(framer, skip_bad=True).frames(part, PackTally())) as frames:
        frame = next(filter(None, frames), None)
    return None if frame is None else _native.parse_example(_native.unframe(frame))
