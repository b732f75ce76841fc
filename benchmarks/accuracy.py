"""What training and evaluation reach with their defaults. Downloads resnet18.a1_in1k.

Each job needs labelled data, which an environment variable names. README.md describes them.
"""

import csv
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from workloads import DATA, describe_machine

import tonearm

RESNET = "resnet18.a1_in1k"


def report_training(source: Path, scratch: Path, model: str, **options: int) -> None:
    tonearm.pack(source, scratch / "records")
    began = time.perf_counter()
    result = tonearm.train(scratch / "records", model, scratch / "run", **options)
    waiting = max(epoch.data_wait for epoch in result.history)
    job = f"{model}, {source.name}"
    print(f"| {job} | {result.top1:.1%} | {time.perf_counter() - began:.0f} s | {waiting:.1%} |")


def report_pretrained(labels: Path, scratch: Path) -> None:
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
    "softmax": ("CIFAR", partial(report_training, model="softmax", epochs=5)),
    "convnet": ("CIFAR", partial(report_training, model="convnet", epochs=3)),
    "fine-tune": ("FINE_TUNE", partial(report_training, model=RESNET)),
    "pretrained": ("IMAGENET_CSV", report_pretrained),
}

if __name__ == "__main__":
    DATA.mkdir(exist_ok=True)
    print(f"{describe_machine()}\n\n| Job | Top-1 | Time | Waiting for data |\n|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        variable, report = JOBS[name]
        if source := os.environ.get(variable):
            with tempfile.TemporaryDirectory(dir=DATA) as folder:
                report(Path(source).expanduser(), Path(folder))
        else:
            print(f"| {name}: not run, since {variable} names no data | | | |")
