"""Retry-After, stalls, signatures, redirects, proxies, encodings and pages."""

import gzip
import itertools
import pickle
import socket
import threading
import time
import warnings
from types import SimpleNamespace

import pytest

import tonearm
from support.containers import (
    folder_members,
    some_photos,
    table_of,
    write_parquet,
    write_tar,
    write_zip,
)
from support.records import small_rows, write_records
from tonearm._storage import store, store_errors

LABELS = list(range(60))


@pytest.fixture
def shard(tmp_path):
    return write_records(tmp_path / "a.tfrecord", small_rows(60))


@pytest.fixture
def clock(monkeypatch):
    """The real pauses, on a clock that only sleeping moves."""
    fake = SimpleNamespace(now=0.0)
    fake.monotonic = lambda: fake.now
    fake.sleep = lambda seconds: setattr(fake, "now", fake.now + seconds)
    monkeypatch.setattr(store, "time", fake)
    monkeypatch.setattr(store, "FIRST_PAUSE_SECONDS", REAL_FIRST_PAUSE)
    return fake


REAL_FIRST_PAUSE = store.FIRST_PAUSE_SECONDS


def labels(url):
    return tonearm.Dataset(url).labels.tolist()


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    "headers",
    [{"Retry-After": "90"}, {"Retry-After": lambda: time.asctime(time.gmtime(time.time() + 95))}],
)
def test_no_request_is_sent_before_retry_after(server, shard, clock, status, headers):
    server.headers = {name: v() if callable(v) else v for name, v in headers.items()}
    server.fault = lambda *_: status if clock.now < 85 else None
    assert labels(f"{server.url}/a.tfrecord") == LABELS
    assert server.faults_served == [status]
    assert clock.now < 100


def test_a_retry_after_past_the_bound_is_named_at_once(server, shard, clock):
    server.headers, server.fault = {"Retry-After": "3600"}, lambda *_: 429
    with pytest.raises(tonearm.TonearmError, match=r"HTTP 429.*3,600 s.*at most 120 s"):
        labels(f"{server.url}/a.tfrecord")
    assert clock.now == 0


def test_an_outage_of_half_a_minute_is_outlasted(server, shard, clock):
    server.fault = lambda *_: 502 if clock.now < 30 else None
    assert labels(f"{server.url}/a.tfrecord") == LABELS


