"""Existing TFRecords as a source."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._dataset.bad_records import OnError
from tonearm._dataset.classes.side_files import declared_classes, describing_files
from tonearm._dataset.locate.sources import Source, shards_by_split
from tonearm._dataset.locate.splits import UNNAMED
from tonearm._dataset.pixels import Pixels
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.sample import require_key
from tonearm._dataset.split import Split, open_split
from tonearm._dataset.target_keys import NAMED_ID_KEYS
from tonearm._dataset.targets.binding import targets_of
from tonearm._errors import RecordError, TonearmError, UsageError, printable
from tonearm._failures import Refusal
from tonearm._packing.items import Collection, Item, Part, set_aside
from tonearm._packing.names_file import LABEL_MAP_FILE, NAMES_FILE, feature_names_file, names_text
from tonearm._packing.numbering import tidy
from tonearm._packing.sources.joining import join_by_name, renumbered
from tonearm._packing.sources.stored_columns import group_column, task_columns
from tonearm._records.faults import failure_of
from tonearm._records.features import Example, stored_filename
from tonearm._records.manifest import TAG_IDS_KEY, TAG_NAMES_KEY, PackedTask
from tonearm._storage.places import AnyPath

_NUMBER_KEYS = ("label", "image/class/label")
_LABEL_KEYS = (*_NUMBER_KEYS, "image/class/text", "image/class/synset")


class _RecordItems:
    def __init__(self, split: Split) -> None:
        self._split = split
        self._reader = SampleReader(split.without_loss_warnings())
        self._table = split.table
        self._pixels = pixels = split.schema.pixels
        self._label = split.schema.label
        # The new layout states these afresh.
        self._replaced = set(pixels.keys)
        if pixels.key == "image/encoded" or "image/encoded" not in split.schema.features:
            self._replaced.add(pixels.format_key)
        for layout in (pixels, *(own for _, own in pixels.exceptions)):
            if layout.raw:
                self._replaced |= {extent.key for extent in layout.extents}
        # Under any other key the label may mean more, as the class of a record's one object does.
        if self._label and self._label.key in _NUMBER_KEYS:
            self._replaced.add(self._label.key)
        # These describe another label than the one chosen, so they are kept under other keys.
        self._moved = () if self._label and self._label.is_main else _LABEL_KEYS
        self._has_targets = bool(targets_of(split))
        if task := _task_of(split):
            # These go by another way, so that shrinking the picture cannot change them.
            is_tagged = task.kind == "multilabel"
            self._replaced |= {TAG_IDS_KEY, TAG_NAMES_KEY} if is_tagged else set(task.names)

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        with self._table.prefetched(positions):
            return [self._item(position) for position in positions]

    def describe(self, position: int) -> str:
        return str(self._table.location(position))

    def _item(self, record: int) -> Item | str:
        try:
            example = self._table.example(record)
            picture = self._picture(record, example)
            if self._label:
                self._label.number(example.get(self._label.key, []), self._split.classes.numbering)
        except RecordError as error:
            if isinstance(failure_of(error), Refusal):
                raise
            return failure_of(error).problem
        except ValueError as error:
            return f"its label {error}"
        keys = self._split.schema.features.keys() | example.keys()
        has_label = self._label is not None and self._label.key in keys
        others = {key: values for key, values in example.items() if key not in self._replaced}
        others = set_aside(others, self._moved)
        return Item(
            picture,
            (stored_filename(example) or "").encode(),
            others,
            None,
            self._has_targets and not has_label,
        )

    def _picture(self, record: int, example: Example) -> Any:
        layout = self._pixels.at(record)
        if (file := layout.file_in(example)) is not None:
            return file
        image = _with_stored_bands(self._reader.picture(record), layout, example)
        with np.errstate(invalid="ignore"):
            levels = image.astype(np.uint8, copy=False)
        if levels is not image and not np.array_equal(levels, image):
            raise TonearmError(
                f"{self.describe(record)} holds values other than whole levels from 0 to 255, "
                "which no layout stores."
            )
        return levels


def _task_of(split: Split) -> PackedTask | None:
    """A label that is chosen for such a set makes it a set of classes."""
    return None if split.schema.label else split.task


def _with_stored_bands(rgb: np.ndarray, layout: Pixels, example: Example) -> np.ndarray:
    """A reader gives three bands, whether one, three or four are stored."""
    if layout.every_band and rgb.shape[2] not in (1, 3, 4):
        raise TonearmError(
            f"The pictures have {rgb.shape[2]} bands, and pack writes 1, 3 or 4. "
            "tonearm.Writer writes any records."
        )
    if layout.every_band:
        return rgb
    values, area = _raw_values(layout, example), rgb[:, :, 0].size
    if len(values) == 4 * area:
        fourth = values[3 * area :] if layout.order == "CHW" else values[3::4]
        return np.dstack([rgb, fourth.reshape(rgb.shape[:2])])
    return rgb[:, :, :1] if len(values) < 2 * area else rgb


def _raw_values(layout: Pixels, example: Example) -> np.ndarray:
    held = example[layout.key]
    if not isinstance(held, list):
        return held
    data = held[0]
    if layout.wrapping == "tensor":
        data = _native.parse_tensor(data)[2]
    elif layout.wrapping == "base64":
        data = base64.b64decode(data + b"==", b"-_")
    dtype = np.dtype(layout.dtype)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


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
    _require_elsewhere(out, (shard.path for shard in split.table.shards))
    options = replace(split.options, on_error=OnError.SKIP_QUIETLY, channels=3)
    own = set(map(tidy, _class_names(split)))
    # Classes that share no name with the Dataset's own can only be new names for its numbers.
    renames = bool(classes) and own.isdisjoint((classes or {}).values())
    splits = {split.name or UNNAMED: replace(split, options=options)}
    return _from_splits(splits, classes, group, use_names=not renames)


def _class_names(split: Split) -> Sequence[str]:
    if task := _task_of(split):
        return task.names if task.kind == "multilabel" else []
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
    task, *others = map(_task_of, splits.values())
    if any(other != task for other in others):
        raise UsageError("The source's splits are for different tasks. Pack each by itself.")
    if classes and task and task.kind == "regression":
        raise UsageError("A regression set has no --classes.")
    group = _group_of(list(splits.values()), group)
    parts, names = {}, {}
    for name, split in splits.items():
        records = split.records_at(np.arange(len(split)))
        columns = task_columns(split) if task else {}
        if group is not None and group in split.schema.features:
            columns[group] = group_column(split, group)
        parts[name] = Part(_RecordItems(split), records, split.read_labels(), columns)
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
    if label_map := _label_map_of_objects(splits.values()):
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
    keys = sorted({key for split in splits for key in split.schema.features})
    if stated is not None:
        return require_key(splits[0].table, stated, keys)
    groups = {found.group for split in splits for found in split.selection.manifests.values()}
    return groups.pop() if len(groups) == 1 and groups <= set(keys) else None


def _names_of_targets(splits: Iterable[Split]) -> dict[str, bytes]:
    """Masks and objects keep their ids, so the names that lie beside the shards stay true."""
    files: dict[str, bytes] = {}
    for split in splits:
        keys = [key for key in NAMED_ID_KEYS if key in split.schema.features]
        for key in keys:
            declared = declared_classes(split.selection.folders, key, split.schema.features)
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


def _label_map_of_objects(splits: Iterable[Split]) -> bytes | None:
    """Objects keep their numbers, so their label map stays true."""
    folders = {
        shard.path.parent
        for split in splits
        if any(key.startswith("image/object/class/") for key in split.schema.features)
        for shard in split.table.shards
    }
    paths = [path for folder in folders for path in describing_files(folder)]
    contents = {path.read_bytes() for path in paths if path.name.lower().endswith(".pbtxt")}
    return contents.pop() if len(contents) == 1 else None


def _on_one_line(name: str) -> str:
    return " ".join(name.strip().splitlines())
