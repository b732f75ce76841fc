"""One shuffled epoch with the records dropped from the page cache, against a warm one."""

import os
import statistics
import time

from workloads import DATA, WORKLOADS, describe_machine, prepare_records


def epoch_rate(name: str, shuffle: object, cold: bool) -> float:
    workload = WORKLOADS[name]
    loader = workload.loader(shuffle=shuffle)
    if cold:
        with (DATA / workload.file).open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    began = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - began)


def main() -> None:
    prepare_records()
    print(f"{describe_machine()}; median of 5 epochs\n")
    print('| Workload | Warm | Cold | Cold, `shuffle="blocks"` |\n|---|---|---|---|')
    for name in ("imagenet-train", "cifar-png", "cifar-raw", "scene"):
        cases = ((True, False), (True, True), ("blocks", True))
        rounds = [[epoch_rate(name, *case) for case in cases] for _ in range(5)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{name}` |", *(f"{rate:,.0f} |" for rate in medians))


if __name__ == "__main__":
    main()
