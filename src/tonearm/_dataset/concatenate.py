"""`tonearm.concat`."""

from collections.abc import Iterable

from tonearm import _checks
from tonearm._dataset.concat.split import concat_splits
from tonearm._dataset.dataset import Dataset, dataset_of, parts_of
from tonearm._dataset.transforms import joined_transform
from tonearm._errors import UsageError


def concat(datasets: Iterable[Dataset], *, classes: Iterable[str] | None = None) -> Dataset:
    """Concatenate datasets into one, matching their classes by name.

    Args:
        datasets: The datasets, in order. Each may be a subset, and may have a layout of its own.
        classes: The class names in the order wanted. By default the first dataset keeps its class
            numbers, and new names follow.
    """
    if isinstance(datasets, Dataset | str) or not isinstance(datasets, Iterable):
        raise UsageError("concat takes a list of Datasets, as in concat([a, b]).")
    listed = list(datasets)
    if not listed:
        raise UsageError("concat needs at least one Dataset.")
    for one in listed:
        if not isinstance(one, Dataset):
            raise UsageError(f"concat joins tonearm.Datasets, not {type(one).__name__}.")
    splits, transforms, target_transforms = zip(*map(parts_of, listed), strict=True)
    split = concat_splits(splits, _checks.class_names(classes))
    joined = dataset_of(split)
    joined.transform = joined_transform(transforms, split.starts.tolist())
    joined.target_transform = joined_transform(target_transforms, split.starts.tolist())
    return joined
