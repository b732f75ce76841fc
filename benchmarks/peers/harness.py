"""What the peers' scripts share. They run in other environments, so this needs only Python.

Each is called as `SCRIPT WORKLOAD RECORDS BATCH_SIZE SECONDS`, and prints images a second last.
"""

import itertools
import os
import struct
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import NamedTuple

# ImageNet's, for values from 0 to 255.
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CPUS = len(os.sched_getaffinity(0))


class Job(NamedTuple):
    workload: str
    records: str
    batch_size: int
    seconds: float


def requested_job() -> Job:
    workload, records, batch_size, seconds = sys.argv[1:]
    return Job(workload, records, int(batch_size), float(seconds))


def write_index(records: str) -> str:
    """Writes each record's offset and length, as DALI and the `tfrecord` package want them."""
    lines, offset = [], 0
    with open(records, "rb") as file:
        while header := os.pread(file.fileno(), 8, offset):
            length = struct.unpack("<Q", header)[0] + 16
            lines.append(f"{offset} {length}\n")
            offset += length
    index = Path(records).with_suffix(".peer-index")
    index.write_text("".join(lines))
    return str(index)


def labels_of_every_epoch(loader: Iterable[tuple]) -> Iterator[Sized]:
    for _, labels in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield labels


def report_rate(batches: Iterable[Sized], seconds: float, warm_up: float = 2) -> None:
    """Start-up, compilation and autotuning fall in the warm-up, and are not counted."""
    batches = iter(batches)
    next(batches)
    for duration in (warm_up, seconds):
        began, images = time.perf_counter(), 0
        while time.perf_counter() - began < duration:
            images += len(next(batches))
    print(images / (time.perf_counter() - began), flush=True)
