"""Weighted mixes of datasets, epochs of a given length, and `loader.sampler`."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonearm
from support.batches import assert_same_batches, images_of, indices_of
from support.packing import class_folders

RECIPE = "imagenet_train(8)"


def joined(photos, *lengths):
    """Record `n` of part `p` has the index `45 * p + n`."""
    return tonearm.concat([photos.subset(range(length)) for length in lengths])


def indexer(data, batch_size=8, **options):
    return tonearm.Loader(data, batch_size, **{"fields": ("index",), "shuffle": True} | options)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(1, 45), st.sampled_from([0, 0.01, 0.3, 1, 7])), min_size=1, max_size=4
    ),
    st.one_of(st.none(), st.integers(1, 150)),
    st.sampled_from([False, True, "blocks"]),
)
def test_each_part_has_its_share_and_is_used_up_before_it_repeats(photos, parts, length, shuffle):
    lengths, weights = np.array([(5, 1), *parts]).T
    data = joined(photos, *lengths.astype(int))
    loader = indexer(data, 64, mix=weights, epoch_length=length, shuffle=shuffle, threads=1)
    epochs = np.array([indices_of(loader) for _ in range(5)])
    assert epochs.shape[1] == (length or len(data))
    assert len(loader) == -(-epochs.shape[1] // 64)
    for part, (size, share) in enumerate(zip(lengths, weights / weights.sum(), strict=True)):
        counts = (epochs // 45 == part).sum(axis=1)
        assert (abs(counts - share * epochs.shape[1]) < 1).all()
        own = epochs[epochs // 45 == part] % 45
        assert (own < size).all()
        for one_pass in np.split(own, range(int(size), len(own), int(size))):
            assert len(set(one_pass)) == len(one_pass)


def test_a_share_of_less_than_a_record_comes_in_some_epochs(photos):
    loader = indexer(joined(photos, 45, 45), 10, mix=[39, 1], epoch_length=10)
    assert sum(index >= 45 for _ in range(40) for index in indices_of(loader)) in (9, 10, 11)


def test_every_batch_has_about_the_shares_and_each_pass_its_own_order(photos):
    batches = list(indexer(joined(photos, 30, 10), 20, mix=[1, 3], epoch_length=200))
    assert {(indices < 45).sum() for (indices,) in batches} == {5}
    passes = np.reshape([index for index in indices_of(batches) if index >= 45], (15, 10))
    assert len(np.unique(passes, axis=0)) == 15


def test_a_first_appearance_is_replayed_and_later_ones_are_augmented_afresh(photos):
    data = joined(photos, 7, 20)
    loader = tonearm.Loader(
        data, 60, RECIPE, mix=[2, 1], epoch_length=37, shuffle=True, fields=("image", "position")
    )
    plain = tonearm.Loader(data, 60, RECIPE)
    for _ in range(3):
        ((images, positions),), ((expected, _),) = loader, plain
        assert len({image.tobytes() for image in images}) == 37
        distinct, firsts = np.unique(positions, return_index=True)
        np.testing.assert_array_equal(images[firsts], expected[distinct])


def test_threads_ranks_and_resuming_change_nothing(photo_folder, tmp_path):
    folder = tonearm.Dataset(class_folders(tmp_path, per_class=2))
    data = tonearm.concat([tonearm.Dataset(photo_folder, classes=list("abcde")), folder])

    def make(batch_size=6, **options):
        options = {"mix": [1, 2], "epoch_length": 30, "fields": ("image", "index")} | options
        return tonearm.Loader(data, batch_size, RECIPE, shuffle=True, **options)

    loader, batches, states = make(threads=1), [], []
    for batch in itertools.chain(loader, loader):
        batches.append(batch)
        states.append(loader.state_dict())
    for step, state in enumerate(states[:-1], 1):
        ranks = [make(2, rank=rank, world_size=3, threads=2) for rank in range(3)]
        for rank in ranks:
            rank.load_state_dict(state)
        steps = [step for _ in range(state["epoch"], 2) for step in zip(*ranks, strict=True)]
        gathered = [list(map(np.concatenate, zip(*step, strict=True))) for step in steps]
        assert_same_batches(gathered, batches[step:])
    with pytest.raises(tonearm.UsageError, match="same mix"):
        make(mix=[2, 1]).load_state_dict(states[0])


def test_the_parts_are_concats_own_arguments_even_in_a_subset(photos):
    data = tonearm.concat([tonearm.concat([photos, photos]), photos])
    fold = data.subset(range(134, 0, -2))
    ((indices, positions),) = indexer(
        fold, 99, mix=[1, 3], epoch_length=40, fields=("index", "position")
    )
    assert (indices < 90).sum() == 10
    np.testing.assert_array_equal(fold.indices[positions], indices)


def test_short_epochs_of_any_dataset_go_on_through_it(photos):
    loader = indexer(photos, epoch_length=15)
    assert sorted(index for _ in range(3) for index in indices_of(loader)) == list(range(45))
    assert len(images_of(photos, epoch_length=50)) == 50


def test_the_order_takes_no_memory(photos):
    loader = indexer(tonearm.concat([photos, photos]), mix=[3, 1], epoch_length=4 * 10**9)
    loader.set_epoch(2**62)
    tracemalloc.start()
    (indices,) = next(iter(loader))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (indices < 45).sum() == 6
    assert peak < 1e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": [0, 0, 0]}, "at least one above zero"),
        ({"mix": []}, "a weight for each"),
        ({"mix": 3}, "a weight for each"),
        ({"mix": [1, -1, 0]}, "from 0 to"),
        ({"mix": [1, float("nan"), 0]}, "must be a number"),
        ({"mix": [1, 1]}, "2 weights, but the dataset has 3 parts"),
        ({"mix": [1, 1, 1]}, "Part 2 of the dataset has no records"),
        ({"epoch_length": 0}, "epoch_length must be from 1"),
        ({"mix": [1, 1, 0], "order": lambda epoch: [0]}, "one or the other"),
    ],
)
def test_bad_settings_are_refused_at_once(photos, options, message):
    with pytest.raises(tonearm.UsageError, match=message):
        indexer(joined(photos, 5, 5, 0), **options)


def test_the_sampler_sets_the_epoch(photos):
    plain, scripted = indexer(photos), indexer(photos, rank=0, world_size=1)
    epochs = [indices_of(plain) for _ in range(3)]
    for epoch in (2, 0, 0, 1):
        scripted.sampler.set_epoch(epoch)
        assert indices_of(scripted) == epochs[epoch]
    assert len(scripted.replace(world_size=4).sampler) == 12
