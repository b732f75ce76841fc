"""Exact resume."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, indices_of
from support.records import small_rows, write_records

FIXTURES = Path(__file__).parents[1] / "fixtures"


def make(dataset, batch_size=8, **options):
    options = {"shuffle": True, "seed": 3, "fields": ("image", "index")} | options
    return tonearm.Loader(dataset, batch_size, "imagenet_train(10)", **options)


def restored(dataset, state, *arguments, **options):
    loader = make(dataset, *arguments, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def state_after(loader, count):
    list(itertools.islice(loader, count))
    return loader.state_dict()


def weighted(epoch):
    return np.random.default_rng(epoch).integers(0, 45, 30 + epoch)


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"drop_last": True}, {"order": weighted}],
    ids=lambda o: "-".join(o),
)
def test_resuming_at_every_step_gives_the_rest(photos, options):
    loader = make(photos, **options)
    states, batches = [loader.state_dict()], []
    for batch in itertools.chain(loader, loader):
        batches.append(batch)
        states.append(loader.state_dict())
    batches += loader
    for step, state in enumerate(states):
        resumed = restored(photos, state, threads=3, **options)
        assert resumed.state_dict() == state
        rest = [batch for _ in range(state["epoch"], 3) for batch in resumed]
        assert_same_batches(rest, batches[step:])


def test_the_rest_is_the_same_at_another_batch_size_seed_or_number_of_ranks(photos):
    state = state_after(make(photos), 2)
    ((images, indices),) = make(photos, 45)
    expected = dict(zip(indices[16:].tolist(), images[16:], strict=True))
    ranks = [restored(photos, state, 5, seed=9, rank=rank, world_size=2) for rank in (0, 1)]
    batches = [batch for loader in ranks for batch in loader]
    assert sorted(indices_of(batches)) == sorted(expected)
    for images, indices in batches:
        np.testing.assert_array_equal(images, [expected[index] for index in indices])


def test_set_epoch_keeps_a_loaded_position_only_in_that_epoch(photos):
    state = state_after(make(photos), 2)
    for epoch, remaining in [(0, 29), (1, 45)]:
        loader = restored(photos, state)
        loader.set_epoch(epoch)
        iter(loader)
        assert len(loader) == 6
        assert len(indices_of(loader)) == remaining


def test_state_knows_the_data_by_content_not_by_path_or_shards(tmp_path):
    rows = small_rows(20)
    state = state_after(make(tonearm.Dataset(write_records(tmp_path / "one", rows))), 1)
    parts = [write_records(tmp_path / "a.gz", rows[:7]), write_records(tmp_path / "b", rows[7:])]
    assert len(indices_of(restored(tonearm.Dataset(parts), state))) == 12
    with pytest.raises(tonearm.UsageError, match="contents or their order differ"):
        restored(tonearm.Dataset(parts[::-1]), state)
    with pytest.raises(tonearm.UsageError, match="13 records, and the state's had 20"):
        restored(tonearm.Dataset(parts[1]), state)


def test_state_from_another_fold_or_order_is_refused(photos):
    state = state_after(make(photos.subset(range(20))), 1)
    with pytest.raises(tonearm.UsageError, match="other data"):
        restored(photos.subset(range(20, 40)), state)
    state = state_after(make(photos, order=weighted), 1)
    with pytest.raises(tonearm.UsageError, match="another order"):
        restored(photos, state, order=lambda epoch: weighted(epoch)[::-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"shuffle": False}, "shuffle=False"),
        ({"delivered": 46}, "delivered must be from 0 to 45"),
        ({"epoch": "1"}, "epoch must be a whole number"),
    ],
)
def test_a_state_that_cannot_be_followed_is_refused(photos, change, message):
    with pytest.raises(tonearm.UsageError, match=message):
        restored(photos, make(photos).state_dict() | change)


def test_a_version_1_state_resumes_with_the_same_order_and_draws(tmp_path):
    """Users' checkpoints depend on this fixture. Never regenerate it."""
    saved = json.loads((FIXTURES / "state-v1.json").read_text())
    data = tonearm.Dataset(shutil.copy(FIXTURES / "state-v1.tfrecord", tmp_path))
    loader = tonearm.Loader(data, 4, saved["recipe"], shuffle=True, fields=("image", "index"))
    loader.load_state_dict(saved["state"])
    images, indices = map(np.concatenate, zip(*loader, strict=True))
    assert indices.tolist() == saved["indices"]
    np.testing.assert_allclose(images[:, 0, 0], saved["corner_pixels"], atol=1e-3)


def test_a_peek_inside_the_loop_does_not_lose_the_position(photos):
    loader = make(photos)
    for step, _ in enumerate(itertools.islice(loader, 3)):
        if step == 0:
            next(iter(loader))
    assert loader.state_dict() == state_after(make(photos), 3)
