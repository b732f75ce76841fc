"""`imagenet-train` from a store that adds 30 ms to each request, against the same files on disk.

With --clients, it gives the CPU time of one range request through each client instead.
"""

import argparse
import asyncio
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from inputs import jpeg_of, photos_in
from workloads import describe_machine, photos

import tonearm
from tonearm._storage.direct import Address, DirectReader

# Together far more than the window of blocks, so that all of an epoch is not fetched at once.
COPIES = 80
AT_ONCE = 256
Spans = list[tuple[int, int]]


def rate(data: tonearm.Dataset, seconds: float, **options: object) -> tuple[float, ...]:
    """Over an epoch: images a second, seconds to the first batch, and our CPU time an image.

    The server shares the CPUs, which lowers the first figure and is no part of the last.
    """
    loader = tonearm.Loader(data, 64, "imagenet_train", **options)
    if "cache" in options:
        list(tonearm.Loader(data, 64, fields=("index",)))
    began, cpu, images, first = time.perf_counter(), time.process_time(), 0, None
    for batch, _ in loader:
        images += len(batch)
        first = first or time.perf_counter() - began
        if time.perf_counter() - began > seconds:
            break
    return images / (time.perf_counter() - began), first, (time.process_time() - cpu) / images


def write_set(folder: Path, images: list[Path]) -> list[str]:
    """Copies of one shard, each with its index."""
    with tonearm.Writer(shard := folder.parent / "photos") as writer:
        for label, photo in enumerate(images):
            writer.write({"image/encoded": jpeg_of(photo), "image/class/label": label})
    names = [f"train-{number:02d}.tfrecord" for number in range(COPIES)]
    for name in names:
        shutil.copy(shard, folder / name)
    command = [sys.executable, "-m", "tonearm", "index", folder]
    subprocess.run(command, check=True, capture_output=True)
    return names


@contextmanager
def slow_store(root: str) -> Iterator[str]:
    command = [sys.executable, Path(__file__).with_name("slow_store.py"), root, "0.03"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def report(folder: Path, names: list[str], endpoint: str, given: argparse.Namespace) -> None:
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    local = tonearm.Dataset(folder)
    web = tonearm.Dataset([f"{endpoint}/bucket/set/{name}" for name in names])
    s3, cached = (tonearm.Dataset("s3://bucket/set", storage_options=options) for _ in range(2))
    cases = {
        "local, `shuffle=True`": (local, {"shuffle": True}),
        'local, `shuffle="blocks"`': (local, {"shuffle": "blocks"}),
        '`s3://`, `shuffle="blocks"`': (s3, {"shuffle": "blocks"}),
        '`http://`, `shuffle="blocks"`': (web, {"shuffle": "blocks"}),
        "`s3://`, `shuffle=True`": (s3, {"shuffle": True}),
        "`http://`, `shuffle=True`": (web, {"shuffle": True}),
        "`s3://`, `shuffle=True`, from the disk cache": (
            cached,
            {"shuffle": True, "cache": "disk"},
        ),
    }
    # The others are compared with the first.
    cases = {
        name: case
        for number, (name, case) in enumerate(cases.items())
        if number == 0 or name.replace("`", "").endswith(given.only)
    }
    # Each place keeps its own seek points, and a later epoch has them all.
    for data in {id(data): data for data, _ in cases.values()}.values():
        for _ in tonearm.Loader(data, 64, "random_resized_crop(8)"):
            pass
    results = [
        [rate(data, given.seconds, **how) for data, how in cases.values()]
        for _ in range(given.rounds)
    ]
    print(f"{describe_machine()}; median of {given.rounds} epochs of at most {given.seconds:g} s\n")
    print("| Source | Images a second | Of local | Without the server's CPU time | First batch |")
    print("|---" * 5 + "|")
    for number, name in enumerate(cases):
        speed, first, _ = map(
            statistics.median, zip(*(one[number] for one in results), strict=True)
        )
        share = statistics.median(one[number][0] / one[0][0] for one in results)
        alone = statistics.median(one[0][2] / one[number][2] for one in results)
        print(f"| {name} | {speed:,.0f} | {share:.0%} | {alone:.0%} | {first:.2f} s |")


def clients(endpoint: str) -> dict[str, Callable[[Spans], object]]:
    from obstore.store import S3Store

    dummy = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
    store = S3Store("bucket", endpoint=endpoint, client_options={"allow_http": True}, **dummy)
    address = Address(f"{endpoint}/bucket/photos", {}, 3600)

    def direct(spans: Spans) -> None:
        memory = memoryview(bytearray(spans[0][1] - spans[0][0]))
        wanted = [(address, start, memory, True) for start, _ in spans]
        assert all(DirectReader().read(wanted, threading.Event()))

    def on_threads(spans: Spans) -> None:
        def work(some: Spans) -> None:
            for start, stop in some:
                store.get_range("photos", start=start, end=stop)

        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(work, (spans[n::AT_ONCE] for n in range(AT_ONCE))))

    async def in_a_loop(spans: Spans) -> None:
        async def work(some: Spans) -> None:
            for start, stop in some:
                await store.get_range_async("photos", start=start, end=stop)

        await asyncio.gather(*(work(spans[n::AT_ONCE]) for n in range(AT_ONCE)))

    return {
        "tonearm": direct,
        "obstore, on threads": on_threads,
        "obstore, with asyncio": lambda spans: asyncio.run(in_a_loop(spans)),
    }


def report_clients(shard: Path, endpoint: str, rounds: int) -> None:
    size, draw = 110_000, random.Random(0).randrange
    spans = [(start := draw(shard.stat().st_size - size), start + size) for _ in range(8000)]
    print(f"{describe_machine()}\n\n| Client | CPU time for 110 kB |\n|---|---|")
    for name, read in clients(endpoint).items():
        times = []
        for _ in range(rounds):
            began = time.process_time()
            read(spans)
            times.append((time.process_time() - began) / len(spans))
        print(f"| {name} | {statistics.median(times) * 1e6:.0f} µs |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="by default, those of `make bench`")
    parser.add_argument("--seconds", type=float, default=8, help="if an epoch takes longer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="only the rows whose names end with this")
    parser.add_argument("--clients", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "TONEARM_CACHE_DIR": f"{root}/cache"}
        (folder := Path(root, "bucket", "set")).mkdir(parents=True)
        names = write_set(folder, photos_in(given.photos) if given.photos else photos())
        with slow_store(root) as endpoint:
            if given.clients:
                report_clients(folder / names[0], endpoint, given.rounds)
            else:
                report(folder, names, endpoint, given)


if __name__ == "__main__":
    main()
