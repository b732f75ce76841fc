"""The formats with a file for each image."""

import numpy as np
import pytest

import tonearm
from support.annotated import (
    CLASSES,
    SCENES,
    boxes_of,
    keypoints_of,
    masks_of,
    records_by_file,
    scenes_of,
    voc_of,
    write,
    write_images,
    write_labels,
)

GOOD = voc_of("a.jpg", SCENES["a.jpg"])


def pack_one(src, out, name, content, **options):
    path = write(src.parent / "labels" / name, content)
    tonearm.pack(write_images(src, ["a.jpg"]), out, labels=path.parent, **options)
    return records_by_file(out)["a.jpg"]


def test_voc_keeps_its_attributes_and_passes_over_parts(src, out):
    extra = (
        "<pose>Left</pose><difficult>1</difficult><truncated>0</truncated><part><name>head</name>"
        "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    )
    record = pack_one(src, out, "a.xml", GOOD.replace("cat</name>", f"cat</name>{extra}"))
    assert scenes_of(out)["a.jpg"] == SCENES["a.jpg"]
    assert record["image/object/view"] == [b"Unspecified", b"Left", b"Unspecified"]
    assert record["image/object/difficult"].tolist() == [0, 1, 0]
    assert record["image/object/truncated"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", GOOD.replace("a.jpg", "before-renaming.jpg")),
        ("export-1.xml", GOOD),
        ("a.jpg.xml", voc_of("", SCENES["a.jpg"], size=(0, 0))),
        ("a.XML", "\n<?xml version='1.0'?><!DOCTYPE annotation>" + GOOD),
        ("a.xml", GOOD.replace(">8<", ">\n 8.0 <").encode("utf-16")),
    ],
)
def test_voc_as_other_tools_write_it(src, out, name, content):
    pack_one(src, out, name, content)
    assert scenes_of(out)["a.jpg"] == SCENES["a.jpg"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY e "cat">]>' + GOOD.replace("cat", "&e;"), "DTD"),
        ('<!DOCTYPE a SYSTEM "names.dtd">' + GOOD.replace("cat", "cat&e;"), "DTD"),
        (GOOD.replace("cat", "&e;"), "undefined entity"),
        (GOOD[:-20], "not well-formed"),
        ('<?xml version="1.0" encoding="GBK"?>' + GOOD, "UTF-8"),
        ("<annotations><image/></annotations>", "root"),
        (GOOD.replace("<name>cat</name>", ""), "object 2: it has no <name>"),
        (GOOD.replace("<xmax>16</xmax>", ""), "object 2: its <xmax> is missing"),
        (GOOD.replace(">16<", ">NaN<"), "object 2: its <xmax> is 'NaN'"),
        (GOOD.replace("<object>", "<o><object>").replace("</object>", "</object></o>"), "directly"),
    ],
)
def test_bad_xml_is_named(src, out, content, cause):
    with pytest.raises(tonearm.TonearmError, match=rf"a\.xml.*{cause}"):
        pack_one(src, out, "a.xml", content)


def test_xml_that_names_two_images_is_refused(src, out):
    labels = write_labels("voc", src.parent / "labels")
    write(labels / "c.xml", GOOD)
    with pytest.raises(tonearm.TonearmError, match=r"c\.xml.*is about 'a\.jpg'"):
        tonearm.pack(write_images(src), out, labels=labels)


@pytest.mark.parametrize("kind", ["voc", "yolo"])
def test_files_may_be_given_one_by_one(kind, src, out):
    labels = sorted(write_labels(kind, src.parent / "labels").glob("?.*"))
    tonearm.pack(write_images(src), out, labels=labels)
    assert scenes_of(out) == SCENES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels/obj.names", "cat\r\ndog\r\nsea lion\r\n"),
        ("classes.txt", "cat\ndog\nsea lion"),
        ("data.yaml", "nc: 3\nnames: ['cat', dog, \"sea lion\"]  # all\n"),
        ("pets.yml", "names:\n  2: sea lion\n  0: cat\n  1: dog\n"),
    ],
)
def test_yolo_finds_its_names_or_is_given_them(src, out, tmp_path, name, content):
    labels = write_labels("yolo", tmp_path / "labels")
    (labels / "classes.txt").unlink()
    (labels / "c.txt").unlink()
    assert tonearm.pack(write_images(src), out, labels=labels).classes == ["", "0", "1", "2"]
    path = write(tmp_path / name, content)
    tonearm.pack(src, out, labels=labels, overwrite=True)
    assert scenes_of(out) == SCENES
    moved = path.rename(write(tmp_path / "elsewhere" / path.name, ""))
    result = tonearm.pack(src, out, labels=labels, classes=moved, overwrite=True)
    assert result.classes == ["", *CLASSES]


