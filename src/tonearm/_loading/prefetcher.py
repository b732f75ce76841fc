"""Fetching an epoch's records ahead of the threads that decode them."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from tonearm import _native
from tonearm._loading.order import Draw, EpochOrder
from tonearm._records.features import Numbers
from tonearm._records.fetch.fetcher import Fetched, PendingRead
from tonearm._sources.tfrecord import TFRecordSource


@dataclass(frozen=True)
class BatchReads:
    """What one batch waits for."""

    frames: list[_native.Frames]
    # Which of those holds each record.
    holders: Numbers
    # The rest came for earlier batches, which are waited for first.
    reads: list[PendingRead]

    @property
    def new_bytes(self) -> int:
        return sum(read.frames.size() for read in self.reads)

    def is_done(self) -> bool:
        return all(read.is_done() for read in self.reads)

    def wait(self) -> Fetched:
        for read in self.reads:
            read.wait()
        return self.frames, self.holders


def needs_prefetcher(table: TFRecordSource, order: EpochOrder) -> bool:
    return not table.is_local or order.shuffle == "blocks"


class Prefetcher:
    def __init__(
        self, table: TFRecordSource, order: EpochOrder, world_size: int, job: _native.Job
    ) -> None:
        self._uncached = job.uncached
        self._fetcher = table.fetcher(in_bulk=True)
        self._order = order
        # In order, ranks would each fetch the others' records too. A stream has to anyway.
        in_long_reads = order.shuffle is False and (world_size == 1 or table.is_streamed)
        self._by_blocks = order.shuffle == "blocks" or in_long_reads
        # A block for each of this rank's lanes, and for lanes that it shares with its neighbours.
        lanes = len(_native.LANE_OF) // world_size if order.shuffle else 0
        self._max_blocks = lanes + lanes // 4 + 8 if order.shuffle else 2
        self._blocks: OrderedDict[int, _native.Frames] = OrderedDict()

    def request(self, draw: Draw) -> BatchReads:
        if not self._by_blocks:
            read = self._fetcher.request(
                self._uncached(draw.records), scattered=self._order.shuffle is True
            )
            return BatchReads([read.frames], np.zeros_like(draw.records), [read])
        distinct, holders = np.unique(draw.places // self._order.block_length, return_inverse=True)
        numbers, blocks, reads = distinct.tolist(), self._blocks, []
        for number in numbers:
            if number in blocks:
                blocks.move_to_end(number)
            else:
                reads.append(self._fetcher.request(self._uncached(self._order.block(number))))
                blocks[number] = reads[-1].frames
        while len(blocks) > max(self._max_blocks, len(numbers)):
            blocks.popitem(last=False)
        return BatchReads([blocks[number] for number in numbers], holders, reads)

    def close(self) -> None:
        self._fetcher.close()
