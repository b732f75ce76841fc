"""Existing TFRecords as a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tonearm._dataset.classes.side_files import declared_classes, describing_files
from tonearm._dataset.locate.sources import Source, shards_by_split
from tonearm._dataset.locate.splits import UNNAMED
from tonearm._dataset.sample import require_key
from tonearm._dataset.split import Split, open_split
from tonearm._dataset.target_keys import NAMED_ID_KEYS
from tonearm._errors import UsageError, printable
from tonearm._failures import OnError
from tonearm._packing.items import Collection, Part
from tonearm._packing.names_file import (
    LABEL_MAP_FILE,
    NAMES_FILE,
    feature_names_file,
    label_map_text,
    names_text,
)
from tonearm._packing.numbering import tidy
from tonearm._packing.sources.concatenated import items_of, joined_objects
from tonearm._packing.sources.joining import join_by_name, renumbered
from tonearm._packing.sources.stored_columns import group_column, tag_numbers, task_columns
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import AnyPath


def from_records(
    source: Source,
    chosen: str | None,
    classes: Mapping[int, str] | None,
    options: ReadOptions,
    group: str | None,
    out: AnyPath,
) -> Collection:
    present = shards_by_split(source)
    _require_elsewhere(out, (shard for shards in present.values() for shard in shards))
    # Damage is not passed over: each bad record is met again, and listed, when it is loaded.
    options = replace(options, on_error=OnError.SKIP_QUIETLY)
    names = [chosen] if chosen in present else list(present)
    return _from_splits({name: open_split(source, name, options) for name in names}, classes, group)


def from_split(
    split: Split, classes: Mapping[int, str] | None, group: str | None, out: AnyPath
) -> Collection:
    """For a Dataset, which may be any selection of its shards' records."""
    _require_elsewhere(out, (shard.path for shard in split.source.shards))
    options = replace(split.options, on_error=OnError.SKIP_QUIETLY, channels=3)
    own = set(map(tidy, _class_names(split)))
    # Classes that share no name with the Dataset's own can only be new names for its numbers.
    renames = bool(classes) and own.isdisjoint((classes or {}).values())
    splits = {
        split.name or UNNAMED: replace(
            split,
            options=options,
            schema=replace(split.schema, image=replace(split.schema.image, channels=3)),
        )
    }
    return _from_splits(splits, classes, group, use_names=not renames)


def _class_names(split: Split) -> Sequence[str]:
    if task := split.task:
        return tag_numbers(split, task)[0] if task.kind == "multilabel" else []
    return (split.classes.names if split.schema.label else None) or []


def _require_elsewhere(out: AnyPath, shards: Iterable[AnyPath]) -> None:
    for shard in shards:
        if shard.resolve().parent == out.resolve():
            raise UsageError(
                f"The output folder holds {printable(shard)}, which is part of the source."
            )


def _from_splits(
    splits: Mapping[str, Split],
    classes: Mapping[int, str] | None,
    group: str | None,
    *,
    use_names: bool = True,
) -> Collection:
    task, *others = (split.task for split in splits.values())
    if any(other != task for other in others):
        raise UsageError("The source's splits are for different tasks. Pack each by itself.")
    if classes and task and task.kind == "regression":
        raise UsageError("A regression set has no --classes.")
    group = _group_of(list(splits.values()), group)
    parts, names = {}, {}
    for name, split in splits.items():
        records = split.records_at(np.arange(len(split)))
        columns = task_columns(split) if task else {}
        if group is not None and group in split.features:
            columns[group] = group_column(split, group)
        parts[name] = Part(items_of(split), records, split.read_labels(), columns)
        stored = _class_names(split) if use_names else []
        names[name] = [_on_one_line(text) or str(n) for n, text in enumerate(stored)]
    if classes:
        parts = {
            name: renumbered(part, dict(enumerate(names[name])), classes)
            for name, part in parts.items()
        }
    else:
        parts, classes = join_by_name(parts, names)
    names_files = {} if classes else _names_of_targets(splits.values())
    if label_map := _label_map_of_objects(list(splits.values())):
        names_files[LABEL_MAP_FILE] = label_map
    return Collection(
        "TFRecords",
        parts,
        dict(classes),
        turn_upright=False,
        names_files=names_files,
        task=task.kind if task else None,
        value_keys=task.value_keys if task else (),
        group=group,
    )


def _group_of(splits: Sequence[Split], stated: str | None) -> str | None:
    """A set that was packed by group stays so. Its test split may have no such feature."""
    keys = sorted({key for split in splits for key in split.features})
    if stated is not None:
        return require_key(splits[0].source, stated, keys)
    groups = {found.group for split in splits for found in split.selection.manifests.values()}
    return groups.pop() if len(groups) == 1 and groups <= set(keys) else None


def _names_of_targets(splits: Iterable[Split]) -> dict[str, bytes]:
    """Masks and objects keep their ids, so the names that lie beside the shards stay true."""
    files: dict[str, bytes] = {}
    for split in splits:
        keys = [key for key in NAMED_ID_KEYS if key in split.features]
        for key in keys:
            declared = declared_classes(split.folders, key, split.features)
            # A label map is copied whole.
            if declared and declared.names and declared.path.suffix.lower() != ".pbtxt":
                listed = declared.names
                names = listed if isinstance(listed, dict) else dict(enumerate(listed))
                is_own = declared.is_for(key) or len(keys) > 1
                files |= (
                    feature_names_file(key, names)
                    if is_own
                    else {NAMES_FILE: names_text(names, only_copy=False)}
                )
    return files


def _label_map_of_objects(splits: Sequence[Split]) -> bytes | None:
    """Objects keep their numbers, so their label map stays true, unless sets are concatenated."""
    for objects in filter(None, map(joined_objects, splits)):
        return label_map_text(objects.classes)
    folders = {
        shard.path.parent
        for split in splits
        if any(key.startswith("image/object/class/") for key in split.features)
        for shard in split.source.shards
    }
    paths = [path for folder in folders for path in describing_files(folder)]
    contents = {path.read_bytes() for path in paths if path.name.lower().endswith(".pbtxt")}
    return contents.pop() if len(contents) == 1 else None


def _on_one_line(name: str) -> str:
    return " ".join(name.strip().splitlines())
