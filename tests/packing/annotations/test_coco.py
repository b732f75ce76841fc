"""COCO's JSON, against pycocotools."""

import copy
import json

import numpy as np
import pytest

import tonearm
from support.annotated import (
    HEIGHT,
    SCENES,
    WIDTH,
    boxes_of,
    coco_of,
    keypoints_of,
    masks_of,
    records_by_file,
    scenes_of,
    write,
    write_images,
)
from support.packing import snapshot
from support.shared import shared
from tonearm._sources.labels.masks import draw_mask, pack_polygons, pack_runs, runs_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools.mask")

TRIANGLE = [[10.2, 5.5, 38.7, 6.1, 20.4, 19.9]]


@pytest.fixture
def oracle():
    return pytest.importorskip("pycocotools.mask")


def filled(oracle, polygons, size=(HEIGHT, WIDTH)):
    return oracle.decode(oracle.merge(oracle.frPyObjects(polygons, *size)))


def pack(src, out, content, **options):
    labels = write(src.parent / "coco.json", content)
    return tonearm.pack(write_images(src), out, labels=labels, **options)


def changed(index=0, key="annotations", **fields):
    content = coco_of()
    content[key][index] |= fields
    return content


def test_polygons_are_filled_as_pycocotools_fills_them(oracle):
    rng = np.random.default_rng(0)
    for _ in range(200):
        size = tuple(rng.integers(1, 70, 2).tolist())
        polygons = [
            (rng.uniform(-0.4, 1.4, (rng.integers(3, 9), 2)) * size[::-1]).round(rng.integers(3))
            for _ in range(rng.integers(1, 4))
        ]
        if rng.random() < 0.3:
            polygons[0] = np.repeat(polygons[0], 2, axis=0)
        expected = filled(oracle, [polygon.ravel().tolist() for polygon in polygons], size)
        packed = pack_polygons([polygon.ravel() for polygon in polygons])
        np.testing.assert_array_equal(draw_mask(packed, size), expected, strict=True)


def test_run_lengths_are_read_as_pycocotools_does(oracle):
    rng = np.random.default_rng(1)
    for share in [0, 1, *rng.random(60) ** 4]:
        size = tuple(rng.integers(1, 300, 2).tolist())
        mask = (rng.random(size) < share).astype(np.uint8)
        theirs = oracle.encode(np.asfortranarray(mask))["counts"].decode()
        np.testing.assert_array_equal(draw_mask(pack_runs(runs_of(theirs), size), size), mask)


def test_every_form_of_mask_with_crowds_and_areas(oracle, src, out):
    speckles = (np.random.default_rng(2).random((HEIGHT, WIDTH)) < 0.4).astype(np.uint8)
    counts = oracle.encode(np.asfortranarray(speckles))["counts"].decode()
    plain = {"size": [HEIGHT, WIDTH], "counts": [50, 25, HEIGHT * WIDTH - 75]}
    content = coco_of()
    first, second, third, fourth = content["annotations"]
    first |= {"segmentation": TRIANGLE, "iscrowd": 0, "area": 201.5}
    second |= {"segmentation": plain | {"counts": counts}, "iscrowd": 1, "area": 7}
    third |= {"segmentation": plain, "bbox": []}
    fourth |= {"segmentation": TRIANGLE[0]}
    pack(src, out, content)
    records = records_by_file(out)
    strip = oracle.decode(oracle.frPyObjects(plain, HEIGHT, WIDTH))
    record = records["a.jpg"]
    np.testing.assert_array_equal(masks_of(record), [filled(oracle, TRIANGLE), speckles, strip])
    np.testing.assert_array_equal(masks_of(records["b.png"]), [filled(oracle, TRIANGLE)])
    assert record["image/object/is_crowd"].tolist() == [0, 1, 0]
    assert record["image/object/area"].tolist() == [201.5, 7, 25]
    assert boxes_of(record)[2].tolist() == [1, 10, 2, 35]
    assert records["c.jpg"].keys() == record.keys()


def test_a_missing_mask_among_others_is_empty_and_warned_of(src, out):
    with pytest.warns(tonearm.TonearmWarning, match=r"3 objects with no mask.*annotations\[1\]"):
        pack(src, out, changed(segmentation=TRIANGLE))
    assert [mask.any() for mask in masks_of(records_by_file(out)["a.jpg"])] == [True, False, False]


def test_the_limit_on_masks_is_not_one_on_boxes(src, out, monkeypatch):
    monkeypatch.setenv("TONEARM_MAX_MASKS", "2")
    content = coco_of()
    for annotation in content["annotations"]:
        annotation["segmentation"] = TRIANGLE
    with pytest.raises(tonearm.TonearmError, match=r"a\.jpg.*TONEARM_MAX_MASKS"):
        pack(src, out, content)
    assert pack(src, out, changed(segmentation=[])).objects == 4


