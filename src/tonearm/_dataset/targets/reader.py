"""What all kinds of target share once they are bound to a split's records."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy.typing as npt

from tonearm import _native
from tonearm._failures import BadRecord, FailureKind
from tonearm._records.features import Numbers, Values
from tonearm.targets import Target

NativeLayout: TypeAlias = (
    _native.ObjectsLayout | _native.MaskLayout | _native.PointLayout | _native.PairLayout
)


class Moved(NamedTuple):
    """What the native core made of one target of one sample. Each kind fills some of it."""

    boxes: npt.NDArray[Any]
    # Which of the record's `stored_count` objects are left.
    kept: Numbers
    stored_count: int
    points: npt.NDArray[Any]
    pixels: npt.NDArray[Any]


class TargetReader(ABC):
    """It pickles, so it makes its native layout only when asked."""

    # The features that Python reads. The native core reads those in the layout.
    features: tuple[str, ...] = ()

    def native(self) -> NativeLayout | None:
        """None for a target that does not move with the image."""
        return None

    @abstractmethod
    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        """One record's value. Raises BadRecord if it has no usable one."""

    def read_record(self, record: int, moved: Moved, stored: Mapping[str, Values]) -> Any:
        """For concatenated sets, where the value depends on which of them holds the record."""
        return self.read(moved, stored)

    @abstractmethod
    def described(self) -> Target:
        """With all that was inferred filled in. Finding class names may read every record."""


def bad_annotation(problem: str) -> BadRecord:
    return BadRecord(FailureKind.ANNOTATION, problem)


def keys_of(key: str | tuple[str, ...]) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key
