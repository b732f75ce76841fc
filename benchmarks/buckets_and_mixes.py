"""What buckets and mixes cost, beside the same work without them.

The same work is the same batches, with the same sizes: those of each bucket from a loader of its
own, and those of a mix from an order that lists them. PHOTOS names the data.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from inputs import jpeg_of, photos_in
from workloads import describe_machine

import tonearm

COPIES, BATCH_SIZE = 8, 32
BUCKETS = [(256, 256), (224, 288), (288, 224), (192, 320), (320, 192)]


def seconds_for(loaders: Sequence[tonearm.Loader]) -> tuple[float, float]:
    """The time that passes and the CPU time, for the first epoch of each."""
    began = time.perf_counter(), time.process_time()
    for loader in loaders:
        loader.set_epoch(0)
        for _ in loader:
            pass
    return time.perf_counter() - began[0], time.process_time() - began[1]


def with_and_without_buckets(data: tonearm.Dataset) -> list[list[tonearm.Loader]]:
    recipe = "cover({}, 'random') | flip | normalize"
    bucketed = tonearm.Loader(data, BATCH_SIZE, recipe.format(None), shuffle=True, buckets=BUCKETS)
    positions = {size: [] for size in BUCKETS}
    for images, own in bucketed.replace(fields=("image", "position")):
        positions[images.shape[1:3]] += own.tolist()
    apart = [
        tonearm.Loader(data.subset(own), BATCH_SIZE, recipe.format(size), shuffle=True)
        for size, own in positions.items()
    ]
    return [[bucketed], apart]


def with_and_without_a_mix(data: tonearm.Dataset, recipe: str, size: int) -> list[list]:
    both = tonearm.concat([data, data])
    options = {"shuffle": True, "mix": [3, 1], "epoch_length": len(data)}
    mixed = tonearm.Loader(both, size, recipe, **options)
    listed = np.concatenate([own for (own,) in mixed.replace(fields=("position",))])
    return [[mixed], [tonearm.Loader(both, size, recipe, order=lambda epoch: listed)]]


def written(path: Path, rows: list[dict]) -> tonearm.Dataset:
    with tonearm.Writer(path) as writer:
        for row in rows:
            writer.write(row | {"label": 0})
    return tonearm.Dataset(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    jpegs = list(map(jpeg_of, photos_in(Path(os.environ["PHOTOS"]).expanduser())))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TONEARM_CACHE_DIR"] = os.path.join(scratch, "cache")
        photos = written(Path(scratch, "photos"), [{"image": jpeg} for jpeg in jpegs] * COPIES)
        pixels = [tonearm.transform("cover(32)")(jpeg).tobytes() for jpeg in jpegs]
        shape = {"height": 32, "width": 32}
        small = written(Path(scratch, "small"), [{"image": one, **shape} for one in pixels] * 400)
        began = time.perf_counter()
        len(tonearm.Loader(photos, BATCH_SIZE, "cover", buckets=BUCKETS))
        rate = len(photos) / (time.perf_counter() - began)
        print(f"{describe_machine()}\n\nSizes are read once, at {rate:,.0f} records a second.\n")
        print("| Work | Extra time | Extra CPU time |\n|---|---|---|")
        for name, pair in {
            "Buckets, photos": with_and_without_buckets(photos),
            "A mix, photos": with_and_without_a_mix(photos, "imagenet_train", 64),
            "A mix, raw 32 × 32": with_and_without_a_mix(small, "cifar_train", 128),
        }.items():
            times = [np.divide(*map(seconds_for, pair)) for _ in range(rounds + 1)][1:]
            wall, cpu = (statistics.median(ratios) - 1 for ratios in zip(*times, strict=True))
            print(f"| {name} | {wall:+.1%} | {cpu:+.1%} |", flush=True)
