"""Peak memory, its growth with the number of records, and start-up time. Linux only.

With the argument `shards`, only the time to open many shards is measured.
"""

import io
import itertools
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from PIL import Image
from workloads import DATA, describe_machine, last_line, prepare_records

import tonearm

BATCHES = 40
MANY_SHARDS = 20_000


def status_bytes(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(name))


def measure(folder: str, recipe: str, pause: float) -> None:
    began = time.perf_counter()
    data = tonearm.Dataset(folder)
    loader = tonearm.Loader(data, 64, recipe, shuffle=True, drop_last=True)
    first_batch = None
    for _ in itertools.islice(loader, BATCHES):
        first_batch = first_batch or time.perf_counter() - began
        # A slow consumer lets the read-ahead fill, which is when memory peaks.
        time.sleep(pause)
    print(json.dumps([len(data), status_bytes("VmHWM"), first_batch]))


def report(file: Path, recipe: str, counts: list[int], pause: float) -> None:
    """Each copy of the file is one more shard with an index of its own."""
    results = []
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        os.environ["TONEARM_CACHE_DIR"] = f"{scratch}/cache"
        for count in counts:
            folder = Path(scratch, str(count))
            folder.mkdir()
            for number in range(count):
                shutil.copyfile(file, folder / f"{number}.tfrecord")
            # The first run builds the index, and the second finds it.
            cold, warm = (
                json.loads(last_line(sys.executable, __file__, folder, recipe, pause))
                for _ in range(2)
            )
            results.append((cold[0], max(cold[1], warm[1])))
            print(
                f"| `{recipe}` | {cold[0]:,} | {results[-1][1] / 1e6:.1f} MB | "
                f"{cold[2]:.2f} s | {warm[2]:.2f} s |"
            )
    del os.environ["TONEARM_CACHE_DIR"]
    for (few, small), (many, large) in itertools.pairwise(results):
        print(f"| | each further record | {(large - small) / (many - few):.0f} bytes | | |")


def millions_of_records(counts: list[int]) -> None:
    """The images are tiny to save disk. Both sets are too large to be kept in memory."""
    Image.open(io.BytesIO(photo_files()[0])).resize((8, 8)).save(tiny := io.BytesIO(), "PNG")
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        with tonearm.Writer(file := Path(scratch, "tiny")) as writer:
            for number in range(50_000):
                writer.write({"image/encoded": tiny.getvalue(), "image/class/label": number % 10})
        report(file, "normalize", counts, pause=0.01)


def photo_files() -> list[bytes]:
    return tonearm.Dataset(DATA / "imagenet.tfrecord").column("image/encoded")


def many_shards() -> None:
    """The seconds to open a set of many small shards, each time in a new process."""
    files = tonearm.Dataset(DATA / "cifar-png.tfrecord").subset(range(4)).column("image/encoded")
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        folder = Path(scratch, "set")
        with tonearm.Writer(model := Path(scratch, "model")) as writer:
            for label, file in enumerate(files):
                writer.write({"image/encoded": file, "image/class/label": label})
        folder.mkdir()
        for number in range(MANY_SHARDS):
            shutil.copyfile(model, folder / f"train-{number:05d}-of-{MANY_SHARDS:05d}.tfrecord")

        def seconds(cache: str) -> float:
            os.environ["TONEARM_CACHE_DIR"] = f"{scratch}/{cache}"
            return float(last_line(sys.executable, __file__, "open", folder))

        print(f"Opening {MANY_SHARDS:,} shards, with no index: {seconds('first'):.2f} s")
        cached = statistics.median(seconds("first") for _ in range(3))
        print(f"With their indexes in the cache: {cached:.2f} s")
        last_line(sys.executable, "-m", "tonearm", "index", folder)
        kept = statistics.median(seconds(f"empty-{number}") for number in range(3))
        print(f"With their indexes in .tonearm/, and an empty cache: {kept:.2f} s")
    del os.environ["TONEARM_CACHE_DIR"]


def open_once(folder: str) -> None:
    began = time.perf_counter()
    tonearm.Dataset(folder)
    print(time.perf_counter() - began)


def one_huge_photo(scratch: Path) -> None:
    """The same small photos, with and without one of 100 megapixels."""
    files = photo_files()
    Image.open(io.BytesIO(files[0])).resize((12_000, 8_400)).save(huge := io.BytesIO(), "JPEG")
    for name, extra in (("250 photos", []), ("and one of 100 megapixels", [huge.getvalue()])):
        with tonearm.Writer(scratch / "photos") as writer:
            for file in [*files[:100], *extra, *files[100:]]:
                writer.write({"image/encoded": file})
        peak, after, seconds = json.loads(
            last_line(sys.executable, __file__, "epoch", scratch / "photos")
        )
        print(
            f"{name}: {seconds:.2f} s an epoch, peak {peak / 1e6:.0f} MB, then {after / 1e6:.0f} MB"
        )


def one_epoch(path: str) -> None:
    loader = tonearm.Loader(tonearm.Dataset(path), 64, "imagenet_eval")
    began = time.perf_counter()
    deque(loader, 0)
    print(json.dumps([status_bytes("VmHWM"), status_bytes("VmRSS"), time.perf_counter() - began]))


def many_epochs() -> None:
    data = tonearm.Dataset(DATA / "imagenet.tfrecord").subset(range(24))
    for shuffle in (True, "blocks"):
        loader, sizes = tonearm.Loader(data, 4, "imagenet_train", shuffle=shuffle), []
        for repeats, batches in ((20, None), (200, None), (1000, 1)):
            for _ in range(repeats):
                deque(itertools.islice(loader, batches), 0)
            sizes.append(f"{status_bytes('VmRSS') / 1e6:.0f} MB")
        print(
            f"shuffle={shuffle!r}, after 20 epochs, 200 more, and 1,000 abandoned:",
            ", ".join(sizes),
        )


def main() -> None:
    prepare_records()
    print(f"{describe_machine()}; batches of 64\n")
    print("| Recipe | Records | Peak memory | First batch, no index | First batch, index cached |")
    print("|---" * 5 + "|")
    report(DATA / "jpeg.tfrecord", "imagenet_train", [2], pause=0.1)
    millions_of_records([20, 200])
    code = "import time; t = time.perf_counter(); import tonearm; print(time.perf_counter() - t)"
    seconds = statistics.median(float(last_line(sys.executable, "-c", code)) for _ in range(9))
    print(f"\n`import tonearm` takes {seconds:.2f} s, NumPy included.\n")
    many_shards()
    many_epochs()
    with tempfile.TemporaryDirectory() as scratch:
        one_huge_photo(Path(scratch))


if __name__ == "__main__":
    if sys.argv[1:2] == ["epoch"]:
        one_epoch(sys.argv[2])
    elif sys.argv[1:2] == ["open"]:
        open_once(sys.argv[2])
    elif sys.argv[1:] == ["shards"]:
        prepare_records()
        many_shards()
    elif len(sys.argv) > 1:
        measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))
    else:
        main()
