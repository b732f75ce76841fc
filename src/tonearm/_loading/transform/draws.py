"""What decides the random draws of an image that has no place in an epoch."""

import os
import sys

from tonearm import _native

# Tells apart processes on different machines, whose ids may be the same.
_IMPORT_TOKEN = os.urandom(8)


def _this_process() -> tuple[bytes, int]:
    return _IMPORT_TOKEN, os.getpid()


class CallCounter:
    """Gives each call a seed and a record number of its own.

    Each worker process begins with a copy of the count, and gets the same copy again at every
    epoch, so a count alone would repeat its draws there.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls = 0
        self._made_in = _this_process()

    def next_call(self) -> tuple[int, int]:
        number, self._calls = self._calls, self._calls + 1
        if (worker_seed := _data_loader_seed()) is not None:
            return _native.sample_key(self._seed, worker_seed, 0, 0), number
        if self._made_in != _this_process():
            return int.from_bytes(os.urandom(8)), number
        return self._seed, number


def _data_loader_seed() -> int | None:
    """PyTorch draws one for each worker as it starts, from the generator that the user seeds."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return None if worker is None else worker.seed % 2**64
