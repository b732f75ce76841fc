"""Reading over HTTP, from a server that fails in every way."""

import collections
import itertools
import os
import pickle
import shutil

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, indices_of, run_python
from support.cli import run_command
from support.containers import some_photos, table_of, write_zip
from support.records import damage_record, small_rows, write_records
from tonearm._storage import store

RECIPE = "random_resized_crop(16) | flip"


def loader(source, **options):
    data = source if isinstance(source, tonearm.Dataset) else tonearm.Dataset(source)
    return tonearm.Loader(data, 32, RECIPE, fields=("image", "label", "index"), **options)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.tfrecord"))


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_batches_are_the_local_ones(server, packed, shuffle):
    assert_same_batches(*(loader(s, shuffle=shuffle) for s in (f"{server.url}/set", packed)))


def test_a_zip_whose_members_are_not_in_record_order_is_shuffled_intact(server, tmp_path):
    members = [(f"a/{photo.key}.jpg", photo.file) for photo in some_photos(32, side=16)]
    path = write_zip(tmp_path / "a.zip", [members[n * 7 % 32] for n in range(32)])
    sets = tonearm.Dataset(f"{server.url}/a.zip"), tonearm.Dataset(path)
    assert_same_batches(*(tonearm.Loader(one, 16, "resize(8)", shuffle=True) for one in sets))


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_what_a_command_offers_to_paste_has_no_secret(server, tmp_path, command):
    damage_record(write_records(tmp_path / "a.tfrecord", small_rows(4)), 1)
    server.signature = "signature=hidden"
    url = f"{server.url}/a.tfrecord?signature=hidden".replace("//", "//me:hidden@")
    printed = run_command(command, url, "--json", status=None).stdout
    assert f"{server.url}/a.tfrecord" in printed
    assert "hidden" not in printed


def test_a_column_that_became_folders_is_read_from_escaped_links(server, tmp_path):
    table = table_of(some_photos(3, side=16), label=["a/b", "c d", "a/b"])
    pytest.importorskip("pyarrow.parquet").write_to_dataset(table, tmp_path / "set", ["label"])
    data = tonearm.Dataset(f"{server.url}/set")
    assert (data.classes, data.labels.tolist()) == (["a/b", "c d"], [0, 0, 1])


def test_a_dataset_gives_what_the_local_one_does(server, packed):
    remote, local = tonearm.Dataset(f"{server.url}/set/"), tonearm.Dataset(packed)
    assert remote.classes == ["a", "b", "c"]
    assert remote.labels.tolist() == local.labels.tolist()
    assert remote.column("image/class/text") == local.column("image/class/text")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(remote))[77][0], local[77][0])
    assert loader(remote).state_dict() == loader(local).state_dict()
    assert sum(1 for _ in tonearm.read_examples(f"{server.url}/set")) == 600


@pytest.mark.parametrize("lists_folders", [True, False])
@pytest.mark.parametrize(
    ("path", "count"),
    [("set", 600), ("set/train-0000[01]*", 400), ("set/train-00001-of-00003.tfrecord", 200)],
)
def test_a_packed_set_needs_no_listing(server, packed, lists_folders, path, count):
    server.lists_folders = lists_folders
    data = tonearm.Dataset(f"{server.url}/{path}")
    assert (len(data), data.classes) == (count, ["a", "b", "c"])


def test_a_refused_listing_is_not_blamed_on_the_credentials_alone(server, tmp_path):
    write_records(tmp_path / "set/a.tfrecord", small_rows(3))
    server.lists_folders = False
    with pytest.raises(tonearm.TonearmError, match=r"HTTP 403.*the address of each shard"):
        tonearm.Dataset(f"{server.url}/set")


def test_splits_are_found_in_folders_and_never_mix(server, tmp_path):
    for split, count in (("train", 5), ("val", 3)):
        write_records(tmp_path / "my set" / split / "part 1.tfrecord", small_rows(count))
    assert len(tonearm.Dataset(f"{server.url}/my set", "val")) == 3
    assert len(tonearm.Dataset(f"{server.url}/**/*.tfrecord", "train")) == 5
    assert len(tonearm.Dataset(f"{server.url}/my set/val/part 1*")) == 3
    with pytest.raises(tonearm.UsageError, match="several splits"):
        tonearm.Dataset(f"{server.url}/my set")


