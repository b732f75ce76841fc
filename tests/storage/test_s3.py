"""Against moto's S3 server, on the loopback interface."""

import json
import shutil

import pytest

import tonearm
from support.batches import assert_same_batches
from support.cli import run_command
from support.packing import snapshot
from support.records import damage_record, small_rows, write_records
from support.training import pack_tinted
from tonearm._records import indexing
from tonearm._storage.remote_path import RemotePath


@pytest.fixture
def options(s3_options):
    return s3_options


@pytest.fixture
def command(options, s3):
    flags = [
        part for key, value in options.items() for part in ("--storage-options", f"{key}={value}")
    ]
    return lambda *arguments, **others: run_command(*arguments, *flags, **others)


def objects(s3, folder):
    return {name.removeprefix(f"{folder}/"): s3.cat_file(name) for name in s3.find(folder)}


@pytest.mark.parametrize("gzip", [False, True])
def test_a_pack_into_a_bucket_has_the_local_bytes_and_loads_the_same(s3, options, tmp_path, gzip):
    local = pack_tinted(tmp_path / "set", shards=2, gzip=gzip)
    url = pack_tinted("s3://bucket/a/set", shards=2, gzip=gzip, storage_options=options)
    assert objects(s3, "bucket/a/set") == snapshot(local)
    remote = tonearm.Dataset(url, "train", storage_options=options)
    assert remote.classes == ["blue", "green", "red"]
    sets = remote, tonearm.Dataset(local, "train")
    assert_same_batches(*(tonearm.Loader(d, 16, "flip", shuffle="blocks") for d in sets))
    assert len(tonearm.Dataset("s3://bucket/*/set/val*", storage_options=options)) == 30


def test_overwriting_needs_the_flag_and_replaces_only_our_objects(s3, options, tmp_path):
    url = pack_tinted("s3://bucket/set", shards=3, storage_options=options)
    s3.pipe("bucket/set/notes.md", b"mine")
    with pytest.raises(tonearm.UsageError, match="overwrite=True"):
        pack_tinted(url, storage_options=options)
    pack_tinted(url, count=24, overwrite=True, storage_options=options)
    expected = snapshot(pack_tinted(tmp_path / "set", count=24)) | {"notes.md": b"mine"}
    assert objects(s3, "bucket/set") == expected


@pytest.mark.parametrize("step", ["upload", "replace"])
@pytest.mark.parametrize("survivors", [0, 2, 5])
def test_a_pack_that_fails_midway_leaves_one_whole_set(s3, options, monkeypatch, step, survivors):
    url = pack_tinted("s3://bucket/set", count=24, storage_options=options)
    real, turns = getattr(RemotePath, step), iter(range(survivors))

    def failing(*arguments):
        if next(turns, None) is None:
            raise OSError(5, "the line is down")
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(RemotePath, step, failing)
        with pytest.raises(tonearm.TonearmError, match="line is down"):
            pack_tinted(url, count=48, overwrite=True, storage_options=options)
    counts = [len(list(tonearm.Dataset(url, s, storage_options=options))) for s in ("train", "val")]
    assert counts == ([18, 6] if step == "upload" else [36, 12])


def test_index_spares_other_machines_the_download_until_an_object_changes(
    s3, options, command, tmp_path, cache, monkeypatch
):
    for name in "ab":
        s3.put_file(write_records(tmp_path / name, small_rows(9)), f"bucket/old/{name}.tfrecord")
    assert json.loads(command("index", "s3://bucket/old", "--json").stdout)["records"] == 18
    swapped = [small_rows(9)[n] for n in (0, 1, 2, 4, 3, 5, 6, 7, 8)]
    s3.put_file(write_records(tmp_path / "b", swapped), "bucket/old/b.tfrecord")
    shutil.rmtree(cache)
    scanned, real = [], (kind := indexing._RecordIndexer)._scan_plain
    monkeypatch.setattr(kind, "_scan_plain", lambda i, e: scanned.append(e.path.name) or real(i, e))
    labels = tonearm.Dataset("s3://bucket/old", storage_options=options).labels.tolist()
    assert labels == [*range(9), 0, 1, 2, 4, 3, 5, 6, 7, 8]
    assert scanned == ["b.tfrecord"]


def test_the_audit_commands_take_a_url(s3, command, tmp_path):
    local = pack_tinted(tmp_path / "set", count=24)
    s3.put(f"{local}/", "bucket/set/", recursive=True)
    url = "s3://bucket/set"
    splits = json.loads(command("inspect", url, "--json").stdout)["splits"]
    assert splits == {"train": 18, "validation": 6}
    command("extract", url, tmp_path / "files")
    assert len(list(tmp_path.glob("files/*/*/*.png"))) == 24
    command("preview", url, "--out", tmp_path / "sheet.png")
    assert "images a second" in command("bench", url, "--split=val", "--seconds=0").stdout
    command("pack", url, "s3://bucket/again")
    assert s3.exists("bucket/again/validation-00000-of-00001.tfrecord")

    damage_record(next(local.glob("train*")), 3)
    s3.put(f"{local}/", "bucket/set/", recursive=True)
    (problem,) = json.loads(command("verify", url, "--json", status=1).stdout)["problems"]
    assert (problem["shard"], problem["record"]) == (f"{url}/train-00000-of-00001.tfrecord", 3)
    command("repair", url, tmp_path / "clean")
    clean = tonearm.Dataset(tmp_path / "clean", "train")
    assert (len(clean), clean.classes) == (17, ["blue", "green", "red"])
    assert "local path" in command("extract", url, "s3://bucket/files", status=2).stderr


def test_training_and_evaluation_take_a_url(s3, options, tmp_path):
    pytest.importorskip("torch")
    local = pack_tinted(tmp_path / "set")
    url = pack_tinted("s3://bucket/set", storage_options=options)
    remote = tonearm.train(
        url, "softmax", tmp_path / "a", epochs=2, cache="disk", storage_options=options
    )
    assert (
        remote.loss
        == tonearm.train(local, "softmax", tmp_path / "b", epochs=2, shuffle="blocks").loss
    )
    scored = tonearm.evaluate(url, tmp_path / "a", weights="last", storage_options=options)
    assert scored.loss == pytest.approx(remote.loss, rel=1e-4)
    assert tonearm.predict(url, tmp_path / "a", split="val", storage_options=options).count == 30


def test_a_missing_bucket_or_a_wrong_option_is_named(s3, options):
    with pytest.raises(tonearm.TonearmError, match="s3://absent/set: no file or folder"):
        tonearm.Dataset("s3://absent/set", storage_options=options)
    with pytest.raises(tonearm.TonearmError, match="s3://absent/set"):
        pack_tinted("s3://absent/set", count=8, storage_options=options)
    with pytest.raises(tonearm.UsageError, match="colour"):
        tonearm.Dataset("s3://bucket/set", storage_options=options | {"colour": "red"})
