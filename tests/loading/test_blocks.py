"""shuffle="blocks"."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tonearm
from support.batches import assert_same_batches, indices_of
from support.records import damage_record, small_rows, write_records
from tonearm import _native
from tonearm._loading import order

FIXTURES = Path(__file__).parents[1] / "fixtures"
COUNT = 12_000


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    (row,) = small_rows(1)
    rows = (row | {"label": n * 10 // COUNT} for n in range(COUNT))
    return tonearm.Dataset(write_records(tmp_path_factory.mktemp("sorted") / "a", rows))


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr(order, "_BLOCK_BYTES", 4000)


@pytest.fixture
def reads(monkeypatch):
    """The number of each block that is read."""
    numbers, real = [], order.EpochOrder.block
    monkeypatch.setattr(
        order.EpochOrder, "block", lambda self, n: numbers.append(n) or real(self, n)
    )
    return numbers


def loader(data, batch_size=64, **options):
    return tonearm.Loader(data, batch_size, shuffle="blocks", fields=("label", "index"), **options)


@given(st.integers(1, 3000), st.integers(1, 400), st.integers(0, 2**64 - 1))
def test_the_order_is_a_permutation(count, block, seed):
    places = _native.block_shuffled(count, block, seed, 3, np.arange(count))
    assert sorted(places) == list(range(count))


def test_the_order_is_pinned():
    """Saved states depend on this fixture. Never regenerate it."""
    for case in json.loads((FIXTURES / "block-order-v1.json").read_text()):
        places = _native.block_shuffled(*case["arguments"], np.array(case["positions"]))
        assert places.tolist() == case["places"]


def test_epochs_and_seeds_differ_and_threads_do_not(data):
    first, again = loader(data, threads=1), loader(data, threads=5)
    orders = [indices_of(first), indices_of(first), indices_of(loader(data, seed=1))]
    assert orders[0] == indices_of(again)
    assert all(sorted(one) == list(range(COUNT)) for one in orders)
    assert all(np.mean(np.equal(orders[0], other)) < 0.01 for other in orders[1:])


def test_every_batch_of_a_sorted_set_holds_most_classes(data):
    assert np.mean([len(set(labels)) for labels, _ in loader(data)]) > 9.5


@pytest.mark.parametrize(
    ("batch_size", "world_size"), [(64, 1), (7, 1), (300, 1), (32, 4), (25, 3)]
)
def test_ranks_read_little_more_than_their_share(data, reads, batch_size, world_size):
    ranks = [loader(data, batch_size, rank=r, world_size=world_size) for r in range(world_size)]
    assert sorted(index for rank in ranks for index in indices_of(rank)) == list(range(COUNT))
    assert len(set(reads)) > 500
    # A lane begins and ends inside a block, which its neighbour reads too.
    assert len(reads) <= (len(set(reads)) + 128) * 1.15


def test_the_state_resumes_with_other_ranks_and_batches(data):
    ranks = [loader(data, 50, rank=r, world_size=3) for r in range(3)]
    seen = [i for rank in ranks for _, (_, b) in zip(range(17), rank, strict=False) for i in b]
    for rank in range(2):
        resumed = loader(data, 31, rank=rank, world_size=2)
        resumed.load_state_dict(json.loads(json.dumps(ranks[0].state_dict())))
        seen += indices_of(resumed)
    assert sorted(seen) == list(range(COUNT))
    with pytest.raises(tonearm.UsageError, match="shuffle='blocks'"):
        tonearm.Loader(data, 4, shuffle=True).load_state_dict(ranks[0].state_dict())


def test_subsets_and_repeats_are_kept(data):
    chosen = np.random.default_rng(0).integers(0, COUNT, 3000)
    assert sorted(indices_of(loader(data.subset(chosen)))) == sorted(chosen)
    assert sorted(indices_of(loader(data, order=lambda _: chosen))) == sorted(chosen)


def test_a_record_is_augmented_as_in_any_other_order(photos):
    def by_index(shuffle):
        batches = tonearm.Loader(
            photos, 8, "imagenet_train(16)", shuffle=shuffle, fields=("index", "image")
        )
        return sorted(
            (pair for batch in batches for pair in zip(*batch, strict=True)),
            key=lambda pair: pair[0],
        )

    assert_same_batches(by_index("blocks"), by_index(False))


def test_a_bad_record_costs_only_itself(tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(60)), 20)
    skipping = loader(tonearm.Dataset(path, on_error="skip"), 8)
    with pytest.warns(tonearm.TonearmWarning, match="record 20"):
        assert sorted(indices_of(skipping)) == [n for n in range(60) if n != 20]
