"""Users' own functions of an image and its targets."""

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.painted import assert_objects_are_painted, painted_row, with_ages, write_painted
from support.records import write_records
from support.scenes import one_by_one
from tonearm import ops, targets

FIELDS = ("image", "objects", "mask", "age")
UNCHANGED = ops.ApplySample(lambda sample, rng: sample)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return with_ages(write_painted(tmp_path_factory.mktemp("painted"), 10))


def test_it_is_given_the_targets_as_a_batch_would_hold_them(data):
    given = []
    keep = ops.ApplySample(lambda sample, rng: given.append(sample) or sample)
    results = one_by_one(data, ["random_crop(36) | flip", keep], *FIELDS, threads=1)
    expected = one_by_one(data, "random_crop(36) | flip", *FIELDS)
    np.testing.assert_equal(results, expected)
    np.testing.assert_equal(given, [dict(zip(FIELDS, values, strict=True)) for values in expected])


@pytest.mark.parametrize("before", ["", "mosaic(64, (1, 1.5), method='nearest') | copy_paste"])
def test_native_ops_move_what_it_returns(data, before):
    def transpose_and_drop_one(sample, rng):
        objects = sample["objects"]
        for mask in objects["masks"][:1]:
            sample["image"][mask > 0, 1] = sample["mask"][mask > 0] = 0
        objects = {name: values[1:] for name, values in objects.items()}
        objects["boxes"] = objects["boxes"][:, [1, 0, 3, 2]].tolist()
        objects["masks"] = [mask.T > 0 for mask in objects["masks"]]
        objects["keypoints"] = objects["keypoints"][..., [1, 0, 2]]
        objects["twice"] = 2 * objects["labels"]
        image = sample["image"].transpose(1, 0, 2)
        return {"image": image, "objects": objects, "mask": sample["mask"].T}

    recipe = [before, ops.ApplySample(transpose_and_drop_one), "random_crop(30) | flip", UNCHANGED]
    samples = one_by_one(data, [recipe, "resize(60, 'nearest')"], *FIELDS[:3])
    assert sum(len(objects["boxes"]) for _, objects, _ in samples) > 5
    for image, objects, ids in samples:
        assert_objects_are_painted(image, objects, ids)
        np.testing.assert_array_equal(objects["twice"], 2 * objects["labels"])


def test_it_can_come_before_an_op_with_partners(data):
    def relabel(sample, rng):
        sample["objects"]["labels"] += 100
        return sample

    expected = one_by_one(data, "resize(20) | mixup", "objects")
    changed = one_by_one(data, ["resize(20)", ops.ApplySample(relabel), "mixup"], "objects")
    assert [o["labels"].tolist() for (o,) in changed] == [
        (o["labels"] + 100).tolist() for (o,) in expected
    ]


def test_labels_captions_points_and_pairs_go_through_it(tmp_path):
    image = textured(20, 30)
    row = {"image/encoded": encode(image, "PNG"), "label": 2, "caption": "left"}
    row |= {"pair": encode(image[::2, ::2], "PNG"), "points": [3.0, 4.0, -1, -1], "age": 7.0}
    given = {"pair": targets.Paired("pair"), "points": targets.Keypoints("points", False)}
    given["age"] = targets.Values("age")
    data = tonearm.Dataset(
        write_records(tmp_path / "a", [row]), image="image/encoded", targets=given
    )

    def change(sample, rng):
        return sample | {"label": sample["label"] - 1, "caption": "right", "age": -sample["age"]}

    fields = ("image", "pair", "points", "label", "caption", "age")
    ending = "flip(1) | crop(10, top=2) | normalize | cast('float16')"
    (actual,) = one_by_one(data, ["vertical_flip(1)", ops.ApplySample(change), ending], *fields)
    (expected,) = one_by_one(data, ["vertical_flip(1)", ending], *fields)
    np.testing.assert_equal(actual, [*expected[:3], 1, "right", [-7]])


