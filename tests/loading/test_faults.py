"""What goes wrong around a loader gives the right result or a clear error."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, run_python
from support.images import textured
from support.records import small_rows, write_records
from tonearm._loading import order

COUNT = 400
HARMS = {
    "replaced": lambda path: write_records(path, small_rows(COUNT)[::-1]),
    "rewritten": lambda path: path.write_bytes(b"x" + path.read_bytes()),
    "shortened": lambda path: os.truncate(path, path.stat().st_size // 2),
    "deleted": os.unlink,
}


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_shard_that_changes_is_never_misread_or_skipped(tmp_path, harm, on_error, shuffle):
    path = write_records(tmp_path / "a.tfrecord", small_rows(COUNT))
    data = tonearm.Dataset(path, on_error=on_error)
    loader = tonearm.Loader(data, 4, shuffle=shuffle, fields=("image", "label", "index"))

    def two_epochs():
        for epoch in range(2):
            for step, (images, labels, indices) in enumerate(loader):
                assert len(labels) == 4
                assert labels.tolist() == indices.tolist()
                np.testing.assert_array_equal(images[0], textured(6, 7, seed=labels[0]))
                if epoch == step == 0:
                    HARMS[harm](path)

    with pytest.raises(
        tonearm.TonearmError, match=r"a\.tfrecord.*(since it was opened|cannot be opened)"
    ):
        two_epochs()


def read_with_a_full_disk(path):
    return run_python(
        """
        import resource, sys, tonearm
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            print(len(list(tonearm.Dataset(sys.argv[1]))))
        except tonearm.TonearmError as error:
            print(error)
        """,
        path,
    )


def test_a_full_cache_folder_costs_a_plain_set_only_its_cached_index(tmp_path, cache):
    result = read_with_a_full_disk(write_records(tmp_path / "a.tfrecord", small_rows(50)))
    assert result.stdout == "50\n"
    assert re.search("TonearmWarning: .*File too large.*TONEARM_CACHE_DIR", result.stderr)
    assert list(cache.iterdir()) == []


def test_a_full_cache_folder_is_named_when_a_set_cannot_be_inflated_into_it(tmp_path, cache):
    result = read_with_a_full_disk(write_records(tmp_path / "a.tfrecord.gz", small_rows(50)))
    assert re.search(r"(?s)a\.tfrecord\.gz.*File too large.*TONEARM_CACHE_DIR", result.stdout)
    assert result.stderr == ""
    assert list(cache.iterdir()) == []


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_cache_folder_still_serves_what_it_holds(tmp_path, cache, name):
    tonearm.Dataset(path := write_records(tmp_path / name, small_rows(5)))
    cache.chmod(0o555)
    assert tonearm.Dataset(path).labels.tolist() == list(range(5))


@pytest.mark.parametrize("cache", [None, "memory"])
def test_two_iterators_are_two_whole_epochs(photos, cache):
    def loader():
        return tonearm.Loader(photos, 4, "imagenet_train(16)", shuffle=True, cache=cache)

    in_turn, together = loader(), loader()
    epochs = [list(in_turn) for _ in range(4)]
    for taken, expected in zip(
        zip(*zip(together, together, strict=True), strict=True), epochs, strict=False
    ):
        assert_same_batches(taken, expected)
    iterators = [iter(together), iter(together)]
    firsts = list(map(next, iterators))
    with ThreadPoolExecutor(2) as pool:
        for first, rest, expected in zip(
            firsts, pool.map(list, iterators), epochs[2:], strict=True
        ):
            assert_same_batches([first, *rest], expected)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts files through /proc")
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_threads_and_files_stay_flat(photos, shuffle, monkeypatch):
    monkeypatch.setattr(order, "_BLOCK_BYTES", 10_000)
    before = threading.active_count(), len(os.listdir("/proc/self/fd"))
    loader = tonearm.Loader(photos, 15, "resize(8)", shuffle=shuffle)
    assert sum(len(labels) for _ in range(50) for _, labels in loader) == 50 * 45
    for _ in range(200):
        next(iter(loader))
    # Readers of blocks are not waited for.
    for _ in range(500):
        if threading.active_count() > before[0]:
            time.sleep(0.01)
    assert threading.active_count() <= before[0]
    assert len(os.listdir("/proc/self/fd")) <= before[1]
