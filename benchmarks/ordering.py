"""What an epoch's order costs, and how well each kind mixes a set that is sorted by class."""

import time

import numpy as np
from workloads import describe_machine

from tonearm import _native

BATCH = 256
# Records, classes, and records in a block of 2 MiB.
SETS = {
    "ImageNet (110 kB a record)": (1_281_167, 1000, 19),
    "CIFAR-10 raw (3 kB)": (50_000, 10, 671),
    "10 million small records (3 kB)": (10_000_000, 1000, 671),
}


def through_a_buffer(count: int, shards: int, size: int, wanted: int) -> np.ndarray:
    """tf.data's usual way: shuffled shards, 16 read in turn, and a shuffle buffer."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(shards).reshape(-1, 16) * (length := count // shards)
    stream = (groups[:, None, :] + np.arange(length)[None, :, None]).ravel()[: wanted + size]
    held, out = stream[:size].copy(), []
    for arriving, slot in zip(stream[size:], rng.integers(0, size, wanted), strict=False):
        out.append(held[slot])
        held[slot] = arriving
    return np.array(out)


def classes_in_a_batch(places: np.ndarray, count: int, classes: int) -> float:
    batches = (places * classes // count)[: len(places) // BATCH * BATCH].reshape(-1, BATCH)
    return np.mean([len(set(batch)) for batch in batches.tolist()])


def nanoseconds_a_record(work: object) -> float:
    began = time.perf_counter()
    count = len(work())
    return (time.perf_counter() - began) / count * 1e9


def main() -> None:
    print(f"{describe_machine()}\n\nMean number of classes in a batch of {BATCH}\n")
    print(
        '| Sorted set | `True` | `"blocks"` | Buffer of 10,000 | `False` |\n|---|---|---|---|---|'
    )
    for name, (count, classes, block) in SETS.items():
        turns = np.arange(min(count, 200_000))
        orders = (
            _native.shuffled(count, 0, 0, 0, len(turns)),
            _native.block_shuffled(count, block, 0, 0, turns),
            through_a_buffer(count, 1024, 10_000, len(turns)),
            turns,
        )
        print(f"| {name} |", *(f"{classes_in_a_batch(o, count, classes):.1f} |" for o in orders))

    print('\nNanoseconds a record\n\n| Records | `True` | `"blocks"` |\n|---|---|---|')
    turns = np.arange(1_000_000)
    for count in (10**6, 10**9):
        full = nanoseconds_a_record(lambda n=count: _native.shuffled(n, 0, 0, 0, len(turns)))
        blocks = nanoseconds_a_record(lambda n=count: _native.block_shuffled(n, 19, 0, 0, turns))
        print(f"| {count:,} | {full:.0f} | {blocks:.0f} |")


if __name__ == "__main__":
    main()
