"""Which records come when."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tonearm
from support.batches import images_of, indices_of
from tonearm import _native


def indexer(dataset, batch_size=8, **options):
    return tonearm.Loader(dataset, batch_size, fields=("index",), **options)


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1), st.integers(0, 1000))
def test_a_shuffle_is_a_permutation(count, seed, epoch):
    assert sorted(_native.shuffled(count, seed, epoch, 0, count)) == list(range(count))


def test_every_order_of_a_small_set_is_about_as_likely():
    counts = collections.Counter(tuple(_native.shuffled(4, 0, e, 0, 4)) for e in range(24_000))
    chi_square = sum((count - 1000) ** 2 / 1000 for count in counts.values())
    assert len(counts) == 24
    assert chi_square < 50


def test_a_shuffle_mixes_a_class_sorted_set():
    order = _native.shuffled(100_000, 0, 0, 0, 100_000)
    assert abs(np.corrcoef(order, np.arange(100_000))[0, 1]) < 0.015
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.015
    classes_in_a_batch = [len(set(batch)) for batch in (order // 1000).reshape(-1, 100)]
    assert np.mean(classes_in_a_batch) == pytest.approx(100 * (1 - 0.99**100), abs=0.4)


def test_every_record_once_in_a_new_order_for_each_seed_and_epoch(photos):
    loaders = [indexer(photos, shuffle=True, seed=seed) for seed in (0, 1, -1)]
    orders = [indices_of(loader) for loader in loaders for _ in range(3)]
    assert all(sorted(order) == list(range(45)) for order in orders)
    assert len(set(map(tuple, orders))) == 9
    assert indices_of(indexer(photos)) == list(range(45))


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [20, 20, 5]), (True, [20, 20])])
def test_the_last_batch(photos, drop_last, sizes):
    loader = indexer(photos, 20, drop_last=drop_last)
    assert [len(indices) for (indices,) in loader] == sizes
    assert len(loader) == len(sizes)


def test_dropping_everything_is_a_warning(photos):
    with pytest.warns(tonearm.TonearmWarning, match="only 45 records"):
        assert list(indexer(photos, 64, drop_last=True)) == []


def test_an_epoch_begins_at_the_first_next(photos):
    plain = indexer(photos, shuffle=True)
    epochs = [indices_of(plain) for _ in range(3)]
    loader = indexer(photos, shuffle=True)
    iter(loader)
    first = iter(loader)
    head = indices_of([next(first)])
    assert indices_of(loader) == epochs[1]
    assert head + indices_of(first) == epochs[0]
    assert indices_of(loader) == epochs[2]
    loader.set_epoch(1)
    assert indices_of(loader) == epochs[1]


def test_a_records_draws_do_not_depend_on_its_place(photos):
    recipe = "imagenet_train(12)"
    expected = np.array(images_of(photos, recipe))
    fold = photos.subset(range(1, 45, 3))
    batches = list(tonearm.Loader(fold, 4, recipe, shuffle=True, fields=("image", "index")))
    assert sorted(indices_of(batches)) == list(range(1, 45, 3))
    for images, indices in batches:
        np.testing.assert_array_equal(images, expected[indices])


def test_order_chooses_positions_and_each_repeat_is_augmented_afresh(photos):
    fold = photos.subset(range(10, 20))
    options = {"order": lambda epoch: [3, 3, 0, 3] * (epoch + 1), "fields": ("image", "index")}
    loader = tonearm.Loader(fold, 4, "imagenet_train(12)", **options)
    assert len(loader) == 1
    ((images, indices),) = loader
    assert indices.tolist() == [13, 13, 10, 13]
    assert len({image.tobytes() for image in images}) == 4
    np.testing.assert_array_equal(images[0], images_of(photos, "imagenet_train(12)")[13])
    assert len(loader) == 2


def test_shuffle_mixes_what_order_gives(photos):
    listed = sorted(list(range(20)) * 2)
    given_order = indices_of(indexer(photos, shuffle=True, order=lambda epoch: iter(listed)))
    assert sorted(given_order) == listed != given_order


def test_an_order_outside_the_dataset_is_refused(photos):
    with pytest.raises(tonearm.UsageError, match="order holds 45"):
        list(indexer(photos, order=lambda epoch: [0, 45]))


@given(st.integers(1, 45), st.integers(1, 7), st.integers(1, 5), st.booleans())
def test_ranks_share_an_epoch_in_step(photos, count, batch_size, ranks, shuffle):
    data = photos.subset(range(count))
    loaders = [
        indexer(data, batch_size, shuffle=shuffle, rank=r, world_size=ranks) for r in range(ranks)
    ]
    batches = [list(loader) for loader in loaders]
    assert {len(own) for own in batches} == {len(loaders[0])}
    assert sorted(index for own in batches for index in indices_of(own)) == list(range(count))
    sizes = [len(indices) for own in batches for (indices,) in own]
    assert max(sizes) <= batch_size
    assert min(sizes) > 0 or count < len(sizes)


def test_several_processes_with_no_group_is_an_error(photos, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = indexer(photos)
    with pytest.raises(tonearm.UsageError, match="no process group"):
        len(loader)
    assert len(indexer(photos, world_size=1)) == 6
