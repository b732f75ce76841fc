"""Reading each container in place: its speed beside a packed copy, and what a large one costs.

`speed` needs PHOTOS. `folder`, `tars`, `zip` and `parquet` make their own records, once.
"""

import argparse
import gc
import io
import json
import os
import shutil
import statistics
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from inputs import jpeg_of
from loading import started
from PIL import Image
from workloads import DATA, PEER_SCRIPTS, describe_machine, last_line, photos, python_with

import tonearm

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

CLASSES = [f"class{n}" for n in range(10)]
COPIES = 8
SAMPLES_A_TAR = 10_000
# The share of the packed copy's speed that each must reach.
TARGETS = {"folder": 90, "photos.zip": 90, "tars": 90, "arrow": 90, "parquet": 90, "snappy": 70}
# Each peer's container, its environment (None for tonearm's own) and its script.
PEERS = {
    "DALI": ("folder", "dali", "dali_cpu.py"),
    "`ImageFolder`": ("folder", None, "pytorch_containers.py"),
    "WebDataset": ("tars", None, "pytorch_containers.py"),
    "`datasets`": ("arrow", None, "pytorch_containers.py"),
}
PEER_SECONDS = 3


def made(folder: Path, write: Callable[[Path], None]) -> Path:
    """It is written under another name, so that a folder that is there is whole."""
    if not folder.exists():
        shutil.rmtree(partial := folder.with_name(f"{folder.name}.partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(folder)
    return folder


def write_photos(out: Path) -> None:
    import datasets
    import pyarrow.parquet
    import webdataset

    # A comment gives each copy bytes of its own, so that no dictionary holds it only once.
    jpegs = list(map(jpeg_of, photos()))
    files = [j[:2] + b"\xff\xfe\0\6%04d" % copy + j[2:] for copy in range(COPIES) for j in jpegs]
    labels = [n % len(CLASSES) for n in range(len(files))]
    (out / "tars").mkdir()
    with (
        webdataset.ShardWriter(str(out / "tars/train-%04d.tar"), 500, verbose=0) as tars,
        zipfile.ZipFile(out / "photos.zip", "w") as archive,
    ):
        for n, (file, label) in enumerate(zip(files, labels, strict=True)):
            archive.writestr(f"{CLASSES[label]}/{n:05}.jpg", file)
            tars.write({"__key__": f"{n:05}", "jpg": file, "cls": label, "json": {"id": n}})
    shutil.unpack_archive(out / "photos.zip", out / "folder")
    datasets.disable_progress_bars()
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)}
    columns = {"image": [{"bytes": file, "path": None} for file in files], "label": labels}
    table = datasets.Dataset.from_dict(columns, datasets.Features(features))
    table.to_parquet(out / "parquet")
    table.save_to_disk(out / "arrow")
    pyarrow.parquet.write_table(table.data.table, out / "snappy", row_group_size=100)
    tonearm.pack(out / "folder", out / "packed")


def epoch_rate(loader: tonearm.Loader) -> float:
    began = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - began)


def speed(rounds: int) -> None:
    """The containers take turns, an epoch at a time, so that a busy moment affects them alike."""
    root = made(DATA / "containers" / "photos", write_photos)
    loaders = {
        name: tonearm.Loader(tonearm.Dataset(root / name), 64, "imagenet_train", shuffle=True)
        for name in ("packed", *TARGETS)
    }
    with ExitStack() as stack:
        peers = {
            peer: stack.enter_context(
                started(
                    python_with(environment) if environment else sys.executable,
                    *(PEER_SCRIPTS / script, name, root / name, 64, PEER_SECONDS),
                )
            )
            for peer, (name, environment, script) in PEERS.items()
        }
        turns = [
            {name: epoch_rate(one) for name, one in loaders.items()}
            | {peer: next(turn)[0] for peer, turn in peers.items()}
            for _ in range(rounds + 1)
        ][1:]

    def median(name: str, of: str | None = None) -> float:
        return statistics.median(turn[name] / turn.get(of, 1) for turn in turns)

    print(
        "| Container | tonearm | Of packed | Target | Peers, and the ratio |\n" + "|---" * 5 + "|"
    )
    for name in loaders:
        target = f"{TARGETS[name]}%" if name in TARGETS else ""
        own = (peer for peer, (container, *_) in PEERS.items() if container == name)
        others = "; ".join(f"{p} {median(p):,.0f} ({median(name, p):.1f}×)" for p in own)
        print(
            f"| {name} | {median(name):,.0f} | {median(name, 'packed'):.0%} | {target} | {others} |"
        )


