"""What all the formats of boxes have in common."""

import re

import numpy as np
import pytest

import tonearm
from support.annotated import (
    CLASSES,
    SCENES,
    records_by_file,
    scenes_of,
    write,
    write_images,
    write_labels,
)
from support.packing import snapshot

KINDS = pytest.mark.parametrize("kind", ["coco", "voc", "yolo", "csv"])
SECOND_OBJECT = {
    "coco": r"objects\.json, annotations\[1\] \(id 2\)",
    "voc": r"a\.xml, object 2",
    "yolo": r"a\.txt, line 2",
    "csv": r"objects\.csv, line 3",
}


def pack(kind, src, out, scenes=SCENES, **options):
    labels = write_labels(kind, src.parent / "notes", scenes)
    return tonearm.pack(write_images(src, scenes), out, labels=labels, **options)


def with_second_box(*box):
    return SCENES | {"a.jpg": [SCENES["a.jpg"][0], ("cat", *box)]}


@KINDS
def test_objects_keep_their_order_under_the_apis_keys(kind, src, out):
    result = pack(kind, src, out)
    assert scenes_of(out) == SCENES
    records = records_by_file(out)
    keys = ["encoded", "format", "height", "width", "filename", "source_id"]
    keys += ["object/class/label", "object/class/text"]
    keys += [f"object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
    for name, record in records.items():
        assert set(record) == {f"image/{key}" for key in keys}
        assert record["image/encoded"] == [(src / name).read_bytes()]
    assert records["a.jpg"]["image/object/class/label"].tolist() == [2, 1, 2]
    assert records["a.jpg"]["image/source_id"] == [b"70" if kind == "coco" else b"a.jpg"]
    items = re.findall(r'id: (\d)\s+name: "(.*)"', (out / "label_map.pbtxt").read_text())
    assert items == [("1", "cat"), ("2", "dog"), ("3", "sea lion")]
    assert not (out / "labels.txt").exists()
    assert (result.classes, result.objects, result.unlabelled) == (["", *CLASSES], 4, 0)
    assert "3: cat, dog, sea lion" in str(result)


@KINDS
@pytest.mark.parametrize(
    "box", [(8, 5, 8, 5), (0, 0, 0, 0), (0, 0, 1, 1), (-8, -5, 16, 20), (48, 30, 72, 50)]
)
def test_boxes_that_are_empty_or_somewhat_outside_are_kept_as_they_are(kind, src, out, box):
    pack(kind, src, out, with_second_box(*box))
    assert scenes_of(out) == with_second_box(*box)


@KINDS
@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((30, 4, 10, 20), "inverted"),
        ((10, 20, 30, 4), "inverted"),
        ((100, 100, 300, 200), "far outside"),
    ],
)
def test_a_wrong_box_is_named_and_can_be_skipped(kind, src, out, box, cause):
    with pytest.raises(tonearm.TonearmError, match=f"{SECOND_OBJECT[kind]}: its box.*{cause}"):
        pack(kind, src, out, with_second_box(*box))
    assert not out.exists()
    with pytest.warns(tonearm.TonearmWarning, match="Left out 1"):
        result = pack(kind, src, out, with_second_box(*box), on_error="skip")
    assert (set(scenes_of(out)), result.objects) == ({"b.png", "c.jpg"}, 1)


@pytest.mark.parametrize("kind", ["coco", "voc", "csv"])
@pytest.mark.parametrize(
    ("box", "cause"), [((0.1, 0.2, 0.5, 0.9), "in fractions"), ((4, 48, 20, 60), "swapped")]
)
def test_fractions_and_swapped_axes_are_not_taken_for_pixels(kind, src, out, box, cause):
    with pytest.raises(tonearm.TonearmError, match=f"{SECOND_OBJECT[kind]}: .*{cause}"):
        pack(kind, src, out, with_second_box(*box))


@pytest.mark.parametrize("kind", ["coco", "voc", "csv"])
def test_a_whole_set_shows_swapped_axes_that_one_box_cannot(kind, src, tmp_path):
    scenes = {f"{n}.jpg": [("cat", 4, 10, 30, 55 + n)] for n in range(6)}
    with pytest.raises(tonearm.TonearmError, match=r"x and y seem to be swapped.*6 images"):
        pack(kind, src, tmp_path / "many", scenes)
    assert not (tmp_path / "many").exists()


@KINDS
def test_boxes_that_overhang_only_the_far_sides_are_refused(kind, src, out):
    scenes = {f"{n}.jpg": [("cat", 30, 20, 90, 55)] for n in range(3)}
    with pytest.raises(tonearm.TonearmError, match="bottom of 3 of 3 images"):
        pack(kind, src, out, scenes)
    # As where hidden parts are annotated too.
    assert pack(kind, src, out, scenes | {"3.jpg": [("cat", -20, 5, 30, 30)]}).objects == 4


@KINDS
def test_the_limit_on_objects(kind, src, out, monkeypatch):
    monkeypatch.setenv("TONEARM_MAX_OBJECTS", "2")
    with pytest.raises(tonearm.TonearmError, match=r"a\.jpg.*3 objects.*TONEARM_MAX_OBJECTS"):
        pack(kind, src, out)
    monkeypatch.setenv("TONEARM_MAX_OBJECTS", "3")
    assert pack(kind, src, out).objects == 4


