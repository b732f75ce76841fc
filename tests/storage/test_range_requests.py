"""The client that a full shuffle uses gives exactly the bytes that were asked for, or None."""

import os
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.buckets import serving
from support.web import Server

pytest.importorskip("pycurl")
from tonearm._storage.range_requests import REQUESTS_AT_ONCE, RangeClient

CONTENT = random.Random(0).randbytes(600_000)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a").write_bytes(CONTENT)
    with Server(tmp_path) as server:
        yield server


def read(client, url, spans, abandoned=None):
    return client.read([(f"{url}/a", *span) for span in spans], abandoned or threading.Event())


def test_each_of_many_callers_gets_its_own_ranges(server):
    server.delay, client, draw = 0.02, RangeClient("unused"), random.Random(1).randrange
    asked = [[(draw(1000), draw(1000, len(CONTENT))) for _ in range(40)] for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda spans: read(client, server.url, spans), asked))
    assert replies == [[CONTENT[start:stop] for start, stop in spans] for spans in asked]
    assert 1 < server.max_at_once <= REQUESTS_AT_ONCE


@pytest.mark.parametrize("fault", [302, 404, 503, "short", "cut"])
def test_a_faulty_reply_costs_only_its_own_range(server, fault):
    server.fault = lambda path, start: fault if start == 10 else None
    replies = read(RangeClient("unused"), server.url, [(0, 10), (10, 20), (20, 30)])
    assert replies == [CONTENT[:10], None, CONTENT[20:30]]


def test_a_reply_that_ignores_the_range_is_refused(server):
    server.takes_ranges = False
    assert read(RangeClient("unused"), server.url, [(10, 20)]) == [None]


def test_a_caller_that_gives_up_does_not_hold_up_the_next(server):
    client, abandoned = RangeClient("unused"), threading.Event()

    def hang_at_the_start(path, start):
        abandoned.set()
        return None if start else "hang"

    server.fault = hang_at_the_start
    assert read(client, server.url, [(0, 10)], abandoned) == [None]
    assert read(client, server.url, [(10, 20)]) == [CONTENT[10:20]]


def test_a_caller_gets_its_replies_while_the_driver_waits_for_its_own(server):
    client, is_asked, is_released = RangeClient("unused"), threading.Event(), threading.Event()

    def hold_the_start(path, start):
        if not start:
            is_asked.set()
            is_released.wait()

    server.fault = hold_the_start
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(read, client, server.url, [(0, 10)])
        is_asked.wait()
        quick = read(client, server.url, [(10, 20)])
        is_released.set()
        assert (slow.result(), quick) == ([CONTENT[:10]], [CONTENT[10:20]])


def test_more_clients_leave_no_more_connections_open(server):
    server.delay, clients = 0.02, [RangeClient("unused") for _ in range(12)]
    before = len(os.listdir("/dev/fd"))
    for client in clients:
        assert read(client, server.url, [(0, 10)] * 8) == [CONTENT[:10]] * 8
    # The server's end of each connection is in this process too.
    assert len(os.listdir("/dev/fd")) - before < 4 * 8


@pytest.mark.parametrize(("is_trusted", "host"), [(False, "127.0.0.1"), (True, "other.invalid")])
def test_a_wrong_certificate_gets_no_request(tmp_path, is_trusted, host):
    trustme = pytest.importorskip("trustme")
    issuer = trustme.CA()
    issuer.issue_cert(host).configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    (issuer if is_trusted else trustme.CA()).cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    with serving(lambda *_: (200, CONTENT), tls) as (url, replies):
        assert read(RangeClient(str(bundle)), url, [(0, 10)]) == [None]
    assert not replies
