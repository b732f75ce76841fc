"""Each way of storing a target gives the values that were stored."""

import base64
import json
import pickle

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.scenes import (
    BOX_KEYS,
    MASK_KEY,
    box_mask,
    detection_row,
    opened,
    png,
    scene,
    scene_row,
)
from support.suggestions import suggested
from tonearm._sources.source import Source
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Values

IMAGE = textured(40, 60)
FILE = encode(IMAGE, "PNG")
BOXES = np.array([[3, 5, 50, 20], [30, 10, 58, 38]], np.float32)
IDS = textured(40, 60, 1)[..., 0] // 40


def test_the_detection_api_layout_needs_no_arguments(tmp_path):
    (tmp_path / "label_map.pbtxt").write_text("item {id: 1 name: 'a'} item {id: 3 name: 'c'}")
    data = opened(tmp_path, [scene_row(n, count=n % 4) for n in range(8)])
    assert list(data.targets) == ["objects", "mask"]
    assert data.targets["objects"].classes == ["0", "a", "2", "c"]
    assert data.labels.tolist() == [-1] * 8
    for n in range(8):
        image, boxes = scene(n, count=n % 4)
        sample = pickle.loads(pickle.dumps(data)).sample(n)
        objects = sample["objects"]
        np.testing.assert_array_equal(sample["image"], image)
        np.testing.assert_allclose(objects["boxes"], boxes, atol=1e-4)
        assert objects["labels"].tolist() == list(range(1, n % 4 + 1))
        assert objects["iscrowd"].tolist() == [0, 1, 0][: n % 4]
        assert objects["masks"].shape == (n % 4, 48, 64)
        assert (
            objects["masks"].sum((1, 2)).tolist() == (boxes[:, 2:] - boxes[:, :2]).prod(1).tolist()
        )
        np.testing.assert_allclose(objects["keypoints"][:, 0, :2], boxes[:, :2] + 1, atol=1e-4)
        assert [v.dtype.name for v in objects.values()] == [
            "float32",
            "int64",
            "uint8",
            "float32",
            "int64",
        ]


def test_one_object_a_record_is_still_its_label(tmp_path):
    data = opened(tmp_path, [detection_row(IMAGE, BOXES[:1], [n]) for n in (1, 2)])
    assert data.labels.tolist() == [1, 2]
    assert data.sample(1)["objects"]["labels"].tolist() == [2]


def test_objects_are_found_where_few_records_have_any(tmp_path):
    rows = (
        [{"image/encoded": FILE}] * 150
        + [detection_row(IMAGE, BOXES)]
        + [{"image/encoded": FILE}] * 149
    )
    data = opened(tmp_path, rows)
    assert [len(data.sample(n)["objects"]["boxes"]) for n in (0, 150)] == [0, 2]


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("keys", [1, 4])
@pytest.mark.parametrize("format", ["xyxy", "yxyx", "xywh", "cxcywh"])
def test_every_box_format(tmp_path, format, keys, normalized):
    boxes = BOXES / [60, 40, 60, 40] if normalized else BOXES
    low, high = boxes[:, :2], boxes[:, 2:]
    halves = {
        "xyxy": (low, high),
        "yxyx": (low[:, ::-1], high[:, ::-1]),
        "xywh": (low, high - low),
        "cxcywh": ((low + high) / 2, high - low),
    }
    stored = np.hstack(halves[format])
    features = {"b": stored} if keys == 1 else dict(zip("abcd", stored.T, strict=True))
    targets = {"o": Objects(tuple(features), format=format)}
    data = opened(tmp_path, [{"image": FILE, **features}] * 3, label=False, targets=targets)
    assert data.targets["o"].normalized is normalized
    np.testing.assert_allclose(data.sample(0)["o"]["boxes"], BOXES, atol=1e-4)


def test_four_keys_say_their_own_order(tmp_path):
    row = dict(zip(("x_min", "y_min", "x_max", "y_max"), BOXES.astype(int).T, strict=True))
    targets = {"o": Objects(("x_min", "x_max", "y_min", "y_max"))}
    data = opened(tmp_path, [{"image": FILE, **row}], label=False, targets=targets)
    np.testing.assert_array_equal(data.sample(0)["o"]["boxes"], BOXES)


