"""Opening the splits that training and evaluation use."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
import numpy.typing as npt

from tonearm._dataset.dataset import Dataset
from tonearm._dataset.labels import MISSING
from tonearm._dataset.locate.sources import Source, locate, shards_by_split
from tonearm._errors import TonearmError, UsageError
from tonearm._failures import FailureKind, Refusal
from tonearm._options import option
from tonearm._records.features import Numbers
from tonearm._storage.places import StorageOptions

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


def open_split(
    data: Data, split: str | None, preferred: Sequence[str], options: DataOptions, **others: Any
) -> Dataset:
    """With no `split`, a source that has several gives the first of `preferred` that it has."""
    if unknown := options.keys() - DataOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if isinstance(data, Dataset):
        given = [name for name, value in {"split": split, **options}.items() if value]
        given = [name for name in given if name != "storage_options"]
        if given:
            raise UsageError(f"{given[0]} applies to a path. Give it to the Dataset instead.")
        return data
    data = locate(data, options.get("storage_options"))
    if split is None and len(present := shards_by_split(data)) > 1:
        split = next((name for name in preferred if name in present), None)
    arguments: dict[str, Any] = {**options, **others}
    arguments["on_error"] = "skip" if arguments.pop("skip_bad", False) else "raise"
    return Dataset(data, split, **arguments)


def name_of(dataset: Dataset) -> str:
    return f"the {dataset._split} split" if dataset._split else "the data"


def usable_labels(dataset: Dataset, class_count: int | None = None) -> Numbers:
    """Every label, once each is known to be there. Only a record to be skipped may have none."""
    labels, table = dataset.labels, dataset._records.table
    if len(labels) == 0 or (labels == MISSING).all():
        raise TonearmError(
            f"No record in {name_of(dataset)} has a label. If they are under another key, choose "
            f"it with {option('label')}. If they are in a file, pack the pictures again with "
            "--labels. Unlabelled records are for `tonearm predict`."
        )
    limit = np.inf if class_count is None else class_count
    odd = np.flatnonzero((labels < 0) | (labels >= limit)).astype(np.int64)
    for record, label in zip(dataset._record_numbers(odd).tolist(), labels[odd], strict=True):
        if label != MISSING:
            bounds = "negative" if label < 0 else f"outside the {class_count} classes"
            stray = Refusal(FailureKind.LABEL, f"its label, {label}, is {bounds}")
            raise table.error(record, stray, "Check --label-offset.")
        if not dataset._records.skip or table.is_intact(record):
            count = np.count_nonzero(labels == MISSING)
            problem = f"it has no label, which is so for {count:,} of {len(labels):,} records"
            raise table.error(
                record,
                Refusal(FailureKind.LABEL, problem),
                "Check --label-offset, or from Python use data.subset(data.labels >= 0).",
            )
    return labels
