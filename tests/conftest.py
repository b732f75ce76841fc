import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tonearm
from support.images import encode, textured
from support.records import write_records

# Tests run on every CPU already, and download nothing.
os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Otherwise JAX asks the cloud's metadata service whether there is a TPU.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
# Otherwise gcsfs asks the metadata service where it runs, and Google what kind a bucket is.
os.environ |= {"DO_NOT_TRACK": "1", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These start other programs or servers, or try thousands of inputs.
SLOW = (
    *("oracles/", "scaling/", "storage/", "test_docs", "test_limits", "cli/test_commands"),
    *("sources/test_conformance", "sources/test_fuzzing"),
    *("audit/test_containers", "audit/test_pixels", "cli/test_advice"),
    *("audit/test_extract_targets", "audit/test_tools", "packing/test_safety"),
    *("loading/test_faults", "loading/test_jax", "loading/test_lifecycle"),
    *("packing/annotations/test_damage", "recipes/test_properties", "records/test_any_damage"),
    *("records/test_damage", "checkpoints/test_fuzzing", "cli/test_bench"),
    *("cli/test_failed_writes", "loading/test_torch", "packing/test_other_sources"),
    *("training/test_predict", "training/test_messages", "packing/test_append"),
    *("training/test_examples", "training/test_resume", "training/test_slim_golden"),
)


def pytest_collection_finish():
    # With every framework imported, a full collection would take most of a second.
    gc.freeze()


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(SLOW):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TONEARM_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def cache(_private_cache, monkeypatch):
    """An empty cache folder for each test, since opening a set lists the whole folder."""
    folder = tempfile.mkdtemp(dir=_private_cache)
    monkeypatch.setenv("TONEARM_CACHE_DIR", folder)
    return Path(folder)


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory, _private_cache):
    """45 images of varying size and format in three shards. Record i has the label i % 5."""
    folder = tmp_path_factory.mktemp("photos")
    for shard in range(3):
        rows = (
            {
                "image/encoded": encode(
                    textured(40 + i % 7 * 5, 48 + i % 4 * 9, seed=i), "JPEG" if i % 6 else "PNG"
                ),
                "image/class/label": i % 5,
                "image/filename": f"photo{i}.jpg",
                "weight": i / 2,
                "pair": [i, -i],
                "boxes": [0.5] * (i % 3),
            }
            for i in range(15 * shard, 15 * shard + 15)
        )
        write_records(folder / f"train-{shard:05d}-of-00003", rows)
    return folder


@pytest.fixture(scope="session")
def photos(photo_folder):
    return tonearm.Dataset(photo_folder)


@pytest.fixture(scope="session")
def s3_options():
    """The storage options of moto's S3 server, on the loopback interface."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield {"endpoint_url": endpoint, "key": "1234", "secret": "dummy"}
    server.stop()


@pytest.fixture
def s3(s3_options):
    """A client of that server, which has an empty bucket called "bucket"."""
    s3fs = pytest.importorskip("s3fs")
    client = s3fs.S3FileSystem(**s3_options, use_listings_cache=False, skip_instance_cache=True)
    client.mkdir("bucket")
    yield client
    client.rm("bucket", recursive=True)
