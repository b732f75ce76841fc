"""A loader's records come from S3 by presigned URLs, and by s3fs when those fail."""

import itertools
import ssl
import sys

import pytest

import tonearm
from support.batches import assert_same_batches
from support.buckets import s3_error, s3_limited_to, serving
from support.records import flipped, record_offsets, small_rows, write_records

pytest.importorskip("s3fs")
pytest.importorskip("pycurl")
COUNT = 40


@pytest.fixture
def shard(tmp_path):
    return write_records(tmp_path / "a.tfrecord", small_rows(COUNT))


def batches_of(data):
    return list(tonearm.Loader(data, 4, "flip", shuffle=True))


def load_from_bucket(shard, presigned=None, tls=None, **options):
    """Returns the query of each request for a record. `presigned` may give another answer."""
    usual, queries = s3_limited_to("set/", shard.read_bytes()), []

    def answer(method, path, query):
        if method == "GET" and path.endswith(".tfrecord"):
            queries.append(query)
        other = presigned() if presigned and "X-Amz-Signature" in query else None
        return other or usual(method, path, query)

    with serving(answer, tls) as (endpoint, _):
        options = {"endpoint_url": endpoint, "key": "1234", "secret": "dummy"} | options
        data = tonearm.Dataset("s3://bucket/set", storage_options=options)
        queries.clear()
        assert_same_batches(batches_of(data), batches_of(tonearm.Dataset(shard)))
    return queries


def test_every_record_comes_by_one_url_with_a_version_4_signature(shard):
    first, *others = load_from_bucket(shard)
    assert first["X-Amz-Algorithm"] == ["AWS4-HMAC-SHA256"]
    assert len(others) > COUNT / 2
    assert all(query == first for query in others)


@pytest.mark.parametrize("fault", ["status", "corrupt", "short"])
def test_s3fs_repeats_a_request_that_fails(shard, fault):
    content = spoilt = shard.read_bytes()
    for end in record_offsets(content)[1:]:
        spoilt = flipped(spoilt, end - 40)
    bad = {"status": s3_error(503, "SlowDown"), "corrupt": (200, spoilt), "short": (200, b"")}
    answers = itertools.cycle([None, None, bad[fault]])
    queries = load_from_bucket(shard, lambda: next(answers))
    assert queries.count({}) == (len(queries) - queries.count({})) // 3 > 0


def test_a_store_that_refuses_presigned_urls_is_soon_asked_through_s3fs_alone(shard, monkeypatch):
    monkeypatch.setattr("tonearm._storage.range_requests.REQUESTS_AT_ONCE", 1)
    monkeypatch.setattr("tonearm._storage.range_requests._transfers_by_process", {})
    queries = load_from_bucket(shard, lambda: s3_error(403, "AccessDenied"))
    assert sum(map(bool, queries)) == 8


@pytest.mark.parametrize("named_in", ["environment", "config"])
def test_https_is_used_with_the_certificates_that_botocore_trusts(
    shard, tmp_path, monkeypatch, named_in
):
    authority = pytest.importorskip("trustme").CA()
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    authority.cert_pem.write_to_path(bundle := tmp_path / "autorité.pem")
    if named_in == "config":
        (config := tmp_path / "config").write_text(f"[default]\nca_bundle = {bundle}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
        monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    else:
        monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
    queries = load_from_bucket(shard, tls=tls)
    assert len(queries) > COUNT / 2
    assert all(queries)


def test_without_pycurl_s3fs_does_it_all_and_a_warning_says_so(shard, monkeypatch):
    monkeypatch.setitem(sys.modules, "tonearm._storage.range_requests", None)
    with pytest.warns(tonearm.TonearmWarning, match="pycurl"):
        assert not any(load_from_bucket(shard))


def test_an_option_that_may_change_requests_leaves_them_all_to_s3fs(shard):
    queries = load_from_bucket(shard, requester_pays=True)
    assert len(queries) > COUNT / 2
    assert not any(queries)
