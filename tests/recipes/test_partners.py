"""mosaic, copy_paste and mixup on objects, which make a sample of several records."""

import pickle

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.painted import (
    FILL,
    assert_objects_are_painted,
    painted_row,
    records_in,
    with_ages,
    write_painted,
)
from support.records import damage_record, dataset_of, write_records
from support.scenes import detection_row, one_by_one, opened
from support.web import Server
from tonearm import ops

MOSAIC = "mosaic(96, (0.8, 1.5), method='nearest')"
EVERYTHING = "yolo_train(64, mosaic=0.8, copy_paste=0.5, mixup=0.5)"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_painted(tmp_path_factory.mktemp("painted"))


@pytest.fixture(scope="module")
def data(path):
    return with_ages(path)


def make(data, recipe=EVERYTHING, batch_size=4, **options):
    options = {"fields": ("image", "objects", "index"), "shuffle": True} | options
    return tonearm.Loader(data, batch_size, recipe, **options)


def samples_of(*loaders):
    """By index, in a form that can be compared."""
    return {
        int(index): (image.tobytes(), {name: value.tobytes() for name, value in objects.items()})
        for loader in loaders
        for batch in loader
        for image, objects, index in zip(*batch, strict=True)
    }


@pytest.mark.parametrize(
    "recipe",
    [
        MOSAIC,
        "mosaic((70, 120), (1, 2), 0.5, method='nearest', p=0.5)",
        f"flip | quarter_turns | {MOSAIC} | random_crop(80) | flip | vertical_flip",
        f"{MOSAIC} | copy_paste(1) | flip",
        "flip | copy_paste(1, 0.3) | letterbox(100, 'nearest', fill=114)",
    ],
)
def test_every_target_follows_the_pixels(data, recipe):
    samples = one_by_one(data, recipe, "image", "objects", "mask")
    for image, objects, ids in samples:
        assert_objects_are_painted(image, objects, ids)
    assert max(len(objects["boxes"]) for _, objects, _ in samples) > 3
    assert sum(objects["keypoints"][..., 2].any() for _, objects, _ in samples) > 10


def test_a_tile_is_its_image_resampled_once(tmp_path):
    data = dataset_of(tmp_path, [encode(textured(120, 90))], label=False)
    whole = tonearm.transform("resize((32, 24))")(data[0][0])
    loader = tonearm.Loader(data, 1, "mosaic(64, (0.5, 0.5), 0, fill=(1, 2, 3))")
    for _ in range(5):
        (((image,), _),) = loader
        # The sheet is as large as the output, and the tiles meet in its middle half.
        sheets = np.pad(
            np.tile(whole, (2, 2, 1)) + 0.0,
            [(16, 16), (24, 24), (0, 0)],
            "constant",
            constant_values=-1,
        )
        sheets = np.where(sheets < 0, [1, 2, 3], sheets)
        windows = np.lib.stride_tricks.sliding_window_view(sheets, image.shape)
        assert (windows == image).all(axis=(2, 3, 4, 5)).sum() == 1


def test_the_own_record_shows_and_partners_come_evenly_from_the_whole_subset(data):
    fold = data.subset(range(3, 13))
    loader, partners = make(fold, MOSAIC, 2, fields=("image", "index"), shuffle=False), []
    for _ in range(30):
        for images, indices in loader:
            for image, index in zip(images, indices, strict=True):
                shown = records_in(image)
                assert index in shown
                partners += shown - {index}
    assert set(partners) == set(range(3, 13))
    counts = np.bincount(partners)[3:]
    assert counts.min() > 0.6 * counts.mean() > 30


def test_partners_keep_to_the_weights_of_a_mix(data):
    parts = tonearm.concat([data.subset(range(5)), data.subset([5]), data.subset(range(6, 20))])
    ((images,),) = make(parts, MOSAIC, 99, fields=["image"], mix=[1, 0, 0], epoch_length=40)
    assert records_in(images) == set(range(5))
    ((replayed,),) = make(parts, MOSAIC, fields=["image"], mix=[1, 0, 0], order=lambda epoch: [3])
    assert (images == replayed).all(axis=(1, 2, 3)).sum() == 1


def test_a_sample_depends_only_on_the_seed_the_epoch_and_the_record(data, path):
    expected = samples_of(loader := make(data, threads=1))
    assert len(expected) == 20
    assert samples_of(loader) != expected != samples_of(make(data, seed=1))
    for others in (
        [make(data, batch_size=7, threads=4, shuffle="blocks")],
        [pickle.loads(pickle.dumps(make(data, cache="memory")))],
        [make(data, rank=rank, world_size=3) for rank in range(3)],
        [make(data, order=lambda epoch, position=position: [position]) for position in range(20)],
    ):
        assert samples_of(*others) == expected
    with Server(path.parent) as server:
        remote = tonearm.Dataset(f"{server.url}/{path.name}")
        assert samples_of(make(remote, shuffle=False)) == expected


