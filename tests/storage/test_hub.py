"""`hf://`, against a mock of the Hub that counts requests."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

import tonearm
from support.batches import assert_same_batches
from support.containers import CLASSES, some_photos, write_container
from support.hub import serving_hub
from support.records import small_rows, write_records
from tonearm._storage import hub as hub_module
from tonearm._storage import store

URL = "hf://datasets/me/set"


@pytest.fixture
def repository(tmp_path):
    for number in range(3):
        write_records(tmp_path / f"set/data/part {number}.tfrecord", small_rows(200))
    return tmp_path / "set"


@pytest.fixture
def hub(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_module, "_allowances", {})
    with serving_hub(repository, tmp_path / "hub") as running:
        yield running


@pytest.fixture
def clock(hub, monkeypatch):
    """One that only sleeping moves."""
    fake = SimpleNamespace(now=1.0)
    fake.monotonic = hub.clock = lambda: fake.now
    fake.sleep = lambda seconds: setattr(fake, "now", fake.now + seconds)
    monkeypatch.setattr(store, "time", fake)
    monkeypatch.setattr(hub_module, "time", fake)
    return fake


def loader(source, shuffle=True):
    data = source if isinstance(source, tonearm.Dataset) else tonearm.Dataset(source)
    return tonearm.Loader(data, 8, shuffle=shuffle)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_each_file_is_resolved_once_whatever_the_shuffle(hub, repository, shuffle):
    assert_same_batches(loader(URL, shuffle), loader(repository, shuffle))
    assert hub.count("resolvers") == 3
    assert hub.count("api") < 12


def test_files_that_the_hub_sends_itself_are_read_in_blocks(hub, repository, cache, monkeypatch):
    hub.is_large = lambda path: False
    monkeypatch.setattr(hub_module, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(hub_module, "RANGES_BEFORE_BLOCKS", 10)
    remote, local = loader(URL), loader(repository)
    assert_same_batches(remote, local)
    blocks = len(list(cache.glob("*.block")))
    assert blocks > 3
    assert hub.count("resolvers") <= 3 + 2 * 10 + blocks < 60
    hub.requests.clear()
    assert_same_batches(remote, local)
    assert not hub.requests


@pytest.mark.parametrize("is_large", [True, False])
@pytest.mark.parametrize(
    "kind", ["webdataset", "deflated zip", "parquet", "snappy parquet", "arrow"]
)
def test_no_container_costs_a_request_a_record(hub, tmp_path, monkeypatch, kind, is_large):
    hub.is_large = lambda path: is_large
    monkeypatch.setattr(hub_module, "RANGES_BEFORE_BLOCKS", 4)
    splits = {"train": some_photos(60, side=16)}
    local = write_container(kind, tmp_path / "set/photos", splits)
    remote = tonearm.Dataset(f"{URL}/{local.relative_to(tmp_path / 'set')}", "train")
    assert remote.classes == CLASSES
    sets = remote, tonearm.Dataset(local, "train")
    options = {"shuffle": True, "fields": ("image", "label", "caption")}
    ours, theirs = (tonearm.Loader(one, 2, "resize(8)", **options) for one in sets)
    for _ in range(2):
        assert_same_batches(ours, theirs)
    assert hub.count("resolvers") <= 16
    assert hub.count("api") <= 12


@pytest.mark.parametrize("is_large", [True, False])
def test_a_look_at_one_record_fetches_only_that(hub, is_large):
    hub.is_large = lambda path: is_large
    data = tonearm.Dataset(URL)
    before = hub.bytes_sent + hub.network.bytes_sent()
    assert data[1][1] == 1
    assert 0 < hub.bytes_sent + hub.network.bytes_sent() - before < 1000


@pytest.mark.parametrize("limit", ["ours", "the Hub's", "used up"])
def test_requests_wait_for_the_next_window_rather_than_pass_a_limit(hub, clock, monkeypatch, limit):
    hub.is_large = lambda path: False
    monkeypatch.setattr(hub_module, "RANGES_BEFORE_BLOCKS", 10**6)
    monkeypatch.setattr(hub_module, "_RESERVE", 3)
    data = tonearm.Dataset(f"{URL}/data/part 0.tfrecord")
    hub.max_resolves = hub.count("resolvers") + 10
    if limit == "ours":
        monkeypatch.setattr(hub_module, "_RESERVE", 0)
        monkeypatch.setattr(hub_module, "_allowances", {})
        monkeypatch.setitem(hub_module.MAX_REQUESTS, "resolvers", 10)
    if limit == "used up":
        hub.requests += [("resolvers", clock.now, None)] * 10
    assert [data[n][1] for n in range(15)] == list(range(15))
    assert hub.refusals == (limit == "used up")
    assert 300 <= clock.now < 620


def test_an_expired_address_is_resolved_again(hub, repository):
    remote, local = loader(URL), loader(repository)
    assert_same_batches(remote, local)
    hub.network.signature = "Signature=2"
    assert_same_batches(remote, local)
    assert 6 <= hub.count("resolvers") <= 12


@pytest.mark.parametrize(
    ("revision", "path"),
    [
        ("v1", ""),
        ("v1", "/old/a.tfrecord"),
        ("refs/convert/parquet", ""),
        ("refs/convert/parquet", "/old/*.tfrecord"),
        ("refs%2Fpr%2F3", "/old"),
    ],
)
def test_a_revision_and_a_path_choose_the_files(hub, tmp_path, revision, path):
    write_records(tmp_path / "other/old/a.tfrecord", small_rows(3))
    (tmp_path / "other/old/labels.txt").write_text("ash\nelm\noak\n")
    hub.revisions[revision.replace("%2F", "/")] = tmp_path / "other"
    data = pickle.loads(pickle.dumps(tonearm.Dataset(f"{URL}@{revision}{path}")))
    assert ([label for _, label in data], data.classes) == ([0, 1, 2], ["ash", "elm", "oak"])


@pytest.mark.parametrize("kept_in", ["option", "environment", "file"])
def test_a_token_is_found_and_goes_only_to_the_hub(hub, repository, monkeypatch, kept_in):
    hub.token = "hf_dummy"
    if kept_in == "environment":
        monkeypatch.setenv("HF_TOKEN", hub.token)
    if kept_in == "file":
        Path(pytest.importorskip("huggingface_hub.constants").HF_TOKEN_PATH).write_text(hub.token)
    options = {"token": hub.token} if kept_in == "option" else {}
    data = tonearm.Dataset(URL, storage_options=options | {"endpoint": hub.url})
    assert_same_batches(loader(data), loader(repository))
    assert hub.network.authorizations == {None}


@pytest.mark.parametrize(("is_gated", "words"), [(False, "private"), (True, "access is refused")])
def test_a_refusal_says_how_to_log_in(hub, is_gated, words):
    hub.token, hub.is_gated = "hf_dummy", is_gated
    with pytest.raises(tonearm.TonearmError, match=f"{words}.*hf auth login"):
        tonearm.Dataset(URL)


@pytest.mark.parametrize("is_large", [True, False])
def test_a_new_commit_is_noticed(hub, repository, is_large):
    hub.is_large = lambda path: is_large
    url = f"{URL}/data/part 0.tfrecord"
    saved = pickle.dumps(tonearm.Dataset(url))
    write_records(repository / "data/part 0.tfrecord", small_rows(200)[::-1])
    with pytest.raises(tonearm.TonearmError, match="since it was opened"):
        list(loader(pickle.loads(saved), shuffle=False))
    assert tonearm.Dataset(url).labels.tolist() == list(range(200))[::-1]


def test_offline_mode_is_named_at_once(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(tonearm.TonearmError, match=r"HF_HUB_OFFLINE` environment variable\.$"):
        tonearm.Dataset(URL)
