"""What the stores' clients do, against loopback servers and stand-ins."""

from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import tonearm
from support.buckets import s3_error, s3_limited_to, serving
from support.records import small_rows, write_records


@pytest.fixture
def content(tmp_path):
    return write_records(tmp_path / "set/a.tfrecord", small_rows(60)).read_bytes()


def open_s3(endpoint, path):
    pytest.importorskip("s3fs")
    options = {"endpoint_url": endpoint, "key": "1234", "secret": "dummy"}
    return tonearm.Dataset(f"s3://bucket/{path}", storage_options=options)


@pytest.mark.parametrize("prefix", ["team/set/", "team/train/"])
def test_credentials_need_to_cover_only_the_sets_prefix(content, prefix):
    with serving(s3_limited_to(prefix, content)) as (endpoint, _):
        for path in (prefix, f"{prefix}*.tfrecord", f"{prefix}a.tfrecord"):
            data = open_s3(endpoint, path)
            assert (data.labels.tolist(), data.classes) == (list(range(60)), None)
        with pytest.raises(tonearm.TonearmError, match="access is refused"):
            open_s3(endpoint, "other/set")


@pytest.mark.parametrize("path", ["set", "set/a.tfrecord", "set/*.tfrecord"])
def test_an_expired_token_is_named(path):
    with (
        serving(lambda *_: s3_error(400, "ExpiredToken")) as (endpoint, _),
        pytest.raises(tonearm.TonearmError, match="token has expired"),
    ):
        open_s3(endpoint, path)


def test_a_mistyped_profile_is_not_retried():
    pytest.importorskip("s3fs")
    with serving(lambda *_: s3_error(403, "AccessDenied")) as (endpoint, _):
        options = {"endpoint_url": endpoint, "profile": "no-such-profile"}
        with pytest.raises(tonearm.TonearmError, match=r"profile\) could not be found\.$"):
            tonearm.Dataset("s3://bucket/set", storage_options=options)


def test_an_archived_object_is_named(content):
    usual = s3_limited_to("set/", content)

    def answer(method, path, query):
        if method == "GET" and path.endswith(".tfrecord"):
            return s3_error(403, "InvalidObjectState")
        return usual(method, path, query)

    with (
        serving(answer) as (endpoint, _),
        pytest.raises(tonearm.TonearmError, match=r"a\.tfrecord .*archived"),
    ):
        open_s3(endpoint, "set")


@pytest.fixture
def register(monkeypatch):
    """Puts a stand-in in the place of a protocol's client."""
    real = fsspec.get_filesystem_class
    return lambda protocol, kind: monkeypatch.setattr(
        fsspec, "get_filesystem_class", lambda name: kind if name == protocol else real(name)
    )


class AzureError(Exception):
    def __init__(self, status_code, error_code):
        self.status_code, self.error_code = status_code, error_code


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError("Forbidden: b/bucket/o\nNo storage.objects.get access."), "access is refused"),
        (AzureError(403, "AuthorizationFailure"), "access is refused"),
        (AzureError(409, "BlobArchived"), "archived"),
        (ValueError("Bucket is requester pays."), "requester pays"),
    ],
)
def test_a_lasting_refusal_is_named_and_not_retried(register, error, words):
    asked = []

    class Refusing(fsspec.AbstractFileSystem):
        def ls(self, path, **_):
            raise error

        def info(self, path, **_):
            asked.append(path)
            raise error

    register("gs", Refusing)
    with pytest.raises(tonearm.TonearmError, match=words):
        tonearm.Dataset("gs://bucket/set")
    assert len(asked) == 1


def test_an_azure_address_keeps_its_container_and_account(register, tmp_path, cache):
    class Azure(LocalFileSystem):
        """As in adlfs, the account is an option, and the container begins the path."""

        def __init__(self, account_name, **options):
            assert account_name == "account"
            super().__init__(**options)

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"account_name": urlsplit(url).hostname.partition(".")[0]}

        @classmethod
        def _strip_protocol(cls, path):
            url = urlsplit(str(path))
            return f"{tmp_path}/{url.username}{url.path}".rstrip("/") if url.scheme else str(path)

    register("abfs", Azure)
    for container, count in (("one", 3), ("two", 5)):
        write_records(tmp_path / container / "set/a.tfrecord", small_rows(count))
        url = f"abfs://{container}@account.dfs.core.windows.net/set"
        assert tonearm.Dataset(url).labels.tolist() == list(range(count))
    assert len(list(cache.glob("*.index"))) == 2
    with pytest.raises(tonearm.TonearmError, match="abfs://two@account"):
        tonearm.Dataset(f"{url}/absent")
