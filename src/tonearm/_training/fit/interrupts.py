"""Putting off Ctrl-C until the step is done, so that what is saved is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The event is set by Ctrl-C, or by a scheduler's SIGTERM. A second signal acts at once."""
    asked = threading.Event()
    earlier: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def note(number: int, frame: FrameType | None) -> None:
        asked.set()
        restore()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier[number] = signal.signal(number, note) or signal.SIG_DFL
    try:
        yield asked
    finally:
        restore()
