"""The Dataset: images and labels by number."""

import bisect
import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, SupportsIndex, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._dataset.labels import GivenLabels, given_labels
from tonearm._dataset.opening import open_dataset
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split, concat_splits
from tonearm._dataset.targets.binding import described_targets, reader_of
from tonearm._dataset.targets.reader import RowReader
from tonearm._errors import UsageError, counted, listing
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING, ClassMap
from tonearm._schema.options import checked_classes, read_options
from tonearm._schema.schema import Schema
from tonearm._sources.series import PathLike, Paths
from tonearm._sources.user_object import Indexable
from tonearm.targets import MultiLabel, Target

Transform: TypeAlias = Callable[[Any], Any]


class Dataset:
    """Images with a length and random access: `image, label = data[i]`.

    The data is read where it lies. What you do not pass is taken from what the data declares, or
    from a convention. If neither says, a SchemaError offers the arguments to add.

    Args:
        source: A folder of images, or a zip or tar of one. Or TFRecords, WebDataset tars, Parquet
            or Arrow, as a file, a folder, a glob, a URL or a list. Or any object with `__len__`
            and `__getitem__`.
        split: The split to read, such as "train" or "val". A folder or glob with several splits
            needs it.
        schema: A Schema, or its JSON file, to use in place of what the data declares and of the
            conventions.
        labels: For a folder of images: label files (CSV, text or JSON), or annotations (COCO, VOC,
            YOLO, masks and others), or the folder that holds them.
        file_column: The label file's column of file names, as a heading or a number from 1.
        label_column: The label file's column of labels. Separate several headings with commas.
        task: What a label file's labels are for. By default each image has one class.
        image: The key of the feature that holds the image, or a list of keys to stack as its bands.
        label: The key of the feature that holds the label, or False to read no label.
        shape: The (height, width, channels) of raw pixels. Each may be the key of a feature.
        dtype: The NumPy type of raw pixels. "uint8" also scales deeper image files to 8 bits.
        pixel_order: The layout of raw pixels.
        channels: 3 converts every image to RGB, 1 to gray, and "stored" keeps every band. By
            default images are RGB, unless they have other bands than those and alpha.
        value_range: The stored values of black and white, from which every recipe starts.
        background: The (red, green, blue) that alpha is composited over, or None to drop alpha. By
            default it is white.
        label_offset: A number to subtract from each stored label. Use 1 for ImageNet's records with
            a 1,000-way head.
        classes: The class names in label order, or a file of them.
        num_classes: The number of classes, which is the width of one-hot labels.
        on_error: "skip" opens damaged files, and makes loaders leave out bad records with a
            warning.
        storage_options: For a URL, the options to pass to its fsspec file system, such as
            credentials.
        targets: Boxes, masks and other targets from `tonearm.targets`, as a dict from a loader
            field's name to its target.
        transform: A function that `data[i]` applies to the image. It receives a Pillow image, as in
            torchvision's ImageFolder. An Albumentations transform can be passed directly.
        target_transform: A function that `data[i]` applies to the label.
    """

    __module__ = "tonearm"

    transform: Transform | None = None
    target_transform: Transform | None = None

    def __init__(
        self,
        source: Paths | Indexable,
        split: str | None = None,
        *,
        schema: Schema | PathLike | None = None,
        labels: PathLike | Sequence[PathLike] | None = None,
        file_column: str | int | None = None,
        label_column: str | int | None = None,
        task: Literal["classification", "multilabel", "regression"] | None = None,
        image: str | Sequence[str] | None = None,
        label: str | Literal[False] | None = None,
        shape: Sequence[int | str] | None = None,
        dtype: npt.DTypeLike | None = None,
        pixel_order: Literal["HWC", "CHW", "HWC-BGR"] | None = None,
        channels: Literal[1, 3, "stored"] | None = None,
        value_range: tuple[float, float] | None = None,
        background: tuple[int, int, int] | Literal["auto"] | None = "auto",
        label_offset: int | None = None,
        classes: Iterable[str] | PathLike | None = None,
        num_classes: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        storage_options: Mapping[str, Any] | None = None,
        targets: Mapping[str, Target] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        options = read_options(locals())
        for name, given in {"transform": transform, "target_transform": target_transform}.items():
            if given is not None:
                setattr(self, name, checked_transform(name, given))
        self._wrap(open_dataset(source, split, options, storage_options))

    def _wrap(self, split: Split, labels: Numbers | None = None) -> None:
        self._split = split
        self._readers: dict[bool, SampleReader] = {}
        self._labels = labels

    def _read(self, record: int, *, with_targets: bool) -> dict[str, Any]:
        if with_targets not in self._readers:
            self._readers[with_targets] = SampleReader(self._split, None if with_targets else ())
        return self._readers[with_targets].read(record)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, position: SupportsIndex) -> tuple[Any, Any]:
        """Return the H×W×C image and the label, after any transforms.

        A bad record always raises, even with `on_error="skip"`.
        """
        record = self._record_at(position)
        sample = self._read(record, with_targets=False)
        return (
            transformed_image(self.transform, sample["image"], record),
            transformed_label(self.target_transform, sample["label"], record),
        )

    def sample(self, position: SupportsIndex) -> dict[str, Any]:
        """Return a dict with one record's "image", "label" and targets, before any transforms.

        Args:
            position: The record's position in this dataset, as in `data[position]`.
        """
        return self._read(self._record_at(position), with_targets=True)

    def _record_at(self, position: SupportsIndex) -> int:
        if not hasattr(position, "__index__") or np.ndim(position):  # type: ignore[arg-type]
            raise TypeError("A Dataset is indexed by one number. For several, use subset().")
        index = operator.index(position)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} in a dataset of {len(self):,}.")
        return int(self._split.records_at(index % len(self)))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        split, label = self._split, self._split.label
        return (
            f"<Dataset of {len(self):,} records in {counted(len(split.source.shards), 'shard')}: "
            f"split={split.name!r}, image={split.image.image_argument!r}, "
            f"label={label.key if label else False!r}>"
        )

    def _repr_html_(self) -> str:
        from tonearm._dataset.drawing import to_html

        return to_html(repr(self), self._split)

    @property
    def schema(self) -> Schema:
        """What the features mean, as a plain value that `Dataset(schema=)` takes."""
        return schema_of(self._split)

    @property
    def classes(self) -> list[str] | None:
        """The class names, where `classes[label]` is that label's name, or None if unknown."""
        return self._split.classes.listed() if self._split.labels.spec else None

    @property
    def class_to_idx(self) -> dict[str, int]:
        """A dict from class name to label, as in torchvision. It is empty if there are no names."""
        return {name: label for label, name in enumerate(self.classes or [])}

    @property
    def indices(self) -> npt.NDArray[np.int64]:
        """The record number at each position, which is what a loader's "index" field gives."""
        indices = self._split.records_at(np.arange(len(self)))
        indices.flags.writeable = False
        return indices

    @property
    def num_classes(self) -> int:
        """The number of class names, or else one more than the largest label in any split."""
        return self._split.num_classes

    @property
    def labels(self) -> npt.NDArray[np.int64]:
        """Every record's label, read without decoding the images. A missing label is -1."""
        if self._labels is None:
            self._split.require_label()
            self._labels = self._split.read_labels()
        self._labels.flags.writeable = False
        return self._labels

    @property
    def targets(self) -> dict[str, Target]:
        """A dict from field name to target, with every argument filled in."""
        return described_targets(self._split)

    def column(self, key: str) -> npt.NDArray[Any] | list[Any]:
        """Return one feature of every record, without decoding the images.

        Numbers come as an N or N×K array. Bytes and ragged values come as a list.

        Args:
            key: The feature's key.
        """
        return self._split.read_column(key)

    def subset(self, indices: Iterable[int] | npt.NDArray[Any]) -> "Dataset":
        """Return a dataset of some of the records.

        Its positions count from 0 again. It keeps this dataset's classes, transforms and record
        numbers, so each record gets the same augmentation as before.

        Args:
            indices: The positions to keep, in the order wanted, or a boolean mask.
        """
        if np.shape(indices) == (len(self),) and np.asarray(indices).dtype == bool:  # type: ignore[arg-type]
            indices = np.flatnonzero(np.asarray(indices))
        positions = _checks.positions("indices", indices, len(self))
        # A copy keeps a subclass, and whatever it has added.
        subset = copy.copy(self)
        labels = None if self._labels is None else self._labels[positions]
        subset._wrap(self._split.subset(positions), labels)  # noqa: SLF001 (our own copy)
        return subset

    def with_labels(
        self,
        labels: Iterable[int | str | None] | npt.NDArray[Any],
        *,
        classes: Iterable[str] | None = None,
    ) -> "Dataset":
        """Return the same records with new labels. Nothing is written until you pack them.

        Args:
            labels: A class number or a class name for each position. None means no label.
            classes: The class names in label order. By default the existing classes keep their
                numbers.
        """
        split = _relabelled(
            self._split, labels, None if classes is None else checked_classes(classes)
        )
        dataset = copy.copy(self)
        dataset._wrap(split)  # noqa: SLF001 (our own copy)
        return dataset