def test_a_host_that_was_never_reached_is_soon_given_up_on(server, clock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(tonearm.TonearmError, match="in 5 attempts"):
            labels(f"http://127.0.0.1:{closed.getsockname()[1]}/a.tfrecord")
    assert clock.now < 7


def test_a_stall_is_reported_while_it_lasts(server, shard, monkeypatch):
    monkeypatch.setattr(store_errors, "SILENT_SECONDS", 0.05)
    server.signature, said, warned = "sig=secret", [], threading.Event()
    server.fault = lambda *_: None if warned.wait(20) else 404
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: (said.append(str(message)), warned.set())
        assert labels(f"{server.url}/a.tfrecord?sig=secret") == LABELS
    (message,) = said
    assert f"Still waiting for {server.url}/a.tfrecord after" in message


@pytest.mark.parametrize("redirected", [False, True])
def test_a_signed_address_arrives_byte_for_byte(server, tmp_path, redirected):
    write_records(tmp_path / "k=1~.tfrecord", small_rows(60))
    server.signature = "X-Amz-Credential=A%2F2026%2fs3&sig=a%2Bb%3D%7E+c/d%3A==&e=&f"
    target = f"/k%3D1%7E.tfrecord?{server.signature}"
    server.redirects = {"/r.tfrecord": target}
    assert labels(server.url + ("/r.tfrecord" if redirected else target)) == LABELS
    assert {sent for sent in server.targets if "?" in sent} == {target}


def test_a_redirect_to_a_name_with_a_space_is_followed(server, tmp_path):
    write_records(tmp_path / "a b.tfrecord", small_rows(60))
    server.redirects = {"/r.tfrecord": "/a b.tfrecord"}
    assert labels(f"{server.url}/r.tfrecord") == LABELS


@pytest.mark.parametrize(
    "query", ["X-Amz-Date={0}&X-Amz-Signature={0}", "sv=1&se={0}&sig={0}", "id=7&token={0}"]
)
def test_a_renewed_signature_finds_the_same_cache_entry(server, tmp_path, cache, query):
    write_records(tmp_path / "a.tfrecord.gz", small_rows(60))
    for secret in ("secret1", "secret2"):
        server.signature = query.format(secret)
        assert labels(f"{server.url}/a.tfrecord.gz?{server.signature}") == LABELS
    (index,) = cache.glob("*.index")
    assert b"secret" not in index.read_bytes()


@pytest.mark.parametrize("name", ["a.tar", "a.zip", "a.parquet"])
def test_a_renewed_signature_finds_the_entry_of_any_container(server, tmp_path, cache, name):
    photos, path = some_photos(3, side=16), tmp_path / name
    if name == "a.parquet":
        write_parquet(path, table_of(photos))
    else:
        (write_tar if name == "a.tar" else write_zip)(path, folder_members(photos))
    for secret in ("secret1", "secret2"):
        server.signature = f"Expires=1&Signature={secret}"
        assert labels(f"{server.url}/{name}?{server.signature}") == [0, 1, 2]
    (index,) = cache.glob("*.index")
    assert b"secret" not in index.read_bytes()


@pytest.mark.parametrize("address", ["a.tfrecord?part={}", "download?token={}"])
def test_a_query_that_may_choose_the_file_keeps_entries_apart(server, tmp_path, address):
    server.file_headers, server.gives_versions = {"ETag": "the same"}, False
    server.takes_ranges = False
    for number, rows in enumerate([small_rows(60), small_rows(60)[::-1]]):
        name, server.signature = address.format(number).split("?")
        write_records(tmp_path / name, rows)
        assert labels(f"{server.url}/{address.format(number)}") == [r["label"] for r in rows]


@pytest.mark.parametrize("path", ["/a.tfrecord?sig=secret", "?sig=secret"])
def test_no_message_holds_a_secret(server, path):
    url = server.url.replace("//", "//me:secret@") + path
    for action in (tonearm.Writer, tonearm.Dataset):
        with pytest.raises(tonearm.TonearmError, match=r"127\.0\.0\.1") as raised:
            action(url)
        assert "secret" not in str(raised.value)


def test_a_redirect_loop_is_named_and_not_retried(server, clock):
    server.redirects = {"/a.tfrecord": "/b", "/b": "/a.tfrecord"}
    with pytest.raises(tonearm.TonearmError, match=r"a\.tfrecord .*redirects it in a loop"):
        labels(f"{server.url}/a.tfrecord")
    assert clock.now == 0


@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_environments_proxy_is_used(server, shard, tmp_path, monkeypatch, is_exempt):
    with type(server)(tmp_path) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        if is_exempt:
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert labels(f"{server.url}/a.tfrecord") == LABELS
    assert (bool(server.targets), bool(proxy.targets)) == (is_exempt, not is_exempt)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_objects_stored_with_a_gzip_encoding_are_read(server, shard, tmp_path, takes_ranges):
    names = [f"class {label}" for label in LABELS]
    shard.write_bytes(gzip.compress(shard.read_bytes()))
    (tmp_path / "labels.txt").write_bytes(gzip.compress("\n".join(names).encode()))
    server.file_headers, server.takes_ranges = {"Content-Encoding": "gzip"}, takes_ranges
    data = pickle.loads(pickle.dumps(tonearm.Dataset(server.url)))
    assert (data.labels.tolist(), data.classes) == (LABELS, names)


@pytest.mark.parametrize(
    ("times", "headers"),
    [
        (1, {"Content-Encoding": "gzip", "Content-Length": None, "Connection": "close"}),
        (2, {"Content-Encoding": "gzip"}),
        (1, {"Content-Encoding": "br"}),
    ],
)
def test_compression_on_the_way_is_named(server, shard, times, headers):
    for _ in range(times):
        shard.write_bytes(gzip.compress(shard.read_bytes()))
    server.file_headers = headers
    with pytest.raises(tonearm.TonearmError, match=r"Content-Encoding: (gzip|br)"):
        labels(f"{server.url}/a.tfrecord")


@pytest.mark.parametrize(
    ("name", "path"), [*itertools.product(["a.tfrecord", "a.gz"], ["", "a.*"])]
)
def test_a_shard_served_as_html_is_read(server, tmp_path, name, path):
    write_records(tmp_path / name, small_rows(60))
    server.file_headers = {"Content-Type": "text/html; charset=utf-8"}
    assert labels(f"{server.url}/{path}") == labels(f"{server.url}/{name}") == LABELS


def test_a_page_in_a_shards_place_is_named_unless_it_lists_a_folder(server, tmp_path):
    (tmp_path / "a.tfrecord").write_text("<!doctype html><p>Please sign in.</p>")
    write_records(tmp_path / "set.tfrecords/a.tfrecord", small_rows(60))
    server.file_headers = {"Content-Type": "text/html"}
    with pytest.raises(tonearm.TonearmError, match=r"a\.tfrecord .*web page"):
        labels(f"{server.url}/a.tfrecord")
    assert labels(f"{server.url}/set.tfrecords") == LABELS
