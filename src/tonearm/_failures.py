"""What is wrong with one record, before it is known where that record lies.

The native core raises these. They never reach a user: `Source.error` makes a RecordError.
"""

from enum import Enum

from tonearm._native import FailureKind as FailureKind


class Failure(Exception):
    """Code decides by `kind`, never by the words of `problem`."""

    def __init__(self, kind: FailureKind, problem: str) -> None:
        super().__init__(kind, problem)
        self.kind = kind
        self.problem = problem

    def __str__(self) -> str:
        return self.problem


class BadRecord(Failure):
    """The record itself is damaged, so on_error="skip" may leave it out."""


class UnsupportedRecord(Failure):
    """The record may be intact, but the request cannot be met. Skipping would hide the mistake."""


class OnError(Enum):
    RAISE = "raise"
    SKIP = "skip"
    # For tools that list the bad records themselves.
    SKIP_QUIETLY = "skip quietly"

    @property
    def skips(self) -> bool:
        return self is not OnError.RAISE
