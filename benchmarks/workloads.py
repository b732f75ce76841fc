"""The workloads, and the records that they read."""

import json
import os
import platform
import shutil
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

from inputs import photos_in, small_images

from tonearm._parallel import usable_cpus

# Large sets are made of links to one file.
warnings.filterwarnings("ignore", ".* are one file")

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "benchmarks" / "data"
PEER_SCRIPTS = ROOT / "benchmarks" / "peers"
# Says which folders the records were made from. It is written after them.
SOURCES = DATA / "sources.json"


@dataclass(frozen=True)
class Workload:
    file: str
    recipe: str
    batch_size: int
    shuffle: bool = True
    one_hot: bool = False
    target: str = "label"
    pad: int | None = None


WORKLOADS = {
    "imagenet-train": Workload("imagenet.tfrecord", "imagenet_train", 64),
    "imagenet-eval": Workload("imagenet.tfrecord", "imagenet_eval", 64, shuffle=False),
    "cifar-png": Workload("cifar-png.tfrecord", "cifar_train", 128, one_hot=True),
    "cifar-raw": Workload("cifar-raw.tfrecord", "cifar_raw_train", 128),
    "scene": Workload("scene.tfrecord", "scene", 64),
    "imagenet-randaugment": Workload(
        "imagenet.tfrecord",
        "random_resized_crop(224) | flip | rand_augment | normalize"
        " | random_erasing(0.25, value='random')",
        64,
    ),
}


# They have other peers, and no floor.
ANNOTATED_WORKLOADS = {
    "detection": Workload("coco.tfrecord", "detection_train", 4, target="objects", pad=32),
    "segmentation": Workload("coco.tfrecord", "segmentation_train", 16, target="mask"),
}


def python_with(name: str) -> Path:
    python = ROOT / ".venvs" / name / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"This needs {name} in an environment of its own: run `make bench-setup`.")
    return python


def last_line(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout.strip().rpartition("\n")[2]


def sources() -> dict[str, str]:
    """The folders that PHOTOS, CIFAR and COCO name or, without any of those, the last run's."""
    given = {
        name: str(Path(folder).expanduser().resolve())
        for name in ("PHOTOS", "CIFAR", "COCO")
        if (folder := os.environ.get(name))
    }
    if not given and SOURCES.exists():
        return json.loads(SOURCES.read_text())
    if "PHOTOS" not in given:
        raise SystemExit("Name a folder of photos: `make bench PHOTOS=folder`.")
    for name, part in {"PHOTOS": "", "CIFAR": "train", "COCO": "val2017"}.items():
        if name in given and not Path(given[name], part).is_dir():
            raise SystemExit(
                f"{name} needs the folder {Path(given[name], part)}, which is missing."
            )
    return given


def photos() -> list[Path]:
    return photos_in(Path(sources()["PHOTOS"]))


def cifar_folders() -> Path:
    """CIFAR-10 as train/<class>/ folders or, without it, as many small crops of the photos."""
    if "CIFAR" in sources():
        return Path(sources()["CIFAR"])
    folder = DATA / "small-crops"
    shutil.rmtree(folder, ignore_errors=True)
    for number, (image, label) in enumerate(small_images(None, photos())):
        (home := folder / "train" / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(home / f"{number}.jpg")
    return folder


def prepare_records() -> None:
    """Writes the records, unless they were last made from the same folders."""
    wanted = sources()
    if SOURCES.exists() and json.loads(SOURCES.read_text()) == wanted:
        return
    DATA.mkdir(exist_ok=True)
    script = ROOT / "benchmarks" / "write_records.py"
    flags = [f"--{name.lower()}={folder}" for name, folder in wanted.items()]
    with tempfile.TemporaryDirectory(dir=DATA) as partial:
        last_line(python_with("tensorflow"), script, partial, *flags)
        SOURCES.unlink(missing_ok=True)
        for file in Path(partial).iterdir():
            file.replace(DATA / file.name)
    SOURCES.write_text(json.dumps(wanted))


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{usable_cpus()} CPUs of {next(names, platform.machine())}"
