"""A problem with one record, as the tools list it."""

from dataclasses import dataclass

from tonearm._errors import printable
from tonearm._records.table import RecordTable


@dataclass(frozen=True)
class Problem:
    # "damage", "image", "label", "duplicate" or "leak".
    kind: str
    shard: str
    record: int
    offset: int
    filename: str | None
    problem: str

    @classmethod
    def at(cls, table: RecordTable, record: int, kind: str, problem: str) -> "Problem":
        location = table.location(record)
        return cls(
            kind, str(location.shard), location.record, location.offset, location.filename, problem
        )

    @property
    def where(self) -> str:
        name = f", {self.filename}" if self.filename else ""
        return printable(f"{self.shard}: record {self.record} (byte {self.offset:,}{name})")

    def __str__(self) -> str:
        return f"{self.where}: {printable(self.problem)}."
