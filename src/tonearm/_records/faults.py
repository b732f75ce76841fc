"""Wording of the errors about a file or one of its records."""

from dataclasses import dataclass

from tonearm._errors import RecordError, TonearmError, printable
from tonearm._storage.places import AnyPath

SKIP_ADVICE = 'Run `tonearm verify` to list all the damage, or pass on_error="skip".'


@dataclass(frozen=True)
class RecordLocation:
    """Where a record lies. `index` is its number among the records of all shards."""

    shard: AnyPath
    record: int
    offset: int
    inflated: bool = False
    filename: str | None = None
    index: int | None = None

    def __str__(self) -> str:
        details = [f"byte {self.offset:,}" + (" once inflated" if self.inflated else "")]
        if self.filename:
            details.append(self.filename)
        if self.index not in (None, self.record):
            details.append(f"index {self.index} in the dataset")
        return printable(f"{self.shard}: record {self.record} ({', '.join(details)})")

    def error(self, problem: str, advice: str = "") -> RecordError:
        message = f"{self}: {printable(problem)}.\n{advice}".strip()
        error = RecordError(message, str(self.shard), self.record, self.offset, self.filename)
        error._problem = problem
        return error


def unreadable(path: AnyPath | str, error: OSError) -> TonearmError:
    return TonearmError(f"{printable(path)} cannot be read: {error.strerror or error}.")
