"""What is serial in each batch, and so the number of cores at which a workload would stop scaling.

serial.cpp times every hold of the GIL, in any thread, and of the native core's locks. The loop's
own thread is serial too, with or without the GIL. The number of cores is a batch's CPU time divided
by the longest of those. That leaves out memory bandwidth, and the allocator's and the kernel's
locks, so it is an upper bound. It needs Linux and a C++ compiler.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from remote import slow_store
from workloads import DATA, WORKLOADS, describe_machine, prepare_records

import tonearm
from tonearm import _native

REMOTE = "imagenet-train-over-http"


def load_probe(path: str) -> Callable[[], np.ndarray]:
    """Gives a function that reads the clocks, in seconds."""
    releasing, holding = ctypes.CDLL(path), ctypes.PyDLL(path)
    note_dropped, note_taken = releasing.note_gil_dropped, holding.note_gil_taken
    note_dropped()
    note_taken()
    core = os.path.realpath(_native.__file__)
    lines = Path("/proc/self/maps").read_text().splitlines()
    ends = [int(n, 16) for line in lines if line.endswith(core) for n in line.split()[0].split("-")]
    holding.note_core(ctypes.c_size_t(min(ends)), ctypes.c_size_t(max(ends)))

    def clocks() -> np.ndarray:
        releasing.read_totals(totals := (ctypes.c_int64 * 3)())
        held = np.array(totals[:]) / 1e9
        return np.array([time.perf_counter(), time.process_time(), time.thread_time(), *held])

    # A loop in Python holds the GIL, and a sleep does not.
    before = clocks()
    sum(range(2_000_000))
    time.sleep(0.05)
    _, _, thread, gil, *_ = clocks() - before
    assert 0.9 < gil / thread < 1.1, "The probe does not see this interpreter's GIL."
    return clocks


def per_batch(
    loader: tonearm.Loader, clocks: Callable[[], np.ndarray], seconds: float
) -> np.ndarray:
    """Over whole epochs, so that their starts are included."""
    batches, before = 0, clocks()
    while time.perf_counter() < before[0] + seconds:
        batches += sum(1 for _ in loader)
    return (clocks() - before) / batches


def report(name: str, loader: tonearm.Loader, clocks: Callable, given: argparse.Namespace) -> None:
    for _ in loader:
        pass
    rounds = [per_batch(loader, clocks, given.seconds) for _ in range(given.rounds)]
    _, cpu, loop, gil, queue, other = map(statistics.median, zip(*rounds, strict=True))
    times = " | ".join(f"{time * 1e6:,.1f}" for time in (gil, loop, queue, other))
    cores = cpu / max(gil, loop, queue, other)
    print(f"| `{name}` | {cpu * 1e6:,.0f} | {times} | {gil / cpu:.1%} | {cores:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, REMOTE])
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--framework", default="numpy")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.probe:
        prepare_records()
        with tempfile.TemporaryDirectory() as folder:
            probe, source = f"{folder}/serial.so", Path(__file__).with_suffix(".cpp")
            flags = ["-O2", "-std=c++20", "-shared", "-fPIC", "-ftls-model=initial-exec"]
            subprocess.run(["c++", *flags, source, "-o", probe, "-ldl"], check=True)
            settings = os.environ | {"LD_PRELOAD": probe, "TONEARM_CACHE_DIR": f"{folder}/cache"}
            command = [sys.executable, *sys.argv, "--probe", probe]
            sys.exit(subprocess.run(command, env=settings).returncode)

    del os.environ["LD_PRELOAD"]
    clocks = load_probe(given.probe)
    print(f"{describe_machine()}; microseconds a batch, the median of {given.rounds} rounds\n")
    serial = "GIL | Loop's thread | Queue's lock | Other locks"
    print(f"| Workload | CPU | {serial} | GIL, of CPU | Cores |")
    print("|---" * 8 + "|")
    for name in given.workloads:
        if name != REMOTE:
            report(name, WORKLOADS[name].loader(framework=given.framework), clocks, given)
            continue
        workload = WORKLOADS["imagenet-train"]
        with slow_store(str(DATA)) as endpoint:
            loader = workload.loader(f"{endpoint}/{workload.file}", framework=given.framework)
            report(name, loader, clocks, given)


if __name__ == "__main__":
    main()
