"""The two interfaces behind which every kind of stored data lies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tonearm._errors import RecordError
from tonearm._failures import Failure, OnError
from tonearm._records.features import Example
from tonearm._schema.sample import Sample
from tonearm._schema.schema import Declared
from tonearm._storage.places import AnyPath

# The split of records that name none.
UNNAMED = ""


class Source(ABC):
    """The records of one split, by number. A record is a set of named features."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The same for the same records in the same order, on any machine."""

    @abstractmethod
    def example(self, record: int) -> Example:
        """All the features of one record. A bad record raises a RecordError."""

    @abstractmethod
    def error(self, record: int, failure: Failure, advice: str | None = None) -> RecordError:
        """The user's error, which says where the record lies."""

    @abstractmethod
    def sample(self) -> Sample:
        """Some sound records from all over."""


class Container(ABC):
    """What lies at the user's path: its splits, and what it declares about them."""

    @property
    @abstractmethod
    def splits(self) -> Sequence[str]:
        """Their canonical names."""

    @abstractmethod
    def choose(self, split: str | None) -> str:
        """The name to open for the user's `split`. Raises if there is none, or several."""

    @abstractmethod
    def open(self, split: str, on_error: OnError) -> Source: ...

    def declared(self, split: str) -> Declared:
        return Declared()

    def folders(self, split: str) -> Sequence[AnyPath]:
        """Where files that describe the split may lie, nearest first."""
        return ()