@pytest.mark.parametrize(
    ("first", "zero", "shift"),
    [
        (5, None, 0),
        (0, None, 1),
        (5, {"name": "bus"}, 1),
        (5, {"name": "_background_"}, 0),
        (5, {"name": "pets", "supercategory": "none"}, 0),
    ],
)
def test_the_category_id_is_the_label_unless_a_real_class_has_0(src, out, first, zero, shift):
    content = coco_of()
    ids = {1: first, 2: 90, 3: 17}
    for entry in content["categories"]:
        entry |= {"id": ids[entry["id"]], "supercategory": "pets"}
    for entry in content["annotations"]:
        entry["category_id"] = ids[entry["category_id"]]
    content["categories"][:0] = [{"id": 0, **zero}] if zero else []
    assert pack(src, out, content).classes[90 + shift] == "dog"
    assert scenes_of(out) == SCENES
    objects = tonearm.Dataset(src, labels=src.parent / "coco.json").sample(0)["objects"]
    assert (objects["labels"] - shift).tolist() == [90, first, 90]
    assert objects.get("category_id", objects["labels"]).tolist() == [90, first, 90]


def test_keypoints_join_their_instances_in_either_order(src, tmp_path):
    instances = coco_of()
    people = copy.deepcopy(instances)
    people["categories"] = [{"id": 2, "name": "dog", "keypoints": ["nose", "tail"]}]
    people["annotations"] = [
        instances["annotations"][2] | {"keypoints": [0, 0, 0, 50, 5, 1]},
        instances["annotations"][0] | {"keypoints": [16, 10, 2, 32, 15, 2]},
    ]
    labels = [write(tmp_path / "a.json", instances), write(tmp_path / "b.json", people)]
    for out, order in {"one": labels, "other": labels[::-1]}.items():
        tonearm.pack(write_images(src), tmp_path / out, labels=order)
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "other")
    assert scenes_of(tmp_path / "one") == SCENES
    record = records_by_file(tmp_path / "one")["a.jpg"]
    assert keypoints_of(record).tolist() == [
        [[16, 10, 2], [32, 15, 2]],
        [[0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [50, 5, 1]],
    ]
    assert record["image/object/keypoint/num"].tolist() == [2, 0, 1]
    assert record["image/object/keypoint/text"] == [b"nose", b"tail"] * 3

    people["annotations"][0]["bbox"] = [1, 2, 3, 4]
    write(labels[1], people)
    with pytest.raises(tonearm.TonearmError, match=r"b\.json.*a\.json.*another category or box"):
        tonearm.pack(src, tmp_path / "out", labels=labels)


@pytest.mark.filterwarnings("ignore:.*with no mask")
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bbox": [1, 2, 3]}, "four numbers"),
        ({"bbox": None}, "four numbers"),
        ({"bbox": [1, 2, "wide", 4]}, "not a number"),
        ({"bbox": [1, 2, float("nan"), 4]}, "NaN"),
        ({"category_id": 8}, "not among"),
        ({"category_id": "dog"}, "not a whole number"),
        ({"image_id": 8}, "not among"),
        ({"iscrowd": 7}, "not 0 or 1"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd count"),
        ({"segmentation": [[1, 2], [30, 4], [5, 16]]}, "pairs"),
        ({"segmentation": [[0.1, 0.1, 0.6, 0.1, 0.3, 0.5]]}, "fractions"),
        ({"segmentation": {"size": [WIDTH, HEIGHT], "counts": [2560]}}, "RLE's size"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [9, 9]}}, "covers 18"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [2569, -9]}}, "negative"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": "0a"}}, "cut short"),
        ({"keypoints": [1, 2, 2, 4]}, "4 numbers"),
        ({"keypoints": [10, 20, 30]}, "visibility"),
        ({"keypoints": [0.2, 0.3, 2]}, "fractions"),
        ({"keypoints": [900, 3, 2]}, "far outside"),
    ],
)
def test_a_bad_annotation_is_named_and_can_be_skipped(src, out, fields, cause):
    with pytest.raises(tonearm.TonearmError, match=rf"coco\.json, annotations\[0\].*{cause}"):
        pack(src, out, changed(**fields))
    with pytest.warns(tonearm.TonearmWarning, match="Left out"):
        pack(src, out, changed(**fields), on_error="skip")
    assert scenes_of(out)["b.png"] == SCENES["b.png"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (changed(1, "images", id=70), r"images\[1\].*id '70' too"),
        (changed(2, "images", file_name="a.jpg"), r"images\[2\].*listed already"),
        (changed(0, "images", width=128, height=80), "image of 128x80, but this one is 64x40"),
        (changed(0, "images", width=HEIGHT, height=WIDTH), "may be swapped"),
        (changed(1, "categories", id=1), "'dog' here, but 'cat' before"),
        (changed(segments_info=[]), "panoptic"),
        (json.dumps(coco_of())[:-9], "not valid JSON"),
    ],
)
def test_a_file_that_contradicts_itself_or_the_images(src, out, content, cause):
    with pytest.raises(tonearm.TonearmError, match=cause):
        pack(src, out, content)


