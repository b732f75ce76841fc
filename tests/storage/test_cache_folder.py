"""The cache's bound, its commands, and the index that is kept with a set."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tonearm
from support.batches import run_python
from support.cli import tonearm_command
from support.records import small_rows, write_records
from tonearm import _native

FIXTURES = Path(__file__).parents[1] / "fixtures"


def cache_command(action):
    return json.loads(tonearm_command("cache", action, "--json").stdout)


def test_the_cache_is_listed_and_cleared_except_for_what_is_in_use(tmp_path, cache):
    (cache / "notes.index").write_text("the user's own")
    tonearm.Dataset(write_records(tmp_path / "idle/a.gz", small_rows(5)))
    busy = tonearm.Dataset(write_records(tmp_path / "busy/a.gz", small_rows(5)))
    listed = cache_command("list")
    assert [Path(one["source"]).name for one in listed["sets"]] == ["busy", "idle"]
    # Each holds at least its inflated copy.
    inflated = write_records(tmp_path / "plain", small_rows(5)).stat().st_size
    assert min(one["bytes"] for one in listed["sets"]) > inflated
    assert cache_command("clear") == {
        "freed": listed["sets"][1]["bytes"],
        "in_use": listed["sets"][0]["bytes"],
    }
    assert [label for _, label in busy] == list(range(5))
    del busy
    cache_command("clear")
    assert [path.name for path in cache.iterdir()] == ["notes.index"]


def test_the_entries_used_longest_ago_make_way(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", "0.1 MB")
    shards = {name: write_records(tmp_path / name / "a.gz", small_rows(100)) for name in "abcdef"}
    for name in "abacadaeaf":
        tonearm.Dataset(shards[name])
    listed = cache_command("list")
    assert listed["bytes"] <= listed["limit"] == 100_000
    assert {"a", "f"} <= {Path(one["source"]).name for one in listed["sets"]} <= set("adef")


def test_a_limit_that_is_no_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", "plenty")
    with pytest.raises(tonearm.UsageError, match="TONEARM_CACHE_LIMIT"):
        tonearm.Dataset(write_records(tmp_path / "a", small_rows(1)))


def test_processes_that_start_together_scan_each_shard_once(tmp_path):
    for number in range(8):
        write_records(tmp_path / f"{number}.tfrecord", small_rows(3))
    code = """
        import os, sys, time, tonearm
        from tonearm import _native
        real = _native.scan
        _native.scan = lambda *a: os.write(1, b".") and time.sleep(0.5) or real(*a)
        assert len(tonearm.Dataset(sys.argv[1])) == 24
        """
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: run_python(code, tmp_path), range(3)))
    assert "".join(result.stdout + result.stderr for result in results) == "." * 8


def test_index_serves_a_local_set_too_and_passes_over_damaged_shards(tmp_path, cache, monkeypatch):
    sound = write_records(tmp_path / "a.tfrecord", small_rows(5))
    cut = write_records(tmp_path / "b.tfrecord", small_rows(5))
    cut.write_bytes(cut.read_bytes()[:-9])
    assert "b.tfrecord: record 4" in tonearm_command("index", tmp_path, status=1).stderr
    assert [path.name for path in (tmp_path / ".tonearm").iterdir()] == ["a.tfrecord.index"]
    shutil.rmtree(cache)
    monkeypatch.setattr(_native, "scan", None)
    assert tonearm.Dataset(sound).labels.tolist() == list(range(5))


def test_a_version_1_index_is_used(server, tmp_path, monkeypatch):
    """Users' kept indexes depend on this fixture. Never regenerate it."""
    shutil.copytree(FIXTURES / "index-v1", tmp_path / "set")
    monkeypatch.setattr(_native, "scan", None)
    assert [label for _, label in tonearm.Dataset(f"{server.url}/set")] == [0, 1, 2]


def test_a_damaged_index_is_passed_over(server, tmp_path):
    shutil.copytree(FIXTURES / "index-v1", tmp_path / "set")
    kept = tmp_path / "set/.tonearm/a.tfrecord.index"
    kept.write_bytes(kept.read_bytes()[:-7] + bytes(7))
    assert [label for _, label in tonearm.Dataset(f"{server.url}/set")] == [0, 1, 2]
