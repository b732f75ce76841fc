"""A few records from all over a split, on which conventions are checked when it is opened."""

from collections.abc import Collection, Iterable

import numpy as np

from tonearm._records.features import Example, Values


class Sample:
    def __init__(self, examples: Iterable[Example]) -> None:
        self.examples = list(examples)
        self.keys = sorted({key for example in self.examples for key in example})

    def without(self, keys: Collection[str]) -> "Sample":
        """As if the records lacked these features."""
        return Sample({k: v for k, v in e.items() if k not in keys} for e in self.examples)

    def values(self, key: str) -> list[Values]:
        """From the records that have any."""
        return [example[key] for example in self.examples if len(example.get(key, ()))]

    def strings(self, key: str) -> list[bytes]:
        return [values[0] for values in self.values(key) if isinstance(values, list)]

    def is_single(self, key: str) -> bool:
        found = self.values(key)
        return bool(found) and all(len(values) == 1 for values in found)

    def holds_ints(self, key: str) -> bool:
        found = self.values(key)
        return bool(found) and all(getattr(v, "dtype", None) == np.int64 for v in found)

    def named(self, *names: str) -> str | None:
        """The first of these that is a key, in any letter case."""
        by_lower = {key.lower(): key for key in self.keys}
        found = (name if name in self.keys else by_lower.get(name.lower()) for name in names)
        return next((key for key in found if key is not None), None)


def scattered(count: int, limit: int) -> list[int]:
    """Up to `limit` different positions below `count`. Any prefix of them covers it evenly."""
    if count <= limit:
        return list(range(count))
    # Golden-ratio steps never fall in with a period in the data, such as its classes.
    return list(dict.fromkeys(int(step * 0.6180339887498949 % 1 * count) for step in range(limit)))