def test_resuming_gives_the_rest(data):
    next(batches := iter(loader := make(data)))
    (resumed := make(data, batch_size=3)).load_state_dict(loader.state_dict())
    assert samples_of(resumed) == samples_of(batches)


def test_the_fields_that_are_asked_for_change_no_pixel(data):
    recipe = f"{MOSAIC} | copy_paste(1) | mixup"
    ((images, objects),) = make(data, recipe, 20, fields=("image", "objects"))
    ((same, boxes, display),) = make(data, recipe, 20, fields=("image", "boxes", "display"))
    ((alone,),) = make(data, recipe, 20, fields=("image",))
    np.testing.assert_array_equal([same, alone], [images, images])
    assert [one["boxes"].tolist() for one in boxes] == [one["boxes"].tolist() for one in objects]
    np.testing.assert_array_equal(display, next(iter(make(data, "resize(96, 'nearest')", 20)))[0])


def test_mosaic_is_turned_off_for_the_last_epochs(data):
    loader = make(data, "yolo_train(64)", 20, max_objects=12)
    ((images, objects, _),) = loader
    assert (images.shape, images.dtype) == ((20, 64, 64, 3), np.uint8)
    assert objects["count"].max() > 3
    sides = objects["boxes"][..., 2:] - objects["boxes"][..., :2]
    assert sides[objects["labels"] > 0].min() >= 2
    ((_, objects, indices),) = closing = loader.replace(recipe="yolo_train(64, mosaic=0)")
    assert closing.stats.epoch == 1
    owners = (objects["labels"] - 1) // 3
    assert ((owners == indices[:, None]) | (objects["labels"] < 0)).all()