@KINDS
def test_a_held_out_share_is_the_same_for_any_threads(kind, src, tmp_path):
    scenes = {f"{n}.jpg": [("cat", n, 0, 32, 20)] for n in range(20)}
    for threads in (1, 3):
        pack(kind, src, tmp_path / f"{threads}", scenes, val_fraction=0.25, threads=threads)
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "3")
    train, held = scenes_of(tmp_path / "1", "train"), scenes_of(tmp_path / "1", "validation")
    assert (len(train), len(held), train | held) == (15, 5, scenes)


@KINDS
@pytest.mark.parametrize("layout", ["{split}/{what}", "{what}/{split}2017"])
def test_namesakes_in_split_folders_keep_their_own_objects(kind, src, out, layout):
    splits = {"train": {"1.jpg": SCENES["a.jpg"]}, "valid": {"1.jpg": SCENES["b.png"]}}
    labels = []
    for split, scenes in splits.items():
        write_images(src / layout.format(split=split, what="images"), scenes)
        labels.append(write_labels(kind, src / layout.format(split=split, what="labels"), scenes))
    tonearm.pack(src, out, labels=labels)
    assert scenes_of(out, "train") == splits["train"]
    assert scenes_of(out, "validation") == splits["valid"]
    tonearm.pack(src, out, labels=labels, split="val", overwrite=True)
    assert scenes_of(out) == splits["valid"]


@pytest.mark.parametrize("kind", ["coco", "csv"])
def test_a_files_name_gives_its_split(kind, src, out):
    write_images(src)
    labels = []
    for split, names in {"train": ["a.jpg", "c.jpg"], "val": ["b.png"]}.items():
        path = write_labels(kind, src.parent, {name: SCENES[name] for name in names})
        labels.append(path.rename(path.with_stem(f"instances_{split}2017")))
    assert tonearm.pack(src, out, labels=labels).splits == {"train": 2, "validation": 1}
    assert scenes_of(out) == SCENES
    labels.append(write(labels[0].with_stem("test"), labels[0].read_bytes()))
    with pytest.raises(tonearm.TonearmError, match=r"a\.jpg in the test split.* train split"):
        tonearm.pack(src, out, labels=labels, overwrite=True)


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])
def test_annotations_may_lie_among_the_images(kind, src, out):
    write_labels(kind, write_images(src))
    tonearm.pack(src, out, labels=src)
    assert scenes_of(out) == SCENES


@pytest.mark.parametrize("kind", ["coco", "voc", "csv"])
def test_an_image_that_no_annotation_mentions_is_left_out_and_listed(kind, src, out):
    labels = write_labels(kind, src.parent / "notes", SCENES | {"gone.jpg": SCENES["a.jpg"]})
    with pytest.warns(tonearm.TonearmWarning, match=r"Left out 1.*new\.jpg"):
        result = tonearm.pack(write_images(src, [*SCENES, "new.jpg"]), out, labels=labels)
    assert scenes_of(out) == SCENES
    assert [name[:4] for name in result.rows_without_image] == ["gone"]


@KINDS
def test_annotations_of_other_images_are_refused(kind, src, out):
    labels = write_labels(kind, src.parent / "notes")
    with pytest.raises(tonearm.TonearmError, match=r"notes.*such as"):
        tonearm.pack(write_images(src, ["z.jpg"]), out, labels=labels)


@pytest.mark.parametrize("kind", ["voc", "csv"])
@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["dog", "emu", "sea lion", "cat"], [1, 4, 1]),
        (["__background__", "dog", "sea lion", "cat"], [1, 3, 1]),
        ("7:dog\n9:cat\n2:sea lion\n", [7, 9, 7]),
    ],
)
def test_given_classes_are_numbered_from_one(kind, src, out, classes, labels):
    if isinstance(classes, str):
        classes = write(src.parent / "names.txt", classes)
    pack(kind, src, out, classes=classes)
    np.testing.assert_array_equal(records_by_file(out)["a.jpg"]["image/object/class/label"], labels)
    assert scenes_of(out) == SCENES


@pytest.mark.parametrize("kind", ["voc", "yolo", "csv"])
def test_a_packed_label_map_numbers_another_pack_alike(kind, src, out, tmp_path):
    pack("coco", src, tmp_path / "first")
    label_map = tmp_path / "first/label_map.pbtxt"
    pack(kind, src, out, {"b.png": SCENES["b.png"], "a.jpg": [], "c.jpg": []}, classes=label_map)
    assert records_by_file(out)["b.png"]["image/object/class/label"].tolist() == [3]
    assert (out / label_map.name).read_bytes() == label_map.read_bytes()


def test_packing_the_records_again_keeps_the_objects_and_their_label_map(src, out, tmp_path):
    pack("coco", src, tmp_path / "first")
    tonearm.pack(tmp_path / "first", out, label=False, shards=2)
    assert scenes_of(out) == SCENES
    assert (out / "label_map.pbtxt").read_text() == (tmp_path / "first/label_map.pbtxt").read_text()


def test_what_cannot_be_combined_is_refused(src, out):
    with pytest.raises(tonearm.UsageError, match="classes= does not apply to COCO"):
        pack("coco", src, out, classes=CLASSES)
    labels = [write_labels(kind, src.parent / kind) for kind in ("voc", "csv")]
    with pytest.raises(tonearm.UsageError, match=r"XML.*table of boxes"):
        tonearm.pack(src, out, labels=labels)
    write_labels("yolo", labels[0])
    with pytest.raises(tonearm.UsageError, match=r"both.*XML.*YOLO"):
        tonearm.pack(src, out, labels=labels[0])
