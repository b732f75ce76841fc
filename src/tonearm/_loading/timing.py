"""How fast a loader delivers batches to a consumer that does nothing with them, and why."""

import time
from dataclasses import dataclass

from tonearm._errors import TonearmError
from tonearm._loading.loader import Loader

PARTS = ("read", "decode", "transform", "idle")


@dataclass(frozen=True)
class Timing:
    images_per_second: float
    images: int
    seconds: float
    first_batch_seconds: float
    batch_shape: tuple[int, ...]
    batch_dtype: str
    records: int
    recipe: str
    threads: int


def time_loader(loader: Loader, seconds: float) -> Timing:
    """Runs for at least `seconds` after the first batch, over as many epochs as that takes."""
    began = time.perf_counter()
    first = None
    images = 0
    while True:
        before = images
        for batch, *_ in loader:
            now = time.perf_counter()
            if first is None:
                first, shape, dtype = now, tuple(batch.shape), str(batch.dtype)
                before = -len(batch)
                continue
            images += len(batch)
            if images and now - first >= seconds:
                return Timing(
                    images / (now - first),
                    images,
                    now - first,
                    first - began,
                    shape,
                    dtype,
                    len(loader.dataset),
                    loader.recipe,
                    loader._pipeline.threads,
                )
        if images == before:
            raise TonearmError("No record could be loaded, so there is nothing to time.")


def time_parts(loader: Loader, seconds: float) -> tuple[Timing, dict[str, float]]:
    """Also the share of the threads' time that went to each of PARTS. `loader` is unused so far."""
    loader._pipeline.timed = True
    timing = time_loader(loader, seconds)
    assert loader._pipeline.job
    spent = [nanoseconds / 1e9 for nanoseconds in loader._pipeline.job.nanoseconds()]
    total = max((timing.seconds + timing.first_batch_seconds) * timing.threads, sum(spent))
    # Threads with nothing to do are waiting for the records, if others fetch those.
    is_fetched = not loader.dataset._records.table.is_local or loader._shuffle == "blocks"
    spent.append(0)
    spent[0 if is_fetched else -1] += total - sum(spent)
    return timing, {part: share / total for part, share in zip(PARTS, spent, strict=True)}
