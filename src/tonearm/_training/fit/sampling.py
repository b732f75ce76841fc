"""Epochs in which every class is as common as every other."""

from collections.abc import Callable

import numpy as np

from tonearm import _native
from tonearm._records.features import Numbers


def balanced_order(labels: Numbers, seed: int) -> Callable[[int], Numbers]:
    """Each class goes round its own records, so none repeats before the others have had a turn."""
    by_class = np.argsort(labels, kind="stable")
    classes, starts = np.unique(labels[by_class], return_index=True)
    members = [m for c, m in zip(classes, np.split(by_class, starts[1:]), strict=True) if c >= 0]
    share = -(-len(labels) // len(members))
    mixed = [own[_native.shuffled(len(own), seed, n, 0, len(own))] for n, own in enumerate(members)]

    def order(epoch: int) -> Numbers:
        turns = np.arange(epoch * share, (epoch + 1) * share)
        return np.concatenate([own[turns % len(own)] for own in mixed])

    return order
