"""The errors and warnings that users see."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tonearm._failures import Failure


class TonearmError(Exception):
    """The base class of tonearm's errors. It is also raised for problems with a whole file."""

    __module__ = "tonearm"


class UsageError(TonearmError, ValueError):
    """An argument or a recipe is invalid. It is also a ValueError."""

    __module__ = "tonearm"


class RecordError(TonearmError):
    """One record cannot be used.

    Args:
        message: What is wrong, and where.
        shard: The path or URL of the file that holds the record.
        record: The record's number within that file, counted from 0.
        offset: The byte offset at which the record starts.
        filename: The image's file name, if the record stores one.
    """

    __module__ = "tonearm"

    _failure: "Failure"

    # The defaults let PyTorch rebuild the error from its message when a worker raises it.
    def __init__(
        self,
        message: str,
        shard: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        filename: str | None = None,
    ) -> None:
        super().__init__(message)
        self.shard = shard
        self.record = record
        self.offset = offset
        self.filename = filename


class TonearmWarning(UserWarning):
    """The class of tonearm's warnings: the work continues, but the result may be unintended."""

    __module__ = "tonearm"


class LeftOutWarning(TonearmWarning):
    """A pack left images out. The command hides this one, since its summary lists them."""


def warn(message: str, kind: type[TonearmWarning] = TonearmWarning) -> None:
    """Warn, pointing at the user's line rather than ours."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("tonearm."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, kind, stacklevel=level)


def unreadable(path: object, error: OSError) -> TonearmError:
    return TonearmError(f"{printable(path)} cannot be read: {error.strerror or error}.")


def unwritable(output: object, error: OSError) -> TonearmError:
    return TonearmError(f"{printable(output)} cannot be written: {error.strerror or error}.")


@contextmanager
def writing(output: object) -> Iterator[None]:
    """A failed write names no file, or a temporary one. This names the one that was asked for."""
    try:
        yield
    except OSError as error:
        raise unwritable(output, error) from error


def printable(text: object) -> str:
    """Spell out control characters, so that a stored name cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def counted(count: int, noun: str) -> str:
    """Such as "1 shard" or "2 shards"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(items: Iterable[object], most: int = 12) -> str:
    names = [printable(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def suggestion(word: str, known: Iterable[str], most: int = 40) -> str:
    """A sentence with the nearest known word, or with all of them if none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listing(choices, most)}."
