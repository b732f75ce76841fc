"""A wait for another thread ends at a Ctrl-C, whichever thread receives it."""

import signal
import threading
import time

import pytest

from tonearm._parallel import ordered_map


def test_a_signal_on_a_worker_ends_the_wait():
    released, finished = threading.Event(), threading.Event()

    def stalled(_):
        # By then the caller is waiting.
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)
        released.wait(20)
        finished.set()

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(ordered_map(stalled, [0], 1, "stalled", wait=False))
        assert not finished.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, earlier)
