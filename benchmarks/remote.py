"""`imagenet-train` from a store that adds 30 ms to each request, against the same files on disk."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import DATA, describe_machine, prepare_records

import tonearm
from tonearm._audit.index import index

# Together far more than the window of blocks, so that all of an epoch is not fetched at once.
COPIES = 80


def rate(data: tonearm.Dataset, seconds: float, **options: object) -> tuple[float, float]:
    """Images a second over an epoch, its start included, and the seconds to the first batch."""
    loader = tonearm.Loader(data, 64, "imagenet_train", **options)
    if "cache" in options:
        list(tonearm.Loader(data, 64, fields=("index",)))
    began, images, first = time.perf_counter(), 0, None
    for batch, _ in loader:
        images += len(batch)
        first = first or time.perf_counter() - began
        if time.perf_counter() - began > seconds:
            break
    return images / (time.perf_counter() - began), first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="if an epoch takes longer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="only the rows whose names end with this")
    arguments = parser.parse_args()
    prepare_records()
    with tempfile.TemporaryDirectory() as root:
        os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "TONEARM_CACHE_DIR": f"{root}/cache"}
        (folder := Path(root, "bucket", "set")).mkdir(parents=True)
        names = [f"train-{number:02d}.tfrecord" for number in range(COPIES)]
        for name in names:
            (folder / name).symlink_to(DATA / "imagenet.tfrecord")
        index([str(folder)], None)
        command = [sys.executable, Path(__file__).with_name("slow_store.py"), root, "0.03"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
                report(folder, names, endpoint, arguments.seconds, arguments.rounds, arguments.only)
            finally:
                server.kill()


def report(
    folder: Path, names: list[str], endpoint: str, seconds: float, rounds: int, only: str
) -> None:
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
        if number == 0 or name.replace("`", "").endswith(only)
    }
    results = [[rate(data, seconds, **how) for data, how in cases.values()] for _ in range(rounds)]
    print(f"{describe_machine()}; median of {rounds} epochs, each cut off at {seconds:g} s\n")
    print("| Source | Images a second | Of local | First batch |\n|---|---|---|---|")
    for number, name in enumerate(cases):
        speed, first = map(statistics.median, zip(*(one[number] for one in results), strict=True))
        share = statistics.median(one[number][0] / one[0][0] for one in results)
        print(f"| {name} | {speed:,.0f} | {share:.0%} | {first:.2f} s |")


if __name__ == "__main__":
    main()
