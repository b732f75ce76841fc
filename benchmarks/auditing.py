"""Counting and checking an unindexed set against iterating TFRecordDataset, and inspect's time.

With `growth`, the time and memory of the tools on awkward sets, at two sizes. That needs no peer.
"""

import io
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from PIL import Image
from workloads import DATA, describe_machine, last_line, prepare_records, python_with

import tonearm
from tonearm._audit.opening import Request
from tonearm._audit.verify import verify

ROUNDS = 3
# In batches, which is several times faster than a Python loop over single records.
ITERATE = """
import sys, time, tensorflow as tf
began = time.perf_counter()
for _ in tf.data.TFRecordDataset(sys.argv[1:], buffer_size=8 << 20).batch(256):
    pass
print(time.perf_counter() - began)
"""


def unindexed_seconds(work) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TONEARM_CACHE_DIR"] = cache
        began = time.perf_counter()
        work()
        return time.perf_counter() - began


def report(file: str, copies: int) -> None:
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        shards = [f"{folder}/{number}.tfrecord" for number in range(copies)]
        for shard in shards:
            shutil.copyfile(DATA / file, shard)
        rounds = [
            (
                float(last_line(python_with("tensorflow"), "-c", ITERATE, *shards)),
                unindexed_seconds(lambda: len(tonearm.Dataset(folder))),
                unindexed_seconds(lambda: verify(Request([folder]), checksums_only=True)),
            )
            for _ in range(ROUNDS)
        ]
        theirs, counting, checking = map(statistics.median, zip(*rounds, strict=True))
        os.environ["TONEARM_CACHE_DIR"] = f"{folder}/.cache"
        count, began = len(tonearm.Dataset(folder)), time.perf_counter()
        last_line(sys.executable, "-m", "tonearm", "inspect", folder)
        print(
            f"| {count:,} from `{file}` | {theirs:.2f} s | {theirs / counting:.1f}× | "
            f"{theirs / checking:.1f}× | {time.perf_counter() - began:.2f} s |"
        )


def encoded(pixels: np.ndarray, format: str) -> bytes:
    Image.fromarray(pixels).save(out := io.BytesIO(), format)
    return out.getvalue()


def identical_images(count: int) -> list[dict]:
    image = encoded(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8), "JPEG")
    return [{"image/encoded": image, "image/class/label": n % 2} for n in range(count)]


def masks_in_one_record(count: int) -> list[dict]:
    mask = np.zeros((1500, 2000), np.uint8)
    mask[150:300, 200:400] = 1
    edges = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.2, "ymax": 0.2}
    row = {f"image/object/bbox/{edge}": [value] * count for edge, value in edges.items()}
    masks = [encoded(mask, "PNG")] * count
    return [row | {"image/encoded": encoded(mask * 255, "JPEG"), "image/object/mask": masks}]


def growth(make, count: int, *commands: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TONEARM_CACHE_DIR"] = f"{folder}/cache"
        with tonearm.Writer(f"{folder}/data") as writer:
            for row in make(count):
                writer.write(row)
        for command in commands:
            words = [sys.executable, "-m", "tonearm", *command.split()]
            process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            # Duplicates make verify exit with 1.
            assert os.waitstatus_to_exitcode(status) == (make is identical_images)
            print(
                f"| {count:,} {make.__name__.replace('_', ' ')} | `{words[3]}` | "
                f"{usage.ru_utime + usage.ru_stime:.1f} s | {usage.ru_maxrss / 1024:.0f} MB |"
            )


if __name__ == "__main__" and sys.argv[1:] == ["growth"]:
    print("| Set | Command | CPU time | Peak memory |\n|---|---|---|---|")
    for count in (5_000, 50_000):
        growth(identical_images, count, "verify data")
    for count in (100, 1_000):
        growth(masks_in_one_record, count, "verify data", "preview data", "extract data out")
elif __name__ == "__main__":
    prepare_records()
    print(f"{describe_machine()}; median of {ROUNDS} rounds\n")
    print("| Records | `TFRecordDataset` | Counting | Checksums | `inspect`, indexed |")
    print("|---" * 5 + "|")
    report("imagenet.tfrecord", 64)
    report("cifar-png.tfrecord", 8)
