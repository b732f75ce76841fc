"""Timing a user's records, naming the bottleneck, and suggesting what would remove it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._audit.timing import Timing, time_parts
from tonearm._dataset.reader import some_images
from tonearm._dataset.split import Split
from tonearm._errors import RecordError, option
from tonearm._image_formats import format_of
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._parallel import usable_cpus

_SMALL_SIDE = 64
_DETECTORS_STRIDE = 32
# What a random crop can make use of, as a multiple of the side that it is resized to.
_USEFUL_SIDE = 1.5
_MAX_BYTES_WORTH_CACHING = 16e9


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
        lines = (f"  {heading:<13}{text}" for heading, text in rows)
        return "\n".join([f"{self.images_per_second:,.0f} images a second", *lines])


def bench(
    split: Split, recipe: str | None, batch_size: int, seconds: float, **options: Any
) -> Benchmark:
    """`options` are further members of the LoaderSpec."""
    images = some_images(split)
    chosen = _usual_recipe(images) if recipe is None else recipe
    options.setdefault("shuffle", True if split.source.is_local else "blocks")
    plans, fields = plans_of(chosen), ("image", *(split.options.targets or ["label"]))
    if split.options.targets and plans["image"].size is None:
        options["pad"] = _DETECTORS_STRIDE
    spec = LoaderSpec(split, batch_size, plans, fields, **options)
    timing, shares = time_parts(spec, seconds)
    bottleneck = max(shares, key=shares.__getitem__)
    remedies = list(_remedies(bottleneck, spec, timing.threads, images))
    return Benchmark(**vars(timing), shares=shares, bottleneck=bottleneck, remedies=remedies)


def _usual_recipe(images: list[npt.NDArray[Any]]) -> str:
    sizes = {image.shape[:2] for image in images}
    if len(sizes) == 1 and max(size := sizes.pop()) <= _SMALL_SIDE:
        return f"cifar_train({size})"
    return "imagenet_train"


def _remedies(
    bottleneck: str, spec: LoaderSpec, threads: int, images: list[npt.NDArray[Any]]
) -> Iterator[str]:
    split, plan = spec.split, spec.plans["image"]
    table = split.source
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
            yield f"`tonearm pack --max-side {useful}`: a typical longer side is {longest:,}."
        is_large = longest > 3 * useful and bottleneck == "decode"
        if is_large and not plan.decode.reduce and _holds_jpeg(split):
            yield "Or decode(reduce=True) at the recipe's start, which changes pixels slightly."
    decoded = np.mean([image.nbytes for image in images]) * len(split)
    may_cache = spec.cache != "memory" and not plan.decode.reduce
    if bottleneck != "transform" and may_cache and decoded < _MAX_BYTES_WORTH_CACHING:
        room = option("cache_bytes", f"{math.ceil(decoded * 1.2 / 1e6)} MB")
        yield f"{option('cache', 'memory')} with {room}, if there is room for the decoded images."
    if bottleneck == "read":
        if spec.shuffle is True:
            yield f"{option('shuffle', 'blocks')}, if the records are not in memory. It seeks less."
        if not table.is_local and not table.is_mirrored:
            yield f"{option('cache', 'disk')}, so that only the first epoch is fetched."
    if bottleneck == "transform" and plan.makes_floats and plan.cast is None:
        yield "cast('float16') at the end of the recipe, or normalising on the GPU, to write less."
    if threads < usable_cpus():
        yield f"More threads: this uses {threads} of {usable_cpus()} CPUs."
    elif bottleneck != "read":
        yield "More CPUs: the speed grows with them."


def _holds_jpeg(split: Split) -> bool:
    with suppress(RecordError):
        return format_of(split.schema.image.file_in(split.source.example(0)) or b"") == "JPEG"
    return False
