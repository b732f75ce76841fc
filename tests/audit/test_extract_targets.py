"""extract writes annotations, and the command that it prints packs them into the same set."""

import base64
import csv
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.annotated import coco_of, write, write_images
from support.cli import run_command
from support.images import encode, textured
from support.records import image_row, write_records
from support.round_trip import assert_same_set, extracted, packed_again, round_trip
from support.scenes import MASK_KEY, detection_row, scene, scene_row
from support.shared import shared

LABELS = "image/object/class/label"


def box_rows(count, objects=3):
    return [detection_row(*scene(n, count=objects), format="JPEG") for n in range(count)]


def mask_row(number, dtype=np.uint8, top=5):
    ids = np.random.default_rng(number).integers(0, top, (20, 30)).astype(dtype)
    mask = encode(Image.fromarray(ids), "PNG")
    return {"image/encoded": encode(textured(20, 30, seed=number)), MASK_KEY: mask}


def write_set(folder, **splits):
    folder.mkdir()
    for split, rows in splits.items():
        write_records(folder / f"{split}.tfrecord", rows)
    return folder


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def stored(folder, key):
    shards = sorted(Path(folder).glob("*.tfrecord"))
    return [list(record[key]) for shard in shards for record in tonearm.read_examples(shard)]


def test_objects_with_masks_points_and_a_class_mask_come_back(tmp_path):
    def row(number):
        count = number % 4
        return scene_row(number, count=count) | {
            "image/source_id": f"photo {number}",
            "image/object/class/text": ["cat", "dog", "emu"][:count],
            "image/object/keypoint/text": ["left_eye", "right_eye"] * count,
            "image/object/keypoint/visibility": [2, 1] * count,
            "image/object/difficult": [1] * count,
            "image/object/view": ["Left"] * count,
        }

    source = write_set(tmp_path / "set", train=map(row, range(9)), val=map(row, range(9, 12)))
    (source / "image.segmentation.class.encoded.labels.txt").write_text("sky\nfur\nhair\ndown\n")
    _, again = round_trip(source, tmp_path / "out", ("train", "validation"))
    found = tonearm.Dataset(again, "train").targets
    assert found["objects"].classes == ["0", "cat", "dog", "emu"]
    assert found["objects"].keypoints.flip_pairs == ((0, 1),)
    assert found["mask"].classes == ["sky", "fur", "hair", "down"]
    for key in ("image/source_id", "image/object/view", "image/object/keypoint/text"):
        assert stored(again, key) == stored(source, key)


