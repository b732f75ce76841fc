"""yolo_train(640) from a YOLO folder, beside Ultralytics' own training loader.

COCO names the data, as README.md describes. Up to 1,000 of its images are written in YOLO's layout,
and repeated if there are fewer.
"""

import argparse
import itertools
import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from workloads import PEER_SCRIPTS, describe_machine, last_line, python_with

import tonearm

IMAGES, BATCH_SIZE = 1000, 16


def write_yolo(coco: Path, folder: Path) -> None:
    stored = json.loads((coco / "annotations" / "instances_val2017.json").read_text())
    numbers = {category["id"]: number for number, category in enumerate(stored["categories"])}
    objects = defaultdict(list)
    for entry in stored["annotations"]:
        if not entry["iscrowd"]:
            objects[entry["image_id"]].append((numbers[entry["category_id"]], *entry["bbox"]))
    for kind in ("images", "labels"):
        (folder / kind / "train").mkdir(parents=True)
    for number, image in enumerate(itertools.islice(itertools.cycle(stored["images"]), IMAGES)):
        photo = (coco / "val2017" / image["file_name"]).read_bytes()
        (folder / "images" / "train" / f"{number}.jpg").write_bytes(photo)
        width, height = image["width"], image["height"]
        lines = (
            f"{label} {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}\n"
            for label, x, y, w, h in objects[image["id"]]
        )
        (folder / "labels" / "train" / f"{number}.txt").write_text("".join(lines))
    names = json.dumps([category["name"] for category in stored["categories"]])
    (folder / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")


def rates_of_tonearm(folder: Path, seconds: float) -> tuple[float, float]:
    """In a first epoch with an empty cache folder, and in the later ones."""
    with tempfile.TemporaryDirectory() as os.environ["TONEARM_CACHE_DIR"]:
        data, fields = tonearm.Dataset(folder), ("image", "objects")
        loader = tonearm.Loader(data, BATCH_SIZE, "yolo_train(640)", shuffle=True, fields=fields)
        rates = []
        for duration in (0, seconds):
            began, count = time.perf_counter(), 0
            while not count or time.perf_counter() - began < duration:
                count += sum(len(images) for images, _ in loader)
            rates.append(count / (time.perf_counter() - began))
    return rates[0], rates[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6)
    given = parser.parse_args()
    if not os.environ.get("COCO"):
        print("Mosaics are not measured, since COCO names no data.")
        raise SystemExit
    peer = python_with("ultralytics"), PEER_SCRIPTS / "ultralytics_loader.py", "yolo"
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        write_yolo(Path(os.environ["COCO"]).expanduser(), folder := Path(scratch))
        for _ in range(given.rounds):
            theirs = float(last_line(*peer, folder / "images/train", BATCH_SIZE, given.seconds))
            rounds.append((*rates_of_tonearm(folder, given.seconds), theirs))
    first, later, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{describe_machine()}\n\n| Loader | Samples a second | Ratio |\n|---|---|---|")
    for name, rate in {"Ultralytics": theirs, "tonearm": later, "its first epoch": first}.items():
        print(f"| {name} | {rate:,.0f} | {rate / theirs:.2f}× |")
