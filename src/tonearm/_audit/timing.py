"""How fast a loader delivers batches to a consumer that does nothing with them, and why."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from tonearm._errors import TonearmError
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.loader import Loader, runner_of
from tonearm._loading.spec import LoaderSpec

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
    return _time(runner_of(loader), seconds, lambda: None)


def _time(runner: EpochRunner, seconds: float, on_first: Callable[[], None]) -> Timing:
    """Runs for at least `seconds` after the first batch, over as many epochs as that takes."""
    began = time.perf_counter()
    first = None
    images = 0
    while True:
        before = images
        for batch, *_ in runner:
            now = time.perf_counter()
            if first is None:
                first, shape, dtype = now, tuple(batch.shape), str(batch.dtype)
                before = -len(batch)
                on_first()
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
                    len(runner.spec.split),
                    runner.spec.recipe,
                    runner.pipeline.threads,
                )
        if images == before:
            raise TonearmError("No record could be loaded, so there is nothing to time.")


def time_parts(spec: LoaderSpec, seconds: float) -> tuple[Timing, dict[str, float]]:
    """Also the share of the threads' time that went to each of PARTS."""
    runner = EpochRunner(replace(spec, timed=True))
    pipeline = runner.pipeline
    at_first: list[float] = []
    timing = _time(runner, seconds, lambda: at_first.extend(pipeline.seconds_spent()))
    spent = [now - then for now, then in zip(pipeline.seconds_spent(), at_first, strict=True)]
    total = max(timing.seconds * timing.threads, sum(spent))
    shares = (part / total for part in (*spent, total - sum(spent)))
    return timing, dict(zip(PARTS, shares, strict=True))
