"""What a field is, and the filled batch from which it builds its value."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy.typing as npt

from tonearm import _native
from tonearm._failures import BadRecord
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import View
from tonearm._records.features import Numbers, Values


@dataclass(frozen=True)
class Needs:
    """What a field asks of the native job."""

    # The keys of stored features, which are read without decoding the image.
    features: tuple[str, ...] = ()
    # The names of views whose images must be made.
    views: tuple[str, ...] = ()
    # Whether the whole image is wanted too, at the first view's size.
    display: bool = False
    # The views whose transforms are wanted, and the (view, target) pairs that must be moved.
    transforms: tuple[str, ...] = ()
    targets: tuple[tuple[str, str], ...] = ()


@dataclass
class FilledBatch:
    """A batch that the threads have filled. It has a slot for each record, bad ones included."""

    native: _native.Batch
    records: Numbers
    positions: Numbers
    # The native column of each feature that some field needs.
    columns: Mapping[str, int]
    views: Mapping[str, View]
    # The targets that each traced view has moved, in the native job's order.
    targets: Mapping[str, Sequence[str]]
    # The rest is known only once the bad records are, and so not in `Field.parse`.
    kept_slots: Numbers | None = None
    # How many rows, at the end of those that are kept, only fill the batch up.
    repeats: int = 0
    # Each view's images, mixed, and without the bad records'.
    images: dict[str, npt.NDArray[Any]] = dataclasses.field(default_factory=dict)
    # The share of itself that each image has kept through mixup or cutmix.
    own_share: float = 1

    def feature(self, key: str) -> list[Values]:
        """For each slot: an array of numbers, a list of bytes, or `[]` if the record has none."""
        return self.native.feature_values(self.columns[key])

    def buffer_of(self, view: str) -> int:
        return list(self.views).index(view)

    def moved(self, view: str, target: str) -> list[Any]:
        return self.native.moved(self.buffer_of(view), self.targets[view].index(target))

    def sizes(self, view: str) -> Any:
        """The height and width of each image that is kept, before any padding of the batch."""
        return self.kept(self.native.sizes(self.buffer_of(view)))

    def kept(self, rows: Any) -> Any:
        """An array or list with an entry for each slot, without those of the bad records."""
        if self.kept_slots is None:
            return rows
        if isinstance(rows, list):
            return [rows[slot] for slot in self.kept_slots]
        return rows[self.kept_slots]


class Parsed(NamedTuple):
    value: Any = None
    # What is wrong with each slot that this field cannot use.
    rejected: Mapping[int, BadRecord] = {}


class Field(ABC):
    """One entry of each batch's tuple. Its constructor refuses a spec that it cannot serve."""

    needs = Needs()

    def __init__(self, spec: LoaderSpec) -> None:
        self.spec = spec

    def parse(self, batch: FilledBatch) -> Parsed:
        """For a field that can find a record bad. That record is left out of every field."""
        return Parsed()

    @abstractmethod
    def build(self, batch: FilledBatch, parsed: Any) -> Any:
        """What the user is given. `parsed` is the value that `parse` gave."""
