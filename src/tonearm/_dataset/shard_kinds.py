"""Choosing shards that stand for all the others, from their names and their index alone."""

import itertools
import math
import re

from tonearm._sources.tfrecord import TFRecordSource

# How many shards are looked at even though they seem to be of one kind.
_LOCAL_SHARDS = 128
_REMOTE_SHARDS = 24
_MIN_SHARDS = 8
_MAX_BYTES = 16 << 20
# Shards that seem to differ may take this many times as much.
_ALLOWANCE_FOR_KINDS = 4
_NUMBER = re.compile(r"\d+")


def representative_shards(table: TFRecordSource) -> list[int]:
    """Every shard that has records or, if they are too many, some of each kind."""
    filled = [number for number in range(len(table.shards)) if table.records_of(number)]
    affordable = max(_MAX_BYTES * len(table) // max(table.bytes, 1), _MIN_SHARDS)
    most = min(_LOCAL_SHARDS if table.is_local else _REMOTE_SHARDS, affordable)
    if len(filled) <= most:
        return filled
    kinds: dict[tuple[object, ...], list[int]] = {}
    for number in filled:
        kinds.setdefault(_kind_of(table, number), []).append(number)
    most = max(most, min(len(kinds), _ALLOWANCE_FOR_KINDS * most))
    # One of each kind in turn, beginning with the rarest, which an even spread would miss.
    queues = [_ends_first(shards, most) for shards in sorted(kinds.values(), key=len)]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*queues))
    return sorted([number for number in turns if number is not None][:most])


def _ends_first(shards: list[int], most: int) -> list[int]:
    """A shard that was added later is usually the last."""
    return list(dict.fromkeys([shards[-1], *shards[:: len(shards) // most + 1]]))


def _kind_of(table: TFRecordSource, number: int) -> tuple[object, ...]:
    """The path without its numbers, and roughly how many records there are and how long."""
    records = table.records_of(number)
    _, _, start, first_end = table.native.locate(records[0])
    _, _, last_start, end = table.native.locate(records[-1])
    mean = max((end - start) / len(records), 1)
    # Records of one length can be told apart by a few bytes, such as those of another key.
    is_even = max(abs(first_end - start - mean), abs(end - last_start - mean)) <= 2
    length = round(mean / 4) if is_even and len(records) > 2 else round(math.log2(mean))
    name = _NUMBER.sub("", str(table.shards[number].path))
    return name, is_even, length, len(records).bit_length() // 2
