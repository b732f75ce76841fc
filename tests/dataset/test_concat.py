import pickle

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, images_of
from support.images import encode, textured
from support.records import damage_record, image_row, write_records
from support.scenes import MASK_KEY, detection_row, one_by_one, scene, scene_row
from tonearm import targets


def opened(folder, rows, **options):
    return tonearm.Dataset(write_records(folder / "train.tfrecord", rows), **options)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Image files with numbers, raw pixels with numbers under another key, and text labels."""
    root = tmp_path_factory.mktemp("sets")
    files = (image_row(encode(textured(20, 24, seed=n)), n % 2) | {"age": n} for n in range(6))
    raw = (image_row(textured(20, 24, seed=10 + n), n % 3) for n in range(7))
    texts = (
        {"png": encode(textured(20, 24, seed=20 + n), "PNG"), "label": ["Cat", "eel"][n % 2]}
        for n in range(4)
    )
    return [
        opened(root / "files", files, classes=["dog", "cat"]),
        opened(root / "raw", raw, classes=["cat", "bird", "dog"]),
        opened(root / "texts", texts),
    ]


def named(data):
    return [(image.tobytes(), data.classes[label].lower()) for image, label in data]


def assert_joins(joined, parts):
    expected = [pair for part in parts for pair in named(part)]
    assert named(joined) == expected
    assert [joined.classes[label].lower() for label in joined.labels] == [n for _, n in expected]
    loader = tonearm.Loader(joined, 5, shuffle=True, fields=("image", "label", "position"))
    loaded = {
        position: (image.tobytes(), joined.classes[label].lower())
        for batch in loader
        for image, label, position in zip(*batch, strict=True)
    }
    assert loaded == dict(enumerate(expected))


def test_every_image_keeps_its_class_name_whatever_its_layout(sets):
    joined = tonearm.concat(sets)
    assert joined.classes == ["dog", "cat", "bird", "eel"]
    assert joined.num_classes == 4
    assert joined.indices.tolist() == list(range(17))
    assert_joins(joined, sets)
    assert_joins(tonearm.concat(sets[::-1]), sets[::-1])
    assert_joins(pickle.loads(pickle.dumps(joined)), sets)


def test_subsets_and_joined_sets_can_be_joined(sets):
    a, b, c = sets
    parts = [c.subset([3, 0]), tonearm.concat([b, a]).subset([12, 1, 1]), a.subset([]), a]
    joined = tonearm.concat(parts)
    assert_joins(joined, parts)
    assert named(joined.subset([4, 0])) == [named(joined)[4], named(joined)[0]]


def test_the_first_set_keeps_its_draws(sets):
    recipe = "random_crop(8) | flip"
    assert_same_batches([images_of(tonearm.concat(sets), recipe)[:6]], [images_of(sets[0], recipe)])


def test_classes_can_be_given_in_another_order(sets):
    a, b, _ = sets
    joined = tonearm.concat([a, b], classes=["ant", "bird", "cat", "dog"])
    assert joined.labels[:2].tolist() == [3, 2]
    assert_joins(joined, [a, b])
    with pytest.raises(tonearm.UsageError, match=r"classes lacks 'bird', which dataset 1"):
        tonearm.concat([a, b], classes=["cat", "dog"])
    no_birds = b.subset(b.labels != 1)
    assert_joins(tonearm.concat([a, no_birds], classes=["cat", "dog"]), [a, no_birds])


def test_a_feature_that_some_sets_lack_is_ragged(sets):
    ages = tonearm.concat(sets[:2]).column("age")
    assert [row.tolist() for row in ages] == [[n] for n in range(6)] + [[]] * 7


def test_sets_without_names_are_joined_by_number_only_with_each_other(sets, photos, tmp_path):
    halves = tonearm.concat([photos.subset(range(20, 45)), photos.subset(range(20))])
    assert halves.classes is None
    assert halves.num_classes == 5
    assert halves.labels.tolist() == [n % 5 for n in range(45)]
    with pytest.raises(tonearm.UsageError, match="dataset 1 has no names"):
        tonearm.concat([sets[0], photos])
    other = opened(tmp_path, [image_row(encode(textured(9, 9)), 7)])
    assert tonearm.concat([photos, other]).num_classes == 8


def test_unlabelled_records_stay_unlabelled(sets, photo_folder):
    joined = tonearm.concat([tonearm.Dataset(photo_folder, label=False).subset([4]), sets[0]])
    assert joined.classes == ["dog", "cat"]
    assert joined.labels.tolist() == [label for _, label in joined] == [-1, 0, 1, 0, 1, 0, 1]


def test_a_bad_record_is_named_in_its_own_shard(sets, tmp_path):
    rows = [image_row(encode(textured(20, 24, seed=n))) for n in range(4)]
    damage_record(path := write_records(tmp_path / "bad.tfrecord", rows), 2)
    joined = tonearm.concat([sets[0], tonearm.Dataset(path, classes=["cat"])])
    with pytest.raises(tonearm.RecordError, match=r"bad.tfrecord: record 2 .*index 8"):
        list(tonearm.Loader(joined, 4))
    joined = tonearm.concat([sets[0], tonearm.Dataset(path, classes=["cat"], on_error="skip")])
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        assert joined.labels[6:].tolist() == [1, 1, -1, 1]


def test_what_cannot_be_joined_is_refused(sets, photo_folder):
    for wrong, message in [
        (sets[0], "a list of Datasets"),
        ([], "at least one"),
        ([sets[0], "flowers/"], "not str"),
        ([sets[0], tonearm.Dataset(photo_folder, channels=1)], "3 channels .*, but .* 1 channel"),
    ]:
        with pytest.raises(tonearm.UsageError, match=message):
            tonearm.concat(wrong)


def test_objects_are_joined_by_class_name(tmp_path):
    def with_objects(name, first, classes):
        rows = [detection_row(*scene(first + n, count=2), [1, 2]) for n in range(2)]
        rows = [row | {"image/object/class/text": classes} for row in rows]
        return opened(tmp_path / name, rows)

    def boxes_by_name(data):
        names = data.targets["objects"].classes
        return [
            dict(zip((names[n] for n in found["labels"]), found["boxes"].tolist(), strict=True))
            for (found,) in one_by_one(data, None, "objects")
        ]

    a, b = with_objects("a", 0, ["cat", "dog"]), with_objects("b", 5, ["owl", "cat"])
    joined = tonearm.concat([a, tonearm.concat([b, a])])
    assert joined.targets["objects"].classes[1:] == ["cat", "dog", "owl"]
    assert boxes_by_name(joined) == boxes_by_name(a) + boxes_by_name(b) + boxes_by_name(a)
    assert joined.sample(2)["objects"]["labels"].tolist() == [3, 1]


def test_objects_keep_what_all_the_sets_have(tmp_path):
    row = detection_row(*scene(0, count=2), [1, 2])
    mask = encode(np.ones(scene(0, count=2)[0].shape[:2], np.uint8), "PNG")
    more = {"image/object/is_crowd": [1, 0], "image/object/mask": [mask] * 2}
    rich, plain = opened(tmp_path / "rich", [row | more]), opened(tmp_path / "plain", [row])
    assert "masks" in rich.sample(0)["objects"]
    for parts in ([rich, plain], [plain, rich]):
        batches = one_by_one(tonearm.concat(parts), None, "objects", "boxes")
        for part, (objects, boxes) in zip(parts, batches, strict=True):
            assert objects.keys() == boxes.keys() == {"boxes", "labels"}
            np.testing.assert_array_equal(objects["boxes"], part.sample(0)["objects"]["boxes"])
            assert boxes["labels"].tolist() == ([2] if part is rich else [1, 2])


def test_multi_labels_are_joined_by_class_name(tmp_path):
    image = {"image/encoded": encode(textured(9, 9))}
    a = opened(
        tmp_path / "a",
        [image | {"tags": ["sea", "sun"]}, image | {"tags": ["sun"]}],
        targets={"tags": targets.MultiLabel("tags")},
    )
    b = opened(
        tmp_path / "b",
        [image | {"row": [1, 0]}, image | {"row": [0, 1]}],
        targets={"tags": targets.MultiLabel("row", classes=["sun", "fog"])},
    )
    joined = tonearm.concat([a, b])
    ((rows,),) = tonearm.Loader(joined, 4, fields=("tags",))
    assert joined.targets["tags"].classes == ["sea", "sun", "fog"]
    assert rows.tolist() == [[1, 1, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1]]


def test_masks_are_joined_only_if_their_ids_mean_the_same(tmp_path):
    def with_masks(name, number, classes):
        mask = targets.Mask(MASK_KEY, classes=classes)
        return opened(tmp_path / name, [scene_row(number)], targets={"mask": mask})

    a, b, c = (
        with_masks("a", 0, [*"wxyz"]),
        with_masks("b", 1, [*"wxyz"]),
        with_masks("c", 2, [*"zyxw"]),
    )
    np.testing.assert_array_equal(tonearm.concat([a, b]).sample(1)["mask"], b.sample(0)["mask"])
    joined = tonearm.concat([a, c])
    assert len(images_of(joined, fields=("image", "index"))) == 2
    with pytest.raises(tonearm.UsageError, match=r"'mask' cannot be joined: .* has classes="):
        tonearm.Loader(joined, 1, fields=("mask",))


def test_parts_store_their_boxes_and_masks_in_their_own_ways(tmp_path):
    """The same scenes, stored in two ways, give what they give when all are stored alike."""
    corners = np.float32([[4, 6, 30, 25], [20, 2, 44, 38]])
    drawn = np.uint8(textured(40, 48)[:, :, 0] > 128)

    def part(name, seeds, is_other):
        boxes = (
            np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]) if is_other else corners
        )
        mask = encode(drawn[:, :, None] * np.uint8(255), "PNG") if is_other else drawn.tobytes()
        key = "other/" * is_other
        row = {f"{key}box": boxes.ravel(), f"{key}kind": [1, 0], f"{key}mask": mask}
        rows = [row | {"image/encoded": encode(textured(40, 48, seed=n))} for n in seeds]
        format = "xywh" if is_other else "xyxy"
        objects = targets.Objects(f"{key}box", f"{key}kind", format=format, normalized=False)
        known = {"objects": objects, "mask": targets.Mask(f"{key}mask")}
        return opened(tmp_path / name, rows, targets=known, label=False)

    first = part("a", range(3), False)
    mixed, alike = (
        tonearm.concat([first, part(f"b{is_other}", range(3, 7), is_other)])
        for is_other in (True, False)
    )
    np.testing.assert_equal(mixed.sample(5), alike.sample(5))
    for recipe in ("mosaic(64) | flip", "iou_crop | resize(32)"):
        options = {"fields": ("image", "objects", "mask"), "mix": [1, 1], "cache": "memory"}
        one, other = (
            tonearm.Loader(data, 4, recipe, shuffle=True, **options) for data in (mixed, alike)
        )
        np.testing.assert_equal([*one, *one], [*other, *other])
