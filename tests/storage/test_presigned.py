"""A loader's records come from S3 by presigned URLs, and by s3fs when those fail."""

import itertools
import ssl

import pytest

import tonearm
from support.batches import assert_same_batches
from support.buckets import s3_error, s3_limited_to, serving
from support.records import flipped, record_offsets, small_rows, write_records

pytest.importorskip("s3fs")
COUNT = 40


@pytest.fixture
def shard(tmp_path):
    return write_records(tmp_path / "a.tfrecord", small_rows(COUNT))


def batches_of(data):
    return list(tonearm.Loader(data, 4, "flip", shuffle=True))


def load_from_bucket(shard, presigned=None, tls=None, region=None, **options):
    """Returns the requests for records. `presigned` may give another answer."""
    usual = s3_limited_to("set/", shard.read_bytes())

    def answer(method, path, query):
        other = presigned() if presigned and "X-Amz-Signature" in query else None
        headers = {"x-amz-bucket-region": region} if region and path == "/bucket" else {}
        return *(other or usual(method, path, query)), headers

    with serving(answer, tls) as (endpoint, requests):
        keys = {} if "profile" in options else {"key": "1234", "secret": "dummy"}
        options = {"endpoint_url": endpoint} | keys | options
        data = tonearm.Dataset("s3://bucket/set", storage_options=options)
        requests.clear()
        assert_same_batches(batches_of(data), batches_of(tonearm.Dataset(shard)))
    requests = [request for request in requests if request.path.endswith(".tfrecord")]
    assert len(requests) > COUNT / 2
    return requests


def credential_of(requests):
    """The key and the region of the one URL that they all went to."""
    assert all(request.query == requests[0].query for request in requests)
    assert requests[0].query["X-Amz-Algorithm"] == ["AWS4-HMAC-SHA256"]
    key, _, region, *_ = requests[0].query["X-Amz-Credential"][0].split("/")
    return key, region


@pytest.mark.parametrize(
    "options",
    [
        {"region_name": "af-south-1"},
        {"client_kwargs": {"region_name": "af-south-1"}},
        # Only the bucket itself says where it is.
        {"region": "af-south-1"},
        {"region": "af-south-1", "region_name": "eu-west-1"},
    ],
)
def test_a_url_is_made_for_the_buckets_own_region_and_not_the_global_host(
    shard, monkeypatch, options
):
    from botocore.endpoint_provider import EndpointProvider

    asked, real = [], EndpointProvider.resolve_endpoint

    def resolve(self, **parameters):
        asked.append(parameters)
        return real(self, **parameters)

    monkeypatch.setattr(EndpointProvider, "resolve_endpoint", resolve)
    assert credential_of(load_from_bucket(shard, **options)) == ("1234", "af-south-1")
    # Without our endpoint, these choose among Amazon's hosts.
    assert (asked[-1]["Region"], asked[-1]["UseGlobalEndpoint"]) == ("af-south-1", False)


def test_a_profile_gives_the_credentials(shard, tmp_path, monkeypatch):
    keys = "aws_access_key_id = mine\naws_secret_access_key = dummy"
    (config := tmp_path / "config").write_text(f"[profile work]\nregion = eu-west-3\n{keys}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    assert credential_of(load_from_bucket(shard, profile="work")) == ("mine", "eu-west-3")


def test_a_session_token_and_a_payer_are_sent(shard):
    for request in load_from_bucket(shard, token="temporary", requester_pays=True):
        assert request.query["X-Amz-Security-Token"] == ["temporary"]
        assert request.headers["x-amz-request-payer"] == "requester"


def test_a_public_bucket_is_asked_directly_with_no_signature(shard):
    for request in load_from_bucket(shard, anon=True):
        assert (request.query, request.headers["Authorization"]) == ({}, None)
        assert request.headers["User-Agent"] == "tonearm"


@pytest.mark.parametrize("fault", ["status", "corrupt", "short"])
def test_s3fs_repeats_a_request_that_fails(shard, fault):
    content = spoilt = shard.read_bytes()
    for end in record_offsets(content)[1:]:
        spoilt = flipped(spoilt, end - 40)
    bad = {"status": s3_error(503, "SlowDown"), "corrupt": (200, spoilt), "short": (200, b"")}
    answers = itertools.cycle([None] * 5 + [bad[fault]])
    queries = [request.query for request in load_from_bucket(shard, lambda: next(answers))]
    assert queries.count({}) == (len(queries) - queries.count({})) // 6 > 0


def test_a_store_that_refuses_presigned_urls_is_left_to_s3fs_with_a_warning(shard):
    with pytest.warns(tonearm.TonearmWarning, match="s3://bucket is slow.*HTTP 403") as caught:
        load_from_bucket(shard, lambda: s3_error(403, "AccessDenied"))
    assert len(caught) == 1


@pytest.mark.parametrize("named_in", ["environment", "config", "option"])
def test_https_is_used_with_the_certificates_that_botocore_trusts(
    shard, tmp_path, monkeypatch, named_in
):
    authority = pytest.importorskip("trustme").CA()
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    authority.cert_pem.write_to_path(bundle := tmp_path / "autorité.pem")
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    if named_in == "config":
        (config := tmp_path / "config").write_text(f"[default]\nca_bundle = {bundle}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    elif named_in == "environment":
        monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
    options = {"client_kwargs": {"verify": str(bundle)}} if named_in == "option" else {}
    assert all(request.query for request in load_from_bucket(shard, tls=tls, **options))
