"""Making the next batch on a thread while the caller uses this one."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

from tonearm._errors import TonearmError
from tonearm._parallel import (
    DaemonPool,
    close_at_exit,
    join_briefly,
    stopped_error,
    wait_for_result,
)

T = TypeVar("T")


class OneAhead(Generic[T]):
    """Yields what `make` gives, until that is None. `interrupt` ends a call that is waiting."""

    def __init__(self, make: Callable[[], T | None], interrupt: Callable[[], None]) -> None:
        self._make = make
        self._interrupt = interrupt
        self._pool = DaemonPool(1, "tonearm-send")
        self._is_closed = False
        close_at_exit(self)

    def __iter__(self) -> Iterator[T]:
        process = os.getpid()
        pending = self._pool.submit(self._make)
        while (item := self._result(pending)) is not None:
            pending = self._pool.submit(self._make)
            yield item
            if os.getpid() != process:
                raise TonearmError("This iterator cannot continue after a fork. Start a new one.")

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._pool.shutdown(wait=False)
            self._interrupt()
            join_briefly(self._pool.threads)

    def _result(self, pending: Future[T | None]) -> T | None:
        try:
            return wait_for_result(pending)
        except BaseException:
            # The program is exiting, and the call was cancelled or interrupted.
            if self._is_closed:
                raise stopped_error() from None
            raise
