"""Packing speed against TensorFlow scripts, its peak memory, and what shrinking buys."""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from inputs import jpeg_of
from memory import status_bytes
from PIL import Image
from workloads import (
    DATA,
    PEER_SCRIPTS,
    cifar_folders,
    describe_machine,
    last_line,
    photos,
    prepare_records,
    python_with,
)

import tonearm
from tonearm._audit.bench import time_loader

ROUNDS = 3


def photo_folders(folder: Path, copies: int) -> Path:
    """A class folder for each photo, with that many links to the photo."""
    for label, photo in enumerate(photos()):
        (home := folder / f"class{label:03d}").mkdir(parents=True)
        (first := home / "0.JPEG").write_bytes(jpeg_of(photo))
        for number in range(1, copies):
            (home / f"{number}.JPEG").hardlink_to(first)
    return folder


def pack_here(source: str, out: str) -> None:
    pack = tonearm.pack
    began = time.perf_counter()
    count = sum(pack(source, out).splits.values())
    print(json.dumps([time.perf_counter() - began, count, status_bytes("VmHWM")]))


def pack_elsewhere(source: Path, scratch: Path) -> tuple[float, int, int]:
    result = json.loads(last_line(sys.executable, __file__, source, scratch / "out"))
    shutil.rmtree(scratch / "out")
    return result


def compare(name: str, source: Path, method: str, scratch: Path) -> None:
    script = PEER_SCRIPTS / "pack_with_tensorflow.py"
    ours, theirs = [], []
    for _ in range(ROUNDS):
        seconds, count, _ = pack_elsewhere(source, scratch)
        ours.append(seconds)
        theirs.append(
            float(last_line(python_with("tensorflow"), script, method, source, scratch / "tf"))
        )
        (scratch / "tf").unlink()
    mine, peer = statistics.median(ours), statistics.median(theirs)
    print(
        f"| {count:,} {name} | {mine:.2f} s | {method}: {peer:.2f} s | {peer / mine:.1f}× |",
        flush=True,
    )


def report_memory(scratch: Path) -> None:
    (_, few, small), (_, many, large) = (
        pack_elsewhere(photo_folders(scratch / str(copies), copies), scratch)
        for copies in (12, 120)
    )
    print(
        f"\nPeak memory: {small / 1e6:.0f} MB for {few:,} photos, "
        f"and {large / 1e6:.0f} MB for {many:,}."
    )


def report_shrinking(scratch: Path) -> None:
    large = scratch / "large" / "photos"
    large.mkdir(parents=True)
    for number, photo in enumerate(photos()[:128]):
        with Image.open(photo) as image:
            size = [side * 3000 // max(image.size) for side in image.size]
            image.convert("RGB").resize(size).save(large / f"{number}.jpg", quality=92)
    print(
        "\n| Photos | Packed with | Size | `imagenet_train`, images a second |\n|---|---|---|---|"
    )
    for name, source, side in [
        ("as they are", photo_folders(scratch / "plain", 1), 320),
        ("the same, enlarged to 3,000 pixels", large.parent, 512),
    ]:
        outs = [scratch / f"{side}-{kind}" for kind in ("whole", "shrunk")]
        sizes = [
            tonearm.pack(source, out, max_side=s).bytes
            for out, s in zip(outs, (None, side), strict=True)
        ]
        loaders = [
            tonearm.Loader(tonearm.Dataset(out), 16, "imagenet_train", shuffle=True) for out in outs
        ]
        rounds = [
            [time_loader(loader, 2).images_per_second for loader in loaders] for _ in range(3)
        ]
        whole, shrunk = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | | {sizes[0] / 1e6:.0f} MB | {whole:,.0f} |")
        print(
            f"| | `--max-side {side}` | {sizes[1] / 1e6:.0f} MB | "
            f"{shrunk:,.0f} ({shrunk / whole:.1f}×) |"
        )


def main() -> None:
    prepare_records()
    print(f"{describe_machine()}; median of {ROUNDS} rounds\n")
    print("| Source | tonearm | TensorFlow script | Ratio |\n|---|---|---|---|")
    cifar = cifar_folders()
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        scratch = Path(folder)
        compare("photos", photo_folders(scratch / "photos", 20), "tuned", scratch)
        compare("JPEGs of 32 × 32", cifar, "usual", scratch)
        report_memory(scratch)
        report_shrinking(scratch)


if __name__ == "__main__":
    pack_here(*sys.argv[1:]) if len(sys.argv) > 1 else main()