def test_tfds_boxes_have_y_first(tmp_path):
    stored = (BOXES / [60, 40, 60, 40])[:, [1, 0, 3, 2]]
    row = {
        "image": FILE,
        "objects/bbox": stored,
        "objects/label": [1, 0],
        "objects/is_crowd": [0, 1],
    }
    (tmp_path / "objects-label.labels.txt").write_text("ant\nbee\n")
    data = opened(tmp_path, [row] * 2)
    objects = data.sample(0)["objects"]
    np.testing.assert_allclose(objects["boxes"], BOXES, atol=1e-4)
    assert objects["iscrowd"].tolist() == [0, 1]
    assert data.targets["objects"].classes == ["ant", "bee"]


@pytest.mark.parametrize("key", ["bbox", "objects/bbox"])
@pytest.mark.parametrize(("stated", "order"), [(None, [1, 0, 3, 2]), ("REL_XYXY", [0, 1, 2, 3])])
def test_tfds_describes_the_format_of_its_boxes(tmp_path, key, stated, order):
    node = {
        "pythonClassName": "tensorflow_datasets.core.features.bounding_boxes.BBoxFeature",
        "boundingBox": {"bboxFormat": stated} if stated else {},
    }
    for name in reversed(key.split("/")):
        node = {"featuresDict": {"features": {name: node}}}
    (tmp_path / "features.json").write_text(json.dumps(node))
    data = opened(tmp_path, [{"image": FILE, key: (BOXES / [60, 40, 60, 40])[:, order]}] * 2)
    np.testing.assert_allclose(data.sample(0)["objects"]["boxes"], BOXES, atol=1e-4)


def test_top_level_boxes_are_found_only_where_their_keys_give_the_format(tmp_path):
    row = {"image": FILE, "labels": [4, 2]}
    fractions = BOXES / [60, 40, 60, 40]
    assert opened(tmp_path, [row | {"bbox": fractions}] * 4, label=False).targets == {}
    named = dict(zip(("xmin", "ymin", "xmax", "ymax"), fractions.T, strict=True))
    objects = opened(tmp_path, [row | named] * 4, label=False).sample(0)["objects"]
    np.testing.assert_allclose(objects["boxes"], BOXES, atol=1e-4)


def test_the_format_of_boxes_is_never_guessed_and_the_likeliest_is_offered_first(tmp_path):
    rows = [{"image": FILE, "b": BOXES}] * 9
    options = {"label": False, "targets": {"o": Objects("b")}}
    assert opened(tmp_path, rows, **options)[0][0].shape == (40, 60, 3)
    data = suggested(tmp_path, "Nothing gives the format", **options)[0]
    np.testing.assert_array_equal(data.sample(0)["o"]["boxes"], BOXES)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"format": "yxyx"}, "x and y swapped"),
        ({"format": "xyxy", "normalized": True}, "in pixels"),
    ],
)
def test_a_wrong_statement_about_boxes_is_refused(tmp_path, stated, message):
    targets = {"o": Objects("b", **stated)}
    data = opened(tmp_path, [{"image": FILE, "b": BOXES}] * 9, label=False, targets=targets)
    with pytest.raises(tonearm.UsageError, match=message):
        data.sample(0)


def test_names_are_numbered_over_all_splits(tmp_path):
    write_records(tmp_path / "train.tfrecord", [detection_row(IMAGE, BOXES, ["owl", "bee"])] * 2)
    write_records(tmp_path / "test.tfrecord", [detection_row(IMAGE, BOXES, ["ant", "owl"])] * 2)
    for split, labels in (("train", [2, 1]), ("test", [0, 2])):
        data = tonearm.Dataset(tmp_path, split)
        assert data.targets["objects"].classes == ["ant", "bee", "owl"]
        assert data.sample(0)["objects"]["labels"].tolist() == labels


def test_class_text_names_the_ids(tmp_path):
    row = detection_row(IMAGE, BOXES, [3, 1]) | {"image/object/class/text": ["owl", "ant"]}
    assert opened(tmp_path, [row] * 2).targets["objects"].classes == ["0", "ant", "2", "owl"]