def test_opening_a_set_with_an_index_does_not_download_it(server, packed):
    assert tonearm.Dataset(f"{server.url}/set").classes
    assert server.bytes_sent() < size_of(packed) / 4


def test_a_set_with_no_index_is_downloaded_once(server, packed):
    shutil.rmtree(packed / ".tonearm")
    tonearm.Dataset(f"{server.url}/set")
    first = server.bytes_sent()
    tonearm.Dataset(f"{server.url}/set")
    assert server.bytes_sent() - first < size_of(packed) / 4 < first


def test_requests_overlap_and_blocks_are_long_reads(server, packed):
    data = tonearm.Dataset(f"{server.url}/set")
    server.delay, server.max_at_once = 0.05, 0
    list(loader(data, shuffle=True))
    assert server.max_at_once > 4
    server.sent.clear()
    list(loader(data, shuffle="blocks"))
    assert len(server.sent) <= 5
    assert server.bytes_sent() == size_of(packed)


@pytest.mark.parametrize("fault", [503, 429, "short", "cut", "corrupt"])
@pytest.mark.parametrize("kind", ["indexed", "inherited", "compressed"])
def test_failed_replies_are_fetched_again(server, tmp_path, pairs, fault, kind):
    tonearm.pack(pairs[:120], tmp_path / "set", shards=2, gzip=kind == "compressed")
    if kind == "inherited":
        shutil.rmtree(tmp_path / "set/.tonearm")
    # Every other reply to the same request fails, however few requests there are.
    turns = collections.defaultdict(lambda: itertools.cycle([fault, None]))
    server.fault = lambda *request: next(turns[request])
    remote = tonearm.Dataset(f"{server.url}/set")
    assert remote.classes == ["a", "b", "c"]
    assert_same_batches(*(loader(s, shuffle=True) for s in (remote, tmp_path / "set")))
    assert fault in server.faults_served


@pytest.mark.parametrize("indexed", [True, False])
def test_the_first_reply_to_every_request_may_be_corrupt(server, packed, indexed):
    if not indexed:
        shutil.rmtree(packed / ".tonearm")
    seen = set()
    server.fault = lambda *request: None if request in seen else seen.add(request) or "corrupt"
    assert_same_batches(*(loader(s, shuffle="blocks") for s in (f"{server.url}/set", packed)))


def test_a_stalled_reply_is_given_up_on(server, packed, monkeypatch):
    data = tonearm.Dataset(f"{server.url}/set")
    monkeypatch.setattr(store, "PATIENCE_SECONDS", 1)
    faults = iter(["stall"])
    server.sent.clear()
    server.fault = lambda *_: next(faults, None)
    assert data[0][0].shape == (48, 48, 3)
    assert len(server.sent) >= 2
    assert server.sent[1] == server.sent[0]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_retries_end_and_an_outage_is_never_skipped(server, packed, on_error):
    data = tonearm.Dataset(f"{server.url}/set", on_error=on_error)
    asked = []
    server.fault = lambda _, start: asked.append(start) or 503
    with pytest.raises(tonearm.TonearmError, match=r"train-00000.*HTTP 503, in 8 attempts"):
        data[0]
    assert asked.count(0) == 8
    with pytest.raises(tonearm.TonearmError, match="HTTP 503"):
        list(loader(data))


def test_the_batches_before_an_outage_are_delivered_and_the_state_resumes(server, packed):
    failing = loader(f"{server.url}/set", shuffle=False)
    server.fault = lambda path, _: 500 if "00002" in path else None
    seen = []
    with pytest.raises(tonearm.TonearmError, match="HTTP 500"):
        seen.extend(batch[-1] for batch in failing)
    server.fault = lambda *_: None
    resumed = loader(failing.dataset)
    resumed.load_state_dict(failing.state_dict())
    assert seen
    assert [*np.concatenate(seen), *indices_of(resumed)] == list(range(600))


