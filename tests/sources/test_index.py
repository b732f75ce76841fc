"""The format in which the cache keeps where a container's records lie."""

from pathlib import Path

import pytest

from support.records import flipped
from tonearm._sources.index import decode_table, encode_table

STORED = (Path(__file__).parents[1] / "fixtures" / "table-v1.table").read_bytes()


def test_version_1_is_read_and_written_as_it_was():
    index = decode_table(STORED)
    ranges = index.ranges["image"]
    assert (index.count, ranges.encoding, ranges.sizes.tolist()) == (3, "snappy", [70, 0, 90])
    assert (ranges.starts.tolist(), ranges.skips.tolist()) == ([21, 0, 21], [4, 0, 78])
    assert [index.columns["label"].row(n).tolist() for n in range(3)] == [[2], [], [0]]
    assert list(index.columns["text"].strings()) == [b"a", b"", "é".encode()]
    assert b"".join(encode_table(index)) == STORED


@pytest.mark.parametrize("place", range(0, len(STORED), 37))
def test_one_that_is_damaged_or_cut_is_not_used(place):
    assert decode_table(flipped(STORED, place)) is decode_table(STORED[:place]) is None
