import shutil

import pytest

import tonearm
from support.images import encode, textured
from support.web import Server
from tonearm._records import fetching
from tonearm._storage import direct, store


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch, cache):
    monkeypatch.setattr(store, "FIRST_PAUSE_SECONDS", 0.0002)
    monkeypatch.setattr(fetching, "_FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture(autouse=True)
def _few_connections(monkeypatch):
    """The servers here start a thread for each."""
    monkeypatch.setattr(direct, "MAX_CONNECTIONS", 16)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="session")
def pairs():
    return [(encode(textured(48, 48, seed=n), "PNG"), "abc"[n % 3]) for n in range(600)]


@pytest.fixture(scope="session")
def _packed_once(tmp_path_factory, pairs):
    tonearm.pack(pairs, folder := tmp_path_factory.mktemp("packed") / "set", shards=3)
    return folder


@pytest.fixture
def packed(tmp_path, _packed_once):
    return shutil.copytree(_packed_once, tmp_path / "set")


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("aiohttp")
    with Server(tmp_path) as running:
        yield running