def test_yolo_names_that_disagree_are_refused(src, out):
    labels = write_labels("yolo", src.parent / "labels")
    write(labels / "data.yaml", "names: [dog, no, cat]")
    with pytest.raises(tonearm.TonearmError, match="name the classes differently"):
        tonearm.pack(write_images(src), out, labels=labels)
    (labels / "classes.txt").unlink()
    assert tonearm.pack(src, out, labels=labels / "data.yaml").classes == ["", "dog", "no", "cat"]


def test_yolo_polygons_give_masks_and_boxes(src, out):
    record = pack_one(src, out, "a.txt", "0 0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5\n")
    expected = np.zeros((40, 64))
    expected[10:20, 16:48] = 1
    np.testing.assert_array_equal(masks_of(record), [expected])
    assert boxes_of(record).tolist() == [[16, 10, 48, 20]]


def test_a_score_and_a_track_are_not_silently_a_triangle(src, out):
    with pytest.raises(tonearm.TonearmError, match="a score and a track"):
        pack_one(src, out, "a.txt", "0 0.25 0.25 0.2 0.2 0.9 1\n")


@pytest.mark.parametrize(
    ("points", "shape"),
    [("0.25 0.5 2 0 0 0", "[2, 3]"), ("0.25 0.5 2 0 0 0", None), ("0.25 0.5 0 0", "[2, 2]")],
)
def test_yolo_keypoints_are_not_taken_for_a_polygon(src, out, points, shape):
    if shape:
        write(src.parent / "data.yaml", f"names: [cat]\nkpt_shape: {shape}\n")
    record = pack_one(src, out, "a.txt", f"0 0.5 0.5 0.5 0.5 {points}\n")
    assert keypoints_of(record).tolist() == [[[16, 20, 2], [0, 0, 0]]]
    assert boxes_of(record).tolist() == [[16, 10, 48, 30]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 32 20 10 10", "not in pixels"),
        ("0 0.5 0.5 0.2", "3 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.93", "5 numbers"),
        ("cat 0.5 0.5 0.2 0.2", "class is 'cat'"),
        ("0.5 0.5 0.2 0.2 0", "class is '0.5'"),
        ("3 0.5 0.5 0.2 0.2", "has no name"),
        ("0 0.5 nan 0.2 0.2", "not a number"),
    ],
)
def test_a_bad_yolo_line_is_named(src, out, line, cause):
    with pytest.raises(tonearm.TonearmError, match=rf"a\.txt, line 3: .*{cause}"):
        pack_one(src, out, "a.txt", f"0 0.5 0.5 0.2 0.2\n\n{line}\n", classes=CLASSES)


def test_yolo_has_no_backgrounds_in_a_folder_without_labels(src, out):
    write_images(src, ["train/a.jpg", "train/c.jpg", "test/a.jpg"])
    labels = write_labels("yolo", src.parent / "labels/train", {"a.jpg": SCENES["a.jpg"]})
    with pytest.warns(tonearm.TonearmWarning, match=r"Left out 1.*test/a\.jpg"):
        assert tonearm.pack(src, out, labels=labels.parent).splits == {"train": 2}
    assert scenes_of(out) == {name: SCENES[name] for name in ("a.jpg", "c.jpg")}


def test_a_file_finds_the_image_with_the_closest_name_and_folders(src, out):
    names = ["one/a.jpg", "one/A.jpg", "one/a_l.jpg", "one/b.jpg"]
    scenes = {name: [("cat", 8 * n, 0, 32, 20)] for n, name in enumerate(names[:3])}
    labels = write_labels("yolo", src.parent / "labels", scenes | {"two/b.jpg": SCENES["b.png"]})
    result = tonearm.pack(write_images(src, names), out, labels=labels)
    assert scenes_of(out) == {name[4:]: scenes.get(name, []) for name in names}
    assert result.rows_without_image == ["two/b.txt"]
