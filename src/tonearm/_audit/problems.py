"""A problem with one record, as the tools list it."""

from dataclasses import dataclass

from tonearm._errors import printable
from tonearm._failures import BadRecord, Failure, FailureKind
from tonearm._sources.tfrecord import TFRecordSource

# Any other failure leaves open whether the record is sound.
_DAMAGE = (
    FailureKind.FRAMING,
    FailureKind.CHECKSUM,
    FailureKind.FILE_ACCESS,
    FailureKind.NOT_AN_EXAMPLE,
    FailureKind.IMAGE,
)


def is_damage(failure: Failure) -> bool:
    return isinstance(failure, BadRecord) and failure.kind in _DAMAGE


@dataclass(frozen=True)
class Original:
    """The first record that has an image which another repeats."""

    split: str
    index: int
    shard: str
    record: int
    filename: str | None
    # Each record's class, tags or values as text, or None if it has none.
    label: str | None
    duplicate_label: str | None
    labels_differ: bool


@dataclass(frozen=True)
class Problem:
    # "damage", "image", "label", "annotation", "duplicate", "leak", or, for what may be sound,
    # "schema" or "unchecked".
    kind: str
    shard: str
    # Counts within the shard.
    record: int
    offset: int
    filename: str | None
    problem: str
    # Counts through the split, as `data[index]` does.
    index: int
    split: str = ""
    # For a duplicate or a leak.
    original: Original | None = None

    @classmethod
    def at(cls, table: TFRecordSource, record: int, kind: str, problem: str) -> "Problem":
        location = table.location(record)
        return cls(
            kind,
            str(location.shard),
            location.record,
            location.offset,
            location.filename,
            problem,
            record,
        )

    @classmethod
    def of(
        cls, table: TFRecordSource, record: int, failure: Failure, damage_kind: str
    ) -> "Problem":
        """Its kind is `damage_kind` only if the failure shows that the record is damaged."""
        if is_damage(failure):
            return cls.at(table, record, damage_kind, failure.problem)
        kind = "schema" if failure.kind is FailureKind.SCHEMA else "unchecked"
        return cls.at(table, record, kind, failure.problem)

    @property
    def where(self) -> str:
        name = f", {self.filename}" if self.filename else ""
        return printable(f"{self.shard}: record {self.record} (byte {self.offset:,}{name})")

    def __str__(self) -> str:
        return f"{self.where}: {printable(self.problem)}."
