"""A painted shape stays with its box, its mask and its points, whatever is done to the image."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import tonearm
from support.annotated import (
    boxes_of,
    gray_pixels,
    keypoints_of,
    masks_of,
    records_by_file,
    run_lengths,
    write,
)
from support.images import encode, pillow_pixels, textured
from support.records import write_records
from tonearm.targets import Keypoints, Mask, Objects

SHAPE, DOT = 1, 2


def upright(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def paint(path, orientation, format="PNG"):
    """A red L with a green dot, on blue. Returns what each stored pixel shows."""
    ids = np.zeros((48, 80), np.uint8)
    ids[4:28, 8:20] = ids[20:28, 8:36] = SHAPE
    ids[6:12, 10:16] = DOT
    pixels = textured(48, 80) // np.uint8([8, 8, 1])
    pixels[ids == SHAPE], pixels[ids == DOT] = (255, 0, 0), (255, 255, 0)
    exif = Image.Exif()
    exif[0x0112] = orientation
    write(path, encode(pixels, format, exif=exif))
    return ids


def box_around(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def centre_of(mask):
    return box_around(mask).reshape(2, 2).mean(axis=0)


def coco_of(drawn):
    content = {"images": [], "annotations": []}
    for name, ids in drawn.items():
        height, width = ids.shape
        content["images"].append({"id": name, "file_name": name, "height": height, "width": width})
        left, top, right, bottom = box_around(ids).tolist()
        entry = {"image_id": name, "category_id": 1, "area": int((ids > 0).sum())}
        entry["bbox"] = [left, top, right - left, bottom - top]
        entry["segmentation"] = run_lengths(ids)
        content["annotations"].append(entry | {"keypoints": [*centre_of(ids == DOT), 2, 0, 0, 0]})
    return content


def painted_ids(record):
    red, green, _ = np.moveaxis(pillow_pixels(record["image/encoded"][0]) > 140, 2, 0)
    return red.astype(np.uint8) + green


@pytest.mark.parametrize("max_side", [None, 40])
@pytest.mark.parametrize(
    ("frame", "format"), [("stored", "PNG"), ("upright", "PNG"), ("upright", "TIFF")]
)
def test_annotations_of_either_frame_follow_the_image(src, tmp_path, format, frame, max_side):
    drawn = {}
    for orientation in range(1, 9):
        ids = paint(src / f"{orientation}.png", orientation, format)
        drawn[f"{orientation}.png"] = ids if frame == "stored" else upright(ids, orientation)
    for name, ids in drawn.items():
        write(tmp_path / "masks" / name, encode(Image.fromarray(ids), "PNG"))
    write(tmp_path / "coco.json", coco_of(drawn))
    for labels in ("coco.json", "masks"):
        tonearm.pack(src, tmp_path / f"{labels}.out", labels=tmp_path / labels, max_side=max_side)

    records = records_by_file(tmp_path / "coco.json.out")
    assert len(records) == 8
    for record in records.values():
        ids = painted_ids(record)
        assert max(ids.shape) == (max_side or 80)
        np.testing.assert_array_equal(masks_of(record), [ids > 0])
        np.testing.assert_allclose(boxes_of(record), [box_around(ids)], atol=1e-4)
        expected = [[[*centre_of(ids == DOT), 2], [0, 0, 0]]]
        np.testing.assert_allclose(keypoints_of(record), expected, atol=1e-4)
        assert record["image/object/area"].tolist() == [(ids > 0).sum()]
    for record in records_by_file(tmp_path / "masks.out").values():
        (mask,) = record["image/segmentation/class/encoded"]
        np.testing.assert_array_equal(gray_pixels(mask), painted_ids(record))


@pytest.mark.parametrize("kind", ["yolo", "csv"])
def test_with_no_size_to_go_by_annotations_are_of_the_upright_image(src, out, kind):
    ids = upright(paint(src / "a.png", 6), 6)
    box = box_around(ids)
    if kind == "yolo":
        numbers = np.r_[centre_of(ids), box[2:] - box[:2]] / (48, 80, 48, 80)
        labels = write(src.parent / "a.txt", "0 {} {} {} {}".format(*numbers))
    else:
        text = "file,xmin,ymin,xmax,ymax\na.png,{},{},{},{}".format(*box)
        labels = write(src.parent / "boxes.csv", text)
    tonearm.pack(src, out, labels=labels)
    record = records_by_file(out)["a.png"]
    np.testing.assert_allclose(boxes_of(record), [box_around(painted_ids(record))], atol=1e-4)


def test_a_target_is_shrunk_whatever_its_key_is_called(src, out):
    ids = np.random.default_rng(0).integers(0, 200, (40, 80, 1), np.uint8)
    row = {"image": encode(textured(40, 80), "PNG"), "foo": [50.0, 4, 70, 14]}
    row |= {"marks": [60.0, 10, 2], "cover": encode(ids, "PNG")}
    targets = {
        "objects": Objects("foo", format="xyxy", normalized=False),
        "points": Keypoints("marks", False, visibility=True),
        "mask": Mask("cover"),
    }
    src.mkdir(exist_ok=True)
    write_records(src / "a.tfrecord", [row])
    tonearm.pack(src, out, image="image", label=False, targets=targets, max_side=40)
    sample = tonearm.Dataset(out).sample(0)
    assert sample["objects"]["boxes"].tolist() == [[25, 2, 35, 7]]
    assert sample["points"].tolist() == [[30, 5]]
    np.testing.assert_array_equal(sample["mask"], ids[1::2, 1::2, 0])


def test_the_boxes_of_a_metadata_file_are_shrunk(src, out):
    write(src / "a.png", encode(textured(40, 80), "PNG"))
    objects = {"bbox": [[50, 4, 20, 10]], "categories": [1], "area": [200]}
    write(src / "metadata.jsonl", {"file_name": "a.png", "objects": objects})
    tonearm.pack(src, out, max_side=40)
    data = tonearm.Dataset(out)
    assert data.sample(0)["objects"]["boxes"].tolist() == [[25, 2, 35, 7]]
    assert np.ravel(data.column("objects/area")).tolist() == [50]
