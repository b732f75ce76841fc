"""Packing at ten times the usual size, where time and memory must grow only linearly."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

# COCO's train2017 has this many images and objects, in 470 MB of JSON.
COCO_IMAGES, COCO_OBJECTS = 118_287, 860_001
MAX_LINKS = 60_000


def link_images(root: Path, names: list[str], side: int = 8) -> None:
    """Identical files, which cost no room."""
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    for number, name in enumerate(names):
        if number % MAX_LINKS == 0:
            Image.fromarray(pixels).save(first := root.parent / f"{root.name}-{number}.jpg")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(first, root / name)


def label_folders(root: Path, count: int) -> list[object]:
    link_images(root, [f"images/clip{n}/{n}.jpg" for n in range(count)])
    for n in range(count):
        (root / f"labels/clip{n}").mkdir(parents=True)
        (root / f"labels/clip{n}/{n}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (root / "data.yaml").write_text("names: [cat]\n")
    return []


def identical_images(root: Path, count: int) -> list[object]:
    link_images(root, [f"{n % 10}/{n}.jpg" for n in range(count)])
    for n in range(100):
        Image.new("RGB", (8, 8), (n, 2 * n, 9)).save(root / f"{n % 10}/other{n}.png")
    return ["--val-fraction", 0.2]


def label_rows(root: Path, count: int) -> list[object]:
    link_images(root, [f"{n:08}.jpg" for n in range(100)])
    rows = (f"{n:08}.jpg,class {n % 1000}x,site{n % 7}\n" for n in range(count))
    (labels := root / "labels.csv").write_text("file,label,source\n" + "".join(rows))
    return ["--labels", labels]


def many_tags(root: Path, count: int) -> list[object]:
    link_images(root, [f"{n}.jpg" for n in range(count)])
    rows = (f"{n}.jpg,t{n} t{7 * n % count}\n" for n in range(count))
    (labels := root / "labels.csv").write_text("file,tags\n" + "".join(rows))
    return ["--labels", labels, "--task", "multilabel"]


def write_coco(root: Path, images: int, objects: int, side: int) -> list[object]:
    """With as many digits and points in a polygon as COCO's own have."""
    link_images(root, [f"{n:012}.jpg" for n in range(images)], side)
    turns = np.linspace(0, 2 * np.pi, 28, endpoint=False)
    ring = (side / 2 + side / 3 * np.stack([np.cos(turns), np.sin(turns)], 1)).round(2)
    box = [*ring.min(0), *np.ptp(ring, axis=0).round(2)]
    same = json.dumps(
        {
            "segmentation": [ring.ravel().tolist()],
            "area": 702.1057499999998,
            "iscrowd": 0,
            "bbox": box,
        }
    )[:-1]
    entries = [
        {"id": n, "file_name": f"{n:012}.jpg", "height": side, "width": side, "url": "x" * 180}
        for n in range(images)
    ]
    categories = [{"id": n, "name": f"class {n}"} for n in range(1, 81)]
    with (labels := root / "instances.json").open("w") as file:
        file.write(json.dumps({"images": entries, "categories": categories})[:-1])
        for n in range(objects):
            start = "," if n else ', "annotations": ['
            file.write(
                f'{start}{same},"image_id":{n % images},"category_id":{n % 80 + 1},"id":{n}}}'
            )
        file.write("]}")
    return ["--labels", labels]


def masks_in_a_record(root: Path, count: int) -> list[object]:
    return write_coco(root, 1, count, 1500)


def coco_objects(root: Path, count: int) -> list[object]:
    return write_coco(root, count * COCO_IMAGES // COCO_OBJECTS, count, 32)


CASES: dict[str, tuple[Callable[[Path, int], list[object]], int]] = {
    "YOLO label folders": (label_folders, 20_000),
    "identical images, with a hold-out": (identical_images, 100_000),
    "rows in a label file": (label_rows, 2_000_000),
    "tags": (many_tags, 50_000),
    "masks in one record": (masks_in_a_record, 2_000),
    "COCO objects": (coco_objects, COCO_OBJECTS),
}


def measure(write: Callable[[Path, int], list[object]], count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as elsewhere:
            flags = elsewhere.submit(write, source := Path(folder, "source"), count).result()
        command = [sys.executable, "-m", "tonearm", "pack", source, f"{folder}/out", *flags]
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    return f"{count:,} | {seconds:.1f} s | {peak / 1e6:,.0f} MB"


def main(wanted: list[str]) -> None:
    print("| Packing | A tenth | CPU | Peak | All | CPU | Peak |\n|---|---|---|---|---|---|---|")
    for name, (write, count) in CASES.items():
        if not wanted or write.__name__ in wanted:
            print(
                f"| {name} | {measure(write, count // 10)} | {measure(write, count)} |", flush=True
            )


if __name__ == "__main__":
    main(sys.argv[1:])
