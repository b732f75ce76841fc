"""Whether seek points help 100,000 distinct records as much as 2,000. It needs 11 GB of disk."""

import os
import statistics
import tempfile
from pathlib import Path

from inputs import distinct_copy
from peers.harness import labels_of_every_epoch, rate_of
from workloads import DATA, WORKLOADS, describe_machine, prepare_records

import tonearm

SHARDS, COPIES_A_SHARD = 100, 4
ROUNDS, SECONDS = 5, 1.5


def bytes_in(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.glob(pattern))


def write_copies(path: Path, copies: range) -> None:
    rows = list(tonearm.read_examples(DATA / "imagenet.tfrecord"))
    with tonearm.Writer(path) as writer:
        for copy in copies:
            for number, row in enumerate(rows, copy * len(rows)):
                (jpeg,) = row["image/encoded"]
                writer.write(row | {"image/encoded": distinct_copy(jpeg, number)})


def main(scratch: Path) -> None:
    os.environ["TONEARM_CACHE_DIR"] = str(cache := scratch / "cache")
    (records := scratch / "records").mkdir()
    for shard in range(SHARDS):
        copies = range(shard * COPIES_A_SHARD, (shard + 1) * COPIES_A_SHARD)
        write_copies(records / f"train-{shard:05}-of-{SHARDS:05}", copies)
    os.sync()

    workload = WORKLOADS["imagenet-train"]
    small, large = workload.loader(), workload.loader(records)
    for loader in small, large:
        for _ in loader:
            pass
    os.environ["TONEARM_SEEK_POINTS"] = "0"
    without = workload.loader(records)
    next(iter(without))
    del os.environ["TONEARM_SEEK_POINTS"]

    names = {
        "2,000 records, seen many times": small,
        "100,000 records, seen once": large,
        "100,000 records, with no seek points": without,
    }
    rounds = [
        [rate_of(labels_of_every_epoch(loader), SECONDS, 0.2) for loader in names.values()]
        for _ in range(ROUNDS)
    ]
    print(f"{describe_machine()}\n\n| Set | Images a second | Of the first |\n|---|---|---|")
    for number, name in enumerate(names):
        rate = statistics.median(rates[number] for rates in rounds)
        share = statistics.median(rates[number] / rates[0] for rates in rounds)
        print(f"| {name} | {rate:,.0f} | {share:.0%} |")
    print(
        f"\nSeek points take {bytes_in(cache, '*.seek') / bytes_in(records, '*'):.1%} of the data."
    )


if __name__ == "__main__":
    prepare_records()
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        main(Path(folder))
