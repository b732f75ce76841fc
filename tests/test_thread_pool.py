"""A pool that has been shut down holds on to nothing."""

import weakref

import numpy as np

from tonearm._parallel import DaemonPool


def test_a_call_submitted_after_shutdown_is_cancelled_and_its_arguments_are_freed():
    pool = DaemonPool(1, "closed")
    assert pool.submit(len, "ab").result() == 2
    pool.shutdown()

    records = np.zeros(8)
    alive = weakref.ref(records)
    assert pool.submit(len, records).cancelled()
    del records
    assert alive() is None