def test_damage_in_the_store_is_reported_or_skipped_as_on_a_disk(server, packed):
    damage_record(packed / "train-00001-of-00003.tfrecord", 5)
    with pytest.raises(tonearm.RecordError, match=r"http://.*train-00001.*record 5 .*checksum"):
        list(loader(f"{server.url}/set", shuffle="blocks"))
    skipping = loader(f"{server.url}/set", shuffle="blocks", on_error="skip")
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        assert sorted(indices_of(skipping)) == [n for n in range(600) if n != 205]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("count", [3, 9])
def test_an_object_that_changes_under_a_reader_is_an_error(server, tmp_path, on_error, count):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(9))
    data = tonearm.Dataset(f"{server.url}/a.tfrecord", on_error=on_error)
    write_records(shard, small_rows(9)[::-1][:count])
    with pytest.raises(tonearm.TonearmError, match="since it was opened"):
        list(tonearm.Loader(data, 3))
    labels = tonearm.Dataset(f"{server.url}/a.tfrecord").labels.tolist()
    assert labels == list(range(9))[::-1][:count]


@pytest.mark.parametrize("opened_before", [True, False])
def test_a_kept_index_is_not_trusted_for_other_records_of_the_same_size(
    server, tmp_path, opened_before
):
    images = [np.asarray(row["image"]).tobytes() for row in small_rows(9)]
    arrays = [np.frombuffer(p, np.uint8).reshape(6, 7, 3) for p in images]
    tonearm.pack(zip(arrays, range(9), strict=True), tmp_path / "set", layout="raw")
    if opened_before:
        tonearm.Dataset(f"{server.url}/set")
    (shard,) = (tmp_path / "set").glob("*.tfrecord")
    rows, size = list(tonearm.read_examples(shard)), shard.stat().st_size
    # Only the middle differs, which a look at the ends does not show.
    rows[3:5] = rows[4], rows[3]
    assert write_records(shard, rows).stat().st_size == size
    if not opened_before:
        with pytest.raises(tonearm.RecordError, match="changed since its index"):
            list(tonearm.Loader(tonearm.Dataset(f"{server.url}/set", on_error="skip"), 4))
    assert tonearm.Dataset(f"{server.url}/set").labels.tolist() == [r["label"][0] for r in rows]


def test_a_server_that_ignores_ranges_is_read_through_the_cache(server, packed):
    server.takes_ranges = False
    remote = tonearm.Dataset(f"{server.url}/set")
    server.sent.clear()
    assert_same_batches(*(loader(s, shuffle=True) for s in (remote, packed)))
    assert not server.sent


def test_a_copy_from_a_server_that_gives_no_version_is_not_reused(server, tmp_path):
    server.takes_ranges = server.gives_versions = False
    for rows in (small_rows(60), small_rows(60)[::-1]):
        write_records(tmp_path / "a.tfrecord", rows)
        assert tonearm.Dataset(f"{server.url}/a.tfrecord")[0][1] == rows[0]["label"]


def test_replies_that_are_all_corrupt_are_an_outage_and_not_damage(server, packed):
    data = tonearm.Dataset(f"{server.url}/set", on_error="skip")
    server.fault = lambda *_: "corrupt"
    with pytest.raises(tonearm.TonearmError, match="every reply was corrupt"):
        list(loader(data.subset([5]), shuffle=True))


def test_stalled_requests_do_not_hold_up_the_exit(server, packed):
    server.fault = lambda _, start: "hang" if (packed / "hang").exists() else None
    result = run_python(
        """
        import pathlib, signal, sys, tonearm
        loader = tonearm.Loader(tonearm.Dataset(sys.argv[1]), 8, shuffle=True)
        pathlib.Path(sys.argv[2]).touch()
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        list(loader)
        """,
        f"{server.url}/set",
        packed / "hang",
    )
    assert result.returncode == 7, result.stderr


