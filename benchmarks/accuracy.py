"""What training and evaluation reach with their defaults. Downloads resnet18.a1_in1k."""

import csv
import sys
import tempfile
import time
from pathlib import Path

from workloads import DATA, SHARED, cifar_folders, describe_machine

import tonearm

RESNET = "resnet18.a1_in1k"


def report_training(job: str, source: Path, model: str, scratch: Path, **options: int) -> None:
    tonearm.pack(source, scratch / "records")
    began = time.perf_counter()
    result = tonearm.train(scratch / "records", model, scratch / "run", **options)
    waiting = max(epoch.data_wait for epoch in result.history)
    print(f"| {job} | {result.top1:.1%} | {time.perf_counter() - began:.0f} s | {waiting:.1%} |")


def report_pretrained(scratch: Path) -> None:
    labels = SHARED / "data" / "imagenet-sample.csv"
    tonearm.pack(labels.with_suffix(""), scratch / "records", labels=labels, label_column="synset")
    result = tonearm.evaluate(scratch / "records", RESNET, predictions=scratch / "ours.csv")
    with labels.open() as theirs, (scratch / "ours.csv").open() as ours:
        timms = {row["filename"]: row["resnet18_top5"].split()[0] for row in csv.DictReader(theirs)}
        same = sum(timms[row["filename"]] == row["prediction"] for row in csv.DictReader(ours))
    print(
        f"\n{RESNET}: {result.top1:.1%} right, "
        f"and timm's own prediction on {same} of {result.count}."
    )


JOBS = {
    "softmax": lambda scratch: report_training(
        "softmax, CIFAR-10", cifar_folders(), "softmax", scratch, epochs=5
    ),
    "convnet": lambda scratch: report_training(
        "convnet, CIFAR-10", cifar_folders(), "convnet", scratch, epochs=3
    ),
    "fine-tune": lambda scratch: report_training(
        "resnet18, ants and bees", SHARED / "data" / "ants-bees", RESNET, scratch
    ),
    "pretrained": report_pretrained,
}

if __name__ == "__main__":
    DATA.mkdir(exist_ok=True)
    print(f"{describe_machine()}\n\n| Job | Top-1 | Time | Waiting for data |\n|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            JOBS[name](Path(folder))
