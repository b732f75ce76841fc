"""Images a second for tonearm and its peers, taking turns, each in a process of its own."""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from peers.harness import labels_of_every_epoch, rate_of, turns
from workloads import (
    DATA,
    PEER_SCRIPTS,
    WORKLOADS,
    Workload,
    describe_machine,
    prepare_records,
    python_with,
)

ANNOTATED = ["detection", "segmentation"]
CROPPED = ["imagenet-train", "imagenet-eval", "progressive"]
CLASSIFICATION = [*CROPPED, "webp", "cifar-png", "cifar-raw", "scene"]
# Each peer's environment (None for tonearm's own), and its script for each workload that it runs.
PEERS = {
    "tf.data": (
        "tensorflow",
        dict.fromkeys(CLASSIFICATION, "tf_data.py")
        | dict.fromkeys(ANNOTATED, "tf_data_targets.py"),
    ),
    "DALI": ("dali", dict.fromkeys(CLASSIFICATION, "dali_cpu.py")),
    "FFCV": ("ffcv", dict.fromkeys(CROPPED, "ffcv_beton.py")),
    "turboloader": ("turboloader", dict.fromkeys(["imagenet-train", "progressive"], "turbo.py")),
    "PyTorch": (
        None,
        dict.fromkeys(WORKLOADS, "pytorch.py") | dict.fromkeys(ANNOTATED, "pytorch_targets.py"),
    ),
}


def take_turns(workload: Workload, seconds: float) -> None:
    """tonearm's own process. Each turn has an empty cache folder, so that no other can help it."""
    for _ in turns():
        # The peers warm the page cache before each turn too.
        (DATA / workload.file).read_bytes()
        with tempfile.TemporaryDirectory(dir=DATA) as cache:
            os.environ["TONEARM_CACHE_DIR"] = cache
            loader = workload.loader()
            began = time.perf_counter()
            first = sum(len(batch[-1]) for batch in loader) / (time.perf_counter() - began)
            later = rate_of(labels_of_every_epoch(loader), seconds, warm_up=0.2)
            del loader
        print(later, first, flush=True)


@contextmanager
def started(*command: object) -> Iterator[Iterator[list[float]]]:
    """Gives the figures of each turn of a loader, whose process sleeps between them."""

    def figures() -> Iterator[list[float]]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(list(map(str, command)), text=True, bufsize=1, **pipes) as process:
            for line in process.stdout:
                yield [float(word) for word in line.split()]
                process.stdin.write("\n")
        errors.seek(0)
        raise SystemExit(f"{shlex.join(process.args)} failed:\n{errors.read()}")

    with tempfile.TemporaryFile("w+") as errors:
        each_turn = figures()
        try:
            yield each_turn
        finally:
            each_turn.close()


def commands(name: str, given: argparse.Namespace) -> dict[str, list[object]]:
    own = [__file__, name, "--seconds", given.seconds, "--alone"]
    found = {"tonearm": [sys.executable, *own]}
    if given.baseline:
        found["Baseline"] = [*shlex.split(given.baseline), *own]
    workload = WORKLOADS[name]
    for peer in given.peers:
        environment, scripts = PEERS[peer]
        if name in scripts:
            python = python_with(environment) if environment else sys.executable
            job = name, DATA / workload.file, workload.batch_size, given.seconds
            found[peer] = [python, PEER_SCRIPTS / scripts[name], *job]
    return found


def row_of(name: str, given: argparse.Namespace) -> dict[str, str]:
    with ExitStack() as stack:
        loaders = {
            who: stack.enter_context(started(*command))
            for who, command in commands(name, given).items()
        }
        rounds = [{who: next(turn) for who, turn in loaders.items()} for _ in range(given.rounds)]

    def rate(who: str, figure: int = 0) -> str:
        if who not in loaders or (figure and not WORKLOADS[name].has_first_epoch):
            return ""
        return f"{statistics.median(one[who][figure] for one in rounds):,.0f}"

    def ratio(others: list[str], figure: int, theirs: int) -> str:
        others = [who for who in others if who in loaders]
        if not others or not rate("tonearm", figure):
            return ""
        each = [r["tonearm"][figure] / max(r[who][theirs] for who in others) for r in rounds]
        return f"{statistics.median(each):.2f}× ({min(each):.1f}–{max(each):.1f})"

    row = {"Workload": f"`{name}`", "tonearm": rate("tonearm"), "First epoch": rate("tonearm", 1)}
    row |= {peer: rate(peer) for peer in given.peers}
    row["Against the fastest"] = ratio(given.peers, 0, 0)
    row["In the first epoch"] = ratio(given.peers, 1, 0)
    if given.baseline:
        row["Against the baseline"] = ratio(["Baseline"], 0, 0)
        row["Both in their first"] = ratio(["Baseline"], 1, 1)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--baseline", metavar="PYTHON", help="a Python that has another tonearm")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not set(given.workloads) <= set(WORKLOADS):
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    if given.alone:
        return take_turns(WORKLOADS[given.workloads[0]], given.seconds)

    prepare_records()
    print(f"{describe_machine()}; median and range of {given.rounds} rounds\n")
    for number, name in enumerate(given.workloads):
        row = row_of(name, given)
        if number == 0:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