@pytest.mark.parametrize(
    ("text", "ids", "problem", "classes"),
    [
        ("a\nb\nc", [0, 2], None, ["a", "b", "c"]),
        ("a\nb\nc", [1, 2], "may count from 1", ["background", "a", "b", "c"]),
        ("a\nb\nc", [1, 3], "no name for the label 3", ["background", "a", "b", "c"]),
        ("1:a\n2:b", [0, 1], "no name for the label 0", ["a", "b"]),
        ("1:a\n2:b", [2, 3], "no name for the label 3", ["0", "a", "b", "3"]),
    ],
)
def test_a_names_file_must_fit_the_ids(tmp_path, text, ids, problem, classes):
    (tmp_path / "classes.txt").write_text(text)
    rows = [detection_row(IMAGE, BOXES, [1, 1])] * 60 + [detection_row(IMAGE, BOXES, ids)]
    data = opened(tmp_path, rows)
    assert data.sample(60)["objects"]["labels"].tolist() == ids
    data = suggested(tmp_path, problem)[0] if problem else data
    assert data.targets["objects"].classes == classes


@pytest.mark.parametrize("store", [png, np.ndarray.tobytes, lambda m: png(np.dstack([m] * 3))])
def test_masks_of_0_and_255_are_two_classes_even_if_most_are_empty(tmp_path, store):
    masks = [np.uint8(IDS > 3) * (n % 40 == 39) for n in range(80)]
    rows = [{"image/encoded": FILE, MASK_KEY: store(mask * np.uint8(255))} for mask in masks]
    data = opened(tmp_path, rows).subset([39])
    ((padded,),) = tonearm.Loader(data, 1, "pad_to((50, 60))", fields=("mask",))
    np.testing.assert_array_equal(padded[0], np.vstack([masks[39], np.full((10, 60), 255)]))
    as_stored = tonearm.Dataset(tmp_path, targets={"mask": Mask(MASK_KEY, binary=False)})
    np.testing.assert_array_equal(as_stored.sample(39)["mask"], masks[39] * 255)


def test_the_only_mask_that_is_not_empty_is_found(tmp_path):
    drawn = np.uint8(IDS > 3)
    empty, rare = ({"image/encoded": FILE, MASK_KEY: png(drawn * np.uint8(n))} for n in (0, 255))
    data = opened(tmp_path, [empty] * 1999 + [rare])
    np.testing.assert_array_equal(data.sample(1999)["mask"], drawn)


def test_255_beside_other_ids_is_kept_and_a_rare_id_is_never_lost(tmp_path):
    with_void, binary = np.where(IDS > 3, 255, IDS).astype("u1"), np.uint8(IDS > 3) * np.uint8(255)
    rows = [{"image/encoded": FILE, MASK_KEY: png(mask)} for mask in (binary, with_void)]
    np.testing.assert_array_equal(opened(tmp_path, rows).sample(0)["mask"], binary)
    data = opened(tmp_path, rows[:1] * 200 + rows[1:] + rows[:1] * 99, on_error="skip")
    with pytest.raises(tonearm.RecordError, match="binary=False"):
        list(tonearm.Loader(data, 50, fields=("mask",)))


def test_a_target_that_is_already_a_field_is_not_offered(tmp_path):
    data = opened(tmp_path, [{"image/encoded": FILE, MASK_KEY: png(IDS)}])
    with pytest.raises(tonearm.UsageError, match="Did you mean 'mask'") as caught:
        tonearm.Loader(data, 1, fields=("masks",))
    assert "may hold" not in str(caught.value)


