"""The workloads, and the records that they read."""

import json
import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from inputs import photos_in, small_images

import tonearm

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "benchmarks" / "data"
PEER_SCRIPTS = ROOT / "benchmarks" / "peers"
# Says which folders the records were made from. It is written after them.
SOURCES = DATA / "sources.json"


@dataclass(frozen=True)
class Workload:
    file: str
    recipe: str | dict[str, str]
    batch_size: int
    shuffle: bool = True
    one_hot: bool = False
    target: str = "label"
    pad: int | None = None
    # Whether the first epoch is long enough to time, and has other work than the later ones.
    has_first_epoch: bool = True

    def loader(self, records: Path | None = None, **options: object) -> tonearm.Loader:
        views = list(self.recipe) if isinstance(self.recipe, dict) else ["image"]
        usual = {"shuffle": self.shuffle, "one_hot": self.one_hot, "pad": self.pad}
        return tonearm.Loader(
            tonearm.Dataset(records or DATA / self.file),
            self.batch_size,
            self.recipe,
            fields=(*views, self.target),
            **usual | options,
        )


def dino_view(size: int, scale: tuple[float, float], blur: float, last: str = "") -> str:
    return (
        f"random_resized_crop({size}, scale={scale}, method='bicubic') | flip"
        " | color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8) | grayscale(0.2)"
        f" | gaussian_blur(9, (0.1, 2.0), p={blur}){last} | normalize"
    )


DINO_VIEWS = {
    "large0": dino_view(224, (0.32, 1.0), 1),
    "large1": dino_view(224, (0.32, 1.0), 0.1, " | solarize(128, p=0.2)"),
    **{f"small{number}": dino_view(96, (0.05, 0.32), 0.5) for number in range(8)},
}

WORKLOADS = {
    "imagenet-train": Workload("jpeg.tfrecord", "imagenet_train", 64),
    "imagenet-eval": Workload("jpeg.tfrecord", "imagenet_eval", 64, shuffle=False),
    "progressive": Workload("progressive.tfrecord", "imagenet_train", 64),
    "webp": Workload("webp.tfrecord", "imagenet_train", 64),
    "dino": Workload("jpeg.tfrecord", DINO_VIEWS, 16),
    "imagenet-randaugment": Workload(
        "jpeg.tfrecord",
        "random_resized_crop(224) | flip | rand_augment | normalize"
        " | random_erasing(0.25, value='random')",
        64,
    ),
    "cifar-png": Workload(
        "cifar-png.tfrecord", "cifar_train", 128, one_hot=True, has_first_epoch=False
    ),
    "cifar-raw": Workload("cifar-raw.tfrecord", "cifar_raw_train", 128, has_first_epoch=False),
    "scene": Workload("scene.tfrecord", "scene", 64, has_first_epoch=False),
    "detection": Workload("coco.tfrecord", "detection_train", 4, target="objects", pad=32),
    "segmentation": Workload("coco.tfrecord", "segmentation_train", 16, target="mask"),
}


def python_with(name: str) -> Path:
    python = ROOT / ".venvs" / name / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"This needs {name} in an environment of its own: run `make bench-setup`.")
    return python


def last_line(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), input="", capture_output=True, text=True)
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
    has_all = all((DATA / workload.file).exists() for workload in WORKLOADS.values())
    if has_all and SOURCES.exists() and json.loads(SOURCES.read_text()) == wanted:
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
    return f"{len(os.sched_getaffinity(0))} CPUs of {next(names, platform.machine())}"
