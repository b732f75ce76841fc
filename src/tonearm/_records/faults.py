"""Wording of the errors about a file or one of its records."""

import copy
import errno
from dataclasses import dataclass

from tonearm._errors import RecordError, option, printable
from tonearm._failures import Failure
from tonearm._storage.places import AnyPath

DESCRIPTOR_ADVICE = "The process has run out of file descriptors. Raise the limit with `ulimit -n`."


def lacks_descriptors(error: OSError | None) -> bool:
    return error is not None and error.errno in (errno.EMFILE, errno.ENFILE)


def skip_advice() -> str:
    return f"Run `tonearm verify` to list all the damage, or pass {option('on_error', 'skip')}."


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

    def error(self, failure: Failure, advice: str = "") -> RecordError:
        message = f"{self}: {printable(failure)}.\n{advice}".strip()
        error = RecordError(message, str(self.shard), self.record, self.offset, self.filename)
        # A copy, since the original's traceback would keep a whole batch alive.
        error._failure = copy.copy(failure)  # noqa: SLF001 (kept off RecordError's public face)
        return error


def failure_of(error: RecordError) -> Failure:
    """The cause alone, for code that decides by its kind or says where in its own way."""
    return error._failure  # noqa: SLF001 (kept off RecordError's public face)
