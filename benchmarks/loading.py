"""Images a second for tonearm and its peers, taking turns, each in a process of its own."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from workloads import (
    ANNOTATED_WORKLOADS,
    DATA,
    PEER_SCRIPTS,
    WORKLOADS,
    Workload,
    describe_machine,
    last_line,
    prepare_records,
    python_with,
)

import tonearm
from tonearm._audit.timing import time_loader

EVERY_WORKLOAD = WORKLOADS | ANNOTATED_WORKLOADS
# The peers keep nothing between epochs, so this row shares its peers' turns with imagenet-train.
FIRST_EPOCH = "imagenet-train-first-epoch"
FIRST_EPOCH_COPIES = 16

IMAGENET = ["imagenet-train", "imagenet-eval"]
CLASSIFICATION = [*IMAGENET, "cifar-png", "cifar-raw", "scene"]
# Each peer's environment (None for tonearm's own), and its script for each workload that it runs.
PEERS = {
    "tf.data": (
        "tensorflow",
        dict.fromkeys(CLASSIFICATION, "tf_data.py")
        | dict.fromkeys(ANNOTATED_WORKLOADS, "tf_data_targets.py"),
    ),
    "DALI (CPU)": ("dali", dict.fromkeys(CLASSIFICATION, "dali_cpu.py")),
    "FFCV": ("ffcv", dict.fromkeys(IMAGENET, "ffcv_beton.py")),
    "PyTorch": (
        None,
        dict.fromkeys(WORKLOADS, "pytorch.py")
        | dict.fromkeys(ANNOTATED_WORKLOADS, "pytorch_targets.py"),
    ),
}


def loader_for(workload: Workload, records: Path) -> tonearm.Loader:
    return tonearm.Loader(
        tonearm.Dataset(records),
        workload.batch_size,
        workload.recipe,
        shuffle=workload.shuffle,
        one_hot=workload.one_hot,
        fields=("image", workload.target),
        pad=workload.pad,
    )


def later_epochs_rate(workload: Workload, seconds: float) -> float:
    """Every image that is timed was seen in an earlier epoch."""
    loader = loader_for(workload, DATA / workload.file)
    for _ in loader:
        pass
    time_loader(loader, 1)
    timing = time_loader(loader, seconds)
    assert timing.batch_dtype == "float32"
    return timing.images_per_second


def write_copies(path: Path, copies: range) -> None:
    """Writes the photos once for each of `copies`, with a JPEG comment that makes each distinct."""
    rows = list(tonearm.read_examples(DATA / "imagenet.tfrecord"))
    with tonearm.Writer(path) as writer:
        for copy in copies:
            for number, row in enumerate(rows, copy * len(rows)):
                (jpeg,) = row["image/encoded"]
                comment = b"\xff\xfe\x00\x0a%08d" % number
                writer.write(row | {"image/encoded": jpeg[:2] + comment + jpeg[2:]})


def unseen_records() -> Path:
    """Enough copies of the photos for an epoch that can be timed."""
    photos, copies = DATA / "imagenet.tfrecord", DATA / "imagenet-copies.tfrecord"
    if not copies.exists() or copies.stat().st_mtime < photos.stat().st_mtime:
        write_copies(copies, range(FIRST_EPOCH_COPIES))
    return copies


def first_epoch_rate() -> float:
    """One whole epoch, its start and its end included, in which each image is new."""
    records = unseen_records()
    # As in the other rows, the page cache is warm.
    records.read_bytes()
    loader = loader_for(WORKLOADS["imagenet-train"], records)
    began = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - began)


def run_tonearm(name: str, seconds: float) -> float:
    """With an empty cache folder, so that no earlier run can help."""
    with tempfile.TemporaryDirectory(dir=DATA) as cache:
        os.environ["TONEARM_CACHE_DIR"] = cache
        if name == FIRST_EPOCH:
            return first_epoch_rate()
        return later_epochs_rate(EVERY_WORKLOAD[name], seconds)


def run_peer(peer: str, name: str, seconds: float) -> float:
    """Gives 0 if the peer has no script for this workload."""
    environment, scripts = PEERS[peer]
    if name not in scripts:
        return 0
    python = python_with(environment) if environment else sys.executable
    workload = EVERY_WORKLOAD[name]
    arguments = name, DATA / workload.file, workload.batch_size, seconds
    return float(last_line(python, PEER_SCRIPTS / scripts[name], *arguments))


def print_row(name: str, rounds: list[list[float]]) -> None:
    medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
    ratios = [ours / max(theirs) for ours, *theirs in rounds]
    rates = " | ".join(f"{rate:,.0f}" if rate else "" for rate in medians)
    spread = f"{min(ratios):.1f}–{max(ratios):.1f}×"
    print(f"| `{name}` | {rates} | {statistics.median(ratios):.1f}× | {spread} |", flush=True)


def compare(name: str, rounds: int, seconds: float) -> None:
    names = [name, FIRST_EPOCH] if name == "imagenet-train" else [name]
    rows: dict[str, list[list[float]]] = {row: [] for row in names}
    for _ in range(rounds):
        ours = [
            float(last_line(sys.executable, __file__, row, "--alone", "--seconds", seconds))
            for row in names
        ]
        theirs = [run_peer(peer, name, seconds) for peer in PEERS]
        for row, rate in zip(names, ours, strict=True):
            rows[row].append([rate, *theirs])
    for row, results in rows.items():
        print_row(row, results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(EVERY_WORKLOAD), metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="run tonearm once, with no peers")
    arguments = parser.parse_args()
    known = [*EVERY_WORKLOAD, FIRST_EPOCH] if arguments.alone else list(EVERY_WORKLOAD)
    if not set(arguments.workloads) <= set(known):
        parser.error(f"the workloads are {', '.join(known)}")
    prepare_records()
    if arguments.alone:
        for name in arguments.workloads:
            print(round(run_tonearm(name, arguments.seconds)))
        return

    print(f"{describe_machine()}; median of {arguments.rounds} rounds of {arguments.seconds:g} s\n")
    print(f"| Workload | tonearm | {' | '.join(PEERS)} | Against the fastest | Range of rounds |")
    print("|---" * (len(PEERS) + 4) + "|")
    for name in arguments.workloads:
        compare(name, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
