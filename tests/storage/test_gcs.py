"""gcsfs, against a mock of Cloud Storage's JSON API and its documented transcoding."""

import gzip
import json
import pickle

import pytest

import tonearm
from support.batches import assert_same_batches
from support.buckets import serving
from support.containers import some_photos, write_container
from support.records import small_rows, write_records

pytest.importorskip("gcsfs")
from google.oauth2.credentials import Credentials


@pytest.fixture
def shard(tmp_path):
    return write_records(tmp_path / "a.tfrecord", small_rows(60))


def bucket(objects, is_encoded=False):
    def described(name):
        encoding = {"contentEncoding": "gzip"} if is_encoded else {}
        size = str(len(objects[name]))
        return {"kind": "storage#object", "name": name, "size": size, "generation": "7"} | encoding

    def answer(method, path, query):
        name = path.partition("/o/")[2]
        if path.endswith("/b/bucket/o"):
            prefix = query.get("prefix", [""])[0]
            below = [name for name in objects if name.startswith(prefix)]
            items = [described(name) for name in below if "/" not in name[len(prefix) :]]
            inner = (name[len(prefix) :].partition("/") for name in below)
            folders = sorted({f"{prefix}{first}/" for first, slash, _ in inner if slash})
            page = {"kind": "storage#objects", "items": items, "prefixes": folders}
            return 200, json.dumps(page).encode()
        if name not in objects:
            return 404, b"{}"
        if query.get("alt") != ["media"]:
            return 200, json.dumps(described(name)).encode()
        return 200, objects[name], {"x-goog-stored-content-encoding": "gzip"} if is_encoded else {}

    return answer


def open_gcs(endpoint, path="set", token="anon", **options):
    options |= {"endpoint_url": endpoint, "token": token, "project": "dummy"}
    return tonearm.Dataset(f"gs://bucket/{path}", storage_options=options)


def test_a_full_shuffle_asks_directly_for_the_generation_that_was_opened(shard):
    with serving(bucket({"set/a.tfrecord": shard.read_bytes()})) as (endpoint, requests):
        data = open_gcs(endpoint, token=Credentials("dummy"), requester_pays=True)
        requests.clear()
        sets = data, tonearm.Dataset(shard)
        assert_same_batches(*(tonearm.Loader(one, 4, shuffle=True) for one in sets))
    assert len(requests) > 30
    for request in requests:
        assert request.query == {"alt": ["media"], "generation": ["7"], "userProject": ["dummy"]}
        assert request.headers["Authorization"] == "Bearer dummy"


@pytest.mark.parametrize("kind", ["webdataset", "zip", "snappy parquet"])
def test_other_containers_open_too(tmp_path, kind):
    local = write_container(kind, tmp_path / "set", {"train": some_photos(12, side=16)})
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    objects = {str(path.relative_to(tmp_path)): path.read_bytes() for path in files}
    with serving(bucket(objects)) as (endpoint, _):
        sets = open_gcs(endpoint, local.relative_to(tmp_path)), tonearm.Dataset(local)
        assert_same_batches(*(tonearm.Loader(one, 4, "resize(8)", shuffle=True) for one in sets))


@pytest.mark.parametrize("path", ["set", "set/a.tfrecord"])
def test_objects_stored_with_a_gzip_encoding_are_read(shard, path):
    names = [f"class {label}" for label in range(60)]
    plain = {"set/a.tfrecord": shard.read_bytes(), "set/labels.txt": "\n".join(names).encode()}
    objects = {name: gzip.compress(content) for name, content in plain.items()}
    with serving(bucket(objects, is_encoded=True)) as (endpoint, _):
        data = pickle.loads(pickle.dumps(open_gcs(endpoint, path)))
        assert (data.labels.tolist(), data.classes) == (list(range(60)), names)


def test_such_an_object_is_read_at_its_public_address_too(shard):
    stored = gzip.compress(shard.read_bytes()), {"x-goog-stored-content-encoding": "gzip"}

    def answer(method, path, query):
        return (200, *stored) if path == "/bucket/a.tfrecord" else (404, b"")

    with serving(answer) as (endpoint, _):
        assert tonearm.Dataset(f"{endpoint}/bucket/a.tfrecord").labels.tolist() == list(range(60))


@pytest.mark.parametrize("kind", ["zip", "webdataset", "snappy parquet"])
def test_other_containers_open_from_a_bucket(tmp_path, kind):
    write_container(kind, tmp_path, {"train": some_photos(9, side=16)})
    path = max((p for p in tmp_path.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    with serving(bucket({f"set/photos{path.suffix}": path.read_bytes()})) as (endpoint, _):
        sets = open_gcs(endpoint), tonearm.Dataset(path)
        assert_same_batches(*(tonearm.Loader(one, 4, "resize(8)", shuffle=True) for one in sets))
