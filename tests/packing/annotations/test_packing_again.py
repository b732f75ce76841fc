"""Annotated sets have no whole-image label, however often they are packed."""

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.annotated import SCENES, records_by_file, write, write_images, write_labels
from support.images import encode, textured
from support.records import write_records
from support.scenes import BOX_KEYS, MASK_KEY, png, scene_row
from tonearm import targets


def write_masks(folder, names=SCENES):
    for seed, name in enumerate(names):
        ids = np.random.default_rng(seed).integers(0, 3, (40, 64), np.uint8)
        write((folder / name).with_suffix(".png"), png(ids))
    write(folder / "classes.txt", "sky\nroad\ntree\n")
    return folder


@pytest.mark.parametrize("kinds", [["mask"], ["objects"], ["mask", "objects"]], ids=str)
def test_names_belong_to_the_targets_and_survive_packing_again(tmp_path, kinds):
    # With one object each, its class could pass for the image's.
    scenes = {"a.jpg": SCENES["a.jpg"][:1], "b.png": SCENES["b.png"]}
    labels = {
        "mask": write_masks(tmp_path / "masks", scenes),
        "objects": write_labels("coco", tmp_path, scenes),
    }
    names = {"mask": ["sky", "road", "tree"], "objects": ["0", "cat", "dog", "sea lion"]}
    images = write_images(tmp_path / "images", scenes)
    tonearm.pack(images, tmp_path / "once", labels=[labels[kind] for kind in kinds])
    result = tonearm.pack(tmp_path / "once", tmp_path / "twice")
    assert result.unlabelled == 0
    for out in (tmp_path / "once", tmp_path / "twice"):
        data = tonearm.Dataset(out)
        assert data.classes is None
        assert "label=False" in repr(data)
        assert {name: t.classes for name, t in data.targets.items()} == {k: names[k] for k in kinds}
    once, twice = (records_by_file(tmp_path / name)["a.jpg"] for name in ("once", "twice"))
    assert once.keys() == twice.keys()


def test_raw_masks_get_no_label_either(tmp_path):
    row = {"image/encoded": encode(textured(8, 8)), "mask_raw": bytes(range(64))}
    tonearm.pack(write_records(tmp_path / "a.tfrecord", [row]), tmp_path / "out")
    (record,) = records_by_file(tmp_path / "out").values()
    assert not [key for key in record if key.startswith("image/class")]
    assert tonearm.Dataset(tmp_path / "out").sample(0)["mask"][7, 7] == 63


def test_shrinking_records_moves_every_annotation(tmp_path):
    rows = [scene_row(n) | {"image/object/area": [400.0, 80.0, 40.0]} for n in range(1)]
    deep = np.random.default_rng(0).integers(0, 1000, (48, 64)).astype(np.uint16)
    rows[0][MASK_KEY] = encode(Image.fromarray(deep), "PNG")
    source = write_records(tmp_path / "train.tfrecord", rows)
    tonearm.pack(source, tmp_path / "out", max_side=32)
    old, new = (tonearm.Dataset(path).sample(0) for path in (source, tmp_path / "out"))
    np.testing.assert_array_equal(new["mask"], deep[1::2, 1::2])
    old, new = old["objects"], new["objects"]
    np.testing.assert_array_equal(new["masks"], old["masks"][:, 1::2, 1::2])
    np.testing.assert_allclose(new["boxes"], old["boxes"] / 2)
    np.testing.assert_allclose(new["keypoints"], old["keypoints"] / (2, 2, 1))
    np.testing.assert_allclose(new["area"], old["area"] / 4)


def test_shrinking_scales_a_pixel_edge_that_looks_like_a_fraction(tmp_path):
    row = {"image/encoded": encode(textured(48, 64))}
    row |= {key: [edge] for key, edge in zip(BOX_KEYS, (1.5, 1.0, 4.0, 40.0), strict=True)}
    tonearm.pack(write_records(tmp_path / "a.tfrecord", [row]), tmp_path / "out", max_side=16)
    data = tonearm.Dataset(tmp_path / "out", targets={"objects": targets.Objects(tuple(BOX_KEYS))})
    assert data.sample(0)["objects"]["boxes"].tolist() == [[0.375, 0.25, 1, 10]]


def test_an_image_with_objects_needs_its_mask_too(tmp_path):
    labels = [write_labels("voc", tmp_path / "xml"), write_masks(tmp_path / "masks", ["a.jpg"])]
    with pytest.raises(tonearm.TonearmError, match=r"b\.png: it has no mask"):
        tonearm.pack(write_images(tmp_path / "images"), tmp_path / "out", labels=labels)


def test_an_order_file_gives_order_and_splits(tmp_path):
    images, labels = write_images(tmp_path / "images"), write_labels("coco", tmp_path)
    order = write(
        tmp_path / "order.csv", "split,file\ntrain,c.jpg\nval,b.png\n,gone\ntrain,a.jpg\n"
    )
    tonearm.pack(images, tmp_path / "out", labels=labels, order=order)
    assert list(records_by_file(tmp_path / "out", "train")) == ["c.jpg", "a.jpg"]
    assert list(records_by_file(tmp_path / "out", "validation")) == ["b.png"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("name\na.jpg\n", 'heading "file"'),
        ("file\na.jpg\na.jpg\n", "line 3: 'a.jpg' is listed already"),
        ("split,file\n../up,a.jpg\n", "cannot be the name of a split"),
        ("file\nother.jpg\n", "lists no image"),
    ],
)
def test_a_bad_order_file_is_refused(tmp_path, text, problem):
    images, labels = write_images(tmp_path / "images"), write_labels("coco", tmp_path)
    with pytest.raises(tonearm.TonearmError, match=problem):
        tonearm.pack(images, tmp_path / "out", labels=labels, order=write(tmp_path / "o", text))


def test_yolo_labels_need_upright_images(tmp_path):
    images, labels = write_images(tmp_path / "images"), write_labels("yolo", tmp_path / "y")
    with pytest.raises(tonearm.UsageError, match="keep_orientation= does not apply to YOLO"):
        tonearm.pack(images, tmp_path / "out", labels=labels, keep_orientation=True)
