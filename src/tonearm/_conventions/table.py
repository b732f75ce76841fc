"""The table of conventions. docs/conventions.md prints it, and a test keeps the two alike."""

from typing import NamedTuple


class Convention(NamedTuple):
    # Who writes records in this way.
    name: str
    keys: tuple[str, ...]
