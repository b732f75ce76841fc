"""Errors, warnings, and the wording of their advice."""

import difflib
import inspect
import json
import os
import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any

from tonearm._native import FailureKind as FailureKind

_MAX_SUGGESTIONS_SHOWN = 6


class TonearmError(Exception):
    """The base class of tonearm's errors. It is also raised for problems with a whole file."""

    __module__ = "tonearm"


class UsageError(TonearmError, ValueError):
    """An argument or a recipe is invalid. It is also a ValueError."""

    __module__ = "tonearm"


class SchemaError(UsageError):
    """The data does not declare how to read it, and fits no convention. It is also a UsageError.

    Args:
        message: What could not be decided.
        suggestions: Dicts of `Dataset` arguments to add, best first. The list may be empty.
    """

    __module__ = "tonearm"

    def __init__(self, message: str, suggestions: Iterable[Mapping[str, Any]] = ()) -> None:
        self.suggestions = [dict(arguments) for arguments in suggestions]
        self.problem = message
        super().__init__(f"{message} {_advice(self.suggestions)}".strip())

    def __reduce__(self) -> tuple[Any, ...]:
        return SchemaError, (self.problem, self.suggestions)


def _advice(suggestions: list[dict[str, Any]]) -> str:
    pasted = [options(**arguments) for arguments in suggestions[:_MAX_SUGGESTIONS_SHOWN]]
    if len(pasted) > 1:
        return "Pass one of these:" + "".join(f"\n  {one}" for one in pasted)
    return "".join(f"Pass {one}" for one in pasted)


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


class Failure(Exception):
    """What is wrong with one record, before it is known where that record lies.

    The native core raises these, and `Source.error` makes a RecordError of each for the user. Code
    decides by `kind`, never by the words of `problem`.
    """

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


class TonearmWarning(UserWarning):
    """The class of tonearm's warnings: something is slow, is absent, or was skipped."""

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


# Arguments that become one flag when they have this value.
_SWITCHES: dict[tuple[str, object], str] = {
    ("on_error", "skip"): "--skip-bad",
    ("label", False): "--no-label",
    ("background", None): "--background none",
}
_NO_VALUE = object()

# For the whole process, since worker threads give advice too.
_uses_flags = False


@contextmanager
def spelling(*, flags: bool) -> Iterator[None]:
    global _uses_flags
    before, _uses_flags = _uses_flags, flags
    try:
        yield
    finally:
        _uses_flags = before


def option(name: str, value: object = _NO_VALUE) -> str:
    """`option("split")` is `split=` or `--split`, and `option("split", "val")` adds the value."""
    if name in ("target", "targets") and isinstance(value, Mapping):
        text = target_option(value, "tonearm.targets")
        return text if _uses_flags else name + text.removeprefix("targets")
    if not _uses_flags:
        return f"{name}=" if value is _NO_VALUE else f"{name}={_as_literal(value)}"
    flag = "--target" if name == "targets" else "--" + name.replace("_", "-")
    if value is _NO_VALUE:
        return flag
    if isinstance(value, list | tuple) and name == "labels":
        return " ".join(f"{flag} {shlex.quote(str(path))}" for path in value)
    if isinstance(value, list | tuple):
        is_one_class = name == "classes" and len(value) == 1
        is_plain = all(map(_fits_between_commas, value)) and not is_one_class
        words = ",".join(map(str, value)) if is_plain else json.dumps(list(value))
        return f"{flag} {shlex.quote(words)}"
    if isinstance(value, bool) and (name, value) not in _SWITCHES:
        return flag if value else f"--no-{flag[2:]}"
    return _SWITCHES.get((name, value)) or f"{flag} {shlex.quote(str(value))}"


def options(**values: object) -> str:
    separator = " " if _uses_flags else ", "
    return separator.join(option(name, value) for name, value in values.items())


def target_option(targets: Mapping[str, object], module: str = "targets") -> str:
    """`targets=` with these, or a `--target` for each. `module` is how Python reaches them."""
    if _uses_flags:
        return " ".join(_target_flag(name, target) for name, target in targets.items())
    listed = ", ".join(f"{_as_literal(name)}: {module}.{one!r}" for name, one in targets.items())
    # Only `Objects` holds another target.
    listed = listed.replace(", keypoints=Keypoints(", f", keypoints={module}.Keypoints(")
    return f"targets={{{listed}}}"


def _target_flag(name: str, target: object) -> str:
    text = f"{name}={target!r}"
    # Double quotes are easier to read around Python's single ones, but a shell acts on these.
    return f"--target {shlex.quote(text)}" if set(text) & set('"$`\\!') else f'--target "{text}"'


def _as_literal(value: object) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(_as_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, str | os.PathLike):
        return printable(json.dumps(os.fspath(value), ensure_ascii=False))
    return str(value)


def _fits_between_commas(value: object) -> bool:
    """Otherwise a flag's list is written as JSON."""
    if not isinstance(value, str):
        return True
    is_bare = value.isprintable() and value == value.strip("[]() ")
    return is_bare and value != "" and "," not in value
