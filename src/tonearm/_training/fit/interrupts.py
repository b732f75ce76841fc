"""Putting off Ctrl-C until the step is done, so that what is saved is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class Interrupt:
    """Whether Ctrl-C, or a scheduler's SIGTERM, has asked the run to stop."""

    def __init__(self) -> None:
        self.is_asked = False
        self._is_deferred = True

    def ask(self) -> None:
        self.is_asked = True
        if not self._is_deferred:
            raise KeyboardInterrupt

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Within this block, the request raises KeyboardInterrupt at once."""
        try:
            self._is_deferred = False
            if self.is_asked:
                raise KeyboardInterrupt
            yield
        finally:
            self._is_deferred = True


@contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    """The first signal is only noted. A second acts at once."""
    interrupt = Interrupt()
    earlier: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def note(number: int, frame: FrameType | None) -> None:
        restore()
        interrupt.ask()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier[number] = signal.signal(number, note) or signal.SIG_DFL
    try:
        yield interrupt
    finally:
        restore()
