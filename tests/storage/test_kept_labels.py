"""Labels are kept with the index, so a remote set is not fetched for them."""

import base64
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.cli import tonearm_command
from support.records import damage_record, small_rows, write_records
from tonearm._records.index_file import decode_index, decode_labels, encode_index
from tonearm._sources import source

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def no_pass(monkeypatch):
    """Once it is called, any pass over the records' features fails."""
    return lambda: monkeypatch.setattr(source.Source, "_scan", None)


def rewrite_labels(shard, change):
    path = shard.parent / ".tonearm" / f"{shard.name}.index"
    index, notes = decode_index(path.read_bytes())
    path.write_bytes(encode_index(index._replace(labels=change(index.labels)), notes))


def test_a_packed_set_gives_its_labels_with_no_request(server, packed):
    local, remote = tonearm.Dataset(packed), tonearm.Dataset(f"{server.url}/set")
    server.targets.clear()
    assert remote.labels.tolist() == local.labels.tolist()
    assert remote.column("image/class/text") == local.column("image/class/text")
    chosen = [599, 3, 3, 250]
    assert remote.subset(chosen).labels.tolist() == local.labels[chosen].tolist()
    assert server.targets == []


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize(
    ("key", "label_of"),
    [
        ("label", lambda n: n % 7 if n != 150 else None),
        ("y", lambda n: np.eye(5, dtype=np.float32)[n % 5]),
        ("Species", lambda n: ["oak", "élm", "ash"][n % 3]),
    ],
)
def test_other_peoples_labels_are_kept(server, tmp_path, no_pass, is_indexed, key, label_of):
    rows = small_rows(200)
    for number, row in enumerate(rows):
        del row["label"]
        row |= {} if (label := label_of(number)) is None else {key: label}
    for name, some in (("a", rows[:80]), ("b", []), ("c", rows[80:])):
        write_records(tmp_path / f"set/{name}.tfrecord", some)
    local = tonearm.Dataset(tmp_path / "set", label=key)
    expected = local.labels.tolist(), local.classes
    assert len(set(expected[0])) >= 3
    if is_indexed:
        tonearm_command("index", tmp_path / "set")
    no_pass()
    remote = tonearm.Dataset(f"{server.url}/set", label=key)
    assert (remote.labels.tolist(), remote.classes) == expected


def test_a_feature_that_is_not_kept_is_read_from_the_records(server, tmp_path):
    rows = [row | {"label_map": bytes([n]) * (8 * n + 1)} for n, row in enumerate(small_rows(60))]
    write_records(tmp_path / "set/a.tfrecord", rows)
    remote = tonearm.Dataset(f"{server.url}/set")
    assert remote.column("label_map") == [row["label_map"] for row in rows]
    assert remote.column("filename") == [row["filename"].encode() for row in rows]


def test_a_large_local_set_uses_them_until_a_shard_changes(tmp_path, monkeypatch):
    shard = write_records(tmp_path / "set/a.tfrecord", small_rows(30))
    tonearm_command("index", shard.parent)
    monkeypatch.setattr(source, "MAX_BYTES_TO_READ_FOR_LABELS", 0)
    data = tonearm.Dataset(shard)
    with monkeypatch.context() as patch:
        patch.setattr(source.Source, "_scan", None)
        assert data.labels.tolist() == list(range(30))
    swapped = [0, 2, 1, *range(3, 30)]
    write_records(shard, [small_rows(30)[n] for n in swapped])
    assert tonearm.Dataset(shard).labels.tolist() == swapped


def test_an_outdated_cache_entry_does_not_hide_them(tmp_path, monkeypatch, no_pass):
    shard = write_records(tmp_path / "set/a.tfrecord", small_rows(20))
    tonearm_command("index", shard.parent)
    write_records(shard, small_rows(30))
    with monkeypatch.context() as patch:
        patch.setenv("TONEARM_CACHE_DIR", str(tmp_path / "another cache"))
        tonearm_command("index", shard.parent)
    monkeypatch.setattr(source, "MAX_BYTES_TO_READ_FOR_LABELS", 0)
    data = tonearm.Dataset(shard)
    no_pass()
    assert data.labels.tolist() == list(range(30))


def test_labels_that_were_added_after_the_index_was_cached_are_found(server, tmp_path, no_pass):
    shutil.copytree(FIXTURES / "index-v1", tmp_path / "set")
    assert tonearm.Dataset(f"{server.url}/set").labels.tolist() == [0, 1, 2]
    tonearm_command("index", tmp_path / "set")
    no_pass()
    assert tonearm.Dataset(f"{server.url}/set").labels.tolist() == [0, 1, 2]


def test_a_skipped_record_has_no_label_though_the_index_has_one(server, packed):
    damage_record(min(packed.glob("*.tfrecord")), 5)
    with pytest.warns(tonearm.TonearmWarning, match="record 5 "):
        labels = tonearm.Dataset(f"{server.url}/set", on_error="skip").labels
    assert np.flatnonzero(labels == -1).tolist() == [5]


def test_version_1_labels_are_used(server, tmp_path, no_pass):
    """Users' kept indexes depend on this fixture. Never regenerate it."""
    shutil.copytree(FIXTURES / "index-labels-v1", tmp_path / "set")
    no_pass()
    data = tonearm.Dataset(f"{server.url}/set")
    assert (data.labels.tolist(), data.classes) == ([1, 0, 1], ["ash", "oak"])


def with_data(change):
    def changed(labels):
        data = change(zlib.decompress(base64.b64decode(labels["data"])))
        return labels | {"data": base64.b64encode(zlib.compress(data)).decode()}

    return changed


@pytest.mark.parametrize(
    "change",
    [
        lambda labels: labels | {"version": 2},
        lambda labels: labels | {"rows": 1 << 60},
        lambda labels: labels | {"rows": 1.5},
        lambda labels: labels | {"keys": 7},
        lambda labels: labels | {"data": "?"},
        lambda labels: "labels",
        with_data(lambda data: data[:-1]),
        with_data(lambda data: b"\x09" + data[1:]),
        with_data(lambda data: data[:20] + b"\xff" * (len(data) - 20)),
        with_data(lambda data: data + bytes(17 << 20)),
    ],
)
def test_labels_that_fail_a_check_are_refused(change):
    index, _ = decode_index((FIXTURES / "index-labels-v1/.tonearm/a.tfrecord.index").read_bytes())
    assert decode_labels(index.labels, 3).row_numbers.tolist() == [0, 1, 0]
    assert decode_labels(change(index.labels), 3) is None


def test_labels_that_are_refused_are_read_from_the_records(server, packed):
    rewrite_labels(max(packed.glob("*.tfrecord")), lambda labels: labels | {"version": 2})
    remote = tonearm.Dataset(f"{server.url}/set")
    assert remote.labels.tolist() == tonearm.Dataset(packed).labels.tolist()
