"""Timing a user's data, naming the bottleneck, and suggesting what would remove it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._audit.opening import Request
from tonearm._dataset.reader import some_images
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, option, printable
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.loader import Loader, runner_of
from tonearm._loading.spec import LoaderSpec, checked_cache_bytes
from tonearm._loading.views import plans_of
from tonearm._parallel import usable_cpus

_PARTS = ("read", "decode", "transform", "idle")
_SMALL_SIDE = 64
_DETECTORS_STRIDE = 32
# What a random crop can make use of, as a multiple of the side that it is resized to.
_USEFUL_SIDE = 1.5
_MAX_BYTES_WORTH_CACHING = 16e9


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


def _time_parts(spec: LoaderSpec, seconds: float) -> tuple[Timing, dict[str, float]]:
    """Also the share of the threads' time that went to each of _PARTS."""
    runner = EpochRunner(replace(spec, timed=True))
    pipeline = runner.pipeline
    at_first: list[float] = []
    timing = _time(runner, seconds, lambda: at_first.extend(pipeline.seconds_spent()))
    spent = [now - then for now, then in zip(pipeline.seconds_spent(), at_first, strict=True)]
    total = max(timing.seconds * timing.threads, sum(spent))
    shares = (part / total for part in (*spent, total - sum(spent)))
    return timing, dict(zip(_PARTS, shares, strict=True))


@dataclass(frozen=True)
class Benchmark(Timing):
    # Of the threads' time: "read", "decode", "transform" and "idle".
    shares: dict[str, float]
    bottleneck: str
    remedies: list[str]

    def __str__(self) -> str:
        shares = ", ".join(f"{part} {share:.0%}" for part, share in self.shares.items())
        rows = [
            ("recipe", self.recipe or "none"),
            ("batches", f"{' × '.join(map(str, self.batch_shape))}, {self.batch_dtype}"),
            ("threads", self.threads),
            ("first batch", f"{self.first_batch_seconds * 1000:,.0f} ms"),
            (
                "measured",
                f"{self.images:,} images in {self.seconds:.1f} s, from {self.records:,} records",
            ),
            ("time", shares),
            ("bottleneck", self.bottleneck),
            *(("try" if number == 0 else "", text) for number, text in enumerate(self.remedies)),
        ]
        lines = (f"  {heading:<13}{printable(text)}" for heading, text in rows)
        return "\n".join([f"{self.images_per_second:,.0f} images a second", *lines])


def bench(
    request: Request, recipe: str | None, batch_size: int, seconds: float, loading: dict[str, Any]
) -> Benchmark:
    """`loading` has further members of the LoaderSpec."""
    (split,) = request.splits(only_main=True)
    images = some_images(split)
    plans = plans_of(_usual_recipe(split, images) if recipe is None else recipe, split.image)
    fields = ("image", *(split.options.targets or (["label"] if split.label else [])))
    loading = {"shuffle": split.source.is_local or "blocks"} | loading
    loading["cache_bytes"] = checked_cache_bytes(loading.get("cache_bytes"))
    if split.options.targets and plans["image"].size is None:
        loading["pad"] = _DETECTORS_STRIDE
    spec = LoaderSpec(split, batch_size, plans, fields, **loading)
    timing, shares = _time_parts(spec, seconds)
    bottleneck = max(shares, key=shares.__getitem__)
    remedies = list(_remedies(request, bottleneck, spec, timing.threads, images))
    return Benchmark(**vars(timing), shares=shares, bottleneck=bottleneck, remedies=remedies)


def _usual_recipe(split: Split, images: list[npt.NDArray[Any]]) -> str:
    sizes = {image.shape[:2] for image in images}
    is_small = len(sizes) == 1 and max(size := sizes.pop()) <= _SMALL_SIDE
    # The presets normalise RGB, from a known black and white.
    if split.image.channels != 3 or split.image.output_range is None:
        return "flip" if is_small else "random_resized_crop(224) | flip"
    return f"cifar_train({size})" if is_small else "imagenet_train"


def _remedies(
    request: Request,
    bottleneck: str,
    spec: LoaderSpec,
    threads: int,
    images: list[npt.NDArray[Any]],
) -> Iterator[str]:
    split, plan = spec.split, spec.plans["image"]
    if bottleneck == "idle":
        yield (
            "A larger batch size: the threads fill small batches faster than Python can deliver "
            "them."
        )
        return
    if plan.size:
        longest = int(np.median([max(image.shape[:2]) for image in images]))
        useful = -(-int(max(plan.size) * _USEFUL_SIDE) // 16) * 16
        if longest > useful * 1.25:
            command = request.as_command("pack", "smaller", "--max-side", useful)
            yield f"`{command}`, since a typical longer side is {longest:,}."
        is_large = longest > 3 * useful and bottleneck == "decode"
        if is_large and not plan.decode.reduce and split.has_jpegs:
            yield "Or decode(reduce=True) at the recipe's start, which changes pixels slightly."
    decoded = np.mean([image.nbytes for image in images]) * len(split)
    may_cache = spec.cache != "memory" and not plan.decode.reduce
    if bottleneck != "transform" and may_cache and decoded < _MAX_BYTES_WORTH_CACHING:
        room = option("cache_bytes", f"{math.ceil(decoded * 1.2 / 1e6)} MB")
        yield f"{option('cache', 'memory')} with {room}, if there is room for the decoded images."
    if bottleneck == "read":
        if spec.shuffle is True:
            yield f"{option('shuffle', 'blocks')}, if the records are not in memory. It seeks less."
        if not split.source.is_local and not split.source.is_mirrored:
            yield f"{option('cache', 'disk')}, so that only the first epoch is fetched."
    if bottleneck == "transform" and plan.makes_floats and plan.cast is None:
        yield "cast('float16') at the end of the recipe, or normalising on the GPU, to write less."
    if threads < usable_cpus():
        yield f"More threads: this uses {threads} of {usable_cpus()} CPUs."
    elif bottleneck != "read":
        yield "More CPUs: the speed grows with them."
