"""The features of existing records that a pack must know before it loads them."""

import numpy as np

from tonearm._dataset.classes.concatenated import join_classes
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.concat.split import ConcatSplit
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError
from tonearm._packing.holding_out import group_name
from tonearm._packing.items import Cells, as_cells
from tonearm._records.features import Numbers, Values, key_bytes
from tonearm._records.manifest import TAG_IDS_KEY, TAG_NAMES_KEY, PackedTask
from tonearm._sources.tfrecord import TFRecordSource


def read_cells(table: TFRecordSource, key: str, records: Numbers | None) -> list[Values | None]:
    """None where a record has no values. A bad record is listed later, when it is loaded."""
    batches = (batch for _, batch in scan_columns(table, [key], records))
    return [v if len(v) else None for batch in batches for v in batch.feature_values(0)]


def task_columns(split: Split) -> dict[str, Cells]:
    """Empty for a split that was packed with no labels."""
    task, features = split.task, split.features
    if task is None:
        return {}
    if task.kind == "multilabel":
        return {TAG_IDS_KEY: _tag_ids(split, task)} if TAG_IDS_KEY in features else {}
    keys = (key for key in task.names if key in features)
    return {key: as_cells(read_cells(split.source, key, split.records)) for key in keys}


def tag_numbers(split: Split, task: PackedTask) -> tuple[list[str], dict[bytes, int]]:
    """The tags' names, and the number of each stored name. `concat` also joins spellings."""
    if isinstance(split, ConcatSplit):
        parts = split.flattened().parts
        own = [part.task.names if part.task else () for part in parts]
        if joined := join_classes(parts, own, None, "tags"):
            pairs = zip(own, joined[1], strict=True)
            return joined[0], {
                key_bytes(names[a]): b for names, new in pairs for a, b in new.items()
            }
    return list(task.names), {key_bytes(name): number for number, name in enumerate(task.names)}


def _tag_ids(split: Split, task: PackedTask) -> Cells:
    """By name, since the records may come from sets that number their tags differently."""
    numbers = tag_numbers(split, task)[1]
    ids = []
    for position, tags in enumerate(read_cells(split.source, TAG_NAMES_KEY, split.records)):
        listed = tags if isinstance(tags, list) else []
        if strays := [tag for tag in listed if tag not in numbers]:
            place = split.source.location(int(split.records_at(position)))
            raise TonearmError(f"{place}: its tag {strays[0]!r:.60} is not one of its set's.")
        ids.append(np.array(sorted(numbers[tag] for tag in listed), np.int64))
    return as_cells(ids)


def group_column(split: Split, key: str) -> Cells:
    cells = read_cells(split.source, key, split.records)
    for position, cell in enumerate(cells):
        if group_name(cell) in (None, "", "nan"):
            record = int(split.records_at(position))
            if next(split.source.payloads([record])) is not None:
                place = split.source.location(record)
                raise TonearmError(f"{place}: there is no {key!r} to group this record by.")
    return as_cells(cells)
