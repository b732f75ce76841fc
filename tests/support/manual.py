"""The examples in the manual, and the files that they assume the reader has."""

import importlib.util
import io
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tonearm
from support import containers, slim
from support.annotated import CLASSES, HEIGHT, SCENES, WIDTH, write, write_images, write_labels
from support.checkpoints import write_version2
from support.images import encode, textured
from support.packing import class_folders, make_images
from support.records import image_row, write_records
from support.scenes import png, scene_row

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(python|sh)\n(.*?)^```", re.M | re.S)


class Example(NamedTuple):
    language: str
    code: str
    # False after a comment such as <!-- not run: it downloads weights -->.
    runs: bool

    def commands(self):
        """Each line of a shell example, as a list of words."""
        lines = self.code.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def examples_of(page):
    blocks = _BLOCK.findall((ROOT / page).read_text())
    return [Example(language, code, not excuse) for excuse, language, code in blocks]


def write_inputs(folder):
    rows = (image_row(encode(textured(40, 50, seed=n)), n % 3) for n in range(100))
    write_records(folder / "flowers" / "train.tfrecord", rows)
    write_records(folder / "raccoons" / "train.tfrecord", map(scene_row, range(8)))
    face = image_row(encode(textured(40, 50))) | {"label/marks": np.linspace(0.1, 0.9, 10)}
    write_records(folder / "faces" / "train.tfrecord", [face] * 8)
    class_folders(folder / "photos", per_class=10)
    make_images(folder / "kaggle" / "train", *(f"{n}.png" for n in range(6)))
    rows = "".join(f"{n},{CLASSES[n % 3]}\n" for n in range(6))
    write(folder / "kaggle" / "trainLabels.csv", f"id,label\n{rows}")
    _write_pets(folder / "pets")
    _write_containers(folder)
    _write_scenes(folder / "scenes")
    class_folders(folder / "new-photos", per_class=2)
    (folder / "photo.jpg").write_bytes(encode(textured(40, 50), "JPEG"))
    write_version2(folder / "mobilenet.ckpt", slim.mobilenet_v1())
    tonearm.pack(folder / "pets/images", folder / "pet-records", labels=folder / "pets/labels")
    tonearm.pack(_small_drawings(), folder / "demo" / "records", val_fraction=0.2)


def _small_drawings():
    """Stands in for the demo's images, with a tenth as many."""
    from tonearm._cli import demo

    rng = np.random.default_rng(0)
    for name in demo.CLASSES * 25:
        jpeg = io.BytesIO()
        demo.draw_image(name, rng).save(jpeg, "JPEG")
        yield jpeg.getvalue(), name


def _write_containers(folder):
    photos = containers.some_photos(12, side=40)
    containers.write_zip(folder / "photos.zip", containers.folder_members(photos))
    for n in range(4):
        notes = [(f"{photo.key}.json", b'{"score": 0.5}') for photo in photos[n::4]]
        members = sorted([*containers.sample_members(photos[n::4]), *notes])
        containers.write_tar(folder / "shards" / f"train-{n:04}.tar", members)
    if importlib.util.find_spec("datasets"):
        containers.write_container("parquet", folder / "beans", {"train": photos})
        containers.write_container("arrow", folder / "saved", {"train": photos})


def _write_scenes(folder):
    make_images(folder / "images", *(f"{n}.jpg" for n in range(20)))
    tags = "".join(f"{n}.jpg,{' '.join(CLASSES[n % 3 :])}\n" for n in range(20))
    write(folder / "tags.csv", f"file,tags\n{tags}")
    ages = "".join(f"{n}.jpg,{20.5 + n},clinic {n % 5}\n" for n in range(20))
    write(folder / "ages.csv", f"file,age,site\n{ages}")


def _write_pets(folder):
    """Five images, annotated in every format."""
    scenes = SCENES | {"d.jpg": SCENES["a.jpg"], "e.jpg": SCENES["b.png"]}
    write_images(folder / "images", scenes)
    write_labels("coco", folder, scenes).rename(folder / "instances.json")
    write_labels("voc", folder / "Annotations", scenes)
    write_labels("yolo", folder / "labels", scenes)
    write(folder / "classes.txt", "\n".join(["background", *CLASSES]))
    for name, objects in scenes.items():
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label, left, top, right, bottom in objects:
            mask[top:bottom, left:right] = CLASSES.index(label) + 1
        write((folder / "masks" / name).with_suffix(".png"), png(mask))