def test_mixup_blends_with_a_partner_and_keeps_the_objects_of_both(data):
    plain = one_by_one(data, "resize(48)", "image", "objects")
    shares = []
    for own, (image, objects) in enumerate(
        one_by_one(data, "resize(48) | mixup", "image", "objects")
    ):
        first = len(plain[own][1]["labels"])
        if len(objects["labels"]) == first or (other := (objects["labels"][-1] - 1) // 3) == own:
            continue
        for name, values in objects.items():
            both = np.concatenate([plain[own][1][name], plain[other][1][name]])
            np.testing.assert_array_equal(values, both)
        mine, theirs = plain[own][0] * 1.0, plain[other][0] * 1.0
        share = ((image - theirs) * (mine - theirs)).sum() / ((mine - theirs) ** 2).sum()
        np.testing.assert_allclose(image, share * mine + (1 - share) * theirs, atol=1)
        shares.append(share)
    assert len(shares) > 12
    assert 0.3 < min(shares) < max(shares) < 0.7


@pytest.mark.parametrize("alpha", [0.2, 32])
def test_the_mixing_weight_follows_a_beta_distribution(tmp_path, alpha):
    rows = [detection_row(np.full((2, 2, 3), level, np.uint8), [0, 0, 2, 2]) for level in (0, 255)]
    data = opened(tmp_path, rows)
    recipe = f"unit | mixup({alpha}, p=0.5)"
    ((images, objects, _),) = make(data, recipe, 4000, order=lambda epoch: [1] * 4000)
    assert np.mean([len(one["boxes"]) for one in objects]) == pytest.approx(1.5, abs=0.03)
    # A quarter of the samples are blended with the black image.
    lost = 1 - images[:, 0, 0, 0]
    assert lost.mean() * 4 == pytest.approx(0.5, abs=0.05)
    assert (lost**2).mean() * 4 == pytest.approx(0.25 + 0.25 / (2 * alpha + 1), rel=0.1)


def test_objects_without_masks_are_pasted_as_boxes(path):
    found = tonearm.Dataset(path).targets["objects"]
    boxes = tonearm.targets.Objects(found.boxes, found.labels)
    data, pasted = tonearm.Dataset(path, targets={"objects": boxes}), 0
    recipe = "resize(60, 'nearest') | copy_paste(1)"
    for own, (image, objects) in enumerate(one_by_one(data, recipe, "image", "objects")):
        covered = np.zeros((60, 60), bool)
        for box, label in zip(
            np.floor(objects["boxes"] + 0.5).astype(int), objects["labels"], strict=True
        ):
            covered[box[1] : box[3], box[0] : box[2]] |= (label - 1) // 3 != own
        np.testing.assert_array_equal(image[..., 0] != own, covered)
        pasted += covered.any()
    assert pasted > 12


def test_a_bad_partner_is_named_or_left_out(tmp_path):
    damage_record(path := write_painted(tmp_path), 9)
    data = tonearm.Dataset(path)
    with pytest.raises(tonearm.RecordError, match="record 9"):
        list(make(data, MOSAIC, order=lambda epoch: list(range(9)) * 9))
    loader, seen = make(data, MOSAIC, on_error="skip"), []
    with pytest.warns(tonearm.TonearmWarning, match="record 9"):
        batches = list(loader)
    for batch in batches:
        for image, objects, index in zip(*batch, strict=True):
            assert_objects_are_painted(image, objects)
            seen.append(index)
    assert (sorted(seen), loader.skipped) == ([n for n in range(20) if n != 9], [9])


def test_partners_keep_the_classes_of_their_own_datasets(tmp_path):
    parts = []
    for number, name in enumerate(["cat", "dog"]):
        row = painted_row(number) | {"image/object/class/label": [1] * 3}
        row |= {"image/object/class/text": [name] * 3}
        parts.append(tonearm.Dataset(write_records(tmp_path / name / "a.tfrecord", [row] * 4)))
    data = tonearm.concat(parts)
    names, seen = data.targets["objects"].classes, set()
    for image, objects in one_by_one(data, MOSAIC, "image", "objects"):
        for mask, label in zip(objects["masks"], objects["labels"], strict=True):
            seen |= {(names[label], red) for red in image[mask > 0][:, 0]}
    assert seen == {("cat", 0), ("dog", 1)}


def test_the_eval_preset_is_a_letterbox(data):
    image, objects = one_by_one(data.subset([0]), "yolo_eval(128)", "image", "objects")[0]
    size = np.array(data[0][0].shape[:2])
    shown = np.rint(size * 128 / size.max())
    assert (image != FILL).any(axis=2).sum() == shown.prod()
    moved = data.sample(0)["objects"]["boxes"] * np.tile((shown / size)[::-1], 2)
    np.testing.assert_allclose(objects["boxes"], moved + np.tile((128 - shown[::-1]) // 2, 2), 1e-5)


@pytest.mark.parametrize(
    ("recipe", "field", "message"),
    [
        (MOSAIC, "age", "'age' cannot follow"),
        (MOSAIC, "transform", "'transform' cannot follow"),
        ("copy_paste", "age", "'age' cannot follow"),
        (f"{MOSAIC} | mixup", "mask", "'mask' cannot follow"),
        ("resize(8) | cutmix", "objects", "cannot blend"),
        ("copy_paste | mosaic(8)", "objects", "one mosaic, before"),
        ("mixup | mixup", "objects", "only one mixup"),
        ("mosaic(8) | iou_crop", "objects", "must come before mosaic"),
        ("mosaic(8) | cast('float16') | mixup", "objects", "before flatten, cutmix and cast"),
        ([MOSAIC, ops.Apply(lambda image, rng: image)], "objects", "ops.ApplySample"),
        ({"image": MOSAIC, "other": "flip"}, "index", "several views"),
        ("mosaic(8, (0, 1))", "objects", "scale must be from"),
    ],
)
def test_bad_settings_are_refused_at_once(data, recipe, field, message):
    with pytest.raises(tonearm.UsageError, match=message):
        make(data, recipe, fields=("image", field))


def test_a_classification_set_is_refused(photos):
    with pytest.raises(tonearm.UsageError, match="'label' cannot follow"):
        tonearm.Loader(photos, 4, "yolo_train")
    with pytest.raises(tonearm.UsageError, match="copy_paste needs a dataset with an Objects"):
        tonearm.Loader(photos, 4, "copy_paste", fields=["image"])


def test_the_yolo_presets_start_from_a_deep_sets_range(tmp_path):
    pixels = textured(8, 16, 1)[..., 0].astype(np.uint16) * 257
    deep = dataset_of(tmp_path, [encode(pixels, "PNG")])
    plain = tonearm.Dataset(tmp_path, dtype="uint8")
    (ours,), (expected,) = (
        tonearm.Loader(data, 1, "yolo_eval(16)", fields=["image"]) for data in (deep, plain)
    )
    np.testing.assert_allclose(ours, expected, atol=0.01)
    with pytest.raises(tonearm.UsageError, match='dtype="uint8"'):
        tonearm.Loader(deep, 1, "yolo_train(16)", fields=["image"])
    assert next(iter(tonearm.Loader(plain, 1, "yolo_train(16)", fields=["image"])))[0].dtype == "u1"
