"""Leases, a full cache, no home folder, and too few file descriptors."""

import os
import pickle
import pwd
import resource
import shutil
from contextlib import contextmanager

import pytest

import tonearm
from support.batches import run_python
from support.records import small_rows, write_records
from tonearm._audit.indexing import clear_cache, list_cache
from tonearm._records import indexing
from tonearm._storage import cache as cache_module


@pytest.mark.parametrize("opened_before", [False, True])
def test_an_entry_is_leased_from_the_moment_it_is_indexed(tmp_path, opened_before):
    shards = [write_records(tmp_path / f"{n}.tfrecord.gz", small_rows(5)) for n in range(3)]
    if opened_before:
        tonearm.Dataset(tmp_path)
    indexed = []
    for found in indexing.index_shards(shards):
        clear_cache()
        indexed.append(found)
    assert clear_cache().freed == 0
    assert all(shard.local_path.stat().st_size == index.offsets[-1] for shard, index in indexed)


def test_a_lease_ends_with_its_own_dataset(tmp_path):
    first, second = (
        tonearm.Dataset(write_records(tmp_path / name / "a.gz", small_rows(5))) for name in "ab"
    )
    copy = pickle.loads(pickle.dumps(second))
    del first, second
    clear_cache()
    assert [one.source for one in list_cache().sets] == [str(tmp_path / "b")]
    assert copy.labels.tolist() == list(range(5))


def test_the_leases_of_a_killed_process_are_cleared(tmp_path, cache):
    code = "import os, sys, tonearm; data = tonearm.Dataset(sys.argv[1]); os._exit(0)"
    run_python(code, write_records(tmp_path / "a.gz", small_rows(5)))
    assert list(cache.glob("*.lease"))
    clear_cache()
    assert not list(cache.iterdir())


def test_open_datasets_share_one_descriptor(tmp_path):
    shards = [write_records(tmp_path / str(n) / "a.gz", small_rows(2)) for n in range(20)]
    before = len(os.listdir("/dev/fd"))
    held = [tonearm.Dataset(shard) for shard in shards]
    assert len(os.listdir("/dev/fd")) <= before + 1
    assert clear_cache().freed == 0
    assert all(data[1][1] == 1 for data in held)


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_running_out_of_descriptors_is_not_blamed_on_the_cache(tmp_path, name):
    data = tonearm.Dataset(write_records(tmp_path / name, small_rows(5)))
    assert data[0][1] == 0
    with pytest.raises(tonearm.TonearmError, match="ulimit -n") as raised, no_descriptors():
        data[3]
    assert "cache's" not in str(raised.value)
    assert data[3][1] == 3


@pytest.mark.parametrize("limit", ["full", "1"])
def test_a_full_cache_is_not_listed_for_each_shard(tmp_path, cache, monkeypatch, limit):
    one = write_records(tmp_path / "one", small_rows(1))
    for name in "ab":
        (tmp_path / name).mkdir()
        for number in range(300):
            shutil.copy(one, tmp_path / name / f"{number}.tfrecord")
    tonearm.Dataset(tmp_path / "a")
    full = list_cache().bytes
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", str(full) if limit == "full" else limit)
    listings, real = [], cache_module.cached_files
    monkeypatch.setattr(cache_module, "cached_files", lambda: listings.append(1) or real())
    assert len(tonearm.Dataset(tmp_path / "b")) == 300
    assert len(listings) < 40
    assert list_cache().bytes < full * 1.05


@pytest.fixture
def _no_home(monkeypatch, tmp_path):
    def unknown(user):
        raise KeyError(user)

    monkeypatch.setattr(pwd, "getpwuid", unknown)
    for name in ("HOME", "XDG_CACHE_HOME", "TONEARM_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_no_home")
@pytest.mark.parametrize("chosen", ["", "~/cache"])
def test_with_no_home_folder_plain_shards_open_with_a_warning(tmp_path, monkeypatch, chosen):
    monkeypatch.setenv("TONEARM_CACHE_DIR", chosen)
    with pytest.warns(tonearm.TonearmWarning, match="no home folder.*TONEARM_CACHE_DIR"):
        assert len(tonearm.Dataset(write_records(tmp_path / "a.tfrecord", small_rows(5)))) == 5
    with pytest.raises(tonearm.TonearmError, match=r"no home folder\.\nSet TONEARM_CACHE_DIR"):
        tonearm.Dataset(write_records(tmp_path / "b.gz", small_rows(5)))
    with pytest.raises(tonearm.UsageError, match="no home folder"):
        tonearm.Writer("~/a.tfrecord")
    assert (list_cache().bytes, clear_cache().freed) == (0, 0)
    assert sorted(os.listdir()) == ["a.tfrecord", "b.gz"]