def tiny_jpeg() -> bytes:
    Image.effect_noise((8, 8), 50).save(file := io.BytesIO(), "JPEG", optimize=True)
    return file.getvalue()


def write_folder(out: Path, count: int) -> None:
    """ImageNet's names, in 1,000 classes. The files of a class are links to one."""
    for number in range(1000):
        (folder := out / f"n{number:08}").mkdir()
        first, *others = (f"{folder}/n{number:08}_{n}.JPEG" for n in range(count // 1000))
        Path(first).write_bytes(tiny_jpeg())
        for name in others:
            os.link(first, name)


def write_tars(out: Path, count: int) -> None:
    """With the headers of WebDataset's writer. The shards are alike."""
    with tarfile.open(fileobj=(stored := io.BytesIO()), mode="w") as tar:
        for n in range(SAMPLES_A_TAR):
            for extension, content in {"cls": b"%d" % (n % 1000), "jpg": tiny_jpeg()}.items():
                member = tarfile.TarInfo(f"shard00{n:05}.{extension}")
                member.size, member.mtime = len(content), 1.5
                tar.addfile(member, io.BytesIO(content))
    for shard in range(count // SAMPLES_A_TAR):
        (out / f"train-{shard:04}.tar").write_bytes(stored.getvalue())


def write_zip(out: Path, count: int) -> None:
    """With the folder's names. A small one beside it is the first to be opened."""
    jpeg = tiny_jpeg()
    for name, members in {"a-small.zip": 1000, "photos.zip": count}.items():
        with zipfile.ZipFile(out / name, "w") as archive:
            for n in range(members):
                archive.writestr(f"n{n % 1000:08}/n{n % 1000:08}_{n // 1000}.JPEG", jpeg)


def write_parquet(out: Path, count: int) -> None:
    """In row groups of 100, as `datasets` long wrote images."""
    import pyarrow
    import pyarrow.parquet

    images = [{"bytes": tiny_jpeg(), "path": f"{n:012}.jpg"} for n in range(SAMPLES_A_TAR)]
    table = pyarrow.table({"image": images, "label": [n % 1000 for n in range(SAMPLES_A_TAR)]})
    for shard in range(count // SAMPLES_A_TAR):
        pyarrow.parquet.write_table(table, out / f"train-{shard:04}.parquet", row_group_size=100)


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def open_here(opener: str, path: Path) -> None:
    """Prints the seconds and the bytes a record. A small set first loads all the code."""
    open_set: Callable[[Path], object] = tonearm.Dataset
    if opener == "ImageFolder":
        from torchvision.datasets import ImageFolder as open_set
    else:
        with tempfile.TemporaryDirectory() as small:
            first = min(path.iterdir())
            (shutil.copytree if first.is_dir() else shutil.copy)(first, Path(small, first.name))
            open_set(Path(small))
    path = path / "photos.zip" if (path / "photos.zip").exists() else path
    before, began = resident_bytes(), time.perf_counter()
    data = open_set(path)
    seconds = time.perf_counter() - began
    print(json.dumps([seconds, (resident_bytes() - before) / len(data)]))


def openings(name: str, count: int) -> Iterator[tuple[str, float, float]]:
    """Each is in a process of its own, with the files in the system's cache."""
    write = {
        "folder": write_folder,
        "tars": write_tars,
        "zip": write_zip,
        "parquet": write_parquet,
    }[name]
    path = made(DATA / "containers" / f"{name}-{count}", lambda out: write(out, count))
    ways = ["ImageFolder", "tonearm"] * 2 if name == "folder" else ["first time", "indexed"]
    for way in ways:
        yield way, *json.loads(last_line(sys.executable, __file__, "--open", way, path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "folder", "tars", "zip", "parquet"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--open", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.open:
        return open_here(arguments.open[0], Path(arguments.open[1]))
    print(describe_machine())
    with tempfile.TemporaryDirectory() as os.environ["TONEARM_CACHE_DIR"]:
        for part in arguments.parts:
            if part == "speed":
                speed(arguments.rounds)
                continue
            print(f"| {arguments.records:,} records: {part} | Seconds to open | Bytes a record |")
            print("|---|---|---|")
            for way, seconds, size in openings(part, arguments.records):
                print(f"| {way} | {seconds:.2f} | {size:.0f} |", flush=True)


if __name__ == "__main__":
    main()
