"""`loader.replace` and `loader.stats`."""

import pickle
import types

import pytest

import tonearm
from support.batches import assert_same_batches, indices_of
from support.records import damage_record, small_rows, write_records
from support.scenes import opened, scene_row
from tonearm._loading import epochs


def at_epoch(epoch, *arguments, **options):
    loader = tonearm.Loader(*arguments, **options)
    loader.set_epoch(epoch)
    return loader


def test_each_replacement_gives_the_next_epoch(photos):
    options = {"shuffle": True, "seed": 3, "one_hot": True, "cache": "memory"}
    loader = tonearm.Loader(photos, 16, **options)
    for epoch, (side, size) in enumerate([(8, 16), (12, 7), (16, 4)]):
        recipe = f"imagenet_train({side})"
        loader = loader.replace(recipe=recipe).replace(batch_size=size)
        assert_same_batches(loader, at_epoch(epoch, photos, size, recipe, **options))


def test_the_original_is_left_as_it_is(photos):
    loader = at_epoch(2, photos, 8, "inception_train(8)", shuffle=True)
    list(loader.replace(recipe="resize(4)", batch_size=3))
    expected = at_epoch(2, photos, 8, "inception_train(8)", shuffle=True)
    assert_same_batches(pickle.loads(pickle.dumps(loader)).replace(), expected)


def test_a_loaded_state_and_its_seed_are_kept(photos):
    saved = tonearm.Loader(photos, 10, shuffle=True, seed=9, fields=("index",))
    batches = iter(saved)
    next(batches)
    loader = tonearm.Loader(photos, 10, shuffle=True, fields=("index",))
    loader.load_state_dict(saved.state_dict())
    assert indices_of(loader.replace(batch_size=4)) == indices_of(batches)
    assert indices_of(loader.replace(shuffle=False)) == list(range(45))


def test_the_usual_fields_follow_the_views(photos):
    views = {"small": "resize(4)", "large": "resize(8)"}
    loader = tonearm.Loader(photos, 2, "resize(6)").replace(recipe=views).replace(batch_size=3)
    assert [part.shape for part in next(iter(loader))] == [(3, 4, 4, 3), (3, 8, 8, 3), (3,)]


def test_the_memory_cache_is_kept(tmp_path):
    path = write_records(tmp_path / "a", small_rows(6))
    data = tonearm.Dataset(path)
    expected = list(tonearm.Loader(data, 2, "resize(9)"))
    loader = tonearm.Loader(data, 3, "resize(4)", cache="memory")
    made_early = loader.replace(recipe="resize(9)", batch_size=2)
    list(loader)
    damage_record(path, 1)
    assert_same_batches(loader.replace(recipe="resize(9)", batch_size=2), expected)
    assert_same_batches(made_early, expected)


def test_a_cache_that_holds_other_things_is_not_shared(photos, tmp_path):
    loader = tonearm.Loader(photos, 45, "resize(16)", cache="memory")
    list(loader)
    for change in (
        {"recipe": "decode(dct='fast') | resize(16)"},
        {"fields": ["image", "feature:pair"]},
    ):
        expected = tonearm.Loader(photos, 45, **{"recipe": "resize(16)"} | change)
        assert_same_batches(loader.replace(**change), expected)
    scenes = opened(tmp_path, map(scene_row, range(2)))
    loader = tonearm.Loader(scenes, 2, fields=["image"], cache="memory")
    list(loader)
    fields = ["image", "mask"]
    assert_same_batches(loader.replace(fields=fields), tonearm.Loader(scenes, 2, fields=fields))


def test_wrong_changes_are_refused(photos):
    loader = tonearm.Loader(photos, 2)
    with pytest.raises(TypeError, match="batch_size"):
        loader.replace(batchsize=3)
    with pytest.raises(tonearm.UsageError, match="at least 1"):
        loader.replace(batch_size=0)
    with pytest.raises(tonearm.UsageError, match="needs a new Loader"):
        loader.replace(dataset=photos)


def test_stats_count_only_the_time_inside_next(photos, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(epochs, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    loader = tonearm.Loader(photos, 20, fields=("position",))
    assert loader.stats == tonearm.LoaderStats(0, 0, 0, 0, 0, 0)

    def slow(build):
        def slowly(*arguments):
            now[0] += 1
            return build(*arguments)

        return slowly

    field = "tonearm._loading.fields.PositionField.build"
    monkeypatch.setattr(field, slow(tonearm._loading.fields.PositionField.build))
    for epoch in range(2):
        for number, _ in enumerate(loader, 1):
            assert loader.stats.batches == loader.stats.wait_seconds == number
            now[0] += 3
        assert loader.stats == tonearm.LoaderStats(epoch, 3, 45, 12, 3, 0.25)
    assert "3.0 s (25%)" in str(loader.stats)