def concat(datasets: Iterable[Dataset], *, classes: Iterable[str] | None = None) -> Dataset:
    """Concatenate datasets into one, matching their classes by name.

    Args:
        datasets: The datasets, in order. Each may be a subset, and may be stored in its own way.
        classes: The class names in the order wanted. By default the first dataset keeps its class
            numbers, and new names follow.
    """
    if isinstance(datasets, Dataset | str) or not isinstance(datasets, Iterable):
        raise UsageError("concat takes a list of Datasets, as in concat([a, b]).")
    if not (listed := list(datasets)):
        raise UsageError("concat needs at least one Dataset.")
    for one in listed:
        if not isinstance(one, Dataset):
            raise UsageError(f"concat joins tonearm.Datasets, not {type(one).__name__}.")
    splits = [one._split for one in listed]  # noqa: SLF001 (our own)
    joined = dataset_of(
        concat_splits(splits, None if classes is None else checked_classes(classes))
    )
    starts = list(itertools.accumulate((len(split.source) for split in splits[:-1]), initial=0))
    joined.transform = joined_transform([one.transform for one in listed], starts)
    joined.target_transform = joined_transform([one.target_transform for one in listed], starts)
    return joined


def _relabelled(split: Split, labels: Any, classes: ClassMap | None) -> Split:
    if split.task:
        raise UsageError(
            f"with_labels gives each image one class, but this is a {split.task} set. Correct its "
            "label file, or leave images out with subset()."
        )
    given, classes = given_labels(labels, len(split), split.labels, classes)
    records = split.records_at(np.arange(len(split)))
    by_record = np.full(len(split.source), MISSING, np.int64)
    by_record[records] = given
    if len(differing := np.flatnonzero(by_record[records] != given)):
        positions = np.flatnonzero(records == records[differing[0]])
        raise UsageError(
            f"Positions {listing(positions, 4)} are one record, which can have only one label."
        )
    count = split.options.num_classes if classes == split.classes else None
    options = replace(split.options, num_classes=count)
    return replace(split, labels=GivenLabels(by_record, classes, split.label), options=options)


