"""Images a second for tonearm and its peers, taking turns, each in a process of its own."""

import argparse
import statistics
import sys
from pathlib import Path

from workloads import (
    ANNOTATED_WORKLOADS,
    DATA,
    SHARED,
    WORKLOADS,
    describe_machine,
    last_line,
    prepare_records,
    python_with,
)

import tonearm
from tonearm._audit.timing import time_loader

# DALI goes before PyTorch, whose script reads the index that DALI's writes.
PEERS = {
    "tf.data": (python_with("tensorflow"), "peer_tfdata.py"),
    "DALI (CPU)": (python_with("dali"), "peer_dali.py"),
    "PyTorch": (Path(sys.executable), "peer_torch.py"),
}
EVERY_WORKLOAD = WORKLOADS | ANNOTATED_WORKLOADS


def run_tonearm(name: str, seconds: float) -> float:
    workload = EVERY_WORKLOAD[name]
    loader = tonearm.Loader(
        tonearm.Dataset(DATA / workload.file),
        workload.batch_size,
        workload.recipe,
        shuffle=workload.shuffle,
        one_hot=workload.one_hot,
        fields=("image", workload.target),
        pad=workload.pad,
    )
    time_loader(loader, 1)
    timing = time_loader(loader, seconds)
    assert timing.batch_dtype == "float32"
    return timing.images_per_second


def one_round(name: str, seconds: float) -> list[float]:
    ours = last_line(sys.executable, __file__, name, "--alone", "--seconds", seconds)
    # Neither tf.data nor DALI's script has RandAugment, and timm's is the one that it follows.
    if name == "imagenet-randaugment":
        peer = last_line(sys.executable, Path(__file__).with_name("peer_timm.py"), seconds)
        return [float(ours), 0, 0, float(peer)]
    if name in ANNOTATED_WORKLOADS:
        here, records = Path(__file__).parent, DATA / ANNOTATED_WORKLOADS[name].file
        arguments = name, records, seconds
        tf_data = last_line(python_with("tensorflow"), here / "annotated_tensorflow.py", *arguments)
        torch = last_line(sys.executable, here / "annotated_torchvision.py", *arguments)
        return [float(ours), float(tf_data), 0, float(torch)]
    theirs = [
        last_line(python, SHARED / "bench" / script, name, DATA, seconds)
        for python, script in PEERS.values()
    ]
    return [float(rate) for rate in (ours, *theirs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(EVERY_WORKLOAD), metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--alone", action="store_true", help="run tonearm once, with no peers")
    arguments = parser.parse_args()
    prepare_records()
    if arguments.alone:
        for name in arguments.workloads:
            print(round(run_tonearm(name, arguments.seconds)))
        return

    print(f"{describe_machine()}; median of {arguments.rounds} rounds of {arguments.seconds:g} s\n")
    print(f"| Workload | tonearm | {' | '.join(PEERS)} | Against the fastest | Range of rounds |")
    print("|---" * (len(PEERS) + 4) + "|")
    for name in arguments.workloads:
        rounds = [one_round(name, arguments.seconds) for _ in range(arguments.rounds)]
        medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
        ratios = [ours / max(theirs) for ours, *theirs in rounds]
        rates = " | ".join(f"{rate:,.0f}" if rate else "" for rate in medians)
        spread = f"{min(ratios):.1f}–{max(ratios):.1f}×"
        print(f"| `{name}` | {rates} | {statistics.median(ratios):.1f}× | {spread} |", flush=True)


if __name__ == "__main__":
    main()
