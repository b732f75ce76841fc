"""Small sets stay in memory from their second epoch, and neighbours are read together."""

import gc
import os
from pathlib import Path

import pytest

import tonearm
from support.batches import assert_same_batches, indices_of
from support.records import damage_record, small_rows, write_records
from tonearm import _native
from tonearm._dataset.dataset import split_of

COUNT = 640
counts_reads = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs /proc/self/io")


@pytest.fixture(scope="module")
def rows():
    return small_rows(COUNT)


@pytest.fixture
def folder(tmp_path, rows):
    write_records(tmp_path / "set/a.tfrecord", rows[:300])
    write_records(tmp_path / "set/b.tfrecord", rows[300:])
    return tmp_path / "set"


def loader_of(data, shuffle=True):
    return tonearm.Loader(data, 64, "flip", shuffle=shuffle, fields=("image", "index"), threads=2)


def reads_in_epochs(loader, epochs):
    """The read calls that each epoch makes."""

    def so_far():
        return int(Path("/proc/self/io").read_text().partition("syscr:")[2].split()[0])

    counts = []
    for _ in range(epochs):
        before = so_far()
        assert len(indices_of(loader)) == COUNT
        counts.append(so_far() - before)
    return counts


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_epoch_is_the_same_as_from_the_files(folder, monkeypatch, shuffle):
    loader = loader_of(tonearm.Dataset(folder), shuffle)
    resident = [batch for _ in range(4) for batch in loader]
    monkeypatch.setenv("TONEARM_RESIDENT_BYTES", "0")
    loader = loader_of(tonearm.Dataset(folder), shuffle)
    assert_same_batches(resident, [batch for _ in range(4) for batch in loader])


@counts_reads
def test_the_third_epoch_reads_nothing(folder):
    first, second, third = reads_in_epochs(loader_of(tonearm.Dataset(folder)), 3)
    assert min(first, second) > COUNT * 0.9
    assert third < COUNT / 10


@counts_reads
def test_neighbours_are_read_together(folder):
    assert reads_in_epochs(loader_of(tonearm.Dataset(folder), shuffle=False), 1)[0] < COUNT / 5


@counts_reads
def test_the_bound_holds_for_all_sets_together_until_one_is_dropped(folder, monkeypatch):
    size = sum(path.stat().st_size for path in folder.iterdir()) + 64 * COUNT
    # Sets that other tests keep open count too, so the bound is found by raising it.
    one, other = (loader_of(tonearm.Dataset(folder)) for _ in range(2))
    gc.collect()
    low, high = 0, 1 << 30
    table = split_of(tonearm.Dataset(folder)).source.native
    while high - low > 1:
        middle = (low + high) // 2
        fits = _native.ResidentRecords.within(table, middle) is not None
        low, high = (low, middle) if fits else (middle, high)
    assert high >= size
    monkeypatch.setenv("TONEARM_RESIDENT_BYTES", str(high + size - 1))
    assert reads_in_epochs(one, 3)[-1] < COUNT / 10
    assert reads_in_epochs(other, 3)[-1] > COUNT * 0.9
    del one
    gc.collect()
    assert reads_in_epochs(other, 2)[-1] < COUNT / 10


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda path: damage_record(path, 7), "record 7 .*the checksum does not match"),
        (lambda path: os.truncate(path, 1000), "cut short"),
        (lambda path: write_records(path, small_rows(340)), "changed since it was opened"),
        (lambda path: path.unlink(), "cannot be opened"),
    ],
)
def test_a_change_to_a_resident_shard_is_reported(folder, change, problem):
    loader = loader_of(tonearm.Dataset(folder))
    reads = [indices_of(loader) for _ in range(3)]
    assert sorted(reads[-1]) == list(range(COUNT))
    change(folder / "b.tfrecord")
    with pytest.raises(tonearm.RecordError, match=problem):
        list(loader)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_damaged_record_is_skipped_alone_in_every_epoch(folder, shuffle):
    damage_record(folder / "a.tfrecord", 70)
    loader = loader_of(tonearm.Dataset(folder, on_error="skip"), shuffle)
    for _ in range(3):
        with pytest.warns(tonearm.TonearmWarning, match="record 70 "):
            assert set(range(COUNT)) - set(indices_of(loader)) == {70}
