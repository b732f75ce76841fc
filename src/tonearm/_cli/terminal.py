"""Results go to stdout. Progress, warnings and errors go to stderr. No text is ever markup."""

import dataclasses
import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from rich.console import Console
from rich.text import Text

from tonearm._errors import printable

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

# The library's messages advise Python arguments, which here are flags.
_FLAGS = {
    r'on_error="skip"': "--skip-bad",
    r'shuffle="blocks"': "--shuffle blocks",
    r"label=False": "--no-label",
    r"shape=\(height, width, channels\)": "--shape H,W,C",
    r'\b(recipe|pixel_order)=(?=")': lambda match: f"--{match[1].replace('_', '-')} ",
    r"shape=\((\d+), (\d+), (\d+)\), ": r"--shape \1,\2,\3 ",
    r'dtype="(\w+)",?': r"--dtype \1",
    r"\b(split|image|label|shape|dtype)=(?=[ .,]|$)": r"--\1",
}


def show_problem(error: Exception) -> None:
    _show("error", "bold red", str(error))


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _show("warning", "yellow", str(message))


def _show(kind: str, style: str, message: str) -> None:
    for pattern, flag in _FLAGS.items():
        message = re.sub(pattern, flag, message)  # type: ignore[call-overload]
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
