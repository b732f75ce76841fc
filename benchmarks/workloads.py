"""The workloads, and the records that they read."""

import platform
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tonearm._cpus import usable_cpus

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
DATA = ROOT / "benchmarks" / "data"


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
    return ROOT / ".venvs" / name / "bin" / "python"


def last_line(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout.strip().rpartition("\n")[2]


def cifar_folders() -> Path:
    """CIFAR-10 as train/<class>/ and test/<class>/ folders."""
    folder = DATA / "cifar10"
    if not folder.exists():
        with tarfile.open(SHARED / "data" / "cifar10-folders.tar.xz") as archive:
            archive.extractall(DATA / "unpacking", filter="data")
        next((DATA / "unpacking").glob("**/train")).parent.rename(folder)
    return folder


def prepare_records() -> None:
    """TensorFlow writes them, so that no reader is given files of its own making."""
    if not SHARED.exists():
        raise SystemExit(f"The benchmarks need the reference data and peer scripts in {SHARED}.")
    if not (DATA / "records-written").exists():
        script, photos = SHARED / "bench" / "make_data.py", SHARED / "data" / "imagenet-sample"
        last_line(python_with("tensorflow"), script, photos, cifar_folders(), DATA)
        (DATA / "records-written").touch()
    if not (DATA / "coco.tfrecord").exists():
        script, coco = (
            ROOT / "benchmarks" / "annotated_tensorflow.py",
            SHARED / "data/annotated/coco",
        )
        last_line(python_with("tensorflow"), script, "write", coco, DATA / "coco.partial")
        (DATA / "coco.partial").rename(DATA / "coco.tfrecord")


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{usable_cpus()} CPUs of {next(names, platform.machine())}"
