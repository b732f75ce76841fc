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
