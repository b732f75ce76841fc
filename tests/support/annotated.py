"""Small annotated sets in each format, and looking into them once they are packed."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode, textured

HEIGHT, WIDTH = 40, 64
# Each image's objects, as a class and the left, top, right and bottom in pixels.
SCENES = {
    "a.jpg": [("dog", 8, 4, 40, 20), ("cat", 0, 10, 16, 40), ("dog", 48, 0, 64, 10)],
    "b.png": [("sea lion", 16, 5, 32, 35)],
    "c.jpg": [],
}
CLASSES = ["cat", "dog", "sea lion"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_images(folder, names=SCENES):
    for seed, name in enumerate(names):
        format = "PNG" if name.endswith("png") else "JPEG"
        write(folder / name, encode(textured(HEIGHT, WIDTH, seed=seed), format))
    return folder


def coco_of(scenes=SCENES):
    images, annotations = [], []
    for image_id, (name, objects) in enumerate(scenes.items(), 70):
        images.append({"id": image_id, "file_name": name, "height": HEIGHT, "width": WIDTH})
        for label, left, top, right, bottom in objects:
            entry = {"id": len(annotations) + 1, "image_id": image_id}
            entry["category_id"] = CLASSES.index(label) + 1
            annotations.append(entry | {"bbox": [left, top, right - left, bottom - top]})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def run_lengths(mask):
    """In COCO's compressed form."""
    coco = pytest.importorskip("pycocotools.mask")
    encoded = coco.encode(np.asfortranarray(mask > 0, np.uint8))
    return encoded | {"counts": encoded["counts"].decode()}


def voc_of(name, objects, size=(HEIGHT, WIDTH), extra=""):
    listed = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for label, left, top, right, bottom in objects
    )
    return (
        f"<annotation><filename>{name}</filename>\n<size><width>{size[1]}</width>"
        f"<height>{size[0]}</height></size>\n{listed}</annotation>\n"
    )


def yolo_of(objects):
    return "".join(
        f"{CLASSES.index(label)} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}\n"
        for label, left, top, right, bottom in objects
    )


def csv_of(scenes=SCENES):
    lines = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    for name, objects in scenes.items():
        for row in objects or [("", "", "", "", "")]:
            lines.append(",".join(map(str, (name, WIDTH, HEIGHT, *row))))
    return "\n".join(lines) + "\n"


def write_labels(kind, folder, scenes=SCENES):
    """Returns what to pass as `labels`."""
    if kind == "coco":
        return write(folder / "objects.json", coco_of(scenes))
    if kind == "csv":
        return write(folder / "objects.csv", csv_of(scenes))
    for name, objects in scenes.items():
        if kind == "voc":
            write((folder / name).with_suffix(".xml"), voc_of(name, objects))
        else:
            write((folder / name).with_suffix(".txt"), yolo_of(objects))
    if kind == "yolo":
        write(folder / "classes.txt", "\n".join(CLASSES))
    return folder


def records_by_file(out, split="*"):
    shards = sorted(out.glob(f"{split}-*.tfrecord"))
    records = (record for shard in shards for record in tonearm.read_examples(shard))
    return {record["image/filename"][0].decode(): record for record in records}


def size_of(record):
    return record["image/height"][0], record["image/width"][0]


def boxes_of(record):
    """In pixels."""
    edges = [record[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")]
    return np.stack(edges, axis=1) * np.tile(size_of(record)[::-1], 2)


def scenes_of(out, split="*"):
    return {
        name: [
            (text.decode(), *box.round(3).tolist())
            for text, box in zip(record["image/object/class/text"], boxes_of(record), strict=True)
        ]
        for name, record in records_by_file(out, split).items()
    }


def gray_pixels(png):
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    assert image.mode in ("L", "I;16", "I")
    return np.asarray(image)


def masks_of(record):
    return [gray_pixels(png) for png in record["image/object/mask"]]


def keypoints_of(record):
    """K×P×3, in pixels."""
    x, y, seen = (record[f"image/object/keypoint/{key}"] for key in ("x", "y", "visibility"))
    height, width = size_of(record)
    count = len(record["image/object/class/label"])
    return np.stack([x * width, y * height, seen], axis=1).reshape(count, -1, 3)
