"""Damage gives an error that finds it, and never wrong data."""

import bisect
import gzip
import pickle
import zlib

import pytest

import tonearm
from support.batches import indices_of
from support.records import damage_record, flipped, record_offsets, small_rows, write_records
from tonearm import _native
from tonearm._records.examples import encode_record

SOUND = b"".join(map(encode_record, small_rows(4)))
OFFSETS = record_offsets(SOUND)
# Every byte of the framing, and every seventh of the rest.
POSITIONS = [n for n in range(len(SOUND)) if n % 7 == 0 or any(-5 <= n - at < 13 for at in OFFSETS)]


def load_all(path):
    return [label for _, labels in tonearm.Loader(tonearm.Dataset(path), 3) for label in labels]


def stream_all(path):
    return [row["label"][0] for row in tonearm.read_examples(path)]


def assert_found(read, path, position):
    record = bisect.bisect(OFFSETS, position) - 1
    with pytest.raises(tonearm.RecordError) as caught:
        read(path)
    error = caught.value
    assert (error.shard, error.record, error.offset) == (str(path), record, OFFSETS[record])
    assert f"{path}: record {record} (byte {OFFSETS[record]:,}" in str(error)


@pytest.mark.parametrize("read", [load_all, stream_all])
def test_a_flipped_byte_is_found(tmp_path, read):
    path = tmp_path / "a.tfrecord"
    for position in POSITIONS:
        path.write_bytes(flipped(SOUND, position))
        assert_found(read, path, position)


@pytest.mark.parametrize("read", [load_all, stream_all])
def test_a_cut_inside_a_record_is_found(tmp_path, read):
    path = tmp_path / "a.tfrecord"
    for length in set(POSITIONS) - set(OFFSETS):
        path.write_bytes(SOUND[:length])
        assert_found(read, path, length)


@pytest.mark.parametrize("read", [load_all, stream_all])
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_compressed_damage_never_passes(tmp_path, read, compress):
    path, packed = tmp_path / "a.tfrecord", compress(SOUND)
    for position in [*range(1, 20), *range(20, len(packed), 7), *range(len(packed))[-10:]]:
        path.write_bytes(packed[:position])
        with pytest.raises(tonearm.RecordError):
            read(path)
        path.write_bytes(flipped(packed, position))
        try:
            labels = read(path)
        except tonearm.RecordError:
            continue
        # Some bytes, such as GZIP's time stamp, mean nothing.
        assert labels == [0, 1, 2, 3]


def surviving(path):
    loader = tonearm.Loader(tonearm.Dataset(path, on_error="skip"), 3, fields=("label", "index"))
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        pairs = [pair for batch in loader for pair in zip(*batch, strict=True)]
    assert all(label == index for label, index in pairs)
    return [index for _, index in pairs], loader.skipped


def test_skipping_loses_only_the_flipped_record_and_keeps_all_numbers(tmp_path):
    path = tmp_path / "a.tfrecord"
    for position in POSITIONS:
        path.write_bytes(flipped(SOUND, position))
        record = bisect.bisect(OFFSETS, position) - 1
        assert surviving(path) == ([n for n in range(4) if n != record], [record])


def test_skipping_survives_bytes_missing_from_the_middle(tmp_path):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(SOUND[: OFFSETS[1] + 50] + SOUND[OFFSETS[1] + 90 :])
    assert surviving(path) == ([0, 2, 3], [1])


def test_skipping_keeps_what_came_before_a_cut_in_a_stream(tmp_path):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(gzip.compress(SOUND, 0)[:-60])
    assert surviving(path) == ([0, 1, 2], [3])


def test_the_error_names_the_stored_file_and_both_numbers(tmp_path):
    write_records(tmp_path / "a-0.tfrecord", small_rows(3))
    damage_record(write_records(tmp_path / "a-1.tfrecord", small_rows(3, first=3)), 2)
    with pytest.raises(tonearm.RecordError, match=r"a-1.*record 2 .*small5.png, index 5") as caught:
        tonearm.Dataset(tmp_path)[5]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.record, copy.filename, str(copy)) == (2, "small5.png", str(caught.value))


def test_a_stored_name_cannot_drive_the_terminal(tmp_path):
    rows = [row | {"filename": "\x1b[2Jname"} for row in small_rows(2)]
    damage_record(path := write_records(tmp_path / "a.tfrecord", rows), 1)
    with pytest.raises(tonearm.RecordError, match=r"\\x1b\[2Jname"):
        tonearm.Dataset(path)[1]


def test_a_shard_with_a_damaged_start_is_not_taken_for_a_side_file(tmp_path):
    (tmp_path / "cats").write_bytes(SOUND)
    (tmp_path / "dogs").write_bytes(flipped(SOUND, 0))
    with pytest.raises(tonearm.RecordError, match="dogs: record 0"):
        tonearm.Dataset(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.write_bytes(SOUND[:-9]), "cut short since it was opened"),
        (lambda path: write_records(path, small_rows(4, first=1)), "changed since it was opened"),
        (lambda path: path.unlink(), "cannot be opened"),
    ],
)
def test_a_shard_that_changes_after_opening_is_noticed(tmp_path, change, message):
    (path := tmp_path / "a.tfrecord").write_bytes(SOUND)
    data = tonearm.Dataset(path)
    change(path)
    with pytest.raises(tonearm.RecordError, match=message):
        indices_of(tonearm.Loader(data, 4))


@pytest.mark.parametrize("read", [load_all, stream_all])
def test_a_broken_example_under_a_good_checksum_is_an_error(tmp_path, read):
    (path := tmp_path / "a").write_bytes(_native.frame(SOUND[12:100]))
    with pytest.raises(tonearm.RecordError, match="not a well-formed"):
        read(path)
