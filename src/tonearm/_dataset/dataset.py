"""The Dataset: images and labels by number."""

import copy
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, SupportsIndex

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._dataset.locate.sources import Source, locate
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.relabelling import relabelled
from tonearm._dataset.split import Split, open_split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._dataset.targets.values import WholeSampleReader
from tonearm._dataset.transforms import (
    Transform,
    checked_transform,
    transformed_image,
    transformed_label,
)
from tonearm._errors import UsageError, counted
from tonearm._overridable import overridable_property
from tonearm._records.features import Numbers
from tonearm._schema.options import ReadOptions, checked_on_error
from tonearm._schema.schema import Schema
from tonearm.targets import Target


class Dataset:
    """Image TFRecords with a length and random access: `image, label = data[i]`.

    The feature keys, pixel format, class names and targets are inferred from the records, unless
    you pass them.

    Args:
        source: A TFRecord file, a folder, a glob, a URL, or a list of them.
        split: The split to read, such as "train" or "val". A folder or glob with several splits
            needs it.
        image: The key of the feature that holds the image, or a list of keys to stack as its bands.
        label: The key of the feature that holds the label, or False to read no label.
        shape: The (height, width, channels) of raw pixels.
        dtype: The NumPy type of raw pixels. "uint16" also reads all 16 bits of a PNG or TIFF, as
            float32.
        pixel_order: The layout of raw pixels.
        channels: 3 converts every image to RGB and 1 to gray, dropping any alpha. "stored" keeps
            every band.
        label_offset: A number to subtract from each stored label. Use 1 for ImageNet's records with
            a 1,000-way head.
        classes: The class names, in label order.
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
    _was_given_transforms = False

    def __init__(
        self,
        source: Source,
        split: str | None = None,
        *,
        image: str | Sequence[str] | None = None,
        label: str | Literal[False] | None = None,
        shape: Sequence[int] | None = None,
        dtype: npt.DTypeLike | None = None,
        pixel_order: Literal["HWC", "CHW", "HWC-BGR"] | None = None,
        channels: Literal[1, 3, "stored"] = 3,
        label_offset: int = 0,
        classes: Iterable[str] | None = None,
        num_classes: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        storage_options: Mapping[str, Any] | None = None,
        targets: Mapping[str, Target] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        for name, given in {"transform": transform, "target_transform": target_transform}.items():
            if given is not None:
                setattr(self, name, checked_transform(name, given))
                self._was_given_transforms = True
        if channels is None or label_offset is None:
            raise UsageError("channels and label_offset must be numbers, not None.")
        options = ReadOptions.checked(
            image=image,
            label=label,
            shape=shape,
            dtype=dtype,
            pixel_order=pixel_order,
            channels=channels,
            label_offset=label_offset,
            classes=classes,
            num_classes=num_classes,
            on_error=checked_on_error(on_error),
            targets=targets,
        )
        self._wrap(open_split(locate(source, storage_options), split, options))

    def _wrap(self, split: Split, labels: Numbers | None = None) -> None:
        self._split = split
        self._reader = SampleReader(split)
        self._sample_reader = WholeSampleReader(split)
        self._labels = labels

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, position: SupportsIndex) -> tuple[Any, Any]:
        """Return the H×W×C image and the label, after any transforms.

        A bad record always raises, even with `on_error="skip"`.
        """
        record = self._record_at(position)
        image, label = self._reader.read(record)
        transform, target_transform = self._transforms()
        return (
            transformed_image(transform, image, record),
            transformed_label(target_transform, label, record),
        )

    def _transforms(self) -> tuple[Transform | None, Transform | None]:
        # A subclass that only keeps attributes of these names applies them itself.
        if type(self) is Dataset or self._was_given_transforms:
            return self.transform, self.target_transform
        return None, None

    def sample(self, position: SupportsIndex) -> dict[str, Any]:
        """Return a dict with one record's "image", "label" and targets, before any transforms.

        Args:
            position: The record's position in this dataset, as in `data[position]`.
        """
        return self._sample_reader.read(self._record_at(position))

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
        split, label = self._split, self._split.schema.label
        return (
            f"<Dataset of {len(self):,} records in {counted(len(split.source.shards), 'shard')}: "
            f"split={split.name!r}, image={split.schema.image.image_argument!r}, "
            f"label={label.key if label else False!r}>"
        )

    def _repr_html_(self) -> str:
        from tonearm._dataset.notebook import to_html

        return to_html(repr(self), self._split)

    @property
    def schema(self) -> Schema:
        """What the features mean, as a plain value that `Dataset(schema=)` takes."""
        return schema_of(self._split)

    @property
    def classes(self) -> list[str] | None:
        """The class names, where `classes[label]` is that label's name, or None if unknown."""
        names = self._split.classes.names
        return None if names is None else list(names)

    @overridable_property
    def class_to_idx(self) -> dict[str, int]:
        """A dict from class name to label, as in torchvision. It is empty if there are no names."""
        return {name: label for label, name in enumerate(self._split.classes.names or [])}

    @overridable_property
    def indices(self) -> npt.NDArray[np.int64]:
        """The record number at each position, which is what a loader's "index" field gives."""
        indices = self._split.records_at(np.arange(len(self)))
        indices.flags.writeable = False
        return indices

    @property
    def num_classes(self) -> int:
        """The number of class names, or else one more than the largest label in any split."""
        return self._split.classes.count

    @property
    def labels(self) -> npt.NDArray[np.int64]:
        """Every record's label, read without decoding the images. A missing label is -1."""
        if self._labels is None:
            self._split.warn_about_label()
            self._labels = self._split.read_labels()
        self._labels.flags.writeable = False
        return self._labels

    @property
    def targets(self) -> dict[str, Target]:
        """A dict from field name to target, with every inferred argument filled in."""
        return {name: reader_of(self._split, name).described() for name in targets_of(self._split)}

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
        split = relabelled(self._split, labels, _checks.class_names(classes))
        dataset = copy.copy(self)
        dataset._wrap(split)  # noqa: SLF001 (our own copy)
        return dataset


def schema_of(split: Split) -> Schema:
    """The split's whole schema, with the classes and targets that are found only on demand."""
    targets = {name: reader_of(split, name).described() for name in targets_of(split)}
    return replace(split.schema, classes=split.class_map, targets=targets)


def split_of(dataset: Dataset) -> Split:
    """For code that reads the records itself, and so would silently leave out the transforms."""
    split, transform, target_transform = parts_of(dataset)
    if transform is not None or target_transform is not None:
        name = "target_transform" if transform is None else "transform"
        raise UsageError(
            f"This Dataset has a {name}, which applies only to data[i] and PyTorch's DataLoader. "
            "tonearm's Loader, train and pack read the stored images and labels, and would ignore "
            f"it. Open it without {name}=, and give the Loader a recipe, where ops.Apply runs any "
            "function."
        )
    return split


def parts_of(dataset: Dataset) -> tuple[Split, Transform | None, Transform | None]:
    """The one way in, kept off Dataset's public face."""
    return dataset._split, *dataset._transforms()  # noqa: SLF001


def dataset_of(split: Split) -> Dataset:
    dataset = object.__new__(Dataset)
    dataset._wrap(split)
    return dataset
