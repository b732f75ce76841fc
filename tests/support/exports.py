"""The scenes of `annotated`, as each annotation tool exports them."""

import json

import numpy as np

from support.annotated import (
    CLASSES,
    HEIGHT,
    SCENES,
    WIDTH,
    coco_of,
    write,
    write_images,
    write_labels,
)
from support.images import encode

IDS = np.random.default_rng(0).integers(0, 3, (HEIGHT, WIDTH), np.uint8)


def cvat(root):
    images = "".join(
        f'<image id="0" name="{name}" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            '<box label="{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*one)
            for one in objects
        )
        + "</image>"
        for name, objects in SCENES.items()
    )
    write(root / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")
    write_images(root / "images")


def cvat_yolo(root):
    write_labels("yolo", write_images(root / "obj_train_data"))
    (root / "obj_train_data/classes.txt").rename(root / "obj.names")
    write(root / "train.txt", "".join(f"data/obj_train_data/{name}\n" for name in SCENES))


def labelme(root):
    for name, objects in SCENES.items():
        shapes = [
            {"label": label, "points": [[x1, y0], [x0, y1]], "shape_type": "rectangle"}
            for label, x0, y0, x1, y1 in objects
        ]
        content = {"shapes": shapes, "imagePath": f"..\\old\\{name}", "imageHeight": HEIGHT}
        write((root / name).with_suffix(".json"), content | {"imageWidth": WIDTH})
    write_images(root)


def regions(objects):
    return [
        {"x": 100 * x0 / WIDTH, "y": 100 * y0 / HEIGHT, "rotation": 0, "rectanglelabels": [label]}
        | {"width": 100 * (x1 - x0) / WIDTH, "height": 100 * (y1 - y0) / HEIGHT}
        for label, x0, y0, x1, y1 in objects
    ]


SIZE = {"original_width": WIDTH, "original_height": HEIGHT}


def label_studio(root):
    tasks = [
        {
            "data": {"image": f"/data/upload/3/0a1b2c3d-{name}"},
            "annotations": [{"result": [{**SIZE, "value": value} for value in regions(objects)]}],
        }
        for name, objects in SCENES.items()
    ]
    write(write_images(root / "images").parent / "project-3.json", json.dumps(tasks))


def label_studio_min(root):
    tasks = [
        {"image": f"/data/local-files/?d=pets%2F{name}", "label": [SIZE | r for r in regions(own)]}
        for name, own in SCENES.items()
    ]
    write(write_images(root) / "project-3.json", json.dumps(tasks))


def label_studio_coco(root):
    content = coco_of()
    for entry in content["categories"]:
        entry["id"] -= 1
    for entry in content["annotations"]:
        entry["category_id"] -= 1
    for entry in content["images"]:
        entry["file_name"] = f"../../label-studio/media/upload/3/{entry['file_name']}"
    write(write_images(root / "images").parent / "result.json", content)


def create_ml(root):
    def one(label, x0, y0, x1, y1):
        box = {"x": (x0 + x1) / 2, "y": (y0 + y1) / 2, "width": x1 - x0, "height": y1 - y0}
        return {"label": label, "coordinates": box}

    listed = [{"image": n, "annotations": [one(*o) for o in own]} for n, own in SCENES.items()]
    write(write_images(root / "train") / "_annotations.createml.json", json.dumps(listed))


def roboflow_retinanet(root):
    rows = [
        ",".join(map(str, (name, *one[1:], one[0]))) if one else f"{name},,,,,"
        for name, objects in SCENES.items()
        for one in objects or [None]
    ]
    write(write_images(root / "train") / "_annotations.csv", "\n".join(rows))
    write(root / "README.roboflow.txt", "a.jpg, and others")


def pascal_voc(root):
    write_labels("voc", write_images(root / "JPEGImages").with_name("Annotations"))
    # Only some images have masks, and none of those is an image of the set.
    write(root / "SegmentationClass/a.png", encode(IDS[:, :, None], "PNG"))
    write(root / "SegmentationObject/a.png", encode(IDS[:, :, None], "PNG"))


def ultralytics(root):
    scenes = {name: SCENES[name] for name in ("a.jpg", "b.png")}
    write_images(root / "images/train", scenes)
    write_images(root / "images/backgrounds", ["c.jpg"])
    write_labels("yolo", root / "labels/train", scenes)
    (root / "labels/train/classes.txt").unlink()
    paths = "    train: [images/train, images/backgrounds]\r"
    write(root / "data.yaml", f"\r{paths}    names: {CLASSES}\r")
