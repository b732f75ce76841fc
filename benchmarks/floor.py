"""Each workload on one thread against the bare codec, then on two, and the time that holds the GIL.

The bare codec is one read of each record, and the library's call on the window that tonearm needs.
"""

import io
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image
from workloads import DATA, WORKLOADS, describe_machine, last_line, prepare_records

import tonearm
from tonearm import _native
from tonearm._dataset.dataset import split_of
from tonearm._recipes.plan import Plan

CODECS = {
    "imagenet-train": "jpeg",
    "imagenet-eval": "jpeg",
    "cifar-png": "zlib",
    "cifar-raw": "none",
    "scene": "none",
    "imagenet-randaugment": "jpeg",
}
ROUNDS = 5


def window(recipe: str, jpeg: bytes, record: int) -> list[int]:
    width, height = Image.open(io.BytesIO(jpeg)).size
    key = _native.sample_key(0, 0, record, 0)
    (name, first), (_, second), *_ = Plan(recipe).native(3).draw(height, width, key)
    box = first if name == "crop" else [side * height / first[0] for side in second]
    top, left, rows, columns = map(int, box)
    return [top, left, min(rows, height - top), min(columns, width - left)]


def tasks(name: str, data: tonearm.Dataset) -> str:
    """A line for each record, in the first epoch's order: its bytes, and its window."""
    workload, table, lines = WORKLOADS[name], split_of(data).table, []
    content = (DATA / workload.file).read_bytes()
    ((records,),) = tonearm.Loader(data, len(data), shuffle=workload.shuffle, fields=("index",))
    for record in records.tolist():
        _, _, start, stop = table.native.locate(record)
        box = [0, 0, 0, 0]
        if CODECS[name] == "jpeg":
            (jpeg,) = table.example(record)["image/encoded"]
            start = content.index(jpeg[:64], start)
            stop, box = start + len(jpeg), window(workload.recipe, jpeg, record)
        elif CODECS[name] == "zlib":
            start = content.index(b"IDAT", start) + 4
            stop = start + int.from_bytes(content[start - 8 : start - 4])
        lines.append(" ".join(map(str, [start, stop - start, *box])))
    return "\n".join(lines)


def first_epoch(loader: tonearm.Loader) -> tuple[float, float]:
    """Microseconds an image, and the share of the CPU time that the iterating thread used."""
    loader.set_epoch(0)
    clocks = (time.perf_counter, time.thread_time, time.process_time)
    before = [clock() for clock in clocks]
    images = sum(len(labels) for _, labels in loader)
    wall, own, everyones = (clock() - then for clock, then in zip(clocks, before, strict=True))
    return wall / images * 1e6, own / everyones


def measure(name: str, program: Path) -> list[float]:
    workload = WORKLOADS[name]
    data = tonearm.Dataset(DATA / workload.file)
    (listed := program.with_suffix(".txt")).write_text(tasks(name, data))
    options = {"shuffle": workload.shuffle, "one_hot": workload.one_hot}
    alone, paired = (
        tonearm.Loader(data, workload.batch_size, workload.recipe, threads=threads, **options)
        for threads in (1, 2)
    )
    rounds = []
    for _ in range(ROUNDS):
        floor = float(last_line(program, CODECS[name], DATA / workload.file, listed))
        (one, _), (two, held) = first_epoch(alone), first_epoch(paired)
        rounds.append([floor, one, floor / one, one / two, held])
    return list(map(statistics.median, zip(*rounds, strict=True)))


def main() -> None:
    prepare_records()
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "floor"), Path(__file__).with_suffix(".cpp")
        subprocess.run(["c++", "-O2", source, "-o", program, "-ljpeg", "-ldeflate"], check=True)
        print(f"{describe_machine()}; median of {ROUNDS} epochs\n")
        print("| Workload | Bare codec | One thread | Ratio | Two threads | GIL held |")
        print("|---" * 6 + "|")
        for name in CODECS:
            floor, one, share, scaling, held = measure(name, program)
            times = f"{floor:,.1f} µs | {one:,.1f} µs"
            print(f"| `{name}` | {times} | {share:.0%} | {scaling:.2f}× | {held:.1%} |", flush=True)


if __name__ == "__main__":
    main()