GOOD = scene_row(0)
FAULTS = {
    "unequal lengths": {BOX_KEYS[1]: [0.5]},
    "2 values under 'image/object/class/label'": {"image/object/class/label": [1, 2]},
    "object 1 .* inverted": {BOX_KEYS[0]: [0, 0.999, 0]},
    "object 2 .* pass normalized=False": {BOX_KEYS[2]: [1.0, 1.0, 40.0]},
    "object 0 .* is at .nan": {BOX_KEYS[2]: [np.nan, 1.0, 1.0]},
    "3 boxes, and 1 masks": {"image/object/mask": GOOD["image/object/mask"][:1]},
    "mask of object 1 .* is 40x60": {
        "image/object/mask": [png(np.ones((48, 64), np.uint8)), png(IDS), b""]
    },
    "mask of object 0 .* cannot be read": {"image/object/mask": [png(IDS)[:50]] * 3},
    "2 points": {"image/object/keypoint/x": [0.5] * 2, "image/object/keypoint/y": [0.5] * 2},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_annotation_names_its_record_and_stops_only_those_who_ask(tmp_path, message):
    data = opened(tmp_path, [GOOD] * 200 + [GOOD | FAULTS[message]] + [GOOD] * 9).subset(
        range(198, 203)
    )
    with pytest.raises(tonearm.RecordError, match=f"record 200 .*{message}"):
        list(tonearm.Loader(data, 5, fields=("objects",)))
    assert len(next(iter(tonearm.Loader(data, 5, fields=("image", "mask"))))[0]) == 5
    loader = tonearm.Loader(data, 5, fields=("index", "objects", "mask"), on_error="skip")
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        ((index, objects, masks),) = loader
    assert (index.tolist(), len(objects), len(masks)) == ([198, 199, 201, 202], 4, 4)


def test_a_record_of_fractions_among_pixels_is_bad(tmp_path):
    rows = [{"image": FILE, "b": BOXES}] * 9 + [{"image": FILE, "b": BOXES / 60}]
    data = opened(tmp_path, rows, label=False, targets={"o": Objects("b", format="xyxy")})
    with pytest.raises(tonearm.RecordError, match="pass normalized=True"):
        data.sample(9)


@pytest.mark.parametrize("variable", ["TONEARM_MAX_OBJECTS", "TONEARM_MAX_MASKS"])
def test_limits(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    with pytest.raises(tonearm.RecordError, match=variable):
        opened(tmp_path, [GOOD] * 2).sample(0)


def palette(format, **options):
    image = Image.fromarray(IDS).convert("P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return encode(image, format, **options)


DEEP = IDS.astype(np.uint16) * 10_000
COLOURS = [(n * 30, 255 - n, 7) for n in range(7)]
MASKS = {
    "gray": (png(IDS), IDS, {}),
    "gray as RGB": (encode(np.dstack([IDS] * 3), "PNG"), IDS, {}),
    "one bit": (encode(Image.fromarray(IDS > 2), "PNG"), IDS > 2, {}),
    "palette": (palette("PNG"), IDS, {}),
    "palette of four bits": (palette("PNG", bits=4), IDS, {}),
    "palette in a BMP": (palette("BMP"), IDS, {}),
    "16 bits": (encode(Image.fromarray(DEEP), "PNG"), DEEP, {}),
    "16 bits in a TIFF": (encode(Image.fromarray(DEEP), "TIFF"), DEEP, {}),
    "base64": (base64.b64encode(png(IDS)), IDS, {}),
    "colours": (encode(np.uint8(COLOURS)[IDS], "PNG"), IDS, {"colours": COLOURS}),
    "raw": (IDS.tobytes(), IDS, {}),
    "raw uint16": (DEEP.tobytes(), DEEP, {}),
    "raw int64": (IDS.astype(np.int64).tobytes(), IDS, {}),
    "raw float32": (IDS.astype(np.float32).tobytes(), IDS, {}),
    "a list": (IDS.astype(int) - 1, IDS.astype(int) - 1, {}),
}


@pytest.mark.parametrize("form", MASKS)
def test_masks_give_their_ids(tmp_path, form):
    stored, expected, options = MASKS[form]
    rows = [{"image/encoded": FILE, "m": stored}] * 2
    mask = opened(tmp_path, rows, targets={"m": Mask("m", **options)}).sample(0)["m"]
    np.testing.assert_array_equal(mask, expected)
    assert mask.dtype == (np.uint8 if expected.min() >= 0 and expected.max() < 256 else np.int32)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (MASKS["colours"][0], "is in colour"),
        (MASKS["16 bits"][0], "wide=True"),
        (png(IDS[:, 1:]), "is 40x59, but the image is 40x60"),
        ([], "0 masks"),
    ],
    ids=["colour", "16 bits", "size", "absent"],
)
def test_a_rare_mask_of_another_kind_is_not_misread(tmp_path, stored, message):
    rows = [{"image/encoded": FILE, MASK_KEY: stored if n == 200 else png(IDS)} for n in range(300)]
    with pytest.raises(tonearm.RecordError, match=message):
        opened(tmp_path, rows).sample(200)


POINTS = np.array([[10.5, 3], [55, 30.25], [20, 38]], np.float32)


@pytest.mark.parametrize(
    ("stored", "target"),
    [
        ({"p": POINTS}, Keypoints("p")),
        ({"p": POINTS / [60, 40]}, Keypoints("p")),
        ({"p": POINTS[:, ::-1]}, Keypoints("p", order="yx")),
        ({"p": np.c_[POINTS, [2, 1, 2]]}, Keypoints("p")),
        ({"p": POINTS.tobytes()}, Keypoints("p", dtype="float32")),
        ({"u": POINTS[:, 0], "v": POINTS[:, 1]}, Keypoints(("u", "v"))),
    ],
)
def test_keypoints(tmp_path, stored, target):
    data = opened(tmp_path, [{"image": FILE, **stored}] * 3, targets={"p": target})
    np.testing.assert_allclose(data.sample(0)["p"], POINTS, atol=1e-4)


ROWS = [[1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("stored", "key", "classes"),
    [
        ([{"label": np.flatnonzero(row)} for row in ROWS], "label", None),
        ([{"label": row} for row in ROWS], "label", None),
        (
            [{"t": [n for n, on in zip("abc", r, strict=True) if on]} for r in ROWS],
            "t",
            list("abc"),
        ),
        ([dict(zip("cab", row, strict=True)) for row in ROWS], tuple("cab"), list("cab")),
    ],
)
def test_multi_labels(tmp_path, stored, key, classes):
    data = opened(
        tmp_path, [{"image": FILE, **row} for row in stored], targets={"t": MultiLabel(key)}
    )
    ((rows,),) = tonearm.Loader(data, 4, fields=("t",))
    np.testing.assert_array_equal(rows, np.float32(ROWS), strict=True)
    assert data.targets["t"].classes == classes


def test_values_stand_side_by_side(tmp_path):
    rows = [{"image": FILE, "age": n, "pose": [n / 2, -1.0]} for n in range(4)]
    data = opened(
        tmp_path, [*rows, {"image": FILE, "age": 1}], targets={"v": Values(("age", "pose"))}
    )
    assert data.sample(3)["v"].tolist() == [3, 1.5, -1]
    with pytest.raises(tonearm.RecordError, match="0 values under 'pose'"):
        data.sample(4)


def test_a_pair_under_the_labels_key_is_no_label(tmp_path):
    rows = [{"image": FILE, "label": IMAGE[::2, ::2].tobytes()}] * 3
    data = opened(
        tmp_path, rows, targets={"small": Paired("label", shape=(20, 30, 3), pixel_order="HWC")}
    )
    sample = data.sample(0)
    np.testing.assert_array_equal(sample["small"], IMAGE[::2, ::2])
    assert sample["label"] == -1


def test_an_unknown_field_offers_the_targets_that_may_be_there(tmp_path):
    data = opened(tmp_path, [{"image": FILE, "face/landmarks": POINTS}], label=False)
    with pytest.raises(tonearm.UsageError, match=r"targets.Keypoints\('face/landmarks'\)"):
        tonearm.Loader(data, 1, fields=("keypoints",))


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"m": Mask("msak")}, "no feature 'msak'"),
        ({"label": Mask(MASK_KEY)}, "cannot be called 'label'"),
        ({"a/b": Mask(MASK_KEY)}, "cannot be called 'a/b'"),
        ({"m": MASK_KEY}, "must be a dict"),
    ],
)
def test_wrong_targets_are_refused_on_opening(tmp_path, targets, message):
    with pytest.raises(tonearm.UsageError, match=message):
        opened(tmp_path, [GOOD], targets=targets)


