"""What the peers' scripts share. They run in other environments, so this needs only Python.

Each is called as `SCRIPT WORKLOAD RECORDS BATCH_SIZE SECONDS`, and prints images a second. It takes
another turn for each line of its input.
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
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield batch[-1]


def turns() -> Iterator[object]:
    return itertools.chain([None], sys.stdin)


def rate_of(batches: Iterator[Sized], seconds: float, warm_up: float) -> float:
    next(batches)
    for duration in (warm_up, seconds):
        began, images = time.perf_counter(), 0
        while time.perf_counter() - began < duration:
            images += len(next(batches))
    return images / (time.perf_counter() - began)


def wait_until_idle() -> None:
    """A loader goes on until its prefetched batches are ready, which would slow the next one."""
    for _ in range(20):
        before = idle_seconds()
        time.sleep(0.1)
        if idle_seconds() - before > 0.08 * os.cpu_count():
            return


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def report_rate(batches: Iterable[Sized], seconds: float, warm_up: float = 2) -> None:
    """Start-up, autotuning and the batches that were prefetched between turns are not counted."""
    batches = iter(batches)
    for number, _ in enumerate(turns()):
        rate = rate_of(batches, seconds, 1 if number else warm_up)
        wait_until_idle()
        print(rate, flush=True)