def schema_of(split: Split) -> Schema:
    """It holds the classes and the targets, which are found only on demand."""
    classes = split.classes
    if split.options.num_classes:
        classes = ClassMap(classes.names, split.options.num_classes)
    targets = described_targets(split)
    for name, target in targets.items():
        # Other records may have a smaller largest id, and their rows must still be as wide.
        if isinstance(target, MultiLabel) and target.form == "ids" and not target.classes:
            width = cast(RowReader, reader_of(split, name)).width
            targets[name] = replace(target, classes=ClassMap(count=width).captions() or None)
    return Schema(split.image, split.label, classes, targets, split.labels.candidates)


def split_of(dataset: Dataset) -> Split:
    """For code that reads the records itself, and so would silently leave out the transforms."""
    if dataset.transform is not None or dataset.target_transform is not None:
        name = "target_transform" if dataset.transform is None else "transform"
        raise UsageError(
            f"This Dataset has a {name}, which applies only to data[i] and PyTorch's DataLoader. "
            "tonearm's Loader, train and pack read the stored images and labels, and would ignore "
            f"it. Open it without {name}=, and give the Loader a recipe, where ops.Apply runs any "
            "function."
        )
    return dataset._split  # noqa: SLF001 (the one way in, kept off Dataset's public face)


def dataset_of(split: Split) -> Dataset:
    dataset = object.__new__(Dataset)
    dataset._wrap(split)
    return dataset


@dataclass(frozen=True)
class TransformsByPart:
    """For concatenated datasets, each of which keeps the transform that it had."""

    transforms: tuple[Any, ...]
    # The number of each part's first record.
    starts: tuple[int, ...]


def joined_transform(transforms: Sequence[Any], starts: Sequence[int]) -> Any:
    if all(one is transforms[0] and not isinstance(one, TransformsByPart) for one in transforms):
        return transforms[0]
    return TransformsByPart(tuple(transforms), tuple(starts))


def checked_transform(name: str, transform: Any) -> Any:
    if callable(transform) or isinstance(transform, TransformsByPart):
        return transform
    advice = ""
    if isinstance(transform, str):
        advice = " A recipe goes to the Loader, or through tonearm.transform(recipe)."
    elif isinstance(transform, list | tuple):
        advice = " Join several with your library's Compose."
    raise UsageError(f"{name} must be callable, not {type(transform).__name__}.{advice}")


def transformed_image(transform: Any, image: npt.NDArray[Any], record: int) -> Any:
    transform = _transform_of(record, transform)
    if transform is None:
        return image
    if _is_from_albumentations(transform):
        return transform(image=image)["image"]
    return transform(_as_pillow_if_possible(image))


def transformed_label(transform: Any, label: int, record: int) -> Any:
    transform = _transform_of(record, transform)
    return label if transform is None else transform(label)


def _transform_of(record: int, transform: Any) -> Any:
    while isinstance(transform, TransformsByPart):
        part = bisect.bisect_right(transform.starts, record) - 1
        record, transform = record - transform.starts[part], transform.transforms[part]
    return transform


def _is_from_albumentations(transform: Any) -> bool:
    """Its transforms take an array by keyword and give a dict, and refuse any other call."""
    return any(kind.__module__.startswith("albumentations.") for kind in type(transform).__mro__)


def _as_pillow_if_possible(image: npt.NDArray[Any]) -> Any:
    """Pillow has no mode for floats in colour, and would take a fourth band for alpha."""
    from PIL import Image

    if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
        return image
    return Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)