def test_pycocotools_reads_and_scores_the_json(tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    rows = [scene_row(n, count=n) | {"image/source_id": str(70 + n)} for n in range(4)]
    source = write_set(tmp_path / "set", train=rows)
    extracted(source, tmp_path / "out")
    truth, data = coco.COCO(tmp_path / "out" / "instances_train.json"), tonearm.Dataset(source)
    assert truth.getImgIds() == [70, 71, 72, 73]
    for number, image in enumerate(truth.loadImgs(truth.getImgIds())):
        photo, boxes = scene(number, count=number)
        np.testing.assert_array_equal(Image.open(tmp_path / "out" / image["file_name"]), photo)
        entries = truth.loadAnns(truth.getAnnIds(image["id"]))
        masks = data.sample(number)["objects"]["masks"]
        for entry, box, mask in zip(entries, boxes, masks, strict=True):
            np.testing.assert_allclose(entry["bbox"], [*box[:2], *box[2:] - box[:2]], atol=1e-4)
            np.testing.assert_array_equal(truth.annToMask(entry), mask)
            assert entry["area"] == mask.sum()
    found = truth.loadRes([entry | {"score": 1} for entry in truth.dataset["annotations"]])
    scoring = cocoeval.COCOeval(truth, found, "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("orientation", [3, 6])
def test_images_with_an_exif_orientation_keep_their_bytes(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    rows = [
        scene_row(n) | {"image/encoded": encode(textured(48, 64, seed=n), exif=exif)}
        for n in range(3)
    ]
    result, _ = round_trip(write_set(tmp_path / "set", train=rows), tmp_path / "out")
    assert result.pack_command.endswith("--keep-orientation")


@pytest.mark.parametrize(
    "rows", [box_rows(14), [mask_row(n) for n in range(14)]], ids=["box", "mask"]
)
def test_names_that_clash_or_are_hostile_keep_their_own_annotations(tmp_path, rows):
    names = ["a.jpg", "A.JPG", "a.jpeg", "a.jpg.jpg", "a_mask.jpg", "../../up.jpg", "", "=1+1.jpg"]
    names += [b"\xff\n.jpg", "01.jpg", "1.jpg", ".hidden", 'x,"y".jpg', "é" * 120]
    rows = [row | {"image/filename": name} for row, name in zip(rows, names, strict=True)]
    source = write_set(tmp_path / "set", train=rows, test=rows[::-1])
    round_trip(source, tmp_path / "it's out", ("train", "test"))
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "it's out",
        "it's out-packed",
        "set",
    ]
    assert ",=" not in (tmp_path / "it's out" / "order.csv").read_text()


def test_splits_keep_names_that_no_file_name_shows(tmp_path):
    source = tmp_path / "set"
    source.mkdir()
    for split, rows in {"train": box_rows(3), "holdout": box_rows(5)[3:]}.items():
        write_records(source / f"pets-{split}.tfrecord-00000-of-00001", rows)
    round_trip(source, tmp_path / "out", ("train", "holdout"))


def test_a_split_with_no_objects_is_kept(tmp_path):
    bare = [{"image/encoded": encode(textured(9, 9, seed=n))} for n in range(2)]
    result = extracted(write_set(tmp_path / "set", train=box_rows(3), test=bare), tmp_path / "out")
    test = tonearm.Dataset(packed_again(result), "test")
    assert [len(sample["objects"]["boxes"]) for sample in map(test.sample, range(2))] == [0, 0]


@pytest.mark.parametrize(
    "labels",
    [
        {LABELS: [0, 7, 0]},
        {LABELS: [0, 1, 0], "image/object/class/text": ["ant", "bee", "ant"]},
        {LABELS: ["bee", "ant", "bee"]},
    ],
    ids=["ids", "named ids", "names"],
)
def test_odd_boxes_and_classes_from_zero_come_back(tmp_path, labels):
    boxes = [(5, 6, 5, 6), (-3.3, -2, 66.1, 50), (1 / 3, 2 / 7, 20.123, 30.456)]
    rows = [detection_row(textured(48, 64, seed=n), boxes) | labels for n in range(3)]
    round_trip(write_set(tmp_path / "set", train=rows), tmp_path / "out")


def test_deep_masks_and_their_names_come_back(tmp_path):
    source = write_set(tmp_path / "set", train=[mask_row(n, np.uint16, 300) for n in range(3)])
    (source / "labels.txt").write_text("".join(f"{n}:thing {n}\n" for n in range(300)))
    _, again = round_trip(source, tmp_path / "out")
    assert tonearm.Dataset(again).targets["mask"].classes[299] == "thing 299"
    written = np.asarray(Image.open(tmp_path / "out" / "masks" / "00000001.png"))
    np.testing.assert_array_equal(written, tonearm.Dataset(source).sample(1)["mask"])


def test_images_stay_in_the_class_folders_of_their_only_objects(tmp_path):
    rows = [
        row | {LABELS: [n], "image/object/class/text": [["test", "train"][n]], "filename": "a.jpg"}
        for n, row in enumerate(box_rows(2, objects=1))
    ]
    source = write_set(tmp_path / "set", train=rows)
    round_trip(source, tmp_path / "out")
    images = [name for name in files_in(tmp_path / "out") if "/" in name]
    assert images == [f"{name}/a.jpg" for name in tonearm.Dataset(source).classes]


def test_masks_are_written_beside_class_folders_unless_only_images_are_wanted(tmp_path):
    rows = [mask_row(n) | {"image/class/label": n} for n in range(2)]
    source, images = write_set(tmp_path / "set", train=rows), ["0/00000000.jpg", "1/00000001.jpg"]
    result, _ = round_trip(source, tmp_path / "out")
    assert files_in(tmp_path / "out")[:3] == [*images, "masks/0/00000000.png"]
    assert result.not_packed == ["the images' own classes"]
    run_command("extract", source, tmp_path / "images", "--images-only")
    assert files_in(tmp_path / "images") == images


def test_a_bad_annotation_stops_it_unless_it_is_skipped(tmp_path):
    rows = box_rows(4)
    rows[2] |= {LABELS: [1, 2]}
    source = write_set(tmp_path / "set", train=rows)
    with pytest.raises(tonearm.RecordError, match="record 2"):
        extracted(source, tmp_path / "out")
    result = extracted(source, tmp_path / "out", on_error="skip")
    assert [problem.record for problem in result.unannotated] == [2]
    assert "unequal lengths" in str(result)
    assert (tmp_path / "out" / "00000002.jpg").read_bytes() == rows[2]["image/encoded"]
    assert_same_set(
        tonearm.Dataset(source).subset([0, 1, 3]), tonearm.Dataset(packed_again(result))
    )


def test_what_pack_cannot_take_back_is_written_all_the_same(tmp_path):
    rows = [row | {"image/object/weight": [0.5, 1.0, 2.0]} for row in box_rows(2)]
    result = extracted(write_set(tmp_path / "boxes", train=rows), tmp_path / "a")
    assert result.not_packed == ["the objects' weight"]
    content = json.loads((tmp_path / "a" / "instances_train.json").read_text())
    assert content["annotations"][0]["attributes"] == {"weight": 0.5}

    ids = np.arange(-1, 599)
    source = write_set(tmp_path / "masks", train=[mask_row(0) | {MASK_KEY: ids}])
    assert extracted(source, tmp_path / "b", label=False).pack_command is None
    np.testing.assert_array_equal(np.load(tmp_path / "b/masks/00000000.npy").ravel(), ids)


def test_category_ids_from_zero_are_written_as_they_were_given(tmp_path):
    coco = coco_of()
    for entry in coco["categories"]:
        entry["id"] -= 1
    for entry in coco["annotations"]:
        entry["category_id"] -= 1
    labels = write(tmp_path / "instances.json", coco)
    round_trip(write_images(tmp_path / "images"), tmp_path / "out", labels=labels)
    (written,) = (json.loads(path.read_text()) for path in tmp_path.glob("out/instances*"))
    assert written["categories"] == coco["categories"]
    for old, new in zip(coco["annotations"], written["annotations"], strict=True):
        assert (new["category_id"], "attributes" in new) == (old["category_id"], False)


def test_a_declared_range_is_packed_again(tmp_path):
    deep = [(np.full((8, 8), 100 * n, np.uint16), "ab"[n % 2]) for n in range(4)]
    tonearm.pack(deep, tmp_path / "set", value_range=(0, 4095))
    again = packed_again(extracted(tmp_path / "set", tmp_path / "out"))
    assert tonearm.Dataset(again).schema.image.value_range == (0, 4095)


def test_other_targets_are_written_in_plain_forms(tmp_path):
    large = [encode(textured(24, 32, seed=n), "PNG") for n in range(2)]
    rows = [
        image_row(encode(textured(12, 16, seed=n)))
        | {
            "marks": [0.25, 0.5, 0.5, 0.75],
            "age": [n + 0.5],
            "tags": ["=a", "b\x1b[2J"][n:],
            "big": large[n],
        }
        for n in range(2)
    ]
    source = write_set(tmp_path / "set", train=rows)
    extracted(source, tmp_path / "bare")
    line = json.loads((tmp_path / "bare" / "features_train.jsonl").read_text().splitlines()[1])
    assert base64.b64decode(line["features"].pop("big")[0]["base64"]) == large[1]
    features = {"age": [1.5], "marks": [0.25, 0.5, 0.5, 0.75], "tags": ["b\x1b[2J"]}
    assert line == {"file": "0/00000001.jpg", "features": features}

    given = ["marks=Keypoints('marks')", "age=Values('age')", "tags=MultiLabel('tags')"]
    flags = [f"--target={text}" for text in (*given, "big=Paired('big')")]
    run_command("extract", source, tmp_path / "out", *flags)

    def table(name):
        return list(csv.reader((tmp_path / "out" / f"{name}_train.csv").read_text().splitlines()))

    assert table("marks")[:2] == [
        ["file", "x0", "y0", "x1", "y1"],
        ["0/00000000.jpg", "4", "6", "8", "9"],
    ]
    assert [row[1:] for row in table("age")] == [["0"], ["0.5"], ["1.5"]]
    assert [row[1:] for row in table("tags")] == [["'=a", r"b\x1b[2J"], ["1", "1"], ["0", "1"]]
    assert (tmp_path / "out" / "big" / "0" / "00000001.png").read_bytes() == large[1]


@pytest.mark.filterwarnings("ignore:.*(is empty|shards are here):tonearm.TonearmWarning")
@pytest.mark.parametrize(
    "name",
    [
        *("deeplab-palette", "deeplab-voc", "od-coco-text-only", "od-one-multibox"),
        *("od-raccoon", "od-string-labels", "raw-mask-voc"),
        "../../tfds/nested",
    ],
)
def test_real_records_come_back(tmp_path, name):
    round_trip(shared(f"data/annotated/records/{name}").resolve(), tmp_path / "out")


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("coco/val2017", "coco/annotations"),
        ("raccoon/images", "raccoon/annotations"),
        ("camvid/val", "camvid/valannot"),
    ],
)
def test_real_packs_come_back(tmp_path, images, labels):
    root = shared("data/annotated")
    with warnings.catch_warnings(action="ignore"):
        tonearm.pack(root / images, tmp_path / "set", labels=root / labels)
    _, again = round_trip(tmp_path / "set", tmp_path / "out")
    assert stored(again, "image/filename") == stored(tmp_path / "set", "image/filename")
