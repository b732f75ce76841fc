import gzip
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tonearm
from support.batches import run_python
from support.records import small_rows, write_records

VALUES = st.one_of(
    st.lists(st.binary(max_size=200)),
    st.lists(st.integers(-(2**63), 2**63 - 1)),
    st.lists(st.floats(width=32, allow_nan=False)),
)


@given(st.lists(st.dictionaries(st.text(max_size=8), VALUES, max_size=4), max_size=4))
def test_records_read_back_as_written(tmp_path, rows):
    read = tonearm.read_examples(write_records(tmp_path / "a.tfrecord", rows))
    assert [{key: list(values) for key, values in row.items()} for row in read] == rows


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("é", [b"\xc3\xa9"]),
        (bytearray(b"a\0"), [b"a\0"]),
        ([b"a\0", "b"], [b"a\0", b"b"]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        (True, np.array([1])),
        (np.uint8(200), np.array([200])),
        (np.arange(4, dtype=np.int16).reshape(2, 2).T, np.array([0, 2, 1, 3])),
        ([[1, 2], [3, 4]], np.array([1, 2, 3, 4])),
        ([1, 2.5], np.array([1, 2.5], np.float32)),
        (2.0, np.array([2], np.float32)),
        (np.empty(0), np.empty(0, np.float32)),
        ([], []),
    ],
)
def test_values_are_stored_by_their_type(tmp_path, value, stored):
    (row,) = tonearm.read_examples(write_records(tmp_path / "a.tfrecord", [{"a": value}]))
    assert type(row["a"]) is type(stored)
    np.testing.assert_array_equal(row["a"], stored, strict=True)


@pytest.mark.parametrize(
    "value", [None, {"b": 1}, [1, "a"], 2**63, np.uint64(2**63), 1e300, 1j, [[1], [2, 3]]]
)
def test_a_value_that_cannot_be_stored_names_its_feature(tmp_path, value):
    with pytest.raises(tonearm.UsageError, match="'odd'"):
        write_records(tmp_path / "a.tfrecord", [{"odd": value}])


@pytest.mark.parametrize(
    ("suffix", "inflate"), [("gz", gzip.decompress), ("zlib", zlib.decompress)]
)
def test_the_suffix_chooses_the_compression(tmp_path, suffix, inflate):
    plain = write_records(tmp_path / "a.tfrecord", small_rows(3))
    packed = write_records(tmp_path / f"a.tfrecord.{suffix}", small_rows(3))
    assert inflate(packed.read_bytes()) == plain.read_bytes()


def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", small_rows(2))
    before = path.read_bytes()
    with pytest.raises(tonearm.UsageError):
        write_records(path, [*small_rows(5), {"a": None}])
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_full_disk_publishes_nothing_even_if_the_error_is_swallowed(tmp_path):
    result = run_python(
        """
        import resource, sys, tonearm
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with tonearm.Writer(sys.argv[1]) as writer:
            try:
                for _ in range(100):
                    writer.write({"a": bytes(3000)})
            except tonearm.TonearmError as error:
                print(error)
        """,
        tmp_path / "a.tfrecord",
    )
    assert "cannot be written" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_closed_writer_refuses_records(tmp_path):
    writer = tonearm.Writer(tmp_path / "a.tfrecord")
    writer.close()
    with pytest.raises(tonearm.UsageError, match="closed"):
        writer.write({"a": 1})


def test_a_writer_that_is_never_closed_says_so(tmp_path):
    writer = tonearm.Writer(tmp_path / "a.tfrecord")
    with pytest.warns(tonearm.TonearmWarning, match="never closed"):
        del writer
    assert list(tmp_path.iterdir()) == []


def test_writing_through_a_link_changes_its_target(tmp_path):
    (tmp_path / "link").symlink_to(target := tmp_path / "target")
    write_records(tmp_path / "link", small_rows(2))
    assert len(tonearm.Dataset(target)) == 2


def test_a_url_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tonearm.UsageError, match="local path"):
        tonearm.Writer("s3://bucket/a.tfrecord")
