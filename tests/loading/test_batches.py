"""What a batch holds."""

import numpy as np
import pytest

import tonearm
from support import reference
from support.batches import assert_same_batches, images_of, indices_of
from support.images import textured
from support.records import damage_record, dataset_of, small_rows, write_records


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.parametrize("recipe", ["imagenet_train(24)", "inception_train(24)", "cifar_train(40)"])
def test_batches_do_not_depend_on_thread_count(photos, recipe, threads):
    one, several = (
        tonearm.Loader(photos, 8, recipe, shuffle=True, threads=n) for n in (1, threads)
    )
    for _ in range(2):
        assert_same_batches(several, one)


def test_with_no_recipe_batches_are_the_stored_pixels(tmp_path):
    images = [textured(6, 7, seed=n) for n in range(2)] + [textured(9, 4)] * 2
    batches = tonearm.Loader(dataset_of(tmp_path, images), 2, fields=["image"])
    assert_same_batches(batches, [(np.stack(images[:2]),), (np.stack(images[2:]),)])


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_differing_sizes_suggest_a_resize(photos, on_error):
    with pytest.raises(tonearm.TonearmError, match=r"(?s)record 1 .*45x57x3.*40x48x3.*resize"):
        next(iter(tonearm.Loader(photos, 8, on_error=on_error)))


def test_a_batch_is_never_overwritten_while_any_view_of_it_lives(photos):
    loader = tonearm.Loader(photos, 2, "imagenet_train(16)")
    held = [(images[0, ::2], images[0, ::2].copy()) for images, _ in loader]
    for _ in range(3):
        list(loader)
    del loader
    for view, copy in held:
        np.testing.assert_array_equal(view, copy)


def test_fields_come_in_the_order_asked(photos):
    fields = ("feature:pair", "index", "feature:image/filename", "label", "feature:boxes")
    pairs, indices, names, labels, boxes = next(
        iter(tonearm.Loader(photos, 6, shuffle=True, fields=fields))
    )
    np.testing.assert_array_equal(pairs, np.c_[indices, -indices], strict=True)
    np.testing.assert_array_equal(labels, indices % 5, strict=True)
    assert indices.dtype == np.int64
    assert names == [b"photo%d.jpg" % index for index in indices]
    assert [len(row) for row in boxes] == (indices % 3).tolist()


def test_a_ragged_feature_is_a_list_even_when_a_batch_happens_to_be_even(photos):
    loader = tonearm.Loader(photos, 1, fields=("feature:boxes",))
    assert {type(boxes) for (boxes,) in loader} == {list}


def test_the_display_is_the_whole_image_and_leaves_the_image_alone(photos):
    recipe = "imagenet_train((20, 28))"
    ((images, displays),) = tonearm.Loader(photos, 45, recipe, fields=("image", "display"))
    np.testing.assert_array_equal(images, images_of(photos, recipe))
    assert displays.dtype == np.uint8
    wholes = [reference.resize(image, 20, 28, 0) * 1.0 for image, _ in photos]
    np.testing.assert_allclose(displays, wholes, atol=1)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_float_pixels_display_as_levels(tmp_path, scale):
    image = textured(9, 9)
    data = dataset_of(tmp_path, [(image * scale).astype(np.float32)])
    assert_same_batches(tonearm.Loader(data, 1, fields=("display",)), [(image[None],)])


def test_one_hot_rows(tmp_path):
    rows = [row | {"label": label} for row, label in zip(small_rows(3), [2, [], 0], strict=True)]
    path = write_records(tmp_path / "a", rows)
    ((_, labels),) = tonearm.Loader(tonearm.Dataset(path), 3, one_hot=True)
    np.testing.assert_array_equal(
        labels, np.float32([[0, 0, 1], [0, 0, 0], [1, 0, 0]]), strict=True
    )
    with pytest.raises(tonearm.SchemaError, match="Label 2 is outside the 2 classes"):
        list(tonearm.Loader(tonearm.Dataset(path, num_classes=2), 3, one_hot=True))


def test_skipping_shortens_batches_and_changes_nothing_else(tmp_path):
    path = write_records(tmp_path / "a", small_rows(9))
    fields = ("image", "display", "label", "feature:h", "feature:filename", "index")
    options = {"recipe": "imagenet_train(5)", "fields": fields}
    sound = list(tonearm.Loader(tonearm.Dataset(path), 3, **options))
    for record in (0, 1, 2, 4):
        damage_record(path, record)
    loader = tonearm.Loader(tonearm.Dataset(path), 3, on_error="skip", **options)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped .*checksum") as caught:
        batches = list(loader)
    assert (len(loader), loader.skipped, len(caught)) == (3, [0, 1, 2, 4], 4)
    for batch, whole, keep in zip(batches, sound, [[], [0, 2], [0, 1, 2]], strict=True):
        for values, all_values in zip(batch, whole, strict=True):
            if isinstance(values, list):
                assert values == [all_values[slot] for slot in keep]
            else:
                np.testing.assert_array_equal(values, all_values[keep], strict=True)


def test_batches_before_a_bad_record_are_delivered(tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(9)), 7)
    loader = tonearm.Loader(tonearm.Dataset(path, on_error="skip"), 3, on_error="raise")
    batches = iter(loader)
    assert indices_of([next(batches), next(batches)]) == list(range(6))
    with pytest.raises(tonearm.RecordError, match="record 7"):
        next(batches)
    assert loader.state_dict()["delivered"] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"threads": 0}, "threads"),
        ({"seed": None}, "seed"),
        ({"shuffle": "yes"}, "shuffle"),
        ({"fields": "image"}, "tuple"),
        ({"fields": ("images",)}, "Did you mean 'image'"),
        ({"fields": ("feature:wieght",)}, "Did you mean 'weight'"),
        ({"framework": "pytorch"}, "Did you mean 'torch'"),
        ({"device": "cuda"}, "torch"),
        ({"on_error": "ignore"}, "raise, skip"),
        ({"order": [1, 2]}, "function"),
        ({"rank": 2, "world_size": 2}, "rank"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused_at_once(photos, options, message):
    with pytest.raises(tonearm.UsageError, match=message):
        tonearm.Loader(photos, **{"batch_size": 4} | options)
