"""Each workload on one thread against the bare codec, and then on two.

The bare codec is one read of each record, and the library's call on the window that tonearm needs.
"""

import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers.harness import write_index
from PIL import Image
from workloads import DATA, WORKLOADS, describe_machine, last_line, prepare_records

import tonearm
from tonearm import _native
from tonearm._recipes.plan import Plan

CODECS = {
    "imagenet-train": "jpeg",
    "imagenet-eval": "jpeg",
    "progressive": "jpeg",
    "cifar-png": "zlib",
    "cifar-raw": "none",
    "scene": "none",
}
ROUNDS = 3


def window(recipe: str, jpeg: bytes, record: int) -> list[int]:
    width, height = Image.open(io.BytesIO(jpeg)).size
    key = _native.sample_key(0, 0, record, 0)
    (name, first), (_, second), *_ = Plan(recipe).native(3).draw(height, width, key)
    box = first if name == "crop" else [side * height / first[0] for side in second]
    top, left, rows, columns = map(int, box)
    return [top, left, min(rows, height - top), min(columns, width - left)]


def tasks(name: str) -> str:
    """A line for each record, in the first epoch's order: its bytes, and its window."""
    workload, lines = WORKLOADS[name], []
    path = DATA / workload.file
    content, places = path.read_bytes(), Path(write_index(str(path))).read_text().splitlines()
    data = tonearm.Dataset(path)
    ((records,),) = tonearm.Loader(data, len(data), shuffle=workload.shuffle, fields=("index",))
    for record in records.tolist():
        start, size = map(int, places[record].split())
        stop, box = start + size, [0, 0, 0, 0]
        if CODECS[name] == "jpeg":
            start = content.index(b"\xff\xd8\xff", start + 12)
            box = window(workload.recipe, content[start:stop], record)
        elif CODECS[name] == "zlib":
            start = content.index(b"IDAT", start) + 4
            stop = start + int.from_bytes(content[start - 8 : start - 4])
        lines.append(" ".join(map(str, [start, stop - start, *box])))
    return "\n".join(lines)


def microseconds_an_image(loader: tonearm.Loader) -> float:
    loader.set_epoch(0)
    began = time.perf_counter()
    images = sum(len(labels) for _, labels in loader)
    return (time.perf_counter() - began) / images * 1e6


def measure(name: str, program: Path) -> list[float]:
    workload = WORKLOADS[name]
    (listed := program.with_suffix(".txt")).write_text(tasks(name))
    alone, paired = (workload.loader(threads=threads) for threads in (1, 2))
    # This finds the seek points.
    microseconds_an_image(paired)
    rounds = []
    for _ in range(ROUNDS):
        floor = float(last_line(program, CODECS[name], DATA / workload.file, listed))
        one, two = microseconds_an_image(alone), microseconds_an_image(paired)
        rounds.append([floor, one, floor / one, one / two])
    return list(map(statistics.median, zip(*rounds, strict=True)))


def main() -> None:
    prepare_records()
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "floor"), Path(__file__).with_suffix(".cpp")
        subprocess.run(["c++", "-O2", source, "-o", program, "-ljpeg", "-ldeflate"], check=True)
        print(f"{describe_machine()}; median of {ROUNDS} epochs\n")
        print("| Workload | Bare codec | One thread | Ratio | Two threads |")
        print("|---" * 5 + "|")
        for name in sys.argv[1:] or CODECS:
            floor, one, share, scaling = measure(name, program)
            times = f"{floor:,.1f} µs | {one:,.1f} µs"
            print(f"| `{name}` | {times} | {share:.0%} | {scaling:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
