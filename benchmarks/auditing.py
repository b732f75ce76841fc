"""Counting and checking an unindexed set against iterating TFRecordDataset, and inspect's time."""

import os
import statistics
import sys
import tempfile
import time

from workloads import DATA, describe_machine, last_line, prepare_records, python_with

import tonearm
from tonearm._audit.verify import verify
from tonearm._schema.options import ReadOptions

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
            os.link(DATA / file, shard)
        rounds = [
            (
                float(last_line(python_with("tensorflow"), "-c", ITERATE, *shards)),
                unindexed_seconds(lambda: len(tonearm.Dataset(folder))),
                unindexed_seconds(
                    lambda: verify(folder, None, ReadOptions(), None, checksums_only=True)
                ),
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


if __name__ == "__main__":
    prepare_records()
    print(f"{describe_machine()}; median of {ROUNDS} rounds\n")
    print("| Records | `TFRecordDataset` | Counting | Checksums | `inspect`, indexed |")
    print("|---" * 5 + "|")
    report("imagenet.tfrecord", 64)
    report("cifar-png.tfrecord", 8)
