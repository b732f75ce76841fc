"""What every source of labelled images boils down to."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from tonearm._errors import listing, printable
from tonearm._packing.geometry import Reshaping
from tonearm._records.features import Example, Numbers, Values
from tonearm._records.manifest import TAG_IDS_KEY

T = TypeVar("T")
# One feature: for each item its values, or None where it has no such feature.
Cells: TypeAlias = npt.NDArray[Any]


def as_cells(values: Sequence[Values | None]) -> Cells:
    return np.fromiter(values, object, len(values))


class BadAnnotation(Exception):
    """Says what is wrong. The image then counts as a bad one."""


class Annotated(NamedTuple):
    features: Example
    # What the image shows of a mistake that runs through the set, and where.
    signs: dict[Enum, str]
    objects: int = 0


class Item(NamedTuple):
    # An image file's bytes, or H×W×C pixels with 1, 3 or 4 channels.
    image: bytes | npt.NDArray[np.uint8]
    filename: bytes = b""
    features: Example | None = None
    # For an image with annotations in place of a label. It is told what was done to the image.
    annotate: Callable[[Reshaping], Annotated] | None = None
    # Whether `features` hold annotations in place of a label.
    is_annotated: bool = False


def describe_task(task: str | None, value_keys: Sequence[str]) -> str:
    return f"regression on {listing(value_keys, 5)}" if value_keys else task or "classification"


def set_aside(features: Mapping[str, T], keys: Container[str]) -> dict[str, T]:
    """Moves the features with these keys under `original/`, without replacing any that is there."""
    result = {key: values for key, values in features.items() if key not in keys}
    for key in sorted(features.keys() - result.keys()):
        free = f"original/{key}"
        while free in result:
            free = f"original/{free}"
        result[free] = features[key]
    return result


class Items(Protocol):
    """Safe to use from several threads."""

    def load(self, positions: Sequence[int]) -> Sequence[Item | str]:
        """An item, or else what is wrong with it, for each position."""

    def describe(self, position: int) -> str:
        """How the user would find that item."""


@dataclass(frozen=True)
class Part:
    """One split: some of a source's items, and their labels."""

    items: Items
    positions: Numbers
    labels: Numbers
    # Features that are stored as they are, whatever happens to the image.
    columns: Mapping[str, Cells] = field(default_factory=dict)
    # False for existing records, in a set whose other splits are image files.
    turn_upright: bool = True

    @classmethod
    def whole(cls, items: Items, labels: npt.ArrayLike) -> "Part":
        numbers = np.asarray(labels, np.int64)
        return cls(items, np.arange(len(numbers)), numbers)

    def __len__(self) -> int:
        return len(self.positions)

    def describe(self, index: int) -> str:
        return printable(self.items.describe(int(self.positions[index])))

    def take(self, chosen: npt.NDArray[np.int64 | np.bool_] | slice) -> "Part":
        columns = {key: cells[chosen] for key, cells in self.columns.items()}
        return replace(
            self, positions=self.positions[chosen], labels=self.labels[chosen], columns=columns
        )

    def followed_by(self, other: "Part") -> "Part":
        """`other` is of the same items."""
        both = self, other
        columns = {
            key: np.concatenate([part.columns.get(key, np.full(len(part), None)) for part in both])
            for key in {**self.columns, **other.columns}
        }
        positions = np.concatenate([self.positions, other.positions])
        labels = np.concatenate([self.labels, other.labels])
        return replace(self, positions=positions, labels=labels, columns=columns)

    def features(self, index: int) -> Example:
        return {
            key: cells[index] for key, cells in self.columns.items() if cells[index] is not None
        }


@dataclass
class Collection:
    """A source that names no split has one part, under the empty name."""

    kind: str
    parts: dict[str, Part]
    classes: dict[int, str]
    # Records keep the pixels that their readers have always seen, and that their boxes refer to.
    turn_upright: bool = True
    rows_without_image: list[str] = field(default_factory=list)
    images_without_label: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    # Whether the classes are those of objects, which a label map names.
    has_objects: bool = False
    # The content of each file that names the classes of a target, other than `classes`.
    names_files: dict[str, bytes] = field(default_factory=dict)
    # Judges the signs of all the annotated images, given their count, before they are published.
    review: Callable[[Mapping[Enum, Sequence[str]], int], None] | None = None
    # "multilabel", whose tags `classes` names, or "regression", with these columns.
    task: str | None = None
    value_keys: tuple[str, ...] = ()
    # The column whose equal values must share a split.
    group: str | None = None
    # Those of a label file's columns that are neither labels nor values.
    kept_columns: list[str] = field(default_factory=list)

    @property
    def class_names(self) -> list[str]:
        """By number. Among objects' classes, an unused number has ""."""
        return [
            self.classes.get(label, "" if self.has_objects else str(label))
            for label in range(max(self.classes, default=-1) + 1)
        ]

    @property
    def is_annotated(self) -> bool:
        """Whether its boxes or masks come from annotation files."""
        return self.review is not None

    @property
    def purpose(self) -> str:
        return describe_task(self.task, self.value_keys)

    @property
    def target_keys(self) -> tuple[str, ...]:
        return (TAG_IDS_KEY,) if self.task == "multilabel" else self.value_keys
