"""Opening the splits that training and evaluation use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypedDict

import numpy as np
import numpy.typing as npt

from tonearm._dataset.dataset import Dataset, split_of
from tonearm._dataset.locate.sources import Located, Source, locate, shards_by_split
from tonearm._dataset.split import Split, open_split
from tonearm._dataset.targets.binding import target_advice
from tonearm._errors import TonearmError, UsageError, option
from tonearm._failures import FailureKind, OnError, UnsupportedRecord
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import StorageOptions
from tonearm._training.process_group import ProcessGroup

Data: TypeAlias = Source | Dataset

# In order of preference.
HELD_OUT = ["validation", "dev", "eval", "test"]


class DataOptions(TypedDict, total=False):
    """Dataset's arguments, for data that is given as a path."""

    image: str | None
    label: str | None
    shape: Sequence[int] | None
    dtype: npt.DTypeLike | None
    pixel_order: Literal["HWC", "CHW", "HWC-BGR"] | None
    skip_bad: bool
    storage_options: StorageOptions


@dataclass(frozen=True)
class LabelledSplit:
    """A split with every label, which takes a pass over its records to read."""

    split: Split
    labels: Numbers

    @property
    def has_truth(self) -> bool:
        return bool((self.labels >= 0).any())


def read_options_of(given: DataOptions) -> ReadOptions:
    if unknown := given.keys() - DataOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    stated = {n: value for n, value in given.items() if n not in ("skip_bad", "storage_options")}
    on_error = OnError.SKIP if given.get("skip_bad") else OnError.RAISE
    return ReadOptions.checked(**stated, on_error=on_error)


def located(data: Data, split: str | None, given: DataOptions) -> Dataset | Located:
    """A Dataset is open already, so options for opening it would be ignored."""
    if not isinstance(data, Dataset):
        return locate(data, given.get("storage_options"))
    for name, value in {"split": split, **given}.items():
        if value and name != "storage_options":
            raise UsageError(f"{name} applies to a path. Give it to the Dataset instead.")
    return data


def open_data(
    data: Dataset | Located, name: str | None, preferred: Sequence[str], options: ReadOptions
) -> Split:
    """With no `name`, a source that has several splits gives the first that is `preferred`."""
    if isinstance(data, Dataset):
        return split_of(data)
    if name is None and len(present := shards_by_split(data)) > 1:
        name = next((one for one in preferred if one in present), None)
    return open_split(data, name, options)


def with_labels(data: Dataset | Located, split: Split, group: ProcessGroup) -> LabelledSplit:
    """Each rank reads a part of the labels. A Dataset may have them already."""
    if isinstance(data, Dataset) and group.size == 1:
        return LabelledSplit(split, data.labels)
    return LabelledSplit(split, np.concatenate(group.gather(group.share(split, 1).read_labels)))


def name_of(split: Split) -> str:
    return f"the {split.name} split" if split.name else "the data"


def usable_labels(data: LabelledSplit, class_count: int | None = None) -> Numbers:
    """Every label, once each is known to be there. Only a record to be skipped may have none."""
    split, labels, table = data.split, data.labels, data.split.source
    if len(labels) == 0 or (labels == MISSING).all():
        raise TonearmError(
            f"No record in {name_of(split)} has a label. If they are under another key, choose "
            f"it with {option('label')}. If they are in a file, pack the images again with "
            f"--labels. For several classes an image or for numbers, pass {option('task')} and "
            f"{option('target')}. Unlabelled records are for `tonearm predict`. "
            f"{target_advice(split)}".strip()
        )
    limit = np.inf if class_count is None else class_count
    odd = np.flatnonzero((labels < 0) | (labels >= limit)).astype(np.int64)
    for record, label in zip(split.records_at(odd).tolist(), labels[odd], strict=True):
        if label != MISSING:
            bounds = "negative" if label < 0 else f"outside the {class_count} classes"
            stray = UnsupportedRecord(FailureKind.LABEL, f"its label, {label}, is {bounds}")
            raise table.error(record, stray, f"Check {option('label_offset')}.")
        if not split.options.on_error.skips or table.is_intact(record):
            count = np.count_nonzero(labels == MISSING)
            problem = f"it has no label, which is so for {count:,} of {len(labels):,} records"
            raise table.error(
                record,
                UnsupportedRecord(FailureKind.LABEL, problem),
                f"Check {option('label_offset')}, or from Python use data.subset(data.labels >= "
                "0).",
            )
    return labels
