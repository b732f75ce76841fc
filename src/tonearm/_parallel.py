"""Running Python functions on threads."""

import itertools
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_Tasks: TypeAlias = "queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]"

# A signal that another thread receives does not end a wait, and is handled only after it.
_WAIT_SECONDS = 0.05


def wait_for_result(future: Future[R]) -> R:
    """As `future.result()`, but a Ctrl-C ends the wait whichever thread receives it."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_WAIT_SECONDS)
    return future.result()


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    name: str,
    *,
    ahead: int | None = None,
    stopping: threading.Event | None = None,
    wait: bool = True,
) -> Generator[R, None, None]:
    """Yield `function(item)` in order, with up to `ahead` calls submitted (by default, all).

    When the generator ends or is closed, calls that have not begun are dropped and `stopping` is
    set. Calls that are running are then waited for, unless `wait` is false.
    """
    pool = DaemonPool(threads, name)
    submitted = (pool.submit(function, item) for item in items)
    try:
        pending = deque(itertools.islice(submitted, ahead))
        while pending:
            result = wait_for_result(pending.popleft())
            pending.extend(itertools.islice(submitted, 1))
            yield result
    finally:
        if stopping:
            stopping.set()
        pool.shutdown(wait)


class DaemonPool(Executor):
    """Python would wait at exit for a ThreadPoolExecutor's stalled requests, but not for these."""

    def __init__(self, most_threads: int, name: str) -> None:
        self._most_threads = most_threads
        self._name = name
        self._tasks: _Tasks = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []
        self._closed = threading.Event()
        self._lock = threading.Lock()
        weakref.finalize(self, self._tasks.put, None)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        future: Future[Any] = Future()
        # Once closed, no thread takes from the queue, which would keep the arguments alive.
        if not self._closed.is_set():
            self._tasks.put((future, lambda: function(*arguments)))
        with self._lock:
            if self._closed.is_set():
                future.cancel()
            elif len(self.threads) < self._most_threads:
                work = (self._tasks, self._closed)
                self.threads.append(threading.Thread(None, _work, self._name, work, daemon=True))
                self.threads[-1].start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """What has not begun is always cancelled."""
        self._closed.set()
        self._tasks.put(None)
        for thread in self.threads if wait else ():
            while thread.is_alive():
                thread.join(_WAIT_SECONDS)


def _work(tasks: _Tasks, closed: threading.Event) -> None:
    while task := tasks.get():
        future, call = task
        if closed.is_set():
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
        del task, future, call
    # For the next thread.
    tasks.put(None)