def test_cocos_own_folder_with_only_one_split_of_images(src, out):
    folder = src.parent / "annotations"
    write(folder / "instances_val2017.json", coco_of())
    write(folder / "instances_train2017.json", coco_of({"z.jpg": SCENES["a.jpg"]}))
    captions = [{"id": 1, "image_id": 70, "caption": "Two dogs."}]
    write(folder / "captions_val2017.json", coco_of() | {"annotations": captions})
    segments = [{"image_id": 70, "file_name": "a.png", "segments_info": []}]
    write(folder / "panoptic_val2017.json", coco_of() | {"annotations": segments})
    write_images(folder / "panoptic_val2017", ["a.png"])
    assert tonearm.pack(write_images(src), out, labels=folder).rows_without_image == ["z.jpg"]
    assert scenes_of(out, "validation") == SCENES
    assert records_by_file(out)["a.jpg"]["caption"] == [b"Two dogs."]


def test_an_endless_outline_is_refused_when_it_is_drawn(src, out):
    content = coco_of({"a.jpg": SCENES["b.png"]})
    content["annotations"][0]["segmentation"] = [[0, 0, 9e7, 0, 0, 9e7]]
    with pytest.raises(tonearm.TonearmError, match=r"a\.jpg.*outline is longer"):
        pack(src, out, content)


def test_numbers_may_be_text(src, out):
    pack(src, out, changed(bbox=["8", 4, "32.00", "1.6e1"], category_id="2"))
    assert scenes_of(out) == SCENES


@pytest.mark.parametrize("stale", [["a.jpg"], list(SCENES)])
def test_stale_paths_find_their_images_by_name(src, out, stale):
    content = coco_of()
    for image in (image for image in content["images"] if image["file_name"] in stale):
        image["file_name"] = "..\\..\\upload\\4\\" + image["file_name"]
    write_images(src / "images")
    tonearm.pack(src, out, labels=write(src / "result.json", content))
    assert scenes_of(out) == SCENES


def test_real_coco_equals_pycocotools(out):
    root = shared("data/annotated/coco")
    coco = pytest.importorskip("pycocotools.coco")
    tonearm.pack(root / "val2017", out, labels=root / "annotations")
    instances = coco.COCO(root / "annotations/instances_val2017.json")
    people = coco.COCO(root / "annotations/person_keypoints_val2017.json")
    records = records_by_file(out, "validation")
    assert len(records) == len(instances.imgs)
    for record in records.values():
        theirs = instances.imgToAnns[int(record["image/source_id"][0])]
        assert record["image/object/class/label"].tolist() == [a["category_id"] for a in theirs]
        for index, (mask, annotation) in enumerate(zip(masks_of(record), theirs, strict=True)):
            np.testing.assert_array_equal(mask, instances.annToMask(annotation))
            x, y, width, height = annotation["bbox"]
            expected = [x, y, x + width, y + height]
            np.testing.assert_allclose(boxes_of(record)[index], expected, atol=1e-3)
            points = people.anns.get(annotation["id"], {}).get("keypoints", [0] * 51)
            np.testing.assert_allclose(keypoints_of(record)[index].ravel(), points, atol=1e-3)


def with_first_object(**changes):
    content = coco_of()
    content["annotations"][0] |= changes
    return content


def test_detectron2s_corners_are_read_as_corners(src, out):
    pack(src, out, with_first_object(bbox=[8, 4, 40, 20], bbox_mode=0))
    assert scenes_of(out) == SCENES


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox_mode": 4}, "its bbox_mode is 4"),
        ({"bbox": [10, 5, 39, 20], "segmentation": TRIANGLE}, "gives the corners of its polygon"),
        ({"attributes": {"rotation": 30}}, "turned by 30 degrees"),
    ],
)
def test_a_box_in_another_form_is_refused(src, out, changes, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        pack(src, out, with_first_object(**changes))
