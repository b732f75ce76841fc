"""One draw moves an image and all its targets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tonearm
from support.batches import assert_same_batches, images_of
from support.images import encode, textured
from support.scenes import (
    BOX_KEYS,
    MASK_KEY,
    box_mask,
    detection_row,
    one_by_one,
    opened,
    png,
    scene,
    scene_row,
)
from tonearm import ops
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Values

SIZE, BOX = (60, 84), (22, 14, 58, 40)
# Well inside the box, and not its centre.
POINT = (33.5, 23.5)

WITHOUT_CROPS = [
    *("flip", "vertical_flip", "quarter_turns", "resize((70, 50))", "resize(90, 'tf1')"),
    *("resize(66, 'tf2')", "resize(77, 'nearest')", "resize_shorter((60, 90), max_side=100)"),
    *("resize_longer(99)", "letterbox(96)", "pad_to((70, 120))", "scale_jitter(90, (0.8, 1.3))"),
    "zoom_out((1, 1.5), p=0.8)",
]
CROPS = [
    *("random_resized_crop(80, (0.5, 1))", "center_crop(58)", "crop_or_pad((50, 100))"),
    *("central_crop(0.8)", "pad_crop(padding=9)", "distorted_box((0.5, 1))", "iou_crop((0.6, 1))"),
    *("rotate(40)", "affine(20, 0.1, (0.9, 1.2), 10)"),
]


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """A red box with a green dot in it, stored in each of the eight EXIF orientations."""
    image = np.zeros((*SIZE, 3), np.uint8)
    image[..., 0] = box_mask(SIZE, BOX) * 255
    image[..., 1] = box_mask(SIZE, (30, 20, 37, 27)) * 255
    rows = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        rows.append(
            detection_row(image, BOX)
            | {
                "image/encoded": encode(image, "PNG", exif=exif),
                "image/object/mask": png(box_mask(SIZE, BOX)),
                MASK_KEY: png(box_mask(SIZE, BOX)),
                "point": POINT,
                "pair": encode(image, "PNG"),
            }
        )
    folder = tmp_path_factory.mktemp("painted")
    targets = opened(folder, rows).targets | {"point": Keypoints("point"), "pair": Paired("pair")}
    return tonearm.Dataset(folder, targets=targets)


def bounds(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@settings(max_examples=120)
@given(
    st.lists(st.sampled_from(WITHOUT_CROPS + CROPS), max_size=4), st.booleans(), st.integers(0, 99)
)
def test_a_painted_shape_and_its_targets_stay_together(painted, steps, exif, seed):
    recipe = [ops.Decode(exif=exif), *steps]
    fields = ("image", "objects", "mask", "point", "pair", "transform")
    samples = one_by_one(painted, recipe, *fields, seed=seed, threads=1)
    alone = images_of(painted, recipe, seed=seed, threads=1)
    for (image, objects, mask, point, pair, transform), same in zip(samples, alone, strict=True):
        np.testing.assert_array_equal(image, same)
        np.testing.assert_array_equal(pair, image)
        np.testing.assert_allclose(transform @ [*POINT, 1], [*point[0], 1], atol=1e-3)
        # Each resize may round the mask's edges by half a pixel, which later steps enlarge.
        zoom = max(np.linalg.norm(transform[:2, :2], 2), 1)
        shape, slack = image[..., 0] > 127, zoom * (1 + len(steps) / 2)
        perimeter = 2 * (BOX[2] - BOX[0] + BOX[3] - BOX[1]) * zoom
        assert np.count_nonzero(shape != (mask == 1)) <= perimeter * slack / 2
        x, y = point[0]
        if (
            3 < x < image.shape[1] - 3
            and 3 < y < image.shape[0] - 3
            and mask[int(y), int(x)] != 255
        ):
            assert image[int(y), int(x), 1] > 60
        if len(objects["boxes"]) == 0:
            assert "iou_crop" not in "".join(steps[-1:])
            assert not shape.any() or any("iou" in step for step in steps)
            continue
        np.testing.assert_array_equal(objects["masks"][0], mask == 1)
        if np.count_nonzero(shape) > 50:
            gaps = (bounds(shape) - objects["boxes"][0]) * [1, 1, -1, -1]
            assert gaps.min() >= -slack
            # A box that was turned is larger than its shape.
            if not any(step.startswith(("rotate", "affine")) for step in steps):
                assert gaps.max() <= slack


@pytest.mark.parametrize(
    "recipe", ["rand_augment(3, 7)", "trivial_augment", "flip | iou_crop | ssd_train(40)"]
)
def test_masks_follow_the_warps_inside_policies(painted, recipe):
    moved = 0
    for seed in range(6):
        for mask, transform in one_by_one(painted, recipe, "mask", "transform", seed=seed):
            rows, columns = np.nonzero(mask == 1)
            x, y, _ = np.linalg.solve(transform, [columns + 0.5, rows + 0.5, np.ones(len(rows))])
            assert ((x > BOX[0] - 2) & (x < BOX[2] + 2) & (y > BOX[1] - 2) & (y < BOX[3] + 2)).all()
            moved += len(rows) > 0 and not np.allclose(transform, np.eye(3))
    assert moved > 8


@pytest.mark.parametrize("recipe", WITHOUT_CROPS)
def test_without_a_crop_no_object_is_dropped_or_clipped(tmp_path, recipe):
    boxes = np.array([[-9, -4, 90, 30], [20, 20, 20.25, 25], [86, 5, 95, 9]])
    data = opened(tmp_path, [detection_row(textured(*SIZE), boxes)] * 4)
    for objects, transform in one_by_one(data, recipe, "objects", "transform"):
        corners = boxes.reshape(3, 2, 2) @ transform[:2, :2].T + transform[:2, 2]
        expected = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        np.testing.assert_allclose(objects["boxes"], expected, atol=1e-3)


def test_a_crop_clips_boxes_and_drops_only_those_with_nothing_left(tmp_path):
    boxes = [[0, 0, 11, 30], [0, 0, 10, 30], [20, 20, 20, 25], [15, 15, 80, 50]]
    row = detection_row(textured(64, 128), boxes) | {"image/object/area": [0.5, 1.5, 2.5, 3.5]}
    recipe = "crop(30, top=10, left=10) | pad_to(50)"
    data = opened(tmp_path, [row] * 2)
    objects = one_by_one(data, recipe, "objects")[0][0]
    assert objects["boxes"].tolist() == [[0, 0, 1, 20], [10, 10, 10, 15], [5, 5, 30, 30]]
    assert (objects["labels"].tolist(), objects["area"].tolist()) == ([1, 3, 4], [0.5, 2.5, 3.5])
    for options, labels, stored in (
        ({"min_visible": 0.1}, [3, 4], 4),
        ({"min_size": 1}, [1, 4], 3),
    ):
        strict = Objects(data.targets["objects"].boxes, "image/object/class/label", **options)
        stricter = tonearm.Dataset(tmp_path, targets={"o": strict})
        assert one_by_one(stricter, recipe, "o")[0][0]["labels"].tolist() == labels
        assert len(stricter.sample(0)["o"]["labels"]) == stored


@pytest.mark.parametrize(
    ("recipe", "is_kept"),
    [
        *((train, False) for train in ("detection_train(24, 32)", "ssd_train(32)", "flip")),
        ("segmentation_train(64)", False),
        *((other, True) for other in ("detection_eval(24, 32)", "ssd_eval(32)", None)),
    ],
)
def test_a_training_recipe_gives_no_box_without_an_area(tmp_path, recipe, is_kept):
    boxes = [[4, 8, 9, 8], [4, 8, 30, 20], [6, 2, 6, 9]]
    data = opened(tmp_path, [detection_row(textured(24, 32), boxes)] * 8)
    labels = {n for (o,) in one_by_one(data, recipe, "objects") for n in o["labels"].tolist()}
    assert labels == ({1, 2, 3} if is_kept else {2})


@pytest.mark.parametrize(("recipe", "labels"), [(None, [1, 2]), ("resize((12, 16))", [2])])
def test_min_size_applies_to_the_final_size_without_any_crop(tmp_path, recipe, labels):
    row = detection_row(textured(24, 32), [[4, 8, 7, 20], [4, 8, 30, 20], [1, 1, 2, 9]])
    objects = Objects(BOX_KEYS, "image/object/class/label", min_size=2)
    data = opened(tmp_path, [row] * 2, targets={"o": objects})
    assert one_by_one(data, recipe, "o")[0][0]["labels"].tolist() == labels


def test_the_boxes_field_reads_no_mask_and_leaves_out_crowds(tmp_path):
    damaged = {"image/object/mask": [png(np.ones((48, 64), np.uint8))[:50]] * 3}
    data = opened(tmp_path, [scene_row(0) | damaged] * 2)
    (objects,), _ = one_by_one(data, "flip(0)", "boxes")
    np.testing.assert_allclose(objects["boxes"], scene(0)[1][[0, 2]], atol=1e-4)
    assert (objects["labels"].tolist(), {"masks", "keypoints"} & {*objects}) == ([1, 3], set())


def test_mirrors_swap_flip_pairs(tmp_path):
    row = {"image": encode(textured(20, 30)), "p": [5.0, 3, 25, 4, 10, 15]}
    data = opened(tmp_path, [row], targets={"p": Keypoints("p", flip_pairs=[(0, 1)])})
    moved = {
        r: one_by_one(data, r, "p")[0][0].tolist()
        for r in ("flip(1)", "flip(1) | vertical_flip(1)")
    }
    assert moved == {
        "flip(1)": [[5, 4], [25, 3], [20, 15]],
        "flip(1) | vertical_flip(1)": [[25, 17], [5, 16], [20, 5]],
    }


def test_targets_follow_a_reduced_decode(tmp_path):
    photo = np.repeat(box_mask((400, 520), (120, 80, 360, 240))[..., None] * 255, 3, 2)
    row = detection_row(photo, [120, 80, 360, 240], format="JPEG") | {
        MASK_KEY: png(photo[..., 0] // 255)
    }
    recipe = "decode(reduce=True) | random_resized_crop(40, (0.6, 1)) | flip"
    for image, objects, mask in one_by_one(
        opened(tmp_path, [row] * 9), recipe, "image", "objects", "mask"
    ):
        np.testing.assert_allclose(objects["boxes"][0], bounds(image[..., 0] > 127), atol=0.8)
        np.testing.assert_allclose(objects["boxes"][0], bounds(mask), atol=1)


@pytest.mark.parametrize(
    "recipe", ["random_crop(12) | flip | quarter_turns", "pad_to(40) | pad_crop(16)"]
)
def test_a_larger_pair_keeps_its_scale(tmp_path, recipe):
    small = textured(20, 28)
    row = {"image": encode(small, "PNG"), "large": encode(small.repeat(3, 0).repeat(3, 1), "PNG")}
    data = opened(tmp_path, [row] * 6, targets={"large": Paired("large")})
    for image, large in one_by_one(data, f"{recipe} | unit", "image", "large"):
        np.testing.assert_array_equal(large, image.repeat(3, 0).repeat(3, 1))


def test_a_smaller_pair_is_shifted_by_part_of_a_pixel(tmp_path):
    ramp = np.tile(np.arange(0, 240, 4, np.uint8)[None, :, None], (40, 1, 3))
    row = {"image": encode(ramp, "PNG"), "small": encode(ramp[::2, ::2] + 2, "PNG")}
    data = opened(tmp_path, [row] * 12, targets={"small": Paired("small")})
    samples = one_by_one(data, "random_crop(20)", "image", "small")
    assert {image[0, 0, 0] % 8 for image, _ in samples} == {0, 4}
    for image, small in samples:
        np.testing.assert_array_equal(small, image[::2, ::2] + 2)


def test_a_pair_takes_no_random_colour_op(tmp_path):
    file = encode(textured(20, 28), "PNG")
    targets = {"same": Paired("pair"), "stored": Paired("pair", keep_values=True)}
    data = opened(tmp_path, [{"image": file, "pair": file}] * 4, targets=targets)
    recipe = "color_jitter(0.5) | flip | brightness(40) | normalize | random_erasing(1)"
    expected = zip(images_of(data, "flip | normalize"), images_of(data, "flip"), strict=True)
    assert_same_batches(one_by_one(data, recipe, "same", "stored"), expected)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    rows = [scene_row(n, (40 + n % 3 * 11, 70 - n % 4 * 9), n % 4, "JPEG") for n in range(12)]
    return opened(tmp_path_factory.mktemp("scenes"), rows)


def flat(batches):
    """Each batch's arrays, with those inside the objects' dicts."""
    return [
        [
            v
            for field in batch
            for part in (field if isinstance(field, list) else [{0: field}])
            for v in part.values()
        ]
        for batch in batches
    ]


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("ending", ["", " | normalize", " | unit | cast('float16')"])
def test_pad_fills_out_a_batch_to_a_multiple(scenes, ending, channels_last):
    fields, recipe = (
        ("image", "objects", "mask", "size"),
        "flip | resize_shorter((30, 50))" + ending,
    )
    loader = tonearm.Loader(
        scenes, 4, recipe, fields=fields, pad=16, channels_last=channels_last, threads=3
    )
    singles = iter(one_by_one(scenes, recipe, *fields))
    for images, objects, masks, sizes in loader:
        images = images if channels_last else images.transpose(0, 2, 3, 1)
        assert images.shape[1:3] == tuple(-(-sizes.max(axis=0) // 16) * 16)
        for n in range(4):
            image, alone, mask, size = next(singles)
            spare = [(0, side) for side in images.shape[1:3] - size]
            assert sizes[n].tolist() == list(image.shape[:2])
            np.testing.assert_array_equal(images[n], np.pad(image, [*spare, (0, 0)]), strict=True)
            np.testing.assert_array_equal(masks[n], np.pad(mask, spare, constant_values=255))
            np.testing.assert_array_equal(
                objects[n]["masks"], np.pad(alone["masks"], [(0, 0), *spare])
            )
            np.testing.assert_array_equal(objects[n]["boxes"], alone["boxes"])


@pytest.mark.parametrize("channels_last", [True, False])
def test_large_padded_images_equal_those_loaded_alone(scenes, channels_last):
    recipe = "flip | resize_shorter((380, 440)) | normalize"
    loader = tonearm.Loader(
        scenes, 4, recipe, fields=("image",), pad=5, channels_last=channels_last, threads=2
    )
    images = [image for (batch,) in list(loader) for image in batch]
    for padded, (alone,) in zip(images, one_by_one(scenes, recipe, "image"), strict=True):
        padded = padded if channels_last else padded.transpose(1, 2, 0)
        spare = [(0, side) for side in np.subtract(padded.shape, alone.shape)]
        np.testing.assert_array_equal(padded, np.pad(alone, spare), strict=True)


def test_max_objects_gives_one_dict(scenes):
    options = {"fields": ("objects",), "recipe": "resize(32)"}
    (listed,), (padded,) = (
        next(iter(tonearm.Loader(scenes, 4, **options, max_objects=m))) for m in (None, 5)
    )
    assert padded["count"].tolist() == [0, 1, 2, 3]
    assert padded["labels"][2].tolist() == [1, 2, -1, -1, -1]
    for n, objects in enumerate(listed):
        for name, values in objects.items():
            assert padded[name].shape == (4, 5, *values.shape[1:])
            np.testing.assert_array_equal(padded[name][n, :n], values)
    with pytest.raises(tonearm.RecordError, match=r"record 3 .*3 objects, and max_objects is 2"):
        list(tonearm.Loader(scenes, 4, **options, max_objects=2))


def test_threads_caches_resuming_and_ranks_change_nothing(scenes):
    def loader(batch_size=4, **options):
        recipe = "decode(exif=True) | zoom_out | iou_crop | flip"
        fields = ("image", "objects", "mask", "transform")
        return tonearm.Loader(
            scenes, batch_size, recipe, fields=fields, pad=8, shuffle=True, **options
        )

    plain, cached, resumed = loader(threads=1), loader(threads=4, cache="memory"), loader()
    for _ in range(2):
        assert_same_batches(flat(cached), flat(plain))
    batches = iter(plain)
    next(batches)
    resumed.load_state_dict(plain.state_dict())
    assert_same_batches(flat(resumed), flat(batches))
    assert_same_batches(flat(loader(1, rank=1, world_size=2)), flat(loader(1))[1::2])


def test_each_view_has_its_own_targets(scenes):
    recipes = {"a": "resize(32)", "size": "resize(32) | flip(1)"}
    fields = ("size", "a/objects", "size/objects", "a/mask", "size/mask", "size/size")
    flipped, left, right, mask, mirrored, sizes = next(
        iter(tonearm.Loader(scenes, 4, recipes, fields=fields))
    )
    assert flipped.shape == (4, 32, 32, 3)
    assert sizes.tolist() == [[32, 32]] * 4
    np.testing.assert_array_equal(mask, mirrored[:, :, ::-1])
    np.testing.assert_allclose(left[3]["boxes"][:, 0], 32 - right[3]["boxes"][:, 2], atol=1e-4)
    with pytest.raises(tonearm.UsageError, match="'a/objects'"):
        tonearm.Loader(scenes, 4, recipes, fields=("objects",))


@pytest.mark.parametrize("mix", ["mixup(8)", "cutmix"])
def test_mixing_blends_rows_as_it_blends_the_images(tmp_path, mix):
    rows = [
        {"image": png(np.full((9, 9), n * 50, np.uint8)), "level": n * 50.0, "tags": [n, 4]}
        for n in range(4)
    ]
    data = opened(tmp_path, rows, targets={"v": Values("level"), "t": MultiLabel("tags")})
    images, values, tags = next(
        iter(tonearm.Loader(data, 4, f"unit | {mix}", fields=("image", "v", "t")))
    )
    assert 0 < values[0, 0] < 150
    np.testing.assert_allclose(values[:, 0], images.mean(axis=(1, 2, 3)) * 255, rtol=1e-4)
    np.testing.assert_allclose(tags @ [0, 50, 100, 150, 0], values[:, 0], rtol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "field", "message"),
    [
        ([ops.Apply(lambda image, rng: image)], "objects", "cannot follow"),
        ([ops.Apply(lambda image, rng: image)], "transform", "cannot follow"),
        ("resize(9) | mixup", "mask", "cannot blend"),
    ],
)
def test_what_cannot_be_kept_in_step_is_refused(scenes, recipe, field, message):
    with pytest.raises(tonearm.UsageError, match=message):
        tonearm.Loader(scenes, 2, recipe, fields=("image", field))


def test_iou_crop_needs_objects(photos):
    with pytest.raises(tonearm.UsageError, match="iou_crop needs"):
        tonearm.Loader(photos, 2, "ssd_train")


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_frameworks_reach_inside_dicts_and_keep_wide_ids(tmp_path, framework):
    module = pytest.importorskip(framework)
    image, boxes = scene(0)
    ids = np.full(image.shape[:2], 65_000, np.uint16)
    data = opened(
        tmp_path,
        [detection_row(image, boxes) | {MASK_KEY: encode(Image.fromarray(ids), "PNG")}] * 2,
    )
    objects, masks = next(
        iter(tonearm.Loader(data, 2, fields=("objects", "mask"), framework=framework))
    )
    kind = module.Tensor if framework == "torch" else module.Array
    assert all(isinstance(value, kind) for value in (*objects[0].values(), masks))
    assert int(masks.min()) == 65_000


def test_a_stated_ignore_fills_the_padding(tmp_path):
    data = opened(tmp_path, [scene_row(0)], targets={"m": Mask(MASK_KEY, ignore=-100)})
    ((mask,),) = one_by_one(data, "rotate((45, 45)) | pad_to(70)", "m")
    assert (mask[0, 0], mask[-1, -1], mask[24, 32] >= 0) == (-100, -100, True)


@pytest.mark.parametrize("cache", [None, "memory"])
def test_the_only_image_may_be_its_own_pair(tmp_path, cache):
    image = textured(20, 28)
    row = {"image/encoded": encode(image, "PNG"), MASK_KEY: png(image[..., 0] // 64)}
    data = opened(tmp_path, [row] * 2, targets={"clean": Paired("image/encoded")})
    loader = tonearm.Loader(
        data, 2, "flip(1) | solarize(0)", fields=("image", "clean"), cache=cache
    )
    for _ in range(2):
        ((images, clean),) = loader
        np.testing.assert_array_equal(clean[0], image[:, ::-1])
        np.testing.assert_array_equal(images, 255 - clean)