def test_a_signed_address_works_and_is_never_shown(server, tmp_path):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(60))
    damage_record(shard, 2)
    server.signature = "signature=secret"
    data = tonearm.Dataset(f"{server.url}/a.tfrecord?signature=secret")
    assert data[1][1] == 1
    with pytest.raises(tonearm.RecordError, match=r"a\.tfrecord: record 2") as damaged:
        data[2]
    with pytest.raises(tonearm.TonearmError, match="refused") as refused:
        tonearm.Dataset(
            f"{server.url}/a.tfrecord?signature=old-secret".replace("//", "//me:secret@")
        )
    assert "secret" not in f"{damaged.value}{refused.value}"


def test_wrong_addresses_are_named(server):
    with pytest.raises(tonearm.TonearmError, match=r"/absent: no file or folder"):
        tonearm.Dataset(f"{server.url}/absent")
    with pytest.raises(tonearm.UsageError, match="nonsense"):
        tonearm.Dataset("nonsense://bucket/set")
    with pytest.raises(tonearm.UsageError, match="only be read"):
        tonearm.pack([(np.zeros((2, 2, 3), np.uint8), 0)], f"{server.url}/out")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_with_a_client_of_its_own(server, packed):
    result = run_python(
        """
        import os, sys, tonearm
        loader = tonearm.Loader(tonearm.Dataset(sys.argv[1]), 50, shuffle=True, fields=("index",))
        batches = iter(loader)
        seen = list(next(batches)[0])
        child = os.fork()
        seen += [index for (batch,) in batches for index in batch]
        whole = sorted(seen) == list(range(600)) and loader.dataset[3][0].shape == (48, 48, 3)
        if not child:
            os._exit(not whole)
        print(whole, os.waitpid(child, 0)[1])
        """,
        f"{server.url}/set",
    )
    assert result.stdout == "True 0\n", result.stderr


class TestDiskCache:
    @pytest.mark.parametrize("shuffle", [True, "blocks"])
    def test_later_epochs_and_other_ranks_fetch_nothing(self, server, packed, shuffle):
        url = f"{server.url}/set"
        ranks = [loader(url, shuffle=shuffle, cache="disk", rank=r, world_size=2) for r in (0, 1)]
        for rank in ranks:
            list(rank)
        server.fault = lambda *_: 500
        local = loader(packed, shuffle=shuffle, rank=0, world_size=2)
        local.set_epoch(1)
        assert_same_batches(ranks[0], local)

    def test_it_keeps_within_its_bound_and_still_helps(self, server, packed, cache):
        half = size_of(packed) // 2
        cached = loader(f"{server.url}/set", shuffle=True, cache="disk", cache_bytes=half)
        list(cached)
        assert sum(path.stat().st_size for path in cache.glob("*.mirror")) == half
        server.sent.clear()
        assert sorted(indices_of(cached)) == list(range(600))
        assert {name[6:11] for name, _ in server.sent} == {"00001", "00002"}

    def test_a_smaller_budget_takes_nothing_from_another_loader(self, server, packed):
        list(first := loader(f"{server.url}/set", cache="disk"))
        loader(first.dataset.subset([599]), cache="disk", cache_bytes=1000)
        server.fault = lambda *_: 500
        assert indices_of(first) == list(range(600))

    def test_a_rotten_or_deleted_copy_is_fetched_again(self, server, packed, cache):
        cached = loader(f"{server.url}/set", cache="disk")
        list(cached)
        first, second, _ = cache.glob("*.mirror")
        damage_record(first, 3)
        second.unlink()
        local = loader(packed)
        local.set_epoch(1)
        assert_same_batches(cached, local)

    def test_old_sets_make_way_unless_they_are_in_use(self, server, packed, cache, monkeypatch):
        shutil.copytree(packed, packed.with_name("other"))
        monkeypatch.setenv("TONEARM_CACHE_LIMIT", str(size_of(packed) * 3 // 2))
        first = loader(f"{server.url}/set", cache="disk")
        with pytest.warns(tonearm.TonearmWarning, match="has room for"):
            loader(f"{server.url}/other", cache="disk")
        del first
        second = loader(f"{server.url}/other", cache="disk")
        list(second)
        server.fault = lambda *_: 500
        assert len(list(itertools.islice(second, 99))) == len(second)
        assert sum(path.stat().st_size for path in cache.glob("*.mirror")) < size_of(packed) * 1.5
