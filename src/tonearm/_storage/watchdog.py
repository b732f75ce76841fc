"""Warning of a request that is slow to end, while it is still under way."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tonearm._errors import printable, warn

SILENT_SECONDS = 15.0
_SECONDS_BETWEEN_WARNINGS = 120


@dataclass(eq=False)
class WatchedRequest:
    address: str
    began: float
    # Why it is taking long. None where that is to be expected.
    delay: str | None


class Watchdog:
    """Its thread lives only while there are requests. It belongs to one process."""

    def __init__(self) -> None:
        self._requests: set[WatchedRequest] = set()
        self._lock = threading.Lock()
        self._is_running = False
        self._quiet_until = 0.0

    @contextmanager
    def watching(self, address: str, delay: str | None) -> Iterator[WatchedRequest]:
        request = WatchedRequest(address, time.monotonic(), delay)
        with self._lock:
            self._requests.add(request)
            if not self._is_running:
                threading.Thread(target=self._run, name="tonearm-watchdog", daemon=True).start()
                self._is_running = True
        try:
            yield request
        finally:
            with self._lock:
                self._requests.remove(request)

    def _run(self) -> None:
        never = threading.Event()
        while not never.wait(SILENT_SECONDS / 30):
            with self._lock:
                if not self._requests:
                    self._is_running = False
                    return
                now = time.monotonic()
                late = [r for r in self._requests if r.delay and now - r.began > SILENT_SECONDS]
            if late and now >= self._quiet_until:
                self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
                warn(
                    f"Still waiting for {printable(late[0].address)} after "
                    f"{now - late[0].began:.0f} s: {late[0].delay}."
                )
