"""Renumbering labels shard by shard, for sets that number their classes differently."""

from collections.abc import Mapping, Sequence

import numpy as np

from tonearm._failures import BadRecord, FailureKind
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING


class LabelMaps:
    def __init__(self, starts: Sequence[int], maps: Sequence[Mapping[int, int]]) -> None:
        """For each shard: its first record, and the new label for each of its own."""
        self._starts = np.array(starts, np.int64)
        self._stride = max((label for one in maps for label in one), default=0) + 1
        # One sorted table serves all shards, so that a batch takes one search.
        entries = [
            (shard * self._stride + label, one[label])
            for shard, one in enumerate(maps)
            for label in sorted(one)
        ]
        # No search goes past this last entry.
        entries.append((len(maps) * self._stride, MISSING))
        self._keys, self._labels = np.array(entries, np.int64).T.copy()

    def renumber(self, labels: Numbers, records: Numbers) -> tuple[Numbers, dict[int, BadRecord]]:
        """The new labels, and the problem with each slot whose label is not in its shard's map."""
        shards = np.searchsorted(self._starts, records, "right") - 1
        in_range = (labels >= 0) & (labels < self._stride)
        keys = shards * self._stride + np.where(in_range, labels, 0)
        found = np.searchsorted(self._keys, keys)
        is_mapped = in_range & (self._keys[found] == keys)
        problems = {
            slot: BadRecord(
                FailureKind.LABEL,
                f"its label, {labels[slot]}, has no name in its own set, and the sets are joined "
                "by class name",
            )
            for slot in np.flatnonzero(~is_mapped & (labels != MISSING)).tolist()
        }
        return np.where(is_mapped, self._labels[found], MISSING), problems
