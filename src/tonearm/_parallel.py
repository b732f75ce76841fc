"""Threads: how many to use, running functions on them, and stopping them at exit."""

import atexit
import functools
import itertools
import math
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from tonearm import _native
from tonearm._errors import TonearmError

if TYPE_CHECKING:
    from tonearm._records.features import Numbers
    from tonearm._records.fetching import Fetched

_CGROUPS = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The CPUs that we may run on, or a container's quota if that is smaller."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(allowed or 1, _quota(_CGROUPS))))


@functools.cache
def _quota(cgroups: Path) -> float:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # "max" and -1 both mean that there is no quota.
        with suppress(OSError, ValueError):
            quota, period = " ".join((cgroups / name).read_text() for name in names).split()
            if int(quota) > 0:
                return int(quota) / int(period)
    return math.inf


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

    def __init__(self, max_threads: int, name: str) -> None:
        self._max_threads = max_threads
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
            elif len(self.threads) < self._max_threads:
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


# Long enough for a thread to finish its record, and short enough not to hold up Ctrl-C.
_PATIENCE_SECONDS = 1.0
_PATIENCE_AT_EXIT_SECONDS = 0.5


class Closable(Protocol):
    def close(self) -> None: ...


_open: weakref.WeakSet[Closable] = weakref.WeakSet()
_left_running: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_exiting = threading.Event()


def close_at_exit(owner: Closable) -> None:
    """This does not keep `owner` alive."""
    _open.add(owner)


def join_briefly(threads: Iterable[threading.Thread], seconds: float = _PATIENCE_SECONDS) -> None:
    """Wait for threads that were told to stop. Those that take too long are left to finish."""
    deadline = time.monotonic() + seconds
    for thread in threads:
        # The garbage collector can close a pool from one of its own threads.
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))
        if thread.is_alive():
            _left_running.add(thread)


def stopped_error() -> BaseException:
    """For a caller whose threads were stopped. At exit, a daemon thread ends with no traceback."""
    if _exiting.is_set() and threading.current_thread().daemon:
        return SystemExit()
    return TonearmError("The loader's threads have stopped.")


@atexit.register
def _close_all() -> None:
    _exiting.set()
    for owner in list(_open):
        owner.close()
    if running := [thread for thread in _left_running if thread.is_alive()]:
        import ctypes

        # A thread that is still calling a library such as PyTorch would abort the exiting process.
        for thread in running:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            )
        join_briefly(running, _PATIENCE_AT_EXIT_SECONDS)


# Python handles Ctrl-C only between native calls.
_WAIT_MILLISECONDS = 50


_pools: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()


def _lose_pools() -> None:
    for pool in _pools:
        pool.lost_in_fork = True


os.register_at_fork(after_in_child=_lose_pools)


class WorkerPool:
    """Threads that fill batches. `hooks` is what the native core calls for work in Python."""

    def __init__(
        self,
        job: _native.Job,
        threads: int,
        hooks: object = None,
        resident: _native.ResidentRecords | None = None,
    ) -> None:
        self._queue = _native.Queue(job, threads, resident)
        # A forked child has the pool but not its threads.
        self.lost_in_fork = False
        _pools.add(self)
        # Daemons, or Python would wait for them at exit before anything told them to stop.
        self._threads = [
            threading.Thread(target=self._queue.work, args=[hooks], name="tonearm", daemon=True)
            for _ in range(threads)
        ]
        self._is_stopped = False
        close_at_exit(self)
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:
            self.close()
            raise

    def submit(
        self,
        records: "Numbers",
        seed: int = 0,
        epoch: int = 0,
        occurrences: "Numbers | None" = None,
        fetched: "Fetched | None" = None,
        partners: "Numbers | None" = None,
        bucket: tuple[int, int] | None = None,
    ) -> None:
        self._queue.submit(records, seed, epoch, occurrences, fetched, partners, bucket)

    def submit_several(
        self, records: "Numbers", size: int, seed: int, epoch: int, occurrences: "Numbers | None"
    ) -> None:
        """Batches of `size` records each."""
        self._queue.submit_several(records, size, seed, epoch, occurrences)

    def take(self) -> _native.Batch:
        """The oldest batch that was submitted, once it is finished."""
        while (batch := self._queue.take(_WAIT_MILLISECONDS)) is None:
            if self._is_stopped or not all(thread.is_alive() for thread in self._threads):
                raise stopped_error()
        return batch

    def stop(self) -> None:
        """Tell the threads to end, and make a `take` that is waiting raise. Any thread may call."""
        self._is_stopped = True
        self._queue.close()

    def close(self) -> None:
        self.stop()
        threads, self._threads = self._threads, []
        join_briefly(threads)
