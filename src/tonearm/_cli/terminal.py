"""Results go to stdout. Progress, warnings and errors go to stderr. No text is ever markup."""

import dataclasses
import io
import json
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from rich.console import Console
from rich.text import Text

from tonearm._errors import printable, unwritable

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_problem(error: Exception) -> None:
    _show("error", "bold red", str(error))


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _show("warning", "yellow", str(message))


def _show(kind: str, style: str, message: str) -> None:
    lines = "\n".join(map(printable, message.split("\n")))
    stderr.print(Text.assemble((f"{kind}: ", style), lines))


def working(what: str) -> AbstractContextManager[Any]:
    """A spinner, on a terminal only."""
    return stderr.status(Text(what))


def print_json(result: Any) -> None:
    plain = result if isinstance(result, dict) else dataclasses.asdict(result)
    print(json.dumps(plain, indent=2))


def print_result(result: Any, as_json: bool, summary: Callable[[Any], str] = str) -> None:
    print_json(result) if as_json else print(summary(result))


class _StandardOutput(io.FileIO):
    """Its reader may have gone, and its disk may be full.

    After a failed write, the rest is discarded, so that Python's last flush is silent.
    """

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            # A reader that has gone wants no more. The work and its exit status still count.
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise unwritable("The standard output", error) from None


def guard_stdout() -> None:
    """Each line is flushed as it is printed, so a failure shows while the command still runs."""
    original = sys.__stdout__
    if original is not None and sys.stdout is original:
        raw = _StandardOutput(original.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(raw), original.encoding, "backslashreplace", line_buffering=True
        )
