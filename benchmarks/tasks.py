"""A multi-label and a regression job, each from a CSV to a report in three commands.

Each image is a mosaic of four CIFAR-10 images. Its tags are their classes, and the number to
predict is how many of them show animals. CIFAR names the data, as README.md describes.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import images_under
from PIL import Image
from workloads import DATA, describe_machine, sources

MOSAICS = {"train": 8000, "test": 2000}
VEHICLES = {"airplane", "automobile", "ship", "truck"}
JOBS = {
    "multilabel": ("tags", ("map", "auc", "f1")),
    "regression": ("animals", ("rmse", "mae", "r2")),
}


def write_mosaics(cifar: Path, folder: Path) -> None:
    (folder / "images").mkdir()
    tables = {column: [f"file,split,{column}"] for column, _ in JOBS.values()}
    for split, count in MOSAICS.items():
        tiles = random.Random(0).sample(images_under(cifar / split), 4 * count)
        for number in range(count):
            own, mosaic = tiles[4 * number : 4 * number + 4], Image.new("RGB", (64, 64))
            for place, tile in enumerate(own):
                mosaic.paste(Image.open(tile), (place % 2 * 32, place // 2 * 32))
            mosaic.save(folder / "images" / (name := f"{split}{number}.png"))
            classes = [tile.parent.name for tile in own]
            tables["tags"].append(f"{name},{split},{' '.join(sorted(set(classes)))}")
            tables["animals"].append(f"{name},{split},{sum(c not in VEHICLES for c in classes)}")
    for column, lines in tables.items():
        (folder / f"{column}.csv").write_text("\n".join(lines))


def run_job(task: str, folder: Path) -> None:
    column, names = JOBS[task]
    began = time.perf_counter()
    for command in (
        f"pack images {task} --labels {column}.csv --task {task}",
        f"train {task} --model convnet --epochs 4 --out {task}-run",
        f"eval {task} --model {task}-run --weights last --report {task}.html --json",
    ):
        arguments = [sys.executable, "-m", "tonearm", *command.split()]
        printed = subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    metrics = json.loads(printed)["metrics"]
    scores = ", ".join(f"{name} {metrics[name]:.3f}" for name in names)
    print(f"| {task} | {scores} | {time.perf_counter() - began:.0f} s |", flush=True)


if __name__ == "__main__":
    if "CIFAR" not in sources():
        print("Multi-label and regression are not measured, since CIFAR names no data.")
        sys.exit()
    DATA.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        write_mosaics(Path(sources()["CIFAR"]), Path(scratch))
        print(f"{describe_machine()}\n\n| Task | Test scores | Time |\n|---|---|---|")
        for task in JOBS:
            run_job(task, Path(scratch))
