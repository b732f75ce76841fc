import gzip
import shutil
import zlib

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches
from support.images import textured
from support.records import flipped, image_row, small_rows, write_records
from tonearm._records import compression
from tonearm._records.compression import failed_in_trailer
from tonearm._records.examples import encode_record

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


@pytest.mark.parametrize(
    ("compress", "position", "is_in_trailer"),
    [
        pytest.param(gzip.compress, -8, True, id="gzip checksum"),
        pytest.param(gzip.compress, -4, True, id="gzip length"),
        pytest.param(zlib.compress, -4, True, id="zlib checksum"),
        pytest.param(gzip.compress, 2, False, id="gzip header"),
        pytest.param(zlib.compress, 1, False, id="zlib header"),
        pytest.param(gzip.compress, 11, False, id="gzip block length"),
        pytest.param(zlib.compress, 3, False, id="zlib block length"),
    ],
)
def test_zlibs_own_errors_show_whether_only_the_trailer_is_damaged(
    compress, position, is_in_trailer
):
    stored = compress(FIRST, 0)
    with pytest.raises(zlib.error) as caught:
        # These window bits take either header.
        zlib.decompressobj(47).decompress(flipped(stored, position % len(stored)))
    assert failed_in_trailer(caught.value) == is_in_trailer


@pytest.fixture
def no_room(cache, monkeypatch):
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", "100")
    monkeypatch.setattr(compression, "SPACING", 50_000)


def _members(data, size):
    return b"".join(gzip.compress(data[at : at + size]) for at in range(0, len(data), size))


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        zlib.compress,
        lambda data: zlib.compress(data, 0),
        lambda data: _members(data, 70_001) + bytes(512),
    ],
    ids=["gzip", "zlib", "stored", "members"],
)
def test_a_set_too_large_for_the_cache_is_streamed(tmp_path, cache, no_room, compress):
    images = [textured(40, 40, seed=n) for n in range(700)]
    plain = write_records(tmp_path / "plain", (image_row(p, n) for n, p in enumerate(images)))
    (tmp_path / "packed").write_bytes(compress(plain.read_bytes()))
    streamed, usual = tonearm.Dataset(tmp_path / "packed"), tonearm.Dataset(plain)
    (points,) = cache.glob("*.points")
    assert points.stat().st_size > 5 * 32768
    assert not list(cache.glob("*.records"))
    for shuffle in (False, "blocks"):
        assert_same_batches(*(tonearm.Loader(d, 50, shuffle=shuffle) for d in (streamed, usual)))
    for record in range(0, 700, 37):
        np.testing.assert_array_equal(streamed[record][0], images[record])


def test_a_full_shuffle_of_a_streamed_set_names_the_space_and_works_once_there_is_room(
    tmp_path, no_room, monkeypatch
):
    path = write_records(tmp_path / "a.gz", [image_row(textured(400, 400))])
    with pytest.raises(tonearm.UsageError, match=r'about 0\.5 MB.*shuffle="blocks"'):
        tonearm.Loader(tonearm.Dataset(path), 1, shuffle=True)
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", "0.6 MB")
    assert len(list(tonearm.Loader(tonearm.Dataset(path), 1, shuffle=True))) == 1


def test_a_set_that_only_outgrows_the_cache_when_inflated_is_streamed(tmp_path, cache, monkeypatch):
    path = write_records(tmp_path / "a.gz", small_rows(1) * 20_000)
    usage = shutil.disk_usage(cache)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert tonearm.Dataset(path).labels.tolist() == [0] * 20_000
    assert {path.suffix for path in cache.iterdir()} - {".lease"} == {".index", ".points"}


def test_a_cut_stream_with_no_room_to_salvage_it_says_so(tmp_path, no_room):
    (tmp_path / "a.gz").write_bytes(gzip.compress(FIRST + SECOND)[:-30])
    with pytest.raises(tonearm.TonearmError, match=r"cut short.*TONEARM_CACHE_LIMIT"):
        tonearm.Dataset(tmp_path / "a.gz", on_error="skip")
