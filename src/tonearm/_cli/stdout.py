"""Standard output, whose reader may have gone and whose disk may be full."""

import io
import os
import sys
from typing import Any

from tonearm._errors import unwritable


class _StandardOutput(io.FileIO):
    """After a failed write, the rest is discarded, so that Python's last flush is silent."""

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