def scaled_rows(scale, shift=0):
    rows = [scene_row(n) for n in range(4)]
    for n, row in enumerate(rows):
        boxes = (scene(n)[1] * scale).astype(int)
        masks = [np.roll(box_mask((48 * scale, 64 * scale), box), shift, 1) for box in boxes]
        row["image/object/mask"] = [png(mask) for mask in masks]
    return rows


def test_masks_at_another_scale_are_offered_where_they_lie_on_their_boxes(tmp_path):
    (data,) = suggested(write_records(tmp_path / "a", scaled_rows(2)), "at a scale of 2")
    masks = data.sample(1)["objects"]["masks"]
    np.testing.assert_array_equal(masks, [box_mask((48, 64), box) for box in scene(1)[1]])


def test_masks_at_another_scale_that_miss_their_boxes_are_refused(tmp_path):
    with pytest.raises(tonearm.RecordError, match=r"96x128, but the image is 48x64.*scale=2"):
        opened(tmp_path, scaled_rows(2, shift=30)).sample(1)


@pytest.mark.parametrize("encoded", [png, np.ndarray.tobytes])
@pytest.mark.parametrize("scale", [0.5, 3])
def test_a_class_mask_at_a_stated_scale_is_resized_as_pillow_does(tmp_path, encoded, scale):
    stored = textured(int(40 * scale), int(60 * scale), 1)[..., 0] // 40
    rows = [{"image/encoded": FILE, "m": encoded(stored)}] * 3
    rows.append({"image/encoded": FILE, "m": encoded(IDS)})
    data = opened(tmp_path, rows, targets={"m": Mask("m", scale=scale)})
    expected = Image.fromarray(stored).resize((60, 40), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(data.sample(0)["m"], expected)
    with pytest.raises(tonearm.RecordError, match="the mask under 'm'"):
        data.sample(3)


def test_raw_images_of_several_sizes_keep_their_shape_beside_a_raw_mask(tmp_path):
    images = [textured(*size, seed=n) for n, size in enumerate([(56, 100), *[(75, 100)] * 2])]
    rows = [
        {"image_raw": image.tobytes(), "mask_raw": (image[..., 0] // 40).tobytes()}
        | {"height": image.shape[0], "width": image.shape[1]}
        for image in images
    ]
    data = opened(tmp_path, rows)
    for number, image in enumerate(images):
        np.testing.assert_array_equal(data.sample(number)["image"], image)
        np.testing.assert_array_equal(data.sample(number)["mask"], image[..., 0] // 40)


@pytest.mark.parametrize("absent", [-1, np.nan])
def test_a_point_with_no_label_is_not_moved_like_a_real_one(tmp_path, absent):
    rows = [{"image": FILE, "p": np.r_[POINTS, [[absent] * 2]]}] * 2
    data = opened(tmp_path, rows, targets={"p": Keypoints("p")})
    ((points,),) = tonearm.Loader(data, 2, "flip(1)", fields=("p",))
    np.testing.assert_allclose(points[0], [*(POINTS * [-1, 1] + [60, 0]), [np.nan] * 2])


def test_names_that_are_one_short_of_the_labels_are_offered_a_background(tmp_path):
    targets = {"o": Objects(BOX_KEYS, "image/object/class/label", classes=["a", "b", "c"])}
    (data,) = suggested(write_records(tmp_path / "a", [scene_row(0)]), "Label 3", targets=targets)
    assert data.targets["o"].classes == ["background", "a", "b", "c"]


def test_a_feature_for_each_of_many_tags_is_sampled_once(tmp_path, monkeypatch):
    tags = [f"tag{n}" for n in range(300)]
    rows = [
        {"image": FILE} | dict(zip(tags, np.eye(300, dtype=int)[n], strict=True)) for n in range(30)
    ]
    data = opened(tmp_path, rows, targets={"t": MultiLabel(tags)})
    read, calls = Source.examples, []
    monkeypatch.setattr(Source, "examples", lambda *given: calls.append(given) or read(*given))
    assert np.flatnonzero(data.sample(7)["t"]).tolist() == [7]
    assert len(calls) == 1


def test_values_may_read_the_shape_of_a_raw_image(tmp_path):
    images = [textured(20, 45), textured(45, 20), textured(30, 30)]
    rows = [{"image": p.tobytes(), "height": p.shape[0], "width": p.shape[1]} for p in images]
    data = opened(tmp_path, rows, targets={"sides": Values(["height", "width"])})
    for number, image in enumerate(images):
        sample = data.sample(number)
        np.testing.assert_array_equal(sample["image"], image)
        assert sample["sides"].tolist() == list(image.shape[:2])


def test_a_split_with_no_objects_has_empty_labels(tmp_path):
    row = {"image/encoded": FILE} | {key: [] for key in (*BOX_KEYS, "image/object/class/label")}
    labels = opened(tmp_path, [row] * 2).sample(0)["objects"]["labels"]
    assert (labels.shape, labels.dtype) == ((0,), np.int64)
