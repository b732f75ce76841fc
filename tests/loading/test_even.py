import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonearm
from support.batches import assert_same_batches, indices_of
from support.records import damage_record, small_rows, write_records


def steps_of(data, batch_size, world_size, state=None, **options):
    """Each step's (index, repeat) batch from every rank."""
    loaders = [
        tonearm.Loader(
            data, batch_size, fields=("index", "repeat"), even=True, threads=1, rank=rank,
            world_size=world_size, **options,
        )
        for rank in range(world_size)
    ]  # fmt: skip
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    count = len(loaders[0])
    steps = list(zip(*loaders, strict=True))
    assert state or len(steps) == count
    return steps


def gathered(steps):
    batches = [batch for step in steps for batch in step]
    return (np.concatenate(field) for field in zip(*batches, strict=True))


@settings(max_examples=60)
@given(
    count=st.integers(1, 45),
    batch_size=st.integers(1, 9),
    world_size=st.integers(1, 6),
    shuffle=st.sampled_from([False, True, "blocks"]),
)
def test_ranks_get_one_size_with_the_fewest_repeats(photos, count, batch_size, world_size, shuffle):
    data = photos.subset(range(count))
    steps = steps_of(data, batch_size, world_size, shuffle=shuffle)
    sizes = [{len(indices) for indices, _ in step} for step in steps]
    assert sizes[:-1] == [{batch_size}] * (len(steps) - 1)
    assert len(sizes[-1]) == 1
    indices, repeats = gathered(steps)
    assert repeats.tolist() == [False] * count + [True] * (-count % world_size)
    assert sorted(indices[:count]) == list(range(count))
    assert np.ptp(np.bincount(indices)) <= 1


def test_the_order_is_the_usual_one_and_begins_again(photos):
    usual = indices_of(tonearm.Loader(photos, 7, shuffle=True, fields=("index",)))
    indices, _ = gathered(steps_of(photos, 5, 4, shuffle=True))
    assert indices.tolist() == usual + usual[:3]


def test_one_rank_is_unchanged(photos):
    even, usual = (
        tonearm.Loader(photos, 7, "imagenet_train(8)", shuffle=True, even=even)
        for even in (True, False)
    )
    assert_same_batches(even, usual)


def test_drop_last_leaves_nothing_to_repeat(photos):
    indices, repeats = gathered(steps_of(photos, 5, 4, drop_last=True))
    assert indices.tolist() == list(range(40))
    assert not repeats.any()


def test_a_state_from_an_uneven_loader_resumes(photos):
    loader = tonearm.Loader(photos, 7, shuffle=True, fields=("index",))
    (seen,) = next(iter(loader))
    indices, repeats = gathered(steps_of(photos, 3, 4, loader.state_dict(), shuffle=True))
    assert sorted([*seen, *indices[~repeats]]) == list(range(45))
    assert repeats.sum() == 2


def test_a_skipped_record_is_made_up_for_with_a_repeat(tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(11)), 7)
    data = tonearm.Dataset(path, on_error="skip")
    loader = tonearm.Loader(
        data, 3, fields=("image", "label", "repeat"), even=True, rank=0, world_size=2
    )
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        _, (images, labels, repeats) = loader
    assert labels.tolist() == [6, 8, 6]
    assert repeats.tolist() == [False, False, True]
    np.testing.assert_array_equal(images, [data[label][0] for label in labels])
