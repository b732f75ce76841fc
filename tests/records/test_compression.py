import gzip
import shutil
import zlib

import pytest

import tonearm
from support.records import small_rows, write_records
from tonearm._records.writer import encode_record

FIRST, SECOND = (b"".join(map(encode_record, small_rows(4, first))) for first in (0, 4))


@pytest.mark.parametrize(
    "data",
    [
        FIRST + SECOND,
        gzip.compress(FIRST + SECOND),
        gzip.compress(FIRST[:100]) + gzip.compress(b"") + gzip.compress(FIRST[100:] + SECOND),
        gzip.compress(FIRST + SECOND) + bytes(512),
        zlib.compress(FIRST + SECOND),
        zlib.compress(FIRST + SECOND, 0, wbits=9),
        zlib.compress(FIRST) + zlib.compress(SECOND),
    ],
    ids=["plain", "gzip", "gzip members", "padded", "zlib", "stored zlib", "zlib streams"],
)
@pytest.mark.parametrize("name", ["no-suffix", "misleading.gz"])
def test_content_decides_the_compression(tmp_path, data, name):
    (tmp_path / name).write_bytes(data)
    assert [label for _, label in tonearm.Dataset(tmp_path)] == list(range(8))
    assert [row["label"][0] for row in tonearm.read_examples(tmp_path)] == list(range(8))


@pytest.mark.parametrize("magic", [b"\x1f\x8b", b"\x78\x9c", b"\x78\x01"])
def test_a_length_that_spells_a_magic_number_is_still_plain(tmp_path, magic):
    length = int.from_bytes(magic, "little")
    rows = ({"a": bytes(length - spare)} for spare in range(30))
    row = next(row for row in rows if encode_record(row).startswith(magic))
    (read,) = tonearm.read_examples(write_records(tmp_path / "a", [row]))
    assert read == {"a": [row["a"]]}


def test_a_stream_that_inflates_to_many_chunks_is_read_whole(tmp_path):
    rows = [{"a": bytes(700_000), "n": n} for n in range(9)]
    read = tonearm.read_examples(write_records(tmp_path / "a.gz", rows))
    assert [(len(row["a"][0]), row["n"][0]) for row in read] == [(700_000, n) for n in range(9)]


def test_too_little_room_to_inflate_names_the_space_and_leaves_nothing(
    tmp_path, cache, monkeypatch
):
    path = write_records(tmp_path / "a.gz", [{"image": bytes(500_000)}])
    usage = shutil.disk_usage(cache)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(tonearm.TonearmError, match=r"(?s)about 0\.5 MB.*TONEARM_CACHE_DIR"):
        tonearm.Dataset(path)
    assert list(cache.iterdir()) == []