def test_each_view_has_its_own_function(data):
    def drop_all(sample, rng):
        return sample | {"objects": {"boxes": [], "labels": []}}

    views = {"a": [ops.ApplySample(drop_all), "resize(8)"], "b": "resize(8)"}
    fields = ("a/objects", "b/objects")
    ((a, b),) = tonearm.Loader(data.subset([0, 1]), 2, views, fields=fields, max_objects=4)
    assert (a["count"].tolist(), b["count"].tolist()) == ([0, 0], [3, 3])
    assert (a["labels"] == -1).all()


def test_a_bad_annotation_is_skipped_before_it_reaches_the_function(tmp_path):
    rows = [painted_row(n) for n in range(3)]
    rows[1]["image/object/area"] = [1.0]
    data = tonearm.Dataset(
        write_records(tmp_path / "a", rows),
        targets=tonearm.Dataset(write_painted(tmp_path)).targets,
    )
    loader = tonearm.Loader(data, 3, ["resize(8)", UNCHANGED], fields=("objects", "index"))
    with pytest.raises(tonearm.RecordError, match=r"record 1 .*unequal lengths"):
        list(loader)
    with pytest.warns(tonearm.TonearmWarning, match="record 1"):
        ((_, indices),) = loader.replace(on_error="skip")
    assert indices.tolist() == [0, 2]


def with_objects(**changes):
    return lambda sample: sample | {"objects": sample["objects"] | changes}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sample: sample["image"], 'a dict with "image"'),
        (lambda sample: {"image": sample["image"]}, "returned no 'age'"),
        (lambda sample: sample | {"image": sample["image"][1:]}, r'objects\["masks"\] of shape'),
        (lambda sample: sample | {"mask": sample["mask"] / 2}, "that uint8 cannot hold"),
        (lambda sample: sample | {"objects": []}, 'not a dict with "boxes"'),
        (with_objects(labels=[1]), r'3 boxes, but 1 of objects\["labels"\]'),
        (with_objects(labels=list("abc")), "not numbers"),
        (with_objects(boxes=[[5, 0, 1, 1]] * 3), "start before its end"),
    ],
)
def test_a_wrong_result_is_explained_with_its_record(data, change, message):
    recipe = ops.ApplySample(lambda sample, rng: change(sample))
    with pytest.raises(tonearm.UsageError, match=message) as caught:
        one_by_one(data, recipe, *FIELDS, on_error="skip")
    assert "record 0" in caught.value.__notes__[0]


def test_albumentations_moves_boxes_and_masks_reproducibly(data):
    albumentations = pytest.importorskip("albumentations")

    def augment(sample, rng):
        # Each call has a pipeline of its own, since threads would share a pipeline's seed.
        pipeline = albumentations.Compose(
            [albumentations.RandomCrop(32, 32), albumentations.D4()],
            albumentations.BboxParams("pascal_voc", ["rows"], clip=True),
            seed=int(rng.integers(2**32)),
        )
        objects = sample["objects"]
        result = pipeline(
            image=sample["image"],
            masks=np.stack([sample["mask"], *objects["masks"]]),
            bboxes=objects["boxes"],
            rows=np.arange(len(objects["boxes"])),
        )
        rows = np.array(result["rows"], int)
        kept = {name: objects[name][rows] for name in ("labels", "area")}
        kept |= {"boxes": result["bboxes"], "masks": result["masks"][1:][rows]}
        return {"image": result["image"], "mask": result["masks"][0], "objects": kept}

    recipe = ["flip", ops.ApplySample(augment), "resize(64, 'nearest')"]
    one, several = (
        list(tonearm.Loader(data, 10, recipe, fields=FIELDS[:3], threads=n)) for n in (1, 4)
    )
    np.testing.assert_equal(several, one)
    assert 5 < sum(len(objects["boxes"]) for objects in one[0][1]) < 27
    for image, objects, ids in zip(*one[0], strict=True):
        no_points = {"keypoints": [[]] * len(objects["boxes"])}
        assert_objects_are_painted(image, objects | no_points, ids)
