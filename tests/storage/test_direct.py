"""The client that a full shuffle uses gives exactly the bytes that were asked for, or nothing."""

import os
import random
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonearm
from support.batches import assert_same_batches
from support.buckets import serving
from support.records import small_rows, write_records
from support.web import Server
from tonearm._storage import direct
from tonearm._storage.direct import Address, DirectReader
from tonearm._storage.places import Locator

CONTENT = random.Random(0).randbytes(600_000)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a").write_bytes(CONTENT)
    with Server(tmp_path) as server:
        yield server


def read(url, spans, abandoned=None, **options):
    address = Address(f"{url}/a", {}, 60, **options)
    wanted = [(address, a, memoryview(bytearray(b - a)), False) for a, b in spans]
    arrived = DirectReader().read(wanted, abandoned or threading.Event())
    return [bytes(one[2]) if came else None for one, came in zip(wanted, arrived, strict=True)]


def test_each_of_many_callers_gets_its_own_ranges(server):
    server.delay, draw = 0.02, random.Random(1).randrange
    asked = [[(draw(1000), draw(1000, len(CONTENT))) for _ in range(40)] for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda spans: read(server.url, spans), asked))
    assert replies == [[CONTENT[start:stop] for start, stop in spans] for spans in asked]
    assert 1 < server.max_at_once <= direct.MAX_CONNECTIONS


@pytest.mark.parametrize("fault", [302, 404, 503, "short", "cut", "stall"])
def test_a_faulty_reply_costs_only_its_own_range(server, fault, monkeypatch):
    monkeypatch.setattr(direct, "_PATIENCE_SECONDS", 1.5)
    server.fault = lambda path, start: fault if start == 10 else None
    replies = read(server.url, [(0, 10), (10, 20), (20, 30)])
    assert replies == [CONTENT[:10], None, CONTENT[20:30]]


@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Range": "bytes 11-20/600000"},
        {"Content-Encoding": "gzip"},
        {"Transfer-Encoding": "chunked"},
        {"ETag": '"another"'},
    ],
)
def test_a_reply_that_may_hold_other_bytes_is_refused(server, headers):
    server.gives_versions = False
    server.file_headers = {"ETag": 'W/"Ours"', "Content-Range": "bytes 10-19/600000"}
    assert read(server.url, [(10, 20)], version='"Ours"') == [CONTENT[10:20]]
    server.file_headers |= headers
    assert read(server.url, [(10, 20)], version='"Ours"') == [None]


def test_a_reply_that_ignores_the_range_is_refused(server):
    server.takes_ranges = False
    assert read(server.url, [(10, 20), (0, 10)]) == [None, None]


@contextmanager
def replying(parts):
    """A server that sends these pieces to its first client, and hangs up."""

    def serve():
        with suppress(OSError), listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.recv(4096)
            for part in parts:
                client.sendall(part)
                threading.Event().wait(0.003)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.join()


HEAD = b"HTTP/1.1 206 OK\r\ncontent-length: 10\r\nContent-Range: bytes 10-19/99\r\n\r\n"


@settings(max_examples=60)
@given(
    cut=st.integers(0, len(HEAD) + 10),
    place=st.integers(0, len(HEAD) - 1),
    change=st.none() | st.binary(max_size=2),
)
def test_a_reply_may_come_in_pieces_and_a_damaged_head_never_gives_other_bytes(cut, place, change):
    head = HEAD if change is None else HEAD[:place] + change + HEAD[place + 1 :]
    whole = head + CONTENT[10:20]
    with replying([whole[:cut], whole[cut:]]) as url:
        (reply,) = read(url, [(10, 20)])
    assert reply == CONTENT[10:20] or (change is not None and reply is None)


def test_a_caller_that_gives_up_does_not_hold_up_the_next(server):
    abandoned = threading.Event()

    def hang_at_the_start(path, start):
        abandoned.set()
        return None if start else "hang"

    server.fault = hang_at_the_start
    assert read(server.url, [(0, 10)], abandoned) == [None]
    assert read(server.url, [(10, 20)]) == [CONTENT[10:20]]


def test_more_readers_leave_no_more_connections_open(server):
    server.delay = 0.02
    before = len(os.listdir("/dev/fd"))
    for _ in range(12):
        assert read(server.url, [(0, 10)] * 8) == [CONTENT[:10]] * 8
    # The server's end of each connection is in this process too.
    assert len(os.listdir("/dev/fd")) - before < 4 * 8


@pytest.mark.parametrize(
    ("is_trusted", "host"), [(True, "127.0.0.1"), (False, "127.0.0.1"), (True, "other.invalid")]
)
def test_only_the_right_certificate_gets_a_request(tmp_path, is_trusted, host):
    trustme = pytest.importorskip("trustme")
    issuer = trustme.CA()
    issuer.issue_cert(host).configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    (issuer if is_trusted else trustme.CA()).cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    with serving(lambda *_: (200, CONTENT), tls) as (url, requests):
        replies = read(url, [(5, 500_000)], verify=str(bundle))
    is_right = is_trusted and host == "127.0.0.1"
    assert (replies, len(requests)) == (([CONTENT[5:500_000]], 1) if is_right else ([None], 0))


def shuffled(source, **options):
    return tonearm.Loader(tonearm.Dataset(source, **options), 4, shuffle=True)


@pytest.mark.parametrize("given_in", ["address", "headers"])
def test_direct_requests_carry_the_credentials_and_follow_a_redirect(server, tmp_path, given_in):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(60))
    url, options = server.url.replace("//", "//me:pw@"), {}
    if given_in == "headers":
        url, options = server.url, {"headers": {"Authorization": "Basic bWU6cHc="}}
    server.redirects = {"/r.tfrecord": "/a.tfrecord"}
    for name in "ar":
        loader = shuffled(f"{url}/{name}.tfrecord", storage_options=options)
        server.targets.clear()
        assert_same_batches(loader, shuffled(shard))
        assert server.targets.count("/r.tfrecord") == (name == "r")
    assert server.authorizations == {"Basic bWU6cHc="}


def test_credentials_do_not_follow_a_redirect_to_another_origin(server, tmp_path):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(60))
    with Server(tmp_path) as other:
        server.redirects = {"/r.tfrecord": f"{other.url}/a.tfrecord"}
        options = {"headers": {"Authorization": "Bearer dummy"}}
        loader = shuffled(f"{server.url}/r.tfrecord", storage_options=options)
        assert_same_batches(loader, shuffled(shard))
    assert other.authorizations == {None}


def test_a_proxy_is_never_passed_by(server, tmp_path, monkeypatch):
    shard = write_records(tmp_path / "a.tfrecord", small_rows(60))
    with Server(tmp_path) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        with pytest.warns(tonearm.TonearmWarning, match="is slow.*a proxy is in use"):
            assert_same_batches(shuffled(f"{server.url}/a.tfrecord"), shuffled(shard))
    assert not server.targets


def test_a_range_with_no_checksum_is_never_read_from_a_replaced_object(server, tmp_path):
    path = Locator(None)(f"{server.url}/a")
    assert path.read_range(5, 9) == CONTENT[5:9]
    (tmp_path / "a").write_bytes(CONTENT[::-1])
    os.utime(tmp_path / "a", (1, 1))
    wanted = [(path.stored(), 5, memoryview(bytearray(4)))]
    assert path.store.read_directly(wanted, threading.Event()) == [False]
    with pytest.raises(OSError, match="since it was opened"):
        path.read_range(5, 9)
