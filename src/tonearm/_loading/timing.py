"""How fast a loader delivers batches to a consumer that does nothing with them."""

import time
from dataclasses import dataclass

from tonearm._errors import TonearmError
from tonearm._loading.loader import Loader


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
                    loader._threads,
                )
        if images == before:
            raise TonearmError("No record could be loaded, so there is nothing to time.")
