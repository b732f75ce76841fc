"""A table's labels from its shards' indexes, so that no record need be fetched for them."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._parallel import ordered_map
from tonearm._records.features import Numbers
from tonearm._records.index.cache_entry import read_entry
from tonearm._records.index.index_file import Index
from tonearm._records.index.kept_index import read_kept_index
from tonearm._records.index.label_rows import ShardLabels, decode_labels
from tonearm._records.shard import Shard

_THREADS = 8


@dataclass(frozen=True)
class KeptLabels:
    # The features that every shard's index has.
    keys: frozenset[str]
    rows: list[bytes]
    row_numbers: npt.NDArray[np.uint32]

    def batch(self, job: _native.Job, records: Numbers) -> _native.Batch:
        """The batch that `job` would make by reading these records. It may have only columns."""
        used, numbers = np.unique(self.row_numbers[records], return_inverse=True)
        return _native.batch_of_rows(job, records, [self.rows[n] for n in used.tolist()], numbers)


def kept_labels(indexed: Iterable[tuple[Shard, Index]]) -> KeptLabels | None:
    """None unless every shard that has records has them."""
    filled = (pair for pair in indexed if len(pair[1].checksums))
    keys: frozenset[str] | None = None
    rows: dict[bytes, int] = {}
    numbers = []
    found = ordered_map(_labels_of, filled, _THREADS, "tonearm-index", ahead=_THREADS, wait=False)
    with closing(found):
        for labels in found:
            if labels is None:
                return None
            keys = labels.keys if keys is None else keys & labels.keys
            places = np.array([rows.setdefault(row, len(rows)) for row in labels.rows], np.uint32)
            numbers.append(places[labels.row_numbers])
    return KeptLabels(keys, list(rows), np.concatenate(numbers)) if keys else None


def _labels_of(indexed: tuple[Shard, Index]) -> ShardLabels | None:
    """They count only in an index that has the offset and the checksum of every record."""
    shard, index = indexed
    held = read_entry(shard.entry)
    # The cache's copy may be older than the last `tonearm index`.
    if not (held and held[0].labels and held[0].equals(index)) and not shard.compression:
        held = read_kept_index(shard.path)
    if held is None or index.damage or not held[0].equals(index):
        return None
    return decode_labels(held[0].labels, len(index.checksums))
