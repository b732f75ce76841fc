"""Ending threads that may be stuck in a user's function, when a loop or the program ends."""

import atexit
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Protocol

from tonearm._errors import TonearmError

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
